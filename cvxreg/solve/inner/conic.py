"""The general inner solver. It knows the penalties and constraints only as CVXPY compiled them."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from cvxreg.cones.checked import Answer, Units, solve_checked
from cvxreg.cones.program import Entries, Program, at_most, stack
from cvxreg.cones.scaling import forced_growth
from cvxreg.solve.curvature import QuadraticModel
from cvxreg.solve.inner.base import Inner
from cvxreg.solve.objective import Evaluation, Objective
from cvxreg.solve.records import Found, Points, objects
from cvxreg.solve.regularizer import BUDGETS, FIXED, MOVING, Regularizer
from cvxreg.support.arrays import Array

CONE_TOLERANCE = 1e-8
"""No tighter residual is asked of an interior-point solution that cannot be polished."""


def regularizer_program(regularizer: Regularizer, point: Points) -> tuple[Program, Array]:
    """The constraints, the budgets and the penalties at one point, in that order; and the budgets' rows."""
    terms = regularizer.term_programs
    constraints = [each.program for each in regularizer.compiled_constraints]
    budgets = [at_most(term, t) for term, t in zip(terms[BUDGETS:], point.budgets[0], strict=True)]
    ends = np.cumsum([part.m for part in constraints + budgets], dtype=int)
    program = stack([*constraints, *budgets, terms[FIXED], terms[MOVING].times(point.lams[0])])
    return program, ends[len(constraints) :] - 1


class Conic(Inner):
    """Joins a loss's cone program to the regularizer's, which is compiled once for all points and all steps."""

    cheap = False

    def __init__(self, regularizer: Regularizer, tol: float, solver: str | None = None) -> None:
        super().__init__(regularizer)
        self.tol, self.solver = max(tol, CONE_TOLERANCE), solver
        forms = regularizer.structures
        self.selects = forms is None or any(np.any(f.l1) or len(f.groups) + len(f.latent) > 1 for f in forms)
        self.name = solver or "cone program"
        self.entries: Array | None = None
        self.last: Answer | None = None
        self.last_test: Answer | None = None
        self._at: tuple[bytes, Program, Array] | None = None

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        smaller = copy.copy(self)
        smaller.entries, smaller.last, smaller._at = entries, None, None
        return smaller

    def program_at(self, point: Points) -> tuple[Program, Array]:
        """The regularizer's program, and each budget's row in it or -1 if the restriction dropped that."""
        key = point.lams.tobytes() + point.budgets.tobytes()
        if self._at is None or self._at[0] != key:
            program, limits = regularizer_program(self.regularizer, point)
            if self.entries is not None:
                program, kept = program.restrict(self.entries)
                limits = np.where(kept[limits], np.cumsum(kept)[limits] - 1, -1)
            self._at = key, program, limits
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
    ) -> tuple[Found, Answer]:
        """Minimise a loss's program plus the regularizer. `sizes` and `unit` are its variables' and value's scales.

        The answer's variables and rows begin with the loss's. A positive `draft` is a looser tolerance for a
        step that cannot be the last. Without `kinks`, zeros and ties are not made exact.
        """
        own, limits = self.program_at(point)
        growth = forced_growth(own, sizes)
        unit *= growth ** (2 if len(loss.P.val) else 1)

        def overspends(x: Array) -> bool:
            return self.entries is None and self.regularizer.overspent(x[None, : loss.shared], point)

        units = Units(sizes * growth, unit, loss.m + limits[limits >= 0], loss.m + own.m * (not kinks), overspends)
        tol = max(self.tol, draft)
        answer = solve_checked(stack([loss, own]), units, tol, solver=self.solver, start=start, draft=draft > 0)
        y = answer.y[loss.m :]
        multipliers = np.where(limits >= 0, np.maximum(y[limits], 0), 0.0)
        found = Found(
            answer.x[None, : loss.shared],
            multipliers[None],
            np.array([max(answer.error, draft)]),
            np.array([answer.polished]),
        )
        if self.entries is None and self.regularizer.constraints and not draft:
            found.duals = objects([self.duals_from(y)])
        return found, answer

    def duals_from(self, y: Array) -> tuple[object, ...]:
        regularizer, duals = self.regularizer, []
        for constraint, compiled in zip(regularizer.constraints, regularizer.compiled_constraints, strict=True):
            duals.append(constraint.dual(compiled.duals(y[: compiled.program.m]), regularizer.shape))
            y = y[compiled.program.m :]
        return tuple(duals)

    def solve(self, model: QuadraticModel, points: Points) -> Found:
        loss = model.curvature.program(model.centre, model.gradient)
        # Each coefficient of a signal explains only its own row.
        share = 1 / loss.shared if model.curvature.is_diagonal else 1.0
        sizes = np.concatenate([model.spread * share**0.5 / model.scale, np.full(loss.n - loss.shared, model.spread)])
        parts, draft = [], model.accuracy if model.provisional else 0.0
        for place in range(len(points)):
            found, self.last = self.solve_with(
                loss, sizes, share * model.left * model.slope * model.spread, points.one(place), self.last, draft
            )
            found.subgradients = -model.gradient_at(found.coefs[0])[None]
            parts.append(found)
        return Found.join(parts)

    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        return evaluation.gradients + found.subgradients

    def test(self, found: Found, evaluation: Evaluation, points: Points, objective: Objective) -> Array:
        """One full proximal-gradient step, which moves unless the solution is optimal. It also yields the duals."""
        metric = objective.scale**2 * (objective.slope / objective.spread)
        step = Program(len(metric), np.zeros(len(metric)), Entries.diagonal(metric))
        sizes, unit, parts = objective.spread / objective.scale, objective.unit, []
        for place, (x, gradient) in enumerate(zip(found.coefs, evaluation.gradients, strict=True)):
            loss = replace(step, q=gradient - metric * x)
            moved, self.last_test = self.solve_with(loss, sizes, unit, points.one(place), self.last_test, kinks=False)
            parts.append(moved)
        moved = Found.join(parts)
        found.multipliers, found.duals = moved.multipliers, moved.duals
        return metric * (found.coefs - moved.coefs)
