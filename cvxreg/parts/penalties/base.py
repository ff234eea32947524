"""The base class of penalties, what a penalty may state to be solved faster, and budgets."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import cvxpy as cp

from cvxreg.cones.checked import minimize_auxiliary
from cvxreg.cones.compile import Declared, compile_function, numeric
from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.parts.base import Part
from cvxreg.parts.checks import checked_penalty
from cvxreg.parts.penalties.structure import Structure
from cvxreg.support.arguments import number, numbers
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.latex import latex_number, latex_text

Prox: TypeAlias = Callable[[Array, float], Array]
Evaluator: TypeAlias = Callable[[Array], float]
Split: TypeAlias = "tuple[Penalty | None, Penalty | None]"


class Penalty(Part):
    """A convex function of the coefficients b, of shape (p,) or (p, K). A subclass needs only `expr`.

    It may also define these methods, which select faster routes:

    - `prox(v, step)`: the NumPy array b that minimises `step * penalty(b) + |b - v|^2 / 2`.
    - `value(b)`: the penalty of a NumPy array.
    - `dual_norm(g)`: if the penalty is a norm, its dual norm, which gives lambda_max and a duality gap.
    - `structure(shape)`: its `Structure`, if it is made of absolute values, squares and group norms.
    """

    _shortcuts = ("prox", "value", "dual_norm", "structure", "proximal", "keeps_order", "isotropic", "audit")
    __array_ufunc__ = None

    prox: ClassVar[Any] = None
    value: ClassVar[Any] = None
    dual_norm: ClassVar[Any] = None
    audit: ClassVar[Any] = None
    """`audit(v, b, step, l1, l2)`: a one-pass test of the prox chained with an elastic net, as in `taut_string`."""
    keeps_order: ClassVar[bool] = False
    """Whether soft-thresholding after `prox` gives the exact prox of this penalty plus a multiple of `L1()`."""
    isotropic: ClassVar[Any] = False
    """Whether rotating the columns of X leaves it unchanged, so that the solution lies in X's row space."""
    nonnegative: ClassVar[bool] = False

    def expr(self, b: cp.Expression) -> Any:
        """A convex scalar CVXPY expression; or `(expression, constraints)` if it makes variables of its own."""
        raise NotImplementedError(f"{type(self).__name__} must define expr(self, b).")

    def structure(self, shape: Shape) -> Structure | None:
        """The penalty's algebraic form on coefficients of this shape, if it has one."""
        return None

    def bind(self, columns: Columns) -> Self:
        """This penalty with column names resolved to positions, and sizes checked."""
        return self

    def latex(self, b: str) -> str:
        """The formula, with `b` as its argument."""
        return rf"{latex_text(type(self).__name__)}({b})"

    def declare(self, b: cp.Expression) -> Declared:
        """The checked result of `expr`."""
        return checked_penalty(self, self.expr, b)

    def proximal(self, shape: Shape) -> Prox | None:
        """The proximal operator on coefficients of this shape, where an exact one is known."""
        if self.prox is not None:
            return self.prox
        structure = self.structure(shape)
        return structure.prox if structure is not None and structure.has_prox else None

    def evaluator(self, shape: Shape) -> Evaluator:
        """A function that gives the value at many coefficient arrays, with any set-up done once."""
        if self.value is not None:
            return self.value
        if (structure := self.structure(shape)) is not None and not len(structure.latent):
            return structure.value
        b = cp.Variable(shape)
        if (evaluate := numeric(self.declare(b)[0], b)) is not None:
            return evaluate
        program = compile_function(self.declare, shape).program
        return lambda coef: program.value(minimize_auxiliary(program, coef.ravel()))

    def split(self) -> Split:
        """The terms that lambda scales, and the `Fixed` ones."""
        return self, None

    def summands(self) -> list[tuple[float, "Penalty"]]:
        """This penalty as a sum of multiples."""
        return [(1.0, self)]

    def column_groups(self) -> dict[Hashable, Array]:
        """Once bound, the columns of each labelled group, from the first term that has groups."""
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
