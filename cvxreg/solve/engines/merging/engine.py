"""The engine for tables on variables and on their differences, with norms of groups that may overlap."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.optimality import split
from cvxreg.solve.engines.merging.layout import Layout
from cvxreg.solve.engines.tied import Tied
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

    def _keep_duals(self) -> None:
        pursuit = self.pursuit
        entries = np.minimum(np.maximum(pursuit.left, pursuit.local[0]), pursuit.local[1])
        self.y = np.concatenate([entries[:-1], pursuit.y[self.layout.order] / self.layout.gain])

    def _solve(self, model: QuadraticModel, strengths: Array) -> Array:
        if model.careful:
            return super()._solve(model, strengths)
        try:
            self._start(self.x, strengths).solve(model)
        except Unsolved:
            return super()._solve(model, strengths)
        self.x = self.pursuit.z[:-1].copy()
        self._keep_duals()
        return np.concatenate([self.x, self.y[self.form.width :]])

    def excess(self, z: Array, evaluation: Evaluation, strengths: Array) -> Array:
        gradient, scale = evaluation.gradients[0], self.problem.scale
        pursuit = self._start(z, strengths[0])
        allowance = DUAL_SLACK * np.abs(gradient) + ROUNDING * evaluation.slopes[0] * scale + TINY
        unswept = pursuit.test(gradient, allowance)[1]
        self._keep_duals()
        excess = pursuit.gain * np.sqrt(self.problem.natural)
        if unswept > 1:  # the duals of a group at 0 prove nothing while any of its variables has something left over
            groups, over = self.layout.groups, np.abs(pursuit.left[:-1] - self.y[: len(z)]) * (z == 0)
            most = np.maximum.reduceat((over * (over > allowance))[groups.variable], groups.first[:-1])
            used = (most * (pursuit.lengths == 0)).repeat(np.diff(groups.first)) * (
                pursuit.y[len(pursuit.graph.head) :] != 0
            )
            excess = np.maximum(np.maximum(excess, over), max_by(groups.variable, used, len(z)))
        return excess[None]

    def outside(
        self, part: Solution, smaller: Self, held: Array, evaluation: Evaluation, points: Points
    ) -> tuple[Solution, Array]:
        """The duals of all rows are sought afresh, since those of the working set are seldom the only ones."""
        form, regularizer, inside = self.form, self.problem.regularizer, smaller.problem.regularizer.variables
        z, strengths = np.tile(held, (len(part), 1)), points.strengths(part.multipliers)
        z[:, inside], residuals, shown = part.variables, np.zeros(z.shape), []
        for place in range(len(z)):
            residuals[place] = self.excess(z[place], evaluation.one(place), strengths[place, None])
            if regularizer.constraints:
                duals = self.y[: form.width], split(form, self.y[form.width :])
                shown.append(regularizer.duals_of_form(z[place], strengths[place], *duals))
        self.x = z[-1]
        return replace(part, coefs=z, variables=z, constraint_duals=objects(shown) if shown else None), residuals
