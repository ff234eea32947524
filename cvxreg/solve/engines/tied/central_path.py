"""A start for the Lagrangian, by Mehrotra's predictor-corrector method on a form of tables and norms.

Newton steps on the Lagrangian cross the kinks a few at a time, and from afar take hundreds. This takes 15 to 40,
wherever it starts, but never reaches a kink.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Local, Table
from cvxreg.forms.form import BUDGETS
from cvxreg.solve.engines.tied.barriers import Balls, Barrier, Intervals
from cvxreg.solve.engines.tied.rows import FormRows
from cvxreg.solve.quadratic import Expansion, QuadraticModel
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS

MOST_STEPS, PATIENCE = 80, 12
"""It gives up if so many steps do not halve what is left."""
REFINEMENTS = 2
NEAR = 1e-3
"""An end with more than this left is a worse start than the last solution."""
TO_BOUNDARY = 0.99
GAP = 1e-9
"""It ends once the gap is this share of what is at stake."""


class CentralPath:
    """One minimisation. With a `budget`, the strength of that role is one more unknown."""

    multiplier = slack = stronger = widen = 0.0
    """The budget's multiplier and slack, and their changes in the last step."""

    def __init__(self, rows: FormRows, model: QuadraticModel, strengths: Array, budget: float | None) -> None:
        self.rows, self.model, self.budget, form = rows, model, budget, rows.form
        own = strengths.copy()
        own[BUDGETS:] = 0.0 if budget is not None else own[BUDGETS:]
        atoms = [(form.entrywise.at(own), 0, False)]
        if budget is not None and form.entrywise.terms[BUDGETS].any():
            atoms.append((Table(form.entrywise.edges, form.entrywise.terms[BUDGETS]), 0, True))
        for place, (atom, _, role, _) in enumerate(form.others, 1):
            limited = budget is not None and role == BUDGETS
            atoms.append((atom if limited else atom.times(strengths[role]), place, limited))
        self.barriers: list[tuple[Barrier, int, bool]] = []
        """Each with the place of its rows, and whether it is under the budget."""
        for atom, place, limited in atoms:
            span = rows.spans[place]
            if isinstance(atom, Table):
                share = rows.shares.get(place, 0.5)
                self.barriers += [(Intervals(atom, rows.typical[span], rows.curvature[span], share), place, limited)]
            elif atom.weights.any():
                self.barriers += [(Balls(atom), place, limited)]
        self.count = sum(each.count for each, _, _ in self.barriers) + (budget is not None)

    def follow(self, z: Array, faintness: float | None) -> tuple[Array, Array, float] | None:
        """The variables, the duals of all rows and the budget's multiplier; or None unless it gets near the minimum.

        With a `faintness` it has the accuracy of QR, and goes on until kinks that are so much weaker show.
        """
        objective, lefts = self.rows.problem.objective, list[float]()
        with suppress(Unsolved):  # rounding has put a point on its cone's boundary
            for end, duals, left in islice(self._iterates(z, faintness is not None), MOST_STEPS):
                binds = self.budget and self.multiplier * self.budget / objective.unit > self.slack / self.budget
                found, lefts = (end, duals, self.multiplier if binds else 0.0), [*lefts, left]
                stalled = len(lefts) > PATIENCE and left > lefts[-PATIENCE] / 2
                if stalled or left <= GAP * max(faintness or 1.0, EPS) or not self.count:
                    break
        if not (self.count and lefts[-1] < NEAR):
            return None
        # A constant column stays where it was unless the form moves it, and the Lagrangian will see to that.
        idle = self.rows.form.lift(np.repeat(objective.predictor.gain == 0, objective.predictor.width))
        return np.where(idle, z, found[0]), *found[1:]

    def _iterates(self, z: Array, careful: bool) -> Iterator[tuple[Array, Array, float]]:
        """Each point with its duals, and the larger of its gap and its infeasibility, free of units."""
        rows, form, problem, unit = self.rows, self.rows.form, self.rows.problem, self.rows.problem.objective.unit
        u, loss = rows(z), Expansion(self.model, form.coefs(z), careful)
        # A limit's dual starts at mu over its row's size, and must be no less than the forces that it may have to hold.
        self._start(u, unit if any(each.has_limits for each, _, _ in self.barriers) else unit / max(self.count, 1))
        self._start(u, self._gap(0.0) / max(self.count, 1))
        self.refinements, infeasible, size = 0, 1.0, np.inf
        while True:
            duals, gap = self._spread([each.duals() for each, _, _ in self.barriers]), self._gap(0.0)
            gradient = form.lift(loss.gradient()) + rows.adjoint(duals)
            # Each step takes its share off the gradient. Where it has grown instead, the factor has too few digits.
            last, size = size, np.abs(gradient / problem.scale).max() / problem.objective.slope
            if size > max(last, GAP / 100):
                if self.refinements and size > 100 * max(last, gap / unit):
                    return
                self.refinements = REFINEMENTS
            yield z, duals, max(gap / unit, infeasible)
            self._factor(z, u, gap / self.count, careful)
            self.noise = rows.noise(loss.slope, duals) if careful else None
            self._direction(gradient, None)
            reached = self._gap(1 / max(self._shrinkage(), 1.0))
            step = self._direction(gradient, max((reached / gap) ** 3, 1e-4) * gap / self.count)
            if not (length := TO_BOUNDARY / np.maximum(self._shrinkage(), TO_BOUNDARY)) > 1e-6 or np.isnan(step).any():
                return
            for barrier, _, _ in self.barriers:
                barrier.advance(length)
            loss.bend(form.coefs(step))
            loss.advance(length)
            self.multiplier, self.slack = self.multiplier + length * self.stronger, self.slack + length * self.widen
            z, u, infeasible = z + length * step, u + length * self.change, infeasible * (1 - length)

    def _start(self, u: Array, mu: float) -> None:
        shares = 1 + sum(each.count for each, _, limited in self.barriers if limited)
        self.multiplier, self.slack = (shares * mu / self.budget, self.budget / shares) if self.budget else (0.0, 0.0)
        self.widen = self.stronger = 0.0
        for barrier, place, limited in self.barriers:
            barrier.start(u[self.rows.spans[place]], mu, self.multiplier if limited else 1.0)

    def _spread(self, values: list[Array]) -> Array:
        """The sum over all rows of one array for each barrier."""
        total = np.zeros(len(self.rows.offset))
        for each, (_, place, _) in zip(values, self.barriers, strict=True):
            total[self.rows.spans[place]] += each
        return total

    def _gap(self, length: float) -> float:
        own = (self.multiplier + length * self.stronger) * (self.slack + length * self.widen)
        return own + sum(each.gap(length) for each, _, _ in self.barriers)

    def _shrinkage(self) -> float:
        own = max(-self.stronger / self.multiplier, -self.widen / self.slack) if self.budget else 0.0
        return float(np.max([own, *(each.shrinkage() for each, _, _ in self.barriers)]))

    def _factor(self, z: Array, u: Array, mu: float, careful: bool) -> None:
        rows = self.rows
        found = [Local(u[span], u[span], 0 * u[span]) for span in rows.spans]
        for barrier, place, _ in self.barriers:
            local = barrier.linearize(u[rows.spans[place]])
            found[place] = local._replace(across=local.across + found[place].across)
        # Where the objective is flat, a barrier would push a variable away without end.
        scale = rows.problem.scale
        damping = mu * (scale / max(rows.problem.objective.spread, np.abs(z * scale).max())) ** 2
        self.system = rows.factor(self.model.curvature, found[0].across + damping, found[1:], careful)

    def _respond(self, change: Array, stronger: float) -> Array:
        spans = self.rows.spans
        return self._spread([b.respond(change[spans[at]], stronger * limited) for b, at, limited in self.barriers])

    def _step(self, gradient: Array, stronger: float, goal: float) -> tuple[Array, float]:
        """The step for a change in the multiplier, and by how much it would then miss the budget."""
        rows = self.rows
        duals = self._respond(np.zeros(len(rows.offset)), stronger)
        noise = None if self.noise is None else self.noise + rows.noise(0.0, duals)
        step = -self.system.solve(gradient + rows.adjoint(duals), noise)
        self.change = rows.linear(step)
        duals = self._respond(self.change, stronger)
        for _ in range(self.refinements):
            bend = rows.form.lift(self.model.curvature.dot(rows.form.coefs(step)))
            more = -self.system.solve(gradient + bend + rows.adjoint(duals), noise)
            step, self.change = step + more, self.change + rows.linear(more)
            duals = self._respond(self.change, stronger)
        if not self.budget:
            return step, 0.0
        self.stronger, self.widen = stronger, goal - self.slack * (1 + stronger / self.multiplier)
        spent = rows.form.constants[BUDGETS] + sum(each.spent() for each, _, limited in self.barriers if limited)
        return step, spent + self.slack + self.widen - self.budget

    def _direction(self, gradient: Array, mu: float | None) -> Array:
        """The predictor, or with `mu` the corrector. The miss of the budget is linear in the multiplier's change."""
        goal = (mu - self.stronger * self.widen) / self.multiplier if mu and self.budget else 0.0
        for barrier, _, _ in self.barriers:
            barrier.aim(mu)
        step, miss = self._step(gradient, 0.0, goal)
        if not self.budget:
            return step
        if mu is None:
            self.rate = (self._step(gradient, self.multiplier, goal)[1] - miss) / self.multiplier
        return self._step(gradient, -miss / self.rate, goal)[0]
