"""How far down an automatic grid must reach: to where little is left to gain, whatever the columns' units.

Little is left once the fit is closer to the unpenalized one than noise can tell. Where that one interpolates the rows,
it is enough that the fit spends half their degrees of freedom.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cvxreg.data.rows import Block
from cvxreg.errors import SolverError, UnboundedError
from cvxreg.forms.face import Bend
from cvxreg.forms.form import FIXED, MOVING, Form
from cvxreg.forms.loss import SMOOTH
from cvxreg.parts.losses import Loss
from cvxreg.solve.flexibility import flexibility
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Solution
from cvxreg.solve.run import points_at, solve_points, without_moving
from cvxreg.solve.system import factor
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEFAULT_TOL, DEPENDENT

LEAST_GAIN, GAIN_PER_COLUMN = 1.0, 0.05
"""The log-likelihood that may be left: what AIC asks of one column, or a tenth of what noise gives all of them."""
NOISELESS = 1e-14
"""No data are taken to be less noisy than this share of the loss's typical size."""
WIDE, SATURATED = 0.8, 0.5
"""For each distinct row: how many columns make the data wide, and how many degrees of freedom then end a grid."""
STRIDE, MOST_STRIDES = 10.0, 30
MANY_ROWS = 3e4
"""From here on, effects that the rows can detect lie near 1e-3 of an ordinary lambda_max."""
MOST_REPEATS = 10
"""The most observations per row that weights are taken to stand for."""


def lowest_lambda(problem: Problem, lams: Array, top: Solution, end: Solution) -> float:
    """The last of `lams`, or a lower one if much is left to gain. `top` and `end` are the fits at their ends."""
    gains, form, lam = Gains(problem, float(top.losses[0])), problem.regularizer.form, float(lams[-1])
    # A wide problem is hard to solve at a small lambda from a cold start.
    start = float(lams[0]) if gains.is_wide and not problem.data.is_signal else None
    if gains.is_wide and end.variables is None and form.width > form.size and not form.unread:
        end = fit_at(problem, lam, start)  # a path does not keep a penalty's own variables
    tried = [(lam, end)]
    with suppress(SolverError):  # the grid then ends above the point that could not be solved
        for _ in range(MOST_STRIDES):
            spent = flexibility(problem, lam, end) / gains.distinct_rows if gains.is_wide else 0.0
            if spent >= SATURATED or gains.left(end) <= gains.allowance(end):
                return lam
            lam /= STRIDE if spent < SATURATED / 4 else STRIDE**0.5
            if start is not None and lam < start * DEPENDENT ** (1 + form.is_quadratic):
                break  # the rank is low, and from here on the fit would follow the columns' rounding
            end = fit_at(problem, lam, start)
            tried.append((lam, end))
    least = _rest(tried[-1][1])
    return next(lam for lam, found in tried if _rest(found) - least <= gains.allowance(found))


def likely_short(problem: Problem) -> bool:
    """Whether the usual grid will probably not do.

    That is so on a signal, and on tall data with many rows, unequal units, or classes that may nearly separate.
    """
    count, scale = problem.moments.count, problem.objective.column_scale
    fine = problem.model.loss.classifies or bool(count * (scale.max() / scale.min()) ** 2 > MANY_ROWS)
    return problem.data.is_signal or (count > 2 * len(scale) and fine)


def fit_at(problem: Problem, lam: float, start: float | None = None) -> Solution:
    """The solution at one lambda, reached in strides from `start` if that is given."""
    lams = np.array([lam]) if start is None else np.geomspace(start, lam, int(np.log10(start / lam)) + 2)
    *_, (found, _) = solve_points(problem, points_at(problem, lams), "auto", DEFAULT_TOL)
    return found.one(len(found) - 1)


def _rest(found: Solution) -> float:
    return float(found.losses[0] + found.values[0, FIXED])


def _saturated(loss: Loss, block: Block) -> tuple[float]:
    return (block.weigh(loss.saturated(block.y)).sum(),)


@dataclass(frozen=True)
class Gains:
    """What a fit could still gain without the moving penalty, and how much of that noise would hide."""

    problem: Problem
    null_loss: float

    @cached_property
    def observations(self) -> float:
        """The lightest row counts once, so that neither the weights' scale nor merging repeated rows matters."""
        moments = self.problem.moments
        return min(moments.weight / moments.lightest, MOST_REPEATS * moments.count)

    @cached_property
    def distinct_rows(self) -> int:
        """Repeats add no degrees of freedom. They are looked for only where they could make the data wide."""
        problem, block = self.problem, self.problem.objective.block
        if problem.data.is_signal or problem.compressed or block is None or block.X.n > MOST_REPEATS * block.X.p:
            return problem.moments.count
        objective = problem.objective
        generic = np.cos(np.arange(block.X.p) ** 2.0) * objective.predictor.gain / objective.column_scale
        keys = np.sort(block.X.predict(generic[None])[0] + block.y.reshape(block.X.n, -1)[:, 0] / objective.spread)
        return 1 + int(np.count_nonzero(np.diff(keys) > 1e-12 * np.abs(keys).max()))

    @property
    def is_wide(self) -> bool:
        """Whether the columns can all but interpolate the rows."""
        return self.problem.data.columns.count >= WIDE * self.distinct_rows

    @property
    def share(self) -> float:
        """The gain that may be left, as a multiple of the noise."""
        columns = min(self.problem.data.columns.count, self.distinct_rows)
        return max(LEAST_GAIN, GAIN_PER_COLUMN * columns) / self.observations

    @cached_property
    def saturated(self) -> float:
        """The least that the loss can be, if it states that, and otherwise 0."""
        loss = self.problem.model.loss
        if loss.saturated is None or loss.is_squares:
            return 0.0
        total = self.problem.rows.total(partial(_saturated, loss))[0]
        return float(loss.finish(self.problem.objective.row_weight * total)[0])

    def allowance(self, found: Solution) -> float:
        """The gain that may be left at this fit. For squared loss the noise is the residuals' variance."""
        objective, loss = self.problem.objective, self.problem.model.loss
        excess = float(found.losses[0]) - self.saturated
        # Separated classes and counts of 0 are fitted ever better, but still have a likelihood's noise.
        natural = loss.factor * objective.row_weight * objective.total_weight
        if 0 <= excess <= self.share * min(self.null_loss - self.saturated, natural) and (
            loss.classifies or objective.has_tails
        ):
            return np.inf
        noise = 2 * abs(excess)
        if objective.kind == SMOOTH:
            noise = min(noise, objective.unit * (found.slopes[0] / objective.slope) ** 2)
        return self.share * max(noise, NOISELESS * objective.unit)

    @cached_property
    def _others(self) -> Form:
        regularizer = self.problem.regularizer
        parts = [part[1:] for part in regularizer.parts if part[2] != MOVING]
        return Form.join(regularizer.size, len(regularizer.terms), parts)

    def left(self, found: Solution) -> float:
        """Newton's decrement where that needs no solve, and otherwise the distance to the fit at lambda = 0."""
        problem, objective, others = self.problem, self.problem.objective, self._others
        if self.is_wide and not others.terms and not others.unread:
            return abs(float(found.losses[0]) - self.saturated)
        if (
            objective.kind != SMOOTH
            or others.unread
            or others.others
            or others.width > others.size
            or problem.model.budgets
        ):
            return _rest(found) - self._limit
        if isinstance(objective, Squares) and objective.is_quadratic:
            gradient, curvature = objective.evaluate(found.coefs).gradients, objective.curvature
        else:
            evaluation, curvature = objective.expand(found.coefs[0], found.intercepts[0], 0.0)
            gradient = evaluation.gradients
        duals, bends = others.entrywise.nearest(found.coefs, -gradient, np.ones((1, len(others.constants))))
        pull, bends = (gradient + duals)[0], bends[0]
        free = np.flatnonzero((bends < np.inf) | (pull != 0))
        bend, natural = Bend(np.where(bends < np.inf, bends, 0.0)[free]), objective.scale[free] ** 2
        system = factor(curvature, free, bend, natural * (objective.slope / objective.spread), careful=False)
        return float(pull[free] @ system.solve(pull[free])) / 2

    @cached_property
    def _limit(self) -> float:
        try:
            return _rest(fit_at(without_moving(self.problem), 0.0))
        except UnboundedError:
            return -np.inf
