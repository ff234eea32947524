"""Quantile fits over the data, and their coefficients against the level."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm

import cvxreg as cr
from tests.plot.support import DIABETES, ENGEL, LEVELS, PAIR, PROGRESS, WIDE, WIDE_Y, X, Y, assert_legible, line


def test_quantile_lines_hold_other_columns_at_their_median():
    fit = cr.quantile(LEVELS).fit(PAIR, Y)
    ax = cr.plot.quantile_lines(fit, PAIR, Y, column=1)
    assert np.array_equal(ax.lines[0].get_xydata().T, [PAIR[:, 1], Y])
    for k, tau in enumerate(LEVELS):
        x, y = line(ax, rf"$\tau$ = {tau}").T
        assert np.allclose(y, fit.intercept[k] + np.median(PAIR[:, 0]) * fit.coef[0, k] + x * fit.coef[1, k])
    assert_legible(ax)


@pytest.mark.parametrize("library", [pd, pl])
def test_quantile_lines_of_a_formula(library):
    frame = library.DataFrame({"dose": X[:, 0], "site": ["u", "v", "v", "v"] * 20, "out": Y})
    fit = cr.quantile(0.5).fit("out ~ dose + I(dose ** 2) + site", data=frame)
    ax = cr.plot.quantile_lines(fit, frame, "out", column="dose")
    x, y = ax.lines[1].get_xydata().T
    assert np.allclose(y, fit.predict(pd.DataFrame({"dose": x, "site": "v"})))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "out")


def test_interval_bands():
    x = X[:, 0]
    interval = cr.prediction_interval(cr.quantile([0.1, 0.8]), x, Y)
    ax = cr.plot.interval_band(interval, x, Y)
    lower, upper = interval.predict(x).T
    assert np.array_equal(ax.lines[-1].get_xdata(), x[(lower > Y) | (upper < Y)])
    assert np.allclose(ax.lines[1].get_ydata(), interval.predict(ax.lines[1].get_xdata())[:, 1])
    boot = cr.bootstrap(cr.quantile(0.5), x, Y, n_resamples=10)
    band = cr.plot.interval_band(boot, x, Y, level=0.8).collections[0].get_paths()[0].vertices
    assert np.isclose(band[:, 1, None], np.ravel(boot.band([x.max()], level=0.8))).any(0).all()


def test_coefficients_against_the_level():
    fit = cr.quantile(LEVELS).fit(PAIR, Y)
    ax = cr.plot.quantile_coefficients(fit, 1, level=0.9)
    assert np.allclose(line(ax, "x1").T, [[0.1, 0.5, 0.9], fit.coef[1, [1, 2, 0]]])
    assert np.isin(
        np.array(fit.inference.confidence_intervals(0.9))[:, 2], ax.collections[0].get_paths()[0].vertices
    ).all()
    assert np.allclose(cr.plot.quantile_coefficients(fit, "(intercept)").lines[0].get_ydata(), np.sort(fit.intercept))


@pytest.mark.parametrize("intercept", [True, False])
def test_a_panel_per_coefficient_with_the_ols_line(intercept):
    frame, weights, offset = DIABETES.iloc[:, :5], 1 + np.arange(442) % 3, DIABETES["s6"]
    fit = cr.quantile(LEVELS, intercept=intercept).fit(frame, PROGRESS, sample_weight=weights, offset=offset)
    expected = sm.WLS(PROGRESS - offset, sm.add_constant(frame) if intercept else frame, weights).fit().params
    panels = cr.plot.quantile_coefficients(fit).figure.axes
    assert [each.get_title() for each in panels] == list(frame)
    for name, panel, slopes in zip(frame, panels, fit.coef, strict=True):
        assert np.array_equal(line(panel, name)[:, 1], slopes[[1, 2, 0]])
        assert np.allclose(line(panel, "OLS")[:, 1], expected[name])
    if intercept:
        axs = plt.subplots(2)[1]
        assert cr.plot.quantile_coefficients(fit, ["(intercept)", "bp"], ax=axs) is axs[0]
        assert np.allclose(line(axs[0], "OLS")[:, 1], expected["const"]) and axs[1].get_ylabel() == "coefficient of bp"


def test_a_penalized_fit_is_given_its_ols_line_and_panels_are_limited():
    frame = WIDE.iloc[:, :17]
    fit, ols = cr.quantile(LEVELS, penalty=cr.L1(), lam=0.01).fit(frame, WIDE_Y), cr.ols().fit(frame, WIDE_Y)
    assert np.allclose(line(cr.plot.quantile_coefficients(fit, 3, ols=ols), "OLS")[:, 1], ols.coef[3])
    figure = cr.plot.quantile_coefficients(fit).figure
    assert len(figure.axes) == 15 and "15 largest of 17" in figure.get_supxlabel()


@pytest.mark.parametrize(
    ("left", "undo"),
    [("np.log(foodexp)", np.exp), ("np.log10(foodexp + 5)", lambda v: 10**v - 5), ("I(foodexp ** 0.5)", np.square)],
)
def test_a_transformed_response_is_drawn_on_its_own_scale(left, undo):
    fit = pickle.loads(pickle.dumps(cr.quantile(0.8).fit(f"{left} ~ income", data=ENGEL)))
    for frame, y in ((ENGEL, "foodexp"), (ENGEL[["income"]], ENGEL["foodexp"].to_numpy())):
        ax = cr.plot.quantile_lines(fit, frame, y)
        x, drawn = ax.lines[1].get_xydata().T
        assert np.allclose(drawn, undo(fit.intercept + fit.coef * x), rtol=1e-9)
        assert np.array_equal(ax.lines[0].get_ydata(), ENGEL["foodexp"]) and ax.get_ylabel() == "foodexp"


def test_a_response_that_is_given_or_must_stay_on_the_modelled_scale():
    logged = cr.quantile(0.8).fit("np.log(foodexp) ~ income", data=ENGEL)
    share = cr.quantile(0.8).fit("I(foodexp / income) ~ income", data=ENGEL)
    falling = cr.quantile(0.8).fit("I(1 / foodexp) ~ income", data=ENGEL)
    food = ENGEL["foodexp"]
    for fit, frame, y, dots, label in (
        (logged, ENGEL, np.log(food), np.log(food), "log(foodexp)"),
        (logged, ENGEL[["income"]], np.log(food), np.log(food), "log(foodexp)"),
        (share, ENGEL, "foodexp", food / ENGEL["income"], "foodexp / income"),
        (falling, ENGEL, "foodexp", 1 / food, "1 / foodexp"),
    ):
        ax = cr.plot.quantile_lines(fit, frame, y)
        x, drawn = ax.lines[1].get_xydata().T
        assert np.allclose(drawn, fit.intercept + fit.coef * x) and np.allclose(ax.lines[0].get_ydata(), dots)
        assert ax.get_ylabel() == label


def test_an_interval_of_a_logged_response():
    interval = cr.prediction_interval(cr.quantile([0.1, 0.9]), "np.log(foodexp) ~ income", data=ENGEL)
    ax = cr.plot.interval_band(interval, ENGEL, "foodexp")
    x, upper = ax.lines[1].get_xydata().T
    assert np.allclose(upper, np.exp(interval.predict({"income": x})[:, 1]))
    outside = ~interval.covers(ENGEL, np.log(ENGEL["foodexp"]))
    assert np.array_equal(ax.lines[-1].get_ydata(), ENGEL["foodexp"][outside])
