"""`lars_path` against scikit-learn, coordinate descent and the optimality conditions."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import hadamard
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import cvxreg as cr
from tests.support import correlated, make_data


def assert_whole_path(path, X, y, **data):
    """Lambda falls to 0, and the knots and the midpoints between them all attain the lasso's minimum."""
    assert (np.diff(path.lams) < 0).all() and path.lams[-1] == 0
    lams, coefs, intercepts = (
        np.concatenate([a, (a[1:] + a[:-1]) / 2]) for a in (path.lams, path.coefs, path.intercepts)
    )
    values = ((y - coefs @ X.T - intercepts[:, None]) ** 2).mean(1) / 2 + lams * np.abs(coefs).sum(1)
    best = path.model.path(X, y, lams=lams, tol=1e-8, **data).objectives
    np.testing.assert_allclose(values, best, rtol=1e-8, atol=1e-13 * best[0])


def test_diabetes_has_a_variable_that_leaves_and_returns():
    X, y = load_diabetes(return_X_y=True)
    path = cr.lars_path(X, y)
    lams, _, coefs = linear_model.lars_path(X, y - y.mean(), method="lasso")
    np.testing.assert_allclose(path.lams, lams, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(path.coefs, coefs.T, atol=1e-7)
    assert path.n_nonzero.tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 10]
    assert (path.coefs[-4:, 6] != 0).tolist() == [True, False, False, True]


def test_coordinate_descent_and_least_angle_regression_agree():
    X, y = make_data()
    path = cr.lars_path(X, y)
    descent = cr.lasso().path(X, y, lams=path.lams, solver="cd")
    np.testing.assert_allclose(descent.coefs, path.coefs, atol=1e-7)
    np.testing.assert_allclose(descent.intercepts, path.intercepts, atol=1e-7)
    assert "least angle" in path[2].route and path[2].certificate.value < 1e-12


def test_more_columns_than_rows_ends_by_interpolating():
    X, y = make_data(n=20, p=60)
    path = cr.lars_path(X, y)
    assert_whole_path(path, X, y)
    assert path.n_nonzero.max() == 19 and path[-1].predict(X) == pytest.approx(y)


def test_tied_columns_share_a_knot():
    X = hadamard(8)[:, 1:].astype(float)
    path = cr.lars_path(X, X @ [3, -3, 3, 1, -1, 0, 0])
    assert path.lams == pytest.approx([3, 1, 0]) and path.n_nonzero.tolist() == [0, 3, 5]


@pytest.mark.parametrize("seed", range(12))
def test_small_integer_designs_are_full_of_ties(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-1, 2, (6, 14)).astype(float), rng.integers(-2, 3, 6).astype(float)
    assert_whole_path(cr.lars_path(X, y, intercept=bool(seed % 2)), X, y)


@pytest.mark.parametrize("n", [40, 4000])
def test_duplicate_dependent_and_constant_columns(n):
    X, y = make_data(n=n)
    X = np.column_stack([X, X[:, 0], -X[:, 1], (X[:, 0] + X[:, 2]) / 2, 3 * X[:, 3] - X[:, 4], np.full(n, 14.62)])
    path = cr.lars_path(X, y)
    assert_whole_path(path, X, y)
    assert not path.coefs[:, [6, 7, 10]].any()


@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_and_weighted_equal_dense_and_repeated(standardize):
    X, y = make_data(n=40, p=12)
    X[np.abs(X) < 0.8], weight = 0, np.arange(40) % 3
    path = cr.lars_path(sp.csr_array(X), y, sample_weight=weight, standardize=standardize)
    same = cr.lasso(standardize=standardize).path(X.repeat(weight, 0), y.repeat(weight), lams=path.lams)
    np.testing.assert_allclose(path.coefs, same.coefs, atol=1e-9)
    np.testing.assert_allclose(path.objectives, same.objectives)


def test_mixed_units_and_bad_conditioning_end_at_least_squares():
    for X, y in (cr.datasets.load_fiscal_revenue(), (correlated(60, 6) * 100.0 ** np.arange(-3, 3), make_data()[1])):
        np.testing.assert_allclose(cr.lars_path(X, y).coefs[-1], cr.ols().fit(X, y).coef, rtol=1e-8)


def test_stopping_early_and_having_nothing_to_fit():
    X, y = make_data()
    whole, short = cr.lars_path(X, y), cr.lars_path(X, y, min_ratio=0.1)
    assert short.lams == pytest.approx([*whole.lams[whole.lams > 0.1 * whole.lams[0]], 0.1 * whole.lams[0]])
    flat = cr.lars_path(X, np.full(len(y), 3.0))
    assert flat.lams.tolist() == [0] and flat.intercepts.tolist() == [3] and not flat.coefs.any()
    with pytest.raises(cr.InputError, match="takes one"):
        cr.lars_path(X, np.column_stack([y, y]))
