"""Solve a path's points together, where each has its own multiples of the penalty's absolute values."""

from dataclasses import dataclass, replace

import numpy as np

from cvxreg.forms.form import MOVING
from cvxreg.forms.loss import SMOOTH
from cvxreg.forms.maps import Selection
from cvxreg.results import Path
from cvxreg.selection.kinks import Hinges, Kinked
from cvxreg.selection.refit import Solver
from cvxreg.solve.certify import certify
from cvxreg.solve.engines.active_set import MOST_DENSE, ActiveSet
from cvxreg.solve.outer.together import MOST_POINTS, Together
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Batch, Candidate
from cvxreg.solve.run import points_at, report
from cvxreg.solve.tables import Tables
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEFAULT_TOL, ROUNDING

MOST_ENTRIES = 200_000
"""In the coefficients of a batch, or in its predictions."""


@dataclass(frozen=True)
class Weighted(Batch):
    """Convex fits under some multiples, with what reweighting needs to know of them."""

    fits: Array
    objectives: Array
    """NaN where there is no fit."""
    sizes: Array
    weights: Array


class Tilted:
    """The multiples tilt the pieces of the model's own table. A fit is its intercepts and coefficients in one row."""

    def __init__(self, problem: Problem, hinges: Hinges, tol: float) -> None:
        self.problem, self.hinges, self.tol = problem, hinges, tol
        self.together, self.form = Together(problem, ActiveSet(problem)), problem.regularizer.form
        most = min(MOST_ENTRIES // max(self.form.width, self.together.X.n * self.together.width), MOST_POINTS)
        self.batch = max(most, 1) if problem.objective.is_quadratic else self.together.batch

    @classmethod
    def of(cls, solve: Solver, kinked: Kinked, first: Path) -> "Tilted | None":
        """None unless the loss is smooth, each absolute value is of one coefficient, and the path uses few enough."""
        (hinges, *more), problem = kinked.parts, solve.problem
        if problem is None or solve.solver != "auto" or more or not isinstance(hinges, Hinges):
            return None
        own, objective = hinges.term.map, problem.objective
        plain = isinstance(own, Selection) and own.is_identity and not own.offset.any() and not problem.data.is_signal
        few = 10 * objective.size < MOST_ENTRIES and 2 * first.coefs.any(0).sum() < MOST_DENSE
        takes = plain and few and objective.kind == SMOOTH and Together.takes(problem)
        return cls(problem, hinges, solve.tol or DEFAULT_TOL) if takes else None

    def start(self, path: Path, places: Array) -> Weighted:
        """Some points of the model's own path."""
        coefs, intercepts = self.problem.scaling.to_solver(path.coefs[places], path.intercepts[places])
        numbers = np.hstack([intercepts * self.problem.model.centres, coefs])
        return Weighted(numbers, path.objectives[places], *self._sizes(coefs))

    def _sizes(self, coefs: Array) -> tuple[Array, Array]:
        return self.hinges.sizes(coefs, ROUNDING * np.abs(coefs))

    def _tables(self, lams: Array, multiples: Array) -> Tables:
        points, table = points_at(self.problem, lams), self.form.entrywise
        tilts = self.hinges.slopes_on(table.edges, lams[:, None] * (multiples - 1))
        return Tables(table, points.strengths(points.budgets), tilts)

    def _gain(self, coefs: Array, multiples: Array) -> Array:
        """What the multiples add to the penalty."""
        sizes, weights = self._sizes(coefs)
        return np.vecdot(multiples - 1, sizes * weights)

    def solve(self, lams: Array, multiples: Array, starts: Array) -> Weighted:
        """The fits under these multiples, not yet checked."""
        together, tables = self.together, self._tables(lams, multiples)
        with np.errstate(all="ignore"):
            now = together.visit(starts, tables)
        places, found = together.settle(tables, now, (starts, now.gradients), self.tol / 10)
        numbers, losses = starts.copy(), np.full(len(lams), np.nan)
        numbers[places], losses[places] = found.numbers, found.values
        coefs = numbers[:, together.width :]
        penalties = np.vecdot(self.form.values(coefs), tables.strengths) + lams * self._gain(coefs, multiples)
        return Weighted(numbers, losses + penalties, *self._sizes(coefs))

    def checked(self, lams: Array, multiples: Array, numbers: Array) -> tuple[Path, Array]:
        """The fits as a path of the model, but for the multiples, and which of them have passed.

        A coefficient that stands at its kink must have the multiple 1. The others' multiples only add a constant to
        their slopes, so with that moved into the gradient, the model's own conditions are those to check.
        """
        problem, tables, points = self.problem, self._tables(lams, multiples), points_at(self.problem, lams)
        found = self.together.visit(numbers, tables)
        intercepts, coefs = (each.copy() for each in np.split(numbers, [self.together.width], 1))
        evaluation, wish = found.evaluation, -found.evaluation.gradients
        moved = tables.nearest(coefs, wish) - replace(tables, tilts=None).nearest(coefs, wish)
        evaluation = replace(evaluation, gradients=evaluation.gradients + moved)
        candidate = Candidate(coefs, points.budgets, intercepts=intercepts)
        solution = certify(problem, points, candidate, evaluation, self.together.flattest(found), self.tol)
        solution.values[:, MOVING] += self._gain(coefs, multiples)
        solution.gaps[:] = np.nan
        route = " > ".join(["compressed rows"] * problem.compressed + ["Newton", ActiveSet.name])
        at_rest = ((multiples == 1) | (self._sizes(coefs)[0] > 0)).all(1)
        return report(problem, points, None, solution, [route] * len(lams)), solution.passed & at_rest
