"""The relaxed and adaptive lasso, SCAD, MCP and stability selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import KFold

import cvxreg as cr
from tests.support import GROUPS, PENALTIES, assert_matches_declaration, make_data


@pytest.mark.parametrize("p", [10, 400])
def test_relaxed_lasso(p):
    X, y = make_data(p=p)
    kept = cr.lasso(0.2).fit(X, y).coef != 0
    for phi, peer in ((0, LinearRegression()), (0.25, Lasso(0.05, tol=1e-13))):
        fit = cr.relax(cr.lasso(0.2), phi).fit(X, y)
        assert_allclose(fit.coef[kept], peer.fit(X[:, kept], y).coef_, atol=1e-7)
        assert not fit.coef[~kept].any()


def test_relaxing_keeps_fused_neighbours_and_a_custom_penalty_s_ties():
    y = np.repeat([0.0, 3, 1], 10) + np.random.default_rng(0).normal(0, 0.2, 30)
    model = cr.signal_model(cr.TotalVariation(), 2)
    pieces = np.cumsum(np.diff(model.fit(None, y).coef, prepend=0) != 0)
    assert_allclose(cr.relax(model).fit(None, y).coef, pd.Series(y).groupby(pieces).transform("mean"), atol=1e-8)
    X, y = make_data()
    model = cr.Model(cr.SquaredLoss(), PENALTIES["custom"], lam=0.1)
    runs = pd.get_dummies(model.fit(X, y).coef).to_numpy(float)
    assert_allclose(cr.relax(model).fit(X, y).coef, runs @ LinearRegression().fit(X @ runs, y).coef_, atol=1e-7)
    Y, model = np.column_stack([y, X[:, 5] - y]), cr.fused_lasso(0.05, 0.3, standardize=True)
    tied = [np.abs(np.diff(m.fit(X, Y).coef.T * X.std(0))) < 1e-9 for m in (model, cr.relax(model))]
    assert_array_equal(*tied)


@pytest.mark.parametrize("standardize", [False, True])
def test_adaptive_lasso_is_a_lasso_on_rescaled_columns(standardize):
    X, y = make_data()
    X = X * [1, 3, 0.2, 1, 1, 2]
    unit = X.std(0) if standardize else 1
    size = (LinearRegression().fit(X, y).coef_ * unit) ** 2 / unit
    fit = cr.adaptive(cr.lasso(0.05, standardize=standardize), power=2).fit(X, y)
    assert_allclose(fit.coef, Lasso(0.05, tol=1e-13).fit(X * size, y).coef_ * size, atol=1e-8)
    assert_matches_declaration(fit, X, y)


def test_adaptive_groups_zeros_and_wide_data():
    X, y = make_data()
    fit = cr.adaptive(cr.group_lasso(GROUPS, 0.1), initial=[3, 4, 0, 0, 2, 0]).fit(X, y)
    assert_allclose(
        fit.coef, [*cr.group_lasso(GROUPS[:2], 0.1, weights=[0.2, 0.5]).fit(X[:, :5], y).coef, 0], atol=1e-7
    )
    X, y = make_data(n=60, p=80)
    first = cr.lasso(0.15)
    assert not cr.adaptive(cr.lasso(1e-4), initial=first).fit(X, y).coef[first.fit(X, y).coef == 0].any()
    assert cr.adaptive(cr.lasso()).path(X, y, n_lams=5).n_nonzero[-1] > 2


def test_scad_and_mcp_threshold_an_orthogonal_design():
    z = np.array([0.5, -1.2, 1.9, 2.4, -2.9, 3.5, 5])
    X, size = np.sqrt(7) * np.eye(7), np.abs(z)
    soft = np.sign(z) * np.maximum(size - 1, 0)
    scad = np.where(size <= 2, soft, np.where(size <= 3.7, (2.7 * z - np.sign(z) * 3.7) / 1.7, z))
    assert_allclose(cr.scad(1, intercept=False).fit(X, X @ z).coef, scad, atol=1e-7)
    assert_allclose(cr.mcp(1, intercept=False).fit(X, X @ z).coef, np.where(size <= 3, 1.5 * soft, z), atol=1e-7)
    firm = 1.5 * (1 - 1 / np.hypot(*z[:2]))
    groups = cr.group_lasso([[0, 1], [2, 3, 4, 5, 6]], 1, intercept=False)
    assert_allclose(cr.mcp(groups).fit(X, X @ z).coef, [*(firm * z[:2]), *z[2:]], atol=1e-7)


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.LogisticLoss(), cr.PoissonLoss()])
def test_mcp_paths_are_stationary(loss):
    X, y = make_data(loss, n=150, p=12)
    path = cr.mcp(loss=loss, standardize=True).path(X, y, n_lams=8, min_ratio=0.03)
    for lam, fit in zip(path.lams, path, strict=True):
        pull, theta = (X / X.std(0)).T @ (y - fit.predict(X)) / len(y), fit.coef * X.std(0)
        slope = np.maximum(lam - np.abs(theta) / 3, 0)
        assert_allclose(pull, np.where(theta == 0, pull.clip(-lam, lam), slope * np.sign(theta)), atol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(path)).predict(X)[3], path[3].predict(X))


@pytest.mark.parametrize("refit", [cr.relax(cr.lasso()), cr.adaptive(cr.lasso()), cr.scad()], ids=repr)
def test_refits_are_cross_validated_from_scratch_in_each_fold(refit):
    X, y = make_data(n=90)
    result = cr.cross_validate(refit, X, y, cv=KFold(3), lams=[0.3, 0.1], scoring="mse")
    for (train, test), scores in zip(KFold(3).split(X), result.scores, strict=True):
        fits = [refit.replace(lam=lam).fit(X[train], y[train]) for lam in result.lams]
        assert_allclose(scores, [np.mean((fit.predict(X[test]) - y[test]) ** 2) for fit in fits], rtol=1e-6)
    assert_allclose(result.fit.coef, result.path.coefs[result.index_min], atol=1e-7)


def test_a_grid_ends_where_the_refit_separates_the_classes():
    X, y = make_data(cr.LogisticLoss(), n=40, p=30)
    relaxed = cr.relax(cr.lasso(loss=cr.LogisticLoss()))
    result = cr.cross_validate(relaxed, X, y, cv=2, n_lams=16)
    assert len(result.lams) < 16 and np.isinf(result.mean[-1]) and np.isfinite(result.mean[result.index_min])
    assert "separated" in result.summary()
    with pytest.raises(cr.UnboundedError, match="larger lambda"):
        relaxed.replace(lam=1e-3).fit(X, y)


def test_bad_refits():
    X, y = make_data()
    for make, message in [
        (lambda: cr.relax(cr.lasso().fit(X, y)), "takes a model"),
        (lambda: cr.relax(cr.lasso(), 2), "phi"),
        (lambda: cr.adaptive(cr.ols()), "needs a penalty"),
        (lambda: cr.adaptive(cr.lasso(), initial=[1, 2]).fit(X, y), "initial has shape"),
        (lambda: cr.relax(cr.lasso().as_loss_constrained(1)), "loss in the objective"),
        (lambda: cr.scad(1, gamma=2), "above 2"),
        (lambda: cr.mcp(cr.ridge()).fit(X, y), "cannot be reweighted"),
        (lambda: cr.mcp(cr.Model(cr.SquaredLoss(), PENALTIES["sorted"])).fit(X, y), "cannot be reweighted"),
        (lambda: cr.stability_selection(cr.ridge(), X, y), "selects nothing"),
        (lambda: cr.stability_selection(cr.lasso(), X, y, threshold=0.5), "threshold"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            make()


def test_stability_selection_finds_the_signal_and_respects_its_bound():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 80))).add_prefix("c")
    noise = rng.normal(size=200)
    found = cr.stability_selection(cr.lasso(), X, X.c3 - X.c10 + 0.8 * X.c50 + noise, n_subsamples=30)
    assert found.selected_names == ["c3", "c10", "c50"] and 0.5 < found.expected_false <= 1
    assert len(cr.stability_selection(cr.lasso(), X, noise, n_subsamples=30).selected) <= 1


def test_stability_selection_counts_lasso_fits_on_complementary_halves():
    X, y = make_data(n=80, p=15)
    groups = np.arange(80) // 40
    found = cr.stability_selection(cr.lasso(), X, y, lams=[0.1], groups=groups, n_subsamples=4)
    kept = np.array([Lasso(0.1, tol=1e-12).fit(X[groups == half], y[groups == half]).coef_ != 0 for half in (0, 1)])
    assert_allclose(found.scores, kept.mean(0))
    assert found.expected_false == pytest.approx(kept.sum(1).mean() ** 2 / (0.5 * 15))
