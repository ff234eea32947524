"""Each model of docs/gallery.md, taken from the page's own code, against its problem written directly in CVXPY."""

import re
from itertools import combinations
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from tests.support import correlated, solve_tightly

PAGE = (Path(__file__).parent.parent / "docs" / "gallery.md").read_text(encoding="utf-8")
DECLARED = {}
for block in re.findall(r"^```python\n(.*?)^```", PAGE.partition("\n## Using them")[0], re.S | re.M):
    exec(block, DECLARED)

N, P = 36, 6
RNG = np.random.default_rng(0)
X = correlated(N, P) * [1, 2, 0.5, 1, 1, 3] + 2
Y = 1 + X @ [1.5, -0.5, 0, 0, 0.7, 0] + 0.7 * RNG.standard_t(4, N)
SEVERAL = np.outer(Y, [1, -1, 0.5]) + np.outer(X[:, 3], [0, 0, 3]) + RNG.standard_normal((N, 3))
LABELS = (Y + RNG.logistic(size=N) > np.median(Y)).astype(float)
SENSITIVE = X[:, 0] + RNG.standard_normal(N) > X[:, 0].mean()
MAIN, MODIFIERS = X[:, :3] - 2, RNG.standard_normal((N, 2))
VARYING = Y + MAIN[:, 0] * (MODIFIERS[:, 0] + MAIN[:, 1])
GROUPS = [[0, 1, 2], [3, 4], [5]]
EDGES = [(0, 1), (1, 2), (2, 3), (0, 2)]
NODES = np.split(np.arange(N), 4)

# Each function takes lambda or the budget, and gives the objective, constraints, coefficients and intercept.
CASES = {}


def case(*arguments, X=X, y=Y, data=None):
    """Pair a hand-written problem with the page's model of the same name, made from `arguments` if it needs any."""

    def register(by_hand):
        declared = DECLARED[by_hand.__name__]
        CASES[by_hand.__name__] = declared(*arguments) if arguments else declared, X, y, data, by_hand

    return register


def linear():
    b, b0 = cp.Variable(P), cp.Variable()
    return b, b0, Y - b0 - X @ b


def squares(r):
    return cp.sum_squares(r) / (2 * N)


@case()
def dantzig(t):
    b, centred = cp.Variable(P), X - X.mean(0)
    correlations = centred.T @ (Y - Y.mean() - centred @ b) / N
    return cp.norm1(b), [correlations <= t, correlations >= -t], b, Y.mean() - X.mean(0) @ b


@case()
def basis_pursuit(eps):
    b, b0, r = linear()
    return cp.norm1(b), [cp.norm(r) <= np.sqrt(2 * N * eps)], b, b0


@case(GROUPS)
def exclusive(lam):
    (b, b0, r), size = linear(), cp.Variable(P)
    return squares(r) + lam * cp.sum_squares(cp.hstack([cp.sum(size[g]) for g in GROUPS])), [cp.abs(b) <= size], b, b0


@case(GROUPS)
def cooperative(lam):
    (b, b0, r), signed = linear(), cp.Variable((2, P), nonneg=True)
    penalty = sum(cp.norm(signed[side, g]) for g in GROUPS for side in (0, 1))
    return squares(r) + lam * penalty, [b == signed[0] - signed[1]], b, b0


@case()
def berhu(lam):
    """The function is the least (b² / s + s) / 2 over 0 < s <= M."""
    (b, b0, r), s = linear(), cp.Variable(P)
    return squares(r) + lam * sum(cp.quad_over_lin(b[j], s[j]) + s[j] for j in range(P)) / 2, [s <= 0.5], b, b0


@case()
def trace(lam):
    b, b0, r = linear()
    values, vectors = np.linalg.eigh(np.cov(X.T, bias=True))
    return squares(r) + lam * cp.normNuc((vectors * np.sqrt(values)).T @ cp.diag(b)), [], b, b0


@case(3, 2, X=DECLARED["with_modifiers"](MAIN, MODIFIERS), y=VARYING)
def pliable(lam):
    b0, theta0, beta, theta = cp.Variable(), cp.Variable(2), cp.Variable(3), cp.Variable((3, 2))
    fitted = b0 + MODIFIERS @ theta0 + sum(cp.multiply(MAIN[:, j], beta[j] + MODIFIERS @ theta[j]) for j in range(3))
    norms = sum(cp.norm(cp.hstack([beta[j : j + 1], theta[j]])) + cp.norm(theta[j]) for j in range(3))
    objective = squares(VARYING - fitted) + lam * (norms + cp.sum(cp.abs(theta))) / 2
    return objective, [], cp.hstack([theta0, beta, *theta]), b0


@case(3, X=DECLARED["with_pairs"](MAIN), y=VARYING)
def hiernet(lam):
    """The paper's own form, with the hierarchy as a constraint on the positive and negative parts."""
    b0, plus, minus = cp.Variable(), cp.Variable(3, nonneg=True), cp.Variable(3, nonneg=True)
    theta = cp.Variable((3, 3), symmetric=True)
    fitted = b0 + MAIN @ (plus - minus) + cp.sum(cp.multiply(MAIN @ theta, MAIN), axis=1) / 2
    objective = squares(VARYING - fitted) + lam * (cp.sum(plus + minus) + cp.sum(cp.abs(theta)) / 2)
    constraints = [cp.diag(theta) == 0, cp.sum(cp.abs(theta), axis=1) <= plus + minus]
    return objective, constraints, cp.hstack([plus - minus, theta[0, 1:], theta[1, 2:]]), b0


@case(EDGES, 2, X=sp.block_diag([X[rows, :2] for rows in NODES], format="csr"))
def network(lam):
    own = [cp.Variable(2) for _ in NODES]
    loss = sum(squares(Y[rows] - X[rows, :2] @ b) for rows, b in zip(NODES, own, strict=True))
    return loss + lam * sum(cp.norm(own[i] - own[j]) for i, j in EDGES), [], cp.hstack(own), cp.Constant(0)


@case([None, 0, 0, 1, 1, 2])
def tree(lam):
    b, b0, r = linear()
    return (
        squares(r) + lam * sum(cp.norm(b[g]) for g in ([0, 1, 2, 3, 4, 5], [1, 3, 4], [2, 5], [3], [4], [5])),
        [],
        b,
        b0,
    )


@case()
def lava(lam):
    (b, b0, r), dense = linear(), cp.Variable(P)
    return squares(r) + lam * (cp.norm1(b - dense) + 2 * cp.sum_squares(dense)), [], b, b0


@case(y=SEVERAL)
def low_rank_sparse(lam):
    low, sparse, b0 = cp.Variable((P, 3)), cp.Variable((P, 3)), cp.Variable(3)
    r = SEVERAL - X @ (low + sparse) - cp.outer(np.ones(N), b0)
    return squares(r) + lam * (cp.normNuc(low) + 0.4 * cp.sum(cp.abs(sparse))), [], low + sparse, b0


@case()
def concomitant_huber(lam):
    """σ H(r / σ) is the least r² / s + M² (s - σ) over s >= σ."""
    (b, b0, r), scale, s, ratio = linear(), cp.Variable(nonneg=True), cp.Variable(N), cp.Variable(N)
    constraints = [s >= scale, cp.SOC(ratio + s, cp.vstack([2 * r, ratio - s]))]
    return scale + cp.mean(ratio + 1.35**2 * (s - scale)) + lam * cp.norm1(b), constraints, b, b0


@case(X=X[:-1], y=Y[:-1])  # with 35 rows no level falls between two residuals, so the intercepts are unique
def composite_quantile(lam):
    b, b0 = cp.Variable(P), cp.Variable(5)
    residuals = {(k + 1) / 6: Y[:-1] - X[:-1] @ b - b0[k] for k in range(5)}
    loss = sum(cp.mean(cp.maximum(tau * r, (tau - 1) * r)) for tau, r in residuals.items())
    return loss + 5 * lam * cp.norm1(b), [], cp.outer(b, np.ones(5)), b0


@case()
def wilcoxon(lam):
    b, (i, j) = cp.Variable(P), np.transpose(list(combinations(range(N), 2)))
    objective = cp.norm1(Y[i] - Y[j] - (X[i] - X[j]) @ b) / (N * (N - 1)) + lam * cp.norm1(b)
    return objective, [], b, cp.sum_largest(Y - X @ b, N // 2 + 1) / 2 - cp.sum_largest(Y - X @ b, N // 2 - 1) / 2


@case(X=X[:-1], y=Y[:-1])
def cvar(lam):
    b, b0, r = linear()
    return cp.sum_largest(cp.abs(r[:-1]), 7) / 7 + lam * cp.norm1(b), [], b, b0


@case(y=LABELS, data={"sensitive": SENSITIVE})
def fair(lam):
    b, b0 = cp.Variable(P), cp.Variable()
    covariance = np.cov(SENSITIVE, X.T, bias=True)[0, 1:] @ b
    loss = cp.mean(cp.logistic(cp.multiply(1 - 2 * LABELS, b0 + X @ b)))
    return loss + lam * cp.norm1(b), [covariance <= 0.02, covariance >= -0.02], b, b0


BUDGETS = {"dantzig": 0.2, "basis_pursuit": 0.8}


def assert_solves(fit, by_hand, strength, *, coefficients=True):
    objective, constraints, coef, intercept = by_hand(strength)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    solve_tightly(problem)
    assert fit.objective == pytest.approx(problem.value, rel=1e-6, abs=1e-8)
    if coefficients:  # an interior point's are good to about the square root of its gap
        np.testing.assert_allclose(fit.coef, coef.value, atol=1e-4)
        np.testing.assert_allclose(fit.intercept, intercept.value, atol=1e-4 * np.abs(X.mean(0)).sum())


def test_every_entry_has_a_case():
    assert len(CASES) == PAGE.count("\n### ")


@pytest.mark.parametrize("name", CASES)
def test_the_fit_solves_the_problem_written_by_hand(name):
    model, X, y, data, by_hand = CASES[name]
    fit = model.fit(X, y, data=data)
    assert fit.coef.any()
    assert "failed" not in fit.route
    assert_solves(fit, by_hand, BUDGETS.get(name, model.lam))


@pytest.mark.parametrize("name", CASES)
def test_so_does_each_point_of_an_automatic_path(name):
    model, X, y, data, by_hand = CASES[name]
    path = model.path(X, y, data=data, n_lams=3, min_ratio=0.05)
    for k, strength in enumerate(path.ts if name in BUDGETS else path.lams):
        assert_solves(path[k], by_hand, strength, coefficients=k > 0)  # at lambda_max they need not be unique
    assert not np.allclose(path.coefs[0], path.coefs[-1])
    assert "failed" not in path[-1].route
