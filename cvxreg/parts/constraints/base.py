"""Constraints other than budgets. They speak the original units of the coefficients, even with `standardize`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np

from cvxreg.data.columns import Columns, PerColumn, per_column, per_entry
from cvxreg.errors import InfeasibleError, InputError
from cvxreg.parts.base import Part
from cvxreg.parts.checks import checked_constraints
from cvxreg.parts.penalties.norms import flatten
from cvxreg.parts.seen import data_for, takes_data
from cvxreg.support.arguments import brief, matrix, numbers
from cvxreg.support.arrays import Array, Matrix, Shape, on_each_output
from cvxreg.support.latex import latex_number, latex_text


class Constraint(Part):
    """A convex set of coefficients. A subclass needs only `expr`."""

    _shortcuts = ("box", "linear", "dual")

    box: ClassVar[Any] = None
    """`box(shape)`: the lower and upper limit of each flattened entry, if the set is a box."""
    linear: ClassVar[Any] = None
    """`linear(shape)`: A, lower and upper, if the set is lower <= A x <= upper in the flattened entries x."""
    order: ClassVar[Any] = None
    """`order(loss)`: the outputs from lowest to highest, if it keeps their predictions in that order."""
    points: ClassVar[Any] = None
    """Once bound, the design on whose rows that order holds, or None for the training rows."""

    def expr(self, b: cp.Expression) -> Any:
        """A list of CVXPY constraints on b."""
        raise NotImplementedError(f"{type(self).__name__} must define expr(self, b).")

    def declare(self, b: cp.Expression) -> list[cp.Constraint]:
        """The checked result of `expr`."""
        return checked_constraints(self, self.expr, b)

    def dual(self, values: list[Any], shape: Shape) -> Any:
        """This constraint's entry in `Fit.duals`, from the dual values of its CVXPY constraints."""
        return values

    def require_fit_for(self, loss: Any) -> None:
        """Raise an `InputError` if this constraint has no meaning under that loss."""

    def bind(self, columns: Columns) -> Self:
        """This constraint with column names resolved to positions, and sizes checked."""
        return self

    def latex(self, b: str) -> str:
        """The formula, with `b` as its argument."""
        return rf"{latex_text(type(self).__name__)}({b})"


def _sides(lower: Array, upper: Array) -> list[Array]:
    """Which entries are held equal, held from below and held from above."""
    if (crossed := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        place = int(crossed.argmax())
        raise InfeasibleError(f"The lower limit {lower[place]:g} and upper limit {upper[place]:g} leave no value.")
    return [lower == upper, np.isfinite(lower) & (lower < upper), np.isfinite(upper) & (lower < upper)]


def _between(x: cp.Expression, lower: Array, upper: Array) -> list[cp.Constraint]:
    equal, low, high = map(np.flatnonzero, _sides(lower, upper))
    made = [
        x[equal] == upper[equal] if len(equal) else None,
        x[low] >= lower[low] if len(low) else None,
        x[high] <= upper[high] if len(high) else None,
    ]
    return [constraint for constraint in made if constraint is not None]


def _signed_duals(values: list[Any], lower: Array, upper: Array) -> Array:
    """One multiplier per entry: positive where the upper limit binds, negative where the lower one does."""
    result, remaining = np.zeros(len(lower)), iter(values)
    for side, sign in zip(_sides(lower, upper), (1, -1, 1), strict=True):
        if side.any():
            result[side] += sign * next(remaining)
    return result


def _latex_between(middle: str, lower: Any, upper: Any) -> str:
    low, high = (
        latex_number(float(v)) if isinstance(v, np.ndarray) and not v.ndim else n
        for v, n in ((lower, "l"), (upper, "u"))
    )
    if low == high:
        return f"{middle} = {high}"
    return (rf"{low} \le " if low != "-inf" else "") + middle + (rf" \le {high}" if high != "inf" else "")


@dataclass(frozen=True, eq=False, repr=False)
class Bounds(Constraint):
    """lower <= b <= upper. Each is a number, one per column, or a mapping from names; None leaves that side open.

    Its dual has the shape of the coefficients: positive at an upper bound, negative at a lower one.
    """

    lower: PerColumn = -np.inf
    upper: PerColumn = np.inf

    def __post_init__(self) -> None:
        for side, open_end in (("lower", -np.inf), ("upper", np.inf)):
            self._set(**{side: per_column(_open(getattr(self, side), open_end), side, infinite=True)})

    def bind(self, columns: Columns) -> Self:
        lower, upper = columns.spread(self.lower, "lower", -np.inf), columns.spread(self.upper, "upper", np.inf)
        return self._with(lower=lower, upper=upper)

    def box(self, shape: Shape) -> tuple[Array, Array]:
        lower, upper = per_entry(self.lower, shape, "lower").ravel(), per_entry(self.upper, shape, "upper").ravel()
        _sides(lower, upper)
        return lower, upper

    def expr(self, b: cp.Expression) -> list[cp.Constraint]:
        return _between(flatten(b), *self.box(b.shape))

    def dual(self, values: list[Any], shape: Shape) -> Array:
        return _signed_duals(values, *self.box(shape)).reshape(shape)

    def latex(self, b: str) -> str:
        return _latex_between(b, self.lower, self.upper)


class DropConstantColumns(Bounds):
    """Holds the coefficient of every constant column at 0, as glmnet does. It gets its limits from the data."""

    def latex(self, b: str) -> str:
        return rf"{b}_j = 0 \text{{ if }} x_j \text{{ is constant}}"


def _open(limit: Any, open_end: float) -> Any:
    if isinstance(limit, list | tuple):
        return [open_end if each is None else each for each in limit]
    return open_end if limit is None else limit


@dataclass(frozen=True, eq=False, repr=False)
class LinearConstraint(Constraint):
    """lower <= A @ b <= upper, with a number or one limit per row of A. Equal limits give an equality.

    Its dual has the shape of A @ b: positive at an upper limit, negative at a lower one.
    """

    A: Any
    lower: Any = -np.inf
    upper: Any = np.inf

    def __post_init__(self) -> None:
        self._set(A=matrix(self.A, "A"))
        for side, open_end in (("lower", -np.inf), ("upper", np.inf)):
            limit = numbers(_open(getattr(self, side), open_end), side, infinite=True)
            if limit.ndim and len(limit) != self.A.shape[0]:
                raise InputError(f"{side} has {len(limit)} entries, but A has {self.A.shape[0]} rows.")
            self._set(**{side: limit})

    def bind(self, columns: Columns) -> Self:
        if self.A.shape[1] != columns.count:
            raise InputError(f"LinearConstraint's A has {self.A.shape[1]} columns, but X has {columns.count}.")
        return self

    def _limits(self, shape: Shape) -> list[Array]:
        rows = (self.A.shape[0], *shape[1:])
        return [per_entry(getattr(self, side), rows, side).ravel() for side in ("lower", "upper")]

    def linear(self, shape: Shape) -> tuple[Matrix, Array, Array]:
        lower, upper = self._limits(shape)
        return on_each_output(self.A, shape), lower, upper

    def expr(self, b: cp.Expression) -> list[cp.Constraint]:
        A, lower, upper = self.linear(b.shape)
        return _between(A @ flatten(b), lower, upper)

    def dual(self, values: list[Any], shape: Shape) -> Array:
        return _signed_duals(values, *self._limits(shape)).reshape(-1, *shape[1:])

    def latex(self, b: str) -> str:
        return _latex_between(f"A {b}", self.lower, self.upper)


@dataclass(frozen=True, eq=False, repr=False)
class CustomConstraint(Constraint):
    """`fn(b)` returns a list of CVXPY constraints. Its dual is the list of their dual values, with CVXPY's signs.

    As `fn(b, data)` it also gets the rows being fitted.
    """

    fn: Callable[[cp.Expression], Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"CustomConstraint takes a function, such as lambda b: [b >= 0], not {brief(self.fn)}.")

    @cached_property
    def sees_data(self) -> bool:  # type: ignore[override]
        return takes_data(self.fn)

    def expr(self, b: cp.Expression) -> Any:
        return self.fn(b, **data_for(self))

    def latex(self, b: str) -> str:
        return rf"{latex_text(brief(self.fn))}({b})"
