"""Proximal Newton steps for any smooth loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.certify import certify
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.engines.base import Engine
from cvxreg.solve.outer.method import EXACT, Method
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import Expansion, QuadraticModel
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution
from cvxreg.support.arrays import Array, extrapolate
from cvxreg.support.tolerances import EPS, ROUNDING, TINY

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


class Advance(NamedTuple):
    """What one step achieved, free of units."""

    residual: float
    """An estimate of the KKT residual."""
    missed: float = np.inf
    """The error in the model's gradient."""
    moved: float = np.inf
    rate: float = 1.0
    """The factor by which that error fell."""
    largest: float = 1.0
    """The largest coefficient's effect."""

    def has_converged(self, tol: float) -> bool:
        """In a flat direction a small residual still leaves a large error, which the next step would show."""
        return self.residual <= tol and self.moved * self.rate <= 10 * tol * self.largest

    def has_stalled(self, last: "Advance", tol: float) -> bool:
        """Whether the steps no longer shrink, and only follow rounding."""
        shrinks = not self.moved > 0.5 * last.moved
        return not shrinks and self.residual <= tol and (self.moved < 1e-3 * self.largest or self.rate > 0.9)


class Newton(Method):
    """Minimises the loss's quadratic model plus the regularizer, and searches along the step.

    Along a path it extrapolates both the solution and its gradient from earlier points, which saves a pass, and
    keeps an old Hessian for as long as the extra steps cost less than a new one.
    """

    steps = ("Newton",)
    batch = 8

    def __init__(self, problem: Problem, engine: Engine, tol: float) -> None:
        super().__init__(problem, engine, tol)
        objective = problem.objective
        self.solved: list[Solved] = []
        self.start = problem.near or (engine.form.coefs(engine.x.copy()), objective.start)
        self.careful = False
        self.curvature: Curvature | None = None
        self.wasted = 0.0
        """The steps that the current Hessian's age has cost."""
        self.damping = 1.0
        self._slopes = np.ones(1)
        self.on_flat_tail: Callable[[], None] | None = None
        """Called when the steps look like an escape to infinity. None says that the regularizer rules that out."""
        self.on_close_fit: Callable[[Array, Array], None] | None = None
        """Called with an iterate that fits nearly perfectly and still moves, as it may itself separate the rows."""

    def restrict(self, features: Array, held: Array | None, previous: Self | None) -> Self:
        smaller = super().restrict(features, held, previous)
        smaller.on_flat_tail, smaller.start = self.on_flat_tail, (smaller.start[0], self.start[1])
        if previous is not None:
            entering = smaller.start[0][previous.objective.size :]
            unknown = np.array([entering, np.full(len(entering), np.nan)])
            smaller.solved = [Solved(where, np.hstack([numbers, unknown])) for where, numbers in previous.solved]
            smaller.start = np.concatenate([previous.start[0], entering]), previous.start[1]
            smaller.damping, smaller.wasted = previous.damping, previous.wasted
            if previous.curvature is not None and previous.wasted < previous._hessian_cost / 2:
                smaller.curvature = previous.curvature.grown(
                    smaller.objective.predictor, smaller.objective.rows.collect("").X
                )
        return smaller

    @cached_property
    def _hessian_cost(self) -> float:
        """What a new Hessian costs, in steps. It is 0 where one should be formed at every step."""
        block, size, width = self.objective.block, self.objective.size, self.objective.predictor.width
        if block is None or self.on_flat_tail is not None:
            return 0.0
        step = (2e5 if self.engine.cheap else 3e6) + block.X.stored * width**0.5 + 15 * block.X.n * width + size**2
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
            if not np.isfinite((state := self._expand(*self.start)).evaluation.values[0]):
                raise Unsolved("The start lies outside the loss's domain")
            return state
        width = self.objective.predictor.width
        coef, intercept = guess[0, width:], guess[0, :width]
        if self.curvature is None or self.wasted >= self._hessian_cost or np.isnan(guess[1, -1]):
            state = self._expand(coef, intercept)
            return state if np.isfinite(state.evaluation.values[0]) else self._expand(*self.start)
        imagined = Evaluation(np.array([np.nan]), guess[1:, width:], guess[1:, :width], self._slopes)
        return State(coef, intercept, imagined, self.curvature)

    def solve(self, points: Points) -> Solution:
        candidate, evaluation = self._attempts(points)
        solution = certify(self.problem, points, self._tidy(candidate), evaluation, self.curvature, self.tol)
        if solution.passed.all():
            return solution
        self.demand = max(self.demand / 4, 1e-4)
        return Solution.join([self._refine(solution.one(place), points.one(place)) for place in range(len(points))])

    def _tidy(self, candidate: Candidate) -> Candidate:
        """Of several minimisers with the same evaluation, one that `certify` can judge."""
        return candidate

    def _attempts(self, points: Points) -> tuple[Candidate, Evaluation]:
        candidates, evaluations = zip(*(self._attempt(points.one(i)) for i in range(len(points))), strict=True)
        return Candidate.join(list(candidates)), Evaluation.join(list(evaluations))

    def _attempt(self, point: Points) -> tuple[Candidate, Evaluation]:
        """Once ordinary steps have failed, all further ones are careful."""
        try:
            return self._solve(point, self.tol)
        except Unsolved:
            if self.careful or not self.engine.can_be_careful:
                raise
        self.careful, self.solved = True, []
        return self._solve(point, self.tol)

    def _refine(self, solution: Solution, point: Points) -> Solution:
        """Go on from a solution that did not pass, with fresh Hessians and then with careful factors."""
        for count in range(1, 4):
            if solution.passed[0]:
                break
            self.engine.restart(solution)
            self.start, self.curvature = (solution.coefs[0], solution.intercepts[0]), None
            self.careful |= self.engine.can_be_careful and count > 1
            solved, self.solved = self.solved, []
            candidate, evaluation = self._solve(point, self.tol / 100**count)
            self.solved = solved
            solution = certify(self.problem, point, self._tidy(candidate), evaluation, self.curvature, self.tol)
        return self.require(solution)

    @np.errstate(over="ignore", invalid="ignore")  # a step may overshoot, and the line search then shortens it
    def _solve(self, point: Points, tol: float) -> tuple[Candidate, Evaluation]:
        objective, tol, width = self.objective, tol * self.demand * 8, self.objective.predictor.width
        where = float(positions(point)[0])
        state, last, drift = self._first_state(where), Advance(1e-3 if self.solved else 1.0), np.inf
        for count in range(MOST_STEPS if self.engine.cheap or self.careful else MOST_STEPS // 4):
            # A Hessian that has hardly moved since it was formed is enough for a last step.
            stale = self.wasted >= self._hessian_cost and (drift == np.inf or drift * last.residual > tol / 10)
            if fresh := self.curvature is None or self.careful or stale:
                self.curvature, self.wasted, drift = state.curvature, 0.0, 0.0
            # Rough inner solutions serve the first steps only: on a hard problem they would keep it from settling.
            expected = last.residual if count < ROUGH_STEPS else min(last.residual, tol)
            candidate, coef, model = self._step(state, point, expected, tol)
            trial, expansion = self._expand(coef, candidate.intercepts[0]), Expansion(model, state.coef, self.careful)
            step = np.concatenate([trial.intercept - state.intercept, coef - state.coef])
            slope = state.evaluation.intercept_gradients[0]
            bend = expansion.bend(step[width:]) + float(slope @ model.curvature.corner_inverse @ slope)
            if not self._descends(state, trial, step, bend):
                self.wasted, self.damping, last, drift = np.inf, min(10 * self.damping, 1.0), Advance(1.0), np.inf
                imagined = np.isnan(state.evaluation.values[0])
                state = self._expand(*self.start) if imagined else self._backtrack(state, step, bend)
                continue
            self.damping = max(self.damping / 10, 1e-8)
            expansion.advance(1.0)
            now = self._advance(last, trial, step, expansion.gradient(), candidate, model)
            drift += now.moved if self.on_flat_tail is None else np.inf
            share = trial.evaluation.values[0] / objective.unit
            if self.on_close_fit is not None and now.moved > 0.1 and 0 <= share < 1e-2:
                self.on_close_fit(trial.coef, trial.intercept)
            if fresh and self.on_flat_tail is not None and self._on_exponential_tail(state, trial, step, bend):
                self.on_flat_tail()
            if now.has_converged(tol) or (fresh and now.has_stalled(last, self.tol)):
                self.start, self._slopes = (trial.coef, trial.intercept), trial.evaluation.slopes
                numbers = np.array([np.concatenate([trial.intercept, trial.coef]), _gradient(trial)])
                self.solved = [*self.solved[-self.batch - 2 :], Solved(where, numbers)]
                return candidate, trial.evaluation
            if objective.loss.outer is not None and count > 5 and share < INTERPOLATING:
                raise Unsolved("The fit interpolates, and there the loss has no derivative")
            if not fresh and last.missed < np.inf and now.rate > 0.7:
                self.wasted = drift = np.inf
            elif not fresh:
                self.wasted += min(1.0, 2 * now.rate**0.5) * (1 + count / 2)
            elif now.moved > 0.03:
                self.wasted += 10 * now.moved
            state, last = trial, now
        raise Unsolved(f"Newton's method left a KKT residual of {last.residual:.1e}")

    def _advance(
        self, last: Advance, trial: State, step: Array, predicted: Array, candidate: Candidate, model: QuadraticModel
    ) -> Advance:
        """The regularizer balances the gradient that the model `predicted`, so what is left is that one's error."""
        objective, evaluation = self.objective, trial.evaluation
        sizes = np.abs(trial.coef) * self._step_units[objective.predictor.width :]
        relative = objective.slope / objective.floored(evaluation.slopes[0])
        missed = objective.residuals(evaluation.gradients - predicted, evaluation)[0]
        rough = model.accuracy * relative if candidate.kkt is None else candidate.kkt[0] * model.provisional
        moved = float((np.abs(step) * self._step_units).max())
        before = min(last.missed, 10 * moved * relative) if last.missed < np.inf else moved
        rate = min(missed / before, 1.0) if before else 0.0
        rounding = ROUNDING * sizes.sum() * relative * (objective.stiffness * objective.spread / objective.slope)
        return Advance(max(missed - rounding, rough), missed, moved, rate, sizes.max() or 1.0)

    @cached_property
    def _step_units(self) -> Array:
        objective = self.objective
        return np.concatenate([np.ones(objective.predictor.width), objective.scale]) / objective.spread

    def _step(
        self, state: State, point: Points, residual: float, tol: float
    ) -> tuple[Candidate, Array, QuadraticModel]:
        """The minimiser of the quadratic model, its coefficients, and that model."""
        curvature, evaluation, objective = self.curvature, state.evaluation, self.objective
        assert curvature is not None
        shift = curvature.corner_inverse @ evaluation.intercept_gradients[0]
        gradient, closeness = (
            evaluation.gradients[0] - curvature.cross @ shift,
            objective.floored(evaluation.slopes[0]) / objective.slope,
        )
        provisional = residual > 1e-2 and residual > 1e3 * tol
        accuracy = EXACT * closeness if self.engine.exact else max(tol / 3, residual / 1000) * closeness
        left = (
            evaluation.values[0] / objective.unit
            if objective.has_tails and not self.engine.cheap and evaluation.values[0] >= 0
            else closeness**2
        )
        options = {"provisional": provisional, "careful": self.careful, "left": min(max(100 * left, 1e-12), 1.0)}
        model = objective.model(curvature, state.coef, gradient, max(accuracy, 2 * tol * provisional), **options)
        candidate = self.engine.solve(model, point)
        coef = candidate.variables[0] if candidate.kkt is not None else self.engine.form.coefs(candidate.variables[0])
        intercepts = state.intercept - shift - curvature.corner_inverse @ ((coef - state.coef) @ curvature.cross)
        return replace(candidate, intercepts=intercepts[None]), coef, model

    def _descends(self, state: State, trial: State, step: Array, bend: float, length: float = 1.0) -> bool:
        """Whether the loss stays near enough to its tangent. By the optimality of the step, the objective then falls.

        `bend` is the model's curvature along the full step. This needs no value of the penalty, and also holds for a
        start that violates the constraints.
        """
        before, after = state.evaluation.values[0], trial.evaluation.values[0]
        if np.isnan(before):  # an extrapolated start has no value to compare with, so only a short step is trusted
            return bool(np.isfinite(after) and (np.abs(step) * self._step_units).max() < 0.1)
        reach = np.abs(state.coef) @ self.objective.scale * state.evaluation.slopes[0]
        rounding = 100 * EPS * (abs(before) + self.objective.unit) + EPS * reach
        return bool(after - before - length * (_gradient(state) @ step) <= 0.9 * length * bend + rounding)

    def _backtrack(self, state: State, step: Array, bend: float) -> State:
        length, width = 1.0, self.objective.predictor.width
        for count in range(40):
            length /= 2 if count < 3 else 5
            trial = self._expand(state.coef + length * step[width:], state.intercept + length * step[:width])
            if self._descends(state, trial, step, bend, length):
                return trial
        raise Unsolved("The line search failed")

    def _on_exponential_tail(self, state: State, trial: State, step: Array, bend: float) -> bool:
        """Near a minimum a Newton step uses up the slope. On a tail like exp(-x) it leaves 1/e, however far out."""
        unit = self.objective.unit
        return bool(1e-20 * unit < bend < 1e-7 * unit and (_gradient(trial) - _gradient(state)) @ step < 0.8 * bend)


def positions(points: Points) -> Array:
    """Where the points lie along a path."""
    return np.log(points.lams + TINY) + points.budgets.sum(1)


def _gradient(state: State) -> Array:
    """In the intercepts and then the coefficients."""
    return np.concatenate([state.evaluation.intercept_gradients[0], state.evaluation.gradients[0]])
