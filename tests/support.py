"""Generated data, the lists of parts that shared tests run over, and comparisons with the declaration."""

import warnings
from itertools import product

import cvxpy as cp
import numpy as np
import pytest

import cvxreg as cr

P = 6
GROUPS = [[0, 1], [2, 3, 4], [5]]
OVERLAPPING = [[0, 1, 2], [2, 3, 4], [4, 5]]


def rising(b):
    return cp.sum(cp.pos(b[:-1] - b[1:]))


def huberized(b):
    """A penalty with variables of its own: the Huber function as an infimal convolution."""
    outlier = cp.Variable(b.shape)
    return cp.sum_squares(b - outlier) + 0.5 * cp.sum(cp.abs(outlier)), [cp.abs(outlier) <= 50]


def log_cosh(prediction, y):
    return cp.logistic(2 * (y - prediction)) - (y - prediction) - np.log(2)


def unread_log_cosh(prediction, y):
    """The same function, spelled so that only CVXPY can evaluate it."""
    return cp.log_sum_exp(cp.vstack([y - prediction, prediction - y]), axis=0) - np.log(2)


def log_cosh_derivatives(prediction, y):
    slope = np.tanh(prediction - y)
    return slope, 1 - slope**2


LOSSES = {
    "squared": cr.SquaredLoss(),
    "logistic": cr.LogisticLoss(),
    "multinomial": cr.MultinomialLoss(),
    "quantile": cr.QuantileLoss(0.7),
    "quantiles": cr.QuantileLoss([0.2, 0.8]),
    "poisson": cr.PoissonLoss(),
    "huber": cr.HuberLoss(0.8),
    "expectile": cr.ExpectileLoss(0.8),
    "hinge": cr.HingeLoss(),
    "sqrt": cr.SqrtLoss(),
    "custom": cr.CustomLoss(lambda prediction, y: cp.pos(cp.abs(y - prediction) - 0.3)),
    "custom smooth": cr.CustomLoss(log_cosh, log_cosh_derivatives),
}

PENALTIES = {
    "l1": cr.L1(),
    "weighted l1": cr.L1([0, 1, 2, 0.5, 1, 3]),
    "l2": cr.L2(),
    "ridge": cr.L2Squared(),
    "elastic net": cr.L1() + 0.5 * cr.L2Squared([1, 0, 2, 1, 1, 1]),
    "linf": cr.LInf(),
    "group": cr.GroupL2(GROUPS, "sqrt_size"),
    "sparse group": 0.5 * cr.L1() + cr.GroupL2(GROUPS),
    "overlapping group": cr.GroupL2(OVERLAPPING),
    "latent group": cr.LatentGroupL2(OVERLAPPING),
    "rows": cr.RowL2(),
    "tv": cr.TotalVariation(),
    "fused": cr.L1() + 0.5 * cr.TotalVariation(),
    "trend": cr.TotalVariation(order=2),
    "graph": cr.TotalVariation(edges=[(0, 1), (1, 2), (0, 2), (3, 5)]),
    "sorted": cr.SortedL1(),
    "nuclear": cr.Nuclear(),
    "quadratic": cr.Quadratic(np.eye(P) + 0.5),
    "on": cr.L1().on([0, 2, 4]) + cr.L2().on([1, 5]),
    "of": cr.L1().of(np.tri(4, P)) + cr.L2Squared().of(np.ones((1, P))),
    "custom": cr.L1() + cr.CustomPenalty(rising),
    "custom auxiliary": cr.CustomPenalty(huberized),
}


def correlated(n, p, seed=0, rho=0.5):
    """Uncentred AR(1) columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X + rng.uniform(-1, 1, p)


def response(loss, X, seed=0):
    """A y that suits the loss, driven by the first three columns."""
    rng = np.random.default_rng(seed + 1000)
    standard = (X[:, :3] - X[:, :3].mean(0)) / X[:, :3].std(0)
    signal = standard @ np.array([1.5, -1.0, 0.7])[: X.shape[1]]
    if isinstance(loss, cr.MultinomialLoss):
        return (np.outer(signal, [-0.7, 0, 0.7]) + rng.gumbel(size=(len(X), 3))).argmax(1)
    if loss.classifies:
        return (0.8 * signal + rng.logistic(size=len(X)) > 0).astype(int)
    if isinstance(loss, cr.PoissonLoss):
        return rng.poisson(np.exp(0.5 + 0.4 * signal)).astype(float)
    return 2 + signal + rng.standard_normal(len(X))


def make_data(loss=None, n=60, p=P, seed=0):
    X = correlated(n, p, seed)
    return X, response(loss or cr.SquaredLoss(), X, seed)


class ReferenceFailed(AssertionError):
    """The independent solver gave no answer to compare with."""


def solve_tightly(problem):
    """Solve a CVXPY problem by Clarabel, as accurately as it can."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for accuracy, equilibrate in product((1e-11, 1e-10, 1e-9, 1e-8), (True, False)):
            try:
                options = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], accuracy)
                problem.solve(solver="CLARABEL", warm_start=False, equilibrate_enable=equilibrate, **options)
            except cp.SolverError:
                continue
            if problem.status == "optimal":
                break
    if problem.status not in ("optimal", "optimal_inaccurate"):
        raise ReferenceFailed(f"Clarabel's status is {problem.status}")


def hold(problem, values):
    """Give some variables the paired values, and any others their best. Returns whether there were others."""
    own = {v.id for v in problem.variables()} - {v.id for v, _ in values}
    if own:
        solve_tightly(cp.Problem(problem.objective, [*problem.constraints, *(v == value for v, value in values)]))
    for variable, value in values:
        variable.value = value
    return bool(own)


def solve_declaration(model, X, y, **data):
    """The declaration, solved with no help from cvxreg."""
    declared = model.to_cvxpy(X, y, **data)
    solve_tightly(declared.problem)
    return declared


def assert_matches_declaration(fit, X, y, *, coef=None, **data):
    """The fit's coefficients are feasible for the declaration and attain its optimal value.

    With `coef`, a tolerance, they also equal the declaration's.
    """
    declared = solve_declaration(fit.model, X, y, **data)
    best, best_coef = declared.problem.value, declared.coef.value
    assert fit.objective == pytest.approx(best, rel=1e-7, abs=1e-9)
    if coef is not None:
        np.testing.assert_allclose(fit.coef, best_coef, atol=coef * max(np.abs(best_coef).max(), 1e-3))
    attained = fit.model.to_cvxpy(X, y, **data)
    problem, held = (
        attained.problem,
        [(attained.coef, fit.coef)] + [(attained.intercept, fit.intercept)] * fit.model.intercept,
    )
    own = hold(problem, held)
    rel, near = (1e-7, 1e-9) if own else (1e-9, 1e-12)
    assert problem.objective.value == pytest.approx(fit.objective, rel=rel, abs=near)
    assert all(np.max(each.violation()) <= 1e-8 for each in problem.constraints)
    return declared
