"""Fact 11: nonlinear fits. R's numbers are from quantreg 6.1, with nlrq.control(eps = 1e-12, maxiter = 1000)."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from statsmodels.datasets import engel

import cvxreg as cr
from tests.support import make_data

RNG = np.random.default_rng(0)
TIME = RNG.uniform(0, 5, 100)
NOISE = 0.1 * RNG.standard_normal(100)
LEVEL = 3 * np.exp(-0.7 * TIME) + NOISE


def decay(x, b):
    return b[0] * np.exp(-b[1] * x)


@pytest.mark.parametrize(
    ("tau", "coef", "objective"),
    [
        (0.1, [8.8556189134045, 8.0665963002323, 1.7363567162561], 0.0831617886849),
        (0.5, [10.459292040722, 8.486601960087, 2.096403818026], 0.234720560705),
        (0.9, [11.1262728156503, 7.8504901059194, 2.1744219340106], 0.0810702544293),
    ],
)
def test_a_logistic_curve_matches_nlrq(tau, coef, objective):
    # nlrq(y ~ a / (1 + exp((m - x) / s)), start = list(a = 8, m = 6, s = 1), tau = tau)
    i = np.arange(1, 61)
    x = i / 3
    y = 10 / (1 + np.exp((8 - x) / 2)) + np.sin(i * i) * (0.3 + x / 20)
    fit = cr.fit_nonlinear(lambda x, b: b[0] / (1 + np.exp((b[1] - x) / b[2])), x, y, [8, 6, 1], tau=tau)
    assert_allclose(fit.coef, coef, rtol=1e-8)
    assert fit.objective == pytest.approx(objective, rel=1e-10)
    assert "local optimum" in fit.summary()
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(x), fit.predict(x))


def test_engel_matches_nlrq():
    # nlrq(foodexp ~ a * income^b, data = engel, start = list(a = 1, b = 1), tau = tau)
    data = engel.load_pandas().data
    high, median = (
        cr.fit_nonlinear(lambda d, b: b[0] * d.income ** b[1], data, data.foodexp, {"a": 1, "b": 1}, tau=tau)
        for tau in (0.9, 0.5)
    )
    assert_allclose(high.coef, [1.597341559595, 0.892187180123], rtol=1e-8)
    # The median's optimum is not at a vertex, and nlrq stops just short of it.
    assert 36.451715046034 - 1e-5 < median.objective <= 36.451715046034
    assert_allclose(median.coef, [2.006627242382, 0.836046275121], rtol=1e-3)


def test_squared_loss_matches_scipy():
    expected = least_squares(lambda b: decay(TIME, b) - LEVEL, [1, 1], xtol=1e-14, ftol=1e-14).x
    assert_allclose(cr.fit_nonlinear(decay, TIME, LEVEL, [1, 1], loss=cr.SquaredLoss()).coef, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": cr.L1(), "lam": 0.1}, {"constraints": [cr.L2() <= 1, cr.Bounds(lower=0)]}], ids=str
)
def test_a_linear_function_gives_the_linear_fit(options):
    X, y = make_data(p=3)
    w, offset = np.arange(60) % 3, np.full(60, 2.0)
    expected = cr.quantile(0.3, **options).fit(X, y, sample_weight=w, offset=offset)
    fit = cr.fit_nonlinear(
        lambda X, b: X @ b, X, y, [-2, 2, 2], tau=0.3, intercept=True, sample_weight=w, offset=offset, **options
    )
    assert fit.objective == pytest.approx(expected.objective, rel=1e-7)
    if not options:
        assert_allclose(fit.inference.standard_errors, expected.inference.standard_errors, rtol=1e-6)
        assert_allclose(fit.predict(X, offset), expected.predict(X, offset), atol=1e-7)


def test_starts_units_and_a_jacobian_change_nothing():
    def jacobian(x, b):
        return np.c_[np.exp(-b[1] * x), -x * decay(x, b)]

    expected = cr.fit_nonlinear(decay, TIME, LEVEL, [1, 1], jacobian=jacobian).coef
    assert_allclose(cr.fit_nonlinear(decay, TIME, LEVEL, [100, -1]).coef, expected)
    assert_allclose(cr.fit_nonlinear(decay, TIME * 1e8, LEVEL * 1e-8, [0, 0]).coef, expected * 1e-8)
    assert_allclose(cr.fit_nonlinear(decay, TIME, decay(TIME, [3, 0.7]), [1, 1]).coef, [3, 0.7])


def test_a_parameter_may_be_a_timestamp():
    def bump(t, b):
        return np.exp(-(((t - b[0]) / b[1]) ** 2))

    y = bump(TIME, [2, 1]) + NOISE
    far = cr.fit_nonlinear(bump, 1.7e9 + 100 * TIME, y, [1.7e9 + 150, 80])
    assert_allclose((far.coef - [1.7e9, 0]) / 100, cr.fit_nonlinear(bump, TIME, y, [1.5, 0.8]).coef, rtol=1e-6)


def test_an_added_smooth_term():
    frame = pd.DataFrame({"time": TIME, "heat": np.linspace(0, 1, 100)})
    bowl = 4 * (frame.heat - 0.4) ** 2
    term = cr.Spline("heat", knots=5, shape="convex")
    fit = cr.fit_nonlinear(lambda d, b: decay(d.time, b), frame, LEVEL + bowl, [1, 1], smooth=term)
    assert_allclose(fit.coef, [3, 0.7], rtol=0.1)
    assert np.abs(fit.predict(frame) - decay(TIME, [3, 0.7]) - bowl).mean() < 0.05


def test_failure_raises():
    for message, f, y, start, options in [
        ("did not converge", decay, LEVEL, [100, -1], {"max_steps": 2}),
        ("does not depend", lambda x, b: decay(x + 1, b), LEVEL, [1, 1000], {}),
        ("not optimal", decay, LEVEL, [1, 1], {"jacobian": lambda x, b: np.c_[np.exp(-b[1] * x), x * decay(x, b)]}),
        ("infinity", lambda x, b: b[0] * x / (b[1] + x), TIME**1.2 + NOISE, [1, 1], {}),
    ]:
        with pytest.raises(cr.SolverError, match=message):
            cr.fit_nonlinear(f, TIME, y, start, **options)


def test_bad_input():
    for message, f, options in [
        ("returned shape", lambda x, b: b, {}),
        ("nan at row 0", lambda x, b: np.log(-b[0] * x), {}),
        ("one level", decay, {"tau": [0.1, 0.9]}),
        ("not both", decay, {"tau": 0.1, "loss": cr.SquaredLoss()}),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.fit_nonlinear(f, TIME, LEVEL, [1, 1], **options)
