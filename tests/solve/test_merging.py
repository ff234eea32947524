"""Penalties that tie columns together, against their CVXPY declarations."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.solve.engines.tied.engine import Tied


def edges(b):
    rng = np.random.default_rng(1)
    starts = rng.integers(b.size, size=2 * b.size)
    return b[starts] - b[(starts + rng.integers(1, b.size, len(starts))) % b.size]


def overlapping(b):
    return sum(cp.norm(b[start : start + 10]) for start in range(0, b.size - 5, 5))


PENALTIES = {
    "fused": lambda b: cp.norm1(b) + 0.5 * cp.tv(b),
    "graph": lambda b: cp.norm1(b) + np.linspace(0.1, 0.4, 2 * b.size) @ cp.abs(edges(b)),
    "rising": lambda b: cp.norm1(b) + 0.5 * cp.sum(cp.pos(-cp.diff(b))) + 0.5 * cp.norm(b),
    "sparse overlap": lambda b: cp.norm1(b) + 0.5 * overlapping(b),
    "overlap": overlapping,
    "fusing alone": lambda b: cp.norm1(edges(b)),
    "smooth": lambda b: cp.norm1(b) + cp.sum_squares(2 * cp.diff(b)),
    "monotone": lambda b: (cp.norm1(b), [cp.diff(b[:20]) >= 0, b <= 0.7]),
}


def data(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X[:, 1:] += 0.6 * X[:, :-1]
    return X + 2, X[:, 5:12].sum(1) - X[:, 22] + rng.standard_normal(n)


def least(penalty, X, y, lam, loss=lambda eta, y: cp.sum_squares(y - eta) / 2):
    b = cp.Variable(X.shape[1])
    value, constraints = declared if isinstance(declared := penalty(b), tuple) else (declared, [])
    return cp.Problem(cp.Minimize(loss(X @ b + cp.Variable(), y) / len(y) + lam * value), constraints).solve("CLARABEL")


@pytest.fixture
def unaided(monkeypatch):
    monkeypatch.setattr(Tied, "_solve", lambda *_: pytest.fail("The active-set method gave up"))


@pytest.mark.parametrize("shape", [(120, 30), (30, 300)])
@pytest.mark.parametrize("name", PENALTIES)
def test_path_matches_the_declaration(name, shape, unaided):
    X, y = data(*shape)
    path = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(PENALTIES[name])).path(X, y, lams=np.geomspace(3, 0.02, 15))
    assert all(route.endswith("active set with ties") for route in path.routes)
    for place in (4, 14):
        assert path[place].objective == pytest.approx(least(PENALTIES[name], X, y, path.lams[place]), rel=1e-6)


@pytest.mark.parametrize("name", ["graph", "rising", "sparse overlap"])
def test_logistic_fit_on_sparse_columns(name, unaided):
    X, y = data(60, 300)
    X, y = sp.csc_array(X * (X > 2.5)), 1.0 * (y > 0)
    fit = cr.Model(cr.LogisticLoss(), cr.CustomPenalty(PENALTIES[name]), lam=0.02).fit(X, y)
    assert fit.route == "working set > Newton > active set with ties"
    expected = least(PENALTIES[name], X, y, 0.02, lambda eta, y: cp.sum(cp.logistic(eta) - cp.multiply(y, eta)))
    assert fit.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["fused", "graph", "rising"])
def test_badly_scaled_and_repeated_columns(name):
    X, y = data(80, 30)
    X *= np.geomspace(1e-2, 1e2, 30)
    X[:, 6], X[:, 20] = X[:, 5], 1.0
    fit = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(PENALTIES[name]), lam=0.01).fit(X, y)
    assert fit.route == "active set with ties"
    assert fit.objective == pytest.approx(least(PENALTIES[name], X, y, 0.01), rel=1e-6)


@pytest.mark.parametrize("shape", [(120, 30), (25, 280)])
def test_slope_path_matches_the_declaration(shape, unaided):
    X, y = data(*shape)
    weights = np.r_[np.linspace(3, 1, 8), np.ones(shape[1] - 8)]
    path = cr.Model(cr.SquaredLoss(), cr.SortedL1(weights)).path(X, y, lams=np.geomspace(1, 0.005, 15))
    assert all(route.endswith("active set with ranks") for route in path.routes)
    for place in (4, 14):
        expected = least(lambda b: cp.norm1(b) + cp.dotsort(cp.abs(b), weights[:7] - 1), X, y, path.lams[place])
        assert path[place].objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["fused", "graph", "rising", "overlap", "fusing alone"])
def test_lambda_max_is_the_dual_norm(name):
    X, y = data(40, 60)
    X, y, b = X - X.mean(0), y - y.mean(), cp.Variable(60)
    left = y - X.sum(1) * (X.sum(1) @ y) / (X.sum(1) @ X.sum(1)) * (name == "fusing alone")
    expected = cp.Problem(cp.Maximize(left @ X @ b / 40), [PENALTIES[name](b) <= 1]).solve("CLARABEL")
    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(PENALTIES[name]))
    assert model.lambda_max(X, y) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("penalty", [cp.norm1, PENALTIES["fused"], PENALTIES["sparse overlap"]])
def test_square_root_loss_through_interpolation(penalty):
    X, y = data(25, 80)
    model = cr.Model(cr.SqrtLoss(), cr.CustomPenalty(penalty))
    path = model.path(X, y, lams=np.geomspace(1, 0.01, 12))
    assert all(route.startswith("scaled least squares") and "failed" not in route for route in path.routes)
    np.testing.assert_allclose(path[-1].predict(X), y, atol=1e-8)
    for place in (2, 4, 11):
        expected = least(penalty, X, y, path.lams[place], lambda eta, y: 5 * cp.norm(y - eta))
        assert path[place].objective == pytest.approx(expected, rel=1e-6)
        assert model.replace(lam=path.lams[place]).fit(X, y).objective == pytest.approx(expected, rel=1e-6)


def test_low_rank_plus_sparse_has_a_prox():
    def penalty(b):
        low, scattered = cp.Variable(b.shape), cp.Variable(b.shape)
        return cp.normNuc(low) + 0.4 * cp.sum(cp.abs(scattered)), [b == low + scattered]

    X, _ = data(50, 30)
    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(penalty), lam=0.1)
    fit = model.fit(X[:, :6], X[:, 4:8])
    assert fit.route == "proximal gradient"
    assert fit.objective == pytest.approx(model.to_cvxpy(X[:, :6], X[:, 4:8]).problem.solve("CLARABEL"), rel=1e-6)


def test_working_set_under_a_fixed_sum():
    X, y = data(30, 300)
    model = cr.Model(cr.SquaredLoss(), cr.L1(), lam=0.2, constraints=[cr.CustomConstraint(lambda b: [cp.sum(b) == 0])])
    fit, slopes = model.fit(X, y), (X - X.mean(0)).T @ y / 30
    assert fit.route == "working set > tied terms"
    assert fit.objective == pytest.approx(least(lambda b: (cp.norm1(b), [cp.sum(b) == 0]), X, y, 0.2), rel=1e-6)
    assert model.lambda_max(X, y) == pytest.approx(np.ptp(slopes) / 2, rel=1e-7)


def test_network_of_nodes_with_one_row_each():
    rng = np.random.default_rng(0)
    X, y = sp.block_diag(rng.standard_normal((150, 1, 3)), "csc"), rng.standard_normal(150)

    def penalty(b):
        return cp.sum(cp.norm(cp.diff(cp.reshape(b, (150, 3), order="C")), 2, axis=1)) + 0.1 * cp.sum_squares(b)

    fit = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(penalty), lam=0.005).fit(X, y)
    assert fit.route == "tied terms"
    assert fit.objective == pytest.approx(least(penalty, X, y, 0.005), rel=1e-6)
