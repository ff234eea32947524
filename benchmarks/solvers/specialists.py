"""Peers with one job each. They are imported on use, so that a missing one does not hide the others."""

from contextlib import nullcontext
from dataclasses import replace
from math import isqrt
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.problem import L1_RATIO, TWEEDIE_POWER, Problem, Solution
from benchmarks.solvers.common import THREADS, centre, uncentre
from benchmarks.worker import Clock


def celer_lasso(problem: Problem, clock: Clock, tol: float) -> Solution:
    from celer import celer_path

    with clock:
        X, y, means = centre(problem)
        offsets = {"X_offset": means, "X_scale": np.ones_like(means)} if sparse.issparse(X) else {}
        _, coefs, _ = celer_path(X, y, "lasso", alphas=problem.lams, tol=tol, prune=True, max_iter=100, **offsets)
    return uncentre(problem, means, coefs.T)


def skglm_sparse_group(problem: Problem, clock: Clock, tol: float) -> Solution:
    _skglm_path(replace(problem, lams=problem.lams[:5]), nullcontext(), tol)  # compiles
    return _skglm_path(problem, clock, tol)


def statsmodels_quantile(problem: Problem, clock: Clock, tol: float) -> Solution:
    from statsmodels.regression.quantile_regression import QuantReg

    X = np.column_stack([np.ones(len(problem.y)), problem.X])
    with clock:
        params = QuantReg(problem.y, X).fit(problem.tau, vcov="iid", p_tol=tol).params
    return Solution(params[:1], params[1:])


def condat(problem: Problem, clock: Clock, function: str) -> Solution:
    import TVDCondat2013

    with clock:
        signal = getattr(TVDCondat2013, function)(problem.y, problem.lams[0])
    return Solution([0.0], signal)


def sortedl1_path(problem: Problem, clock: Clock, tol: float) -> Solution:
    from sortedl1 import Slope

    model = Slope(problem.slope_weights, fit_intercept=False, tol=tol)
    to_the_end = {"tol_dev_change": 0.0, "tol_dev_ratio": 1.0, "max_clusters": problem.X.shape[1] + 1}
    with clock:
        X, y, means = centre(problem)
        path = model.path(X, y, alphas=problem.lams, **to_the_end)
    return uncentre(problem, means, np.reshape(path.coefs, (X.shape[1], len(problem.lams))).T)


def coxnet(problem: Problem, clock: Clock, tol: float) -> Solution:
    """It stops once the likelihood hardly changes, and is then judged and timed on the points that it reached."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    y = Surv.from_arrays(problem.y[:, 1] == 1, problem.y[:, 0])
    model = CoxnetSurvivalAnalysis(alphas=problem.lams, l1_ratio=1.0, tol=tol, max_iter=10**7)
    with clock:
        coefs = model.fit(problem.X, y).coef_.T
    return Solution(np.zeros(len(coefs)), coefs, list(range(len(coefs))), note=f"{len(coefs)} points")


def glum_path(problem: Problem, clock: Clock, tol: float) -> Solution:
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    family = "gamma" if problem.loss == "gamma" else TweedieDistribution(TWEEDIE_POWER)
    path = {"alpha": problem.lams.tolist(), "alpha_search": True, "l1_ratio": 1.0}
    model = GeneralizedLinearRegressor(family=family, link="log", gradient_tol=tol, **path)
    with clock:
        model.fit(problem.X, problem.y)
    return Solution(model.intercept_path_, model.coef_path_)


def prox_tv_image(problem: Problem, clock: Clock, tol: float, method: str) -> Solution:
    """prox-tv takes a number of iterations and no tolerance, so each decade stands for half as many again."""
    import prox_tv

    image, iterations = problem.y.reshape(isqrt(len(problem.y)), -1), round(10 * 1.5 ** -np.log10(tol))
    with clock:
        smooth = prox_tv.tv1_2d(image, problem.lams[0], n_threads=THREADS, max_iters=iterations, method=method)
    return Solution([0.0], smooth.ravel(), note=f"{iterations} iterations")


def _skglm_path(problem: Problem, clock: Any, tol: float) -> Solution:
    from skglm.datafits import QuadraticGroup
    from skglm.penalties import WeightedL1GroupL2
    from skglm.solvers import GroupBCD

    groups, p = problem.groups, problem.X.shape[1]
    layout = np.cumsum([0, *map(len, groups)], dtype=np.int32), np.arange(p, dtype=np.int32)
    weights = np.full(len(groups), 1 - L1_RATIO), np.full(p, L1_RATIO)
    solver = GroupBCD(tol=tol, ws_strategy="fixpoint")
    coef, coefs = np.zeros(p), []
    with clock:
        X, y, means = centre(problem)
        datafit = QuadraticGroup(*layout)
        for lam in problem.lams:
            coef = solver.solve(X, y, datafit, WeightedL1GroupL2(lam, *weights, *layout), coef.copy(), X @ coef)[0]
            coefs.append(coef)
    return uncentre(problem, means, np.array(coefs))
