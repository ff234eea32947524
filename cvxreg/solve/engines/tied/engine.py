"""The engine for any sum of atoms of linear maps, with constraints and variables of its own."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Norm, Nuclear, Smooth, Table
from cvxreg.forms.atoms.given import Given
from cvxreg.forms.atoms.nuclear import MOST_ROTATED
from cvxreg.forms.form import BUDGETS, Form
from cvxreg.forms.optimality import balance, split
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.engines.base import Penalized
from cvxreg.solve.engines.tied.central_path import CentralPath
from cvxreg.solve.engines.tied.lagrangian import Lagrangian, Start
from cvxreg.solve.engines.tied.lifting import Lifted, has_central_path
from cvxreg.solve.engines.tied.rows import FormRows
from cvxreg.solve.engines.tied.tangent import along_tangents
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Evaluation, Points, Solution, objects
from cvxreg.solve.structured import Triangle
from cvxreg.support.arrays import Array, quotient

DEAR_STEP = 3e8
"""The multiplications in a Newton step on all columns, from which on it is worth avoiding."""
FAINT = 1e-7
"""Where the penalties are this weak beside the loss, only QR can tell their curvature from its rounding."""
FEW_STEPS = 16
"""A start from the central path costs about as much as this many steps."""
WARM, NEAR = 100.0, 1e3
"""The factors on the first sigma, from the last solution and from the end of the central path."""


def _has_few_kinks(form: Form) -> bool:
    """Whether a working set's solution determines the other terms' duals, as with a sum that is fixed or one norm."""
    kinks = 0
    for atom, argument, _, _ in form.others:
        if isinstance(atom, Norm):
            kinks += len(atom.sizes)
        elif not isinstance(atom, Smooth) and (not isinstance(atom, Table) or atom.is_bounded or atom.jumps.any()):
            kinks += argument.size
    table = form.entrywise.at(np.ones(len(form.constants)))
    return form.is_anchored and kinks < 0.05 * form.width and bool(table.jumps.any() or table.is_bounded)


class Tied(Penalized):
    """Restarts from the last point's variables and duals."""

    name = "tied terms"
    cheap = False
    can_be_careful = True
    far = misses = 0
    """For how many more solves the last solution is not tried, and how often in a row it has proved too far off."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._lay_out()

    def _lay_out(self) -> None:
        sizes = [self.form.width, *(term.map.size for term in self.form.others)]
        self.starts, self.roles = np.cumsum(sizes), np.repeat([-1, *(t.role for t in self.form.others)], sizes)
        """Where each of the other terms begins among all rows, and each row's role."""
        self.y, self.strengths = np.zeros(len(self.roles)), np.zeros(len(self.form.constants))

    @cached_property
    def rows(self) -> FormRows:
        """The form's rows."""
        return FormRows(self.problem, self.form, Triangle())

    @cached_property
    def lifted(self) -> Lifted:
        """Those for the central path."""
        return Lifted(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        """A copy serves another form, so it leaves behind the cached properties of this one."""
        derived = (name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property))
        return {name: vars(self)[name] for name in vars(self).keys() - set(derived)}

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        return super().refusal(problem) or (
            None if cls.knows(problem.regularizer.form) else "atoms with known Hessians"
        )

    @classmethod
    def selects(cls, problem: Problem) -> bool:
        """Testing the other columns can take a solve on all of them, which only pays where X makes that far dearer."""
        form, n = problem.regularizer.form, problem.moments.count
        cheap_test = cls.cheap or form.is_separable or _has_few_kinks(form)
        return (cheap_test or min(n, form.width) ** 2 * form.width > DEAR_STEP) and super().selects(problem)

    @staticmethod
    def knows(form: Form) -> bool:
        """Whether each atom gives its Hessian."""
        atoms = [term.atom for term in form.others]
        return not any(isinstance(a, Given) or (isinstance(a, Nuclear) and a.sizes.sum() > MOST_ROTATED) for a in atoms)

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        smaller._lay_out()
        if previous is not None:
            self.y[self._places(previous)], self.strengths = previous.y, previous.strengths
        smaller.y, smaller.strengths = self.y[self._places(smaller)], self.strengths
        return smaller

    def _places(self, smaller: "Tied") -> Array:
        """Where the rows of a working set lie among all rows."""
        others = (self.starts[place] + rows for place, rows in smaller.form.origins)
        return np.concatenate([smaller.problem.regularizer.variables, *others])

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        return np.array([self._solve(model, each) for each in strengths])

    def _rescale(self, strengths: Array) -> None:
        """Carry the duals over to other strengths. Those of the variables' table follow all roles."""
        ratios = quotient(strengths, self.strengths, 1.0)
        self.y, self.strengths = self.y * np.append(ratios, ratios[1:].prod())[self.roles], strengths.copy()

    def _solve(self, model: QuadraticModel, strengths: Array) -> Array:
        return self._settle(model, strengths, None)

    def _meet_budget(self, model: QuadraticModel, point: Points) -> tuple[Array, list[float]]:
        if not self.cheap and point.budgets[0, 0] > 0 and has_central_path(self.form):
            with suppress(Unsolved):
                found = self._settle(model, point.strengths(np.array([[self.multiplier]]))[0], point.budgets[0, 0])
                self.multiplier = float(self.strengths[BUDGETS])
                return found, [self.multiplier]
        return super()._meet_budget(model, point)

    @np.errstate(all="ignore")
    def _settle(self, model: QuadraticModel, strengths: Array, budget: float | None) -> Array:
        """The variables and the other terms' duals. With a `budget`, `self.strengths` then holds its multiplier."""
        self._rescale(strengths)
        last, failure = Start(self.rows, self.strengths, self.x, self.y), None
        faintness = Lagrangian(model, last).faintness
        for careful in (True,) if model.careful or faintness < FAINT else (False, True):
            for start in self._starts(model, last, budget, faintness if careful else None):
                binds = budget if start.strengths[-1] else None
                try:
                    end = (
                        along_tangents(model, start, binds, careful)
                        if binds
                        else Lagrangian(model, start).solve(careful)
                    )
                except Unsolved as error:
                    failure = error
                    continue
                z, y = (end.z, end.y) if end.rows is self.rows else self.lifted.lowered(end.z, end.y)
                if budget is None or binds or self.spent(z) <= budget:
                    self.x, self.y, self.strengths = z, y, end.strengths
                    return np.concatenate([z, y[self.form.width :]])
        raise failure or Unsolved("No multiplier meets the budget")

    def _starts(
        self, model: QuadraticModel, last: Start, budget: float | None, faintness: float | None
    ) -> Iterator[Start]:
        """The last solution, for a few steps; then the end of the central path; and then the former for longer."""
        if has_central_path(self.form):
            if last.y.any() and not self.far:
                misses, self.misses = self.misses, 0
                yield last._replace(stiffer=WARM, most=FEW_STEPS)
                self.far, self.misses = 3**misses, misses + 1
            self.far, rows = max(self.far - 1, 0), self.lifted.rows
            path = CentralPath(rows, model, last.strengths, budget)
            if (end := path.follow(self.lifted.widened(last.z), faintness)) is not None:
                strengths = last.strengths if budget is None else np.append(last.strengths[:BUDGETS], end[2])
                yield Start(rows, strengths, end[0], end[1], NEAR)
        if budget is None:
            yield last

    def outside(
        self, part: Solution, smaller: Self, held: Array, evaluation: Evaluation, points: Points
    ) -> tuple[Solution, Array]:
        """The working set's duals are tested on all columns, if it determines them. Otherwise see `_moved`."""
        if self.form.is_separable:
            return super().outside(part, smaller, held, evaluation, points)
        problem, form, z = self.problem, self.form, held.copy()
        z[smaller.problem.regularizer.variables] = part.variables[0]
        self.x, self.y[self._places(smaller)], self.strengths = z, smaller.y, smaller.strengths
        strengths, shown = points.strengths(part.multipliers)[0], None
        if _has_few_kinks(form):
            known, least = np.zeros((1, len(self.y))), float(problem.resolution(z[None]).min())
            known[0, self._places(smaller)], gradient = smaller.y, form.lift(evaluation.gradients)
            found = balance(form, z[None], gradient, strengths[None], known[:, form.width :], least)
            self.y, excess = np.hstack([found.entry_duals, *found.duals])[0], form.coefs(np.abs(found.residual[0]))
        else:
            excess = self._moved(evaluation, strengths)
        duals = self.y[form.width :]
        if problem.regularizer.constraints:
            shown = objects([problem.regularizer.duals_of_form(z, strengths, self.y[: form.width], split(form, duals))])
        return replace(part, coefs=form.coefs(z[None]), variables=z[None], constraint_duals=shown), excess[None]

    def _moved(self, evaluation: Evaluation, strengths: Array) -> Array:
        """The excess from one proximal-gradient step over all columns, which moves unless the point is optimal."""
        problem, objective, form, z = self.problem, self.problem.objective, self.form, self.x
        metric = objective.scale**2 * (min(evaluation.slopes[0], objective.slope) / objective.spread)
        model = objective.model(Curvature.of_diagonal(metric), form.coefs(z), evaluation.gradients[0], 1e-9)
        self._solve(model, strengths)
        moved, self.x = np.abs(form.coefs(self.x - z)), z
        return metric * moved * (moved > 1e-9 * form.coefs(problem.resolution(z[None])[0]))
