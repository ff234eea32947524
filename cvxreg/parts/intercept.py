"""A penalty or constraint on the predictions involves the intercept, which then gets a column of its own."""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.compile import in_cvxpy
from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense, Sparse
from cvxreg.data.moments import measure
from cvxreg.errors import InputError
from cvxreg.parts.declare import pin_constant_columns
from cvxreg.parts.loss_budget import LossTerm
from cvxreg.parts.penalties import Budget, Fixed
from cvxreg.parts.penalties.algebra import add_up
from cvxreg.parts.restrict import Within
from cvxreg.parts.seeing import SeeingConstraint, SeeingPenalty, rows_in_memory
from cvxreg.parts.seen import Data
from cvxreg.parts.specification import Specification
from cvxreg.support.arrays import Array


@dataclass(frozen=True)
class Widened:
    """A model without intercept on the centred columns and one of ones, and the way back to the original."""

    model: Any
    data: Dataset
    original: Specification
    columns: Columns
    centre: Array
    deviation: Array | None

    @classmethod
    def of(cls, model: Specification, data: Dataset) -> "Widened | None":
        """None unless the model needs it."""
        if not model.intercept or not _sees_predictions(model, data):
            return None
        block, columns, p = rows_in_memory(data), data.columns, data.columns.count
        moments, X, ones = measure(block, gram=False), block.X.matrix, np.ones((block.X.n, 1))
        centre, deviation = (
            moments.mean[:p] * (not sp.issparse(X)),
            moments.deviation[:p] if model.standardize else None,
        )
        wide = Sparse(sp.hstack([X, ones], format="csc")) if sp.issparse(X) else Dense(np.hstack([X - centre, ones]))
        design, own = replace(block, X=wide), slice(0, p)
        scaled = Data(block, units=None if deviation is None else np.where(deviation > 0, deviation, 1.0))

        def penalty(term: Any) -> Any:
            return term and SeeingPenalty(term.bind(columns), scaled, design, deviation)

        def constraint(each: Any) -> Any:
            if isinstance(each, Budget):
                return each if isinstance(each.penalty, LossTerm) else penalty(each.penalty) <= each.t
            if each.order is not None:
                raise InputError(f"{each!r} cannot be combined with a part that reads the predictions. State it there.")
            return SeeingConstraint(each.bind(columns), Data(block), design) if each.sees_data else Within(each, own)

        constraints, (moving, fixed) = list(map(constraint, model.constraints)), map(penalty, model.terms)
        if deviation is not None and not deviation.all():
            others = [each.bind(columns) for each in model.constraints if not isinstance(each, Budget)]
            constraints.append(Within(pin_constant_columns(deviation == 0, others, data.shape), own))
        inner = model.replace(
            penalty=add_up([moving, fixed and Fixed(fixed)]),
            constraints=constraints,
            intercept=False,
            standardize=False,
        )
        inner = inner.with_loss(model.loss.seeing(Data(block))) if model.loss.sees_data else inner
        names = columns.names and (*columns.names, "(intercept)")
        widened = replace(data, rows=design, columns=Columns(p + 1, names), moments=None)
        return cls(inner, widened, model, columns, centre, deviation)

    def restored(self, path: Any) -> Any:
        """The original model's `Path`."""
        model, coefs = self.original, path.coefs[:, :-1].copy()
        intercepts = path.coefs[:, -1] - np.moveaxis(coefs, 1, -1) @ self.centre
        intercepts = intercepts - intercepts.mean(1, keepdims=True) if model.loss.shift_invariant else intercepts
        spread = path.context.column_deviation[:-1]
        context = replace(path.context, columns=self.columns, deviation=self.deviation, column_deviation=spread)
        duals = [each[: len(model.constraints) - len(model.budgets)] for each in path.duals]
        return replace(path, model=model, context=context, coefs=coefs, intercepts=intercepts, duals=duals, rank=None)


def _sees_predictions(model: Specification, data: Dataset) -> bool:
    parts = [part for part in model.parts_on_coefficients if part.sees_data]
    if not parts:
        return False
    block = rows_in_memory(data)
    with in_cvxpy():
        b = cp.Variable(data.shape)
        rows = Data(block, lambda: block.X.matrix @ b)
        for part in parts:
            part.bind(data.columns).seeing(rows).declare(b)
    return "prediction" in rows.used
