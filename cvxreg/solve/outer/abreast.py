"""Newton's method along a path, a whole batch of points at a time."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from cvxreg.forms.atoms import Table
from cvxreg.forms.form import MOVING
from cvxreg.solve.engines.active_set import ActiveSet
from cvxreg.solve.hessians import WORTH_LAPACK
from cvxreg.solve.outer.newton import Newton, Solved, positions
from cvxreg.solve.outer.together import NEIGHBOURS, Centres, Iterates, Together
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution
from cvxreg.solve.tables import Tables
from cvxreg.support.arrays import Array, lagrange
from cvxreg.support.threads import threads_for

WIDEST_SPAN = 1.2
"""How far, in the logarithm of lambda, the points that share a Hessian may reach."""
MOST_FAILURES = 2
"""After this many batches in a row that did not settle, the points are taken one by one."""


class Abreast(Newton):
    """Takes a batch's steps `Together`. From the first point where they do not settle, it searches along each step."""

    engine: ActiveSet
    failures = 0

    def __init__(self, problem: Problem, engine: ActiveSet, tol: float) -> None:
        super().__init__(problem, engine, tol)
        self.together = Together(problem, engine)
        self.batch = self.together.batch

    def solve(self, points: Points) -> Solution:
        with threads_for(self.together.X.stored):
            return super().solve(points)

    def restrict(self, features: Array, held: Array | None, previous: Self | None) -> Self:
        smaller = super().restrict(features, held, previous)
        smaller.failures = previous.failures if previous else 0
        return smaller

    @cached_property
    def _sharing_pays(self) -> bool:
        """It takes more passes, which cost less only while Python or the products outweigh the rows' own loss."""
        X, form = self.together.X, self.engine.form
        refactors = self.objective.size > WORTH_LAPACK and form.entrywise.terms[MOVING, 2].any()
        return not refactors and (X.n * self.together.width < 20_000 or (X.is_full and X.p > 45))

    def _pays(self, wheres: Array) -> bool:
        if self.careful or self.failures >= MOST_FAILURES:
            return False
        if self.together.shares:
            return len(wheres) > 2 and self._sharing_pays and bool(np.ptp(wheres) < WIDEST_SPAN)
        return len(wheres) > 1 or self.together.width == 1  # from afar, full steps overshoot with several classes

    def _attempts(self, points: Points) -> tuple[Candidate, Evaluation]:
        if not self._pays(wheres := positions(points)):
            return super()._attempts(points)
        together, tables = self.together, Tables(self.engine.form.entrywise, points.strengths(points.budgets))
        places, found = together.settle(tables, *self._begin(wheres, tables), self.tol * self.demand * 8)
        count, parts = int(np.count_nonzero(places == np.arange(len(places)))), []
        self.failures = self.failures + 1 if count < len(points) else 0
        if count:
            found, recent = found[:count], slice(max(count - NEIGHBOURS, 0), count)
            intercepts, coefs = np.split(found.numbers, [together.width], 1)
            parts = [(Candidate(coefs.copy(), points.budgets[:count], intercepts=intercepts), found.evaluation)]
            both = np.stack([found.numbers[recent], found.gradients[recent]], 1)
            self.solved = [*self.solved[-NEIGHBOURS:], *map(Solved, wheres[recent].tolist(), both)]
            self.start, self._slopes = (coefs[-1], intercepts[-1]), found.slopes[-1:]
            self.curvature, self.wasted = together.curvature or together.flattest(found), np.inf
        if count < len(points):
            self.engine.begin_at(self.start[0])
            self.curvature = None
            parts.append(super()._attempts(points[count:]))
        candidates, evaluations = map(list, zip(*parts, strict=True))
        return Candidate.join(candidates), Evaluation.join(evaluations)

    def _tidy(self, candidate: Candidate) -> Candidate:
        """Under an even number of classes, a column's L1 norm can be level along a shift that the loss does not see.

        Rounding may leave a solution inside that flat stretch, where no step can be judged. This takes its nearer end.
        """
        table, width = self.engine.form.entrywise, self.together.width
        if width == 1 or not self.objective.loss.shift_invariant:
            return candidate
        own = Table(table.edges, np.abs(table.terms).sum(0))
        if not own.is_conic or own.curvatures.any():
            return candidate
        rows = candidate.variables.reshape(len(candidate), -1, width)
        sloped = np.broadcast_to(own.slopes.any(1), rows[0].size).reshape(-1, width).all(1, keepdims=True)
        nearest = np.take_along_axis(rows, np.abs(rows).argmin(2)[..., None], 2)
        return replace(candidate, variables=(rows - nearest * sloped).reshape(len(rows), -1))

    @np.errstate(all="ignore")
    def _begin(self, wheres: Array, tables: Tables) -> tuple[Iterates, Centres]:
        """From the last solution, or from polynomials through earlier ones. Those of the gradients save a pass."""
        known = dict(self.solved)
        self.solved = [each for each in self.solved if each.where > wheres[0]]
        earlier = list(known)[:: -max(len(wheres) // 2, 1)][:3]
        if len(wheres) > NEIGHBOURS or len(earlier) < 2 or earlier[0] - wheres[-1] > 2.5 * np.ptp(earlier):
            numbers = np.concatenate(self.start[::-1])[None]
        else:
            guesses = np.tensordot(lagrange(earlier, wheres), [known[where] for where in earlier], (0, 0))
            numbers, gradients = np.stack([known.get(*pair) for pair in zip(wheres.tolist(), guesses, strict=True)], 1)
            if not np.isnan(gradients[:, -1]).any():  # as they are for a working set's new columns
                return self.together.visit(numbers[len(numbers) // 2, None], tables), (numbers, gradients)
        now = self.together.visit(numbers, tables)
        return now, (numbers, now.gradients)
