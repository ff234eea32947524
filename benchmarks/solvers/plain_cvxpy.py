"""The problem as a user would type it into CVXPY."""

import time
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from benchmarks import expressions
from benchmarks.problem import HUBER_DELTA, Problem, Solution
from benchmarks.worker import Clock

PATH_POINTS = 3  # how many points of a path are solved; the time of the rest is estimated
TOLERANCES = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "SCS": ("eps_abs", "eps_rel"),
    "ECOS": ("abstol", "reltol", "feastol"),
}
TIGHT = {"solver": "CLARABEL"} | dict.fromkeys(TOLERANCES["CLARABEL"], 1e-9)

# Each takes y, the prediction and the level, and gives n times the loss.
SUMMED_LOSSES: dict[str, Callable[[np.ndarray, cp.Expression, float], cp.Expression]] = {
    "squared": lambda y, eta, _: cp.sum_squares(y - eta) / 2,
    "logistic": lambda y, eta, _: cp.sum(cp.logistic(cp.multiply(1 - 2 * y, eta))),
    "multinomial": lambda y, eta, _: cp.sum(cp.log_sum_exp(eta, axis=1) - eta[np.arange(len(y)), y.astype(int)]),
    "quantile": lambda y, eta, tau: cp.sum(cp.pos(y - eta)) + (tau - 1) * cp.sum(y - eta),
    "poisson": lambda y, eta, _: cp.sum(cp.exp(eta)) - y @ eta,
    "huber": lambda y, eta, _: cp.sum(cp.huber(y - eta, HUBER_DELTA)) / 2,
    "expectile": lambda y, eta, tau: (
        tau * cp.sum_squares(cp.pos(y - eta)) + (1 - tau) * cp.sum_squares(cp.pos(eta - y))
    ),
    "hinge": lambda y, eta, _: cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, eta))),
    "sqrt": lambda y, eta, _: cp.norm2(y - eta) * np.sqrt(len(y)),
}


def solve(
    problem: Problem, clock: Clock, solver: str = "", tol: float = 0.0, method: str = "", constrained: bool = False
) -> Solution:
    """One fit or a path. Against cross-validation, one fit from the middle of the grid.

    The constrained form gets the budget that the penalized solution spends.
    """
    settings: dict[str, Any] = {}
    if solver:
        if solver not in cp.installed_solvers():
            raise ModuleNotFoundError(name=solver.lower())
        settings = {"solver": solver} | dict.fromkeys(TOLERANCES[solver], tol)
    if method:
        settings["direct_solve_method"] = method
    middle = len(problem.lams) // 2
    if len(problem.lams) > 1 and not problem.n_folds:
        return _parameter_loop(problem, clock, middle, settings)
    budget = None
    if constrained:
        declared, _, coef = _declare(problem, problem.lams[middle])
        declared.solve(**TIGHT)
        budget = expressions.penalty(problem, coef)[0].value
    with clock:
        declared, intercept, coef = _declare(problem, problem.lams[middle], budget)
        declared.solve(**settings)
    return Solution([intercept.value], [coef.value], [middle], note="one fit" if problem.n_folds else "")


def reference(problem: Problem, clock: Clock) -> Solution:
    """Tight solutions at the middle and the last strength."""
    points, fits = sorted({len(problem.lams) // 2, len(problem.lams) - 1}), []
    with clock:
        for point in points:
            declared, intercept, coef = _declare(problem, problem.lams[point])
            declared.solve(**TIGHT)
            fits.append((intercept.value, coef.value))
    return Solution(*zip(*fits, strict=True), points)


def _parameter_loop(problem: Problem, clock: Clock, first: int, settings: dict[str, Any]) -> Solution:
    """Solve a few neighbouring points. Only the first pays for compilation, and the others stand for the rest."""
    intercepts, coefs, finished = [], [], []
    with clock:
        start = time.perf_counter()
        lam = cp.Parameter(nonneg=True)
        declared, intercept, coef = _declare(problem, lam)
        for value in problem.lams[first : first + PATH_POINTS]:
            lam.value = value
            declared.solve(warm_start=True, **settings)
            intercepts.append(intercept.value)
            coefs.append(coef.value)
            finished.append(time.perf_counter() - start)
    estimate = finished[0] + (len(problem.lams) - 1) * np.diff(finished).mean()
    note = f"scaled from points {first + 1} to {first + PATH_POINTS}"
    return Solution(intercepts, coefs, list(range(first, first + PATH_POINTS)), estimate / finished[-1], note)


def _declare(
    problem: Problem, lam: float | cp.Parameter, budget: float | None = None
) -> tuple[cp.Problem, cp.Expression, cp.Variable]:
    y, coef = problem.y, cp.Variable(problem.coef_shape)
    if problem.X is None:
        seen = ~np.isnan(y)
        intercept, loss = cp.Constant(0.0), cp.sum_squares(y[seen] - coef[seen]) / 2
    else:
        intercept = cp.Variable((1, problem.n_outputs) if coef.ndim == 2 else ())
        loss = SUMMED_LOSSES[problem.loss](y, problem.X @ coef + intercept, problem.tau) / len(y)
    penalty, constraints = expressions.penalty(problem, coef)
    if budget is None:
        return cp.Problem(cp.Minimize(loss + lam * penalty), constraints), intercept, coef
    return cp.Problem(cp.Minimize(loss), [*constraints, penalty <= budget]), intercept, coef
