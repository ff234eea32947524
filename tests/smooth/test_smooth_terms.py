"""Fact 11: nonparametric and semiparametric fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.interpolate import make_smoothing_spline
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.model_selection import KFold

import cvxreg as cr
from tests.support import LOSSES, make_data, response, solve_declaration

MEDIAN = cr.QuantileLoss()
TERMS = [cr.Spline(), cr.Spline(penalty="tv"), cr.Spline(penalty=None, knots=4), cr.Kernel()]


def wavy(n=200):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (n, 2))
    return X, np.sin(X[:, 0]) + 2 * X[:, 1] + 0.2 * rng.standard_normal(n)


def test_roughness_gives_scipys_smoothing_spline():
    x = np.sort(wavy(40)[0][:, 0])
    y, grid = np.cos(x * x), np.linspace(x[0], x[-1], 50)
    fit = cr.Additive(2 * cr.SquaredLoss(reduction="sum"), cr.Spline(knots=x, strength=0.3)).fit(x, y)
    assert_allclose(fit.predict(grid), make_smoothing_spline(x, y, lam=0.3)(grid), atol=1e-7)


def test_total_variation_is_that_of_the_slope():
    X, y = wavy(60)
    knots = np.r_[X[:, 0].min(), 1, 2.5, 3, 5, X[:, 0].max()]
    fit = cr.Additive(MEDIAN, cr.Spline(0, knots=knots, penalty="tv", strength=1), lam=0.01).fit(X, y)
    slopes = np.diff(fit.predict(np.c_[knots, 0 * knots])) / np.diff(knots)
    assert 0 < fit.penalty_value == pytest.approx(np.abs(np.diff(slopes)).sum())


@pytest.mark.parametrize(
    ("name", "kernel"), [("gaussian", RBF(1.5)), ("matern", Matern(1.5, nu=2.5)), ("laplace", Matern(1.5, nu=0.5))]
)
def test_a_kernel_on_the_rows_is_kernel_ridge(name, kernel):
    X, y = wavy(40)
    term = cr.Kernel([0, 1], kernel=name, bandwidth=1.5, centres=X, strength=0.1)
    fit = cr.Additive(2 * cr.SquaredLoss(reduction="sum"), term).fit(X, y)
    system = np.block([[kernel(X) + 0.1 * np.eye(40), np.ones((40, 1))], [np.ones(40), 0]])
    *alpha, constant = np.linalg.solve(system, np.r_[y, 0])
    assert_allclose(fit.predict(X + 0.1), kernel(X + 0.1, X) @ alpha + constant, atol=1e-6)


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_defaults_recover_a_semiparametric_quantile_in_any_units(term):
    X, y = wavy(500)
    model, new = cr.Additive(cr.QuantileLoss(0.8), term), np.c_[np.linspace(0.3, 5.7, 30), np.ones(30)]
    fit = model.fit(X, y)
    assert fit.coef[0] == pytest.approx(2, abs=0.02)
    assert np.abs(fit.predict(new) - np.sin(new[:, 0]) - 2 - 0.2 * stats.norm.ppf(0.8)).mean() < 0.05
    assert_allclose(fit.intercept + sum(model.components(fit, new).values()), fit.predict(new))
    for unit in (1e-8, 1e8):
        assert_allclose(
            model.fit((X + 100) / unit, y * unit).predict((new + 100) / unit), unit * fit.predict(new), 1e-5
        )


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_any_loss_matches_its_declaration(loss):
    X = make_data(p=3)[0]
    y = response(loss, X)
    terms = [cr.Spline(0, knots=2), cr.Spline(1, knots=2, penalty="tv", shape="decreasing")]
    model = cr.Additive(loss, terms, penalty=0.01 * cr.L1())
    assert model.fit(X, y).objective == pytest.approx(solve_declaration(model, X, y).problem.value, rel=1e-7)


@pytest.mark.parametrize("penalty", ["roughness", "tv"])
@pytest.mark.parametrize(
    ("shape", "signs"), [(("increasing", "concave"), (1, -1)), (("decreasing", "convex"), (-1, 1))]
)
def test_shapes_hold_between_and_beyond_the_rows(penalty, shape, signs):
    X, y = wavy()
    fit = cr.Additive(MEDIAN, cr.Spline(0, penalty=penalty, shape=shape)).fit(X, signs[0] * (y + 0.7 * X[:, 0]))
    curve = fit.predict(np.c_[np.linspace(-5, 11, 400), np.zeros(400)])
    assert np.ptp(curve) > 1
    assert all((sign * np.diff(curve, order) >= -1e-9).all() for order, sign in enumerate(signs, 1))


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_weights_are_repeats_and_no_rows_are_kept(term):
    X, y = wavy()
    model, w = cr.Additive(cr.HuberLoss(0.3), term), np.random.default_rng(1).integers(0, 3, 200)
    fit = model.fit(X, y, sample_weight=w)
    assert_allclose(fit.predict(X), model.fit(X.repeat(w, 0), y.repeat(w)).predict(X), atol=1e-6)
    stored = pickle.dumps(fit)
    assert not any(row.tobytes() in stored for row in X)
    assert_allclose(pickle.loads(stored).predict(X), fit.predict(X))


def test_frames_sparse_data_and_standardizing_change_nothing():
    X, y = wavy()
    model = cr.Additive(MEDIAN, cr.Spline(0))
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(sp.csr_array(X), y).predict(sp.csr_array(X)), expected, atol=1e-6)
    assert_allclose(model.replace(standardize=True).fit(X, y).predict(X), expected, atol=1e-6)
    frame = pd.DataFrame({"note": "text", "age": X[:, 0], "dose": X[:, 1]})
    fit = cr.Additive(MEDIAN, cr.Spline("age"), linear=["dose"]).fit(frame, y)
    assert_allclose(fit.predict(frame[["dose", "age"]]), expected, atol=1e-6)
    assert fit.feature_names[:2] == ("dose", "spline(age)[0]")


def test_constraints_act_on_the_linear_columns_only():
    X, y = wavy()
    model = cr.Additive(MEDIAN, cr.Spline(0))
    expected = cr.Additive(MEDIAN, cr.Spline(0, strength=1e-3), linear=[]).fit(X, y - X[:, 1]).objective
    for constraint in (cr.Bounds(0, 1), cr.L1() <= 1, cr.CustomConstraint(lambda b: [b == 1])):
        fit = model.replace(terms=cr.Spline(0, strength=1e-3), constraints=[constraint]).fit(X, y)
        assert fit.objective == pytest.approx(expected, rel=1e-7)


def test_non_crossing_sees_the_smooth_terms():
    X, y = wavy(60)
    model, far = cr.Additive(cr.QuantileLoss([0.45, 0.55]), cr.Spline(0, knots=5), lam=0.01), 3 * X - 6
    for at, rows in ((None, X), (far, far)):
        assert np.diff(model.fit(X, y).predict(rows)).min() < -1e-3
        assert np.diff(model.replace(constraints=[cr.NonCrossing(at)]).fit(X, y).predict(rows)).min() > -1e-7


def test_cross_validation_learns_the_basis_in_each_fold():
    X, y = wavy(90)
    model, lams = cr.Additive(MEDIAN, cr.Spline(0, knots=5)), [1000, 1]
    scores = [
        [np.abs(y[b] - model.replace(lam=lam).fit(X[a], y[a]).predict(X[b])).mean() / 2 for lam in lams]
        for a, b in KFold(3).split(X)
    ]
    assert_allclose(cr.cross_validate(model, X, y, cv=KFold(3), lams=lams).mean, np.mean(scores, 0), rtol=1e-6)


def test_the_bootstrap_takes_the_model_or_its_fit():
    X, y = wavy(60)
    model = cr.Additive(cr.QuantileLoss([0.4, 0.6]), cr.Spline(0, knots=3), constraints=[cr.NonCrossing(X[:5])])
    bands = [cr.bootstrap(each, X, y, n_resamples=4).band(X[:5]) for each in (model, model.fit(X, y))]
    assert np.shape(bands[0]) == (2, 5, 2)
    assert_allclose(*bands)


def test_bad_input():
    X, y = wavy(30)
    for message, attempt in {
        "shape is": lambda: cr.Spline(shape="monotone"),
        "one direction": lambda: cr.Spline(shape=("increasing", "decreasing")),
        "second derivative": lambda: cr.Spline(degree=1),
        "must be a Spline": lambda: cr.Additive(MEDIAN, ["x"]),
        "out of range": lambda: cr.Additive(MEDIAN, cr.Spline(2)).fit(X, y),
        "constant": lambda: cr.Additive(MEDIAN, cr.Spline(0)).fit(0 * X + 14.62, y),
        "there are none": lambda: cr.Additive(MEDIAN, cr.Kernel([0, 1]), penalty=cr.L1()).fit(X, y),
        "column 0, first at row 0": lambda: cr.Additive(MEDIAN, cr.Spline(0)).fit(X, y).predict([[np.nan, 1]]),
    }.items():
        with pytest.raises(cr.InputError, match=message):
            attempt()


@pytest.mark.parametrize("term", [cr.Spline(0), cr.Spline(0, penalty="tv"), cr.Kernel(0, centres=20)], ids=repr)
def test_the_default_strength_does_not_depend_on_the_scale_of_the_weights(term):
    X, y = wavy(80)
    model, weight = cr.Additive(cr.SquaredLoss(), term), np.random.default_rng(0).uniform(1000, 6000, 80)
    assert_allclose(*(model.fit(X, y, sample_weight=each).predict(X) for each in (weight, weight / 1e5)), atol=1e-7)
