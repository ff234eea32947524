"""Trust-region steps that are each a declared model on the Jacobian, after Madsen (1975) and Fletcher (1987)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.errors import SolverError
from cvxreg.forms.loss import RowLoss
from cvxreg.inference.deferred import with_inference
from cvxreg.model import Model
from cvxreg.parts.constraints import Bounds
from cvxreg.results import Fit
from cvxreg.smooth.curves import Curve, sizes
from cvxreg.smooth.terms import LossScale, loss_scale
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS

FLAT = 1e-3
"""At a solution, the most that the objective may fall per unit of radius, with both in the loss's own sizes."""
LEAST_RADIUS = 1e-10
SINGULAR = 1e-7
RUNAWAY = 1e4
ADVICE = "Try another start, and check that f is smooth in b and that any jacobian is right."


@dataclass(frozen=True)
class Search:
    """A model whose first columns are f's Jacobian. `block` holds the other columns, which are fixed."""

    model: Model
    data: Dataset
    block: Block
    curve: Curve
    X: Any
    start: Array
    shiftable: bool
    """Whether no penalty or constraint acts on b. Steps are then solved about b, which keeps a large b's digits."""
    counted: bool

    @cached_property
    def weight(self) -> Array:
        """The weight of each row."""
        return self.block.weight_or_ones

    @cached_property
    def typical(self) -> Array:
        """The size of each parameter."""
        return sizes(self.start)

    @cached_property
    def scale(self) -> LossScale:
        """The sizes in which the radius and the objective are judged."""
        return loss_scale(self.model.loss, self.block.weighted_only())

    @cached_property
    def shares(self) -> Array:
        """What each row's loss counts for."""
        return self.weight * self.model.loss.row_weight(self.weight.sum())

    @cached_property
    def rows(self) -> RowLoss:
        """The rows' loss, read once for all steps."""
        return self.model.loss.on_weighted(self.block.y, self.weight)

    @cached_property
    def penalties(self) -> Regularizer:
        """The penalties, likewise."""
        terms = tuple(term and term.bind(self.data.columns) for term in self.model.terms[::-1])
        return Regularizer((self.data.columns.count,), terms, (), None)

    def objective(self, coef: Array, intercept: float) -> float:
        """The true objective, or infinity where f is not finite."""
        model, block, count = self.model, self.block, len(self.start)
        eta = block.with_offset(self.curve.values(self.X, coef[:count]) + block.X.matrix @ coef[count:] + intercept)
        if not np.isfinite(eta).all():
            return np.inf
        with np.errstate(all="ignore"):
            value = float(model.loss.finish(self.shares @ self.rows.values(eta))[0])
        value += self.penalties.values(coef[None])[0] @ [1.0, model.lam]
        return value if np.isfinite(value) else np.inf

    def linearized(self, b: Array) -> Block:
        """The rows on which a model of the change in b agrees with f to first order."""
        block = self.block
        slopes = self.curve.slopes(self.X, b, 1e-2 * self.typical, self.scale.spread)
        offset = block.with_offset(self.curve.values(self.X, b))
        return replace(block, X=Dense(np.hstack([slopes, block.X.matrix])), offset=offset)

    def step(self, rows: Block, b: Array, reach: Array) -> Fit:
        """The linearized model's solution within `reach` of b."""
        free = np.full(self.block.X.p, np.inf)
        centre = np.zeros_like(b) if self.shiftable else b
        region = Bounds(np.r_[centre - reach, -free], np.r_[centre + reach, free])
        model = self.model.replace(constraints=[*self.model.constraints, region])
        fit = model.fit(replace(self.data, rows=_about(rows, centre)))
        return replace(fit, coef=fit.coef + np.r_[b - centre, np.zeros_like(free)])

    def run(self, tol: float, max_steps: int) -> tuple[Fit, int]:
        """The linearized fit at a local optimum, and the number of steps to it."""
        count, (spread, curvature) = len(self.start), self.scale
        size, radius = curvature * spread**2, 1.0
        coef, intercept = np.r_[self.start, np.zeros(self.block.X.p)], 0.0
        value, rows = self.objective(coef, intercept), self.linearized(self.start)
        for steps in range(1, max_steps + 1):
            b = coef[:count]
            pull = np.sqrt(rows.X.squares(self.weight)[:count] / self.weight.sum())
            # A radius of 1 lets each parameter move the predictions by one spread. One that moves nothing waits.
            unit = np.divide(spread, pull, out=np.zeros(count), where=pull > 0)
            unit = np.where(pull > 0, unit, np.abs(b) * (self.model.penalty is not None))
            fit = self.step(rows, b, radius * unit)
            trial = self.objective(fit.coef, fit.intercept)
            promised, gained = value - fit.objective, value - trial
            if gained > 0 or not np.isfinite(value):
                coef, intercept, value = fit.coef, fit.intercept, trial
                rows = self.linearized(coef[:count])
            rounding = 4 * EPS * size * (np.abs(b) @ pull) / spread
            if promised <= min(tol * max(abs(value), 1e-4 * size) + rounding, FLAT * size * radius):
                fit = replace(fit, model=self.model, coef=coef, intercept=intercept, objective=value)
                return self._finish(replace(fit, duals=fit.duals[:-1], design_rank=None), rows, pull), steps
            used = (np.abs(fit.coef[:count] - b) / np.where(unit > 0, unit, np.inf)).max()
            if gained < 0.25 * promised:
                radius = max(used, radius / 100) / 4
            elif gained > 0.75 * promised:
                radius = max(radius, 2.5 * used)
            if radius < LEAST_RADIUS:
                raise SolverError(f"No step improves on b = {brief(coef[:count])}, yet it is not optimal. {ADVICE}")
        raise SolverError(
            f"The fit did not converge in max_steps={max_steps}, and ended at b = {brief(coef[:count])}. "
            f"There may be no finite optimum. {ADVICE}"
        )

    def _finish(self, fit: Fit, rows: Block, pull: Array) -> Fit:
        if fit.is_free and not pull.all():
            name = fit.labels()[0][int(pull.argmin())]
            raise SolverError(f"f does not depend on {name} at b = {brief(fit.coef[: len(pull)])}. {ADVICE}")
        b = fit.coef[: len(pull)]
        rows = _about(rows, b).weighted_only()
        if pull.all() and (fit.is_free or (np.abs(b) > RUNAWAY * self.typical).any()):
            jacobian = np.sqrt(rows.weight_or_ones)[:, None] * rows.X.matrix[:, : len(b)] / pull
            values = np.linalg.svd(jacobian, compute_uv=False)
            if len(values) < len(b) or values[-1] < SINGULAR * values[0]:
                raise SolverError(
                    f"The data do not determine b: the Jacobian is singular at {brief(b)}. Either some parameters are "
                    "redundant, or they are running off to infinity. Simplify f, bound them, or try another start."
                )
        return with_inference(fit, replace(self.data, rows=rows), measure(rows, gram=False), self.counted)


def _about(rows: Block, centre: Array) -> Block:
    """Linearized rows on which the coefficients `centre`, rather than 0, stand for no change."""
    return replace(rows, offset=rows.with_offset(-rows.X.matrix[:, : len(centre)] @ centre))
