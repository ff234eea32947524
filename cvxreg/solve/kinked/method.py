"""The outer method for piecewise-linear losses."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.moments import measure
from cvxreg.solve.kinked.inner import Cone
from cvxreg.solve.kinked.layout import Layout, origin_of
from cvxreg.solve.kinked.ordering import Cuts, orderings_of, record_duals
from cvxreg.solve.kinked.pieces import Kinked
from cvxreg.solve.kinked.pilot import Survey, first_fit
from cvxreg.solve.kinked.rows import KinkedRows, sample
from cvxreg.solve.kinked.screen import Outcome, Screen, rows_to_keep
from cvxreg.solve.method import Method
from cvxreg.solve.objective import CLOSEST_FIT, Evaluation, Objective
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.support.arrays import Array

SAMPLE_IN_MEMORY, SAMPLE_IN_BLOCKS = 3000, 300
"""From this many rows per column on, a sample gives the first fit."""
MOST_SCREENED_COLUMNS = 2000
MOST_CUT_ROUNDS = 50


class Piecewise(Method):
    """Screens the rows where there are many, and adds the rows of an ordering as they turn out to be needed."""

    inner: Cone

    def __init__(self, objective: Objective, inner: Cone, tol: float, whole: Problem | None = None) -> None:
        """`whole` is the problem, if the objective has all its columns."""
        super().__init__(objective, inner, tol)
        self.layout, self.whole = Layout.of(objective), whole
        self.orderings = [] if whole is None else orderings_of(whole)
        self.columns = len(self.layout.scale) // objective.predictor.width
        block = objective.block
        self.screens = block is None or (
            block.X.n >= 2 * rows_to_keep(self.columns) and self.columns <= MOST_SCREENED_COLUMNS
        )
        self.steps = ("screened rows",) * self.screens
        self.z: Array | None = None
        self.cuts: list[Cuts] = []
        self.last: Outcome | None = None
        self.evaluation: Evaluation | None = None

    @cached_property
    def rows(self) -> Any:
        """The rows with their kinks."""
        objective = self.objective
        factor = objective.loss.factor * objective.row_weight
        return objective.rows.transform(partial(KinkedRows.of, objective.loss, factor, objective.predictor.width))

    @cached_property
    def survey(self) -> Survey:
        """Those rows, measured."""
        if self.whole is None:
            return Survey.of(self.rows, self.layout, measure(self.rows, gram=True))
        moments, origin = self.whole.gram_moments, np.append(origin_of(self.whole), self.whole.level[0])
        return Survey.of(self.rows, self.layout, replace(moments, mean=moments.mean[: len(origin)] - origin))

    @cached_property
    def held(self) -> tuple[KinkedRows, bool]:
        """The rows to hold in memory, and whether they are only a sample."""
        rows, count = self.survey.rows, self.survey.count
        if isinstance(rows, KinkedRows) and count < SAMPLE_IN_MEMORY * self.columns:
            return rows, False
        if count < SAMPLE_IN_BLOCKS * self.columns:
            return rows.reduce(partial(sample, np.inf), KinkedRows.join), False
        rate = (2 * count * np.sqrt(self.columns)) ** (2 / 3) / count
        return rows.reduce(partial(sample, rate), KinkedRows.join), True

    def solve(self, points: Points) -> Found:
        return Found.join([self._solve(points.one(place)) for place in range(len(points))])

    def _solve(self, point: Points) -> Found:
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
        found, self.last = outcome.found, outcome
        found.intercepts = self.layout.split(outcome.z)[1][None]
        found.losses, found.residuals = np.array([outcome.loss]), found.errors
        record_duals(
            self.orderings, self.cuts or [each.where(np.arange(0)) for each in near], found, outcome.cut_slopes
        )
        return found

    def _solve_with_cuts(self, point: Points) -> Outcome:
        nothing = np.zeros(len(self.layout.scale))
        cuts = Kinked.join([Kinked.none(len(nothing)), *(each.kinks for each in self.cuts)])
        screen = Screen(self.layout, self.inner, point, cuts, self.objective.spread)
        if self.screens:
            (rows, sampled), survey = self.held, self.survey
            z = first_fit(rows, self.layout, survey.least_squares) if self.z is None else self.z
            outcome = screen.wide(survey, rows, z) if sampled else screen.narrow(survey, rows, nothing, z)
        else:
            outcome = screen.exact(self.rows, nothing, nothing if self.z is None else self.z)
        self.z = outcome.z
        return outcome

    def restrict(self, features: Array, previous: Self | None) -> Self:
        smaller = super().restrict(features, previous)
        if previous is not None and previous.z is not None:
            old = previous.objective.size
            smaller.z = np.insert(previous.z, old, np.zeros(smaller.objective.size - old))
        return smaller

    def evaluate_outside(self, found: Found, smaller: Self, part: Found) -> Evaluation:
        assert smaller.last is not None and part.losses is not None
        self.evaluation = replace(self._evaluate(smaller.last.slopes()), values=part.losses)
        return self.evaluation

    def initial(self) -> Evaluation:
        """At the last solution, or at the constant fit, which is a weighted quantile of the knots."""
        if self.evaluation is not None:
            return self.evaluation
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
        return self._evaluate(np.array(slopes))

    def _evaluate(self, slopes: Array) -> Evaluation:
        gradients, sums = self.objective.predictor.backward(self.rows.X, slopes)
        size = max(np.abs(slopes).sum(1).max(), CLOSEST_FIT * self.objective.slope)
        return Evaluation(np.zeros(1), gradients, sums, np.array([size]))
