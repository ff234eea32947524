"""What the outer methods share, and the one for squared loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.certify import certify
from cvxreg.solve.engines.base import Engine
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Evaluation, Points, Solution
from cvxreg.support.arrays import Array

BATCH_ENTRIES = 2e7
MOST_REFINEMENTS = 5
EXACT = 1e-13
"""The accuracy asked of an engine to which it costs nothing."""


class Method(ABC):
    """Solves one problem at a sequence of points. What it returns has passed `certify`."""

    steps: tuple[str, ...] = ()
    """How it appears in `Fit.route`."""
    batch = 1
    """How many points a working set should solve between two passes over all columns."""

    def __init__(self, problem: Problem, engine: Engine, tol: float) -> None:
        self.problem, self.objective, self.engine, self.tol = problem, problem.objective, engine, tol
        self.demand = 0.1
        """The accuracy asked of an iterative engine, as a multiple of `tol`. It follows what `certify` needs."""

    @property
    def route(self) -> tuple[str, ...]:
        """The reductions and the engine."""
        return (*self.steps, self.engine.name)

    @abstractmethod
    def solve(self, points: Points) -> Solution:
        """Solutions that have passed. Raises `Unsolved` otherwise."""

    def follow(self, points: Points) -> Iterator[Solution]:
        """The solutions in order, in batches small enough for progress to show and Ctrl-C to act."""
        step = self.batch if self.engine.cheap else 1
        for start in range(0, len(points), step):
            yield self.solve(points if step >= len(points) else points[start : start + step])

    def restrict(self, features: Array, held: Array | None, previous: Self | None) -> Self:
        """The same method on some columns. Those of `previous` come first, and it gives the warm start."""
        problem = self.problem.restrict(features, held, previous.problem if previous else None)
        smaller = type(self)(problem, self.engine.restrict(problem, previous.engine if previous else None), self.tol)
        smaller.demand = (previous or self).demand
        return smaller

    def initial(self, coefs: Array) -> Evaluation:
        """The loss's gradient over all columns at the start, which picks the first working set."""
        return self.objective.evaluate(coefs[None], self.objective.start[None])

    def require(self, solution: Solution) -> Solution:
        """The solution, if it has passed."""
        if not solution.passed.all():
            worst = solution.residuals.max()
            cause = "a step that is not small" if worst <= self.tol else f"a KKT residual of {worst:.1e}"
            raise Unsolved(f"The {self.engine.name} left {cause}")
        return solution


class LeastSquares(Method):
    """The quadratic model of squared loss is exact, so the engine takes all points at once."""

    objective: Squares
    batch = 10

    def _solve_about(
        self, centre: Array, gradient: Array, points: Points, accuracy: float, careful: bool
    ) -> tuple[Solution, Evaluation]:
        objective = self.objective
        model = objective.model(
            objective.curvature, centre, gradient, accuracy, careful=careful, by_rows=objective.evaluate
        )
        candidate = self.engine.solve(model, points)
        candidate = replace(candidate, intercepts=np.zeros((len(points), objective.predictor.width)))
        coefs = candidate.variables if candidate.kkt is not None else self.engine.form.coefs(candidate.variables)
        with np.errstate(all="ignore"):
            evaluation = objective.evaluate(coefs)
        return certify(self.problem, points, candidate, evaluation, objective.curvature, self.tol), evaluation

    def solve(self, points: Points) -> Solution:
        objective, accuracy = self.objective, EXACT if self.engine.exact else self.demand * self.tol
        solution, evaluation = self._solve_about(
            np.zeros(objective.size), objective.initial_gradient, points, accuracy, False
        )
        if solution.passed.all():
            return solution
        if not self.engine.exact and self.demand > 1e-5:
            self.demand /= 8
        return Solution.join(
            [self._refine(solution.one(i), evaluation.one(i), points.one(i), accuracy) for i in range(len(points))]
        )

    def _refine(self, solution: Solution, evaluation: Evaluation, point: Points, accuracy: float) -> Solution:
        """Solve again about the solution, with its gradient taken from the rows rather than the Gram matrix."""
        for count in range(MOST_REFINEMENTS):
            if solution.passed[0] or not np.isfinite(evaluation.values[0]):
                break
            self.engine.restart(solution)
            accuracy = max(accuracy * min(evaluation.slopes[0] / self.objective.slope, 0.03), 1e-16)
            solution, evaluation = self._solve_about(
                solution.coefs[0], evaluation.gradients[0], point, accuracy, count > 0
            )
        return self.require(solution)

    def follow(self, points: Points) -> Iterator[Solution]:
        if self.engine.exact:
            size = self.objective.size
            self.batch = max(int(BATCH_ENTRIES / (size * size + self.objective.rows.collect("").y.size)), self.batch)
        # Unless the Hessian is known to be well conditioned, `certify` estimates steps on one face for each batch.
        self.batch = (
            self.batch if self.objective.least_curvature > 1e-5 or self.engine.form.is_quadratic else LeastSquares.batch
        )
        return super().follow(points)

    def initial(self, coefs: Array) -> Evaluation:
        objective = self.objective
        if coefs.any():
            return super().initial(coefs)
        return Evaluation(np.zeros(1), objective.initial_gradient[None], np.zeros((1, 1)), np.array([objective.slope]))
