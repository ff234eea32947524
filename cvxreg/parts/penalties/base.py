"""The base class of penalties, and budgets."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Self, TypeAlias

import cvxpy as cp
import numpy as np

from cvxreg.cones.compile import Declared, in_cvxpy
from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.forms.atoms.given import Given
from cvxreg.forms.form import Form
from cvxreg.forms.maps import Selection
from cvxreg.forms.read import read
from cvxreg.parts.base import Part
from cvxreg.parts.checks import checked_penalty
from cvxreg.parts.variables import evaluator
from cvxreg.support.arguments import number, numbers
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.latex import latex_number, latex_text

Evaluator: TypeAlias = Callable[[Array], float]
Roles: TypeAlias = "tuple[Penalty | None, Penalty | None]"


class Penalty(Part):
    """A convex function of the coefficients b, of shape (p,) or (p, K). A subclass needs only `expr`.

    cvxreg reads the expression, and solves by what it finds there. For an expression that it cannot read, a subclass
    may add `prox(v, step)`: the NumPy array b that minimises `step * penalty(b) + |b - v|^2 / 2`.
    """

    _shortcuts = ("prox", "form", "nonnegative")
    __array_ufunc__ = None

    prox: ClassVar[Any] = None
    nonnegative: ClassVar[bool] = False
    """Whether it is known never to be negative, so that a negative budget is a mistake."""

    def expr(self, b: cp.Expression) -> Any:
        """A convex scalar CVXPY expression; or `(expression, constraints)` if it makes variables of its own."""
        raise NotImplementedError(f"{type(self).__name__} must define expr(self, b).")

    def bind(self, columns: Columns) -> Self:
        """This penalty with column names resolved to positions, and sizes checked."""
        return self

    def latex(self, b: str) -> str:
        """The formula, with `b` as its argument."""
        return rf"{latex_text(type(self).__name__)}({b})"

    def declare(self, b: cp.Expression) -> Declared:
        """The checked result of `expr`."""
        return checked_penalty(self, self.expr, b)

    def form(self, shape: Shape) -> Form:
        """What the expression is read as, on coefficients of this shape."""
        with in_cvxpy():
            b = cp.Variable(shape)
            form = read(b, *self.declare(b), compare=not self.is_built_in)
        if not form.unread or self.prox is None:
            return form
        evaluate, size = self.evaluator(shape, strict=True), prod(shape)

        def prox(v: Array, step: float) -> Array:
            if (x := np.asarray(self.prox(v.reshape(shape), step), float)).shape != shape:
                raise InputError(f"The prox of {self!r} returned shape {x.shape}, but must return {shape}.")
            return x.ravel()

        atom = Given(np.array([size]), np.ones(1), lambda x: evaluate(x.reshape(shape)), prox, repr(self))
        return Form.of(atom, Selection.of(np.arange(size), size))

    def evaluator(self, shape: Shape, *, strict: bool = False) -> Evaluator:
        """The value by CVXPY, set up once. If `strict`, it is infinite outside the penalty's constraints."""
        return evaluator(self.declare, shape, strict=strict)

    def split(self) -> Roles:
        """The terms that lambda scales, and the `Fixed` ones."""
        return self, None

    def column_groups(self) -> dict[Hashable, Array]:
        """Once bound, the columns of each labelled group, from the first term that has groups."""
        return {}

    def part_columns(self) -> dict[str, Any]:
        """Once bound, the columns that each part of a `Split` belongs to, or None for a part of D @ b."""
        return {}

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        """For each latent group, its share of the coefficients."""
        return iter(())

    def on(self, columns: Any) -> "Penalty":
        """This penalty on some columns only, given by index, name, slice or mask. Its own indices count within them."""
        return _algebra().On(self, columns)

    def of(self, D: Any) -> "Penalty":
        """This penalty of `D @ b`."""
        return _algebra().Of(self, D)

    def __call__(self, coef: Any) -> float:
        """The value at the given coefficients, which may be a pandas object indexed by column name."""
        values = numbers(coef, "coef")
        names = tuple(coef.index) if hasattr(coef, "iloc") else None
        return float(self.bind(Columns(len(values), names)).evaluator(values.shape)(values))

    def __add__(self, other: "Penalty") -> "Penalty":
        if not isinstance(other, Penalty):
            return self if isinstance(other, int) and other == 0 else NotImplemented
        return _algebra().Sum.of_both(self, other)

    __radd__ = __add__

    def __mul__(self, strength: float) -> "Penalty":
        return _algebra().Scaled(self, strength)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Penalty":
        return self * (1 / divisor)

    def __neg__(self) -> "Penalty":
        return self * -1

    def __sub__(self, other: "Penalty") -> "Penalty":
        return self + -other

    def __le__(self, t: float) -> "Budget":
        return Budget(self, t)

    def __ge__(self, t: float) -> "Budget":
        raise InputError("A lower limit on a penalty is not a convex constraint. Only `penalty <= t` is.")


def _algebra() -> Any:
    """The composites subclass `Penalty`, so they are imported late."""
    from cvxreg.parts.penalties import algebra

    return algebra


@dataclass(frozen=True, eq=False, repr=False)
class Budget(Part):
    """The constraint `penalty <= t`. Its multiplier is the lambda of the equivalent penalized model."""

    penalty: Penalty
    t: float

    def __post_init__(self) -> None:
        self._set(t=number(self.t, "The budget t"))
        if self.t < 0 and self.penalty.nonnegative:
            raise InputError(f"The budget t is {self.t:g}, but {self.penalty!r} is never negative. Use t >= 0.")

    def latex(self, b: str) -> str:
        """The formula, with `b` as its argument."""
        return rf"{self.penalty.latex(b)} \le {latex_number(self.t)}"

    def __repr__(self) -> str:
        return f"{self.penalty!r} <= {self.t:g}"
