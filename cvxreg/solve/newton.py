"""Proximal Newton steps for any smooth loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import log
from typing import NamedTuple, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.inner.base import Inner
from cvxreg.solve.method import Method
from cvxreg.solve.objective import Evaluation, Objective, predictions
from cvxreg.solve.records import Found, Points
from cvxreg.support.arrays import EPS, TINY, Array, extrapolate

MOST_STEPS, ROUGH_STEPS = 200, 10
INTERPOLATING = 1e-3


class State(NamedTuple):
    """An iterate, with the loss's expansion there."""

    coef: Array
    intercept: Array
    evaluation: Evaluation
    curvature: Curvature


class Solved(NamedTuple):
    """An earlier point of the path: its position, and its intercepts, coefficients and their gradients in one array."""

    where: float
    numbers: Array


class Newton(Method):
    """Minimises the loss's quadratic model plus the regularizer, and searches along the step.

    Along a path it extrapolates both the solution and its gradient from earlier points, which saves a pass, and
    keeps an old Hessian for as long as the extra steps cost less than a new one.
    """

    steps = ("Newton",)
    batch = 8

    def __init__(self, objective: Objective, inner: Inner, tol: float) -> None:
        super().__init__(objective, inner, tol)
        self.solved: list[Solved] = []
        self.start = np.zeros(objective.size), objective.start
        self.curvature: Curvature | None = None
        self.wasted = 0.0
        """The steps that the current Hessian's age has cost."""
        self.damping = 1.0
        self._slopes = np.ones(1)
        self.on_flat_tail: Callable[[], None] | None = None
        """Called when the steps look like an escape to infinity. None says that the regularizer rules that out."""
        self.on_close_fit: Callable[[Array, Array], None] | None = None
        """Called with an iterate that fits nearly perfectly and still moves, as it may itself separate the rows."""

    def restrict(self, features: Array, previous: Self | None) -> Self:
        smaller = super().restrict(features, previous)
        smaller.on_flat_tail = self.on_flat_tail
        if previous is not None:
            more = smaller.objective.size - previous.objective.size
            unknown = np.array([[0.0], [np.nan]]).repeat(more, axis=1)
            smaller.solved = [Solved(where, np.hstack([numbers, unknown])) for where, numbers in previous.solved]
            smaller.start = np.concatenate([previous.start[0], unknown[0]]), previous.start[1]
            smaller.damping, smaller.wasted = previous.damping, previous.wasted
            if previous.curvature is not None and previous.wasted < previous._hessian_cost / 2:
                smaller.curvature = previous.curvature.grown(
                    smaller.objective.predictor, smaller.objective.rows.collect("").X
                )
        return smaller

    def evaluate_outside(self, found: Found, smaller: Self, part: Found) -> Evaluation:
        inside = smaller.objective
        etas = predictions(inside.predictor, inside.rows.collect(""), part.coefs, part.intercepts)
        return self.objective.evaluate_predictions(etas)

    @cached_property
    def _hessian_cost(self) -> float:
        """What a new Hessian costs, in steps. It is 0 where one should be formed at every step."""
        block, size, width = self.objective.block, self.objective.size, self.objective.predictor.width
        if block is None or self.on_flat_tail is not None:
            return 0.0
        step = (2e5 if self.inner.cheap else 3e6) + block.X.stored * width**0.5 + 15 * block.X.n * width + size**2
        return (1e5 + block.X.stored * (size / 50 + 2 * width) * (1 + width) / 2 + 5 * size**2 + size**3 / 100) / step

    def _expand(self, coef: Array, intercept: Array) -> State:
        return State(coef, intercept, *self.objective.expand(coef, intercept, self.damping))

    def _predict(self, where: float) -> Array | None:
        """The polynomial through the last solutions and their gradients, unless it would reach too far."""
        for place, (earlier, numbers) in enumerate(self.solved):
            if earlier == where:
                self.solved = self.solved[:place]
                return numbers
        last = self.solved[-3:]
        return extrapolate([each.where for each in last], [each.numbers for each in last], where)

    def _first_state(self, where: float) -> State:
        if (guess := self._predict(where)) is None:
            return self._expand(*self.start)
        width = self.objective.predictor.width
        coef, intercept = guess[0, width:], guess[0, :width]
        if self.curvature is None or self.wasted >= self._hessian_cost or np.isnan(guess[1, -1]):
            state = self._expand(coef, intercept)
            return state if np.isfinite(state.evaluation.values[0]) else self._expand(*self.start)
        imagined = Evaluation(np.array([np.nan]), guess[1:, width:], guess[1:, :width], self._slopes)
        return State(coef, intercept, imagined, self.curvature)

    def solve(self, points: Points) -> Found:
        return Found.join([self._solve(points.one(place)) for place in range(len(points))])

    def _solve(self, point: Points) -> Found:
        tol = self.tol
        where = log(point.lams[0] + TINY) + float(point.budgets.sum())
        state = self._first_state(where)
        residual, drift = (1e-3 if self.solved else 1.0), np.inf
        for count in range(MOST_STEPS if self.inner.cheap else MOST_STEPS // 4):
            # A Hessian that has hardly moved since it was formed is enough for a last step.
            fresh = self.curvature is None or (self.wasted >= self._hessian_cost and drift * residual > tol / 10)
            if fresh:
                self.curvature, self.wasted, drift = state.curvature, 0.0, 0.0
            # Rough inner solutions serve the first steps only: on a hard problem they would keep it from settling.
            found = self._step(state, point, residual if count < ROUGH_STEPS else min(residual, tol))
            trial = self._expand(found.coefs[0], found.intercepts[0])
            step = np.concatenate([trial.intercept - state.intercept, trial.coef - state.coef])
            if not self._descends(state, trial, step):
                self.wasted, self.damping, residual, drift = np.inf, min(10 * self.damping, 1.0), 1.0, np.inf
                imagined = np.isnan(state.evaluation.values[0])
                state = self._expand(*self.start) if imagined else self._backtrack(state, step)
                continue
            self.damping = max(self.damping / 10, 1e-8)
            passed = self.record(found, trial.evaluation, self.inner.imbalance(found, trial.evaluation, point), point)
            before, residual = residual, float(found.residuals[0])
            moved = float((np.abs(step) * self._step_units).max())
            rate = min(residual / (before if count else moved + TINY), 1.0)
            drift += moved if self.on_flat_tail is None else np.inf
            if (
                self.on_close_fit is not None
                and moved > 0.1
                and 0 <= trial.evaluation.values[0] < 1e-2 * self.objective.unit
            ):
                self.on_close_fit(trial.coef, trial.intercept)
            if fresh and self.on_flat_tail is not None and self._on_exponential_tail(state, trial, step):
                self.on_flat_tail()
            # In a flat direction a small residual still leaves a large error, which the next step would show.
            if passed[0] and (moved * rate <= 100 * tol or residual < 1e-14 or (fresh and count and rate > 0.9)):
                self.start, self._slopes = (trial.coef, trial.intercept), trial.evaluation.slopes
                numbers = np.array([np.concatenate([trial.intercept, trial.coef]), _gradient(trial)])
                self.solved = [*self.solved[-self.batch - 2 :], Solved(where, numbers)]
                return found
            if (
                self.objective.loss.outer is not None
                and count > 5
                and trial.evaluation.values[0] < INTERPOLATING * self.objective.unit
            ):
                raise Unsolved("The fit interpolates, and there the loss has no derivative")
            if not fresh:
                self.wasted += np.inf if count and rate > 0.7 else min(1.0, 4 * rate**0.5) * (1 + count / 2)
            elif moved > 0.03:
                self.wasted += 10 * moved
            state = trial
        raise Unsolved(f"Newton's method left an optimality residual of {residual:.1e}")

    @cached_property
    def _step_units(self) -> Array:
        objective = self.objective
        return np.concatenate([np.ones(objective.predictor.width), objective.scale]) / objective.spread

    def _step(self, state: State, point: Points, residual: float) -> Found:
        """The minimiser of the quadratic model."""
        curvature, evaluation, objective = self.curvature, state.evaluation, self.objective
        assert curvature is not None
        shift = curvature.corner_inverse @ evaluation.intercept_gradients[0]
        gradient = evaluation.gradients[0] - curvature.cross @ shift
        provisional = residual > 1e-2 and residual > 1e3 * self.tol
        needed = max(self.tol / 3, residual / 1000) * evaluation.slopes[0] / objective.slope
        accuracy = self.inner.accuracy(1e-4 * self.tol, max(needed, 2 * self.tol) if provisional else needed)
        model = objective.model(curvature, state.coef, gradient, accuracy, provisional)
        left = (
            evaluation.values[0] / self.objective.unit
            if objective.loss.floor == 0
            else (evaluation.slopes[0] / objective.slope) ** 2
        )
        if left < 1e-2:
            model = replace(model, left=max(100 * left, 1e-12))
        found = self.inner.solve(model, point)
        found.intercepts = (
            state.intercept - shift - curvature.corner_inverse @ ((found.coefs[0] - state.coef) @ curvature.cross)
        )[None]
        return found

    def _bend(self, state: State, step: Array) -> float:
        """The model's curvature along a full step."""
        assert self.curvature is not None
        slope, move = state.evaluation.intercept_gradients[0], step[self.objective.predictor.width :]
        return float(move @ self.curvature.dot(move) + slope @ self.curvature.corner_inverse @ slope)

    def _descends(self, state: State, trial: State, step: Array, length: float = 1.0) -> bool:
        """Whether the loss stays near enough to its tangent. By the optimality of the step, the objective then falls.

        This needs no value of the penalty, and also holds for a start that violates the constraints.
        """
        before, after = state.evaluation.values[0], trial.evaluation.values[0]
        if np.isnan(before):  # an extrapolated start has no value to compare with, so only a short step is trusted
            return bool(np.isfinite(after) and (np.abs(step) * self._step_units).max() < 0.1)
        rounding = 100 * EPS * (abs(before) + self.objective.unit)
        return bool(
            after - before - length * (_gradient(state) @ step) <= 0.9 * length * self._bend(state, step) + rounding
        )

    def _backtrack(self, state: State, step: Array) -> State:
        length, width = 1.0, self.objective.predictor.width
        for count in range(40):
            length /= 2 if count < 3 else 5
            trial = self._expand(state.coef + length * step[width:], state.intercept + length * step[:width])
            if self._descends(state, trial, step, length):
                return trial
        raise Unsolved("The line search failed")

    def _on_exponential_tail(self, state: State, trial: State, step: Array) -> bool:
        """Near a minimum a Newton step uses up the slope. On a tail like exp(-x) it leaves 1/e, however far out."""
        unit, bend = self.objective.unit, self._bend(state, step)
        return bool(1e-20 * unit < bend < 1e-7 * unit and (_gradient(trial) - _gradient(state)) @ step < 0.8 * bend)


def _gradient(state: State) -> Array:
    """In the intercepts and then the coefficients."""
    return np.concatenate([state.evaluation.intercept_gradients[0], state.evaluation.gradients[0]])
