"""`certify`: the one way from a candidate to a fit. Every comparison here fails on NaN.

A small gradient is not an accurate answer, so what is judged is the Newton step on the candidate's face.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cvxreg.forms.atoms import Norm
from cvxreg.forms.face import Face
from cvxreg.forms.form import BUDGETS, MOVING
from cvxreg.forms.maps import compact_matrix
from cvxreg.forms.optimality import Balance, balance, dual_norms
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.objective import Objective
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution, objects
from cvxreg.solve.system import System, factor
from cvxreg.solve.tidy import tidied
from cvxreg.support.arrays import Array, max_by, soft_threshold
from cvxreg.support.tolerances import (
    CONE_TOL,
    DUAL_SLACK,
    EPS,
    EXACT_KKT,
    ROUNDING,
    STEP_PER_TOL,
    TINY,
    dual_slack,
)

MARGIN = 3.0
"""A step that is estimated on a neighbour's face must be this much shorter."""
NEIGHBOURS = 10
"""A face serves that many points up to its own, and any others whose free variables it holds."""
STIFF = 1e8
"""A fixed row, other than a zero or a tie, stands as a square with this multiple of the loss's curvature."""


def certify(
    problem: Problem,
    points: Points,
    candidate: Candidate,
    evaluation: Evaluation,
    curvature: Curvature | None,
    tol: float,
) -> Solution:
    """Judge candidates, given the loss's evaluation there on all rows and its curvature nearby."""
    regularizer, form, count = problem.regularizer, problem.regularizer.form, len(points)
    gaps, duals, derivatives = np.full(count, np.nan), candidate.constraint_duals, evaluation.derivatives
    with np.errstate(all="ignore"):
        if candidate.kkt is None:
            assert curvature is not None
            check = Conditions(problem, points, candidate, evaluation, dual_slack(tol))
            coefs, values, residuals = form.coefs(candidate.variables), check.values, check.residuals
            gaps = check.gaps() if problem.objective.is_quadratic else gaps
            passed = (residuals <= tol) & ~(gaps > tol) & check.has_digits
            passed, derivatives = check.judge_steps(passed, curvature, STEP_PER_TOL * tol)
            polished = passed  # `balance` takes no zero or tie for one unless it is exact
            if problem.shows_duals and regularizer.whole is None:
                duals = objects([check.constraint_duals(place) for place in range(count)])
        else:
            tol = max(tol, CONE_TOL)
            coefs = candidate.variables if candidate.values is not None else tidied(problem, candidate.variables)
            values = regularizer.values(coefs) if candidate.values is None else candidate.values
            residuals, passed, polished = _judge_unread(
                problem, points, replace(candidate, variables=coefs), evaluation, values, tol
            )
        passed = passed & np.isfinite(evaluation.values + values.sum(1))
        if regularizer.budget_count:
            passed &= _budgets_met(points, candidate.multipliers, values[:, BUDGETS:], evaluation.values, tol)
    return Solution(
        coefs,
        candidate.variables,
        candidate.intercepts,
        candidate.multipliers,
        evaluation.values,
        values,
        residuals,
        gaps,
        polished,
        passed,
        evaluation.slopes,
        duals,
        derivatives,
    )


def violations_outside(objective: Objective, residuals: Array, evaluation: Evaluation, features: Array) -> Array:
    """For each point and column, how far a column outside the working set breaks the KKT conditions, or exactly 0."""
    slack = DUAL_SLACK * np.abs(evaluation.gradients) + (ROUNDING * evaluation.slopes)[:, None] * objective.scale
    broken = np.where(residuals <= slack, 0.0, residuals / objective.scale)
    broken = (
        broken if objective.predictor.width == 1 else broken.reshape(len(broken), -1, objective.predictor.width).max(2)
    )
    broken[:, features] = 0.0
    return np.nan_to_num(broken, False, nan=np.inf, posinf=np.inf) / objective.floored(evaluation.slopes)[:, None]


def _budgets_met(points: Points, multipliers: Array, spent: Array, losses: Array, tol: float) -> Array:
    """None is exceeded, and none with a multiplier is left unspent, on the budget's own scale. One of 0 has none."""
    room, unspent = 10 * tol * np.abs(points.budgets), points.budgets - spent
    kept = (unspent >= -room) & (multipliers * (unspent - room) <= tol * np.abs(losses[:, None]))
    return (kept | (points.budgets == 0)).all(1)


@dataclass(frozen=True)
class Conditions:
    """The KKT conditions of the form at some candidates."""

    problem: Problem
    points: Points
    candidate: Candidate
    evaluation: Evaluation
    slack: float
    """How far a dual may exceed its limit, relative to that limit."""

    @cached_property
    def strengths(self) -> Array:
        """The factor on each role."""
        return self.points.strengths(self.candidate.multipliers)

    @cached_property
    def values(self) -> Array:
        """Each role's value. A part's own variables are only at their best where its role has some strength."""
        form, z = self.problem.regularizer.form, self.candidate.variables
        values = form.values(z)
        if form.width != form.size and (idle := ~self.strengths.all(1)).any():
            values[idle] = self.problem.regularizer.values(form.coefs(z[idle]))
        return values

    @cached_property
    def least(self) -> float:
        """The size of the smallest change in a variable that could matter."""
        return 0.0 if self.problem.regularizer.form.is_separable else float(self.resolution.min())

    @cached_property
    def balance(self) -> Balance:
        """The nearest subgradients."""
        form, candidate = self.problem.regularizer.form, self.candidate
        return balance(form, candidate.variables, self.gradients, self.strengths, candidate.duals, self.least)

    @cached_property
    def gradients(self) -> Array:
        """The loss's, in the variables."""
        return self.problem.regularizer.form.lift(self.evaluation.gradients)

    @cached_property
    def sizes(self) -> Array:
        """How much each variable adds to the predictions."""
        return np.abs(self.candidate.variables) * self.problem.scale

    @cached_property
    def forces(self) -> Array:
        """The size of the duals that are summed in each variable's condition."""
        total = np.abs(self.balance.entry_duals)
        for term, dual in zip(self.problem.regularizer.form.others, self.balance.duals, strict=True):
            atom, sizes = term.atom, np.abs(dual)
            if isinstance(atom, Norm):  # its limit is on the whole block
                sizes = atom.each_row(np.maximum.reduceat(sizes, atom.starts, axis=-1))
            total = total + term.map.absolute.adjoint(sizes)
        if self.candidate.duals is not None:  # tied variables share one condition, and its rounding
            for row, z in zip(total, self.candidate.variables, strict=True):
                levels, place = np.unique(np.abs(z), return_inverse=True)
                row[z != 0] = max_by(place, row, len(levels))[place[z != 0]]
        return total

    @cached_property
    def rounding(self) -> Array:
        """The error of each gradient that comes from rounding the variables and the sums."""
        objective = self.problem.objective
        reach = self.evaluation.slopes + self.sizes.sum(1) * objective.stiffness
        return (ROUNDING * reach)[:, None] * self.problem.scale + ROUNDING * self.forces

    @property
    def has_digits(self) -> Array:
        """False where the variables have run so far out that rounding would excuse any gradient."""
        objective = self.problem.objective
        blur = ROUNDING * np.sqrt(np.vecdot(self.sizes, self.sizes)) * objective.stiffness
        return blur < np.maximum(self.evaluation.slopes, objective.slope)

    @cached_property
    def beyond_rounding(self) -> Array:
        """The residual, less what rounding accounts for."""
        if self.candidate.duals is None:
            return soft_threshold(self.balance.residual, self.rounding)
        # Duals that were given are not fitted anew, so at a zero they get the slack of one outside a working set.
        slack = self.slack * self.forces * (self.candidate.variables == 0)
        return soft_threshold(self.balance.residual, self.rounding + slack)

    @cached_property
    def residuals(self) -> Array:
        """The largest violation of stationarity, free of units."""
        objective, evaluation = self.problem.objective, self.evaluation
        worst = (np.abs(self.beyond_rounding) / self.problem.scale).max(1)
        if evaluation.intercept_gradients.any():
            noise = (self.rounding / self.problem.scale).min(1)
            worst = np.maximum(worst, np.abs(evaluation.intercept_gradients).max(1) - noise)
        return np.maximum(worst / objective.floored(evaluation.slopes), EPS)

    @cached_property
    def resolution(self) -> Array:
        """For each variable the size of the largest coefficient, as it stands or by its effect, whichever is less."""
        return self.problem.resolution(self.candidate.variables)

    def gaps(self) -> Array:
        """The duality gap of squared loss, at the residual scaled into the dual ball, as a share of the objective."""
        form, lams, losses = self.problem.regularizer.form, self.points.lams, self.evaluation.values
        if form.is_gauge and lams.all():
            gradients = self.gradients - self.balance.residual + self.beyond_rounding
            if (norms := dual_norms(form, gradients)) is not None:
                cost, share = lams * self.values[:, MOVING], lams / np.maximum(norms, lams)
                gaps = (1 - share) ** 2 * losses + cost + share * np.vecdot(gradients, self.candidate.variables)
                return np.abs(gaps) / (losses + cost + TINY)
        return np.full(len(lams), np.nan)

    def constraint_duals(self, place: int) -> tuple[object, ...]:
        """What `Fit.duals` shows."""
        own = self.balance.entry_duals[place], [each[place] for each in self.balance.duals]
        return self.problem.regularizer.duals_of_form(self.candidate.variables[place], self.strengths[place], *own)

    def judge_steps(self, passed: Array, curvature: Curvature, tol: float) -> tuple[Array, Array | None]:
        """Which of the points that have passed so far have a short enough step; and the rows' derivatives after it.

        It is bounded by the least curvature, or estimated on the face of the last point, or else computed.
        """
        allowed, derivatives = tol * self.resolution, self.evaluation.derivatives
        doubtful = passed & ~self._bounded(allowed)
        waiting = doubtful & self.problem.regularizer.form.is_separable
        while waiting.any():
            place, free = int(np.flatnonzero(waiting)[-1]), self.balance.curvatures < np.inf
            served = (free <= free[place]).all(1) | (np.arange(len(free)) > place - NEIGHBOURS)
            doubtful &= ~(served & self._estimated(place, curvature, allowed))
            waiting &= ~served
        if doubtful.any():
            passed, derivatives = passed.copy(), None if derivatives is None else derivatives.copy()
            for place in np.flatnonzero(doubtful).tolist():
                passed[place], moved = self._computed(place, curvature, allowed[place])
                if derivatives is not None:
                    derivatives[place] += moved
        return passed, derivatives

    def _bounded(self, allowed: Array) -> Array:
        """With the Hessian above a diagonal D, no entry of the step exceeds |residual / sqrt(D)| / sqrt(D_j)."""
        problem, table = self.problem, self.problem.regularizer.form.entrywise
        least = (
            problem.objective.least_curvature * problem.natural
            if problem.regularizer.form.width == problem.regularizer.size
            else 0.0
        )
        if table.terms[:, 2].any():
            least = least + self.strengths @ table.terms[:, 2].min(2)
        elif not np.any(least):
            return np.zeros(len(allowed), bool)
        residual = self.balance.residual
        return (residual * residual / least).sum(1) <= (allowed * allowed * least).min(1)

    def _system(self, place: int, curvature: Curvature) -> tuple[Face, System]:
        problem, form = self.problem, self.problem.regularizer.form
        duals = [each[place] for each in self.balance.duals]
        face = Face.of(form, self.candidate.variables[place], self.strengths[place], duals, least=self.least)
        bend = face.bend
        if face.rows is not None:
            rows = compact_matrix(face.rows)
            bend = bend.plus_rows(rows, STIFF / ((rows * rows) @ (1 / problem.natural) + TINY))
        free = face.free
        return face, factor(curvature, form.places[free], bend.on(free), problem.natural[free], face.basis)

    def _estimated(self, place: int, curvature: Curvature, allowed: Array) -> Array:
        """This needs duals that are accurate against their limits, so that the zeros are not in doubt."""
        residual, forces = np.abs(self.balance.residual), self.forces
        held = (self.balance.curvatures == np.inf) | ((self.candidate.variables == 0) & (forces > 0))
        sure = (residual <= np.where(held, self.slack, max(self.slack, 1e-4)) * forces) | (~held & (forces == 0))
        if not (sure := sure.all(1)).any():
            return sure
        face, system = self._system(place, curvature)
        steps = residual / self.problem.natural
        steps[:, face.free] += np.abs(system.solve(self.balance.residual[:, face.free]))
        return sure & (MARGIN * steps <= allowed).all(1)

    def _computed(self, place: int, curvature: Curvature, allowed: Array) -> tuple[bool, Array | float]:
        """The step less its own rounding must be short, and after it the duals must be within their limits."""
        problem, form, objective = self.problem, self.problem.regularizer.form, self.problem.objective
        z, residual, scale = self.candidate.variables[place], self.balance.residual[place], problem.scale
        face, system = self._system(place, curvature)
        free, bend = face.free, face.bend
        noise = EPS * (scale * self.evaluation.slopes[place] + 4 * self.forces[place])
        reach = np.linalg.norm(self.sizes[place]) + objective.spread
        blur = 2 * EPS * reach * np.sqrt(objective.stiffness)
        # Discounting each entry's noise can also upset a cancellation, so the plain step is tried too.
        discounts = (noise[free], blur), (None, 0.0)
        if not any((np.abs(system.solve(residual[free], *d, null=1 / EPS)) <= allowed[free]).all() for d in discounts):
            return False, 0.0
        if len(free) == len(z) and face.basis is None and problem.regularizer.whole is None:
            return True, 0.0

        # Rounding in the predictions disturbs the duals too, unless the face absorbs it. A sample shows how much.
        shake = form.coefs(np.cos(np.arange(1.0, len(z) + 1) ** 2) * (EPS * reach / np.sqrt(len(z)) / scale))
        shaken, steps = form.lift(curvature.dot(shake)), np.zeros((2, len(z)))
        steps[:, free] = -system.solve(np.array([residual, shaken])[:, free], noise[free])
        changes = np.array([form.lift(curvature.dot(form.coefs(step))) + bend.dot(step) for step in steps])
        duals = None if self.candidate.duals is None else self.candidate.duals[place][None]
        gradient = self.gradients[place] + changes[0]
        after = balance(form, z[None], gradient[None], self.strengths[place][None], duals, self.least).residual[0]
        slack = self.slack * self.forces[place] + 16 * noise + 30 * scale * np.abs((shaken + changes[1]) / scale).max()
        if duals is not None:  # the step leaves these duals as they were, so they may be off by as much as it changes
            slack = 100 * slack + 2 * np.abs(changes[0]) * (np.abs(changes[0]) <= 1e-6 * self.forces[place])
        if face.rows is not None and len(free):  # the fixed rows' duals pass rounding from one variable to another
            slack[free] += 16 * scale[free] * (noise / scale)[free].max()
        untied = np.zeros(len(z), bool)
        untied[free] = True if face.basis is None and face.rows is None else duals is None
        return bool(((np.abs(after) <= slack) | untied).all()), curvature.bent(form.coefs(steps[0]))


def _judge_unread(
    problem: Problem, points: Points, candidate: Candidate, evaluation: Evaluation, values: Array, tol: float
) -> tuple[Array, Array, Array]:
    """The residuals, verdicts and `polished` of candidates that come with a KKT residual and no known face."""
    objective, residuals, coefs = problem.objective, candidate.kkt, candidate.variables
    if candidate.subgradients is not None:
        residuals = np.maximum(
            residuals, objective.residuals(evaluation.gradients + candidate.subgradients, evaluation)
        )
    passed, polished = residuals <= tol, np.array(candidate.snapped)
    if candidate.values is not None:
        return residuals, passed, polished
    costs = np.abs(np.vecdot(values, points.strengths(candidate.multipliers)))
    for place in np.flatnonzero(passed & coefs.any(1)).tolist():
        kkt, sizes = max(candidate.kkt[place], EPS), np.abs(coefs[place] * objective.scale)
        if kkt > EXACT_KKT:  # a zero or a tie that the method did not know of shows as a gap no wider than the error
            gaps = np.append(np.diff(np.sort(np.abs(coefs[place]))) / np.abs(coefs[place]).max(), sizes / sizes.max())
            polished[place] &= not ((gaps > 0) & (gaps < max(100 * kkt, CONE_TOL) ** 0.8)).any()
        unit = abs(evaluation.values[place]) if candidate.units is None else candidate.units[place]
        fall = kkt * max(sizes.max() / objective.spread, 1.0) * unit
        passed[place] = _is_placed(problem.whole or problem, kkt, fall, costs[place], tol)
        if kkt > EXACT_KKT and not problem.regularizer.form.unread:  # an engine with a face can do better
            # A faint column's coefficient may be large, and its error with it.
            error = kkt * sizes.max() / objective.scale[coefs[place] != 0].min()
            if objective.is_quadratic and (singular := (problem.whole or problem).singular_values) is not None:
                error /= singular.min(initial=1.0) ** 2  # the least curvature
            passed[place] &= error <= 100 * tol * np.abs(coefs[place]).max()
    return residuals, passed, polished


def _is_placed(problem: Problem, kkt: float, fall: float, cost: float, tol: float) -> bool:
    """Whether a small residual means a small error. Along a thin direction of X a slight slope adds up to a `fall`.

    That is harmless if it is small beside the penalties' `cost`. Along a null direction nothing else places the fit.
    """
    if fall <= (1e6 if kkt <= EXACT_KKT else 1e3) * tol * cost or np.isfinite(problem.regularizer.box).all():
        return True
    rank = problem.rank()
    if cost > 0 and rank is not None and rank < problem.data.columns.count + problem.model.intercept:
        return False
    return kkt <= max(1e3 * tol * problem.least_singular_value, EXACT_KKT)
