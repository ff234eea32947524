"""Outer methods: each reduces one kind of loss to problems that an inner solver takes, and checks the result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.inner.base import Inner
from cvxreg.solve.objective import CLOSEST_FIT, Evaluation, Objective, Squares
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import MOVING
from cvxreg.support.arrays import TINY, Array, flat_index

BATCH_ENTRIES = 2e7
NEAR_INTERPOLATION = 1e-5


class Method(ABC):
    """Solves one problem at a sequence of points. What it returns has passed the check."""

    steps: tuple[str, ...] = ()
    """How it appears in `Fit.route`."""
    batch = 1
    """How many points a working set should solve between two passes over all columns."""

    def __init__(self, objective: Objective, inner: Inner, tol: float) -> None:
        self.objective, self.inner, self.tol = objective, inner, tol
        self.closeness = 0.3
        """The size of the loss's derivatives at the last solution, as a share of their initial size."""

    def sharpen(self) -> None:
        """Solve more accurately from now on."""
        self.tol /= 5

    @property
    def route(self) -> tuple[str, ...]:
        """The reductions and the inner solver."""
        return (*self.steps, self.inner.name)

    @abstractmethod
    def solve(self, points: Points) -> Found:
        """Checked solutions, with intercepts, losses and residuals. Raises `Unsolved` otherwise."""

    def attempt(self, points: Points) -> Found:
        """Solutions for a caller that will check them itself."""
        return self.solve(points)

    def follow(self, points: Points) -> Iterator[Found]:
        """The solutions in order, in batches small enough for progress to show and Ctrl-C to act."""
        for place in range(len(points)):
            yield self.solve(points.one(place))

    def restrict(self, features: Array, previous: Self | None) -> Self:
        """The same method on some columns. Those of `previous` come first, and it gives the warm start."""
        entries = flat_index(features, self.objective.predictor.width)
        objective = self.objective.restrict(features, None if previous is None else previous.objective)
        inner = self.inner.restrict(entries, None if previous is None else previous.inner)
        smaller = type(self)(objective, inner, (previous or self).tol)
        smaller.closeness = (previous or self).closeness
        return smaller

    def evaluate_outside(self, found: Found, smaller: Self, part: Found) -> Evaluation:
        """The loss's gradient over all columns, at solutions `part` of a restricted method, embedded as `found`."""
        return self.objective.evaluate(found.coefs, found.intercepts)

    def initial(self) -> Evaluation:
        """The loss's gradient over all columns at theta = 0, which picks the first working set."""
        return self.objective.evaluate(np.zeros((1, self.objective.size)), self.objective.start[None])

    def record(self, found: Found, evaluation: Evaluation, imbalance: Array, points: Points) -> Array:
        """Store the losses and optimality residuals in `found`, and say which points pass."""
        found.losses = evaluation.values
        errors = found.errors
        if not self.inner.cheap and self.objective.loss.of_residual:
            # A cone solver's error is relative to the null fit's loss, which dwarfs that of a near interpolant.
            left = (evaluation.slopes / self.objective.slope) ** 2
            errors = np.where(left < NEAR_INTERPOLATION, errors / left, errors)
        found.residuals = np.maximum(self.objective.residuals(imbalance, evaluation), errors)
        return found.residuals <= self.tol


class LeastSquares(Method):
    """The quadratic model of squared loss is exact, so the inner solver takes all points at once."""

    objective: Squares
    batch = 10

    def attempt(self, points: Points) -> Found:
        objective = self.objective
        zero, accuracy = (
            np.zeros(objective.size),
            self.inner.accuracy(self.tol * CLOSEST_FIT / 10, self.tol * self.closeness / 2),
        )
        found = self.inner.solve(
            objective.model(objective.curvature, zero, objective.initial_gradient, accuracy), points
        )
        found.intercepts = np.zeros((len(points), objective.predictor.width))
        return found

    def solve(self, points: Points) -> Found:
        found = self.attempt(points)
        evaluation = self.objective.evaluate(found.coefs, found.intercepts)
        passed = self.record(found, evaluation, self.inner.imbalance(found, evaluation, points), points)
        self.closeness = evaluation.slopes[-1] / self.objective.slope
        if passed.all() and not self.objective.delicate:
            return found
        each = [slice(place, place + 1) for place in range(len(points))]
        return Found.join([self._refine(found[one], evaluation[one], points[one], passed[one].all()) for one in each])

    def _refine(self, found: Found, evaluation: Evaluation, point: Points, passed: Any) -> Found:
        """Solve again about the solution, with its gradient taken from the rows rather than the Gram matrix."""
        objective, moved = self.objective, np.inf if self.objective.delicate else 0.0
        for _ in range(6):
            if passed and moved <= 1e-3 * self.tol:
                break
            x, intercepts = found.coefs[0], found.intercepts
            accuracy = self.inner.accuracy(1e-15, 0.01 * self.tol * evaluation.slopes[0] / objective.slope)
            found = self.inner.solve(objective.model(objective.curvature, x, evaluation.gradients[0], accuracy), point)
            found.intercepts, evaluation = intercepts, objective.evaluate(found.coefs, intercepts)
            passed = self.record(found, evaluation, self.inner.imbalance(found, evaluation, point), point).all()
            moved = np.abs((found.coefs - x) * objective.scale).max() / (np.abs(x * objective.scale).max() + TINY)
        if not passed:
            raise Unsolved(f"The {self.inner.name} left an optimality residual of {found.residuals.max():.1e}")
        return found

    def follow(self, points: Points) -> Iterator[Found]:
        size = self.objective.size
        step = max(1, int(BATCH_ENTRIES / (size * size + self.objective.rows.collect("").y.size)))
        step = max(step, self.batch) if self.inner.cheap else 1
        for start in range(0, len(points), step):
            yield self.solve(points[start : start + step])

    def evaluate_outside(self, found: Found, smaller: Self, part: Found) -> Evaluation:
        inside = smaller.objective
        return self.objective.from_predictions(inside.predictor.forward(inside.rows.collect("").X, part.coefs, None))

    def initial(self) -> Evaluation:
        objective = self.objective
        return Evaluation(np.zeros(1), objective.initial_gradient[None], np.zeros((1, 1)), np.array([objective.slope]))

    def record(self, found: Found, evaluation: Evaluation, imbalance: Array, points: Points) -> Array:
        """Also the duality gap, at the residual scaled into the dual ball, where the penalty is a norm."""
        passed = super().record(found, evaluation, imbalance, points)
        if (norms := self.inner.dual_norms(evaluation.gradients)) is not None:
            if found.values is None:
                found.values = self.inner.regularizer.values(found.coefs)
            cost, share = points.lams * found.values[:, MOVING], points.lams / np.maximum(norms, points.lams + TINY)
            gaps = (1 - share) ** 2 * evaluation.values + cost + share * np.vecdot(evaluation.gradients, found.coefs)
            gaps = np.abs(gaps) / (evaluation.values + cost + TINY)
            found.gaps = np.where(gaps <= self.tol, gaps, np.nan)
        return passed
