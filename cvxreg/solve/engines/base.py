"""What the outer methods ask of an engine."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from math import exp, log
from typing import NamedTuple, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Blocks
from cvxreg.forms.form import BUDGETS, MOVING
from cvxreg.forms.maps import Selection
from cvxreg.forms.optimality import balance
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution, objects
from cvxreg.support.arrays import Array, extrapolate

OVERWHELMING = 1e100
"""A strength at which a penalty holds at 0 all that it can."""


class Trail(NamedTuple):
    """The last minima of one quadratic at falling strengths, from which the next start is extrapolated."""

    strengths: tuple[float, ...] = ()
    minima: tuple[Array, ...] = ()

    def after(self, strengths: Array, minimum: Array) -> "Trail":
        """With one more."""
        where = float(strengths[MOVING:].sum())
        kept = [place for place, each in enumerate(self.strengths) if each > where][-2:]
        return Trail((*(self.strengths[k] for k in kept), where), (*(self.minima[k] for k in kept), minimum))

    def grown(self, start: Array) -> "Trail":
        """In more variables, of which the new ones stay at their start."""
        return self._replace(minima=tuple(np.append(x, start[len(x) :]) for x in self.minima))

    def guess(self, strengths: Array) -> Array | None:
        """The minimum at these strengths, if they follow on."""
        return extrapolate(self.strengths, self.minima, strengths[MOVING:].sum())


class Engine(ABC):
    """Minimises a quadratic model of the loss plus the regularizer. An instance keeps its warm start."""

    name: str
    cheap = True
    """Whether one solve costs less than forming a Hessian, so that a stale Hessian is worth keeping."""
    exact = False
    """Whether it ends in finitely many steps, so that more accuracy costs nothing."""
    by_prox = False
    """Whether its zeros and ties come from a prox, and so are exact at any strength."""
    can_be_careful = False
    """Whether it reaches the accuracy of QR on a `careful` model."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.form = problem, problem.regularizer.form
        self.x = self.form.resting

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        """What it needs and this problem lacks, if anything."""
        return None

    @classmethod
    def most_columns(cls, problem: Problem) -> int:
        """On how many columns at once it is the right choice."""
        return len(problem.objective.column_scale)

    @classmethod
    def selects(cls, problem: Problem) -> bool:
        """Whether most coefficients may be held at a kink, so that a working set is likely to pay."""
        form = problem.regularizer.form
        table = form.entrywise.at(np.ones(len(form.constants)))
        blocks = (t for t in form.others if isinstance(t.atom, Blocks) and (t.atom.selects or len(t.atom.sizes) > 1))
        return bool(table.jumps.any() or table.is_bounded) or any(isinstance(t.map, Selection) for t in blocks)

    @abstractmethod
    def solve(self, model: QuadraticModel, points: Points) -> Candidate:
        """The minimiser at each point. Raises `Unsolved` if it gives up."""

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        """The engine for a working set. The variables of `previous` come first, and it gives the start."""
        smaller = copy.copy(self)
        smaller.problem, smaller.form = problem, problem.regularizer.form
        return smaller

    def restart(self, solution: Solution) -> None:  # noqa: B027
        """Take this solution as the next start, if the engine has one."""

    def companions(self, width: int) -> Array:
        """Columns that should enter a working set with any others."""
        return np.zeros(0, np.intp)

    def excess(self, z: Array, evaluation: Evaluation, strengths: Array) -> Array:
        """How much of each coefficient's gradient the form leaves over at one point. It only steers a working set."""
        form = self.form
        return form.coefs(np.abs(balance(form, z[None], form.lift(evaluation.gradients), strengths).residual))

    def outside(
        self, part: Solution, smaller: Self, held: Array, evaluation: Evaluation, points: Points
    ) -> tuple[Solution, Array]:
        """A working set's solutions as whole ones, with the constraints' duals; and each column's KKT residual."""
        z, form, regularizer = np.tile(held, (len(part), 1)), self.form, self.problem.regularizer
        z[:, smaller.problem.regularizer.variables] = part.variables
        self.x = z[-1]
        strengths, duals = points.strengths(part.multipliers), None
        found = balance(form, z, form.lift(evaluation.gradients), strengths)
        if self.problem.shows_duals:
            each = zip(z, strengths, found.entry_duals, *found.duals, strict=True)
            duals = objects([regularizer.duals_of_form(a, b, c, rest) for a, b, c, *rest in each])
        return replace(part, coefs=form.coefs(z), variables=z, constraint_duals=duals), form.coefs(
            np.abs(found.residual)
        )


class Penalized(Engine):
    """An engine for the penalized form. It meets one budget by searching for the multiplier, with warm starts."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.multiplier = self.rate = 0.0
        """The last budget's multiplier, and how fast the relative excess fell with its logarithm."""

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if unread := problem.regularizer.form.unread:
            return f"parts that can be read, unlike {unread[0]}"
        return "at most one budget" if problem.regularizer.budget_count > 1 else None

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        whole = self.x.copy()
        if previous is not None:
            whole[previous.problem.regularizer.variables], smaller.multiplier = previous.x, previous.multiplier
            smaller.rate = previous.rate
        smaller.x = whole[problem.regularizer.variables]
        return smaller

    def restart(self, solution: Solution) -> None:
        self.x = solution.variables[0].copy()

    @abstractmethod
    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        """For each row of strengths, the variables at the minimum, followed by any duals of `Form.others`."""

    def spent(self, variables: Array) -> float:
        """The value of the budget's penalty."""
        return float(self.form.values(variables[None, : self.form.width])[0, BUDGETS])

    def solve(self, model: QuadraticModel, points: Points) -> Candidate:
        if self.problem.regularizer.budget_count:
            found, multipliers = map(
                np.array, zip(*(self._meet_budget(model, points.one(i)) for i in range(len(points))), strict=True)
            )
        else:
            found, multipliers = self.minimize(model, points.strengths(points.budgets)), points.budgets
        width = self.form.width
        if found.shape[1] == width:
            return Candidate(found, multipliers)
        return Candidate(np.ascontiguousarray(found[:, :width]), multipliers, found[:, width:])

    def first_guess(self, model: QuadraticModel) -> float:
        """A multiplier of the right size: what a gradient step gains in loss for each unit of budget."""
        gradient = self.form.lift(model.gradient_at(np.zeros(len(model.centre))))
        step = gradient / self.problem.natural
        with np.errstate(all="ignore"):
            spent = self.spent(-step)
        return float(gradient @ step / spent) if 0 < spent < np.inf else 1.0

    def _meet_budget(self, model: QuadraticModel, point: Points) -> tuple[Array, list[float]]:
        """What `minimize` gives at the multiplier that spends the budget, and that multiplier."""
        from scipy.optimize import brentq  # slow to import

        t, strengths = float(point.budgets[0, 0]), point.strengths(point.budgets)
        tried: dict[float, tuple[Array, float]] = {}
        close = model.budget_accuracy

        def excess(multiplier: float) -> float:
            if multiplier not in tried:
                strengths[0, BUDGETS] = multiplier
                found = self.minimize(model, strengths)[0]
                if not np.isfinite(over := (self.spent(found) - t) / (abs(t) or 1.0)):
                    raise Unsolved("The search for the budget's multiplier overflowed")
                tried[multiplier] = found, over
            return 0.0 if abs(tried[multiplier][1]) <= close else tried[multiplier][1]

        if t == 0:
            reaches_zero = self.exact or self.by_prox or self.form.is_separable
            if not reaches_zero or excess(OVERWHELMING) or tried[OVERWHELMING][1]:
                raise Unsolved("No multiplier meets a budget of 0")
            return tried[OVERWHELMING][0], [OVERWHELMING]
        here, factor = self.multiplier or self.first_guess(model) or 1.0, 1.25 if self.multiplier else 2.5
        rising = excess(here) > 0
        for attempt in range(24):
            if not rising and attempt in (5, 23) and excess(0.0) <= 0:
                self.multiplier = 0.0
                return tried[0.0][0], [0.0]
            if excess(before := here):
                # A secant step, or one that grows until the root is bracketed.
                stride = min(abs(excess(here)) / self.rate, log(30.0)) if self.rate and attempt < 4 else log(factor)
                here, factor = here * exp(stride if rising else -stride), min(factor**1.5, 30.0)
                if excess(here) != excess(before):
                    self.rate = max((tried[before][1] - tried[here][1]) / log(here / before), 0.0)
            if excess(before) * excess(here) <= 0:
                self.multiplier = brentq(excess, before, here, xtol=1e-300, rtol=1e-14, disp=False)
                return tried[self.multiplier][0], [self.multiplier]
        raise Unsolved("No multiplier meets the budget")
