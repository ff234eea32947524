"""Degrees of freedom against the numerical divergence, criteria against other packages, and leave-one-out."""

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import comb
from sklearn.linear_model import LassoLarsIC, RidgeCV

import cvxreg as cr
from tests.support import GROUPS, PENALTIES, make_data

SQUARES = cr.SquaredLoss()
MODELS = {name: cr.Model(SQUARES, penalty, lam=0.15) for name, penalty in PENALTIES.items()}
MODELS |= {
    "standardized": cr.Model(SQUARES, PENALTIES["fused"] + cr.Fixed(0.1 * cr.L2Squared()), lam=0.1, standardize=True),
    "fixed ridge": cr.Model(SQUARES, cr.L2Squared([0, 1, 1, 2, 0, 1]) + cr.Fixed(cr.L2Squared().on([0])), lam=0.2),
    "no intercept": cr.elastic_net(0.2, intercept=False),
    "summed": cr.ridge(3, loss=2 * cr.SquaredLoss(reduction="sum"), standardize=True),
    "lasso budget": cr.lasso(t=1.5),
    "ridge budget": cr.ridge(t=0.5),
    "group budget": cr.group_lasso(GROUPS, t=1.5),
    "constrained": cr.ridge(0.1, constraints=[cr.Bounds(-0.3), cr.LinearConstraint(np.arange(6), 1, 1)]),
    "huber": cr.elastic_net(0.1, loss=cr.HuberLoss(0.8)),
    "quantile": cr.quantile(0.33, cr.L1(), 0.05),
    "quantile ridge": cr.quantile(0.33, cr.L2Squared(), 0.1),
}


def divergence(model, X, y, **data):
    """The sum over rows of the derivative of the fitted value in that row's y, less the intercept's 1."""

    def fitted(y):
        fit = model.fit(X, y, **data)
        return fit.coef if X is None else fit.predict(X)

    base, step = fitted(y), 1e-4
    moves = [fitted(y + step * unit.reshape(y.shape)).flat[i] - base.flat[i] for i, unit in enumerate(np.eye(y.size))]
    return sum(moves) / step - model.intercept * y[0].size


@pytest.mark.parametrize("name", MODELS)
def test_degrees_of_freedom_are_the_divergence(name):
    X, y = make_data(n=16, seed=1)
    model, w = MODELS[name], np.random.default_rng(0).uniform(0.5, 2, 16)
    found = cr.degrees_of_freedom(model.fit(X, y, sample_weight=w), X, y, sample_weight=w)
    assert found == pytest.approx(divergence(model, X, y, sample_weight=w), abs=2e-3)


@pytest.mark.parametrize("penalty", [cr.RowL2(), cr.L2Squared(), cr.TotalVariation()])
def test_several_outputs(penalty):
    X, y = make_data(n=12)
    model, Y = cr.Model(SQUARES, penalty, lam=0.2), np.column_stack([y, np.cos(y) + X[:, 4]])
    assert cr.degrees_of_freedom(model.fit(X, Y), X, Y) == pytest.approx(divergence(model, X, Y), abs=2e-3)


@pytest.mark.parametrize("penalty", [PENALTIES["fused"], cr.TotalVariation(2), cr.L2Squared().of(np.tri(20))])
def test_signals(penalty):
    y = np.sin(np.arange(20) / 3) + np.random.default_rng(0).normal(0, 0.3, 20)
    model = cr.signal_model(penalty, 0.3)
    assert cr.degrees_of_freedom(model.fit(None, y), None, y) == pytest.approx(divergence(model, None, y), abs=2e-3)


@pytest.mark.parametrize("shape", [(50, 8), (20, 60)])
def test_ridge_and_lasso_paths(shape):
    X, y = make_data(n=shape[0], p=shape[1])
    path, d = cr.ridge(loss=2 * SQUARES).path(X, y, n_lams=6), np.linalg.svd(X - X.mean(0), compute_uv=False)
    assert_allclose(cr.degrees_of_freedom(path, X, y), (d**2 / (d**2 + len(y) * path.lams[:, None])).sum(1))
    path = cr.lasso().path(X, y, n_lams=12)
    assert_allclose(cr.degrees_of_freedom(path, sp.csr_array(X), y), path.n_nonzero)


def test_smooth_terms_and_no_y():
    X, y = make_data(n=25, p=3)
    model = cr.Additive(SQUARES, cr.Spline(0, strength=0.01))
    assert cr.degrees_of_freedom(model.fit(X, y), X) == pytest.approx(divergence(model, X, y), abs=2e-3)


def test_dependent_columns_and_odd_units_count_by_rank():
    X, y = make_data()
    X = np.column_stack([X * [1e-8, 1e8, 1, 1, 1, 1] + [0, 0, 1e6, 0, 0, 0], X[:, 3], np.full(60, 14.62)])
    for model in (cr.ols(), cr.lasso(1e-4, standardize=True), cr.quantile(0.33)):
        assert cr.degrees_of_freedom(model.fit(X, y), X, y) == pytest.approx(6)


def test_other_data_and_other_losses_are_refused():
    X, y = make_data()
    with pytest.raises(cr.InputError, match="not the data of the fit"):
        cr.degrees_of_freedom(cr.lasso(0.1).fit(X, y), X[:30], y[:30])
    with pytest.raises(cr.InputError, match="not a log-likelihood"):
        cr.information_criteria(cr.lasso(0.1, loss=cr.HuberLoss()).fit(X, y), X, y)


def test_criteria_match_lasso_lars_ic():
    X, y = make_data(n=80, p=10)
    for name, price in (("aic", 2), ("bic", np.log(80))):
        theirs = LassoLarsIC(name).fit(X, y)
        # Just above each knot, so that rounding does not decide whether the next column is in.
        ours = cr.information_criteria(cr.lasso().path(X, y, lams=theirs.alphas_ * (1 + 1e-7)), X, y)
        assert ours.noise_variance == pytest.approx(theirs.noise_variance_)
        assert_allclose(getattr(ours, name), theirs.criterion_ + price, rtol=1e-6)
        assert_allclose(ours.best(name).coef, theirs.coef_, atol=1e-6)
    assert_allclose(ours.ebic - ours.bic, 2 * np.log(comb(10, ours.df)), atol=1e-9)


@pytest.mark.parametrize(
    ("loss", "peer"),
    [(cr.LogisticLoss(), sm.Logit), (cr.PoissonLoss(), sm.Poisson), (cr.MultinomialLoss(), sm.MNLogit)],
)
def test_criteria_match_statsmodels(loss, peer):
    X, y = make_data(loss, n=120)
    w = np.arange(120) % 3
    ours = cr.information_criteria(
        cr.Model(loss).fit(X, y, sample_weight=w), X, y, sample_weight=w, frequency_weights=True
    )
    theirs = peer(y.repeat(w), sm.add_constant(X.repeat(w, 0))).fit(disp=0)
    assert_allclose([ours.aic[0], ours.bic[0]], [theirs.aic, theirs.bic])


def test_wide_data_quantiles_and_signals():
    X, y = make_data(n=100, p=150)
    found = cr.information_criteria(cr.lasso().path(X, y, n_lams=30), X, y)
    assert 0.6 < found.noise_variance < 1.7 and list(np.flatnonzero(found.best("ebic").coef)[:3]) == [0, 1, 2]
    path = cr.quantile(0.3, cr.L1()).path(X[:30, :40], y[:30], n_lams=8)
    found = cr.information_criteria(path, X[:30, :40], y[:30])
    schwarz, kept = 60 * np.log(path.loss_values[:2]) + np.log(30) * found.df[:2], ~np.isnan(found.bic)
    assert np.diff(found.bic[:2]) == pytest.approx(np.diff(schwarz)) and not kept[-1] and "left out" in found.summary()
    signal = np.repeat([0, 4, 1], 200) + np.random.default_rng(0).normal(0, 0.5, 600)
    found = cr.information_criteria(cr.denoise_path(signal, cr.TotalVariation(), lams=[100, 8, 0.1]), None, signal)
    assert found.noise_variance == pytest.approx(0.25, rel=0.2) and found.index() == 1


@pytest.mark.parametrize("p", [6, 30])
@pytest.mark.parametrize("kind", ["plain", "free column", "quadratic", "no intercept"])
def test_leave_one_out_equals_refitting(p, kind):
    X, y = make_data(n=14, p=p)
    model = {
        "plain": cr.ridge(),
        "free column": cr.Model(cr.SquaredLoss(reduction="sum"), cr.L2Squared(np.arange(p))),
        "quadratic": cr.Model(SQUARES, cr.L2Squared().of(np.diff(np.eye(p), axis=0)) + cr.Fixed(cr.L2Squared() / 9)),
        "no intercept": cr.ridge(intercept=False),
    }[kind]
    given = {"lams": [2, 0.01], "sample_weight": np.arange(14) % 4, "offset": np.sin(np.arange(14))}
    folds = [(np.delete(np.arange(14), row), [row]) for row in range(14)]
    fast, slow = cr.leave_one_out(model, X, y, **given), cr.cross_validate(model, X, y, cv=folds, **given)
    assert_allclose(fast.scores, slow.scores, rtol=1e-6)
    assert_allclose(fast.se, slow.se, rtol=1e-6)


def test_leave_one_out_matches_ridge_cv():
    X, y = make_data(n=50)
    Y = np.column_stack([y, y**2])
    ours = cr.leave_one_out(cr.ridge(), X, Y, n_lams=10, scoring="mse")
    theirs = RidgeCV(2 * 49 * ours.lams, store_cv_results=True).fit(X, Y)
    assert_allclose(ours.scores, theirs.cv_results_.sum(1), rtol=1e-7)
    with pytest.raises(cr.InputError, match="Row 3 alone"):
        cr.leave_one_out(cr.ols(), np.column_stack([X, np.arange(50) == 3]), y)
