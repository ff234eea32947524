"""A budget on the loss as a constraint of one cone program, whose dual is the budget's multiplier."""

from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.cones.program import at_most
from cvxreg.forms.loss import SMOOTH
from cvxreg.solve.certify import certify
from cvxreg.solve.grid import first_guess
from cvxreg.solve.loss_budget.search import Matched, per_unit_penalty
from cvxreg.solve.outer.screening.ordering import with_cut_duals
from cvxreg.solve.outer.whole import Whole
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Evaluation
from cvxreg.solve.run import points_at, route_name
from cvxreg.support.tolerances import TINY


def ends_in_equations(problem: Problem) -> bool:
    """Whether a budget of 0 holds every residual at 0, which the penalized fits reach only in the limit."""
    objective = problem.objective
    return objective.kind == SMOOTH and objective.loss.of_residual and objective.loss.is_built_in


class Bounded(Whole):
    """Minimises the regularizer over the fits whose loss is within a budget."""

    def within(self, budget: float) -> Matched:
        """The fit, with its duals on the scale at which the penalty has the strength 1. Raises `Unsolved`."""
        problem, objective, (loss, sizes, _) = self.problem, self.objective, self.loss_program
        # At this strength the penalty has the size of the loss, which is the unit that the program is scaled to.
        point = points_at(problem, np.array([first_guess(problem)]))
        if self.engine.solver is not None:
            self._require_capable(self.engine.solver, point)
        program = at_most(loss, budget)
        candidate, self.last = self.engine.solve_with(program, sizes, objective.unit, point, self.last)
        candidate = with_cut_duals(self.orderings, self.cuts, candidate, self.last.y)
        candidate = replace(candidate, intercepts=self._intercepts(self.last.x)[None])
        (spent,) = values = objective.values(candidate.variables, candidate.intercepts)
        found = self.require(certify(problem, point, candidate, Evaluation.of_values(values), None, self.tol))
        # A smooth loss near 0 is the square of residuals that are accurate to the tolerance.
        size = np.sqrt(abs(spent) * objective.unit) if objective.kind == SMOOTH else objective.unit
        if not spent - budget <= 10 * self.engine.tol * (abs(budget) + size):
            raise Unsolved(f"The {self.engine.name} exceeded the budget by {spent - budget:.1e}")
        strength, dual = float(point.lams[0]), float(self.last.y[program.m - 1])
        if budget == 0 and ends_in_equations(problem):
            # Equations then hold the residuals. Along the penalized path, their duals are the residuals over lambda.
            with np.errstate(divide="ignore"):
                lam = strength * np.sqrt(max(2 * spent, TINY)) / np.linalg.norm(self.last.y[loss.m : program.m - 1])
        else:
            # An interior point leaves both the dual and the slack positive. The one that is relatively larger is real.
            lam = strength / dual if dual * objective.unit > max(budget - spent, 0.0) else np.inf
        return Matched(lam, per_unit_penalty(found, strength), route_name(problem, self))
