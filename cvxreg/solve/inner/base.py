"""What the outer loop asks of an inner solver."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import QuadraticModel
from cvxreg.solve.objective import Evaluation, Objective
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import BUDGETS, Regularizer, strengths_of
from cvxreg.support.arrays import Array

OVERWHELMING = 1e100
"""A strength at which a penalty holds at 0 all that it can."""


class Incapable(Exception):
    """An inner solver cannot take these parts. The message names what they lack."""


class Inner(ABC):
    """Minimises a quadratic plus the regularizer. An instance serves one solve, and keeps its own warm start."""

    name: str
    cheap = True
    """Whether one solve costs less than forming a Hessian, so that a stale Hessian is worth keeping."""
    selects = False
    """Whether it can work on a subset of the coefficients, and that is likely to pay."""

    exact = False
    """Whether it ends in finitely many steps, so that more accuracy costs nothing."""

    def __init__(self, regularizer: Regularizer) -> None:
        self.regularizer = regularizer

    def most_columns(self, objective: Objective) -> int:
        """On how many columns at once it is the right choice."""
        return len(objective.column_scale)

    def accuracy(self, if_free: float, needed: float) -> float:
        """The accuracy to ask of it."""
        return min(max(if_free, 1e-15), 1e-12) if self.exact else needed

    @abstractmethod
    def solve(self, model: QuadraticModel, points: Points) -> Found:
        """The minimiser at each point. Raises `Unsolved` if it gives up."""

    @abstractmethod
    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        """What is left of the loss's gradient once the regularizer has pushed back. It is 0 at the optimum."""

    def test(self, found: Found, evaluation: Evaluation, points: Points, objective: Objective) -> Array:
        """The imbalance of a solution that was found on a subset of the coefficients."""
        return self.imbalance(found, evaluation, points)

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        """A solver with all other coefficients at 0. The entries of `previous` come first, and it gives the start."""
        raise NotImplementedError

    def companions(self, features: Array, width: int) -> Array:
        """These columns, with those that should enter a working set together with them."""
        return features

    def embed(self, found: Found, smaller: Self, entries: Array) -> Found:
        """A restricted solver's solutions as full-length ones."""
        coefs = np.zeros((len(found), self.regularizer.size))
        coefs[:, entries] = found.coefs
        return replace(found, coefs=coefs, subgradients=None, variables=None, duals=None)

    def dual_norms(self, gradients: Array) -> Array | None:
        """The dual norm of each gradient, if the regularizer is one norm that lambda scales."""
        return None


class Penalized(Inner):
    """A solver of the penalized form. It meets one budget by searching for the multiplier, with warm starts."""

    def __init__(self, regularizer: Regularizer) -> None:
        if regularizer.budget_count > 1:
            raise Incapable("at most one budget")
        super().__init__(regularizer)
        self.multiplier = 0.0

    @abstractmethod
    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        """The solver's variables at the minimum, for each row of strengths on the regularizer's terms."""

    def spent(self, variables: Array) -> float:
        """The value of the budget's penalty."""
        return self.regularizer.evaluators[BUDGETS](variables.reshape(self.regularizer.shape))

    def describe(self, variables: Array, multipliers: Array, errors: Array) -> Found:
        """The variables as solutions."""
        return Found(variables, multipliers, errors, np.ones(len(errors), bool))

    def solve(self, model: QuadraticModel, points: Points) -> Found:
        count = len(points)
        if not self.regularizer.budget_count:
            none = points.budgets
            if not np.isfinite(variables := self.minimize(model, strengths_of(points, none))).all():
                raise Unsolved(f"The {self.name} overflowed")
            return self.describe(variables, none, np.zeros(count))
        met = [self._meet_budget(model, points.one(place)) for place in range(count)]
        variables, multipliers, errors = map(np.array, zip(*met, strict=True))
        return self.describe(variables, multipliers[:, None], errors)

    def first_guess(self, model: QuadraticModel) -> float:
        """A multiplier of the right size: what a gradient step gains in loss for each unit of budget."""
        gradient = model.gradient_at(np.zeros(len(model.centre)))
        step = gradient / model.scale**2 * (model.spread / model.slope)
        spent = self.spent(-step)
        return float(gradient @ step / spent) if spent > 0 else 1.0

    def _meet_budget(self, model: QuadraticModel, point: Points) -> tuple[Array, float, float]:
        """The variables, the multiplier and the budget's relative error. Spending falls as the multiplier rises."""
        from scipy.optimize import brentq  # slow to import

        t, strengths = float(point.budgets[0, 0]), strengths_of(point, point.budgets)
        tried: dict[float, tuple[Array, float]] = {}
        close = max(1e-13, 0.1 * model.accuracy)

        def excess(multiplier: float) -> float:
            if multiplier not in tried:
                strengths[0, BUDGETS] = multiplier
                variables = self.minimize(model, strengths)[0]
                over = (self.spent(variables) - t) / (abs(t) or 1.0)
                if not np.isfinite(over):
                    raise Unsolved("The search for the budget's multiplier overflowed")
                tried[multiplier] = variables, over
            return 0.0 if abs(tried[multiplier][1]) <= close else tried[multiplier][1]

        if t == 0:
            over = excess(OVERWHELMING)
            return tried[OVERWHELMING][0], OVERWHELMING, np.inf if over else 0.0
        here, factor = self.multiplier or self.first_guess(model) or 1.0, 1.25 if self.multiplier else 2.5
        rising = excess(here) > 0
        for attempt in range(24):
            if not rising and attempt in (5, 23) and excess(0.0) <= 0:
                self.multiplier = 0.0
                return tried[0.0][0], 0.0, max(tried[0.0][1], 0.0)
            before, here = here, here * factor if rising else here / factor
            if excess(before) * excess(here) <= 0:
                self.multiplier = brentq(excess, before, here, xtol=1e-300, rtol=1e-14, disp=False)
                return tried[self.multiplier][0], self.multiplier, abs(tried[self.multiplier][1])
            factor = min(factor**1.5, 30.0)
        raise Unsolved("No multiplier meets the budget")
