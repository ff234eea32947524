"""Textbook facts about least squares, ridge, the lasso and the multinomial model."""

import numpy as np
import pytest

import cvxreg as cr
from tests.support import correlated, make_data

X, y = make_data()
N, P = X.shape
XC, YC = X - X.mean(0), y - y.mean()
RSS_OVER_N = 2 * cr.SquaredLoss()


@pytest.mark.parametrize("model", [cr.ols(), cr.ridge(0.2), cr.lasso(0.1), cr.lasso(t=1.0)], ids=repr)
def test_centring_gives_the_same_slopes(model):
    fit = model.fit(X, y)
    np.testing.assert_allclose(model.replace(intercept=False).fit(XC, YC).coef, fit.coef, atol=1e-9)
    assert fit.intercept == pytest.approx(y.mean() - X.mean(0) @ fit.coef)


def test_ols_solves_the_normal_equations():
    np.testing.assert_allclose(cr.ols(intercept=False).fit(X, y).coef, np.linalg.solve(X.T @ X, X.T @ y))


@pytest.mark.parametrize("design", [np.column_stack([X, 100 * X[:, 0] - X[:, 1]]), correlated(N, 90)])
def test_rank_deficient_ols_has_the_least_norm_in_the_users_units(design):
    fit = cr.ols(intercept=False).fit(design, y)
    np.testing.assert_allclose(fit.coef, np.linalg.pinv(design) @ y, atol=1e-9)
    assert fit.rank == np.linalg.matrix_rank(design)


def test_ridge_and_its_degrees_of_freedom():
    model = cr.ridge(0.3, loss=RSS_OVER_N)
    np.testing.assert_allclose(model.fit(X, y).coef, np.linalg.solve(XC.T @ XC + N * 0.3 * np.eye(P), XC.T @ y))
    smoother, d = model.fit(X, np.eye(N)).predict(X), np.linalg.svd(XC, compute_uv=False)
    assert np.trace(smoother) - 1 == pytest.approx((d**2 / (d**2 + N * 0.3)).sum())


def test_ridge_shrinks_together_and_the_lasso_one_by_one():
    ridge = cr.ridge().path(X, y)
    assert (ridge.n_nonzero == P).all() and (np.diff(np.linalg.norm(ridge.coefs, axis=1)) > 0).all()
    assert set(cr.lasso().path(X, y, n_lams=600).n_nonzero) == set(range(P + 1))


@pytest.mark.parametrize("lam", [0.01, 0.1, 0.3])
def test_an_orthonormal_lasso_soft_thresholds_ols(lam):
    Q = np.linalg.qr(X)[0]
    expected = np.sign(Q.T @ y) * np.maximum(np.abs(Q.T @ y) - N * lam / 2, 0)
    np.testing.assert_allclose(cr.lasso(lam, loss=RSS_OVER_N, intercept=False).fit(Q, y).coef, expected, rtol=1e-10)


@pytest.mark.parametrize("named", [cr.lasso, cr.ridge, cr.elastic_net])
def test_the_penalized_fit_solves_the_constrained_problem(named):
    penalized = named(0.2).fit(X, y)
    constrained = named(t=penalized.penalty_value).fit(X, y)
    np.testing.assert_allclose(constrained.coef, penalized.coef, atol=1e-8)
    assert constrained.multipliers[0] == pytest.approx(0.2)
    slack = named(t=1e3).fit(X, y)
    np.testing.assert_allclose(slack.coef, cr.ols().fit(X, y).coef, atol=1e-8)
    assert slack.multipliers[0] == 0


def test_contours_meet_the_diamond_at_a_corner_and_the_disc_off_the_axes():
    rng, corners, axes = np.random.default_rng(0), 0, 0
    for seed in range(30):
        design = correlated(20, 2, seed)
        angle = rng.uniform(0, 2 * np.pi)
        target = design @ [3 * np.cos(angle), 3 * np.sin(angle)]
        corners += not cr.lasso(t=1).fit(design, target).coef.all()
        axes += not cr.ridge(t=1).fit(design, target).coef.all()
    assert corners >= 15 and axes == 0


def test_a_duplicated_column():
    doubled = np.column_stack([X, X[:, 0]])
    lasso, net = cr.lasso(0.1).fit(doubled, y), cr.elastic_net(0.1).fit(doubled, y)
    assert lasso.coef[0] + lasso.coef[-1] == pytest.approx(cr.lasso(0.1).fit(X, y).coef[0])
    assert net.coef[0] == pytest.approx(net.coef[-1]) and net.coef[0] > 0


@pytest.mark.parametrize("classes", [3, 4])
def test_what_a_multinomial_penalty_centres(classes):
    labels = np.argsort(np.argsort(y)) * classes // N
    by_entry, by_row, added = (
        cr.Model(cr.MultinomialLoss(), penalty, lam=0.04).fit(X, labels)
        for penalty in (cr.L1(), cr.RowL2(), cr.RowL2() + cr.L1())
    )
    assert [fit.intercept.sum() for fit in (by_entry, by_row, added)] == pytest.approx([0, 0, 0], abs=1e-12)
    assert max((side * by_entry.coef > 0).sum(1).max() for side in (1, -1)) <= classes // 2
    np.testing.assert_allclose(by_row.coef.sum(1), 0, atol=1e-6)
    assert (by_row.coef.all(1) == by_row.coef.any(1)).all() and by_row.coef.any()
    assert np.abs(added.coef.sum(1)).max() > 1e-3
