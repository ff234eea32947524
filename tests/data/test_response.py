"""A classification loss's response: the order of a categorical's classes, and proportions."""

import cvxpy as cp
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import cvxreg as cr

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 3))
ETA = X @ [1.5, -1, 0]
CODES = (ETA + rng.logistic(size=90) > 0).astype(int)
THREE = np.digitize(ETA + rng.logistic(size=90), [-1, 1])
TRIALS = rng.integers(1, 9, 90)
SHARES = rng.binomial(TRIALS, expit(ETA)) / TRIALS
LOGISTIC = cr.lasso(0.02, loss=cr.LogisticLoss())
FOLDS = [(np.flatnonzero(np.arange(90) % 3 != k), np.arange(k, 90, 3)) for k in range(3)]
HOLDERS = {
    "categorical": pd.Categorical,
    "ordered series": lambda labels, levels: pd.Series(pd.Categorical(labels, levels, ordered=True)),
    "one-column frame": lambda labels, levels: pd.DataFrame({"y": pd.Categorical(labels, levels)}),
    "unused level": lambda labels, levels: pd.Categorical(labels, ["unused", *levels]),
    "arrow": lambda labels, levels: pa.array(pd.Categorical(labels, levels)),
    "arrow series": lambda labels, levels: pd.Series(pd.arrays.ArrowExtensionArray(HOLDERS["arrow"](labels, levels))),
    "polars enum": lambda labels, levels: pl.Series(labels, dtype=pl.Enum(levels)),
    "polars frame": lambda labels, levels: pl.DataFrame({"y": pl.Series(labels, dtype=pl.Enum(levels))}),
}


def labelled(codes, levels, holder="ordered series"):
    return HOLDERS[holder](np.array(levels)[codes], levels)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("loss", [cr.LogisticLoss(), cr.HingeLoss(), cr.MultinomialLoss()], ids=repr)
def test_a_categorical_keeps_its_order(loss, holder):
    codes, levels = (CODES, ["control", "case"]) if loss.binary else (THREE, ["low", "mid", "high"])
    model = cr.ridge(0.05, loss=loss)
    fit = model.fit(X, labelled(codes, levels, holder))
    assert list(fit.classes) == levels
    assert_allclose(fit.coef, model.fit(X, codes).coef, atol=1e-9)


def test_labels_that_state_no_order_are_sorted():
    labels = np.array(["control", "case"])[CODES]
    for y in (labels, pl.Series(labels, dtype=pl.Categorical)):
        assert list(LOGISTIC.fit(X, y).classes) == ["case", "control"]
    assert list(cr.Classifier(LOGISTIC).fit(X, labelled(CODES, ["control", "case"])).classes_) == ["case", "control"]


@pytest.mark.parametrize("holder", ["categorical", "polars enum"])
def test_formulas_and_their_folds_keep_the_order(holder):
    y, table = labelled(CODES, ["control", "case"], holder), pl.DataFrame if "polars" in holder else pd.DataFrame
    frame, options = table({"a": X[:, 0], "b": X[:, 1], "y": y}), {"cv": FOLDS, "lams": [0.1, 0.01]}
    want = cr.cross_validate(LOGISTIC, "center(a) + b", CODES, data=frame, **options)
    for arguments in (["y ~ center(a) + b"], ["center(a) + b", y], ["center(a) + b", "y"]):
        got = cr.cross_validate(LOGISTIC, *arguments, data=frame, **options)
        assert_allclose(got.scores, want.scores)
        assert_allclose(got.fit.coef, want.fit.coef)
    smooth = cr.Additive(cr.LogisticLoss(), cr.Spline())
    assert_allclose(*(cr.cross_validate(smooth, X[:, 0], each, **options).scores for each in (y, CODES)))


@pytest.mark.parametrize("known", [True, False])
def test_a_dask_categorical_keeps_its_order(known):
    y = dd.from_pandas(labelled(CODES, ["control", "case"]), npartitions=3)
    fit = LOGISTIC.fit(da.from_array(X, (30, 3)), y if known else y.cat.as_unknown())
    assert list(fit.classes) == ["control", "case"]
    assert_allclose(fit.coef, LOGISTIC.fit(X, CODES).coef, atol=1e-7)


@pytest.mark.parametrize("scoring", ["auc", "neg_log_loss", "accuracy", "misclassification", roc_auc_score, log_loss])
def test_scores_do_not_depend_on_the_order(scoring):
    cases = [(LOGISTIC, CODES, ["control", "case"])]
    if scoring not in ("auc", roc_auc_score):
        cases.append((LOGISTIC.replace(loss=cr.MultinomialLoss()), THREE, ["low", "mid", "high"]))
    for model, codes, levels in cases:
        options = {"cv": FOLDS, "lams": [0.05], "scoring": scoring}
        got, want = (cr.cross_validate(model, X, y, **options).scores for y in (labelled(codes, levels), codes))
        assert_allclose(got, want)


def test_a_scoring_function_gets_what_predict_returns():
    brier = lambda y, chance: np.mean(((y == "case") - chance) ** 2)
    y, options = labelled(CODES, ["control", "case"]), {"cv": FOLDS, "lams": [0.05]}
    assert_allclose(*(cr.cross_validate(LOGISTIC, X, y, scoring=each, **options).scores for each in (brier, "mse")))


@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_proportions_match_a_binomial_glm(solver):
    want = sm.GLM(SHARES, sm.add_constant(X), sm.families.Binomial(), var_weights=TRIALS).fit(tol=1e-12)
    for y in (SHARES, SHARES.astype(object), pd.Series(SHARES, dtype="Float64")):
        fit = cr.Model(cr.LogisticLoss()).fit(X, y, sample_weight=TRIALS, solver=solver)
        assert fit.classes is None
        assert_allclose(fit.parameters, want.params, atol=1e-6)
        assert_allclose(fit.predict(X), want.fittedvalues, atol=1e-6)


def test_two_proportions_are_not_labels_unless_they_are_categories():
    x = np.array([0.0, 0, 1, 1])
    fit = cr.Model(cr.LogisticLoss()).fit(x, 0.25 + 0.25 * x, sample_weight=[8, 12, 4, 20])
    assert_allclose(fit.coef, np.log(3), rtol=1e-6)
    assert list(LOGISTIC.fit(x, pd.Categorical(0.25 + 0.25 * x)).classes) == [0.25, 0.5]
    with pytest.raises(cr.InputError, match="Divide successes by trials"):
        LOGISTIC.fit(X, 100 * SHARES)


@pytest.mark.parametrize("scoring", [None, "auc", "misclassification", log_loss, cr.HingeLoss()])
def test_proportions_are_scored_as_one_row_per_trial(scoring):
    rows = np.arange(90).repeat(TRIALS)
    outcomes = np.concatenate([np.arange(m) < round(m * share) for m, share in zip(TRIALS, SHARES, strict=True)])
    folds = [tuple(np.flatnonzero(np.isin(rows, side)) for side in fold) for fold in FOLDS]
    options = {"lams": [0.1, 0.03, 0.001], "scoring": scoring}
    got = cr.cross_validate(LOGISTIC, X, SHARES, sample_weight=TRIALS, cv=FOLDS, **options)
    want = cr.cross_validate(LOGISTIC, X[rows], outcomes, cv=folds, **options)
    # A deviance differs by the saturated model's, which does not depend on lambda.
    assert_allclose(np.diff(got.scores), np.diff(want.scores), atol=1e-7)
    assert_allclose(got.fit.coef, want.fit.coef, atol=1e-7)


def test_a_regressor_takes_proportions():
    fitted = cr.Regressor(LOGISTIC).fit(X, SHARES, sample_weight=TRIALS)
    assert_allclose(fitted.predict(X), LOGISTIC.fit(X, SHARES, sample_weight=TRIALS).predict(X))


def test_folds_share_out_the_rows_with_a_success():
    y = np.r_[0.5, 0.2, np.zeros(88)]
    for seed in range(6):
        assert np.isfinite(cr.cross_validate(LOGISTIC, X, y, cv=2, lams=[0.1], seed=seed).scores).all()


def test_proportions_stream():
    generator = np.random.default_rng(1)
    wide = generator.normal(size=(3000, 2))
    y = np.r_[generator.integers(0, 2, 1500), expit(wide[1500:, 0] + generator.normal(size=1500))]
    fit = LOGISTIC.fit(da.from_array(wide, (1500, 2)), da.from_array(y, 1500))
    assert fit.classes is None
    assert_allclose(fit.parameters, LOGISTIC.fit(wide, y).parameters, atol=1e-7)


def test_proportions_are_separated_only_where_they_are_all_0_or_1():
    x, model = np.array([-2.0, -1, 0, 1, 2]), cr.Model(cr.LogisticLoss())
    with pytest.raises(cr.UnboundedError, match="separated"):
        model.fit(x, [0, 0, 0.4, 1, 1])
    y = np.array([0, 0, 0.4, 0.9, 1])
    assert_allclose(
        model.fit(x, y).parameters, sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit().params, 1e-6
    )


def test_the_logistic_loss_keeps_its_digits_at_huge_margins():
    eta, y = np.array([40.0, -40, 1e6, 0]), np.array([1, 0, 1, 0.5])
    for rows in (slice(3), slice(4)):
        found = cr.LogisticLoss().expr(cp.Constant(eta[rows]), y[rows]).value
        assert_allclose(found, np.array([np.exp(-40), np.exp(-40), 0, np.log(2)])[rows], rtol=1e-12)
