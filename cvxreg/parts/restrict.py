"""Keep a model's penalty and constraints on its own columns when more are added."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar

import cvxpy as cp
import numpy as np

from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.penalties import Budget
from cvxreg.parts.specification import Specification
from cvxreg.support.arrays import Array, Shape

M = TypeVar("M", bound=Specification)


@dataclass(frozen=True, eq=False, repr=False)
class Within(Constraint):
    """A constraint on a range of the columns."""

    constraint: Constraint
    where: slice

    def _inner(self, shape: Shape) -> Shape:
        return (self.where.stop - self.where.start, *shape[1:])

    def bind(self, columns: Columns) -> Self:
        return self._with(constraint=self.constraint.bind(columns.subset(np.arange(columns.count)[self.where])))

    @property
    def inner(self) -> tuple[Constraint, ...]:
        return (self.constraint,)

    def seeing(self, rows: Any) -> Self:
        return self._with(constraint=self.constraint.seeing(rows.on(np.arange(self.where.start, self.where.stop))))

    def expr(self, b: cp.Expression) -> Any:
        return self.constraint.declare(b[self.where])

    @property
    def box(self) -> Any:  # type: ignore[override]
        return self.constraint.box and self._box

    def _box(self, shape: Shape) -> tuple[Array, Array]:
        lower, upper, inner = np.full(shape, -np.inf), np.full(shape, np.inf), self._inner(shape)
        lower[self.where], upper[self.where] = (side.reshape(inner) for side in self.constraint.box(inner))
        return lower.ravel(), upper.ravel()

    def dual(self, values: list[Any], shape: Shape) -> Any:
        return self.constraint.dual(values, self._inner(shape))

    def latex(self, b: str) -> str:
        return self.constraint.latex(f"{b}_S")

    def __repr__(self) -> str:
        return f"{self.constraint!r} on columns {self.where.start} to {self.where.stop - 1}"


def restricted(model: M, where: slice) -> M:
    """The model with its penalty and constraints on a range of the columns. One that orders predictions sees all."""

    def moved(each: Any) -> Any:
        if isinstance(each, Constraint) and each.order is not None:
            return each
        if where.start == where.stop:
            raise InputError(f"{each!r} would act on the linear columns, and there are none. Remove it.")
        if isinstance(each, Budget):
            return each.penalty.on(where) <= each.t
        return Within(each, where) if isinstance(each, Constraint) else each.on(where)

    return model.replace(
        penalty=model.penalty and moved(model.penalty), constraints=list(map(moved, model.constraints))
    )
