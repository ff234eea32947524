"""One factor of a term: what it learned from the fitted rows, and its columns for any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic.utils.cast import as_columns
from pandas.api.types import infer_dtype

from cvxreg.data.formula.expressions import Name, evaluate, require_finite
from cvxreg.data.formula.frames import Table
from cvxreg.data.formula.functions import Categories
from cvxreg.data.formula.parse import Code, explained
from cvxreg.data.formula.splines import Basis
from cvxreg.data.hull import Curve, combinations
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


class Coding(NamedTuple):
    """A factor's columns, with or without the one that an intercept would repeat."""

    names: list[str]
    matrix: Any
    """For levels, a sparse row for each. For numbers, the positions of the columns that are kept."""


@dataclass(frozen=True)
class Factor:
    """A factor that gives numbers. Its values are a matrix."""

    code: Code
    state: dict[int, Any]
    """The knots and means of the functions that it calls."""
    spans_intercept: bool
    """Whether its columns add up to a constant."""
    fields: tuple[Any, ...] | None = None
    """What tells its columns apart, unless it is a single vector."""
    first: int = 0
    """The column that gives way to an intercept."""
    curve: Curve | None = None
    """What its columns follow, if they are a spline or polynomial basis."""
    ends: Any = None
    """The least and the greatest fitted value of each column."""

    @property
    def learns(self) -> bool:
        """Whether other rows would have given it other columns."""
        return any(self.state.values())

    def values(self, table: Table, constants: Mapping[Name, Any]) -> Array:
        """The values for new rows."""
        return self.read(evaluate(self.code, table, constants, self.state), table.n)

    def relearned(self, table: Table, constants: Mapping[Name, Any]) -> tuple["Factor", Array]:
        """With the knots and means of these rows and the same levels, and its values there."""
        state: dict[int, Any] = {}
        value = evaluate(self.code, table, constants, state)
        return replace(self, state=state).fitted_to(value, table.n)

    def fitted_to(self, value: Any, n: int) -> tuple["Factor", Array]:
        """With the range of what the expression gave, and the values in that."""
        values, curve = self.read(value, n), value.curve if isinstance(value, Basis) else None
        return replace(self, curve=curve, ends=(values.min(0), values.max(0))), values

    def corners(self, cells: int) -> Array:
        """Values whose convex hull holds all that it takes over the fitted range."""
        if self.curve is not None:
            return self.curve.control_points(cells)
        return np.column_stack(combinations(list(np.transpose(self.ends)), len(self.ends[0])))

    def read(self, value: Any, n: int) -> Array:
        """The values in what the expression gave."""
        if type(value) is np.ndarray and value.shape == (n,) and value.dtype.kind == "f":
            matrix = value[:, None]
        else:
            with explained(self.code.label):
                found = as_columns(value)
                columns = [_vector(each, n) for each in (found.values() if isinstance(found, dict) else [found])]
                width = 1 if self.fields is None else len(self.fields)
                if len(columns) != width or any(infer_dtype(each) not in _NUMBERS for each in columns):
                    raise ValueError("it must give numbers, in the same columns for any rows")
                matrix = np.array(columns, float).T
        require_finite(matrix, self.code.label)
        return matrix

    def coding(self, reduced: bool) -> Coding:
        """Its columns, less one if `reduced`."""
        if self.fields is None:
            return Coding([self.code.label], slice(None))
        kept = [place for place in range(len(self.fields)) if not reduced or place != self.first]
        return Coding([f"{self.code.label}[{self.fields[place]}]" for place in kept], kept)

    def columns(self, values: Array, coding: Coding) -> Any:
        """The coded values."""
        return values[:, coding.matrix]


@dataclass(frozen=True)
class Levels(Factor):
    """A factor that gives levels, which are its `fields`. Its values are positions among them."""

    contrasts: Any = None

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {_key(level): place for place, level in enumerate(self.fields or ())}

    def read(self, value: Any, n: int) -> Array:
        with explained(self.code.label):
            codes, found = pd.factorize(_vector(value.values if isinstance(value, Categories) else value, n))
        if codes.min() < 0:
            raise InputError(f"{self.code.label} has no level at row {codes.argmin()}. Drop that row, or recode it.")
        found = pd.Index(found).tolist()
        places = np.array([self._positions.get(_key(level), -1) for level in found])[codes]
        if places[row := places.argmin()] < 0:
            raise InputError(
                f"{self.code.label} has the level {found[codes[row]]!r} at row {row}, which is not among the fitted "
                f"levels {brief(list(self.fields or ()))}. Recode that row, or list it in C(..., levels=[...])."
            )
        return places

    def corners(self, cells: int) -> Array:
        return np.arange(len(self.fields or ()))

    def coding(self, reduced: bool) -> Coding:
        levels, label = list(self.fields or ()), self.code.label
        if self.contrasts is None or len(levels) == 1:
            names = [f"{label}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
            starts = np.r_[[0] * reduced, : len(names) + 1]
            ones = sp.csr_array((np.ones(len(names)), starts[reduced:-1], starts), (len(levels), len(names)))
            return Coding(names, ones)
        with explained(label):
            matrix = sp.csr_array(self.contrasts.get_coding_matrix(levels, reduced, sparse=True), dtype=float)
            style, fields = self.contrasts.get_factor_format, self.contrasts.get_coding_column_names(levels, reduced)
        return Coding([style(levels, reduced).format(name=label, field=field) for field in fields], matrix)

    def columns(self, values: Array, coding: Coding) -> Any:
        # Picking rows of a sparse matrix costs more than a small dense one does.
        small = len(coding.names) ** 2 <= len(values) and len(coding.names) <= FEW_LEVELS
        return coding.matrix.toarray()[values] if small else coding.matrix[values]


FEW_LEVELS = 10
"""With this many columns, a tenth of a factor's entries are nonzero, so a sparse matrix would save little."""


def learn(code: Code, table: Table, constants: Mapping[Name, Any]) -> tuple[Factor, Array]:
    """The factor that the code is on these rows, and its values there."""
    state: dict[int, Any] = {}
    value = evaluate(code, table, constants, state)
    with explained(code.label):
        if not isinstance(value, Categories) and _has_levels(value, code):
            value = Categories(value)
        factor = _levels(code, state, value, table.n) if isinstance(value, Categories) else _numbers(code, state, value)
    return factor.fitted_to(value, table.n)


def _has_levels(value: Any, code: Code) -> bool:
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        return True
    if np.ndim(value) != 1 or (held := infer_dtype(value if hasattr(value, "dtype") else list(value))) in _NUMBERS:
        return False
    if held.startswith(("date", "time", "period")):
        raise InputError(f"{code.label!r} holds dates or times. Convert it to numbers, or use C(...).")
    kinds = {type(each): each for each in value} if held.startswith(("mixed", "unknown", "complex")) else {}
    if any(isinstance(each, date | Number) for each in kinds.values()):
        raise InputError(
            f"{code.label!r} holds {brief(list(kinds.values()))}, which are neither all real numbers nor all text. "
            "Convert it to numbers, or use C(...)."
        )
    return True


def _levels(code: Code, state: dict[int, Any], value: Categories, n: int) -> Levels:
    values, levels = _vector(value.values, n), value.levels
    if levels is None:
        own = isinstance(values.dtype, pd.CategoricalDtype)
        levels = (values.dtype.categories if own else pd.Index(pd.factorize(values, sort=True)[1])).tolist()
    if len(set(levels)) < len(levels):
        raise ValueError("a level is listed twice")
    return Levels(code, state, value.spans_intercept, tuple(levels), contrasts=value.contrasts)


def _numbers(code: Code, state: dict[int, Any], value: Any) -> Factor:
    if type(value) is np.ndarray and value.ndim == 1 or not isinstance(columns := as_columns(value), dict):
        return Factor(code, state, False)
    about, fields = getattr(value, "__formulaic_metadata__", None), tuple(columns)
    if about is None or not about.spans_intercept:
        return Factor(code, state, False, fields)
    return Factor(code, state, True, fields, fields.index(about.drop_field))


def _vector(value: Any, n: int) -> Any:
    value = getattr(value, "__wrapped__", value)
    value = value.toarray().ravel() if sp.issparse(value) else value if hasattr(value, "dtype") else np.asarray(value)
    if value.shape != (n,):
        raise ValueError("it must give one value for each row")
    return value


def _key(level: Any) -> Any:
    """A date is the same level however it is held."""
    return pd.Timestamp(level) if isinstance(level, date | np.datetime64) else level


def as_response(code: Code, value: Any) -> Any:
    """What a factor on the left of a formula gave, as y."""
    if isinstance(value, Categories):
        levels = _levels(code, {}, value, len(value.values))
        return pd.Categorical.from_codes(levels.read(value, len(value.values)), levels.fields)
    return value if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype) else np.asarray(value)
