"""The coefficients of one fit, and what all pictures do with their arguments."""

import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import cvxreg as cr
from tests.plot.support import (
    CLASSES,
    DIABETES,
    KINDS,
    LEVELS,
    PAIR,
    PROGRESS,
    WIDE,
    WIDE_Y,
    X,
    Y,
    assert_legible,
    line,
    texts,
)


def test_named_coefficients_are_horizontal_bars():
    fit = cr.group_lasso(KINDS, 12, standardize=True).fit(DIABETES, PROGRESS)
    ax = cr.plot.coefficients(fit)
    assert np.array_equal([bar.get_width() for bar in ax.containers[0]], fit.coef) and ax.yaxis_inverted()
    assert texts(ax.get_yticklabels())[1:3] == ["sex (person)", "bmi (body)"]
    assert np.array_equal(line(ax, "zero")[:, 1], [0, 1]) and ax.get_xlim()[0] < fit.coef.min()
    values = [float(text.replace("−", "-")) for text in texts(ax.child_axes[0].get_yticklabels())]
    assert np.allclose(values, fit.coef, rtol=5e-3)
    assert_legible(ax)


def test_bars_carry_their_intervals_to_the_standardized_scale():
    fit, deviation = cr.quantile().fit(DIABETES, PROGRESS), DIABETES.std(ddof=0).to_numpy()
    ax = cr.plot.coefficients(fit, standardized=True, level=0.9)
    assert np.allclose([bar.get_width() for bar in ax.containers[0]], fit.coef * deviation)
    whiskers = np.array(ax.collections[0].get_segments())[..., 0].T
    assert np.allclose(whiskers, np.array(fit.inference.confidence_intervals(0.9))[:, 1:] * deviation)


def test_bars_take_clustered_intervals():
    fit = cr.ols().fit(DIABETES, PROGRESS)
    clustered = cr.sandwich(fit, DIABETES, PROGRESS, groups=np.arange(len(PROGRESS)) // 10)
    whiskers = np.array(cr.plot.coefficients(fit, clustered).collections[0].get_segments())[..., 0].T
    assert np.allclose(whiskers, np.array(clustered.confidence_intervals())[:, 1:])
    with pytest.raises(cr.InputError):
        cr.plot.coefficients(cr.quantile().fit(DIABETES, PROGRESS), clustered)


def test_signal():
    y = pd.Series(np.repeat([0.0, 2.0], 40) + X[:, 3] / 3, np.arange(1900, 1980), name="flow")
    fit = cr.denoise(y, cr.TotalVariation(), lam=3)
    ax = cr.plot.signal(fit, y)
    assert np.array_equal(line(ax, "data").T, [y.index, y]) and np.array_equal(line(ax, "fit")[:, 1], fit.coef)
    assert ax.lines[1].get_drawstyle() == "steps-mid" and ax.get_ylabel() == "flow"


def test_coefficients_take_their_groups_from_the_penalty():
    penalty = 2 * cr.LatentGroupL2({"p": [0, 1], "q": [1, 2]}).on([4, 0, 2]) + cr.L1()
    fit = cr.Model(cr.SquaredLoss(), penalty, lam=0.1).fit(X, Y)
    ax, order = cr.plot.coefficients(fit), [4, 0, 0, 2, 1, 3]
    assert [text.get_text() for text in ax.get_xticklabels()] == [f"x{place}" for place in order]
    assert [text.get_text() for text in ax.child_axes[0].get_xticklabels()] == ["p", "q"]
    assert np.array_equal(line(ax, "nonzero")[:, 1], [b for b in fit.coef[order] if b])
    assert np.array_equal(line(ax, "zero")[:, 0], np.flatnonzero(fit.coef[order] == 0))


def test_coefficients_by_class_and_of_many_columns():
    fit = cr.lasso(0.06, loss=cr.MultinomialLoss()).fit(WIDE, CLASSES)
    ax, active = cr.plot.coefficients(fit), fit.coef[fit.coef.any(1)]
    cells = ax.collections[0].get_array()
    assert np.array_equal(cells.filled(0), active.T) and np.array_equal(cells.mask, active.T == 0)
    assert [text.get_text() for text in ax.get_yticklabels()] == list("abcde")
    assert f"{200 - len(active)} more" in ax.get_xlabel()
    assert_legible(ax)
    assert_legible(cr.plot.coefficients(cr.ridge(1).fit(WIDE, WIDE_Y), groups=np.arange(200) // 4))
    assert_legible(cr.plot.coefficients(cr.lasso(100).fit(WIDE, WIDE_Y)))


def test_given_axes_are_used_and_no_figure_is_made():
    left, right = mpl.figure.Figure().subplots(1, 2)
    assert cr.plot.path(cr.lasso().path(X, Y, n_lams=3), ax=left) is left
    assert cr.plot.geometry(cr.lasso(), PAIR, Y, ax=right) is right
    left.figure.savefig(io.BytesIO(), format="pdf")
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: cr.plot.path(cr.lasso().fit(X, Y)), "model.path"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), against="df"), "needs the data"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), against="lambda"), "against is"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), color="red"), "color is given"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), ax=plt.subplots(2)[1]), "one matplotlib Axes"),
        (lambda: cr.plot.geometry(cr.lasso(), X, Y), "columns must name two"),
        (lambda: cr.plot.geometry(cr.lasso(), np.c_[X[:, 0], np.full(80, 14.62)], Y), "constant"),
        (lambda: cr.plot.loss_surface(cr.lasso(), PAIR, Y, ax=plt.gca()), "three-dimensional"),
        (lambda: cr.plot.equivalence(cr.verify_equivalence(cr.lasso(), X, Y)), "path=True"),
        (lambda: cr.plot.quantile_lines(cr.quantile().fit(X, Y), X, Y), "column="),
        (lambda: cr.plot.quantile_lines(cr.ols().fit(X, Y), X, Y), "quantile fit"),
        (lambda: cr.plot.quantile_coefficients(cr.quantile().fit(X, Y)), "one level"),
        (lambda: cr.plot.quantile_coefficients(cr.quantile(LEVELS).fit(X, Y), ax=plt.subplots(2)[1]), "2 axes for 5"),
        (lambda: cr.plot.quantile_coefficients(cr.quantile(LEVELS).fit(X, Y), ols=cr.ols().fit(PAIR, Y)), "other coef"),
        (lambda: cr.plot.signal(cr.lasso().fit(X, Y), Y), "denoised"),
    ],
)
def test_bad_input_is_explained_and_draws_nothing(draw, message):
    with pytest.raises(cr.InputError, match=message):
        draw()
    assert not any(ax.has_data() for number in plt.get_fignums() for ax in plt.figure(number).axes)
