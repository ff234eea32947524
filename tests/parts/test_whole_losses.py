"""Losses over the whole sample or with their own variables, and inverse links."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import KFold

import cvxreg as cr
from tests.support import assert_matches_declaration, make_data

X, Y = make_data(n=40)
FOLDS = list(KFold(2).split(X))


def wilcoxon(eta, y):
    return cp.dotsort(y - eta, np.linspace(-1, 1, len(y))) / len(y)


def cvar(eta, y):
    level = cp.Variable(name="level")
    return level + cp.mean(cp.pos(cp.abs(y - eta) - level)) / 0.25


def cvar_by_row(eta, y):
    level, excess = cp.Variable(name="level"), cp.Variable(len(y), nonneg=True)
    return level + excess / 0.25, [excess >= cp.abs(y - eta) - level]


def concomitant(eta, y):
    scale = cp.Variable(name="scale", nonneg=True)
    return cp.quad_over_lin(y - eta, scale) / (2 * len(y)) + scale / 2


def worst_quarter(residuals):
    return np.sort(np.abs(residuals))[-len(residuals) // 4 :].mean()


@pytest.mark.parametrize(("function", "unit"), [(wilcoxon, 1), (cvar, 1e6), (cvar_by_row, 1), (concomitant, 1e-6)])
def test_fits_paths_and_the_equivalence_check(function, unit):
    model = cr.lasso(0.05, loss=cr.CustomLoss(function))
    fit, path = model.fit(X, Y), model.path(X, unit * Y, n_lams=3)
    assert_matches_declaration(fit, X, Y)
    assert model.fit(X, unit * Y).objective == pytest.approx(unit * fit.objective)
    assert (path.n_nonzero[0], path.n_nonzero[-1] > 2) == (0, True)
    assert unit != 1 or cr.verify_equivalence(model, X, Y).holds


@pytest.mark.parametrize("solver", ["auto", "SCS"])
def test_a_rank_loss_takes_the_median_residual_as_its_intercept(solver):
    fit = cr.lasso(0.05, loss=cr.CustomLoss(wilcoxon)).fit(X, Y + 100, solver=solver)
    assert fit.intercept == pytest.approx(np.median(Y + 100 - X @ fit.coef))


def test_the_concomitant_lasso_is_the_square_root_lasso_and_gives_its_scale():
    fit, expected = (cr.lasso(0.1, loss=loss).fit(X, Y) for loss in (cr.CustomLoss(concomitant), cr.SqrtLoss()))
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-7)
    assert fit.variables == {"scale": pytest.approx(expected.loss_value)}


@pytest.mark.parametrize("function", [cvar, cvar_by_row])
def test_cvar_is_the_mean_of_the_worst_rows_in_fits_and_in_folds(function):
    model = cr.lasso(0.05, loss=cr.CustomLoss(function))
    fit = model.fit(X, Y)
    errors = np.sort(np.abs(Y - fit.predict(X)))
    assert fit.loss_value == pytest.approx(worst_quarter(errors))
    assert errors[29] - 1e-8 <= fit.variables["level"] <= errors[30] + 1e-8
    scores = [worst_quarter(Y[b] - model.fit(X[a], Y[a]).predict(X[b])) for a, b in FOLDS]
    assert cr.Regressor(model, cv=FOLDS, lams=[0.05]).fit(X, Y).cv_.mean[0] == pytest.approx(np.mean(scores))


@pytest.mark.parametrize(
    ("function", "built_in"),
    [
        (lambda eta, y: cp.sum_squares(y - eta) / (2 * len(y)), cr.SquaredLoss()),
        (lambda eta, y: cp.mean(cp.huber(y - eta, 1.345)) / 2, cr.HuberLoss()),
        (lambda eta, y: cp.norm1(y - eta) / 2 + 0.2 * cp.sum(y - eta), cr.QuantileLoss(0.7, reduction="sum")),
    ],
)
def test_a_scalar_that_is_a_sum_over_rows_is_read(function, built_in):
    model, other = (
        cr.lasso(0.05, loss=each) for each in (cr.CustomLoss(function, reduction=built_in.reduction), built_in)
    )
    fit, expected = model.fit(X, Y), other.fit(X, Y)
    assert (fit.route, fit.objective) == (expected.route, pytest.approx(expected.objective))
    np.testing.assert_allclose(*(cr.cross_validate(each, X, Y, cv=FOLDS, lams=[0.1]).mean for each in (model, other)))
    np.testing.assert_allclose(
        *(cr.bootstrap(each, X, Y, n_resamples=3).replicates for each in (model, other)), atol=1e-8
    )


def test_a_scalar_takes_weights_only_through_data():
    weights = np.arange(len(Y)) % 4

    def weighted(eta, y, data):
        return data.weights @ cp.huber(y - eta, 1.345) / (2 * data.weights.sum())

    fit, expected = (
        cr.lasso(0.05, loss=each).fit(X, Y, sample_weight=weights) for each in (cr.CustomLoss(weighted), cr.HuberLoss())
    )
    np.testing.assert_allclose([fit.objective, *fit.coef], [expected.objective, *expected.coef], atol=1e-8)
    for call in (cr.Model(cr.CustomLoss(wilcoxon)).fit, cr.Model(cr.CustomLoss(wilcoxon)).to_cvxpy):
        with pytest.raises(cr.InputError, match=r"data\.weights"):
            call(X, Y, sample_weight=weights)


def test_an_unpenalized_fit_says_why_it_has_no_sandwich():
    fit = cr.Model(cr.CustomLoss(cvar)).fit(X, Y)
    assert fit.inference is None
    assert "bootstrap" in str(fit.summary())


def test_a_budget_on_such_a_loss():
    fit = cr.Model(None, cr.L1(), constraints=[cr.CustomLoss(cvar) <= 2]).fit(X, Y)
    assert_matches_declaration(fit, X, Y)
    assert (worst_quarter(Y - fit.predict(X)), list(fit.variables)) == (pytest.approx(2), ["level"])


def test_mean_is_the_inverse_link_of_predictions_and_scores():
    y = make_data(cr.LogisticLoss(), n=40)[1]
    loss = cr.CustomLoss(lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta), mean=expit)
    own, built_in = (cr.lasso(0.02, loss=each) for each in (loss, cr.LogisticLoss()))
    estimator = clone(cr.Regressor(own)).set_params(model__loss__factor=1.0).fit(X, y)
    np.testing.assert_allclose([own.fit(X, y).predict(X), estimator.predict(X)], [built_in.fit(X, y).predict(X)] * 2)
    scores = [cr.cross_validate(each, X, y, cv=FOLDS, lams=[0.1], scoring="mse").mean for each in (own, built_in)]
    np.testing.assert_allclose(*scores)
    assert (loss.has_link, cr.CustomLoss(cvar).has_link, repr(cr.CustomLoss(cvar))) == (True, False, "CustomLoss(cvar)")
