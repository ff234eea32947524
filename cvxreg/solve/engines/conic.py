"""The general engine. It knows the penalties and constraints only as CVXPY compiled them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import SIMPLEX, Answer, Units, solve_checked
from cvxreg.cones.compile import Declared, compile_function
from cvxreg.cones.program import Entries, Program, stack
from cvxreg.cones.scaling import forced_growth
from cvxreg.data.rows import Block
from cvxreg.solve.engines.base import Engine
from cvxreg.solve.objective import Objective
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution, objects
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import CONE_TOL


class OverRows(NamedTuple):
    """A program, the sizes of its first variables, and what gives the named ones from a solution."""

    program: Program
    sizes: Array
    named: Callable[[Array], dict[str, Array]]


def over_rows(objective: Objective, declare: Callable[[cp.Expression, Block], Declared]) -> OverRows:
    """A function of the predictions as a program over [theta, intercepts, predictions, ...].

    Only the function passes through CVXPY, which is much faster than sending X with it.
    """
    block, predictor = objective.rows.collect("Solving this model as one cone program"), objective.predictor
    link = predictor.link(block.X)
    compiled = compile_function(lambda eta: declare(eta, block), (block.X.n, *predictor.outputs))
    function, first = compiled.program, link.n - link.m
    P, A = function.P, function.A
    moved = replace(
        function,
        shared=link.n,
        q=np.concatenate([np.zeros(first), function.q]),
        P=Entries(P.row + first, P.col + first, P.val),
        A=A._replace(col=A.col + first),
    )
    sizes = np.concatenate([objective.spread / objective.scale, np.full(link.n - link.shared, objective.spread)])
    program = replace(stack([replace(link, shared=link.n), moved]), shared=link.shared)
    return OverRows(program, sizes, lambda x: compiled.named(x[first : program.n]) if compiled.names else {})


class Conic(Engine):
    """Joins a loss's cone program to the regularizer's, which is compiled once for all points and all steps."""

    name = "cone program"
    cheap = False

    def __init__(self, problem: Problem, tol: float = CONE_TOL, solver: str | None = None) -> None:
        super().__init__(problem)
        self.regularizer, self.tol, self.solver, self.name = (
            problem.regularizer,
            max(tol, CONE_TOL),
            solver,
            solver or self.name,
        )
        self.last: Answer | None = None
        self.last_test: Answer | None = None
        self._at: tuple[bytes, Program, Array] | None = None

    @classmethod
    def selects(cls, problem: Problem) -> bool:
        unread = bool(problem.regularizer.form.unread) and any(problem.regularizer.terms)
        return (
            (unread or super().selects(problem))
            and not problem.regularizer.form.resting.any()
            and problem.regularizer.form.width == problem.regularizer.size
            and not problem.regularizer.is_semidefinite
        )

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        smaller.regularizer, smaller.last, smaller._at = problem.regularizer, None, None
        return smaller

    def program_at(self, point: Points) -> tuple[Program, Array]:
        """The regularizer's program, and each budget's row in it or -1."""
        key = point.lams.tobytes() + point.budgets.tobytes()
        if self._at is None or self._at[0] != key:
            self._at = key, *self.regularizer.program(point)
        return self._at[1:]

    def solve_with(
        self,
        loss: Program,
        sizes: Array,
        unit: float,
        point: Points,
        start: Answer | None,
        draft: float = 0.0,
        *,
        kinks: bool = True,
    ) -> tuple[Candidate, Answer]:
        """Minimise a loss's program plus the regularizer. `sizes` and `unit` are its variables' and value's scales.

        The answer's variables and rows begin with the loss's. A positive `draft` is a looser tolerance for a
        step that cannot be the last. Without `kinks`, zeros and ties are not made exact.
        """
        (own, limits), regularizer = self.program_at(point), self.regularizer
        growth = forced_growth(own, sizes)
        unit *= growth ** (2 if len(loss.P.val) else 1)

        def overspends(x: Array) -> bool:
            return bool(regularizer.overspent(x[None, : loss.shared], point, 10 * self.tol)[0])

        units = Units(sizes * growth, unit, loss.m + limits[limits >= 0], loss.m + own.m * (not kinks), overspends)
        tol = max(self.tol, draft)
        answer = solve_checked(stack([loss, own]), units, tol, solver=self.solver, start=start, draft=draft > 0)
        if self.solver is None:
            self.name = Conic.name if answer.solver in (cp.CLARABEL, SIMPLEX) else f"{Conic.name} by {answer.solver}"
        y = answer.y[loss.m :]
        multipliers = np.where(limits >= 0, np.maximum(y[limits], 0), 0.0)
        shown = regularizer.whole is None and regularizer.constraints and not draft
        return Candidate(
            answer.x[None, : loss.shared],
            multipliers[None],
            kkt=np.array([max(answer.error, draft)]),
            constraint_duals=objects([regularizer.duals_of_program(y)]) if shown else None,
            snapped=np.array([answer.polished]),
            units=np.array([unit]),
        ), answer

    def solve(self, model: QuadraticModel, points: Points) -> Candidate:
        loss = model.curvature.program(model.centre, model.gradient)
        # Each coefficient of a signal explains only its own row.
        share = 1 / loss.shared if model.curvature.is_diagonal else 1.0
        sizes = np.concatenate([model.spread * share**0.5 / model.scale, np.full(loss.n - loss.shared, model.spread)])
        parts, draft, unit = (
            [],
            model.accuracy if model.provisional else 0.0,
            share * model.left * model.slope * model.spread,
        )
        for place in range(len(points)):
            found, self.last = self.solve_with(loss, sizes, unit, points.one(place), self.last, draft)
            parts.append(replace(found, subgradients=-model.gradient_at(found.variables[0])[None]))
        return Candidate.join(parts)

    def outside(
        self, part: Solution, smaller: Self, held: Array, evaluation: Evaluation, points: Points
    ) -> tuple[Solution, Array]:
        """One proximal-gradient step over all columns, which moves unless the solution is optimal."""
        objective, x = self.problem.objective, np.zeros(self.regularizer.size)
        x[smaller.regularizer.entries] = part.coefs[0]
        metric = objective.scale**2 * (objective.slope / objective.spread)
        loss = Program(len(metric), evaluation.gradients[0] - metric * x, Entries.diagonal(metric))
        sizes = objective.spread / objective.scale
        moved, self.last_test = self.solve_with(loss, sizes, objective.unit, points, self.last_test, kinks=False)
        residual = metric * np.abs(x - moved.variables)
        residual[residual <= self.tol * objective.scale * objective.floored(evaluation.slopes)] = 0.0
        return replace(
            part,
            coefs=x[None],
            variables=x[None],
            multipliers=moved.multipliers,
            constraint_duals=moved.constraint_duals,
        ), residual
