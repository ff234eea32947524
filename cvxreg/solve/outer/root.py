"""The square root of a sum of squares, through least-squares fits.

The fit at lambda is that of squared loss at mu = lambda * (the residuals' size there), as in the scaled lasso (Sun and
Zhang, 2012). Below some lambda it interpolates, and is the limit of those fits as mu falls to 0.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.errors import SolverError
from cvxreg.forms.form import FIXED, MOVING
from cvxreg.parts.losses import SqrtLoss, SquaredLoss
from cvxreg.solve.certify import certify
from cvxreg.solve.outer.basis import Solve
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SAME

MOST_ROUNDS = 40
LADDER = 0.6 ** np.arange(1.0, 13.0)
"""How mu descends where no fit so far has a small enough lambda."""
LEAST_SHARE = 1e-9


class Root:
    """On one face the sum of squares is linear in mu squared, so a secant in those terms ends exactly."""

    def __init__(self, problem: Problem, solve: Solve, tol: float) -> None:
        self.problem, self.solve, self.tol = problem, solve, tol
        self.squares = replace(problem, objective=replace(problem.objective, loss=SquaredLoss()))
        self.route: tuple[str, ...] = ("scaled least squares",)
        self.mus, self.fits = np.zeros(0), list[Solution]()

    @staticmethod
    def pays(problem: Problem, points: Points) -> bool:
        """Whether the fit may interpolate, and lambda scales all that there is beside the loss."""
        regularizer, objective = problem.regularizer, problem.objective
        if not isinstance(objective.loss, SqrtLoss) or problem.moments.count > len(objective.column_scale) + 1:
            return False
        alone = not (regularizer.terms[FIXED] or regularizer.constraints or regularizer.budget_count)
        return alone and not regularizer.form.unread and regularizer.vanishes and bool(points.lams.all())

    def _add(self, mus: Array) -> None:
        """Solve at these too. All fits are kept in increasing order of mu."""
        mus, fits = np.setdiff1d(mus, self.mus)[::-1], self.fits
        if not len(mus) or not mus[-1] > LEAST_SHARE * self.mus.max(initial=0.0):
            raise Unsolved("The search for the residuals' size stalled")
        try:
            for solution, route in self.solve(self.squares, Points(mus, np.zeros((len(mus), 0)))):
                self.route = (self.route[0], route)
                fits += [replace(solution, variables=None, derivatives=None).one(i) for i in range(len(solution))]
        except SolverError as error:
            raise Unsolved(str(error)) from None
        self.mus, order = np.unique(np.append(self.mus, mus), return_index=True)
        self.fits = [fits[place] for place in order]

    def _limit(self, point: Points) -> Solution:
        """The line through the two lowest fits, at mu = 0. It must interpolate, and share the lowest's subgradient."""
        (low, high), objective = self.fits[:2], self.squares.objective
        coefs = low.coefs + self.mus[0] / (self.mus[1] - self.mus[0]) * (low.coefs - high.coefs)
        values, evaluation = (
            self.problem.regularizer.values(coefs),
            objective.evaluate(np.vstack([coefs, low.coefs]), low.intercepts),
        )
        rise = (values - low.values)[0, MOVING] + evaluation.gradients[1] @ (coefs - low.coefs)[0] / self.mus[0]
        misfit = np.sqrt(evaluation.values[0] / objective.unit)
        kkt = np.maximum(low.residuals, 100 * max(misfit, rise / values[0, MOVING]))
        candidate = Candidate(coefs, point.budgets, None, low.intercepts, kkt, snapped=[True], values=values)
        loss = Evaluation.of_values(self.problem.objective.loss.finish(evaluation.values[:1])[0])
        return replace(certify(self.problem, point, candidate, loss, None, self.tol), variables=None)

    def _aim(self, wanted: Array, squares: Array, reached: Array) -> Array:
        """The next mu for each lambda: by the secant through the two nearest fits, or else through those around it."""
        x, above = self.mus**2, np.searchsorted(reached, wanted).clip(1, len(reached) - 1)

        def secant(a: Array, b: Array) -> Array:
            slope = (squares[b] - squares[a]) / (x[b] - x[a])
            return np.sqrt((squares[a] - slope * x[a]) / (wanted**-2 - slope))

        around = secant(above - 1, above)
        near = secant(*np.abs(self.mus - around[:, None]).argsort(1)[:, :2].T)
        return np.where((near > self.mus[above - 1]) & (near < self.mus[above]), near, around)

    @np.errstate(divide="ignore", invalid="ignore")
    def _search(self, points: Points) -> list[Solution]:
        objective, wanted = self.squares.objective, points.lams / self.problem.objective.loss.factor
        null = np.sqrt(2 * objective.evaluate(np.zeros((1, objective.size)), objective.start).values[0])
        self._add(np.append(wanted, LADDER[0] * wanted[-1]) * null)
        for _ in range(MOST_ROUNDS):
            squares = 2 * np.array([fit.losses[0] for fit in self.fits])
            reached = self.mus / np.sqrt(squares)
            errors = np.abs(reached / wanted[:, None] - 1)
            unmet, below, limit = errors.min(1) > SAME, wanted < reached[0], None
            if (unmet & below).any() and (limit := self._limit(points[-1:])).passed[0]:
                unmet &= ~below
            if not unmet.any():
                fits = (self.fits[place] for place in errors.argmin(1))
                rooted = (replace(fit, losses=self.problem.objective.loss.finish(fit.losses)[0]) for fit in fits)
                return [
                    limit if limit and limit.passed[0] and low else fit for fit, low in zip(rooted, below, strict=True)
                ]
            lower = self.mus[0] * LADDER[: 4 if len(wanted) == 1 else None] if (unmet & below).any() else []
            self._add(np.append(self._aim(wanted[unmet & ~below], squares, reached), lower))
        raise Unsolved("The search for the residuals' size did not settle")

    def follow(self, points: Points) -> Iterator[Solution]:
        """Solutions in order."""
        yield Solution.join(self._search(points))
