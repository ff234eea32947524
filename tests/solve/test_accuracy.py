"""Inputs on which a small gradient says little about the coefficients. Each has a value known by other means."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import linprog
from statsmodels.datasets import longley

import cvxreg as cr
from tests.support import assert_matches_declaration, correlated, make_data


def error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def rational_least_squares(A, y):
    """Gauss-Jordan elimination on the normal equations, without rounding."""
    exact = np.vectorize(Fraction)(np.column_stack([A, y]))
    rows = exact[:, :-1].T @ exact
    for k in range(len(rows)):
        rows[k] /= rows[k, k]
        for i in set(range(len(rows))) - {k}:
            rows[i] -= rows[i, k] * rows[k]
    return rows[:, -1].astype(float)


def polynomial(x, degree, noise):
    X = x[:, None] ** np.arange(1, degree + 1)
    return X, 1 + X.sum(1) + noise * np.random.default_rng(0).standard_normal(len(x))


ILL_CONDITIONED = {
    "longley": lambda: (longley.load().exog.to_numpy(), longley.load().endog.to_numpy()),
    "quintic": lambda: polynomial(np.arange(21.0), 5, 0.0),
    "noisy quintic": lambda: polynomial(np.arange(21.0), 5, 2e5),
    "degree 10": lambda: polynomial(np.linspace(-9, -3, 80), 10, 1e6),
    "years": lambda: polynomial(2010 + np.arange(300.0) % 15, 3, 1e5),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_least_squares_has_the_digits_of_householder_qr(name):
    X, y = ILL_CONDITIONED[name]()
    A, fit = np.column_stack([np.ones(len(y)), X]), cr.ols().fit(X, y)
    exact, rng, by_qr = rational_least_squares(A, y), np.random.default_rng(0), 0.0
    for _ in range(10):  # QR's own error varies with the order of the rows
        order = rng.permutation(len(y))
        Q, R = np.linalg.qr(A[order])
        by_qr = max(by_qr, np.abs(scipy.linalg.solve_triangular(R, Q.T @ y[order]) / exact - 1).max())
    assert np.abs(np.r_[fit.intercept, fit.coef] / exact - 1).max() <= 10 * by_qr


@pytest.mark.parametrize("penalty", [cr.L1(), cr.CustomPenalty(cp.norm1), cr.L2(), cr.TotalVariation()], ids=repr)
def test_the_difference_of_two_timestamps_is_found(penalty):
    rng = np.random.default_rng(3)
    opened, wait = 1.6e9 + 3e7 * rng.random(200), rng.random(200)
    X, y = np.column_stack([opened, opened + wait]), 7 * wait + 0.1 * rng.standard_normal(200)
    expected = rational_least_squares(np.column_stack([np.ones(200), X]), y)[1:]
    assert error(cr.Model(cr.SquaredLoss(), penalty, lam=1e-9).fit(X, y).coef, expected) < 1e-6


def test_a_faint_ridge_on_wide_data_is_the_shortest_interpolant():
    X, y = make_data(n=20, p=70)
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-10)[0]
    assert error(cr.ridge(1e-14).fit(X, y).coef, expected) < 1e-8


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.SqrtLoss(), cr.HuberLoss(), cr.QuantileLoss()], ids=repr)
def test_a_faint_lasso_on_wide_data_is_basis_pursuit(loss):
    X, y = make_data(n=15, p=40)
    A = np.column_stack([X, -X, np.ones(15), -np.ones(15)])
    parts = linprog(np.r_[np.ones(80), 0, 0], A_eq=A, b_eq=y).x
    assert error(cr.lasso(1e-12, loss=loss).fit(X, y).coef, parts[:40] - parts[40:80]) < 1e-6


@pytest.mark.parametrize("model", [cr.lasso(loss=cr.LogisticLoss()), cr.group_lasso(np.arange(90) // 3)], ids=repr)
def test_a_long_path_has_the_accuracy_of_single_fits(model):
    X = correlated(6000, 90, rho=0.995)
    y = X[:, 5] - X[:, 60] + np.random.default_rng(1).standard_normal(6000)
    y = y > 0 if model.loss.classifies else y
    path = model.path(X, y)
    for index in (30, 60, 99):
        assert error(path.coefs[index], model.replace(lam=path.lams[index]).fit(X, y, tol=1e-11).coef) < 1e-6


def test_a_loss_that_branches_on_y_sees_the_y_that_was_given():
    X, y = make_data()
    loss = cr.CustomLoss(lambda eta, y: cp.multiply(np.where(y > 50, 3.0, 1.0), cp.square(y - eta)))
    root, A = np.sqrt(np.where(y > 2, 3.0, 1.0)), np.column_stack([np.ones(60), X])
    expected = np.linalg.lstsq(root[:, None] * A, root * y)[0][1:]
    assert error(cr.Model(loss).fit(X, y + 48).coef, expected) < 1e-9


def test_the_zeros_that_a_low_rank_implies_are_exact():
    X, y = make_data(n=50, p=8)
    root = np.linalg.cholesky(X.T @ X / 50).T
    fit = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: cp.normNuc(root @ cp.diag(b))), lam=0.4).fit(X, y)
    declared = assert_matches_declaration(fit, X, y)
    zeros = np.abs(declared.coef.value) < 1e-5
    assert fit.polished and zeros.any() and (fit.coef == 0).tolist() == zeros.tolist()
