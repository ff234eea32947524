"""`solve_path`: the entry to this package."""

from dataclasses import replace

import numpy as np

from cvxreg.forms.form import BUDGETS, MOVING
from cvxreg.results import Path
from cvxreg.solve import grid
from cvxreg.solve.problem import Problem
from cvxreg.solve.reach import fit_at, likely_short, lowest_lambda
from cvxreg.solve.records import Points, Solution
from cvxreg.solve.run import points_at, report, solve_in_order
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEFAULT_TOL, SAME


def solve_path(problem: Problem, points: Points, budget: int | None, solver: str, tol: float | None) -> Path:
    """The fit at each point. `budget` is the one that moves, or None if lambda does."""
    return _finish(problem, points, budget, *solve_in_order(problem, points, budget, solver, tol or DEFAULT_TOL))


def solve_automatic(problem: Problem, count: int, ratio: float | None, solver: str, tol: float | None) -> Path:
    """The path on `count` lambdas from the top of the grid, down to `ratio` of it or else until little is left to gain.

    The usual grid is mostly long enough, and its last fit shows that for nothing. Otherwise its end is tried first.
    """
    lams = grid.lambda_grid(problem, count, ratio)
    if ratio is None and count > 1:
        if solver == "auto" and not likely_short(problem):
            points = points_at(problem, lams)
            solution, routes = solve_in_order(problem, points, None, solver, tol or DEFAULT_TOL)
            lowest = lowest_lambda(problem, lams, solution.one(0), solution.one(count - 1))
            if lowest == lams[-1]:
                return _finish(problem, points, None, solution, routes)
        else:
            read = grid.reading(problem)
            lowest = lowest_lambda(read, lams, fit_at(read, lams[0]), fit_at(read, lams[-1]))
        lams = lams if lowest == lams[-1] else np.geomspace(lams[0], lowest, count)
    return solve_path(problem, points_at(problem, lams), None, solver, tol)


def _finish(problem: Problem, points: Points, budget: int | None, solution: Solution, routes: list[str]) -> Path:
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
    lams = grid.lambda_grid(penalized, 2, ratio)
    top, end = (fit_at(penalized, lam) for lam in lams)
    if ratio is None and (lowest := lowest_lambda(penalized, lams, top, end)) < lams[-1]:
        end = fit_at(penalized, lowest, lams[0])
    least, most = top.values[0, MOVING], end.values[0, MOVING]
    return np.linspace(0.0 if abs(least) <= SAME * abs(most) else least, most, count)
