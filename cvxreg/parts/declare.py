"""The declaration: a model and its data as a plain CVXPY problem. It defines the right answer."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np

from cvxreg.cones.compile import with_unique_ids
from cvxreg.cones.size import require_compilable
from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Design
from cvxreg.data.hull import hulls_of
from cvxreg.data.inputs import require_finite
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.parts.constraints import Bounds, Constraint
from cvxreg.parts.constraints.base import DropConstantColumns
from cvxreg.parts.constraints.noncrossing import orders_curves
from cvxreg.parts.penalties import Budget
from cvxreg.parts.seen import Data
from cvxreg.parts.specification import Specification
from cvxreg.support.arrays import Array, Shape, by_row

M = TypeVar("M", bound=Specification)


@dataclass(frozen=True)
class Declaration:
    """A `cvxpy.Problem` with its variables and parameters. It is DPP in `lam` and `budgets`, and yours to change."""

    problem: cp.Problem
    coef: cp.Variable
    intercept: Any
    """A variable, or the constant 0 for a model without one."""
    lam: cp.Parameter
    budgets: tuple[cp.Parameter, ...]
    budget_constraints: tuple[cp.Constraint, ...]
    """The constraints `penalty <= t`, whose dual values are the multipliers."""


def declare(model: Specification, data: Dataset) -> Declaration:
    """The unreduced problem, in the user's units."""
    block = data.rows.collect("to_cvxpy")
    require_finite(block.X, data.columns)
    made: list[Declaration] = []

    def build() -> cp.Problem:
        made.append(_declare(model, data, block.weighted_only()))
        return made[-1].problem

    with_unique_ids(build)
    return made[-1]


def _declare(model: Specification, data: Dataset, block: Block) -> Declaration:
    b = cp.Variable(data.shape, name="coef")
    b0 = cp.Variable(data.outputs, name="intercept") if model.intercept else cp.Constant(np.zeros(data.outputs))
    lam = cp.Parameter(nonneg=True, value=model.lam, name="lam")
    prediction = _predict(block.X, b, b0 if model.intercept else None)
    if block.offset is not None:
        prediction += block.with_offset(np.zeros(prediction.shape))
    rows = scaled = Data(block, prediction)
    loss = (model.loss if model.loss.is_built_in else model.loss.seeing(Data(block))).declare(
        prediction, block.y, block.weight_or_ones
    )
    objective = loss if model.minimises_loss else cp.Constant(0.0)

    others = [each.bind(data.columns) for each in model.constraints if not isinstance(each, Budget)]
    penalized = b
    if model.standardize:
        deviation = measure(block, gram=False).deviation[: block.X.p]
        penalized, scaled = (
            cp.multiply(by_row(deviation, b), b),
            replace(rows, units=np.where(deviation > 0, deviation, 1.0)),
        )
        if model.centres and not deviation.all():
            others.append(pin_constant_columns(deviation == 0, others, data.shape))

    auxiliary = []
    for term, strength in zip(model.terms, (lam, 1.0), strict=True):
        if term is not None:
            expression, own = term.bind(data.columns).seeing(scaled).declare(penalized)
            objective += strength * expression
            auxiliary += own
    budgets = tuple(cp.Parameter(value=each.t, name=f"t{place}") for place, each in enumerate(model.budgets))
    limits = []
    for place, (budget, t) in enumerate(zip(model.budgets, budgets, strict=True)):
        expression, own = (
            (loss, [])
            if place == model.loss_budget
            else budget.penalty.bind(data.columns).seeing(scaled).declare(penalized)
        )
        limits.append(expression <= t)
        auxiliary += own
    constraints = [*limits, *(made for each in others for made in each.seeing(rows).declare(b)), *auxiliary]
    for each in others:
        if each.order is not None and len(order := each.order(model.loss)) > 1:
            at = prediction if each.points is None else _predict(each.points, b, b0 if model.intercept else None)
            constraints.append(at[:, order[:-1]] <= at[:, order[1:]])
            if orders_curves([each], data):
                gap, gaps = b0[order[1:]] - b0[order[:-1]], b[:, order[1:]] - b[:, order[:-1]]
                least = [cp.min(points @ gaps[places], axis=0) for places, points in hulls_of(data.columns, block.X)]
                constraints.append(sum(least, gap) >= 0)
    if model.intercept and model.loss.shift_invariant:
        constraints.append(cp.sum(b0) == 0)
    require_compilable([objective, *constraints], and_solvable=False)
    return Declaration(cp.Problem(cp.Minimize(objective), constraints), b, b0, lam, budgets, tuple(limits))


def _predict(X: Design, b: cp.Variable, b0: cp.Expression | None) -> cp.Expression:
    if b0 is None:
        return X.matrix @ b
    return X.matrix @ b + (np.ones((X.n, 1)) @ cp.reshape(b0, (1, -1), order="C") if b0.ndim else b0)


def box_of(constraints: Any, shape: Shape) -> tuple[Array, Array]:
    """The intersection of those constraints that are boxes, as limits on the flattened coefficients."""
    size = int(np.prod(shape))
    lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
    for each in constraints:
        if each.box is not None:
            low, high = each.box(shape)
            lower, upper = np.maximum(lower, low), np.minimum(upper, high)
    return lower, upper


def pin_constant_columns(constant: Array, constraints: list[Constraint], shape: Shape) -> Bounds:
    """Standardizing hides a constant column from the penalty, so its coefficient is held at 0, or the nearest bound."""
    value = np.clip(0.0, *box_of(constraints, shape)).reshape(shape)
    pinned = by_row(constant, value)
    return Bounds(np.where(pinned, value, -np.inf), np.where(pinned, value, np.inf))


def drop_constant_columns(model: M, data: Dataset) -> M:
    """The model, with the limits of any `DropConstantColumns` set for this data."""
    if not any(isinstance(each, DropConstantColumns) for each in model.constraints):
        return model
    constant = measure(data.rows, gram=False).constant[: data.columns.count]
    held = DropConstantColumns(np.where(constant, 0.0, -np.inf), np.where(constant, 0.0, np.inf))
    return model.replace(constraints=[held if isinstance(c, DropConstantColumns) else c for c in model.constraints])
