"""Concordance, cross-validation, criteria and survival curves of Cox models."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from statsmodels.duration.hazard_regression import PHReg

import cvxreg as cr
from tests.survival.support import LAYOUTS, by_definition, survival_data

BY_SITE = cr.CoxLoss(strata="site")


def count_pairs(eta, y, site, weight):
    """The weights of the concordant and of all comparable pairs."""
    start, stop, event = y.T if y.shape[1] == 3 else (-np.ones(len(y)), *y.T)
    time = stop[:, None]
    outlasts = (start < time) & ((stop > time) | ((stop == time) & (event == 0))) & (site == site[:, None])
    pairs = np.outer(weight * event, weight) * outlasts
    return (pairs * (1 + np.sign(np.round(eta[:, None] - eta, 10))) / 2).sum(), pairs.sum()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_concordance_counts_the_pairs(layout):
    X, y, site = survival_data(**layout)
    X, weight = X.round(), np.arange(len(y)) % 4 / 3
    fit = cr.lasso(0.05, loss=BY_SITE).fit(X, y, data={"site": site})
    found = cr.concordance(fit, X, y, sample_weight=weight, data={"site": site})
    assert_allclose(found, np.divide(*count_pairs(X @ fit.coef, y, site, weight)))


@pytest.mark.parametrize("layout", LAYOUTS[::4])
def test_cross_validation_matches_a_loop(layout):
    X, y, site = survival_data(45, **layout)
    weight, folds, model = 1.0 + np.arange(45) % 2, np.arange(45) % 3, cr.lasso(loss=BY_SITE)
    added, pairs = np.zeros(2), np.zeros((2, 2))
    for fold in range(3):
        train = folds != fold
        path = model.path(X[train], y[train], lams=[0.2, 0.02], sample_weight=weight[train], data={"site": site[train]})
        for place, eta in enumerate(path.linear_predictor(X)):
            for rows, sign in ((folds >= 0, 1), (train, -1)):
                given = y[rows], site[rows], weight[rows]
                saturated = 50.0 * (y[rows, -1] - 2 * np.unique(y[rows, -2], return_inverse=True)[1])
                ends = (by_definition(cp.Constant(each), *given).value for each in (eta[rows], saturated))
                added[place] += sign * np.subtract(*ends) * weight[rows].sum()
            pairs[place] += count_pairs(eta[~train], y[~train], site[~train], weight[~train])
    given = {"cv": folds, "lams": [0.2, 0.02], "sample_weight": weight, "data": {"site": site}}
    assert_allclose(cr.cross_validate(model, X, y, **given).mean, added / weight.sum(), rtol=1e-5)
    assert_allclose(cr.cross_validate(model, X, y, scoring="deviance", **given).mean, 2 * added / weight.sum(), 1e-5)
    assert_allclose(cr.cross_validate(model, X, y, scoring="concordance", **given).mean, np.divide(*pairs.T))
    with pytest.raises(cr.InputError, match="concordance"):
        cr.cross_validate(model, X, y, scoring="mse", **given)


def test_folds_without_an_event_are_scored():
    X, y, _ = survival_data(30)
    y[4:, 1], model = 0, cr.ridge(loss=cr.CoxLoss())
    for scoring in (None, "concordance"):
        assert np.isfinite(cr.cross_validate(model, X, y, cv=10, lams=[1, 0.1], scoring=scoring).mean).all()


def test_criteria_count_events():
    X, y, _ = survival_data(tied=True)
    other, loss = PHReg(y[:, 0], X, y[:, 1], ties="efron"), cr.CoxLoss()
    fit = cr.Model(loss).fit(X, y, sample_weight=3)
    found = cr.information_criteria(fit, X, y, sample_weight=3)
    assert_allclose(found.bic, -2 * other.loglike(fit.coef) + 4 * np.log(y[:, 1].sum()))
    ridge = cr.ridge(0.1, loss=loss).fit(X, y)
    hessian = -other.hessian(ridge.coef) / len(y)
    assert_allclose(cr.degrees_of_freedom(ridge, X, y), np.trace(np.linalg.solve(hessian + 0.2 * np.eye(4), hessian)))
    assert cr.information_criteria(cr.lasso(loss=loss).path(X, y, n_lams=5), X, y).df[[0, -1]].tolist() == [0, 4]


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_survival_curves_sum_the_hazard_at_each_event(ties):
    X, y, site = survival_data(**LAYOUTS[4])
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=np.array(["z", "y"])[site])
    fit = cr.ridge(0.05, loss=cr.CoxLoss(ties, "site")).fit(frame, y)
    risk, times, expected = fit.predict(frame), [0.1, 0.4, 0.5, 99], np.zeros((4, 2))
    for stratum, time in {(s, t) for s, (_, t, event) in zip(site, y, strict=True) if event}:
        at_risk = (site == stratum) & (y[:, 0] < time) & (time <= y[:, 1])
        died = at_risk & (y[:, 1] == time) & (y[:, 2] == 1)
        gone = np.arange(died.sum()) * risk[died].mean() * (ties == "efron")
        expected[time <= np.array(times), stratum] += (1 / (risk[at_risk].sum() - gone)).sum()
    baseline = cr.baseline_hazard(fit, frame, y)
    assert_allclose(baseline.survival(frame, times), np.exp(-expected[:, site] * risk))
    assert_allclose(baseline.cumulative_hazard(X, times, strata="y"), expected[:, 1:] * risk)
    assert_allclose(baseline.to_frame().groupby("stratum").cumulative_hazard.last(), expected[-1, ::-1])
    with pytest.raises(cr.InputError, match="own curve"):
        baseline.survival(X)
    with pytest.raises(cr.InputError, match="no stratum 'x'"):
        baseline.survival(X, strata="x")


def test_curves_do_not_depend_on_the_columns_origins():
    X, y, _ = survival_data()
    near, far = (cr.baseline_hazard(cr.Model(cr.CoxLoss()).fit(Z, y), Z, y).survival(Z[:3]) for Z in (X, X + 1e5))
    assert_allclose(near, far, rtol=1e-5)
    assert near.index.tolist() == sorted(y[y[:, 1] == 1, 0])


def test_the_regressor_scores_by_concordance():
    X, y, site = survival_data(strata=2)
    frame, model = pd.DataFrame(X, columns=list("abcd")).assign(site=site), cr.lasso(0.05, loss=BY_SITE)
    fit, split = model.fit(frame[:50], y[:50]), [(np.arange(50), np.arange(50, 80))]
    expected = np.divide(*count_pairs(X[50:] @ fit.coef, y[50:], site[50:], np.ones(30)))
    assert_allclose(cross_val_score(cr.Regressor(model), frame, y, cv=split), expected)


def test_another_loss_gets_its_intercept_back():
    assert cr.lasso(loss=cr.CoxLoss()).replace(loss=cr.SquaredLoss()).intercept
