"""From a model with a budget on its loss to a `Path`: by the matching lambdas where that works, or else by cones."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.dataset import Dataset
from cvxreg.errors import InfeasibleError, SolverError
from cvxreg.forms.form import BUDGETS, FIXED, MOVING
from cvxreg.forms.loss import SMOOTH
from cvxreg.parts.losses import SqrtLoss, SquaredLoss
from cvxreg.parts.specification import Specification
from cvxreg.results import Path
from cvxreg.solve import grid
from cvxreg.solve.engines.conic import Conic
from cvxreg.solve.loss_budget.cones import Bounded, ends_in_equations
from cvxreg.solve.loss_budget.search import BelowLeastLoss, Matched, Search, per_unit_penalty
from cvxreg.solve.plan import READING_SOLVERS
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points, Solution
from cvxreg.solve.run import points_at, report, solve_in_order
from cvxreg.solve.setup import set_up
from cvxreg.support.arrays import Array
from cvxreg.support.progress import Progress
from cvxreg.support.tolerances import DEFAULT_TOL


def solve_within(
    model: Specification, data: Dataset, budget: int | None, values: Array, solver: str, tol: float | None
) -> Path:
    """The fit at each of the `values` of that budget, or with None of lambda."""
    place, loss = model.loss_budget, model.loss
    assert place is not None
    points = Points(np.full(len(values), model.lam), np.tile([each.t for each in model.budgets], (len(values), 1)))
    (points.lams if budget is None else points.budgets[:, budget])[:] = values
    limits, others = points.budgets[:, place], np.delete(points.budgets, place, 1)
    # A budget on the root is one on the squares, which stay smooth where the fit interpolates.
    root = isinstance(loss, SqrtLoss) and loss.outer is not None
    inner = model.with_loss(SquaredLoss(reduction=loss.reduction)) if root else model
    problem = set_up(inner.as_penalized(1.0, place), data, many=True, reads=solver in READING_SOLVERS)
    matched: list[Matched] = []
    for some in [slice(None)] if budget == place else [slice(each, each + 1) for each in range(len(points))]:
        own = inner.replace(lam=points.lams[some][0]).with_budgets(points.budgets[some][0]).as_penalized(1.0, place)
        wanted = (limits[some] / loss.factor) ** 2 / 2 if root else limits[some]
        try:
            matched += _matched(
                problem if budget == place else problem.with_model(own), wanted, solver, tol or DEFAULT_TOL
            )
        except BelowLeastLoss as error:
            raise BelowLeastLoss.of(loss, limits.min(), loss.finish(error.least)[0] if root else error.least) from None

    found, lams = Solution.join([each.found for each in matched]), np.array([each.lam for each in matched])
    losses, slopes = loss.finish(found.losses) if root else (found.losses, 1.0)
    apart = problem.with_model(problem.model.replace(penalty=model.penalty))
    parts = apart.regularizer.values(found.coefs)
    found = replace(found, values=parts, losses=losses, gaps=np.full(len(lams), np.nan))
    with np.errstate(divide="ignore"):
        multipliers = 1 / (lams * slopes)
    multipliers[(limits == 0) & (lams < np.inf) & (ends_in_equations(problem) and not root)] = np.inf
    return replace(
        report(apart, Points(points.lams, others), None, found, [each.route for each in matched]),
        model=model,
        budget=budget,
        budgets=points.budgets,
        objectives=parts[:, FIXED] + points.lams * parts[:, MOVING],
        budget_values=np.insert(parts[:, BUDGETS:], place, losses, 1),
        multipliers=np.insert(found.multipliers, place, multipliers, 1),
        rank=None,
    )


def _matched(problem: Problem, budgets: Array, solver: str, tol: float) -> list[Matched]:
    """A fit for each budget on the loss of a penalized problem."""
    own = solver in READING_SOLVERS
    search, after = Search(grid.reading(problem), solver if own else "auto", tol), ""
    found: dict[float, Matched] = {}
    searched = np.unique(budgets[(budgets != 0) | (not ends_in_equations(problem))])
    if own and problem.objective.kind == SMOOTH and len(searched):
        try:
            found.update(search.match(searched))
        except SolverError:
            after = " (after lambda search failed)"
    left = [budget for budget in np.unique(budgets)[::-1].tolist() if budget not in found]
    if own and left and (null := _null_fit(search)) is not None:
        found |= {budget: null for budget in left if budget >= null.loss}
    cones = Bounded(problem, Conic(problem, tol, None if own or solver == "conic" else str(solver).upper()), tol)
    with Progress(len(left), "path") as progress:
        for budget in (each for each in left if each not in found):
            try:
                fit = cones.within(budget)
            except Unsolved as error:
                # The tightest budget leaves a cone no interior. Its fit is the limit of the penalized ones.
                if not (search.require_attainable(budget) and (limit := dict(search.match(np.array([budget]))))):
                    raise SolverError(
                        f"No answer passed the optimality check at the budget {budget:g}. {error}."
                    ) from None
                fit = limit[budget]
            found[budget] = fit._replace(route=fit.route + after)
            progress.advance()
    return [found[budget] for budget in budgets.tolist()]


def _null_fit(search: Search) -> Matched | None:
    """Of the fits with the least penalty, the one with the least loss. It serves every budget that it leaves slack."""
    problem, penalty = search.problem, search.problem.model.penalty
    with suppress(SolverError, InfeasibleError):
        if (top := grid.top_of_grid(problem)).exact:
            # So far beyond lambda_max, the loss has no share in the other constraints' duals.
            (fit,) = search.solve(np.array([(top.lam or 1.0) / search.tol]))
            return Matched(np.inf, per_unit_penalty(fit.found, fit.lam), fit.route)
        if penalty is not None and penalty.nonnegative:
            held = problem.with_model(problem.model.as_constrained(0.0))
            found, routes = solve_in_order(held, points_at(held, np.ones(1)), None, search.solver, search.tol)
            found = replace(found, multipliers=found.multipliers[:, 1:], values=found.values[:, :-1])
            return Matched(np.inf, per_unit_penalty(found, np.inf), routes[0])
    return None
