"""Formulas, through formulaic: from a formula and a table to a design matrix, now and for new rows."""

import ast
import builtins
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial, update_wrapper
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.transforms import TRANSFORMS, C, basis_spline
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.formula import frames
from cvxreg.data.validated import Unbuilt
from cvxreg.errors import CvxregError, InputError
from cvxreg.support.arguments import brief


def _categories(values: Any, *arguments: Any, **options: Any) -> Any:
    """`C`, which names the level 2 as such although whole numbers are held as floats."""
    column = pd.Series(values)
    whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() <= frames.EXACT_INTEGERS)).all()
    return C(column.astype(int) if whole else values, *arguments, **options)


# As in R, a B-spline continues past the fitted range, where formulaic's would refuse the new row.
_spline = update_wrapper(partial(basis_spline, extrapolation="extend"), basis_spline)
_FUNCTIONS = TRANSFORMS | {"bs": _spline, "C": _categories}
_DENSE_ENTRIES, _DENSE_SHARE = 100_000, 0.1
_OTHER_ROWS = (
    "computes a row's value from other rows, so it could not be repeated for new ones. "
    "Use center(), scale() or fixed numbers, or add it to the data as a column."
)


@dataclass(frozen=True)
class Encoder:
    """The right-hand side of a formula, with the levels, knots and means that it has learned. It holds no rows."""

    spec: ModelSpec
    variables: tuple[str, ...]
    """The columns that it reads."""
    constants: dict[str, Any]
    """The caller's functions and values that it uses."""
    response: "Encoder | None" = None
    """The left-hand side, if it is one term, such as np.log(y)."""

    @property
    def intercept(self) -> bool:
        """Whether the terms were coded to go with an intercept."""
        return "1" in self.spec.formula

    def __call__(self, data: Any) -> Any:
        """The columns for new rows."""
        frame = frames.complete(frames.as_pandas(data, "X"), self.variables, "X")
        self._require_known_levels(frame)
        return self._build(frame, deepcopy(self.spec))[0]

    def learn(self, frame: pd.DataFrame) -> tuple[Any, Columns]:
        """The columns for these rows, with knots and means learned from them. Levels already known are kept."""
        fresh = self.spec.update(structure=None, transform_state={}, encoder_state=deepcopy(self.spec.encoder_state))
        matrix, spec = self._build(frame, fresh)
        learned = replace(self, spec=spec)
        learned._require_known_levels(frame)
        named = [(name, str(each.term)) for each in spec.structure or () if each.term != "1" for name in each.columns]
        names, terms = zip(*named, strict=True)
        learned._require_row_by_row(frame, matrix, terms)
        return matrix, Columns(len(names), names, terms, learned)

    def _build(self, frame: pd.DataFrame, spec: ModelSpec) -> tuple[Any, ModelSpec]:
        with _explained():
            built = spec.get_model_matrix(frame, context=_FUNCTIONS | self.constants)
            matrix = built.__wrapped__[:, int(self.intercept) :].astype(float)
        entries = matrix.shape[0] * matrix.shape[1]
        if not entries:
            raise InputError("The formula gives no columns. It needs a term that varies, as in 'y ~ x'.")
        dense = entries <= _DENSE_ENTRIES or matrix.nnz >= _DENSE_SHARE * entries
        return matrix.toarray() if dense else matrix, built.model_spec

    def _require_known_levels(self, frame: pd.DataFrame) -> None:
        for factor in self.spec.factors:
            levels = self.spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories")
            if levels is None:
                continue
            values = pd.Series(_evaluate(factor, frame, self.constants, self.spec))
            if len(unseen := np.flatnonzero(~values.isin(levels))):
                raise InputError(
                    f"{factor.expr} has the level {values.tolist()[unseen[0]]!r} at row {unseen[0]}, which is not "
                    f"among the fitted levels {brief(levels)}. Recode that row, or list it in C(..., levels=[...])."
                )

    def _require_row_by_row(self, frame: pd.DataFrame, matrix: Any, terms: tuple[str, ...]) -> None:
        """A term such as I(x - x.mean()) would mean something else for new rows. A few rows on their own show it."""
        rows = [len(frame) // 3, len(frame) // 2, 0]
        try:
            alone, together = (sp.csr_array(each).toarray() for each in (self(frame.iloc[rows]), matrix[rows]))
        except InputError as error:
            raise InputError(f"The formula {_OTHER_ROWS}") from error
        largest = abs(matrix).max(axis=0)
        rounding = 1e-9 * np.nan_to_num(largest.toarray() if sp.issparse(largest) else largest)
        if len(moved := np.flatnonzero(~np.isclose(alone, together, rtol=0, atol=rounding, equal_nan=True).all(0))):
            raise InputError(f"The term {terms[moved[0]]} {_OTHER_ROWS}")

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle carries lambdas and modules.
        return _restore, (self.spec, self.variables, cloudpickle.dumps(self.constants), self.response)


def _restore(spec: ModelSpec, variables: tuple[str, ...], constants: bytes, response: Encoder | None) -> Encoder:
    return Encoder(spec, variables, cloudpickle.loads(constants), response)


@dataclass(frozen=True)
class Terms(Unbuilt):
    """A formula's right-hand side together with its rows. `prepare` takes one in place of X."""

    frame: pd.DataFrame
    encoder: Encoder

    def build(self) -> tuple[Any, Columns, bool]:
        return *self.encoder.learn(self.frame), self.encoder.intercept

    def take(self, rows: Any) -> "Terms":
        """Some of the rows. A fit to them learns its own knots and means, but knows the levels of all rows."""
        return Terms(self.frame.iloc[rows], self._knowing_levels)

    @cached_property
    def _knowing_levels(self) -> Any:
        return self.encoder.learn(self.frame)[1].encode


def read(formula: str, y: Any, weight: Any, offset: Any, data: Any, intercept: bool) -> tuple[Terms, Any, Any, Any]:
    """The terms, y, weights and offset. The last three may be given as names of columns of `data`."""
    if data is None and (hasattr(type(y), "columns") or isinstance(y, Mapping)):
        y, data = None, y
    if data is None:
        raise InputError(f"X is the formula {formula!r}, which needs data=, a data frame that holds its columns.")
    frame, scope = frames.as_pandas(data, "data"), _caller_variables()
    given = {"y": y, "sample_weight": weight, "offset": offset}
    inputs.require_aligned(data=data, **given)
    reserved = [value for value in given.values() if isinstance(value, str)]
    y, weight, offset = (inputs.column_or_values(value, frame, name) for name, value in given.items())
    left, right = _parse(formula, frame.drop(columns=reserved), intercept)
    if (y is None) == (not left):
        raise InputError(f"Give the response once: either to the left of ~ in the formula {formula!r}, or as y.")
    response = None
    if left:
        rows, constants = _gather(left, frame, scope)
        plain = {name: frame[name] for name in rows if name in frame}
        responses = [plain.get(t.factors[0].expr, _evaluate(t.factors[0], rows, constants, None)) for t in left]
        y = responses[0] if len(responses) == 1 else np.column_stack(responses)
        response = _encoder(left, rows, constants) if len(left) == 1 else None
    rows, constants = _gather(right, frame, scope)
    return Terms(rows, replace(_encoder(right, rows, constants), response=response)), y, weight, offset


def _encoder(terms: Any, rows: pd.DataFrame, constants: dict[str, Any]) -> Encoder:
    spec = ModelSpec(terms, materializer="pandas", na_action="ignore", output="sparse")  # type: ignore[arg-type]
    return Encoder(spec, tuple(rows.columns), constants)


def _parse(formula: str, frame: pd.DataFrame, intercept: bool) -> tuple[Any, Any]:
    """The terms on each side. A dot stands for the other columns of `frame`."""
    if "1" in frame.columns and re.search(r"`1`|(?<![\w.])\.(?![\w.])", formula):
        raise InputError("data has a column named 1, which a formula would take for the intercept. Rename it.")
    with _explained():
        parsed = Formula.from_spec(formula, context=LayeredMapping(LayeredMapping(frame, name="data")))
    sides = (SimpleFormula([]), parsed) if isinstance(parsed, SimpleFormula) else (parsed.lhs, parsed.rhs)  # type: ignore[attr-defined]
    if not all(isinstance(side, SimpleFormula) for side in sides) or any(t.degree != 1 for t in sides[0]):
        raise InputError(f"The formula {formula!r} must read 'response ~ terms'. Wrap arithmetic in I(...).")
    return sides[0], SimpleFormula([term for term in sides[1] if intercept or term != "1"])


def _gather(terms: Any, frame: pd.DataFrame, scope: Mapping[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The columns and the constants that the terms use. A caller's variable with one value per row is a column."""
    names: dict[str, None] = {}
    constants, borrowed = {}, {}
    for name, is_value in _names(terms, frame):
        if name in frame.columns and is_value:
            names[name] = None
        elif name not in scope or (name in _FUNCTIONS and not is_value and not callable(scope[name])):
            if name not in _FUNCTIONS and name not in vars(builtins):
                inputs.column_or_values(name, frame, "The formula")
        elif frames.count_rows(scope[name]) == len(frame):
            borrowed[name], names[name] = scope[name], None
        else:
            constants[name] = scope[name]
    return frames.complete(frames.with_columns(frame, borrowed), tuple(names), "data"), constants


def _names(terms: Any, frame: pd.DataFrame) -> Iterator[tuple[str, bool]]:
    """Each name in the terms, and whether it stands for a value rather than a function."""
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            if factor.expr in frame.columns and frame[factor.expr].dtype.kind in "mM":
                raise InputError(f"Column {factor.expr!r} of data holds dates. Convert it to numbers, or use C(...).")
            yield factor.expr, True
        elif factor.eval_method.value == "python":
            # formulaic's own search evaluates the arguments of transforms, before their variables can be supplied.
            quoted: dict[str, str] = {}
            nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, quoted))))
            called = {node.func for node in nodes if isinstance(node, ast.Call)}
            local = {node.arg for node in nodes if isinstance(node, ast.arg)}
            local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
            for node in nodes:
                match node:
                    case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                        yield name, True
                    case ast.Name(id=name) if name not in local:
                        yield quoted.get(name, name), node not in called


def _evaluate(factor: Any, frame: pd.DataFrame, constants: dict[str, Any], spec: ModelSpec | None) -> Any:
    scope = LayeredMapping(frame, constants, _FUNCTIONS)
    with _explained():
        if factor.eval_method.value == "lookup":
            return np.asarray(scope[factor.expr])
        values = stateful_eval(factor.expr, scope, None, deepcopy(spec.transform_state) if spec else None, spec)
        return np.asarray(getattr(values, "__wrapped__", values))


def _caller_variables() -> Mapping[str, Any]:
    """The variables of the nearest caller outside this package."""
    caller = inspect.currentframe()
    while caller is not None and caller.f_globals.get("__name__", "").partition(".")[0] == "cvxreg":
        caller = caller.f_back
    return {} if caller is None else {**caller.f_globals, **caller.f_locals}


@contextmanager
def _explained() -> Iterator[None]:
    """Report what fails in a formula as bad input. Values such as log(0) are found later, by name and row."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (CvxregError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        if "does not support dtype" in reason:
            reason = "a term gives text or dates. Wrap it in C(...), or convert it to numbers."
        raise InputError(f"The formula cannot be evaluated: {reason}") from error
