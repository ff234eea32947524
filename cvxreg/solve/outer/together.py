"""Full Newton steps at several points at once, for a table on the coefficients.

Passes over X are then matrix products, and the points share Python's cost. There is no line search: a point at which
the steps do not settle is left to the caller.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.engines.active_set import ActiveSet
from cvxreg.solve.hessians import WORTH_LAPACK, Hessians, Products
from cvxreg.solve.objective import Squares
from cvxreg.solve.outer.method import EXACT
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Batch, Evaluation
from cvxreg.solve.tables import Tables
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import ROUNDING, TINY

MOST_OWN_STEPS, MOST_SHARED_STEPS, MOST_RENEWALS = 12, 25, 3
NEIGHBOURS, MOST_POINTS = 8, 100
CACHED_ENTRIES = 14_000
"""Points with Hessians of their own are taken in batches whose predictions have about this many entries."""
SLOW = 0.4
"""A shared Hessian is replaced once a step leaves more than this share of the largest residual."""
FAST = 0.2
"""Points with many columns keep their own Hessians while a step leaves less than this share."""
NEARLY = 1.05
"""A variable joins a shared Hessian if it would move at a gradient this much larger."""

Centres = tuple[Array, Array]
"""Where the quadratic models are taken, and their gradients: for each point, or one row for all."""


@dataclass(frozen=True)
class Iterates(Batch):
    """Intercepts and coefficients side by side, and the loss's gradients in them."""

    numbers: Array
    gradients: Array
    left: Array
    """What the table leaves of those, free of units."""
    residuals: Array
    values: Array
    slopes: Array
    derivatives: Array
    seconds: Array
    """The rows' second derivatives."""

    @property
    def evaluation(self) -> Evaluation:
        """The loss and its derivatives."""
        intercepts, coefs = np.split(self.gradients, [self.derivatives.shape[1]], 1)
        return Evaluation(self.values, coefs.copy(), intercepts, self.slopes, self.derivatives)

    def mixed(self, last: "Iterates") -> Centres:
        """The place on the line through the last iterate at which least is left (Anderson)."""
        change = last.left - self.left
        share = (-np.vecdot(change, self.left) / (np.vecdot(change, change) + TINY)).clip(-1.0, 0.5)[:, None]
        pairs = (self.numbers, last.numbers), (self.gradients, last.gradients)
        numbers, gradients = (new + share * (old - new) for new, old in pairs)
        return numbers, gradients


class Together:
    """With few columns each point has its own Hessian. Otherwise neighbours share the one at their middle."""

    def __init__(self, problem: Problem, engine: ActiveSet) -> None:
        self.objective = objective = problem.objective
        self.engine, self.X, self.width = engine, objective.rows.collect("").X, objective.predictor.width
        self.products = None if objective.is_quadratic else Products.of(objective)
        self.shares = self.products is None or not self.products.are_few
        own = not self.shares and self.width == 1
        self.batch = min(max(CACHED_ENTRIES // self.X.n, NEIGHBOURS), MOST_POINTS) if own else NEIGHBOURS
        self.scale = np.concatenate([np.ones(self.width), objective.scale])
        self.curvature: Curvature | None = None
        """The Hessian that was last shared."""

    @staticmethod
    def takes(problem: Problem) -> bool:
        """Whether the rows are in memory, and the form is one table on the coefficients."""
        form, objective = problem.regularizer.form, problem.objective
        plain = not (form.others or form.unread or problem.regularizer.budget_count) and form.index is None
        return plain and form.is_anchored and objective.block is not None and objective.loss.outer is None

    def visit(self, numbers: Array, tables: Tables) -> Iterates:
        """One pass over the rows."""
        objective, width = self.objective, self.width
        coefs = numbers[:, width:].copy()
        found, seconds = objective.expand_each(coefs, numbers[:, :width])
        gradients = np.concatenate([found.intercept_gradients, found.gradients], 1)
        left = gradients.copy()
        left[:, width:] += tables.nearest(coefs, -found.gradients)
        left /= self.scale * objective.floored(found.slopes)[:, None]
        residuals = np.abs(left).max(1)
        return Iterates(numbers, gradients, left, residuals, found.values, found.slopes, found.derivatives, seconds)

    def flattest(self, found: Iterates) -> Curvature:
        """A Hessian by which to judge steps at all these points: from each row's least curvature, where it has one."""
        if isinstance(self.objective, Squares):
            return self.objective.curvature
        seconds = found.seconds
        return self._curvature(seconds[-1] if seconds.dtype == object else seconds.min(0))

    @np.errstate(all="ignore")  # a point whose step overshoots does not settle
    def settle(self, tables: Tables, now: Iterates, centres: Centres, tol: float) -> tuple[Array, Iterates]:
        """The places of the points that settle, and their solutions. `now` gives the first Hessians."""
        pending, shares, hessians, renewals = np.arange(len(tables)), self.shares, None, 0
        places, found, exact = [pending[:0]], [], self.objective.is_quadratic
        for step in range(MOST_SHARED_STEPS if shares else MOST_OWN_STEPS):
            try:
                hessians = self._shared(hessians, now, centres, tables) if shares else hessians or self._own(now)
                numbers = self._full_steps(hessians, *centres, tables, step % 2 == 1)
            except (Unsolved, np.linalg.LinAlgError):
                break
            last, now = now, self.visit(numbers, tables)
            # In a flat direction a small residual still leaves a large error, which the next step would show.
            rates = 0.0 if exact else np.fmin(now.residuals / last.residuals, 1.0) if step else 1.0
            coming = (np.abs(numbers - (last.numbers if step else centres[0])) * self.scale).max(1) * rates
            largest, close = (np.abs(numbers) * self.scale)[:, self.width :].max(1), tol if self.shares else tol / 10
            allowed = 10 * close * np.where(largest > 0, largest, self.objective.spread)
            settled = (now.residuals <= close) & (coming <= allowed + ROUNDING * self.objective.spread)
            if settled.any():
                places.append(pending[settled])
                found.append(now[settled])
                if not len(rest := np.flatnonzero(~settled)):
                    break
                now, pending, tables = now[rest], pending[rest], tables[rest]
                last = last[rest] if self.shares and step else last
                hessians = hessians.of(rest)
            if not (worst := now.residuals.max()) < np.inf:
                break
            if shares and step > 1 and worst > max(SLOW * last.residuals.max(), tol):
                shares, hessians, renewals = self.products is None, None, renewals + 1
                if renewals > MOST_RENEWALS:
                    break
            elif not shares and not (self.shares and worst < FAST * last.residuals.max()):
                hessians = None
            centres = now.mixed(last) if step and hessians else (now.numbers, now.gradients)
        self.curvature = self.curvature if shares else None
        order = np.argsort(done := np.concatenate(places))
        return done[order], Iterates.join(found or [now])[order]

    def _curvature(self, second: Any) -> Curvature:
        return Curvature(self.objective.predictor, self.X, second)

    def _own(self, now: Iterates) -> Hessians:
        assert self.products is not None
        return self.products.hessians(now.seconds)

    def _shared(self, known: Hessians | None, now: Iterates, centres: Centres, tables: Tables) -> Hessians:
        """The Hessian at the middle point. Where rows are few it leaves out the variables that stay at rest."""
        objective, width, engine = self.objective, self.width, self.engine
        if known is None:
            middle = now.seconds[len(now) // 2]
            self.curvature = objective.curvature if isinstance(objective, Squares) else self._curvature(middle)
        assert self.curvature is not None
        if objective.size <= max(self.X.n / 4, WORTH_LAPACK):
            return known or Hessians.shared(self.curvature, None)
        wanted = np.zeros(objective.size, bool)
        if known is not None:
            wanted[known.entries] = True
            if not now.left[:, width:][:, ~wanted].any():
                return known
        coefs, gradients = (np.broadcast_to(each[:, width:], (len(tables), objective.size)) for each in centres)
        wish = -NEARLY * gradients
        wanted |= ((tables.nearest(coefs, wish) != wish) | (coefs != engine.form.resting)).any(0)
        wanted |= engine.x != engine.form.resting
        wanted[0] = wanted[engine.free] = True
        return Hessians.shared(self.curvature, np.flatnonzero(wanted))

    def _full_steps(self, hessians: Hessians, numbers: Array, gradients: Array, tables: Tables, back: bool) -> Array:
        """The minimisers of the quadratic models."""
        objective, width = self.objective, self.width
        shifts = hessians.corner_inverse @ gradients[:, :width, None]
        gradients, centres = gradients[:, width:] - (hessians.cross @ shifts)[..., 0], numbers[:, width:]
        allowance = objective.scale * (EXACT * objective.slope)
        trial = np.empty((len(tables), numbers.shape[1]))
        trial[:, width:] = coefs = self.engine.minimize_each(hessians, centres, gradients, tables, allowance, back)
        follow = hessians.corner_inverse @ (hessians.cross.mT @ (coefs - centres)[..., None])
        trial[:, :width] = numbers[:, :width] - (shifts + follow)[..., 0]
        return trial
