"""From a problem and the points wanted to a `Path`: try the routes in order, and report in the user's units."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.form import FIXED, MOVING
from cvxreg.parts.declare import box_of
from cvxreg.results import Path
from cvxreg.solve import diagnose
from cvxreg.solve.losses import median_residuals
from cvxreg.solve.named import named_along, named_in
from cvxreg.solve.plan import Route, plan
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points, Solution
from cvxreg.support.arrays import Array
from cvxreg.support.memory import TooLarge
from cvxreg.support.progress import Progress

LONG_FIT = 1e6
"""From this many rows times coefficients on, one fit may take seconds."""


def points_at(problem: Problem, lams: Array) -> Points:
    """These lambdas, with the model's own budgets."""
    return Points(lams, np.array([[budget.t for budget in problem.model.budgets]]).repeat(len(lams), axis=0))


def routes_for(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[Route]:
    """The planned routes."""
    return plan(problem, points, solver, tol, partial(solve_points, solver=solver, tol=tol))


def route_name(problem: Problem, route: Route) -> str:
    """How a route appears in a fit."""
    return " > ".join(("compressed rows",) * problem.compressed + route.route)


def solve_points(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[tuple[Solution, str]]:
    """Solutions in order, each batch with its route. A route that fails hands the rest to the next."""
    failures: dict[str, Exception] = {}
    for route in routes_for(problem, points, solver, tol):
        after = f" (after {'; '.join(failures)} failed)" if failures else ""
        try:
            for solution in route.follow(points):
                points = points[len(solution) :]
                yield solution, route_name(problem, route) + after
            return
        except (Unsolved, TooLarge) as error:
            failures[" > ".join(route.route)] = error
    raise diagnose.cause_of(problem, points.one(0), failures, solver)


def solve_in_order(
    problem: Problem, points: Points, budget: int | None, solver: str, tol: float
) -> tuple[Solution, list[str]]:
    """Solve from the most regularized point to the least, and give the solutions and routes in the order asked for."""
    key = -points.lams if budget is None else points.budgets[:, budget]
    if len(key) > 1 and not (key[1:] > key[:-1]).all():
        _, first, back = np.unique(key, return_index=True, return_inverse=True)
        solution, routes = solve_in_order(problem, points[first], budget, solver, tol)
        return solution[back], [routes[place] for place in back]
    parts, routes, stages = [], [], [(problem, points)]
    if points.lams[-1] == 0 and (unpenalized := without_moving(problem)) is not problem:
        stages = [(problem, points[points.lams > 0]), (unpenalized, points[points.lams == 0])]
    long = problem.moments.count * problem.objective.size > LONG_FIT
    with Progress(len(points), "path" if len(points) > 1 else "fit", long=long) as progress:
        for stage, some in stages:
            for solution, route in solve_points(stage, some, solver, tol) if len(some) else ():
                values = solution.values if stage is problem else problem.regularizer.values(solution.coefs)
                named = named_in(stage, points.lams[len(routes) :], solution)
                parts.append(replace(solution, values=values, variables=None, derivatives=None, named=named))
                routes += [route] * len(solution)
                progress.advance(len(solution))
    return Solution.join(parts), routes


def without_moving(problem: Problem) -> Problem:
    """The problem at lambda = 0. The penalty stays if it has constraints or a domain, which still apply."""
    regularizer = problem.regularizer
    if (moving := regularizer.terms[MOVING]) is None:
        return problem
    if not moving.nonnegative:
        expression, constraints = moving.declare(cp.Variable(regularizer.shape))
        if constraints or expression.domain:
            return problem
    terms = tuple(None if role == MOVING else term for role, term in enumerate(regularizer.terms))
    return replace(problem, regularizer=replace(regularizer, terms=terms))


def report(problem: Problem, points: Points, budget: int | None, solution: Solution, routes: list[str]) -> Path:
    """Solutions as a `Path` in the user's units."""
    model, regularizer, values = problem.model, problem.regularizer, solution.values
    box = box_of(regularizer.constraints, regularizer.shape) if regularizer.constraints else None
    coefs, intercepts = problem.scaling.to_user(solution.coefs, solution.intercepts, box)
    if not model.intercept:
        intercepts = np.zeros(intercepts.shape)
    elif model.loss.shift_invariant:
        intercepts -= intercepts.mean(1, keepdims=True)
    elif problem.objective.ignores_shifts:
        intercepts = median_residuals(problem.rows.collect(""), coefs)
    others = len(model.constraints) - len(model.budgets)
    unpenalized = not regularizer.terms[FIXED] and (model.penalty is None or not points.lams.all())
    return Path(
        model=model,
        context=problem.context,
        budget=budget,
        strengths=points.lams,
        budgets=points.budgets,
        coefs=coefs,
        intercepts=intercepts,
        objectives=solution.losses + values[:, FIXED] + points.lams * values[:, MOVING],
        loss_values=solution.losses,
        penalty_values=values[:, MOVING],
        budget_values=values[:, MOVING + 1 :],
        multipliers=solution.multipliers,
        duals=[each[:others] for each in solution.constraint_duals] if others else [()] * len(points),
        residuals=solution.residuals,
        gaps=solution.gaps,
        routes=routes,
        polished=solution.polished,
        rank=problem.rank() if unpenalized and not model.budgets else None,
        solved=named_along(problem, solution, coefs, intercepts),
    )
