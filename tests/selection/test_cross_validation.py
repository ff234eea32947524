"""Cross-validation against plain loops over the folds, and against scikit-learn."""

import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import xlogy
from sklearn import metrics
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxreg as cr
from cvxreg.data.dataset import prepare
from cvxreg.selection.splits import make_splits
from tests.support import LOSSES, make_data

LAMS = [0.3, 0.1, 0.01]
FOLDS = KFold(3, shuffle=True, random_state=0)


def by_hand(model, X, y, folds, w=None, offset=None):
    """Each fold's loss on its test rows, from the declaration evaluated at a fit to its training rows."""
    w = np.ones(len(y)) if w is None else w
    scores = []
    for train, test in folds:
        given = [
            {"sample_weight": w[rows], "offset": None if offset is None else offset[rows]} for rows in (train, test)
        ]
        declared, row = model.replace(penalty=None).to_cvxpy(X[test], y[test], **given[1]), []
        for lam in LAMS:
            fit = model.replace(lam=lam).fit(X[train], y[train], **given[0])
            declared.coef.value = fit.coef
            if model.intercept:
                declared.intercept.value = fit.intercept
            row.append(declared.problem.objective.value)
        scores.append(row)
    return np.array(scores)


def dealt(loss, X, y, count, groups=None, seed=0):
    data = prepare(loss, X, y)
    splits = make_splits(data, count, groups, seed, X, y, True)
    return [(splits.train(fold)(data.rows), splits.test(fold)(data.rows)) for fold in range(count)]


def test_matches_lasso_cv():
    X, y = make_data(n=300, p=20)
    lams = np.geomspace(1, 0.005, 25)
    ours, theirs = cr.cross_validate(cr.lasso(), X, y, cv=FOLDS, lams=lams), LassoCV(alphas=lams, cv=FOLDS, tol=1e-13)
    errors = theirs.fit(X, y).mse_path_.T / 2
    assert_allclose(ours.scores, errors, rtol=1e-8)
    assert_allclose(ours.se, errors.std(0, ddof=1) / np.sqrt(3), rtol=1e-6)
    assert ours.lam_min == theirs.alpha_
    assert ours.lam_1se == lams[ours.mean <= ours.mean.min() + ours.se[ours.mean.argmin()]].max() > ours.lam_min
    assert_allclose(ours.fit.coef, theirs.coef_, atol=1e-8)
    assert cr.cross_validate(cr.lasso(), X, y, cv=FOLDS, lams=lams[::-1], refit="1se").fit.lam == ours.lam_1se


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_with_weights_and_offsets(name):
    loss, rng = LOSSES[name], np.random.default_rng(0)
    X, y = make_data(loss, n=75)
    w, offset = rng.uniform(0.2, 2, 75), rng.normal(0, 0.3, 75)
    model, folds = cr.elastic_net(loss=loss, standardize=True), list(FOLDS.split(X))
    result = cr.cross_validate(model, X, y, cv=folds, lams=LAMS, sample_weight=w, offset=offset)
    expected = by_hand(model, X, y, folds, w, offset)
    if name == "poisson":
        expected -= [[np.average((y - xlogy(y, y))[test], weights=w[test])] for _, test in folds]
    assert_allclose(result.scores, expected, rtol=1e-5)
    assert_allclose(result.mean, np.average(expected, 0, [w[test].sum() for _, test in folds]), rtol=1e-5)


@pytest.mark.parametrize("shape", [(90, 6), (24, 40)])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_wide_and_several_outputs(shape, intercept):
    X, y = make_data(n=shape[0], p=shape[1])
    X, Y = X * (np.abs(X) > 0.7), np.column_stack([y, X[:, 4] - y])
    model = cr.Model(cr.SquaredLoss(), cr.RowL2(), intercept=intercept)
    result = cr.cross_validate(model, sp.coo_array(X), Y, cv=3, lams=LAMS)
    assert_allclose(result.scores, by_hand(model, X, Y, dealt(model.loss, X, Y, 3)), rtol=1e-6)


def test_scaling_is_learned_inside_each_fold():
    X, y = make_data(n=90)
    X[:3] *= 30
    result = cr.cross_validate(cr.lasso(standardize=True), X, y, cv=FOLDS, lams=[0.2], scoring="mse")
    pipeline = make_pipeline(StandardScaler(), Lasso(0.2, tol=1e-13, max_iter=10**6))
    assert_allclose(result.scores[:, 0], -cross_val_score(pipeline, X, y, cv=FOLDS, scoring="neg_mean_squared_error"))


def test_odd_units_constant_columns_and_near_perfect_fits():
    X, y = make_data(n=120)
    model = cr.lasso(standardize=True)
    plain = cr.cross_validate(model, X, y, n_lams=12)
    odd = np.column_stack([X * [1e-8, 1, 1e8, 1, 1, 60] + [0, 0, 0, 0, 0, 1.7e9], np.full(120, 14.62)])
    scaled = cr.cross_validate(model, odd, 1e-6 * y[:, None], n_lams=12)
    assert_allclose(scaled.mean, 1e-12 * plain.mean, rtol=1e-6)
    assert scaled.lam_min == pytest.approx(1e-6 * plain.lam_min) and scaled.fit.coef[-1] == 0
    exact = X @ np.arange(6.0) + 1e-7 * np.random.default_rng(0).normal(size=120)
    expected = cross_val_score(cr.Regressor(cr.ols()), X, exact, cv=FOLDS, scoring="neg_mean_squared_error")
    assert_allclose(cr.cross_validate(cr.ols(), X, exact, cv=FOLDS, scoring="mse").scores[:, 0], -expected, rtol=1e-5)


def test_integer_weights_equal_repeated_and_dropped_rows():
    X, y = make_data(n=80)
    w, fold = np.random.default_rng(0).integers(0, 4, 80), np.arange(80) % 4
    pairs = lambda labels: [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(4)]
    weighted = cr.cross_validate(cr.lasso(), X, y, cv=pairs(fold), sample_weight=w, n_lams=10)
    repeated = cr.cross_validate(cr.lasso(), X.repeat(w, 0), y.repeat(w), cv=pairs(fold.repeat(w)), n_lams=10)
    for name in ("lams", "mean", "se"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-8)
    zeroed = cr.cross_validate(cr.lasso(), X, y, sample_weight=w > 0, lams=LAMS)
    assert_allclose(zeroed.scores, cr.cross_validate(cr.lasso(), X[w > 0], y[w > 0], lams=LAMS).scores)


@pytest.mark.parametrize(("loss", "power"), [(cr.SquaredLoss, 1), (cr.HuberLoss, 1), (cr.SqrtLoss, 0.5)])
def test_summed_losses_are_rescaled_in_each_fold(loss, power):
    X, y = make_data(n=70)
    penalty, size = cr.L1() + cr.Fixed(0.1 * cr.L2Squared()), 70**power
    mean = cr.cross_validate(cr.Model(loss(), penalty), X, y, cv=3, lams=LAMS)
    summed = cr.cross_validate(cr.Model(loss(reduction="sum"), size * penalty), X, y, cv=3, lams=LAMS)
    assert_allclose(summed.scores, mean.scores, rtol=1e-6)


def test_counted_folds_are_shuffled_even_and_stratified():
    X, y = np.zeros((103, 1)), np.repeat(["a", "b", "c"], [80, 21, 2])
    folds = dealt(cr.MultinomialLoss(), X, y, 10)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(103))
    for train, test in folds:
        assert len(test) in (10, 11) and (y[test] == "a").sum() == 8 and set(y[train]) == set("abc")
    assert not np.array_equal(folds[0][1], dealt(cr.MultinomialLoss(), X, y, 10, seed=1)[0][1])
    X, y = make_data(cr.MultinomialLoss(), n=60)
    order = np.argsort(y)
    result = cr.cross_validate(cr.lasso(loss=cr.MultinomialLoss()), X[order], np.array(list("abc"))[y[order]], n_lams=6)
    assert result.lam_1se >= result.lam_min and list(result.fit.classes) == list("abc")


def test_groups_and_time_series():
    X, y = make_data(n=90)
    groups = np.array([f"g{row % 9}" for row in range(90)])
    assert all(not set(groups[a]) & set(groups[b]) for a, b in dealt(cr.SquaredLoss(), X, y, 4, groups))
    for splitter, labels in ((GroupKFold(3), groups), (TimeSeriesSplit(3, gap=2), None)):
        result = cr.cross_validate(cr.lasso(), X, y, cv=splitter, groups=labels, lams=LAMS)
        assert_allclose(result.scores, by_hand(cr.lasso(), X, y, splitter.split(X, y, labels)), rtol=1e-7)


def test_over_budgets():
    X, y = make_data(n=90)
    result = cr.cross_validate(cr.lasso(), X, y, cv=FOLDS, ts=[0, 1, 2.5, 3, 50], refit="1se")
    for (train, test), scores in zip(FOLDS.split(X), result.scores, strict=True):
        errors = [y[test] - cr.lasso(t=t).fit(X[train], y[train]).predict(X[test]) for t in result.ts]
        assert_allclose(scores, np.mean(np.square(errors), 1) / 2, rtol=1e-7)
    assert result.t_1se <= result.t_min and result.lam_1se >= result.lam_min
    assert result.fit.model.budgets[0].t == result.t_1se
    assert cr.cross_validate(cr.lasso(t=1), X, y, n_lams=8).over == "t"


def test_an_automatic_grid_is_extended_at_either_end():
    X, y = make_data(n=100, p=30)
    short = cr.cross_validate(cr.lasso(), X, y, n_lams=9, min_ratio=0.4)
    assert len(short.lams) > 9 and 0 < short.index_min < len(short.lams) - 1
    assert_allclose(np.diff(np.log(short.lams)), np.log(0.4) / 8)
    given = cr.cross_validate(cr.lasso(), X, y, lams=short.lams[:9])
    assert_allclose(given.scores, short.scores[:, :9], rtol=1e-7)
    assert len(given.lams) == 9 and "end of the given grid" in given.summary()
    noise = np.random.default_rng(0).normal(size=100)
    noise -= cr.ols().fit(X, noise).predict(X) * 0.9
    assert cr.cross_validate(cr.ridge(), X, noise, n_lams=9).lams[0] > cr.ridge().path(X, noise, n_lams=9).lams[0]
    assert len(cr.cross_validate(cr.lasso(), X, noise, n_lams=9).lams) == 9


@pytest.mark.parametrize(
    ("scoring", "theirs", "sign", "shift"),
    [
        (None, "neg_log_loss", -1, 0),
        ("neg_log_loss", "neg_log_loss", 1, 0),
        ("auc", "roc_auc", 1, 0),
        (metrics.roc_auc_score, "roc_auc", 1, 0),
        (metrics.make_scorer(metrics.balanced_accuracy_score), "balanced_accuracy", 1, 0),
        ("misclassification", "accuracy", -1, 1),
        ("mse", "neg_brier_score", -1, 0),
        (lambda y, chance: np.mean((chance - (y == "yes")) ** 2), "neg_brier_score", -1, 0),
    ],
)
def test_scores_match_scikit_learn(scoring, theirs, sign, shift):
    X, y = make_data(cr.LogisticLoss(), n=90)
    folds = StratifiedKFold(3)
    model, labels = cr.ridge(loss=cr.LogisticLoss()), np.array(["no", "yes"])[y]
    result = cr.cross_validate(model, X, labels, cv=folds, lams=[0.05, 50], scoring=scoring)
    expected = cross_val_score(LogisticRegression(C=1 / 6, tol=1e-10), X, y, cv=folds, scoring=theirs)
    assert_allclose(result.scores[:, 0], shift + sign * expected, rtol=1e-6)
    assert result.greater_is_better == (sign > 0)
    assert result.index_min == (sign * result.mean).argmax()


def test_formulas_learn_bases_in_each_fold_and_report_rare_levels():
    X, y = make_data(n=90)
    frame = pd.DataFrame({"y": y, "a": X[:, 0], "kind": np.resize(list("pq"), 90), "w": 1 + np.arange(90) % 3})
    formula, model = "y ~ bs(a, df=5) + C(kind)", cr.group_lasso()
    result = cr.cross_validate(model, formula, data=frame, cv=FOLDS, lams=[0.01], sample_weight="w", scoring="mae")
    for (train, test), score in zip(FOLDS.split(X), result.scores[:, 0], strict=True):
        fit = model.replace(lam=0.01).fit(formula, data=frame.iloc[train], sample_weight="w")
        errors = np.abs(fit.predict(frame.iloc[test]) - y[test])
        assert score == pytest.approx(np.average(errors, weights=frame.w[test]))
    assert not result.notes
    for rare in ("a first level", "z"):
        frame.loc[7, "kind"] = rare
        table = pl.DataFrame({name: column.tolist() for name, column in frame.items()})
        assert "C(kind) has levels" in cr.cross_validate(model, formula, data=table, cv=3, lams=LAMS).summary()


def test_smooth_terms_learn_bases_in_each_fold():
    X, y = make_data(n=60, p=3)
    model = cr.Additive(cr.SquaredLoss(), cr.Spline(0))
    result = cr.cross_validate(model, X, y, cv=FOLDS, lams=[0.1], scoring="mse")
    for (train, test), score in zip(FOLDS.split(X), result.scores[:, 0], strict=True):
        fit = model.replace(lam=0.1).fit(X[train], y[train])
        assert score == pytest.approx(np.mean((fit.predict(X[test]) - y[test]) ** 2))


def test_compare_models_on_the_same_folds():
    X, y = make_data(n=80, p=30)
    models = {"ols": cr.ols(), "ridge": cr.ridge(), "lasso": cr.lasso()}
    comparison = cr.compare_models(models, X, y, cv=KFold(4, shuffle=True, random_state=np.random.RandomState(0)))
    folds = list(KFold(4, shuffle=True, random_state=0).split(X))
    for name, model in models.items():
        assert_allclose(comparison[name].scores, cr.cross_validate(model, X, y, cv=folds).scores)
    assert comparison.best_name == "lasso" and comparison.fit is comparison["lasso"].fit
    assert "se of difference" in pickle.loads(pickle.dumps(comparison)).summary()
    mixed = [cr.lasso(), cr.lasso(loss=cr.HuberLoss())]
    assert cr.compare_models(mixed, X, y, cv=3, lams=LAMS, scoring=cr.QuantileLoss()).best_name in (0, 1)
    with pytest.raises(cr.InputError, match="different losses"):
        cr.compare_models(mixed, X, y)


def test_a_lambda_penalty_in_worker_processes():
    X, y = make_data()
    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: cp.sum(cp.pos(-cp.diff(b)))))
    serial, parallel = (cr.cross_validate(model, X, y, cv=3, lams=LAMS, n_jobs=jobs) for jobs in (1, 2))
    assert_allclose(parallel.scores, serial.scores, rtol=1e-9)


def test_counted_folds_are_quiet_and_need_no_scikit_learn():
    code = (
        "import sys, numpy as np, cvxreg as cr; X = np.random.rand(30, 2);"
        "cr.cross_validate(cr.ridge(), X, X[:, 0], lams=[1, 2]); assert not {'sklearn', 'dask'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout == b""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "cv is 1"),
        ({"cv": 2.5}, "whole number"),
        ({"cv": 61}, "only 60"),
        ({"cv": [([0, 1], [99])]}, "positions from 0 to 59"),
        ({"cv": GroupKFold(3)}, "groups"),
        ({"groups": [0, 1] * 30}, "only 2 different"),
        ({"groups": [0, 1]}, "groups has shape"),
        ({"refit": "best"}, "refit is"),
        ({"scoring": "nonsense"}, "scoring is"),
        ({"scoring": "misclassification"}, "classification loss"),
        ({"scoring": lambda y, guess: 0.0, "sample_weight": np.arange(60)}, "sample_weight argument"),
        ({"lams": [1], "ts": [1]}, "not both"),
        ({"lams": [-1]}, "lams holds"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(cr.InputError, match=message):
        cr.cross_validate(cr.lasso(), *make_data(), **arguments)


def test_bad_data():
    X, y = make_data()
    model = cr.lasso(loss=cr.LogisticLoss())
    with pytest.raises(cr.InputError, match="fold 0 lack the class"):
        cr.cross_validate(model, X, np.arange(60) < 10, cv=KFold(3))
    with pytest.raises(cr.InputError, match="only one row of class"):
        cr.cross_validate(model, X, np.arange(60) < 1)
    X[41, 2] = np.nan
    with pytest.raises(cr.InputError, match="column 2, first at row 41"):
        cr.cross_validate(cr.lasso(), X, y)
