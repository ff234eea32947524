"""The whole problem as one cone program: for losses that state no shortcut, named solvers, and as a last resort."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import Answer, Unsolved
from cvxreg.cones.compile import Declared, compile_function
from cvxreg.cones.program import Entries, Program, stack
from cvxreg.data.rows import Block
from cvxreg.solve.inner.conic import Conic
from cvxreg.solve.kinked.ordering import Cuts, Ordering, orderings_of, record_duals
from cvxreg.solve.kinked.pieces import Kinked
from cvxreg.solve.method import NEAR_INTERPOLATION, Method
from cvxreg.solve.newton import Newton
from cvxreg.solve.objective import Objective
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.support.arrays import Array


def over_rows(objective: Objective, declare: Callable[[cp.Expression, Block], Declared]) -> tuple[Program, Array]:
    """A function of the predictions as a program over [theta, intercepts, predictions, ...], with those three's sizes.

    Only the function passes through CVXPY, which is much faster than sending X with it.
    """
    block, predictor = objective.rows.collect("Solving this model as one cone program"), objective.predictor
    link = predictor.link(block.X)
    function = compile_function(lambda eta: declare(eta, block), (block.X.n, *predictor.outputs)).program
    first = link.n - link.m
    P, A = function.P, function.A
    moved = replace(
        function,
        shared=link.n,
        q=np.concatenate([np.zeros(first), function.q]),
        P=Entries(P.row + first, P.col + first, P.val),
        A=A._replace(col=A.col + first),
    )
    sizes = np.concatenate([objective.spread / objective.scale, np.full(link.n - link.shared, objective.spread)])
    return replace(stack([replace(link, shared=link.n), moved]), shared=link.shared), sizes


class Whole(Method):
    """Solves the declared loss and regularizer together, and checks the cone program's optimality conditions."""

    inner: Conic
    last: Answer | None = None
    orderings: Sequence[Ordering] = ()

    @classmethod
    def of(cls, problem: Problem, tol: float, solver: str | None = None) -> Self:
        """The method for a problem, with one of CVXPY's solvers if it is named."""
        whole = cls(problem.objective, Conic(problem.regularizer, tol, solver), tol)
        whole.orderings = orderings_of(problem)
        return whole

    @cached_property
    def cuts(self) -> list[Cuts]:
        """Every row of each ordering."""
        return [ordering.cuts(None, 0) for ordering in self.orderings]

    @cached_property
    def loss_program(self) -> tuple[Program, Array]:
        """The rows that order the levels and the loss over all rows, and their variables' sizes."""
        objective, loss = self.objective, self.objective.loss

        def declare(eta: cp.Expression, block: Block) -> Declared:
            weights = objective.row_weight * block.weight_or_ones
            base = block.with_offset(np.tile(objective.start, (block.X.n, 1)).reshape(eta.shape))
            return loss.factor * loss.total(eta + base if base.any() else eta, block.y, weights), []

        program, sizes = over_rows(objective, declare)
        if self.orderings:
            kinks = Kinked.join([each.kinks for each in self.cuts])
            both = kinks.A.shape[1]
            program = replace(stack([kinks.program(both), replace(program, shared=both)]), shared=program.shared)
        return program, sizes

    def solve(self, points: Points) -> Found:
        return Found.join([self._solve(points.one(place)) for place in range(len(points))])

    def _solve(self, point: Points) -> Found:
        objective = self.objective
        smooth = objective.loss.derivatives is not None and not objective.loss.is_squares
        try:
            found, self.last = self._solve_cones(point)
        except Unsolved as error:
            if not smooth or error.rough is None:
                raise
            return self._finish(error.rough, point)
        if smooth and found.errors[0] > 1e-13:
            try:
                return self._finish(self.last.x, point)
            except Unsolved:
                if objective.loss.escapes is not None:  # on a flat tail the cone residuals prove too little
                    raise
        record_duals(self.orderings, self.cuts, found, self.last.y)
        found.intercepts = self._intercepts(self.last.x)[None]
        found.losses, found.residuals = objective.values(found.coefs, found.intercepts), found.errors
        return found

    def _solve_cones(self, point: Points) -> tuple[Found, Answer]:
        """Solve in the null fit's units, and again in those of the objective itself if that turns out tiny."""
        objective, (program, sizes) = self.objective, self.loss_program
        unit = objective.unit
        found, answer = self.inner.solve_with(program, sizes, unit, point, self.last)
        for _ in range(2 if objective.loss.floor == 0 else 0):
            if not 0 < answer.value < NEAR_INTERPOLATION * unit:
                break
            unit = max(answer.value, 1e-10 * unit)
            with suppress(Unsolved):
                found, answer = self.inner.solve_with(program, sizes, unit, point, None)
        return found, answer

    def _intercepts(self, x: Array) -> Array:
        return self.objective.start + self.objective.predictor.link_intercepts(self.objective.rows.collect("").X, x)

    def _finish(self, x: Array, point: Points) -> Found:
        """Exponential cones cannot be polished, so Newton steps on the loss itself supply the last digits."""
        newton = Newton(self.objective, self.inner, self.tol)
        newton.start = x[: self.objective.size], self._intercepts(x)
        return newton.solve(point)
