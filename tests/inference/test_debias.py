"""Intervals after selection: their coverage, and their agreement with statsmodels on the true controls."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import cvxreg as cr

LOSSES = {"squared": cr.SquaredLoss(), "logistic": cr.LogisticLoss(), "poisson": cr.PoissonLoss()}


def confounded(family, n, p, rng):
    """Columns 1 and 2 drive the treatment in column 0, whose effect is 0.5, but barely show in y."""
    X = rng.standard_normal((n, p))
    X[:, 0] += X[:, 1] + X[:, 2]
    eta = 0.5 * X[:, 0] - 0.25 * (X[:, 1] + X[:, 2]) + 0.8 * X[:, 3]
    draws = {"squared": rng.normal(eta), "logistic": rng.random(n) < expit(eta), "poisson": rng.poisson(np.exp(eta))}
    return X, 1.0 * draws[family]


@pytest.mark.parametrize("family", LOSSES)
def test_intervals_cover_where_a_refit_of_the_lasso_does_not(family):
    loss, scores, naive = LOSSES[family], [], []
    for rng in np.random.default_rng(0).spawn(50):
        X, y = confounded(family, 200, 220, rng)
        found = cr.debias(cr.lasso(loss=loss), X, y, columns=[0])
        scores.append((found.estimate[0] - 0.5) / found.standard_errors[0])
        missed = cr.Model(loss).fit(X[:, [0, 3]], y).inference
        naive.append((missed.estimate[1] - 0.5) / missed.standard_errors[1])
    assert np.mean(np.abs(scores) < 1.96) >= 0.88 and np.mean(np.abs(naive) < 1.96) < 0.7
    assert abs(np.mean(scores)) < 0.45 and 0.7 < np.std(scores) < 1.3


def test_intervals_cover_with_several_moderate_confounders():
    covered = []
    for rng in np.random.default_rng(0).spawn(60):
        X = rng.standard_normal((300, 100))
        X[:, 0] += (index := 0.23 * X[:, 1:6].sum(1))
        lower, upper = cr.debias(cr.lasso(), X, rng.normal(index), columns=[0]).confidence_intervals()
        covered.append(lower < 0 < upper)
    assert np.mean(covered) >= 0.85


def test_with_clear_controls_it_is_least_squares_on_them():
    rng = np.random.default_rng(1)  # a sample in which no idle column is selected
    (X, y), groups = confounded("squared", 400, 60, rng), rng.integers(0, 80, 400)
    peer = sm.OLS(y, sm.add_constant(X[:, :4]))
    for given, options in [({}, {"cov_type": "HC3"}), ({"groups": groups}, {"cov_type": "cluster"})]:
        found = cr.debias(cr.lasso(), X, y, columns=[0, 1], **given)
        theirs = peer.fit(use_t=True, cov_kwds=given, **options)
        assert type(found) is type(cr.ols().fit(X, y).inference) and "3 of 59" in found.summary()
        assert_allclose(found.covariance(), theirs.cov_params()[1:3, 1:3])
        assert_allclose(found.to_frame(), np.c_[theirs.params, theirs.bse, theirs.conf_int(), theirs.pvalues][1:3])


@pytest.mark.parametrize("family", LOSSES)
def test_units_storage_weights_and_lambda_change_nothing(family):
    rng = np.random.default_rng(1)
    (X, y), model, counts = confounded(family, 200, 30, rng), cr.lasso(loss=LOSSES[family]), rng.integers(0, 3, 200)
    units, table = np.r_[1, 10.0 ** rng.uniform(-5, 5, 29)], lambda *a, **k: cr.debias(*a, columns=[0], **k).to_frame()
    plain = table(model, X, y)
    assert_allclose(table(model, (X + 1e5) * units, y), plain, rtol=1e-4)
    assert_allclose(table(model.replace(lam=1e-3, standardize=True), sp.csr_array(X), y), plain, rtol=1e-4)
    assert_allclose(table(model, X, y, sample_weight=np.full(200, 1e3), offset=np.full(200, 2)), plain, rtol=1e-4)
    counted = table(model, X, y, sample_weight=counts, frequency_weights=True)
    assert_allclose(counted, table(model, X.repeat(counts, 0), y.repeat(counts)), rtol=1e-4)


def test_a_factor_from_a_formula_beside_controls_that_are_always_kept():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((200, 3)), columns=list("abc")).assign(arm=rng.choice(list("pqr"), 200))
    frame["y"] = 2 * frame.a + (frame.arm == "q") + rng.standard_normal(200)
    model = cr.Model(cr.SquaredLoss(), cr.L1().on(["arm", "a", "c"]))
    found = pickle.loads(pickle.dumps(cr.debias(model, "y ~ arm + a + b + c", data=frame, columns="arm")))
    theirs = sm.OLS.from_formula("y ~ arm + a + b", frame).fit(cov_type="HC3")
    assert_allclose(found.to_frame()[["coef", "std_error"]], np.c_[theirs.params, theirs.bse][1:3])
    assert list(found.to_frame().index) == ["arm[T.q]", "arm[T.r]"]


def test_a_column_that_the_controls_explain_is_not_identified():
    X, y = confounded("squared", 100, 120, np.random.default_rng(0))
    X[:, 5], X[:, 6] = X[:, 7] - X[:, 8], 3.0
    assert cr.debias(cr.lasso(), X, y, columns=[0, 5, 6]).identified.tolist() == [True, False, False]


def test_without_any_control_it_is_the_simple_regression():
    x, y = np.random.default_rng(0).standard_normal((2, 50))
    expected = sm.OLS(y, x).fit(cov_type="HC3").bse
    assert_allclose(cr.debias(cr.lasso(intercept=False), x, y, columns=0).standard_errors, expected)


def test_bad_input():
    X, y = confounded("squared", 40, 50, np.random.default_rng(0))
    for message, model, columns in [
        ("without constraints", cr.lasso(t=1), [0]),
        ("smooth loss", cr.quantile(), [0]),
        ("out of range", cr.lasso(), [50]),
        ("names no column", cr.lasso(), []),
        ("too many", cr.Model(cr.SquaredLoss(), cr.L1().on([0])), [0]),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.debias(model, X, y, columns=columns)


def test_the_selected_controls_reproduce_the_estimate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 40))
    X[:, 0] += X[:, 1]
    y = X[:, 0] + X[:, 2] + rng.normal(size=200)
    effect = cr.debias(cr.lasso(), X, y, columns=[0])
    assert {1, 2} <= set(effect.controls[0]) and 0 not in effect.controls[0]
    theirs = sm.OLS(y, sm.add_constant(X[:, [0, *effect.controls[0]]])).fit(cov_type="HC3")
    assert np.allclose([*effect.estimate, *effect.standard_errors], [theirs.params[1], theirs.bse[1]])


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_rows_that_a_control_separates_do_not_count(family):
    X, y = confounded(family, 600, 20, np.random.default_rng(0))
    X[:, 4] = rare = (y == 0) & (np.arange(600) < 60)
    X[:, 0] += 3 * rare
    found = cr.debias(cr.lasso(loss=LOSSES[family]), X, y, columns=[0, 4])
    others = sm.add_constant(X[~rare][:, [0, *np.setdiff1d(found.controls[0], 4)]])
    theirs = (sm.Logit if family == "logistic" else sm.Poisson)(y[~rare], others).fit(disp=0, cov_type="HC0")
    assert 4 in found.controls[0] and found.estimate[0] == pytest.approx(theirs.params[1])
    assert theirs.bse[1] < found.standard_errors[0] < 1.3 * theirs.bse[1]
    assert found.identified.tolist() == [True, False] and np.isnan(found.estimate[1]) and "n.i." in found.summary()


def test_complete_separation_is_named():
    X = np.random.default_rng(0).standard_normal((200, 10))
    with pytest.raises(cr.UnboundedError, match="separate y completely"):
        cr.debias(cr.lasso(loss=cr.LogisticLoss()), X, X[:, 1] > 0, columns=[0])
