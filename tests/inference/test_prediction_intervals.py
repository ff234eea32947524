"""Fact 10: two quantile fits give a prediction interval, and its tails need not be equal."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats

import cvxreg as cr
from tests.support import make_data

MODEL = cr.quantile([0.1, 0.9])


def test_raw_unequal_tails_are_the_true_quantiles():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 3000)
    interval = cr.prediction_interval(cr.quantile([0.8, 0.05]), x, x + rng.standard_normal(3000), method="raw")
    assert interval.tails == (0.05, 0.2)
    assert_allclose(interval.predict([1.0])[0], 1 + stats.norm.ppf([0.05, 0.8]), atol=0.1)


def test_calibration_repairs_each_tail_of_an_overfitted_model():
    rng, model = np.random.default_rng(0), cr.quantile([0.05, 0.85], cr.L1(), 0.005)
    missed = {"conformal": [], "raw": []}
    for _ in range(30):
        X, new = rng.standard_normal((120, 30)), rng.standard_normal((500, 30))
        y = X[:, 0] + rng.standard_normal(120)
        for method, rates in missed.items():
            held = np.arange(39) if method == "conformal" else None
            limits = cr.prediction_interval(model, X, y, method=method, calibration=held).predict(new)
            rates.append(np.abs([0, 1] - stats.norm.cdf(limits - new[:, :1])).mean(0))
    # With 39 calibration rows the expected rates are exactly 2/40 and 6/40.
    assert (np.abs(np.mean(missed["conformal"], 0) - [0.05, 0.15]) < 3 * stats.sem(missed["conformal"])).all()
    assert np.mean(missed["raw"], 0).sum() > 0.3


def test_shifts_are_order_statistics_of_held_out_rows():
    X, y = make_data(n=100, p=2)
    interval = cr.prediction_interval(MODEL, X, y, calibration=np.arange(100) < 29)
    lower, upper = MODEL.fit(X[29:], y[29:]).predict(X[:29]).T
    assert_allclose(interval.shifts, [np.sort(y[:29] - lower)[2], np.sort(y[:29] - upper)[26]])


@pytest.mark.parametrize("method", ["conformal", "raw"])
def test_the_lower_end_is_never_above_the_upper(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 200)
    interval = cr.prediction_interval(MODEL, x, x * rng.standard_normal(200), method=method)
    far = np.linspace(-50, 50, 1001)
    assert (np.diff(interval.fit.predict(far)) < 0).any()
    assert (np.diff(interval.predict(far)) >= 0).all()


def test_every_kind_of_input_gives_the_same_interval():
    X, y = make_data(n=80, p=2)
    expected = cr.prediction_interval(MODEL, X, y).predict(X)
    frame = pd.DataFrame(X, np.arange(80)[::-1], ["a", "b"])
    for form in (X.tolist(), sp.coo_array(X), frame, pl.DataFrame(X)):
        assert_allclose(pickle.loads(pickle.dumps(cr.prediction_interval(MODEL, form, y))).predict(form), expected)
    assert_allclose(cr.prediction_interval(cr.quantile(), X, y, coverage=0.8).predict(X), expected)
    data = frame.assign(y=y + 7, o=7.0)
    assert_allclose(cr.prediction_interval(MODEL, "y ~ a + b", data=data, offset="o").predict(data), expected + 7)
    padded = cr.prediction_interval(MODEL, np.r_[X, X], np.r_[y, y + 9], sample_weight=np.repeat([3, 0], 80))
    assert_allclose(padded.predict(X), expected)


def test_an_additive_model_learns_its_basis_without_the_held_out_rows():
    X, y = make_data(n=100, p=2)
    model = cr.Additive(MODEL.loss, cr.Spline(0, knots=3))
    interval = cr.prediction_interval(model, X, y, calibration=np.arange(30))
    assert_allclose(interval.fit.predict(X), model.fit(X[30:], y[30:]).predict(X))


def test_bad_input():
    X, y = make_data()
    for message, model, options in [
        ("quantile model", cr.lasso(), {}),
        ("one level", cr.quantile(0.3), {}),
        ("needs 199 calibration rows", MODEL, {"coverage": 0.99}),
        ("between 0 and 1", MODEL, {"coverage": 90}),
        ("positions", MODEL, {"calibration": [70]}),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.prediction_interval(model, X, y, **options)
    X[57, 1] = np.nan
    with pytest.raises(cr.InputError, match="row 57"):
        cr.prediction_interval(MODEL, X, y)
