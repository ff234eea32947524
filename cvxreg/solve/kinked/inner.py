"""Inner solvers that minimise some `Pieces` plus the regularizer."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxreg.cones.checked import Answer, Unsolved
from cvxreg.cones.program import NONNEG, ZERO, Cones, Entries, Program, stack
from cvxreg.parts.penalties.structure import Structure
from cvxreg.solve.inner.base import Incapable
from cvxreg.solve.inner.conic import Conic
from cvxreg.solve.kinked.interior import newton_step
from cvxreg.solve.kinked.joined import Joined
from cvxreg.solve.kinked.pieces import Pieces, Solution
from cvxreg.solve.objective import Evaluation, Objective
from cvxreg.solve.records import Found, Points, objects
from cvxreg.solve.regularizer import BUDGETS, FIXED, MOVING, Regularizer
from cvxreg.support.arrays import Array, soft_threshold

DRAFT = 1e-2
NEARLY = 0.75
"""A column joins a working set with the others once its gradient is this share of what would make it enter."""


class Cone(Conic):
    """Takes any regularizer, as a cone program."""

    def minimize(self, pieces: Pieces, point: Points, guess: Array, spread: float) -> Solution:
        """The checked minimiser. `spread` is the typical size of the predictions."""
        found, answer = self._solve_pieces(pieces, point, spread, 0.0)
        return Solution(answer.x[: len(guess)], pieces.kinks.below + answer.y[: len(pieces.kinks.knot)], found)

    def approach(self, pieces: Pieces, point: Points, guess: Array, spread: float) -> Array:
        """A rough minimiser of pieces whose only kinks are constraints."""
        share = min(pieces.move / spread, 1.0)
        self.last = self._solve_pieces(pieces, point, spread, max(DRAFT * share, 1e-8))[1]
        return self.last.x[: len(guess)]

    def _solve_pieces(self, pieces: Pieces, point: Points, spread: float, draft: float) -> tuple[Found, Answer]:
        size = len(pieces.scale)
        loss = pieces.program(self.regularizer.size if self.entries is None else len(self.entries))
        sizes = np.concatenate([spread / pieces.scale, np.full(loss.n - size, spread)])
        return self.solve_with(loss, sizes, pieces.slope * spread, point, self.last if draft else None, draft)


class InteriorPoint(Cone):
    """Takes linear and quadratic programs. Absolute values become kinks, and linear constraints infinite kinks."""

    auxiliary = 0
    """How many variables the regularizer brings."""

    def __init__(self, regularizer: Regularizer, tol: float) -> None:
        super().__init__(regularizer, tol)
        self.name, self.tol = "interior point", tol
        forms = [None if term is None else term.structure(regularizer.shape) for term in regularizer.terms]
        if not all(form is None or form.is_polyhedral_quadratic for form in forms):
            raise Incapable("a linear or quadratic program, and this has a group norm")
        self.forms = {place: form for place in (FIXED, MOVING) if (form := forms[place]) is not None}
        if len(self.forms) < sum(term is not None for term in regularizer.terms[:BUDGETS]):
            self.forms, rest = {}, regularizer
        else:
            rest = replace(regularizer, terms=(None, None, *regularizer.terms[BUDGETS:]))
        self.rest = Cone(rest, tol) if rest.constraints or any(rest.terms) else None
        """What CVXPY has to compile."""
        if self.rest is not None:
            program = self.rest.program_at(Points(np.ones(1), np.ones((1, rest.budget_count))))[0]
            self.auxiliary = program.n - program.shared
            if (program.cones.kind > NONNEG).any():
                raise Incapable("a linear or quadratic program, and a penalty or constraint needs other cones")
        self.cheap = self.rest is None and all(form.is_entrywise for form in self.forms.values())
        self.stated = {place: _absolute_rows(form) for place, form in self.forms.items()}
        self.closeness, self.spare = np.zeros(regularizer.size), 0
        """At the last test, each idle entry's gradient over its L1 weight; and how many of those to let in."""

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        smaller = super().restrict(entries, previous)
        smaller.rest = self.rest and self.rest.restrict(entries, None)
        return smaller

    def companions(self, features: Array, width: int) -> Array:
        """A few more columns cost much less than another round."""
        closeness = self.closeness.reshape(-1, width).max(1)
        closest = np.argsort(-closeness)[: self.spare]
        return np.union1d(features, closest[closeness[closest] > NEARLY])

    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        l1, l2 = (
            sum(getattr(form, name) * _strength(place, points) for place, form in self.forms.items())
            for name in ("l1", "l2")
        )
        gradients = evaluation.gradients + 2 * l2 * found.coefs
        self.closeness = np.where(found.coefs[0] == 0, np.abs(gradients[0]), 0.0) / (l1 + 1e-100)
        self.spare = 20 + int(1.5 * np.count_nonzero(found.coefs)) if found.coefs.any() else self.spare
        return np.where(found.coefs == 0, soft_threshold(gradients, l1), gradients + l1 * np.sign(found.coefs))

    def test(self, found: Found, evaluation: Evaluation, points: Points, objective: Objective) -> Array:
        if self.cheap:
            return self.imbalance(found, evaluation, points)
        return super().test(found, evaluation, points, objective)

    def _regularizer_at(self, point: Points) -> tuple[Program, Array, Array]:
        """The regularizer's rows, compiled ones first; each row's greatest slope; and the budgets' rows."""
        size = self.regularizer.size if self.entries is None else len(self.entries)
        own, limits = self.rest.program_at(point) if self.rest else (Program(size, np.zeros(size)), np.zeros(0, int))
        parts, steepest = [own], [np.full(own.m, np.inf)]
        for place, part in self.stated.items():
            if strength := _strength(place, point):
                part = part if self.entries is None else part.select(self.entries, np.ones(part.m, bool), size)
                used = np.bincount(part.A.row, minlength=part.m) > 0
                parts.append((part if used.all() else part.select(np.arange(size), used, size)).times(strength))
                steepest.append(np.full(parts[-1].m, strength))
        return stack(parts) if len(parts) > 1 else own, np.concatenate(steepest), limits

    def approach(self, pieces: Pieces, point: Points, guess: Array, spread: float) -> Array:
        if self.rest is None and not self.forms and not len(pieces.kinks.knot):
            return newton_step(pieces, guess)
        joined = Joined(pieces, *self._regularizer_at(point), spread)
        return joined.approach(guess)[: len(guess)]

    def minimize(self, pieces: Pieces, point: Points, guess: Array, spread: float) -> Solution:
        program, steepest, limits = self._regularizer_at(point)
        joined = Joined(pieces, program, steepest, limits, spread)
        z, slopes, error = joined.minimize(guess)
        if not error <= self.tol:
            raise Unsolved(f"The interior point method left an optimality residual of {error:.1e}")
        z, y = z[: len(guess)], slopes[joined.first :]
        multipliers = np.where(limits >= 0, y[limits], 0.0)
        found = Found(z[None, : program.shared], multipliers[None], np.array([error]), np.ones(1, bool))
        if self.rest is not None and self.entries is None and self.regularizer.constraints:
            found.duals = objects([self.rest.duals_from(y)])
        return Solution(z, slopes[: joined.first], found)


def _absolute_rows(form: Structure) -> Program:
    """The rows whose absolute values a structure sums, with its Hessian."""
    D, P = Entries.of(form.l1_matrix()), Entries.of(2 * form.quadratic_matrix())
    count = int(D.row.max(initial=-1)) + 1
    return Program(form.size, np.zeros(form.size), P, D, np.zeros(count), Cones.of(ZERO, count))


def _strength(place: int, point: Points) -> float:
    return float(point.lams[0]) if place == MOVING else 1.0
