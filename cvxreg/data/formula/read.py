"""From a formula and its data to X, y, the weights and the offset."""

import inspect
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from cvxreg.data import inputs
from cvxreg.data.formula import factors, frames, terms
from cvxreg.data.formula.expressions import BUILT_IN, Name, evaluate, is_name, names_in
from cvxreg.data.formula.frames import Table
from cvxreg.data.formula.functions import INSTEAD
from cvxreg.data.formula.parse import Code, Term, parse, response_names
from cvxreg.data.formula.terms import Response, Terms
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array


@dataclass(frozen=True)
class Offset:
    """The sum of a formula's offset terms, for any rows."""

    encode: Any

    def __call__(self, data: Any) -> Array:
        return self.encode(data).sum(1)


def read(
    formula: str,
    y: Any,
    weight: Any,
    offset: Any,
    data: Any,
    intercept: bool,
    binary: bool,
    needed: tuple[str, ...],
    reserved: tuple[str, ...],
) -> tuple[Terms, Any, Any, Any]:
    """The terms, y, weights and offset. The last three may be given as names of columns of `data`.

    A dot leaves out those columns, and the `reserved` ones.
    """
    if data is None:
        raise InputError(f"X is the formula {formula!r}, which needs data=, a data frame that holds its columns.")
    frame, scope = frames.as_pandas(data, "data"), _caller_variables()
    given = {"y": y, "sample_weight": weight, "offset": offset}
    inputs.require_aligned(data=data, **given)
    columns = tuple(frame.columns.tolist())
    text = " + ".join([formula, *(f"`{name}`" if name in columns else name for name in needed)])
    parsed = parse(text, columns, (*reserved, *(value for value in given.values() if isinstance(value, str))))
    source: Any = offset if isinstance(offset, str) else None
    y, weight, offset = (inputs.column_or_values(value, frame, name) for name, value in given.items())
    if (y is None) == (not parsed.responses):
        raise InputError(f"Give the response once: either to the left of ~ in the formula {formula!r}, or as y.")
    left, names = None, tuple(getattr(y, "columns", ())) or None
    if parsed.responses:
        y, left = _response(parsed.responses, frame, scope)
        names = response_names(parsed.responses)
        if binary and parsed.responses[0].source.startswith("cbind("):
            y, weight = _shares(y, weight)
    if parsed.offsets:
        if offset is not None:
            raise InputError(f"Give the offset once: either in the formula {formula!r}, or as offset=.")
        matrix, own, _ = _built(parsed.offsets, False, frame, scope).build()
        offset, source = matrix.sum(1), Offset(own.encode)
    right = _built(parsed.terms, intercept and parsed.intercept, frame, scope)
    whole = replace(right.whole, encode=replace(right.encoder, response=left), offset=source, responses=names)
    return replace(right, whole=whole, index=frame.index), y, weight, offset


def _built(parts: tuple[Term, ...], intercept: bool, frame: pd.DataFrame, scope: Mapping[str, Any]) -> Terms:
    return terms.build(parts, intercept, *_gather((code for term in parts for code in term.factors), frame, scope))


def _response(codes: tuple[Code, ...], frame: pd.DataFrame, scope: Mapping[str, Any]) -> tuple[Any, Response | None]:
    """y, and the expression that gave it, if it is one."""
    table, constants = _gather(codes, frame, scope)
    responses = []
    for code in codes:
        state: dict[int, Any] = {}
        value = evaluate(code, table, constants, state)
        # Whole numbers that are class labels stay whole.
        whole = is_name(code) and code.label in frame.columns and frame[code.label].dtype.kind in "iu"
        responses.append(frame[code.label].to_numpy() if whole else factors.as_response(code, value))
    if len(codes) > 1:
        return np.column_stack(responses), None
    return responses[0], None if is_name(code) else Response(code, tuple(table.values), constants, state)


def _shares(counts: Array, weight: Any) -> tuple[Array, Array]:
    """The proportions and weights for counts of successes and failures."""
    counts = inputs.per_row(counts, "cbind(...)", None)
    if counts.shape[1:] != (2,) or counts.min() < 0:
        raise InputError("For two classes, cbind takes two counts of at least 0, as in cbind(successes, failures).")
    trials = counts.sum(1)
    weight = trials if weight is None else trials * inputs.as_weights(weight, len(trials))
    return counts[:, 0] / np.where(trials > 0, trials, 1.0), weight


def _gather(codes: Iterable[Code], frame: pd.DataFrame, scope: Mapping[str, Any]) -> tuple[Table, dict[Name, Any]]:
    """The columns and the constants that the factors use. A caller's variable with one value per row is a column."""
    columns: dict[str, None] = {}
    constants, borrowed = {}, {}
    for code in codes:
        for name in names_in(code):
            text, value = name.text, scope.get(name.text)
            if not name.called and text in frame.columns:
                columns[text] = None
            elif text not in scope or (name.called and not callable(value)) or value is TRANSFORMS.get(text, ...):
                _require_built_in(name, code, frame)
            elif frames.count_rows(value) == len(frame):
                borrowed[text], columns[text] = value, None
            else:
                constants[name] = value
    return frames.table_of(frames.with_columns(frame, borrowed) if borrowed else frame, columns, "data"), constants


def _require_built_in(name: Name, code: Code, frame: pd.DataFrame) -> None:
    if name.text not in BUILT_IN and (name.called or (name.text in ("T", "F") and not is_name(code))):
        cure = INSTEAD.get(
            name.text, "Define or import it before the fit, or use a function of NumPy, as in np.log(x)."
        )
        raise InputError(f"The formula uses {name.text}{'()' * name.called}, which is not defined. {cure}")
    if is_name(code) or name.text not in BUILT_IN:
        inputs.column_or_values(name.text, frame, "The formula")


def _caller_variables() -> Mapping[str, Any]:
    """The variables of the nearest caller outside this package."""
    caller = inspect.currentframe()
    while caller is not None and caller.f_globals.get("__name__", "").partition(".")[0] == "cvxreg":
        caller = caller.f_back
    return {} if caller is None else ChainMap(caller.f_locals, caller.f_globals)
