"""Every objective, computed here from the coefficients alone, so that no solver marks its own work."""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from scipy import optimize, special

from benchmarks import expressions
from benchmarks.problem import HUBER_DELTA, L1_RATIO, TWEEDIE_POWER, Problem, Solution

# Each takes y, the prediction and the level, and gives the loss of each row.
ROW_LOSSES: dict[str, Callable[[np.ndarray, np.ndarray, float], np.ndarray]] = {
    "squared": lambda y, eta, _: (y - eta) ** 2 / 2,
    "logistic": lambda y, eta, _: np.logaddexp(0, eta) - y * eta,
    "quantile": lambda y, eta, tau: (y - eta) * (tau - (y < eta)),
    "poisson": lambda y, eta, _: np.exp(eta) - y * eta,
    "gamma": lambda y, eta, _: eta + y * np.exp(-eta),
    "tweedie": lambda y, eta, _, p=TWEEDIE_POWER: np.exp((2 - p) * eta) / (2 - p) + y * np.exp((1 - p) * eta) / (p - 1),
    "huber": lambda y, eta, _: special.huber(HUBER_DELTA, y - eta),
    "expectile": lambda y, eta, tau: (y - eta) ** 2 * np.abs(tau - (y < eta)),
    "hinge": lambda y, eta, _: np.maximum(0, 1 - (2 * y - 1) * eta),
}

GROUPED = ("group", "sparse-group", "latent")
# Norms whose `lam_max` is the dual norm of the gradient, from one cone program.
BY_DUAL_NORM = ("fused", "graph", "overlap", "asymmetric", "l1-linf", "cooperative", "linf", "rows", "trace")


def objectives(problem: Problem, solution: Solution) -> np.ndarray:
    """The objective at each of the problem's ``lams``; NaN where the solution has no fit."""
    penalty = _penalty(problem)
    values = np.full(len(problem.lams), np.nan)
    for i, intercept, coef in zip(solution.points, solution.intercepts, solution.coefs, strict=True):
        if not np.isfinite(coef).all():
            values[i] = np.inf
            continue
        if problem.X is None:
            eta = coef
        else:
            active = coef.any(axis=1)
            eta = intercept + (problem.X[:, active] @ coef[active] if active.mean() < 0.1 else problem.X @ coef)
        value = _loss(problem, eta) + problem.lams[i] * penalty(coef.reshape(problem.coef_shape))
        values[i] = np.inf if np.isnan(value) else value
    return values


def null_objective(problem: Problem) -> float:
    """The size of the objective at the best constant prediction."""
    return abs(_loss(problem, _null_prediction(problem)))


def lam_max(problem: Problem) -> float:
    """The smallest strength at which the fit is null; the lasso's for a penalty that is not named here."""
    slopes = _null_slopes(problem)
    signed = problem.X.T @ (slopes - slopes.mean(axis=0)) / len(slopes)
    gradient, members = np.abs(signed), _members(problem)
    if problem.penalty in BY_DUAL_NORM:
        b = cp.Variable(problem.coef_shape)
        descent = cp.Maximize(-cp.vdot(signed.reshape(b.shape), b))
        return float(cp.Problem(descent, [expressions.penalty(problem, b)[0] <= 1]).solve("CLARABEL"))
    if problem.penalty in ("nuclear", "low-rank-sparse"):
        return float(np.linalg.norm(signed, 2))
    if problem.penalty == "slope":
        return float((np.sort(gradient, axis=None)[::-1].cumsum() / problem.slope_weights.cumsum()).max())
    if problem.penalty == "norm":
        return float(np.linalg.norm(gradient))
    if problem.penalty == "sparse-group":
        return optimize.brentq(
            lambda lam: _group_norms(np.maximum(gradient - L1_RATIO * lam, 0), members).max() - (1 - L1_RATIO) * lam,
            0,
            gradient.max() / L1_RATIO,
        )
    return float((_group_norms(gradient, members) if problem.penalty in GROUPED else gradient).max())


def _penalty(problem: Problem) -> Callable[[np.ndarray], float]:
    """The value of the penalty's CVXPY expression, minimized over its own variables if it has any."""
    if problem.penalty == "none":
        return lambda _: 0.0
    if problem.penalty == "latent":  # far faster than a cone program at each point
        return partial(_latent_norm, members=_members(problem))
    b = cp.Parameter(problem.coef_shape)
    expression, constraints = expressions.penalty(problem, b)

    def value(coef: np.ndarray) -> float:
        b.value = coef
        return cp.Problem(cp.Minimize(expression), constraints).solve("CLARABEL") if constraints else expression.value

    return value


def _loss(problem: Problem, eta: np.ndarray) -> float:
    y, eta = problem.y.reshape(len(problem.y), -1), _with_offset(problem, eta)
    if problem.loss == "multinomial":
        return np.mean(special.logsumexp(eta, axis=1) - (eta * _one_hot(problem)).sum(axis=1))
    if problem.loss == "cox":
        latest_first = np.argsort(-y[:, 0])
        eta, event = eta[latest_first, 0], y[latest_first, 1]
        return np.mean(event * (np.logaddexp.accumulate(eta) - eta))
    if problem.loss == "sqrt":
        return np.sqrt(np.mean((y - eta) ** 2))
    rows = ROW_LOSSES[problem.loss](y, eta, problem.tau)
    return rows[~np.isnan(y)].sum() / (1 if problem.X is None else len(y))


def _with_offset(problem: Problem, eta: np.ndarray) -> np.ndarray:
    return eta if problem.offset is None else eta + problem.offset[:, None]


def _null_prediction(problem: Problem) -> np.ndarray:
    if problem.loss == "multinomial":
        constant = np.log(_one_hot(problem).mean(axis=0))
    elif problem.loss == "cox":
        constant = 0.0
    elif problem.loss in ("squared", "sqrt"):
        constant = np.nanmean(problem.y, axis=0)
    else:
        constant = optimize.minimize_scalar(lambda eta: _loss(problem, eta), bracket=(-1, 1)).x
    return np.broadcast_to(constant, (len(problem.y), problem.n_outputs))


def _null_slopes(problem: Problem) -> np.ndarray:
    """n times the derivative of the loss in each prediction, at the null fit."""
    y, eta = problem.y.reshape(len(problem.y), -1), _with_offset(problem, _null_prediction(problem))
    if problem.loss == "multinomial":
        return np.exp(eta) - _one_hot(problem)
    if problem.loss == "cox":
        at_risk = y[:, :1] >= y[:, 0]
        return at_risk / at_risk.sum(axis=0) @ y[:, 1:] - y[:, 1:]
    if problem.loss == "sqrt":
        return (eta - y) / y.std()
    row_loss, step = ROW_LOSSES[problem.loss], 1e-5
    return (row_loss(y, eta + step, problem.tau) - row_loss(y, eta - step, problem.tau)) / (2 * step)


def _one_hot(problem: Problem) -> np.ndarray:
    return problem.y[:, None] == np.arange(problem.n_outputs)


def _members(problem: Problem) -> np.ndarray:
    """One row of column indices per group, padded with -1."""
    groups = problem.groups if problem.penalty in GROUPED else []
    members = np.full((len(groups), max(map(len, groups), default=0)), -1)
    for row, group in zip(members, groups, strict=True):
        row[: len(group)] = group
    return members


def _group_norms(b: np.ndarray, members: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.append(b, 0)[members], axis=1)


def _latent_norm(b: np.ndarray, members: np.ndarray) -> float:
    """The least sum of norms of parts that add up to b.

    Each pass shares every coefficient among its groups in proportion to the parts' norms, which never raises the sum.
    """
    members = members[_group_norms(b, members) > 0]
    if not members.size:
        return 0.0
    entries = np.append(b, 0)[members]
    _, columns = np.unique(members.ravel(), return_inverse=True)
    norms, value = np.ones(len(members)), np.inf
    while True:
        totals = np.bincount(columns, np.repeat(norms, members.shape[1]))[columns].reshape(members.shape)
        norms = np.maximum(np.linalg.norm(entries * (norms[:, None] / totals), axis=1), 1e-90)
        previous, value = value, norms.sum()
        if not value < previous * (1 - 1e-13):
            return value
