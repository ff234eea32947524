"""`solve_path`: the entry to this package."""

from dataclasses import replace

import numpy as np

from cvxreg.forms.form import BUDGETS
from cvxreg.results import Path
from cvxreg.solve import grid
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points
from cvxreg.solve.run import report, solve_in_order
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEFAULT_TOL


def solve_path(problem: Problem, points: Points, budget: int | None, solver: str, tol: float | None) -> Path:
    """The fit at each point. `budget` is the one that moves, or None if lambda does."""
    solution, routes = solve_in_order(problem, points, budget, solver, tol or DEFAULT_TOL)
    if problem.model.budgets and not points.budgets.all():
        solution = replace(solution, multipliers=_least_multipliers(problem, points, solution.multipliers.copy()))
    return report(problem, points, budget, solution, routes)


def _least_multipliers(problem: Problem, points: Points, multipliers: Array) -> Array:
    """A budget of 0 matches every lambda from lambda_max up. Report that least one, or infinity if there is none."""
    for place, which in zip(*np.nonzero(points.budgets == 0), strict=True):
        if multipliers[place, which] > 0:
            model = problem.model.with_budgets(points.budgets[place]).replace(lam=points.lams[place])
            penalized = grid.reading(problem).with_model(model.as_penalized(1.0, which))
            top, term = grid.top_of_grid(penalized), problem.regularizer.terms[BUDGETS + which]
            if (term and term.nonnegative) or grid.probe(penalized, top.lam).spent >= 0:
                multipliers[place, which] = top.lam if top.exact else np.inf
    return multipliers


def budget_grid(problem: Problem, budget: int, count: int, ratio: float | None) -> Array:
    """Evenly spaced budgets, between the penalty's values at the two ends of the grid over lambda."""
    penalized = grid.reading(problem).with_model(problem.model.as_penalized(1.0, budget))
    least, most = (grid.probe(penalized, lam).spent for lam in grid.lambda_grid(penalized, 2, ratio))
    return np.linspace(least, most, count)
