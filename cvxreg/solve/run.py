"""From a model, its data and the points wanted to a `Path`."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.results import Path
from cvxreg.solve import grid
from cvxreg.solve.inner.closed_form import minimum_norm
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import BUDGETS, FIXED, MOVING
from cvxreg.solve.routes import solve_points
from cvxreg.support.arrays import Array
from cvxreg.support.progress import Progress


def solve_path(problem: Problem, points: Points, budget: int | None, solver: str, tol: float | None) -> Path:
    """Solve from the most regularized point to the least, and report in the order asked for."""
    key = -points.lams if budget is None else points.budgets[:, budget]
    if len(key) == 1 or (key[1:] > key[:-1]).all():
        found, routes = _solve_in_order(problem, points, solver, tol)
    else:
        _, first, back = np.unique(key, return_index=True, return_inverse=True)
        found, routes = _solve_in_order(problem, points[first], solver, tol)
        found, routes = found[back], [routes[place] for place in back]
    return report(problem, points, budget, found, routes)


def _solve_in_order(problem: Problem, points: Points, solver: str, tol: float | None) -> tuple[Found, list[str]]:
    parts, routes = [], []
    stages = [(problem, points)]
    if points.lams[-1] == 0 and _vanishes_at_zero(problem):
        terms = list(problem.regularizer.terms)
        terms[MOVING] = None
        unpenalized = replace(problem, regularizer=replace(problem.regularizer, terms=tuple(terms)))
        stages = [(problem, points[points.lams > 0]), (unpenalized, points[points.lams == 0])]
    with Progress(len(points), "path") as progress:
        for stage, some in stages:
            for found, route in solve_points(stage, some, solver, tol) if len(some) else ():
                if solver != "auto" or found.errors.any():
                    _shorten(stage, found)
                if found.values is None or stage is not problem:
                    _zero_constant_columns(problem, found)
                    found.values = problem.regularizer.values(found.coefs)
                found.gaps = np.full(len(found), np.nan) if found.gaps is None else found.gaps
                found.subgradients = found.variables = found.slopes = None
                parts.append(found)
                routes += [route] * len(found)
                progress.advance(len(found))
    return Found.join(parts), routes


def _vanishes_at_zero(problem: Problem) -> bool:
    """Whether lambda = 0 removes the penalty altogether. One that brings constraints may limit the coefficients."""
    moving = problem.regularizer.terms[MOVING]
    return moving is not None and (moving.nonnegative or not moving.declare(cp.Variable(problem.regularizer.shape))[1])


def _shorten(problem: Problem, found: Found) -> None:
    """Least squares on dependent columns has the solution of minimum norm, whichever one a solver found."""
    regularizer, objective = problem.regularizer, problem.objective
    if not objective.loss.is_squares or any(regularizer.terms) or regularizer.constraints:
        return
    p, width = len(objective.column_scale), objective.predictor.width
    if problem.root is not None and problem.rank() != p + problem.model.intercept:
        units = None if regularizer.units is None else regularizer.units[::width]
        for output in (each for coef in found.coefs for each in coef.reshape(p, width).T):
            output[:] = minimum_norm(problem.root, output, np.zeros(p), units)


def _zero_constant_columns(problem: Problem, found: Found) -> None:
    """A column that the loss cannot see gets 0, wherever that is as good as what the solver left there."""
    regularizer, predictor = problem.regularizer, problem.objective.predictor
    if predictor.gain.all():
        return
    idle = np.repeat(predictor.gain == 0, predictor.width)
    zeroed = np.where(idle, np.clip(0.0, *regularizer.box), found.coefs)
    if (zeroed != found.coefs).any():
        before, after = regularizer.values(found.coefs), regularizer.values(zeroed)
        harmless = np.all(after <= before + 1e-12 * np.abs(before), axis=1, keepdims=True)
        harmless &= np.array([[regularizer.still_feasible(*pair)] for pair in zip(found.coefs, zeroed, strict=True)])
        found.coefs = np.where(harmless, zeroed, found.coefs)


def _least_multipliers(problem: Problem, points: Points, found: Found) -> Array:
    """A budget of 0 matches every lambda from lambda_max up. Report that least one, or infinity if there is none."""
    multipliers = found.multipliers
    for place, which in zip(*np.nonzero(points.budgets == 0), strict=True):
        if multipliers[place, which] > 0:
            model = problem.model.with_budgets(points.budgets[place]).replace(lam=points.lams[place])
            penalized = problem.with_model(model.as_penalized(1.0, which))
            top = grid.top_of_grid(penalized)
            if problem.regularizer.terms[BUDGETS + which].nonnegative or grid.probe(penalized, top.lam).spent >= 0:
                multipliers[place, which] = top.lam if top.exact else np.inf
    return multipliers


def report(problem: Problem, points: Points, budget: int | None, found: Found, routes: list[str]) -> Path:
    """Checked solutions as a `Path` in the user's units."""
    model, values = problem.model, found.values
    multipliers = _least_multipliers(problem, points, found) if model.budgets else found.multipliers
    coefs = problem.user_coefs(found.coefs)
    others = len(model.constraints) - len(model.budgets)
    duals: Any = [each[:others] for each in found.duals] if others else [()] * len(points)
    unpenalized = not problem.regularizer.terms[FIXED] and (model.penalty is None or not points.lams.all())
    return Path(
        model=model,
        context=problem.context,
        budget=budget,
        strengths=points.lams,
        budgets=points.budgets,
        coefs=coefs,
        intercepts=problem.user_intercepts(coefs, found.intercepts),
        objectives=found.losses + values[:, FIXED] + points.lams * values[:, MOVING],
        loss_values=found.losses,
        penalty_values=values[:, MOVING],
        budget_values=values[:, BUDGETS:],
        multipliers=multipliers,
        duals=duals,
        residuals=found.residuals,
        gaps=found.gaps,
        routes=routes,
        polished=found.polished,
        rank=problem.rank() if unpenalized and not model.budgets else None,
    )


def budget_grid(problem: Problem, budget: int, count: int, ratio: float | None) -> Array:
    """Evenly spaced budgets, between the penalty's values at the two ends of the grid over lambda."""
    penalized = problem.with_model(problem.model.as_penalized(1.0, budget))
    least, most = (grid.probe(penalized, lam).spent for lam in grid.lambda_grid(penalized, 2, ratio))
    return np.linspace(least, most, count)
