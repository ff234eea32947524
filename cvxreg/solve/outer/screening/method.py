"""The outer method for piecewise-linear losses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.moments import measure
from cvxreg.solve.certify import certify
from cvxreg.solve.engines.interior.engine import Cone
from cvxreg.solve.engines.interior.pieces import Kinks
from cvxreg.solve.outer.method import Method
from cvxreg.solve.outer.screening.ordering import Cuts, orderings_of, with_cut_duals
from cvxreg.solve.outer.screening.pilot import Summary, first_fit
from cvxreg.solve.outer.screening.rows import KnotRows, sample
from cvxreg.solve.outer.screening.screen import Outcome, Screen, rows_to_keep
from cvxreg.solve.outer.screening.unknowns import Unknowns, origin_of
from cvxreg.solve.outer.working_set import WorkingSet
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Evaluation, Points, Solution
from cvxreg.support.arrays import Array

SAMPLE_IN_MEMORY, SAMPLE_IN_BLOCKS = 3000, 300
"""From this many rows per column on, a sample gives the first fit."""
MOST_SCREENED_COLUMNS = 2000
MOST_CUT_ROUNDS = 50


class Piecewise(Method):
    """Screens the rows where there are many, and adds the rows of an ordering as they turn out to be needed."""

    engine: Cone

    def __init__(self, problem: Problem, engine: Cone, tol: float, whole: Problem | None = None) -> None:
        """`whole` is the problem with all outputs, if this one has all its columns."""
        super().__init__(problem, engine, tol)
        objective = problem.objective
        self.unknowns, self.whole = Unknowns.of(objective), whole
        self.orderings = orderings_of(problem) if whole is problem else []
        self.columns = len(self.unknowns.scale) // objective.predictor.width
        block = objective.block
        self.screens = block is None or (
            block.X.n >= 2 * rows_to_keep(self.columns) and self.columns <= MOST_SCREENED_COLUMNS
        )
        self.steps = ("screened rows",) * self.screens
        self.z: Array | None = None
        self.cuts: list[Cuts] = []
        self.latest: list[Array] = []
        """The kinks' slopes at the last solution of any working set, with which they all share this list."""

    @cached_property
    def rows(self) -> Any:
        """The rows with their kinks."""
        objective = self.objective
        factor = objective.loss.factor * objective.row_weight
        return objective.rows.transform(partial(KnotRows.of, factor))

    @cached_property
    def summary(self) -> Summary:
        """Those rows, measured."""
        if self.whole is None or not self.objective.loss.of_residual:
            return Summary.of(self.rows, self.unknowns, measure(self.rows, gram=True))
        moments, origin = self.whole.gram_moments, np.append(origin_of(self.whole), self.objective.level[0])
        return Summary.of(self.rows, self.unknowns, replace(moments, mean=moments.mean[: len(origin)] - origin))

    @cached_property
    def held(self) -> tuple[KnotRows, bool]:
        """The rows to hold in memory, and whether they are only a sample."""
        rows, count = self.summary.rows, self.summary.count
        if isinstance(rows, KnotRows) and count < SAMPLE_IN_MEMORY * self.columns:
            return rows, False
        if count < SAMPLE_IN_BLOCKS * self.columns:
            return rows.reduce(partial(sample, np.inf), KnotRows.join), False
        rate = (2 * count * np.sqrt(self.columns)) ** (2 / 3) / count
        return rows.reduce(partial(sample, rate), KnotRows.join), True

    def follow(self, points: Points) -> Iterator[Solution]:
        return (self.solve(points.one(place)) for place in range(len(points)))

    def solve(self, point: Points) -> Solution:
        for _ in range(MOST_CUT_ROUNDS):
            outcome = self._solve_with_cuts(point)
            near = [ordering.cuts(outcome.z, 2 * self.columns + 10) for ordering in self.orderings]
            if not any(each.crossed for each in near):
                break
            before = sum(len(each.rows) for each in self.cuts)
            self.cuts = [old.extended(new) for old, new in zip(self.cuts, near, strict=True)] if self.cuts else near
            if sum(len(each.rows) for each in self.cuts) == before:
                raise Unsolved("The levels still cross")
        else:
            raise Unsolved("The levels still cross")
        cuts = self.cuts or [each.where(np.arange(0)) for each in near]
        candidate = with_cut_duals(self.orderings, cuts, outcome.candidate, outcome.cut_slopes)
        candidate = replace(candidate, intercepts=self.unknowns.split(outcome.z)[1][None])
        evaluation = Evaluation.of_values(np.array([outcome.loss]))
        if self.whole is None:  # a working set tests the other columns with the rows' slopes
            self.latest[:] = [outcome.slopes()]
            evaluation = replace(self._evaluate(self.latest[0], False), values=evaluation.values)
        return self.require(certify(self.problem, point, candidate, evaluation, None, self.tol))

    def _solve_with_cuts(self, point: Points) -> Outcome:
        nothing = np.zeros(len(self.unknowns.scale))
        cuts = Kinks.join([Kinks.none(len(nothing)), *(each.kinks for each in self.cuts)])
        screen = Screen(self.unknowns, self.engine, point, cuts, self.objective.spread)
        if self.screens:
            (rows, sampled), summary = self.held, self.summary
            z = first_fit(rows, self.unknowns, summary.least_squares) if self.z is None else self.z
            outcome = screen.wide(summary, rows, z) if sampled else screen.narrow(summary, rows, nothing, z)
        else:
            outcome = screen.exact(self.rows, nothing, nothing if self.z is None else self.z)
        self.z = outcome.z
        return outcome

    def restrict(self, features: Array, held: Array | None, previous: Self | None) -> Self:
        smaller = super().restrict(features, held, previous)
        smaller.latest = self.latest
        if previous is not None and previous.z is not None:
            old = previous.objective.size
            smaller.z = np.insert(previous.z, old, np.zeros(smaller.objective.size - old))
        return smaller

    def initial(self, coefs: Array) -> Evaluation:
        """At the last solution, or at the constant fit, which is a weighted quantile of the knots."""
        if self.latest:
            return self._evaluate(self.latest[0], True)
        rows, slopes = self.rows, []
        for knot, below, above in zip(rows.knot, rows.below, rows.above, strict=True):
            level = 0.0
            if self.objective.predictor.centred:
                share = min(-below.sum() / (above - below).sum(), 1.0)
                level = np.quantile(knot, share, weights=above - below, method="inverted_cdf")
            own, tied = np.where(knot > level, below, above) * (knot != level), knot == level
            if tied.any():
                own[tied] = np.clip(-own.sum() / tied.sum(), below[tied], above[tied])
            slopes.append(own)
        return self._evaluate(np.array(slopes), True)

    def _evaluate(self, slopes: Array, gradients: bool) -> Evaluation:
        """From the slope of each kink, of which a row may have several."""
        derivatives = slopes.reshape(len(slopes), -1, self.objective.rows.collect("").X.n).sum(1)[None]
        size = np.array([np.abs(derivatives).sum(2).max()])
        if gradients:
            return self.objective.from_derivatives(np.zeros(1), derivatives, size)
        return replace(Evaluation.of_values(np.zeros(1)), slopes=size, derivatives=derivatives)


class Renewed(WorkingSet):
    """Picks its columns afresh at each point, since those left over would cost an interior-point method dearly."""

    def follow(self, points: Points) -> Iterator[Solution]:
        for place in range(len(points)):
            yield from WorkingSet(self.method, self.most).follow(points.one(place))
