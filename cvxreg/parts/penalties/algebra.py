"""Sums, multiples and maps of penalties."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.compile import Declared
from cvxreg.data.columns import Columns, private_columns
from cvxreg.errors import InputError
from cvxreg.forms.form import FIXED, Form
from cvxreg.forms.maps import Selection, simplest
from cvxreg.parts.penalties.base import Evaluator, Penalty, Roles
from cvxreg.support.arguments import brief, matrix, number
from cvxreg.support.arrays import Array, Shape, flat_index, on_each_output
from cvxreg.support.latex import latex_number


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Penalty):
    """`a + b`."""

    terms: tuple[Penalty, ...]

    @classmethod
    def of_both(cls, one: Penalty, other: Penalty) -> "Sum":
        """One flat sum of two penalties' terms."""
        return cls(tuple(term for each in (one, other) for term in (each.terms if isinstance(each, Sum) else [each])))

    @property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return all(term.nonnegative for term in self.terms)

    def declare(self, b: cp.Expression) -> Declared:
        expressions, constraints = zip(*(term.declare(b) for term in self.terms), strict=True)
        return sum(expressions[1:], expressions[0]), sum(constraints, [])

    def form(self, shape: Shape) -> Form:
        return Form.join(prod(shape), 1, [(term.form(shape), FIXED, None) for term in self.terms])

    def evaluator(self, shape: Shape, *, strict: bool = False) -> Evaluator:
        each = [term.evaluator(shape, strict=strict) for term in self.terms]
        return lambda coef: sum(evaluate(coef) for evaluate in each)

    def bind(self, columns: Columns) -> Self:
        return self._with(terms=tuple(term.bind(columns) for term in self.terms))

    @property
    def inner(self) -> tuple[Penalty, ...]:
        return self.terms

    def seeing(self, rows: Any) -> Self:
        return self._with(terms=tuple(term.seeing(rows) for term in self.terms))

    def part_columns(self) -> dict[str, Any]:
        return {name: at for term in self.terms for name, at in term.part_columns().items()}

    def split(self) -> Roles:
        moving, fixed = zip(*(term.split() for term in self.terms), strict=True)
        return add_up(moving), add_up(fixed)

    def column_groups(self) -> dict[Hashable, Array]:
        return next(filter(None, (term.column_groups() for term in self.terms)), {})

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        return (part for term in self.terms for part in term.latent_parts(coef))

    def latex(self, b: str) -> str:
        return " + ".join(term.latex(b) for term in self.terms)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


def add_up(terms: Any) -> Penalty | None:
    """The sum of the terms that are not None, or None."""
    return sum(term for term in terms if term is not None) or None


@dataclass(frozen=True, eq=False, repr=False)
class Wrapper(Penalty):
    """A penalty built on one other, to which it defers unless it says otherwise."""

    penalty: Penalty

    def __post_init__(self) -> None:
        if not isinstance(self.penalty, Penalty):
            raise InputError(f"{type(self).__name__} takes a penalty such as L1(), not {brief(self.penalty)}.")

    @property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return self.penalty.nonnegative

    def declare(self, b: cp.Expression) -> Declared:
        return self.penalty.declare(b)

    def form(self, shape: Shape) -> Form:
        return self.penalty.form(shape)

    def bind(self, columns: Columns) -> Self:
        return self._with(penalty=self.penalty.bind(columns))

    @property
    def inner(self) -> tuple[Penalty, ...]:
        return (self.penalty,)

    def seeing(self, rows: Any) -> Self:
        return self._with(penalty=self.penalty.seeing(rows))

    def part_columns(self) -> dict[str, Any]:
        return self.penalty.part_columns()

    def split(self) -> Roles:
        moving, fixed = (None if each is None else self._with(penalty=each) for each in self.penalty.split())
        return moving, fixed

    def column_groups(self) -> dict[Hashable, Array]:
        return self.penalty.column_groups()

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        return self.penalty.latent_parts(coef)

    def _operand(self) -> str:
        return f"({self.penalty!r})" if isinstance(self.penalty, Sum | Scaled) else repr(self.penalty)


class Fixed(Wrapper):
    """A term that `lam` does not scale, so that it keeps its strength along a path."""

    def split(self) -> Roles:
        return None, self.penalty

    def latex(self, b: str) -> str:
        return self.penalty.latex(b)


@dataclass(frozen=True, eq=False, repr=False)
class Scaled(Wrapper):
    """`strength * penalty`."""

    strength: float

    def __post_init__(self) -> None:
        if number(self.strength, "The multiple of a penalty") < 0:
            raise InputError(f"A negative multiple ({self.strength}) of {self.penalty!r} is not convex. Use one >= 0.")
        self._set(strength=float(self.strength))

    def declare(self, b: cp.Expression) -> Declared:
        expression, constraints = self.penalty.declare(b)
        return self.strength * expression, constraints

    def form(self, shape: Shape) -> Form:
        return self.penalty.form(shape).times(self.strength)

    def latex(self, b: str) -> str:
        inner = self.penalty.latex(b)
        compound = " + " in inner or inner[0].isdigit()
        return rf"{latex_number(self.strength)}\," + (rf"\left({inner}\right)" if compound else inner)

    def __repr__(self) -> str:
        return f"{self.strength:g} * {self._operand()}"


@dataclass(frozen=True, eq=False, repr=False)
class On(Wrapper):
    """`penalty.on(columns)`."""

    columns: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(columns=private_columns(self.columns))

    def bind(self, columns: Columns) -> Self:
        places = columns.locate(self.columns, "The argument of .on")
        if len(np.unique(places)) < len(places):
            raise InputError(f"The argument of .on names a column twice: {brief(self.columns)}.")
        return self._with(columns=places, penalty=self.penalty.bind(columns.subset(places)))

    def _inner(self, shape: Shape) -> Shape:
        return (len(self.columns), *shape[1:])

    def declare(self, b: cp.Expression) -> Declared:
        return self.penalty.declare(b[self.columns])

    def form(self, shape: Shape) -> Form:
        return self.penalty.form(self._inner(shape)).after(
            Selection.of(flat_index(self.columns, prod(shape[1:])), prod(shape))
        )

    def seeing(self, rows: Any) -> Self:
        return super().seeing(rows.on(self.columns))

    def part_columns(self) -> dict[str, Any]:
        return {name: None if at is None else self.columns[at] for name, at in self.penalty.part_columns().items()}

    def _placed(self, part: Array, whole: Array) -> Array:
        whole[self.columns] = part
        return whole

    def column_groups(self) -> dict[Hashable, Array]:
        return {label: self.columns[places] for label, places in self.penalty.column_groups().items()}

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        return (self._placed(part, np.zeros_like(coef)) for part in self.penalty.latent_parts(coef[self.columns]))

    def latex(self, b: str) -> str:
        return self.penalty.latex(f"{{{b}}}_S")

    def __repr__(self) -> str:
        return f"{self._operand()}.on({brief(self.columns)})"


@dataclass(frozen=True, eq=False, repr=False)
class Of(Wrapper):
    """`penalty.of(D)`."""

    D: Any

    def __post_init__(self) -> None:
        self._set(D=matrix(self.D, "The argument of .of"))

    def bind(self, columns: Columns) -> Self:
        if self.D.shape[1] != columns.count:
            raise InputError(f"The matrix given to .of has {self.D.shape[1]} columns, but needs {columns.count}.")
        return self._with(penalty=self.penalty.bind(Columns(self.D.shape[0])))

    def _inner(self, shape: Shape) -> Shape:
        return (self.D.shape[0], *shape[1:])

    def declare(self, b: cp.Expression) -> Declared:
        return self.penalty.declare(self.D @ b)

    def form(self, shape: Shape) -> Form:
        D = sp.csr_array(on_each_output(self.D, shape), copy=True)
        return self.penalty.form(self._inner(shape)).after(simplest(D, np.zeros(D.shape[0])))

    def column_groups(self) -> dict[Hashable, Array]:
        """Empty, because any inner groups are of D @ b."""
        return {}

    def part_columns(self) -> dict[str, Any]:
        return dict.fromkeys(self.penalty.part_columns())

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        return self.penalty.latent_parts(self.D @ coef)

    def latex(self, b: str) -> str:
        return self.penalty.latex(f"(D {b})")

    def __repr__(self) -> str:
        return f"{self._operand()}.of({brief(self.D)})"
