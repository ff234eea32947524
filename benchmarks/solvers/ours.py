"""cvxreg, through its public calls and at its defaults."""

from collections.abc import Callable
from typing import Any

import numpy as np

import cvxreg as cr
from benchmarks.problem import HUBER_DELTA, L1_RATIO, Problem, Solution
from benchmarks.solvers import plain_cvxpy
from benchmarks.solvers.common import choice
from benchmarks.worker import Clock

LOSSES: dict[str, Callable[[float], Any]] = {
    "squared": lambda _: cr.SquaredLoss(),
    "logistic": lambda _: cr.LogisticLoss(),
    "multinomial": lambda _: cr.MultinomialLoss(),
    "quantile": lambda tau: cr.QuantileLoss(tau),
    "poisson": lambda _: cr.PoissonLoss(),
    "huber": lambda _: cr.HuberLoss(HUBER_DELTA),
    "expectile": lambda tau: cr.ExpectileLoss(tau),
    "hinge": lambda _: cr.HingeLoss(),
    "sqrt": lambda _: cr.SqrtLoss(),
}


def solve(problem: Problem, clock: Clock) -> Solution:
    X, y, lams = problem.X, problem.y, problem.lams
    if X is None:
        with clock:
            fit = cr.denoise(y, cr.TotalVariation(), lam=float(lams[0]))
        return Solution([0.0], [fit.coef])
    model = _model(problem)
    if problem.n_folds:
        return _cross_validate(model, problem, clock)
    if len(lams) == 1:
        return _fit(model, problem, clock)
    with clock:
        path = model.path(X, y, lams=lams)
    return Solution(path.intercepts, path.coefs)


def constrained(problem: Problem, clock: Clock) -> Solution:
    """The constrained form, at the budget which has the same solution as the problem's strength."""
    budget = _model(problem).fit(problem.X, problem.y).penalty_value
    return _fit({"l1": cr.lasso, "ridge": cr.ridge}[problem.penalty](t=budget), problem, clock)


def _fit(model: Any, problem: Problem, clock: Clock) -> Solution:
    with clock:
        fit = model.fit(problem.X, problem.y)
    return Solution([fit.intercept], [fit.coef], note=f"route {fit.route}")


def _cross_validate(model: Any, problem: Problem, clock: Clock) -> Solution:
    """Scored on the refit, and at the other strengths on a path that is not timed."""
    from sklearn.model_selection import PredefinedSplit

    with clock:
        result = cr.cross_validate(model, problem.X, problem.y, cv=PredefinedSplit(problem.folds), lams=problem.lams)
    path = model.path(problem.X, problem.y, lams=problem.lams)
    intercepts, coefs = np.array(path.intercepts), np.array(path.coefs)
    index, note = choice(problem, result.lam_min)
    intercepts[index], coefs[index] = result.fit.intercept, result.fit.coef
    return Solution(intercepts, coefs, note=note)


def _model(problem: Problem) -> Any:
    loss, lam = LOSSES[problem.loss](problem.tau), float(problem.lams[0])
    match problem.penalty:
        case "none":
            return cr.Model(loss)
        case "l1":
            return cr.lasso(lam, loss=loss)
        case "ridge":
            return cr.ridge(lam, loss=loss)
        case "custom" | "norm":
            return cr.Model(loss, cr.CustomPenalty(plain_cvxpy.PENALTIES[problem.penalty]), lam=lam)
    groups = [group.tolist() for group in problem.groups]
    if problem.penalty == "sparse-group":
        return cr.sparse_group_lasso(groups, lam, l1_ratio=L1_RATIO, loss=loss)
    return {"group": cr.group_lasso, "latent": cr.overlapping_group_lasso}[problem.penalty](groups, lam, loss=loss)
