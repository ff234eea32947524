"""Sums, multiples and maps of penalties. Each derives its capabilities from those of its parts."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxreg.cones.compile import Declared
from cvxreg.data.columns import Columns, private_columns
from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Evaluator, Penalty, Prox, Split
from cvxreg.parts.penalties.structure import Structure, on_each_output
from cvxreg.support.arguments import brief, matrix, number
from cvxreg.support.arrays import Array, Shape, flat_index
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

    @property
    def isotropic(self) -> bool:  # type: ignore[override]
        return all(term.isotropic for term in self.terms)

    def declare(self, b: cp.Expression) -> Declared:
        expressions, constraints = zip(*(term.declare(b) for term in self.terms), strict=True)
        return sum(expressions[1:], expressions[0]), sum(constraints, [])

    def structure(self, shape: Shape) -> Structure | None:
        return _total([term.structure(shape) for term in self.terms], shape)

    def proximal(self, shape: Shape) -> Prox | None:
        """Chains one term's prox with a uniform ridge, and with a uniform L1 if the term `keeps_order`."""
        structures = [None if term.keeps_order else term.structure(shape) for term in self.terms]
        if (whole := _total(structures, shape)) is not None and whole.has_prox:
            return whole.prox
        uniform = [s is not None and s.is_entrywise and np.ndim(s.l1) == np.ndim(s.l2) == 0 for s in structures]
        if uniform.count(False) != 1:
            return None
        main = self.terms[uniform.index(False)]
        rest = _total([each for each, flag in zip(structures, uniform, strict=True) if flag], shape)
        prox = main.proximal(shape)
        if prox is None or rest is None or (rest.l1 and not main.keeps_order):
            return None
        l1 = Structure(rest.size, rest.l1)

        def chained(v: Array, step: float) -> Array:
            shrink = 1 / (1 + 2 * step * rest.l2)
            return l1.prox(prox(v * shrink if rest.l2 else v, step * shrink), step * shrink)

        return chained

    def evaluator(self, shape: Shape) -> Evaluator:
        each = [term.evaluator(shape) for term in self.terms]
        return lambda coef: sum(evaluate(coef) for evaluate in each)

    def bind(self, columns: Columns) -> Self:
        return self._with(terms=tuple(term.bind(columns) for term in self.terms))

    def split(self) -> Split:
        moving, fixed = zip(*(term.split() for term in self.terms), strict=True)
        return add_up(moving), add_up(fixed)

    def summands(self) -> list[tuple[float, Penalty]]:
        return [each for term in self.terms for each in term.summands()]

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


def _total(structures: list[Structure | None], shape: Shape) -> Structure | None:
    total: Structure | None = Structure(prod(shape))
    for each in structures:
        total = None if total is None or each is None else total.plus(each)
    return total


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

    def structure(self, shape: Shape) -> Structure | None:
        return self.penalty.structure(shape)

    def proximal(self, shape: Shape) -> Prox | None:
        return self.penalty.proximal(shape)

    def evaluator(self, shape: Shape) -> Evaluator:
        return self.penalty.evaluator(shape)

    def bind(self, columns: Columns) -> Self:
        return self._with(penalty=self.penalty.bind(columns))

    def split(self) -> Split:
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

    def split(self) -> Split:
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

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return self.penalty.keeps_order

    @property
    def isotropic(self) -> bool:  # type: ignore[override]
        return self.penalty.isotropic

    @property
    def dual_norm(self) -> Any:  # type: ignore[override]
        inner = self.penalty.dual_norm
        return None if inner is None or not self.strength else lambda g: inner(g) / self.strength

    def declare(self, b: cp.Expression) -> Declared:
        expression, constraints = self.penalty.declare(b)
        return self.strength * expression, constraints

    def structure(self, shape: Shape) -> Structure | None:
        inner = self.penalty.structure(shape)
        return inner and inner.times(self.strength)

    def proximal(self, shape: Shape) -> Prox | None:
        prox = self.penalty.proximal(shape)
        return prox and (lambda v, step: prox(v, step * self.strength))

    def evaluator(self, shape: Shape) -> Evaluator:
        evaluate = self.penalty.evaluator(shape)
        return lambda coef: self.strength * evaluate(coef)

    def summands(self) -> list[tuple[float, Penalty]]:
        return [(self.strength * strength, each) for strength, each in self.penalty.summands()]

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

    def structure(self, shape: Shape) -> Structure | None:
        inner = self.penalty.structure(self._inner(shape))
        return inner and inner.embed(flat_index(self.columns, prod(shape[1:])), prod(shape))

    def proximal(self, shape: Shape) -> Prox | None:
        prox = self.penalty.proximal(self._inner(shape))
        return prox and (lambda v, step: self._placed(prox(v[self.columns], step), v.copy()))

    def _placed(self, part: Array, whole: Array) -> Array:
        whole[self.columns] = part
        return whole

    def evaluator(self, shape: Shape) -> Evaluator:
        evaluate = self.penalty.evaluator(self._inner(shape))
        return lambda coef: evaluate(coef[self.columns])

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

    def structure(self, shape: Shape) -> Structure | None:
        inner = self.penalty.structure(self._inner(shape))
        return inner and inner.compose(on_each_output(self.D, shape))

    def proximal(self, shape: Shape) -> Prox | None:
        return Penalty.proximal(self, shape)

    def evaluator(self, shape: Shape) -> Evaluator:
        evaluate = self.penalty.evaluator(self._inner(shape))
        return lambda coef: evaluate(self.D @ coef)

    def column_groups(self) -> dict[Hashable, Array]:
        """Empty, because any inner groups are of D @ b."""
        return {}

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        return self.penalty.latent_parts(self.D @ coef)

    def latex(self, b: str) -> str:
        return self.penalty.latex(f"(D {b})")

    def __repr__(self) -> str:
        return f"{self._operand()}.of({brief(self.D)})"
