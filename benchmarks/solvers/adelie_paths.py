"""adelie's lasso and group lasso paths. This module runs in adelie's own environment."""

from typing import Any

import adelie
import numpy as np
from scipy import sparse

from benchmarks.problem import Problem, Solution
from benchmarks.solvers.common import THREADS, centre, uncentre
from benchmarks.worker import Clock


def naive(problem: Problem, clock: Clock, tol: float) -> Solution:
    """Latent groups are ordinary groups on duplicated columns. The duplication is not timed."""
    X, p = problem.X, problem.X.shape[1]
    columns = np.arange(p)
    if problem.penalty == "latent":
        columns = np.concatenate(problem.groups)
        X = np.asfortranarray(X[:, columns])
    family = adelie.glm.binomial if problem.loss == "logistic" else adelie.glm.gaussian
    settings = _settings(problem, tol)
    with clock:
        if sparse.issparse(X):
            matrix = adelie.matrix.sparse(X.tocsc(), n_threads=THREADS)
        else:
            matrix = adelie.matrix.dense(np.asfortranarray(X), n_threads=THREADS)
        state = adelie.grpnet(matrix, family(problem.y), irls_tol=tol, **settings)
    return Solution(state.intercepts, (_coefs(state, problem) @ sparse.eye(p, format="csr")[columns]).toarray())


def covariance(problem: Problem, clock: Clock, tol: float) -> Solution:
    settings = _settings(problem, tol)
    with clock:
        X, y, means = centre(problem)
        state = adelie.gaussian_cov((X.T @ X / len(y)).T, X.T @ y / len(y), **settings)
    return uncentre(problem, means, _coefs(state, problem).toarray())


def _settings(problem: Problem, tol: float) -> dict[str, Any]:
    sizes = [1] * problem.X.shape[1] if problem.penalty == "l1" else [len(group) for group in problem.groups]
    return {
        "groups": np.cumsum([0, *sizes[:-1]]),
        "penalty": np.ones(len(sizes)),
        "lmda_path": problem.lams,
        "tol": tol,
        "n_threads": THREADS,
        "early_exit": False,
        "progress_bar": False,
    }


def _coefs(state: Any, problem: Problem) -> Any:
    if state.betas.shape[0] != len(problem.lams):
        raise RuntimeError("adelie did not finish the path")
    return state.betas
