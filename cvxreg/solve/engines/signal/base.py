"""What the engines for signals share: their units, and the test of the KKT conditions on the form itself."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxreg.data.design import Identity, Sparse
from cvxreg.data.rows import Block
from cvxreg.forms.atoms import Table
from cvxreg.forms.form import BUDGETS
from cvxreg.forms.loss import PIECEWISE_LINEAR, SMOOTH, Curves
from cvxreg.forms.optimality import balance, split
from cvxreg.solve.engines.base import Penalized
from cvxreg.solve.engines.signal.ramps import Ramps
from cvxreg.solve.objective import loss_on
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Candidate, Points, objects
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import CLOSEST_FIT, DUAL_SLACK, EPS, ROUNDING, STEP_PER_TOL

FAINT = 1e-11
"""The least multiplier of a budget on a signal with gaps. It fills them, and moves nothing else."""


def _observed(block: Block | None) -> Array | None:
    """The point that each row observes, if X is some rows of the identity: a signal, its gaps left out, or a fold."""
    if block is None or not isinstance(X := block.X, Sparse) or X.stored != X.n or X.n > X.p:
        return None
    if isinstance(X, Identity):
        return np.arange(X.n)
    rows = X.matrix.tocsr()
    once = (np.diff(rows.indptr) == 1).all() and np.diff(X.matrix.indptr).max() == 1
    return rows.indices if once and (rows.data == 1).all() else None


class PointLoss(NamedTuple):
    """The loss of each coefficient x: weight * table(x + offset). A gap has the weight 0."""

    ramps: Ramps
    """Those of the table."""
    offset: Array
    weight: Array

    def derivatives(self, x: Array, level: float = 0.0) -> tuple[Array, Array]:
        """The least and the greatest within the rounding of x, which was found relative to `level`."""
        ramps, u, noise = self.ramps, x + self.offset, ROUNDING * (np.abs(x) + np.abs(self.offset) + abs(level))
        sides: list[Array] = []
        for at in (u - noise, u + noise):
            with np.errstate(all="ignore"):
                rise = np.nan_to_num((at - ramps.knot) / ramps.run, nan=np.inf if sides else -np.inf)
            sides.append(self.weight * (ramps.curvature * at + ramps.slope + rise.clip(ramps.low, ramps.high).sum(0)))
        return sides[0], sides[1]


class Denoised(NamedTuple):
    """A minimiser, in the units of the ramps."""

    x: Array
    rows: Array
    """The arguments of `Form.others`. A high difference has more digits here than the rounded signal can show."""
    duals: Array
    step: float
    """How far one more Newton step on the face would move the signal."""


class SignalEngine(Penalized):
    """Takes a loss that is a table as it is, and of any other the quadratic model.

    It works on (x - level) / spread, with forces near 1. The two scales are powers of 2, and so cost no digits.
    """

    exact = True
    mismatch = 0.0
    """The relative error in the entries of the rows, as this engine holds them."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        block, width = problem.objective.rows.collect(""), problem.objective.predictor.width
        seen = _observed(block)
        assert seen is not None
        self.observed = (seen[:, None] * width + np.arange(width)).ravel()
        self.own_loss: PointLoss | None = None
        if isinstance(loss := loss_on(block), Curves) and not loss.smooth:
            size, objective = self.form.width, problem.objective
            offset, weight = np.zeros((2, size))
            offset[self.observed] = loss.offset
            weight[self.observed] = (objective.loss.factor * objective.row_weight * block.weight_or_ones).repeat(width)
            self.own_loss = PointLoss(
                Ramps.of(loss.table, len(loss.offset)).placed(self.observed, size), offset, weight
            )
            self._measure(self.own_loss, loss.centres)

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        model, objective, form = problem.model, problem.objective, problem.regularizer.form
        if model.intercept or model.standardize or objective.loss.outer or _observed(objective.block) is None:
            return "a signal"
        if any(each.order for each in problem.regularizer.constraints):
            return "levels that may cross"
        loss = loss_on(objective.rows.collect(""))
        if not isinstance(loss, Curves) or loss.table.is_bounded or (loss.smooth and loss.kind != SMOOTH):
            return "a loss that is a table or is smooth"
        if loss.kind == PIECEWISE_LINEAR and problem.regularizer.budget_count:
            return "a curved loss, for the search for a budget's multiplier"
        tables = form.others and all(isinstance(term.atom, Table) for term in form.others)
        plain = tables and form.width == form.size and form.index is None
        return super().refusal(problem) or (
            None if plain and not any(t.map.offset.any() for t in form.others) else "tables"
        )

    def _measure(self, loss: PointLoss, centres: Array) -> None:
        """Medians, so that outliers do not set the units."""
        some = centres[:: len(centres) // 2000 + 1]
        self.level = float(np.median(some))
        distances = np.abs(some - self.level)
        spread = np.median(distances[distances > 0]) if distances.any() else abs(self.level) or 1.0
        self.spread = 2.0 ** round(np.log2(spread))
        sides = (loss.derivatives(self.spread * side - loss.offset)[0] for side in (-1, 1))
        self.force = 2.0 ** round(np.log2(sum(np.abs(each[self.observed]).mean() for each in sides) / 2 or 1.0))

    def _loss(self, model: QuadraticModel) -> PointLoss:
        if self.own_loss is not None:
            return self.own_loss
        size, second = self.form.width, model.curvature.second
        curvature = np.zeros(size)
        curvature[self.observed] = second.ravel()
        loss = PointLoss(Ramps(curvature, model.gradient, *np.zeros((4, 0, size))), -model.centre, np.ones(size))
        self._measure(loss, model.centre[self.observed] + model.spread * np.resize([-1, 1], len(self.observed)))
        return loss

    @abstractmethod
    def denoise(self, points: Ramps, strengths: Array) -> Denoised:
        """The minimiser of these functions of the points, plus `Form.others` at strengths in the same units."""

    @abstractmethod
    def threshold(self, points: Ramps) -> float:
        """The least strength of the moving role that holds all rows at 0, for points with a quadratic each."""

    def tables(self, strengths: Array) -> list[Table]:
        """Those of `Form.others`, in this engine's units."""
        unit = self.spread * self.force
        return [atom.at(self.spread, 0.0).times(strengths[role] / unit) for atom, _, role, _ in self.form.others]

    def _points(self, loss: PointLoss, strengths: Array) -> Ramps:
        parts = [loss.ramps.at(self.spread, loss.offset + self.level).times(loss.weight / (self.spread * self.force))]
        if not (table := self.form.entrywise.at(strengths)).is_zero:
            parts.append(
                Ramps.of(table, self.form.width).at(self.spread, self.level).times(1 / (self.spread * self.force))
            )
        return Ramps.join(parts)

    def lambda_max(self) -> float:
        """For squared loss, and a form that is only a moving multiple of absolute differences."""
        assert self.own_loss is not None
        return self.threshold(self._points(self.own_loss, np.ones(BUDGETS)))

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        """The signal, and then the duals, the rows and the step."""
        loss, (each,) = self._loss(model), self._filling(strengths)
        found = self.denoise(self._points(loss, each), each)
        x = found.x * self.spread + self.level
        for knots in (*(loss.ramps.knot - loss.offset), *self.form.entrywise.edges.T):
            x = self._snapped(x, np.broadcast_to(knots, len(x)))
        return np.concatenate([x, found.duals * self.force, found.rows * self.spread, [found.step]])[None]

    def _filling(self, strengths: Array) -> Array:
        least = FAINT * self.force * (len(self.observed) < self.form.width)
        return np.hstack([strengths[:, :BUDGETS], np.maximum(strengths[:, BUDGETS:], least)])

    def _snapped(self, x: Array, knots: Array) -> Array:
        """Where the change of units has rounded a point off its knot, put it back with all that are tied to it."""
        off = (x != knots) & (np.abs(x - knots) <= 2 * EPS * (np.abs(x) + abs(self.level)))
        if not off.any():
            return x
        rounded, first = np.unique(x[off], return_index=True)
        place = np.searchsorted(rounded, x).clip(max=len(first) - 1)
        return np.where(rounded[place] == x, knots[off][first][place], x)

    def _values(self, x: Array, rows: Array) -> Array:
        form = self.form
        values = replace(form, terms=tuple(term for term in form.terms if term.is_entrywise)).values(x[None])[0]
        for (atom, _, role, source), u in zip(form.others, split(form, rows), strict=True):
            values[role] += atom.values(u).sum() * (source is None)
        return values

    def first_guess(self, model: QuadraticModel) -> float:
        self._loss(model)
        return self.force

    def spent(self, variables: Array) -> float:
        return float(self._values(variables[: self.form.width], variables[-1 - self._row_count : -1])[BUDGETS])

    @cached_property
    def _row_count(self) -> int:
        return sum(term.map.size for term in self.form.others)

    def solve(self, model: QuadraticModel, points: Points) -> Candidate:
        """At one point. Its KKT residual is that of the form, or the engine's step if that is larger."""
        form, regularizer, found = self.form, self.problem.regularizer, super().solve(model, points)
        z, strengths = found.variables, self._filling(points.strengths(found.multipliers))
        duals, rows, step = np.split(found.duals, [self._row_count, 2 * self._row_count], axis=1)
        terms = list(zip(form.others, split(form, duals), strict=True))
        wish = -np.sum([term.map.adjoint(y) for term, y in terms], axis=0)
        gradient = (wish - form.entrywise.nearest(z, wish, strengths)[0]).clip(
            *self._loss(model).derivatives(z[0], self.level)
        )
        least, share = float(np.abs(z).max()) + abs(self.level) + EPS * self.spread, 2 * DUAL_SLACK + self.mismatch
        left = balance(form, z, gradient, strengths, duals, least)
        noise = share * np.abs(left.entry_duals)
        for (atom, argument, role, _), y in terms:
            curvature = strengths[0, role] * atom.curvatures.max(1)
            bent = ROUNDING * curvature * argument.absolute(np.abs(z) + least) if curvature.any() else 0.0
            noise = noise + argument.absolute.adjoint(share * np.abs(y) + bent)
        worst = (np.abs(left.residual) - noise).max()
        kkt = np.max(
            [worst / max(np.sqrt(np.mean(gradient**2)), CLOSEST_FIT * self.force), step[0, 0] / STEP_PER_TOL, EPS]
        )
        shown = None
        if regularizer.constraints:
            own = [each[0] for each in left.duals]
            shown = objects([regularizer.duals_of_form(z[0], strengths[0], left.entry_duals[0], own)])
        return Candidate(
            z,
            found.multipliers,
            intercepts=np.zeros((1, self.problem.objective.predictor.width)),
            kkt=np.array([kkt]),
            subgradients=None if self.own_loss else -gradient,
            constraint_duals=shown,
            snapped=np.ones(1, bool),
            values=self._values(z[0], rows[0])[None],
        )
