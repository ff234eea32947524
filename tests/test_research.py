"""Three research models, written from the manual alone and compared with CVXPY written by hand."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import cvxreg as cr

MAIN = 4
PAIRS = list(combinations(range(MAIN), 2))
TOUCHES = np.array([[j in pair for pair in PAIRS] for j in range(MAIN)], dtype=float)


def minimum(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver="SCS", eps=1e-10)
    assert problem.status == "optimal"
    return problem.value


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "sum_to_zero", [cr.CustomConstraint(lambda b: [cp.sum(b) == 0]), cr.LinearConstraint(np.ones((1, 60)), 0, 0)]
)
def test_compositional_lasso(sum_to_zero, standardize):
    rng = np.random.default_rng(0)
    X = np.log(rng.dirichlet(np.linspace(0.5, 4, 60), 40))
    y = X[:, :4] @ [1, -1, 0.5, -0.5] + 0.3 * rng.standard_normal(40)
    path = cr.lasso(constraints=[sum_to_zero], standardize=standardize).path(X, y, n_lams=8)

    scale = X.std(axis=0) if standardize else np.ones(60)
    assert path.n_nonzero[0] == 0 and path.n_nonzero[1] >= 2
    assert path.coefs.sum(axis=1) == pytest.approx(0, abs=1e-10)
    for i in (1, 4, 7):
        b, b0 = cp.Variable(60), cp.Variable()
        objective = cp.sum_squares(y - b0 - X @ b) / 80 + path.lams[i] * scale @ cp.abs(b)
        assert path[i].objective == pytest.approx(minimum(objective, [cp.sum(b) == 0]), rel=1e-8)
        assert path.coefs[i] == pytest.approx(b.value, abs=1e-6)
        assert np.array_equal(path.coefs[i] != 0, abs(b.value) > 1e-6)


def strong_hierarchy(b):
    """Bien, Taylor and Tibshirani (2013): a main effect's budget also bounds its interactions."""
    up, down = cp.Variable(MAIN, nonneg=True), cp.Variable(MAIN, nonneg=True)
    main, interactions = b[:MAIN], cp.abs(b[MAIN:])
    return cp.sum(up + down) + cp.sum(interactions), [main == up - down, TOUCHES @ interactions <= up + down]


def hierarchical_by_hand(X, y, lam):
    """The same model with the penalty's variables eliminated."""
    b, b0 = cp.Variable(X.shape[1]), cp.Variable()
    eta, interactions = b0 + X @ b, cp.abs(b[MAIN:])
    penalty = cp.sum(cp.maximum(cp.abs(b[:MAIN]), TOUCHES @ interactions)) + cp.sum(interactions)
    minimum(cp.mean(cp.logistic(eta) - cp.multiply(y, eta)) + lam * penalty, [])
    return b0.value, b.value


def test_hierarchical_logistic_regression_with_cross_validation():
    rng = np.random.default_rng(1)
    Z = rng.standard_normal((150, MAIN))
    X = np.column_stack([Z, *(Z[:, j] * Z[:, k] for j, k in PAIRS)])
    y = (rng.random(150) < expit(Z[:, 0] - Z[:, 1] + 1.5 * Z[:, 0] * Z[:, 1])).astype(float)
    folds, lams = list(StratifiedKFold(3).split(X, y)), [0.1, 0.03, 0.003]
    model = cr.Model(cr.LogisticLoss(), cr.CustomPenalty(strong_hierarchy))
    cv = cr.cross_validate(model, X, y, cv=folds, lams=lams)

    for scores, (train, test) in zip(cv.scores, folds, strict=True):
        fits = [hierarchical_by_hand(X[train], y[train], lam) for lam in lams]
        assert scores == pytest.approx([log_loss(y[test], expit(b0 + X[test] @ b)) for b0, b in fits], rel=1e-5)
    _, b = hierarchical_by_hand(X, y, cv.lam_min)
    assert cv.fit.coef == pytest.approx(b, abs=1e-5)
    assert np.array_equal(cv.fit.coef != 0, abs(b) > 1e-6)
    assert cv.fit.coef[MAIN] != 0 and not cv.fit.coef.all()
    for coef in cv.path.coefs:
        assert coef[:MAIN][TOUCHES @ abs(coef[MAIN:]) > 0].all()


def test_group_sparse_quantiles_that_do_not_cross():
    rng = np.random.default_rng(2)
    X = rng.uniform(0, 2, (60, 8))
    y = 2 * X[:, 0] - X[:, 1] + X[:, 0] * rng.standard_normal(60)
    levels, groups, lam = np.array([0.3, 0.4, 0.5, 0.6]), [[0, 1], [2, 3], [4, 5], [6, 7]], 0.12
    model = cr.quantile(list(levels), cr.GroupL2(groups), lam=lam)
    fit = model.replace(constraints=[cr.NonCrossing()]).fit(X, y)

    B, b0 = cp.Variable((8, 4)), cp.Variable((1, 4))
    eta = X @ B + np.ones((60, 1)) @ b0
    residual = np.tile(y[:, None], 4) - eta
    loss = cp.sum(cp.pos(residual) @ levels + cp.neg(residual) @ (1 - levels)) / 60
    objective = loss + lam * sum(cp.norm(B[group], "fro") for group in groups)
    assert fit.objective == pytest.approx(minimum(objective, [cp.diff(eta, axis=1) >= 0]), rel=1e-8)
    assert np.array_equal(fit.coef.any(axis=1), abs(B.value).max(axis=1) > 1e-6)
    assert fit.coef.any() and not fit.coef.all()
    assert np.diff(fit.predict(X)).min() > -1e-10
    assert np.diff(model.fit(X, y).predict(X)).min() < -1e-3
