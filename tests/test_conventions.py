"""Translated lambdas reproduce the other packages' own outputs."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as linear
from sklearn.base import clone
from sklearn.preprocessing import scale

import cvxreg as cr
from cvxreg import conventions
from tests.reference.other_packages import CALLS, GLMNET, OUTPUTS, QUANTREG, data

DATA = data()
X, Y = DATA["X"], DATA["y"]
HAS_ALPHA = "alpha" in linear.LogisticRegression().get_params()
"""From scikit-learn 1.10, which also gives PoissonRegressor an l1_ratio."""
RECORDED = json.loads(OUTPUTS.read_text())


def rows(arguments):
    return {name: DATA[arguments[name]] for name in ("sample_weight", "offset") if name in arguments}


def stacked(fit):
    return np.concatenate([[fit.intercept], fit.coef]).T.ravel()


@pytest.mark.parametrize("name", GLMNET)
def test_glmnet(name):
    _, response, arguments = GLMNET[name]
    y, given = DATA[response], rows(arguments)
    model = conventions.from_glmnet(y=y, **arguments | given)
    assert_allclose(stacked(model.fit(X, y, **given)), RECORDED[CALLS[name]], rtol=1e-5)
    if name not in ("family object", "penalty factors"):
        defaults = {
            "family": "gaussian",
            "lambda": arguments["lam"],
            "alpha": 1,
            "standardize": True,
            "intercept": True,
        }
        expected = {key: arguments.get(key, value) for key, value in defaults.items()}
        assert conventions.to_glmnet(model, y, **given) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["no intercept", "elastic net", "unstandardized", "binomial"])
def test_glmnet_drops_a_constant_column(name):
    _, response, arguments = GLMNET[name]
    y, wider = DATA[response], np.c_[X, np.full(len(X), 14.62)]
    model = conventions.from_glmnet(y=y, **arguments)
    assert_allclose(stacked(model.fit(wider, y)), [*RECORDED[CALLS[name]], 0], rtol=1e-5)
    assert not model.path(wider, y, n_lams=5).coefs[:, -1].any()
    assert cr.cross_validate(model, wider, y, cv=3, n_lams=5).fit.coef[-1] == 0


@pytest.mark.parametrize("name", QUANTREG)
def test_quantreg(name):
    arguments = QUANTREG[name][1]
    model = conventions.from_quantreg(y=Y, **arguments)
    assert_allclose(stacked(model.fit(X, Y)), RECORDED[CALLS[name]], atol=1e-6)
    expected = {"tau": arguments.get("tau", 0.5), "method": "lasso", "lambda": arguments["lam"]}
    assert conventions.to_quantreg(model, Y) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("k", "printed"),
    [
        (0, [365.5804, 0.5610, 0.0137, -0.5819, -0.0021, -0.0050, 0.0713]),
        (1, [47.0837, 0.1266, 0.0305, -0.0705, 0.0006, 0.0017, 0.5002]),
        (0.001, [363.9392, 0.5577, 0.0140, -0.5781, -0.0021, -0.0049, 0.0744]),
    ],
)
def test_matlab_ridge_on_the_worked_example(k, printed):
    X, y = cr.datasets.load_fiscal_revenue().train
    model = conventions.from_matlab_ridge(k, y)
    assert_allclose(stacked(model.fit(X, y)), printed, atol=5e-5)
    assert conventions.to_matlab_ridge(model, y) == pytest.approx(k)


def test_matlab_lasso_is_the_elastic_net_on_standardized_columns():
    model = conventions.from_matlab_lasso(2, alpha=0.3)
    assert_allclose(stacked(model.fit(X, Y)), RECORDED[CALLS["family object"]], rtol=1e-5)
    expected = {"Lambda": 2, "Alpha": 0.3, "Standardize": True, "Intercept": True}
    assert conventions.to_matlab_lasso(model, Y) == pytest.approx(expected)
    assert not conventions.from_matlab_lasso(2, intercept=False).standardize


def exact(estimator):
    settings = {"tol": 1e-12, "max_iter": 20_000}
    return estimator.set_params(**{name: value for name, value in settings.items() if name in estimator.get_params()})


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("weight", [None, DATA["w"]], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("estimator", "response"),
    [
        (linear.LinearRegression(), "y"),
        (linear.Ridge(40), "y"),
        (linear.Lasso(4, fit_intercept=False), "y"),
        (linear.ElasticNet(2, l1_ratio=0.7), "y"),
        (linear.PoissonRegressor(alpha=0.5), "count"),
        (linear.QuantileRegressor(quantile=0.71, alpha=0.02), "y"),
        (linear.LogisticRegression(C=0.1), "high"),
        (linear.LogisticRegression(C=np.inf), "high"),
        (linear.LogisticRegression(C=0.1, l1_ratio=0.6, solver="saga", random_state=0), "grade"),
        (linear.LogisticRegression(), "high"),
        *(
            [
                (linear.LogisticRegression(alpha=7, l1_ratio=0.5), "high"),
                (linear.LogisticRegression(alpha=0), "high"),
                (linear.PoissonRegressor(alpha=0.3, l1_ratio=0.6), "count"),
                (linear.PoissonRegressor(alpha=0.3, l1_ratio=1), "count"),
            ]
            if HAS_ALPHA
            else []
        ),
    ],
    ids=str,
)
def test_scikit_learn_both_ways(estimator, response, weight):
    Z, y = scale(X), DATA[response]
    model = conventions.from_sklearn(estimator, y, sample_weight=weight)
    fit = model.fit(Z, y, sample_weight=weight)
    for theirs in (clone(estimator), conventions.to_sklearn(model, y, sample_weight=weight)):
        assert_allclose(fit.coef.T, exact(theirs).fit(Z, y, sample_weight=weight).coef_.squeeze(), atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [linear.Lasso(positive=True), linear.LassoCV(), linear.RidgeCV(), linear.ElasticNetCV(l1_ratio=[0.5, 0.9])],
)
def test_fitted_scikit_learn_estimators(estimator):
    theirs = exact(estimator).fit(scale(X), Y)
    assert_allclose(conventions.from_sklearn(theirs, Y).fit(scale(X), Y).coef, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        cr.ridge(0.3, standardize=True),
        cr.ridge(0.3, standardize=True, intercept=False),
        cr.ridge(5, loss=2 * cr.SquaredLoss(reduction="sum")),
        cr.Model(cr.SquaredLoss(), 2 * cr.L1() + cr.Fixed(0.5 * cr.L2Squared()), lam=3),
    ],
    ids=repr,
)
def test_other_ways_of_writing_a_model_translate(model):
    assert_allclose(exact(conventions.to_sklearn(model, Y)).fit(X, Y).predict(X), model.fit(X, Y).predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conventions.from_glmnet(1, alpha=0.5), "y is missing"),
        (lambda: conventions.from_glmnet(1, alpha=2), "alpha"),
        (lambda: conventions.from_glmnet(1, family="weibull"), "family"),
        (lambda: conventions.to_glmnet(cr.fused_lasso(), Y), "Only sums"),
        (lambda: conventions.to_glmnet(cr.group_lasso([[0, 1]]), Y), "Only sums"),
        (lambda: conventions.to_glmnet(cr.Model(cr.SquaredLoss(), cr.L1([1, 2])), Y), "Only sums"),
        (lambda: conventions.to_glmnet(cr.Model(cr.SquaredLoss(), cr.L1().on([0, 1])), Y), "Only sums"),
        (lambda: conventions.to_glmnet(cr.Model(cr.SquaredLoss(), cr.L1({"age": 0})), Y), "Only sums"),
        (lambda: conventions.to_glmnet(cr.Model(cr.SquaredLoss(), cr.RowL2()), Y), "Only sums"),
        (lambda: conventions.to_glmnet(cr.lasso(t=1), Y), "constraints"),
        (lambda: conventions.to_glmnet(cr.lasso(loss=cr.SqrtLoss()), Y), "loss"),
        (lambda: conventions.to_sklearn(cr.quantile(0.5, cr.L2Squared()), Y), "no estimator"),
        (lambda: conventions.to_glmnet(cr.ridge(), X), "one response"),
        (lambda: conventions.to_glmnet(cr.lasso(), X), "one response"),
        (lambda: conventions.from_glmnet(1, X, alpha=0.5), "one response"),
        (lambda: conventions.to_matlab_lasso(cr.lasso(), X), "one response"),
        (lambda: conventions.to_matlab_ridge(cr.ols(), X), "one response"),
        (lambda: conventions.to_quantreg(cr.quantile(0.5), X), "one response"),
        (lambda: conventions.to_sklearn(cr.ridge(loss=cr.MultinomialLoss()), DATA["high"]), "no estimator"),
        (lambda: conventions.to_matlab_ridge(cr.ridge(), Y), "standardize"),
        (lambda: conventions.to_matlab_lasso(cr.ridge(), Y), "L1"),
        (lambda: conventions.to_quantreg(cr.quantile(0.5, cr.L2Squared()), Y), "ridge"),
        (lambda: conventions.from_sklearn(linear.MultiTaskLasso(), Y), "cannot be translated"),
        (lambda: conventions.from_sklearn(linear.LogisticRegression(solver="liblinear"), DATA["high"]), "intercept"),
    ],
)
def test_what_has_no_counterpart_is_refused(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()
