"""The engine for tables on variables and on their differences, with norms of groups that may overlap."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.optimality import split
from cvxreg.solve.engines.base import Trail
from cvxreg.solve.engines.merging.layout import Layout
from cvxreg.solve.engines.tied.engine import Tied
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Evaluation, Points, Solution, objects
from cvxreg.support.arrays import Array, max_by
from cvxreg.support.tolerances import DUAL_SLACK, ROUNDING, TINY

if TYPE_CHECKING:
    from cvxreg.solve.engines.merging.pursuit import Pursuit

LONGEST_SIGNAL = 500


class Merging(Tied):
    """Leaves to `Tied` the points that call for the accuracy of QR, and those at which it does not settle."""

    name = "active set with ties"
    cheap = exact = True
    trail = Trail()
    unswept = False
    """Whether the last test left something over within norms at 0."""

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        form = problem.regularizer.form
        if lacking := super().refusal(problem):
            return lacking
        if (
            form.is_separable
            or not Layout.fits(form)
            or form.resting.any()
            or (problem.data.is_signal and form.width > LONGEST_SIGNAL)
        ):
            return "penalties on differences or on groups that overlap"
        return None

    @cached_property
    def layout(self) -> Layout:
        """The form, for the kernels."""
        return Layout.of(self.form)

    @cached_property
    def pursuit(self) -> "Pursuit":
        """The method's state."""
        from cvxreg.solve.engines.merging.pursuit import Pursuit

        return Pursuit(self.problem, self.layout)

    def _start(self, z: Array, strengths: Array) -> "Pursuit":
        self._rescale(strengths)
        self.pursuit.y[self.layout.order] = self.y[self.form.width :] * self.layout.gain
        self.pursuit.place(z, strengths)
        return self.pursuit

    def _guess(self, model: QuadraticModel, strengths: Array) -> Array:
        """Under norms each face takes several Newton steps, and a start on the path's curve saves some."""
        x, plain = self.x, not len(self.layout.graph.head) and self.form.entrywise.at(strengths).is_conic
        if not plain or model.centre.any() or (guess := self.trail.guess(strengths)) is None:
            return x
        return np.where(guess * x > 0, guess, x)

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        smaller.trail = Trail() if previous is None else previous.trail.grown(smaller.x)
        return smaller

    def _keep_duals(self) -> None:
        pursuit = self.pursuit
        entries = np.minimum(np.maximum(pursuit.left, pursuit.local[0]), pursuit.local[1])
        self.y = np.concatenate([entries[:-1], pursuit.y[self.layout.order] / self.layout.gain])

    def _solve(self, model: QuadraticModel, strengths: Array) -> Array:
        if model.careful:
            return super()._solve(model, strengths)
        try:
            self._start(self._guess(model, strengths), strengths).solve(model)
        except Unsolved:
            return super()._solve(model, strengths)
        self.x = self.pursuit.z[:-1].copy()
        self.trail = self.trail.after(strengths, self.x)
        self._keep_duals()
        return np.concatenate([self.x, self.y[self.form.width :]])

    def excess(self, z: Array, evaluation: Evaluation, strengths: Array) -> Array:
        gradient, scale = evaluation.gradients[0], self.problem.scale
        pursuit = self._start(z, strengths[0])
        allowance = DUAL_SLACK * np.abs(gradient) + ROUNDING * evaluation.slopes[0] * scale + TINY
        self.unswept = pursuit.test(gradient, allowance)[1] > 1
        self._keep_duals()
        over = np.abs(pursuit.left[:-1] - self.y[: len(z)]) * (z == 0) * self.unswept
        return np.maximum(pursuit.gain * np.sqrt(self.problem.natural), over * (over > allowance))[None]

    def _spread(self, excess: Array) -> Array:
        """The duals of a group at 0 prove nothing about the variables that they serve while any has an excess."""
        groups, pursuit = self.layout.groups, self.pursuit
        most = np.maximum.reduceat(excess[groups.variable], groups.first[:-1]) * (pursuit.lengths == 0)
        served = pursuit.y[len(pursuit.graph.head) :] != 0
        return max_by(groups.variable, most.repeat(np.diff(groups.first)) * served, len(excess))

    def outside(
        self, part: Solution, smaller: Self, held: Array, evaluation: Evaluation, points: Points
    ) -> tuple[Solution, Array]:
        """The duals of all rows are sought afresh, since those of the working set are seldom the only ones."""
        form, regularizer, inside = self.form, self.problem.regularizer, smaller.problem.regularizer.variables
        z, strengths = np.tile(held, (len(part), 1)), points.strengths(part.multipliers)
        z[:, inside], residuals, shown = part.variables, np.zeros(z.shape), []
        for place in range(len(z)):
            residuals[place] = self.excess(z[place], evaluation.one(place), strengths[place, None])
            if self.unswept and not np.delete(residuals[place], inside).any():
                residuals[place] = self._spread(residuals[place])
            if regularizer.constraints:
                duals = self.y[: form.width], split(form, self.y[form.width :])
                shown.append(regularizer.duals_of_form(z[place], strengths[place], *duals))
        self.x = z[-1]
        return replace(part, coefs=z, variables=z, constraint_duals=objects(shown) if shown else None), residuals
