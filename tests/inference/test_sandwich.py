"""Robust and clustered errors of every loss, against statsmodels and exact arithmetic."""

import gc
import pickle
import weakref
from fractions import Fraction

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg.inference import deferred, span
from tests.support import LOSSES, make_data

N = 240
GROUPS = np.random.default_rng(0).integers(0, 40, N)
COUNTS = np.random.default_rng(1).integers(0, 4, N)
FAMILIES = [
    (cr.SquaredLoss(), sm.families.Gaussian()),
    (3 * cr.SqrtLoss(reduction="sum"), sm.families.Gaussian()),
    (cr.LogisticLoss(), sm.families.Binomial()),
    (cr.PoissonLoss(), sm.families.Poisson()),
]


def errors(model, X, y, **given):
    return model.fit(X, y, **given).inference.standard_errors


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize(("loss", "family"), FAMILIES, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("intercept", [True, False])
def test_errors_match_statsmodels(loss, family, intercept):
    X, y = make_data(loss, n=N, p=4)
    given = {"sample_weight": np.linspace(100, 900, N), "offset": np.sin(np.arange(N))}
    fit, A = cr.Model(loss, intercept=intercept).fit(X, y, **given), sm.add_constant(X) if intercept else X
    peer = sm.GLM(y, A, family, var_weights=given["sample_weight"], offset=given["offset"])
    robust = peer.fit(method="newton", cov_type="HC0").cov_params() * N / (N - A.shape[1])
    assert_allclose(fit.inference.covariance(), robust, rtol=1e-5)
    assert_allclose(cr.sandwich(fit, X, y, **given).covariance(), robust, rtol=1e-5)
    clustered, found = (
        peer.fit(cov_type="cluster", cov_kwds={"groups": GROUPS}),
        cr.sandwich(fit, X, y, GROUPS, **given),
    )
    assert type(found) is type(fit.inference)
    assert_allclose(found.covariance(), clustered.cov_params(), rtol=1e-5)


def test_least_squares_intervals_and_tests_match_statsmodels_from_a_formula():
    X, y = make_data(n=N, p=2)
    frame = pd.DataFrame({"y": y, "a": X[:, 0], "kind": np.resize(list("pqr"), N), "site": GROUPS.astype(str)})
    fit, peer = cr.ols().fit("y ~ kind + a", data=frame), sm.OLS.from_formula("y ~ kind + a", frame)
    clustered = cr.sandwich(fit, "y ~ kind + a", data=frame, groups="site")
    assert_allclose(cr.sandwich(fit, frame, frame.y, frame.site).standard_errors, clustered.standard_errors)
    for found, options in [
        (None, {"cov_type": "HC1"}),
        (clustered, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
    ]:
        theirs = peer.fit(use_t=True, **options)
        expected = np.c_[theirs.params, theirs.bse, theirs.conf_int(0.1), theirs.pvalues]
        assert_allclose(fit.to_frame(found, level=0.9), expected, rtol=1e-7)
    assert f"clustered, {len(set(GROUPS))} clusters" in fit.summary(clustered)


def test_multinomial_contrasts_match_statsmodels():
    X, y = make_data(cr.MultinomialLoss(), n=N, p=3)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, cov_type="HC0")
    against_first = np.kron([[-1, 1, 0], [-1, 0, 1]], np.eye(4))
    for solver in ("auto", "conic"):
        inference = cr.Model(cr.MultinomialLoss()).fit(X, y, solver=solver).inference
        assert inference.identified.all() and np.abs(inference.estimate.sum(1)).max() < 1e-12
        found = against_first @ inference.covariance() @ against_first.T
        assert_allclose(found, peer.cov_params() * N / (N - 4), rtol=1e-4, atol=1e-7)


def test_several_responses_have_their_own_errors():
    X, y = make_data(n=N, p=3)
    Y = np.c_[y, y**2]
    assert_allclose(errors(cr.ols(), X, Y).T, [errors(cr.ols(), X, each) for each in Y.T])


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_agrees_with_a_clustered_bootstrap(name):
    rng = np.random.default_rng(0)
    X, y = make_data(LOSSES[name], n=500, p=2)
    fit = cr.Model(LOSSES[name]).fit(X, y)
    # Rows that come twice in a cluster are no more informative than one.
    twice = rng.permutation(np.arange(500).repeat(2))
    doubled = fit.model.fit(X[twice], y[twice])
    clustered = cr.sandwich(doubled, X[twice], y[twice], twice).standard_errors
    assert_allclose(clustered, fit.inference.standard_errors, rtol=0.2)
    assert "rest on one" not in fit.summary()
    resampled = cr.bootstrap(doubled, X[twice], y[twice], groups=twice, n_resamples=40)
    assert np.log(resampled.standard_errors / clustered).mean() == pytest.approx(0, abs=0.3)


def test_a_custom_loss_gets_the_errors_of_the_built_in_one():
    X, y = make_data(cr.PoissonLoss(), n=N, p=3)
    by_hand = cr.CustomLoss(lambda eta, y: cp.exp(eta) - cp.multiply(y, eta))
    assert_allclose(errors(cr.Model(by_hand), X, y), errors(cr.Model(cr.PoissonLoss()), X, y), rtol=0.01)
    X, y = make_data(n=2000, p=2)
    absolute = cr.Model(cr.CustomLoss(lambda eta, y: cp.abs(y - eta)))
    assert_allclose(errors(absolute, X, 1e4 * y), 1e4 * errors(cr.quantile(), X, y), rtol=0.2)


@pytest.mark.parametrize("name", ["squared", "logistic", "multinomial", "huber"])
def test_counts_storage_and_slices_change_nothing(name, monkeypatch):
    model, (X, y) = cr.Model(LOSSES[name]), make_data(LOSSES[name], n=N, p=3)
    given, rows = {"sample_weight": COUNTS, "frequency_weights": True}, np.arange(N).repeat(COUNTS)
    repeated = model.fit(X[rows], y[rows])
    plain, clustered = (cr.sandwich(repeated, X[rows], y[rows], each).standard_errors for each in (None, GROUPS[rows]))
    monkeypatch.setattr(span, "SLICE_ENTRIES", 2)
    for form in (X, sp.csr_array(X), da.from_array(X, (100, 3))):
        fit = model.fit(form, y, **given)
        assert_allclose(fit.inference.standard_errors, plain, rtol=1e-5)
        assert_allclose(cr.sandwich(fit, form, y, GROUPS, **given).standard_errors, clustered, rtol=1e-5)


def test_counted_proportions_have_the_errors_of_their_trials():
    X, y = make_data(cr.LogisticLoss(), n=N, p=2)
    cells, places = np.unique(X.round(), axis=0, return_inverse=True)
    trials, model = np.bincount(places), cr.Model(cr.LogisticLoss())
    counted = errors(model, cells, np.bincount(places, y) / trials, sample_weight=trials, frequency_weights=True)
    assert_allclose(counted, errors(model, X.round(), y), rtol=1e-6)


@pytest.mark.parametrize("name", ["squared", "logistic", "multinomial", "quantiles"])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_unidentified_coefficients_are_marked_and_the_rest_keep_their_errors(name, form):
    model, (X, y) = cr.Model(LOSSES[name]), make_data(LOSSES[name], n=N + 1, p=3)
    days = np.eye(4)[np.arange(N + 1) % 4]
    expected = errors(model, np.c_[X, days[:, 1:]], y)
    fit = model.fit(form(np.c_[X, days, 1e6 * X[:, 2]]), y)
    known = fit.inference.identified.reshape(9, -1).all(1)
    assert np.flatnonzero(known).tolist() == [1, 2] and np.isnan(fit.inference.standard_errors[~known]).all()
    assert_allclose(fit.inference.standard_errors[1:3], expected[1:3], rtol=1e-5)
    assert "not identified" in fit.summary() and "nan" not in fit.summary()
    found = errors(model, form(np.c_[X, days[:, 1:], np.full(N + 1, 14.62), np.zeros(N + 1)]), y)
    assert np.isnan(found[-2:]).all()
    assert_allclose(found[:-2], expected, rtol=1e-5)


def test_the_bootstrap_and_a_flat_loss_mark_coefficients_too():
    X, y = make_data(n=N, p=2)
    resampled = cr.bootstrap(cr.ols(), X[:, [0, 1, 1]], y, n_resamples=5)
    assert np.isnan(resampled.confidence_intervals()).all(0).tolist() == [False, False, True, True]
    assert_allclose(resampled.standard_errors[:2], cr.bootstrap(cr.ols(), X, y, n_resamples=5).standard_errors[:2])
    pair, outliers = np.arange(N) < 2, np.r_[50, -50, y[2:]]
    huber = cr.Model(cr.HuberLoss()).fit(np.c_[X, pair], outliers)
    assert huber.inference.identified.tolist() == [True, True, True, False]


def exact_errors(X, y):
    """HC1 in rational arithmetic."""
    A = np.array([[Fraction(1), *map(Fraction, row)] for row in X.tolist()])
    rows = np.hstack([A.T @ A, A.T])
    for j in range(len(rows)):
        rows[j] /= rows[j, j]
        for i in set(range(len(rows))) - {j}:
            rows[i] -= rows[i, j] * rows[j]
    solver, y = rows[:, len(rows) :], np.array([*map(Fraction, y.tolist())])
    variances = solver**2 @ (y - A @ (solver @ y)) ** 2
    return np.sqrt(variances.astype(float) * len(y) / (len(y) - len(rows)))


@pytest.mark.parametrize("kind", ["powers", "timestamps", "units"])
def test_errors_are_accurate_on_awkward_columns(kind):
    rng = np.random.default_rng(0)
    u, v, noise = rng.random((3, 60))
    X = {
        "powers": (1990 + np.round(30 * u))[:, None] ** np.arange(1, 4),
        "timestamps": np.c_[1.7e9 + 1e6 * u, 1.7e9 + 1e6 * u + v],
        "units": np.c_[1e-9 * u, 1e9 * v, 1e7 + u * v],
    }[kind]
    assert_allclose(errors(cr.ols(), X, u + v + noise), exact_errors(X, u + v + noise), rtol=1e-6)


def test_extreme_units_neither_overflow_nor_vanish():
    X, y = make_data(n=N, p=2)
    for unit in (1e-110, 1e110):
        assert_allclose(errors(cr.ols(), unit * X, unit * y)[1:], errors(cr.ols(), X, y)[1:])


def test_a_dummy_of_one_row_or_cluster_is_pointed_out():
    X, y = make_data(n=N, p=2)
    assert "rest on one row" in cr.ols().fit(np.c_[X, np.arange(N) == 0], y).summary()
    fit = cr.ols().fit(X := np.c_[X, GROUPS == 0], y)
    assert not fit.inference.notes and "rest on one cluster" in cr.sandwich(fit, X, y, GROUPS).summary()


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    monkeypatch.setattr(deferred, "LARGE", 1000 if request.param == "large" else deferred.LARGE)
    return request.param


def test_a_fit_neither_keeps_nor_pickles_its_rows(size):
    X, y = pair = make_data(n=2000)  # from Python 3.14 on, a local variable alone looks like a temporary
    expected = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC1").bse
    asked, unasked, copy = cr.ols().fit(X, y), cr.ols().fit(X, y), pickle.dumps(cr.ols().fit(X, y))
    from_temporaries = cr.ols().fit(X.copy(), y), cr.ols().fit(X, y + 0)
    assert asked.inference is not None and len(copy) < 2000 * 4
    held = weakref.ref(X), weakref.ref(y)
    del X, y, pair
    gc.collect()
    assert held[0]() is held[1]() is None
    for fit in (asked, pickle.loads(copy), *from_temporaries, *[unasked] * (size == "small")):
        assert_allclose(fit.inference.standard_errors, expected)
    assert (unasked.inference is None) == ("cvxreg.sandwich" in unasked.summary()) == (size == "large")


@pytest.mark.parametrize("change", ["idle column", "order", "y", "nan"])
def test_later_changes_to_the_data_never_give_wrong_errors(size, change):
    X, y = _pair = make_data(n=2000)
    y -= cr.ols().fit(X, y).coef[5] * X[:, 5]
    expected, fit = errors(cr.ols(), X, y), cr.ols().fit(X, y)
    X[:, 5] *= 2 if change == "idle column" else np.nan if change == "nan" else 1
    X[:, 0] = X[::-1, 0].copy() if change == "order" else X[:, 0]
    y += change == "y"
    if size == "large":
        assert fit.inference is None and "changed or deleted" in fit.summary()
    else:
        assert_allclose(fit.inference.standard_errors, expected)


def test_a_large_fit_makes_no_pass_for_errors_until_asked(monkeypatch):
    calls, original = [], deferred.measure_sums
    monkeypatch.setattr(deferred, "measure_sums", lambda *arguments: calls.append(1) or original(*arguments))
    X, y = _pair = make_data(n=70_000)
    fit = cr.ols().fit(X, y)
    cr.bootstrap(fit, X, y, n_resamples=2)
    assert not calls and fit.inference is fit.inference is not None and len(calls) == 1


def test_bad_input():
    X, y = make_data(n=N)
    fit = cr.ols().fit(X, y)
    for message, arguments in [
        ("Fit the model first", (cr.ols(), X, y)),
        ("debias", (cr.lasso(0.1).fit(X, y), X, y)),
        ("other data", (fit, X, y[::-1])),
        ("other data", (fit, X[:, 1:], y)),
        ("only one label", (fit, X, y, np.zeros(N))),
        ("groups has shape", (fit, X, y, GROUPS[1:])),
        ("missing value", (fit, X, y, np.where(GROUPS, GROUPS, np.nan))),
        ("more observations", (cr.ols().fit(X[:7], y[:7]), X[:7], y[:7])),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.sandwich(*arguments)
    assert "fewer than 30 clusters" in cr.sandwich(fit, X, y, GROUPS % 5).summary()
