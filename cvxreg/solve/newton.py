"""Proximal Newton steps for any smooth loss."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from cvxreg.arrays import EPS, TINY, Array
from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.inner.base import Inner
from cvxreg.solve.method import Method
from cvxreg.solve.objective import Evaluation, Objective, predictions
from cvxreg.solve.records import Found, Points

MOST_STEPS = 200
WORTH_SINGLE_PRECISION = 5e6


class State(NamedTuple):
    """An iterate, with the loss's expansion there."""

    coef: Array
    intercept: Array
    evaluation: Evaluation
    curvature: Curvature


class Newton(Method):
    """Minimises the loss's quadratic model plus the regularizer, and searches along the step.

    Along a path it starts from an extrapolation of earlier solutions, and keeps an old Hessian for as long as the
    extra steps cost less than a new one.
    """

    steps = ("Newton",)
    batch = 5

    def __init__(self, objective: Objective, inner: Inner, tol: float) -> None:
        super().__init__(objective, inner, tol)
        self.solved: list[tuple[float, Array, Array]] = []
        self.start = np.zeros(objective.size), objective.start
        self.curvature: Curvature | None = None
        self.wasted = 0.0
        self.damping = 1.0
        self.on_flat_tail: Callable[[], None] | None = None
        """Called when the steps look like an escape to infinity. None says that the regularizer rules that out."""

    def restrict(self, features: Array, previous: Self | None) -> Self:
        smaller = super().restrict(features, previous)
        smaller.on_flat_tail = self.on_flat_tail
        if previous is not None:
            more = np.zeros(smaller.objective.size - previous.objective.size)
            smaller.solved = [(where, np.concatenate([x, more]), b0) for where, x, b0 in previous.solved]
            smaller.start, smaller.damping = (
                (np.concatenate([previous.start[0], more]), previous.start[1]),
                previous.damping,
            )
        return smaller

    def evaluate_outside(self, found: Found, smaller: Self, part: Found) -> Evaluation:
        inside = smaller.objective
        etas = predictions(inside.predictor, inside.rows.collect(""), part.coefs, part.intercepts)
        return self.objective.evaluate_predictions(etas)

    @property
    def _hessian_cost(self) -> float:
        """What a new Hessian costs, in steps. It is 0 where one should be formed at every step."""
        block, size = self.objective.block, self.objective.size
        if block is None or not self.inner.cheap or self.on_flat_tail is not None:
            return 0.0
        step = 1.5e5 + block.X.stored / 2 + 10 * block.X.n * self.objective.predictor.width + size**2 / 2
        return (2e5 + block.X.stored * size * (1 + self.objective.predictor.width) / 120 + size**3 / 100) / step

    def _expand(self, coef: Array, intercept: Array) -> State:
        block = self.objective.block
        rough = bool(block and self._hessian_cost and block.X.stored * self.objective.size > WORTH_SINGLE_PRECISION)
        return State(coef, intercept, *self.objective.expand(coef, intercept, self.damping, rough))

    def _predict(self, where: float) -> tuple[Array, Array]:
        """A start: the polynomial through the last solutions, with entries that would cross 0 stopped there."""
        for place, (earlier, x, b0) in enumerate(self.solved):
            if earlier == where:
                self.solved = self.solved[:place]
                return x, b0
        if len(self.solved) < 2:
            return self.start
        knots, coefs, intercepts = zip(*self.solved[-3:], strict=True)
        if not 0 < (where - knots[-1]) / (knots[-1] - knots[-2]) < 2.5:
            return self.start
        mix = np.array([np.prod([(where - b) / (a - b) for b in knots if b != a]) for a in knots])
        coef = mix @ coefs
        return np.where(coef * coefs[-1] > 0, coef, 0.0), mix @ intercepts

    def solve(self, points: Points) -> Found:
        return Found.join([self._solve(points.one(place)) for place in range(len(points))])

    def _solve(self, point: Points) -> Found:
        where = float(np.log(point.lams[0] + TINY) + point.budgets.sum())
        objective, tol = self.objective, self.tol
        state = self._expand(*self._predict(where))
        if not np.isfinite(state.evaluation.values[0]):
            state = self._expand(*self.start)
        residual, cost = np.inf, self._hessian_cost
        for count in range(MOST_STEPS):
            fresh = self.curvature is None or self.wasted >= cost
            if fresh:
                self.curvature, self.wasted = state.curvature, 0.0
            found, bend = self._step(state, point, min(residual, 1.0) if count or not self.solved else 1e-3)
            trial = self._expand(found.coefs[0], found.intercepts[0])
            if not self._descends(state, trial, 1.0, bend):
                self.wasted, self.damping, residual = np.inf, min(10 * self.damping, 1.0), np.inf
                state = self._backtrack(state, trial, bend)
                continue
            self.damping = max(self.damping / 10, 1e-8)
            passed = self.record(found, trial.evaluation, self.inner.imbalance(found, trial.evaluation, point), point)
            before, residual = residual, float(found.residuals[0])
            rate = min(residual / (before + TINY), 1.0) if before < np.inf else 1.0
            if fresh and self.on_flat_tail is not None and self._on_exponential_tail(state, trial, bend):
                self.on_flat_tail()
            moved = np.abs((trial.coef - state.coef) * objective.scale).max() / objective.spread
            # In a flat direction a small residual still leaves a large error, which the next step would show.
            settled = max(moved, np.abs(trial.intercept - state.intercept).max() / objective.spread) * rate <= 100 * tol
            if passed[0] and (settled or residual < 1e-14 or (fresh and rate > 0.9 and before < np.inf)):
                self.start = trial.coef, trial.intercept
                self.solved = [*self.solved[-self.batch - 2 :], (where, *self.start)]
                return found
            if before < np.inf and not fresh:
                # A step that gains one digit does a third of the work of one with a fresh Hessian.
                self.wasted += np.inf if rate > 0.7 else max(0.0, 1 + np.log10(rate + TINY) / 3) * (1 + count / 2)
            elif residual > 1e-2:
                self.wasted += 3.0
            state = trial
        raise Unsolved(f"Newton's method left an optimality residual of {residual:.1e}")

    def _step(self, state: State, point: Points, residual: float) -> tuple[Found, float]:
        """The minimiser of the quadratic model, and the model's curvature along the step to it."""
        curvature, evaluation, objective = self.curvature, state.evaluation, self.objective
        assert curvature is not None
        if curvature.prefers_dense:
            _ = curvature.dense  # forms the border in the same sweep
        shift = curvature.corner_inverse @ evaluation.intercept_gradients[0]
        gradient = evaluation.gradients[0] - curvature.cross @ shift
        needed = max(self.tol / 30, residual / 1000) * evaluation.slopes[0] / objective.slope
        model = objective.model(curvature, state.coef, gradient, self.inner.accuracy(1e-4 * self.tol, needed))
        found = self.inner.solve(model, point)
        step = found.coefs[0] - state.coef
        found.intercepts = (state.intercept - shift - curvature.corner_inverse @ (step @ curvature.cross))[None]
        return found, float(step @ curvature.dot(step) + shift @ evaluation.intercept_gradients[0])

    @staticmethod
    def _along(state: State, trial: State, evaluation: Evaluation) -> float:
        slope = evaluation.gradients[0] @ (trial.coef - state.coef)
        return float(slope + evaluation.intercept_gradients[0] @ (trial.intercept - state.intercept))

    def _descends(self, state: State, trial: State, length: float, bend: float) -> bool:
        """Whether the loss stays near enough to its tangent. By the optimality of the step, the objective then falls.

        This needs no value of the penalty, and also holds for a start that violates the constraints.
        """
        before, after = state.evaluation.values[0], trial.evaluation.values[0]
        rounding = 100 * EPS * (abs(before) + self.objective.slope * self.objective.spread)
        return bool(after - before - self._along(state, trial, state.evaluation) <= 0.9 * length * bend + rounding)

    def _backtrack(self, state: State, full: State, bend: float) -> State:
        length = 1.0
        for count in range(40):
            length /= 2 if count < 3 else 5
            step, shift = full.coef - state.coef, full.intercept - state.intercept
            trial = self._expand(state.coef + length * step, state.intercept + length * shift)
            if self._descends(state, trial, length, bend):
                return trial
        raise Unsolved("The line search failed")

    def _on_exponential_tail(self, state: State, trial: State, bend: float) -> bool:
        """Near a minimum a Newton step uses up the slope. On a tail like exp(-x) it leaves 1/e, however far out."""
        unit = self.objective.slope * self.objective.spread
        change = self._along(state, trial, trial.evaluation) - self._along(state, trial, state.evaluation)
        return 1e-20 * unit < bend < 1e-7 * unit and change < 0.8 * bend
