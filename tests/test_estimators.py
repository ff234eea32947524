"""`Regressor` and `Classifier` keep scikit-learn's contracts and give its answers."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as linear
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import cvxreg as cr
from tests.support import LOSSES, PENALTIES, make_data

X, Y = make_data()
NAMES = list("abcdef")
LOGISTIC = cr.ridge(0.05, loss=cr.LogisticLoss())


@pytest.mark.parametrize(
    "estimator",
    [
        cr.Regressor(cr.lasso(0.01)),
        cr.Regressor(cr.lasso()),
        cr.Regressor(cr.ridge(), cv=3),
        cr.Classifier(cr.lasso(0.01, loss=cr.LogisticLoss())),
        cr.Classifier(cr.lasso(0.01, loss=cr.MultinomialLoss())),
        cr.Classifier(cr.ridge(0.01, loss=cr.HingeLoss())),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    check_estimator(estimator, on_skip=None)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, X[:, 4]])], ids=["one output", "two"])
def test_a_regressor_has_the_attributes_of_scikit_learns(y):
    ours, theirs = cr.Regressor(cr.lasso(0.1)).fit(X, y), linear.Lasso(0.1, tol=1e-12).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7, strict=True)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    assert ours.lam_ == 0.1


@pytest.mark.parametrize(("loss", "classes", "C"), [("logistic", 2, 1), ("multinomial", 2, 2), ("multinomial", 3, 1)])
def test_a_classifier_has_the_attributes_of_scikit_learns(loss, classes, C):
    features, y = (each[: 50 * classes] for each in load_iris(return_X_y=True))
    ours = cr.Classifier(cr.ridge(0.5 / len(y), loss=LOSSES[loss])).fit(features, y)
    theirs = linear.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(features, y)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5, strict=True)
    for name in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        assert_allclose(getattr(ours, name)(features), getattr(theirs, name)(features), atol=1e-5, strict=True)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1], [2.0, 7.0]], ids=str)
@pytest.mark.parametrize("hold", [list, pd.Categorical, lambda y: pd.Series(y, dtype=object), pl.Series])
def test_any_labels_come_back(labels, hold):
    codes = (np.median(Y) < Y).astype(int)
    y = np.array(labels)[codes]
    fitted = cr.Classifier(LOGISTIC).fit(X, hold(y.tolist()))
    assert_array_equal(fitted.predict(X), np.array(labels)[cr.Classifier(LOGISTIC).fit(X, codes).predict(X)])
    assert fitted.score(X, hold(y.tolist())) == np.mean(fitted.predict(X) == y)


def test_the_hinge_loss_has_no_probabilities_and_goes_one_against_the_rest():
    hinge = cr.Classifier(cr.ridge(0.001, loss=cr.HingeLoss()))
    assert not hasattr(hinge, "predict_proba")
    features, y = load_iris(return_X_y=True)
    assert OneVsRestClassifier(hinge).fit(features, y).score(features, y) > 0.9


def test_several_quantiles_are_scored_by_their_check_losses():
    scores = [d2_pinball_score(Y, cr.quantile(tau).fit(X, Y).predict(X), alpha=tau) for tau in (0.21, 0.79)]
    assert cr.Regressor(cr.quantile([0.21, 0.79])).fit(X, Y).score(X, Y) == pytest.approx(np.mean(scores))


class Tilted(cr.Penalty):
    def __init__(self, tilt, *, shift=0.0):
        self.tilt, self.shift = tilt, shift

    def expr(self, b):
        return cp.norm1(b - self.shift) + self.tilt * cp.sum(b)


def test_nested_parameters_rebuild_the_model_and_leave_the_original():
    custom = cr.CustomPenalty(lambda b, M: cp.sum(cp.huber(b, M)), M=1.0)
    model = cr.Model(cr.HuberLoss(), 2 * cr.L1() + custom + Tilted(0.1), constraints=[cr.L2() <= 3, cr.Bounds(0, 1)])
    changes = {
        "model__lam": 0.2,
        "model__loss__reduction": "sum",
        "model__penalty__terms__0__strength": 0.5,
        "model__penalty__terms__1__params__M": 0.3,
        "model__penalty__terms__2__tilt": -0.2,
        "model__constraints__0__t": 1.5,
    }
    before = repr(model)
    estimator = clone(cr.Regressor(model)).set_params(**changes)
    assert estimator.get_params().items() >= changes.items()
    assert repr(model) == before
    penalty = 0.5 * cr.L1() + cr.CustomPenalty(custom.fn, M=0.3) + Tilted(-0.2)
    expected = cr.Model(cr.HuberLoss(reduction="sum"), penalty, lam=0.2, constraints=[cr.L2() <= 1.5, cr.Bounds(0, 1)])
    assert_allclose(estimator.fit(X, Y).coef_, expected.fit(X, Y).coef)


def test_outer_parameters_are_set_before_inner_ones():
    changes = {"model__penalty__params": {"M": 2}, "model__penalty": cr.CustomPenalty(cp.huber), "model": cr.ridge(3)}
    model = cr.Regressor(cr.lasso()).set_params(**changes).model
    assert (model.lam, model.penalty.params) == (3, {"M": 2})


@pytest.mark.parametrize(("loss", "penalty"), list(zip([*LOSSES] * 2, PENALTIES, strict=False)))
def test_every_part_survives_being_rebuilt(loss, penalty):
    estimator = cr.Regressor(cr.Model(2 * LOSSES[loss], PENALTIES[penalty]))
    before = estimator.model
    after = estimator.set_params(**estimator.get_params()).model
    assert after is not before and repr(after) == repr(before)
    assert after.penalty(np.arange(6.0)) == pytest.approx(before.penalty(np.arange(6.0)))


def test_a_lambda_penalty_that_captures_a_parameter_is_searched_in_worker_processes():
    # A worker numbers its own CVXPY objects from 1, so it will give this id to the coefficients too.
    weights = cp.Parameter(6, nonneg=True, value=np.ones(6), id=1)
    penalty = cr.CustomPenalty(lambda b, c: c * (weights @ cp.abs(b)), c=1.0)
    ours = make_pipeline(StandardScaler(), cr.Regressor(cr.Model(cr.SquaredLoss(), penalty)))
    grid = [0.01, 0.1, 0.5]
    with parallel_config("loky", idle_worker_timeout=5):
        search = GridSearchCV(ours, {"regressor__model__penalty__params__c": grid}, cv=3, n_jobs=2).fit(X, Y)
    theirs = make_pipeline(StandardScaler(), linear.Lasso(tol=1e-12))
    expected = GridSearchCV(theirs, {"lasso__alpha": grid}, cv=3).fit(X, Y)
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), expected.predict(X), atol=1e-6)


def test_cv_chooses_the_lambda_of_lasso_cv():
    lams, folds = np.geomspace(1, 0.01, 12), KFold(4)
    ours = cr.Regressor(cr.lasso(), folds, lams=lams).fit(X, Y)
    theirs = linear.LassoCV(alphas=lams, cv=folds, tol=1e-12).fit(X, Y)
    assert ours.lam_ == theirs.alpha_ == ours.cv_.lam_min
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert ours.set_params(refit="1se").fit(X, Y).lam_ == ours.cv_.lam_1se


def test_an_additive_model_is_tuned_like_any_other():
    model = cr.Additive(cr.SquaredLoss(), cr.Spline(0), lam=1.0)
    fitted = cr.Regressor(model).set_params(model__lam=0.01).fit(X, Y)
    assert fitted.lam_ == 0.01
    assert_allclose(fitted.predict(X), model.replace(lam=0.01).fit(X, Y).predict(X))


def test_the_lambda_of_a_budget_is_its_multiplier():
    t = np.abs(cr.lasso(0.2).fit(X, Y).coef).sum()
    assert cr.Regressor(cr.lasso(t=t)).fit(X, Y).lam_ == pytest.approx(0.2)


def test_weights_offsets_and_groups_are_routed():
    weight, offset, groups = 1.0 + np.arange(60) % 3, np.sin(np.arange(60)), np.arange(60) % 10
    with sklearn.config_context(enable_metadata_routing=True):
        ours = cr.Regressor(cr.ridge(), GroupKFold(3), lams=[1, 0.1, 0.01])
        ours.set_fit_request(sample_weight=True, offset=True, groups=True)
        ours.set_score_request(sample_weight=True, offset=True)
        params = {"sample_weight": weight, "offset": offset, "groups": groups}
        scores = cross_val_score(make_pipeline(ours), X, Y, cv=KFold(2), params=params)
    train = {name: values[30:] for name, values in params.items()}
    fit = cr.cross_validate(cr.ridge(), X[30:], Y[30:], cv=GroupKFold(3), lams=[1, 0.1, 0.01], **train).fit
    expected = sklearn.metrics.r2_score(Y[:30], fit.predict(X[:30], offset[:30]), sample_weight=weight[:30])
    assert scores[0] == pytest.approx(expected)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_penalties_see_column_names_through_a_pipeline(output):
    model = cr.Model(cr.SquaredLoss(), cr.L1().on(["a", "e"]), lam=100)
    pipeline = make_pipeline(StandardScaler().set_output(transform=output), cr.Regressor(model))
    fitted = pipeline.fit(pd.DataFrame(X, columns=NAMES), Y)[-1]
    assert fitted.feature_names_in_[fitted.coef_ == 0].tolist() == ["a", "e"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.Regressor(LOGISTIC).fit(X, Y > 2), "Use Classifier"),
        (lambda: cr.Classifier(cr.lasso()).fit(X, Y > 2), "loss=LogisticLoss"),
        (lambda: cr.Classifier(LOGISTIC).fit(X, np.arange(60) % 3), "MultinomialLoss"),
        (lambda: cr.Classifier(LOGISTIC).fit(X, ["a", "a", np.nan] * 20), "missing value.*row 2"),
        (lambda: cr.Regressor(cr.lasso).fit(X, Y), "must be a model"),
        (lambda: cr.Regressor(cr.lasso(), lams=[1]).fit(X, Y), "cv="),
        (lambda: cr.Regressor(cr.lasso(), cv=3, refit=None).fit(X, Y), "refit"),
        (lambda: cr.Regressor(cr.lasso()).fit(pd.DataFrame(X), pd.Series(Y)[::-1]), "index"),
        (lambda: cr.Regressor(cr.lasso()).fit(np.where(X > 2, np.nan, X), Y), "column .*row"),
        (lambda: cr.Regressor(cr.lasso()).set_params(model__lam=-1), "lam"),
        (lambda: cr.Regressor(cr.lasso()).set_params(model__alpha=1), "model__alpha.*model__lam"),
        (lambda: cr.Regressor(cr.lasso()).set_params(model__penalty__strength=1), r"1.0 \* term"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()
