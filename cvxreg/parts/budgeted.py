"""A user's constraint such as `cp.norm1(b) <= 2` is a budget, and is solved as one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Inequality

from cvxreg.cones.compile import in_cvxpy
from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import measure
from cvxreg.forms.read import read
from cvxreg.parts.checks import split_constant
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.seeing import shown
from cvxreg.parts.specification import Specification

M = TypeVar("M", bound=Specification)


@dataclass(frozen=True, eq=False, repr=False)
class Side(Penalty):
    """What varies in one of a part's inequalities."""

    constraint: Constraint
    place: int

    nonnegative = True
    is_built_in = False

    def expr(self, b: cp.Expression) -> cp.Expression:
        return split_constant(self.constraint.declare(b)[self.place].expr)[0]

    def __repr__(self) -> str:
        return f"constraint {self.place} of {self.constraint!r}"


@dataclass(frozen=True, eq=False, repr=False)
class Rest(Constraint):
    """A part's other constraints."""

    constraint: Constraint
    place: int

    is_built_in = False

    def expr(self, b: cp.Expression) -> list[cp.Constraint]:
        return [each for place, each in enumerate(self.constraint.declare(b)) if place != self.place]

    def __repr__(self) -> str:
        return f"{self.constraint!r}, apart from that"


def with_budget(model: M, data: Dataset) -> tuple[M, Callable[[Any], Any]]:
    """The model with such a constraint as its only budget, if it has one; and the way back for its `Path`."""

    def bind(part: Constraint) -> Constraint:
        return shown(model, data, [part.bind(data.columns)], None)[0]

    own = [] if model.budgets else [(i, each) for i, each in enumerate(model.constraints) if not each.is_built_in]
    found = ((index, *each) for index, part in own if (each := _budget_in(bind(part), data)))
    if (first := next(found, None)) is None:
        return model, lambda path: path
    index, place, t, shape, alone = first
    bound = bind(model.constraints[index])
    penalty: Penalty = Side(bound, place)
    if model.standardize:
        deviation = measure(data.rows, gram=False).deviation[: data.columns.count]
        if not deviation.all():  # a budget would not see that column
            return model, lambda path: path
        penalty = penalty.of(sp.diags_array(1 / deviation))
    rest = [*model.constraints[:index], *[Rest(bound, place)] * (not alone), *model.constraints[index + 1 :]]

    def restored(path: Any) -> Any:
        duals = []
        for each, (multiplier,) in zip(path.duals, path.multipliers, strict=True):
            values = [] if alone else list(each[index])
            values.insert(place, np.full(shape, multiplier)[()])
            duals.append((*each[:index], bound.dual(values, data.shape), *each[index + (not alone) :]))
        none = path.budgets[:, :0]
        return replace(path, model=model, duals=duals, budgets=none, budget_values=none, multipliers=none)

    return model.replace(constraints=[*rest, penalty <= t]), restored


def _budget_in(part: Constraint, data: Dataset) -> tuple[int, float, tuple[int, ...], bool] | None:
    """The place, limit and shape of the first inequality that can be read only as a budget, and whether it is alone."""
    with in_cvxpy():
        b = cp.Variable(data.shape)
        declared = part.declare(b)
        for place, each in enumerate(declared):
            if type(each) is Inequality and each.size == 1 and not each.expr.is_affine():
                varying, constant = split_constant(each.expr)
                plain = varying.is_nonneg() and constant.sum() < 0 and all(v is b for v in varying.variables())
                if plain and read(b, cp.Constant(0.0), [each]).unread and not read(b, cp.sum(varying)).unread:
                    return place, -float(constant.sum()), each.shape, len(declared) == 1
    return None
