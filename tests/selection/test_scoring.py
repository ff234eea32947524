"""Deviances, and scoring functions of every kind, against scikit-learn."""

from functools import partial

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.model_selection import KFold, cross_val_score

import cvxreg as cr
from tests.support import make_data

FOLDS = list(KFold(3, shuffle=True, random_state=0).split(np.arange(90)))
POISSON_BY_HAND = cr.CustomLoss(
    lambda eta, y: cp.exp(eta) - cp.multiply(y, eta), lambda eta, y: (np.exp(eta) - y, np.exp(eta))
)


def scores(model, X, y, scoring=None, **options):
    return cr.cross_validate(model, X, y, cv=FOLDS, lams=[model.lam], scoring=scoring, **options).scores[:, 0]


@pytest.mark.parametrize(
    ("loss", "metric", "multiple"),
    [
        (cr.SquaredLoss(), "neg_mean_squared_error", 1),
        (cr.PoissonLoss(), "neg_mean_poisson_deviance", 1),
        (cr.LogisticLoss(), "neg_log_loss", 2),
        (cr.MultinomialLoss(), "neg_log_loss", 2),
    ],
)
def test_the_deviance_is_twice_the_default_score(loss, metric, multiple):
    X, y = make_data(loss, n=90)
    model, given = cr.lasso(0.05, loss=loss), {"sample_weight": np.linspace(1, 3, 90)}
    deviance = scores(model, X, y, "deviance", **given)
    assert_allclose(deviance, -multiple * scores(model, X, y, metric, **given))
    assert_allclose(deviance, 2 * scores(model, X, y, **given))
    assert_allclose(deviance, scores(cr.lasso(0.15, loss=3 * loss), X, y, "deviance", **given), rtol=1e-6)


@pytest.mark.parametrize("loss", [cr.PoissonLoss(), POISSON_BY_HAND], ids=["built in", "custom"])
def test_the_size_of_the_counts_does_not_widen_the_one_standard_error_rule(loss):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(90, 5)), rng.normal(3, 2.5, 90)
    y = rng.poisson(np.exp(offset + X[:, :2] @ [0.3, -0.2]))
    result = cr.cross_validate(cr.lasso(loss=loss), X, y, offset=offset, cv=FOLDS, refit="1se", n_lams=10)
    assert_allclose(result.fit.coef[:2], [0.3, -0.2], atol=0.05)
    train, test = FOLDS[0]
    fit = result.fit.model.fit(X[train], y[train], offset=offset[train])
    expected = metrics.mean_poisson_deviance(y[test], np.exp(fit.linear_predictor(X[test], offset=offset[test])))
    assert y.min() == 0 and result.scores[0, result.index_1se] == pytest.approx(expected / 2, rel=1e-5)


def test_proportions_that_are_fitted_exactly_have_no_deviance():
    x = np.linspace(-2, 2, 90)
    assert_allclose(scores(cr.Model(cr.LogisticLoss(), cr.L1(), lam=0), x, 1 / (1 + np.exp(-x))), 0, atol=1e-10)


@pytest.mark.parametrize("loss", [cr.LogisticLoss(), cr.HingeLoss(), cr.MultinomialLoss()], ids=repr)
@pytest.mark.parametrize(
    "metric",
    [
        metrics.accuracy_score,
        metrics.cohen_kappa_score,
        metrics.matthews_corrcoef,
        metrics.zero_one_loss,
        partial(metrics.f1_score, average="macro", pos_label=None),
    ],
)
def test_metrics_of_labels_get_labels(loss, metric):
    X, y = make_data(loss, n=90)
    model, labels = cr.ridge(0.05, loss=loss), np.array(["z", "b", "m"])[y]
    result = cr.cross_validate(model, X, labels, cv=FOLDS, lams=[0.05], scoring=metric)
    scorer = metrics.make_scorer(metric)
    assert_allclose(result.scores[:, 0], cross_val_score(cr.Classifier(model), X, labels, cv=FOLDS, scoring=scorer))
    assert result.greater_is_better == (metric is not metrics.zero_one_loss)


def test_metrics_of_probabilities_and_margins_get_those():
    X, y = make_data(cr.LogisticLoss(), n=90)
    model = cr.ridge(0.05, loss=cr.LogisticLoss())
    assert_allclose(scores(model, X, y, metrics.log_loss), scores(model, X, y))
    assert_allclose(scores(model, X, y, metrics.brier_score_loss), scores(model, X, y, "mse"))
    assert_allclose(scores(model, X, y, metrics.hinge_loss), scores(model, X, y, cr.HingeLoss()))


def test_a_scorer_gets_the_held_out_rows_and_a_fitted_estimator():
    def scorer(estimator, X, y):
        errors = np.abs(estimator.predict(X) - y) * X["c1"] ** 2
        return -errors.mean() + estimator.predict(2 * X).std() + estimator.coef_[0] + estimator.score(X, y)

    X, y = make_data(n=90, p=3)
    model, frame = cr.lasso(0.05), pd.DataFrame(X).add_prefix("c")
    expected = cross_val_score(cr.Regressor(model), frame, y, cv=FOLDS, scoring=scorer)
    assert_allclose(scores(model, frame, y, scorer), expected)
    assert_allclose(scores(model, "c0 + c1 + c2", y, scorer, data=frame), expected)
    with pytest.raises(cr.InputError, match="only read in chunks"):
        scores(model, da.from_array(X, (30, 3)), y, scorer)


def test_a_scorer_of_classes_sees_them_sorted():
    scorer = lambda estimator, X, y: estimator.predict_proba(X + 1)[:, 1].mean() + estimator.coef_.ravel()[0]
    X, y = make_data(cr.LogisticLoss(), n=90)
    model, labels = cr.ridge(0.05, loss=cr.LogisticLoss()), pd.Categorical.from_codes(y, ["control", "case"])
    expected = cross_val_score(cr.Classifier(model), X, np.asarray(labels), cv=FOLDS, scoring=scorer)
    assert_allclose(scores(model, X, labels, scorer), expected)


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        (lambda y, chance: metrics.f1_score(y, chance), "make_scorer"),
        (lambda y, chance: y - chance, "one number"),
        (lambda estimator, X, y: X["age"].mean(), "held-out rows of X"),
        (metrics.fbeta_score, "beta"),
    ],
)
def test_a_function_that_fails_is_explained(scoring, message):
    with pytest.raises(cr.InputError, match=message):
        scores(cr.lasso(0.05, loss=cr.LogisticLoss()), *make_data(cr.LogisticLoss(), n=90), scoring)
