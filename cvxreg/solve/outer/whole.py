"""The whole problem as one cone program: for losses that cannot be read, named solvers, and as a last resort."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from cvxreg.cones import backends
from cvxreg.cones.checked import Answer, Unsolved
from cvxreg.cones.compile import Declared
from cvxreg.cones.program import stack
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.forms.loss import SMOOTH
from cvxreg.solve import diagnose
from cvxreg.solve.certify import certify
from cvxreg.solve.engines.conic import Conic, OverRows, over_rows
from cvxreg.solve.engines.interior.pieces import Kinks
from cvxreg.solve.outer.method import Method
from cvxreg.solve.outer.newton import Newton
from cvxreg.solve.outer.screening.ordering import Cuts, Ordering, orderings_of, with_cut_duals
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution, objects
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EXACT_KKT

NEAR_INTERPOLATION = 1e-5


class Whole(Method):
    """Solves the declared loss and regularizer together, and checks the cone program's optimality conditions."""

    engine: Conic
    last: Answer | None = None

    @cached_property
    def orderings(self) -> list[Ordering]:
        """The constraints that order the outputs."""
        return orderings_of(self.problem)

    def follow(self, points: Points) -> Iterator[Solution]:
        if (name := self.engine.solver) is not None:
            self._require_capable(name, points[-1:])
        if self.problem.may_escape(points) and self.objective.block is not None:
            diagnose.require_no_separation(self.problem, points[-1:])
        yield from super().follow(points)

    def _require_capable(self, name: str, point: Points) -> None:
        installed, program = (
            backends.installed_solvers(),
            stack([self.loss_program[0], self.engine.program_at(point)[0]]),
        )
        if name not in installed or not backends.accepts(name, program):
            able = ", ".join(each for each in installed if backends.accepts(each, program))
            why = "cannot take this problem's cones" if name in installed else "is not installed"
            raise InputError(f'The solver {name!r} {why}. These can: {able}, or solver="auto".')

    @cached_property
    def cuts(self) -> list[Cuts]:
        """Every row of each ordering."""
        return [ordering.cuts(None, 0) for ordering in self.orderings]

    @cached_property
    def loss_program(self) -> OverRows:
        """The rows that order the levels and the loss over all rows, and their variables' sizes."""
        objective, loss = self.objective, self.objective.loss

        def declare(eta: cp.Expression, block: Block) -> Declared:
            weights = objective.row_weight * block.weight_or_ones
            base = block.with_offset(np.tile(objective.level, (block.X.n, 1)).reshape(eta.shape))
            if loss.compares_rows:  # scaling its weights would add a constant
                return loss.declare(eta + base, block.y, block.weight_or_ones), []
            return loss.factor * loss.total(eta + base if base.any() else eta, block.y, weights), []

        program, sizes, named = over_rows(objective, declare)
        if self.orderings:
            kinks = Kinks.join([each.kinks for each in self.cuts])
            both = kinks.A.shape[1]
            program = replace(stack([kinks.program(both), replace(program, shared=both)]), shared=program.shared)
        return OverRows(program, sizes, named)

    def solve(self, points: Points) -> Solution:
        objective = self.objective
        smooth = objective.kind == SMOOTH and not objective.loss.is_squares
        try:
            candidate, self.last = self._solve_cones(points)
        except Unsolved as error:
            if not smooth or error.rough is None:
                raise
            return self._finish(error.rough, points)
        if smooth and candidate.kkt[0] > EXACT_KKT:
            try:
                return self._finish(self.last.x, points)
            except Unsolved:
                if objective.has_tails:  # on a flat tail the cone residuals prove too little
                    raise
        candidate = with_cut_duals(self.orderings, self.cuts, candidate, self.last.y)
        candidate = replace(candidate, intercepts=self._intercepts(self.last.x)[None])
        if objective.sample is not None and objective.sample.is_whole:  # its own variables are already at their best
            program = self.loss_program[0]
            values = np.array([program.value(self.last.x[: program.n])])
        else:
            values = objective.values(candidate.variables, candidate.intercepts)
        evaluation = Evaluation.of_values(values)
        solution = self.require(certify(self.problem, points, candidate, evaluation, None, self.tol))
        return solution if self.orderings else replace(solution, named=objects([self.loss_program.named(self.last.x)]))

    def _solve_cones(self, point: Points) -> tuple[Candidate, Answer]:
        """Solve in the null fit's units, and again in those of the objective itself if that turns out tiny."""
        unit, (program, sizes, _) = self.objective.unit, self.loss_program
        candidate, answer = self.engine.solve_with(program, sizes, unit, point, self.last)
        for _ in range(2):
            if not 0 < answer.value < NEAR_INTERPOLATION * unit:
                break
            unit = max(answer.value, 1e-10 * unit)
            with suppress(Unsolved):
                candidate, answer = self.engine.solve_with(program, sizes, unit, point, None)
        return candidate, answer

    def _intercepts(self, x: Array) -> Array:
        return self.objective.predictor.link_intercepts(self.objective.rows.collect("").X, x)

    def _finish(self, x: Array, point: Points) -> Solution:
        """Exponential cones cannot be polished, so Newton steps on the loss itself supply the last digits."""
        newton = Newton(self.problem, self.engine, self.tol)
        newton.start = x[: self.objective.size], self._intercepts(x)
        return newton.solve(point)
