"""Paths over lambda and over budgets, and lambda_max."""

import io
import sys

import numpy as np
import pytest
from sklearn.linear_model import lasso_path

import cvxreg as cr
from cvxreg.support import progress
from tests.support import GROUPS, LOSSES, PENALTIES, assert_matches_declaration, make_data

KINKED = ["l1", "weighted l1", "l2", "linf", "sparse group", "latent group", "tv", "trend", "sorted", "on", "custom"]


@pytest.mark.parametrize("penalty", KINKED)
@pytest.mark.parametrize("loss", ["squared", "logistic", "quantile"])
def test_the_grid_starts_at_the_true_lambda_max(loss, penalty):
    X, y = make_data(LOSSES[loss], n=61)
    model = cr.Model(LOSSES[loss], PENALTIES[penalty])
    path = model.path(X, y, n_lams=4)
    assert path.ts[0] <= 1e-12
    assert model.replace(lam=path.lams[0] * (1 - 1e-3)).fit(X, y).penalty_value > 1e-7
    assert_matches_declaration(path[2], X, y)


@pytest.mark.parametrize("other", [cr.LInf(), cr.TotalVariation(), PENALTIES["overlapping group"]], ids=repr)
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_searched_lambda_max_gives_exact_zeros(loss, other):
    X, y = make_data(LOSSES[loss])
    assert cr.Model(LOSSES[loss], cr.L1() + other, standardize=True).path(X, y, n_lams=2).n_nonzero[0] == 0


@pytest.mark.parametrize("constraints", [[], [cr.L2() <= 1e-4]])
def test_the_ridge_grid_spans_the_shrinkage_when_the_signal_is_weak(constraints):
    rng = np.random.default_rng(0)
    X, y, model = rng.normal(size=(5000, 5)), rng.normal(size=5000), cr.ridge(constraints=constraints)
    path = model.path(X, y, n_lams=5)
    assert path.ts[0] < 0.01 * path.ts[-1]
    assert model.lambda_max(X, y) == np.inf


def test_lambda_max_counts_fixed_terms_and_bounds():
    X, y = make_data()
    penalty = cr.L1().on([0, 1, 2, 3]) + cr.Fixed(0.3 * cr.L2Squared() + 0.05 * cr.L1())
    model = cr.Model(cr.SquaredLoss(), penalty, constraints=[cr.Bounds(upper=[0] + [np.inf] * 5)])
    top = model.lambda_max(X, y)
    assert not model.replace(lam=top).fit(X, y).coef[:4].any()
    assert model.replace(lam=top * 0.999).fit(X, y).coef[:4].any()


@pytest.mark.parametrize(("n", "min_ratio", "rtol"), [(60, None, 1e-8), (4, 1e-4, 1e-8), (4, None, 1e-6)])
def test_ridge_has_no_lambda_max_and_its_path_is_the_closed_form(n, min_ratio, rtol):
    X, y = make_data(n=n)
    assert cr.ridge().lambda_max(X, y) == np.inf
    path, Z = cr.ridge().path(X, y, n_lams=12, min_ratio=min_ratio), X - X.mean(0)
    U, s, Vt = np.linalg.svd(Z, full_matrices=False)
    expected = [(y - y.mean()) @ U * (s / (s * s + 2 * n * lam)) @ Vt for lam in path.lams]
    np.testing.assert_allclose(path.coefs, expected, rtol=rtol)
    assert np.abs(path.coefs[0]).max() < 0.05 * np.abs(path.coefs[-1]).max()
    assert "spectral" in path[0].route


@pytest.mark.parametrize("shape", [(200, 30), (60, 900)])
def test_lasso_path_agrees_with_scikit_learn(shape):
    X, y = make_data(None, *shape)
    path = cr.lasso().path(X, y, n_lams=40, min_ratio=0.02)
    _, expected, _ = lasso_path(X - X.mean(0), y - y.mean(), alphas=path.lams, tol=1e-14, max_iter=100_000)
    np.testing.assert_allclose(path.coefs, expected.T, atol=1e-8)
    assert path[20].certificate.kind == "duality gap"


@pytest.mark.parametrize("penalty", ["l1", "custom"])
def test_given_lambdas_are_solved_in_the_order_given(penalty):
    X, y = make_data()
    lams = [0.01, 5.0, 0.0, 0.2, 0.01]
    model = cr.Model(cr.SquaredLoss(), PENALTIES[penalty])
    path = model.path(X, y, lams=lams)
    assert path.lams.tolist() == lams
    for lam, fit in zip(lams, path, strict=True):
        assert fit.model.lam == lam
        np.testing.assert_allclose(fit.coef, model.replace(lam=lam).fit(X, y).coef, atol=1e-10)
    np.testing.assert_allclose(path[2].coef, cr.ols().fit(X, y).coef)
    np.testing.assert_allclose(path.predict(X)[3], path[3].predict(X))


@pytest.mark.parametrize("penalty", ["l1", "ridge", "group", "custom"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_path_over_t_returns_the_path_over_lambda(loss, penalty):
    X, y = make_data(LOSSES[loss])
    model = cr.Model(LOSSES[loss], PENALTIES[penalty])
    by_lambda = model.path(X, y, n_lams=6)
    by_budget = model.path(X, y, ts=by_lambda.ts)
    np.testing.assert_allclose(by_budget.coefs, by_lambda.coefs, atol=1e-6)
    np.testing.assert_allclose(by_budget.lams, by_lambda.lams, rtol=1e-3)


def test_a_constrained_model_runs_over_the_budget_that_is_named():
    X, y = make_data()
    model = cr.lasso(t=1.0, constraints=[cr.GroupL2(GROUPS) <= 5])
    with pytest.raises(cr.InputError, match="budget="):
        model.path(X, y)
    path = model.path(X, y, budget=1, n_lams=5)
    assert path.ts[0] == 0
    assert (np.diff(path.ts) > 0).all()
    assert [budget.t for budget in path[2].model.budgets] == [1.0, path.ts[2]]
    assert_matches_declaration(path[2], X, y)


def test_the_frame_has_one_row_per_point():
    X, y = make_data(cr.MultinomialLoss())
    path = cr.lasso(loss=cr.MultinomialLoss()).path(X, y, n_lams=5)
    frame = path.to_frame()
    np.testing.assert_array_equal(frame["lam"], path.lams)
    np.testing.assert_array_equal(frame["x1[2]"], path.coefs[:, 1, 2])
    np.testing.assert_allclose(path.predict(X).sum(2), 1)


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    model, (X, y) = cr.Model(cr.SquaredLoss(), PENALTIES["custom"]), make_data()
    model.path(X, y, lams=[0.1, 0.2], solver="conic")
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    model.path(X, y, lams=[0.1, 0.2], solver="conic")
    assert stream.getvalue().count("path") == terminal
