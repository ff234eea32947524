"""A model's penalties and constraints, bound to the columns, with what they say they can do."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

import cvxpy as cp
import numpy as np

from cvxreg.cones.compile import Compiled, Declared, compile_function
from cvxreg.cones.program import Program
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.declare import box_of
from cvxreg.parts.penalties.base import Evaluator, Penalty
from cvxreg.parts.penalties.structure import Structure
from cvxreg.solve.records import Points
from cvxreg.support.arrays import Array, Shape

FIXED, MOVING, BUDGETS = 0, 1, 2


@dataclass(frozen=True)
class Regularizer:
    """Everything but the loss, as functions of theta: the coefficients times `units`."""

    shape: Shape
    terms: tuple[Penalty | None, ...]
    """The fixed penalty, the moving penalty, and each budget's penalty."""
    constraints: tuple[Constraint, ...]
    units: Array | None
    """One per flattened entry, or None for 1."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return prod(self.shape)

    @property
    def budget_count(self) -> int:
        """The number of budgets."""
        return len(self.terms) - BUDGETS

    @cached_property
    def structures(self) -> list[Structure] | None:
        """Each term's algebraic form, if all have one."""
        found = [Structure(self.size) if term is None else term.structure(self.shape) for term in self.terms]
        return None if None in found else [each for each in found if each is not None]

    @property
    def is_quadratic(self) -> bool:
        """Whether every term is known to be quadratic."""
        return self.structures is not None and all(form.is_quadratic for form in self.structures)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """The limits that the box constraints put on theta."""
        lower, upper = box_of(self.constraints, self.shape)
        return (lower, upper) if self.units is None else (lower * self.units, upper * self.units)

    def box_duals(self, duals: Array) -> tuple[Array, ...]:
        """Signed multipliers of `box`, in the user's units, each given to the first box whose limit it is."""
        left = duals if self.units is None else duals * self.units
        tightest, shares = box_of(self.constraints, self.shape), []
        for each in self.constraints:
            lower, upper = each.box(self.shape)
            shares.append(np.where(np.where(left > 0, upper == tightest[1], lower == tightest[0]), left, 0.0))
            left = left - shares[-1]
        return tuple(share.reshape(self.shape) for share in shares)

    @property
    def only_boxes(self) -> bool:
        """Whether every constraint other than a budget is a box."""
        return all(each.box is not None for each in self.constraints)

    @cached_property
    def evaluators(self) -> list[Evaluator]:
        """Each term's value as a function of theta."""
        # Where the terms were compiled, their expressions need not be built a second time.
        compiled = vars(self).get("_compiled_terms") if self.structures is None else None
        return [
            (lambda _: 0.0) if term is None else (compiled and compiled[place].evaluate) or term.evaluator(self.shape)
            for place, term in enumerate(self.terms)
        ]

    def values(self, coefs: Array) -> Array:
        """Each term's value at each flattened theta."""
        return np.array([[evaluate(coef.reshape(self.shape)) for evaluate in self.evaluators] for coef in coefs])

    def overspent(self, coefs: Array, points: Points) -> bool:
        """Whether any theta, once inside the bounds, exceeds a budget by more than rounding on the budget's scale."""
        for coef, ts in zip(coefs.clip(*self.box) if self.budget_count else (), points.budgets, strict=False):
            for evaluate, t in zip(self.evaluators[BUDGETS:], ts, strict=True):
                if t and evaluate(coef.reshape(self.shape)) > t + 1e-7 * abs(t):
                    return True
        return False

    def still_feasible(self, before: Array, after: Array) -> bool:
        """Whether a changed theta is known to meet the constraints as well as the earlier one did."""
        old, new = (
            [
                made
                for each in self.constraints
                for made in self._declare(each, cp.Constant(theta.reshape(self.shape)))[1]
            ]
            for theta in (before, after)
        )
        pairs = zip(old, new, strict=True)
        return all(not now.variables() and np.max(now.violation()) <= np.max(was.violation()) for was, now in pairs)

    @cached_property
    def _compiled_terms(self) -> list[Compiled | None]:
        return [None if term is None else compile_function(term.declare, self.shape) for term in self.terms]

    @cached_property
    def term_programs(self) -> list[Program]:
        """Each term as a cone program."""
        nothing = Program(self.size, np.zeros(self.size))
        return [nothing if each is None else each.program for each in self._compiled_terms]

    @cached_property
    def compiled_constraints(self) -> list[Compiled]:
        """Each constraint as a cone program."""
        return [compile_function(partial(self._declare, each), self.shape) for each in self.constraints]

    def _declare(self, constraint: Constraint, theta: cp.Expression) -> Declared:
        b = theta if self.units is None else cp.multiply(1 / self.units.reshape(self.shape), theta)
        return cp.Constant(0.0), constraint.declare(b)

    def held(self, points: Points) -> Array:
        """The entries that are known to stay bounded at all these points, whatever the loss does."""
        held = np.isfinite(self.box[0]) & np.isfinite(self.box[1])
        for place, term in enumerate(self.terms):
            if term is None or (place == MOVING and not points.lams.all()):
                continue
            held |= term.dual_norm is not None
            if (form := self.structures[place] if self.structures else term.structure(self.shape)) is not None:
                held |= form.l1 + form.l2 > 0
                held[form.groups.members[form.groups.spread(form.groups.weights) > 0]] = True
                held[form.latent.members] |= form.latent.weights.all()
        return held


def strengths_of(points: Points, multipliers: Array) -> Array:
    """The factor on each term of the Lagrangian."""
    strengths = np.ones((len(points), BUDGETS + multipliers.shape[1]))
    strengths[:, MOVING], strengths[:, BUDGETS:] = points.lams, multipliers
    return strengths
