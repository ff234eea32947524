"""scikit-learn's lasso, logistic and quantile solvers."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

from benchmarks.problem import Problem, Solution
from benchmarks.solvers.common import centre, choice, uncentre
from benchmarks.worker import Clock

MAX_ITER = 100_000


def path(problem: Problem, clock: Clock, tol: float) -> Solution:
    with clock:
        means, coefs = _path(problem, tol)
    return uncentre(problem, means, coefs)


def cross_validate(problem: Problem, clock: Clock, tol: float) -> Solution:
    """``LassoCV`` keeps no path, so it is scored on one at the same tolerance that is not timed."""
    search = linear_model.LassoCV(alphas=problem.lams, cv=PredefinedSplit(problem.folds), tol=tol, max_iter=MAX_ITER)
    with clock:
        search.fit(problem.X, problem.y)
    return uncentre(problem, *_path(problem, tol), note=choice(problem, search.alpha_)[1])


def lasso(problem: Problem, clock: Clock, tol: float, precompute: bool) -> Solution:
    return _fit(linear_model.Lasso(problem.lams[0], precompute=precompute, tol=tol, max_iter=MAX_ITER), problem, clock)


def logistic(problem: Problem, clock: Clock, tol: float, solver: str) -> Solution:
    estimator = linear_model.LogisticRegression(
        C=1 / (len(problem.y) * problem.lams[0]),
        l1_ratio=1,
        solver=solver,
        tol=tol,
        max_iter=MAX_ITER,
        intercept_scaling=1000,  # liblinear penalizes the intercept, and this makes that negligible
        random_state=0,
    )
    return _fit(estimator, problem, clock)


def quantile(problem: Problem, clock: Clock, solver: str) -> Solution:
    alpha = problem.lams[0] if problem.penalty == "l1" else 0
    return _fit(linear_model.QuantileRegressor(quantile=problem.tau, alpha=alpha, solver=solver), problem, clock)


def _fit(estimator: Any, problem: Problem, clock: Clock) -> Solution:
    with clock:
        estimator.fit(problem.X, problem.y)
    return Solution([estimator.intercept_], [estimator.coef_])


def _path(problem: Problem, tol: float) -> tuple[np.ndarray, np.ndarray]:
    X, y, means = centre(problem)
    gram = {"precompute": X.T @ X, "Xy": X.T @ y} if X.shape[0] > X.shape[1] else {"precompute": False}
    _, coefs, _ = linear_model.lasso_path(
        X, y, alphas=problem.lams, tol=tol, max_iter=MAX_ITER, copy_X=False, check_input=False, **gram
    )
    return means, coefs.T
