"""Meet budgets on a smooth loss by the penalized fits that spend them. The loss rises with lambda."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cvxreg.errors import InfeasibleError, SolverError, UnboundedError
from cvxreg.parts.losses import Loss
from cvxreg.solve.grid import first_guess, from_gradient
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Solution, objects
from cvxreg.solve.run import points_at, solve_in_order
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import ROUNDING

STRIDE, MOST_STRIDES, MOST_ROUNDS = 4.0, 30, 60
SHARPER = 100
"""The fits are this much more accurate than the match, so that their errors do not mislead the search."""


class Matched(NamedTuple):
    """A fit with the lambda at which it solves the penalized form, which is infinite if the budget is slack."""

    lam: float
    found: Solution
    route: str

    @property
    def loss(self) -> float:
        """The value of its loss."""
        return float(self.found.losses[0])


def per_unit_penalty(found: Solution, strength: float) -> Solution:
    """A solution with its multipliers and duals as they are when the penalty has the strength 1."""
    duals = None if found.constraint_duals is None else objects([_over(found.constraint_duals[0], strength)])
    return replace(found, multipliers=found.multipliers / strength, constraint_duals=duals)


def _over(duals: Any, strength: float) -> Any:
    return type(duals)(_over(each, strength) for each in duals) if isinstance(duals, list | tuple) else duals / strength


class BelowLeastLoss(InfeasibleError):
    """A budget is less than the loss can be. `least` is the tightest that can be met."""

    least: float

    @classmethod
    def of(cls, loss: Loss, budget: float, least: float) -> Self:
        """The error with its message."""
        error = cls(
            f"No coefficients satisfy {loss!r} <= {budget:g}: on these data that loss is at least {least:.10g}. "
            "Use a larger budget."
        )
        error.least = least
        return error


@dataclass
class Search:
    """Fits of the penalized problem, which all budgets share. Each round solves the next guesses as one path."""

    problem: Problem
    solver: str
    tol: float
    tried: dict[float, Matched] = field(default_factory=dict)

    def solve(self, lams: Array) -> list[Matched]:
        """The fits at these lambdas."""
        points = points_at(self.problem, lams)
        solution, routes = solve_in_order(self.problem, points, None, self.solver, self.tol / SHARPER)
        found = [Matched(lam, solution.one(place), routes[place]) for place, lam in enumerate(lams.tolist())]
        self.tried |= {each.lam: each for each in found if each.lam}
        return found

    def rounding(self, fit: Matched) -> float:
        """The error of a fit's loss."""
        return ROUNDING * (abs(fit.loss) + fit.found.slopes[0] * self.problem.objective.spread)

    def meets(self, fit: Matched, budget: float) -> bool:
        """Whether the fit spends the budget, on the budget's own scale."""
        return abs(fit.loss - budget) <= self.tol * abs(budget) + self.rounding(fit)

    def require_attainable(self, budget: float) -> bool:
        """Raise if the unpenalized fit exceeds the budget. Otherwise, whether it spends all of it."""
        loss = self.problem.model.loss
        try:
            (fit,) = self.solve(np.zeros(1))
        except UnboundedError:
            if budget <= 0 and loss.classifies:
                raise InfeasibleError(
                    f"{loss!r} only approaches 0 on separated classes. Use a positive budget."
                ) from None
            return False
        if fit.loss > budget + ROUNDING**2 * self.problem.objective.unit and not self.meets(fit, budget):
            raise BelowLeastLoss.of(loss, budget, fit.loss)
        return self.meets(fit, budget)

    def match(self, budgets: Array) -> Iterator[tuple[float, Matched]]:
        """The budgets that a fit is found to spend, each with that fit. A jump in the loss leaves some out."""
        self._bracket(float(budgets.min()), float(budgets.max()))
        misses = {budget: [np.inf, np.inf] for budget in budgets.tolist()}
        for _ in range(MOST_ROUNDS):
            fits, guesses = [self.tried[lam] for lam in sorted(self.tried)], []
            lams, losses = np.array([(fit.lam, fit.loss) for fit in fits]).T
            for budget, history in list(misses.items()):
                best = fits[int(np.abs(losses - budget).argmin())]
                history.append(abs(best.loss - budget))
                guess = _next_lambda(lams, losses, budget, bisect=history[-1] > history[-3] / 2)
                # Near its least value the loss hardly moves, so lambda must have settled as well.
                settled = not abs(guess - best.lam) > self.tol * best.lam or history[-1] > history[-3] / 2
                if self.meets(best, budget) and (settled or history[-1] <= self.rounding(best)):
                    yield (
                        budget,
                        Matched(best.lam, per_unit_penalty(best.found, best.lam), f"lambda search > {best.route}"),
                    )
                elif np.isfinite(guess) and guess not in self.tried:
                    guesses.append(guess)
                    continue
                del misses[budget]
            if not guesses:
                return
            self.solve(np.array(guesses))

    def _bracket(self, least: float, most: float) -> None:
        """Stride away from lambda_max, or a guess at it, until the losses span the budgets, or stop moving."""
        start = (top := from_gradient(self.problem)) or first_guess(self.problem)
        high = low = self.solve(np.array([start]))[0]
        for _ in range(0 if top else MOST_STRIDES):
            if high.loss >= most or self.meets(high, most):
                break
            below, (high,) = high, self.solve(np.array([high.lam * STRIDE**2]))
            if high.loss - below.loss <= self.rounding(high):
                break
        checked = False
        for _ in range(MOST_STRIDES):
            if low.loss <= least + self.rounding(low):
                return
            above, (low,) = low, self.solve(np.array([low.lam / STRIDE]))
            if not checked and above.loss - low.loss < (low.loss - least) / STRIDE and low.lam < start / STRIDE**3:
                self.require_attainable(least)
                checked = True
            if checked and self.meets(low, least) and above.loss - low.loss <= self.rounding(low):
                return
        raise SolverError(f"No lambda brings the loss down to {least:g}")


def _next_lambda(lams: Array, losses: Array, budget: float, bisect: bool) -> float:
    """A guess between the neighbouring fits on either side of the budget, or NaN if there are none.

    Between a lasso's knots, squared loss is linear in lambda^2. So the secant through the two nearest fits is taken in
    that, and is exact once they lie on the right piece.
    """
    above = int((losses >= budget).argmax())
    if not above:
        return np.nan
    low, high = lams[above - 1 : above + 1]
    one, other = np.argsort(np.abs(losses - budget))[:2]
    for a, b in () if bisect else ((one, other), (above - 1, above)):
        with np.errstate(all="ignore"):
            share = (budget - losses[a]) / (losses[b] - losses[a])
            guess = lams[a] * np.sqrt(1 + share * ((lams[b] / lams[a]) ** 2 - 1))
        if low <= guess <= high:
            return float(guess)
    return float(low * np.sqrt(high / low))
