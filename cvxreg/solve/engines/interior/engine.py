"""Engines that minimise some `Subproblem` plus the regularizer."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxreg.cones.checked import Answer, Unsolved
from cvxreg.cones.program import NONNEG, ZERO, Cones, Entries, Program, stack
from cvxreg.forms.atoms import Ordered, Table
from cvxreg.forms.form import BUDGETS, FIXED, MOVING, Form
from cvxreg.solve.engines.active_set import MOST_DENSE
from cvxreg.solve.engines.base import Engine
from cvxreg.solve.engines.conic import Conic
from cvxreg.solve.engines.interior.joined import Joined
from cvxreg.solve.engines.interior.mehrotra import newton_step
from cvxreg.solve.engines.interior.pieces import Minimum, Subproblem
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution, objects
from cvxreg.support.arrays import Array, quotient

DRAFT = 1e-2
ALWAYS_DENSE = 300
NEARLY = 0.75
"""A column joins a working set with the others once its gradient is this share of what would make it enter."""


class Cone(Conic):
    """Takes any regularizer, as a cone program."""

    def minimize(self, pieces: Subproblem, point: Points, guess: Array, spread: float) -> Minimum:
        """The minimiser. `spread` is the typical size of the predictions."""
        candidate, answer = self._solve_pieces(pieces, point, spread, 0.0)
        return Minimum(answer.x[: len(guess)], pieces.kinks.below + answer.y[: len(pieces.kinks.knot)], candidate)

    def approach(self, pieces: Subproblem, point: Points, guess: Array, spread: float) -> Array:
        """A rough minimiser of pieces whose only kinks are constraints."""
        share = min(pieces.move / spread, 1.0)
        self.last = self._solve_pieces(pieces, point, spread, max(DRAFT * share, 1e-8))[1]
        return self.last.x[: len(guess)]

    def _solve_pieces(self, pieces: Subproblem, point: Points, spread: float, draft: float) -> tuple[Candidate, Answer]:
        loss = pieces.program(self.regularizer.size)
        sizes = np.concatenate([spread / pieces.scale, np.full(loss.n - len(pieces.scale), spread)])
        return self.solve_with(loss, sizes, pieces.slope * spread, point, self.last if draft else None, draft)


class InteriorPoint(Cone):
    """Takes linear and quadratic programs. A table's knots become kinks, and linear constraints infinite kinks."""

    name = "interior point"

    def __init__(self, problem: Problem, tol: float) -> None:
        super().__init__(problem, tol)
        regularizer, self.tol, self.auxiliary = problem.regularizer, tol, 0
        self.stated = _roles_as_rows(self.form)
        self.rest: Cone | None = None
        """What CVXPY has to compile."""
        if self.stated is None or regularizer.constraints or regularizer.budget_count:
            rest = (
                regularizer
                if self.stated is None
                else replace(regularizer, terms=(None, None, *regularizer.terms[BUDGETS:]), reads=False)
            )
            self.rest = Cone(replace(problem, regularizer=rest), tol)
            program = self.rest.program_at(Points(np.ones(1), np.ones((1, regularizer.budget_count))))[0]
            self.auxiliary = program.n - program.shared
        self.cheap = self.rest is None and not self.form.others
        self.closeness, self.spare = np.zeros(0), 0
        """At the last test, each idle entry's gradient over its limit; and how many of those to let in."""

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        regularizer, lacking = problem.regularizer, "a linear or quadratic program"
        if not all(isinstance(term.atom, Table | Ordered) for term in regularizer.form.others):
            return f"{lacking}, and this has a norm or a smooth term"
        if regularizer.form.unread or any(
            t.role >= BUDGETS and isinstance(t.atom, Table) and t.atom.curvatures.any() for t in regularizer.form.terms
        ):
            program = regularizer.program(Points(np.ones(1), np.ones((1, regularizer.budget_count))))[0]
            return (
                f"{lacking}, and a penalty or constraint needs other cones"
                if (program.cones.kind > NONNEG).any()
                else None
            )
        return None

    @property
    def has_few_variables(self) -> bool:
        """Whether the regularizer brings few enough of its own for dense equations."""
        return self.auxiliary <= ALWAYS_DENSE

    @property
    def beats_cones(self) -> bool:
        """Whether the normal equations are small, or dense for any solver."""
        objective = self.problem.objective
        block, size = objective.block, objective.size + self.auxiliary
        if block is None or size <= ALWAYS_DENSE:
            return size <= MOST_DENSE
        X = block.X
        if not self.auxiliary and X.is_full and not any(program.m for program in (self.stated or {}).values()):
            return size <= MOST_DENSE
        return size <= min(MOST_DENSE, 3 * X.n * objective.predictor.width) and 20 * X.stored**2 > X.n * X.p**2

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        smaller.stated = None if self.stated is None else _roles_as_rows(smaller.form)
        if self.rest is not None:
            assert problem.regularizer.entries is not None
            rest = self.rest.regularizer.restrict(problem.regularizer.entries, None)
            smaller.rest = self.rest.restrict(replace(problem, regularizer=rest), None)
        return smaller

    def companions(self, width: int) -> Array:
        """A few more columns cost much less than another round."""
        closeness = self.closeness.reshape(-1, width).max(1, initial=0.0)
        closest = np.argsort(-closeness)[: self.spare]
        return closest[closeness[closest] > NEARLY]

    def outside(
        self, part: Solution, smaller: Self, held: Array, evaluation: Evaluation, points: Points
    ) -> tuple[Solution, Array]:
        if not self.cheap:
            return super().outside(part, smaller, held, evaluation, points)
        whole, residuals = Engine.outside(self, part, smaller, held, evaluation, points)
        z, gradient = whole.variables, evaluation.gradients[0]
        limits = self.form.entrywise.nearest(
            z, np.where(gradient < 0, np.inf, -np.inf)[None], points.strengths(part.multipliers)
        )[0][0]
        self.closeness = quotient(np.abs(gradient) * (z[0] == 0), np.abs(limits), np.inf)
        self.spare = 20 + int(1.5 * np.count_nonzero(z)) if z.any() else self.spare
        return whole, residuals

    def _regularizer_at(self, point: Points) -> tuple[Program, Array, Array]:
        """The regularizer's rows, compiled ones first; each row's greatest slope; and the budgets' rows."""
        size = self.regularizer.size
        own, limits = self.rest.program_at(point) if self.rest else (Program(size, np.zeros(size)), np.zeros(0, int))
        parts, steepest = [own], [np.full(own.m, np.inf)]
        for role, part in (self.stated or {}).items():
            if strength := float(point.lams[0]) if role == MOVING else 1.0:
                parts.append(part.times(strength))
                steepest.append(np.full(part.m, strength))
        return stack(parts) if len(parts) > 1 else own, np.concatenate(steepest), limits

    def approach(self, pieces: Subproblem, point: Points, guess: Array, spread: float) -> Array:
        if self.rest is None and not self.stated and not len(pieces.kinks.knot):
            return newton_step(pieces, guess)
        return Joined(pieces, *self._regularizer_at(point), spread).approach(guess)[: len(guess)]

    def minimize(self, pieces: Subproblem, point: Points, guess: Array, spread: float) -> Minimum:
        program, steepest, limits = self._regularizer_at(point)
        joined = Joined(pieces, program, steepest, limits, spread)
        z, slopes, error = joined.minimize(guess)
        if not error <= self.tol:
            raise Unsolved(f"The interior point method left a KKT residual of {error:.1e}")
        z, y, shown = z[: len(guess)], slopes[joined.first :], None
        if self.rest is not None and self.regularizer.whole is None and self.regularizer.constraints:
            shown = objects([self.rest.regularizer.duals_of_program(y)])
        multipliers = np.where(limits >= 0, y[limits], 0.0)[None]
        candidate = Candidate(
            z[None, : program.shared],
            multipliers,
            kkt=np.array([error]),
            constraint_duals=shown,
            snapped=np.ones(1, bool),
            units=np.array([pieces.slope * spread]),
        )
        return Minimum(z, slopes[: joined.first], candidate)


def _roles_as_rows(form: Form) -> dict[int, Program] | None:
    """The fixed and the moving penalty, if each is a quadratic plus the absolute values of some rows."""
    terms = [term for term in form.terms if term.role in (FIXED, MOVING) and term.source is None]
    plain = all(isinstance(t.atom, Table) and t.atom.is_polyhedral_quadratic and not t.atom.is_bounded for t in terms)
    if form.unread or form.width != form.size or form.index is not None or not plain:
        return None
    programs: dict[int, list[Program]] = {}
    for table, argument, role, _ in terms:
        halves = np.broadcast_to(table.jumps / 2, (argument.size, table.pieces - 1))
        rows, knots = np.nonzero(halves)
        kinks = argument.take(rows).times(halves[rows, knots])
        limits = halves[rows, knots] * np.broadcast_to(table.knots, halves.shape)[rows, knots] - kinks.offset
        slopes = argument.adjoint(table.slopes[:, 0] + halves.sum(1) + table.curvatures[:, 0] * argument.offset)
        P = (
            Entries.of(Form.of(table, argument).quadratic(FIXED))
            if table.curvatures.any()
            else Entries.diagonal(np.zeros(0))
        )
        programs.setdefault(role, []).append(
            Program(form.size, slopes, P, Entries.of(kinks.matrix), limits, Cones.of(ZERO, len(rows)))
        )
    return {role: stack(parts) for role, parts in programs.items()}
