"""Standard errors, tests and the bootstrap. R's numbers are from quantreg 6.1, by the calls quoted beside them."""

import pickle

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.datasets import engel

import cvxreg as cr
from cvxreg.inference import sketch
from tests.support import make_data

ENGEL = engel.load_pandas().data
INCOME, FOOD = ENGEL[["income"]], ENGEL.foodexp
LEVELS = [0.1, 0.5, 0.9]


def errors(model, X, y, **data):
    return model.fit(X, y, **data).inference.standard_errors


@pytest.mark.parametrize("tau", [0.001, 0.1, 0.5, 0.83])
@pytest.mark.parametrize("discrete", [False, True])
def test_fact_8_the_fit_splits_the_residuals(tau, discrete):
    X, y = make_data(n=150)
    y = y.round() if discrete else y
    residuals = y - cr.quantile(tau).fit(X, y).predict(X)
    assert (residuals < -1e-9).sum() <= 150 * tau
    assert (residuals > 1e-9).sum() <= 150 * (1 - tau)


def test_fact_8_the_quantile_minimises_the_expected_check_loss():
    y = stats.expon.ppf((np.arange(999) + 0.5) / 999)
    assert cr.quantile(0.8).fit(np.ones(999), y).intercept == pytest.approx(stats.expon.ppf(0.8), abs=2e-3)


@pytest.mark.parametrize("fans", [False, True])
def test_fact_9_lines_are_parallel_or_fan_out(fans):
    rng = np.random.default_rng(0)
    x = rng.uniform(-0.5, 3, 3000)
    fit = cr.quantile(LEVELS).fit(x, 1 + 2 * x + (1 + fans * x) * rng.standard_normal(3000))
    z = stats.norm.ppf(LEVELS)
    assert fit.inference.standard_errors.max() < 0.1
    assert (np.abs(fit.parameters - [1 + z, 2 + fans * z]) < 3 * fit.inference.standard_errors).all()
    assert (fit.inference.equal_slopes().p_value < 0.01) == fans


def test_engel_agrees_with_quantreg():
    fit = cr.quantile(LEVELS).fit(INCOME, FOOD)
    # summary(rq(foodexp ~ income, tau = t, data = engel), se = "ker"), which has one bandwidth for all rows
    coef = [[110.141574204948, 81.482247416936, 67.350872080130], [0.401765759303, 0.560180551209, 0.686299480372]]
    se = [[29.2965433965998, 30.2153158527794, 22.5691951036302], [0.0398968801973, 0.0373170354527, 0.0279602328287]]
    assert_allclose(fit.parameters, coef, rtol=1e-9)
    found = fit.inference.standard_errors
    assert_allclose(found, se, rtol=0.4)  # its "nid" and "boot" differ by 40% at the median
    assert_allclose(fit.inference.p_values, 2 * stats.t.sf(coef / found, 233), rtol=1e-7)
    assert_allclose(fit.inference.confidence_intervals(0.9), stats.t.interval(0.9, 233, coef, found), rtol=1e-8)
    contrasts = np.kron(np.diff(np.eye(3), axis=0), [0, 1])
    apart = contrasts @ np.ravel(coef, "F")
    wald = apart @ np.linalg.solve(contrasts @ fit.inference.covariance() @ contrasts.T, apart) / 2
    assert_allclose(fit.inference.equal_slopes(), [wald, 2, 703, stats.f.sf(wald, 2, 703)], rtol=1e-6)
    for text in ("std err", "2.5%", "p-value", "equal slopes"):
        assert text in fit.summary()


@pytest.mark.parametrize("intercept", [True, False])
def test_the_covariance_tends_to_the_true_one(intercept):
    rng, tau = np.random.default_rng(0), np.array([0.25, 0.9])
    x = rng.uniform(0.2, 3, 40_000)
    inference = cr.quantile(tau, intercept=intercept).fit(x, x * rng.standard_normal(40_000)).inference
    A = np.c_[np.ones(40_000), x][:, 1 - intercept :]
    bread, density = np.linalg.inv(A.T / x @ A), stats.norm.pdf(stats.norm.ppf(tau))
    between = (np.minimum.outer(tau, tau) - np.outer(tau, tau)) / np.outer(density, density)
    assert_allclose(inference.covariance(), np.kron(between, bread @ A.T @ A @ bread), rtol=0.2)


@pytest.mark.parametrize("marked", [True, False], ids=["by a column", "at random"])
def test_intervals_reach_their_level_when_a_fifth_of_the_rows_are_ten_times_as_spread(marked):
    rng, z, covered = np.random.default_rng(0), stats.norm.ppf(0.9), []
    mixed = optimize.brentq(lambda q: 0.8 * stats.norm.cdf(q) + 0.2 * stats.norm.cdf(q / 10) - 0.9, 0, 20)
    for _ in range(250):
        wide = rng.random(400) < 0.2
        x, truth = (wide, [z, 9 * z]) if marked else (rng.standard_normal(400), [mixed, 0])
        fit = cr.quantile(0.9).fit(x, (1 + 9 * wide) * rng.standard_normal(400))
        lower, upper = fit.inference.confidence_intervals()
        covered.append((lower < truth) & (truth < upper))
    assert np.mean(covered, 0).min() > 0.95 - 2 * np.sqrt(0.95 * 0.05 / 250)


def test_errors_follow_weights_storage_offsets_and_units():
    X, y = make_data(n=120, p=3)
    model, w = cr.quantile([0.3, 0.6]), np.random.default_rng(0).integers(0, 4, 120)
    assert_allclose(
        errors(model, X, y, sample_weight=w, frequency_weights=True), errors(model, X.repeat(w, 0), y.repeat(w))
    )
    plain, units = errors(model, X, y), np.array([1e-8, 1.0, 1e8])
    assert_allclose(errors(model, sp.csr_array(X), y), plain)
    assert_allclose(errors(model, X, y + w, offset=w), plain)
    assert_allclose(errors(model, (X + [0, 1e7, 0]) * units, 1e6 * y)[1:], 1e6 * plain[1:] / units[:, None], rtol=1e-6)


def test_streamed_rows_give_the_errors_of_all_rows(monkeypatch):
    X, y = make_data(n=3000, p=2)
    model, y = cr.quantile([0.3, 0.6]), y * np.exp(X[:, 0] / 2)
    chunked = da.from_array(X, (800, 2))
    assert_allclose(errors(model, chunked, y), errors(model, X, y))
    monkeypatch.setattr(sketch, "SIZE", 700)
    assert_allclose(errors(model, chunked, y), errors(model, X, y), rtol=0.03)


@pytest.mark.parametrize(
    "model",
    [cr.quantile(0.5, cr.L1(), 0.01), cr.quantile(0.5, cr.L1(), t=1), cr.quantile(constraints=[cr.Bounds(0)])],
    ids=repr,
)
def test_a_shrunken_fit_shows_no_p_values(model):
    X, y = make_data()
    fit = model.fit(X, y)
    resampled = cr.bootstrap(fit, X, y, n_resamples=3)
    assert fit.inference is None and resampled.p_values is None
    assert "p-value" not in fit.summary() and "p-value" not in fit.summary(resampled)
    assert "std err" in fit.summary(resampled)


def test_missing_errors_are_explained():
    X, y = make_data()
    assert "tied" in cr.quantile().fit(X, X @ np.arange(6.0)).summary()
    assert "need more" in cr.quantile().fit(X, y, sample_weight=np.full(60, 1 / 60), frequency_weights=True).summary()


def test_a_fit_keeps_no_rows():
    sizes = [len(pickle.dumps(cr.quantile().fit(*make_data(n=n)))) for n in (100, 1000)]
    assert abs(sizes[1] - sizes[0]) < 100


@pytest.mark.parametrize("method", ["pairs", "exponential"])
def test_the_bootstrap_agrees_with_quantreg(method):
    fit = cr.quantile().fit(INCOME, FOOD)
    resampled = cr.bootstrap(fit, INCOME, FOOD, method=method)
    # summary(rq(foodexp ~ income, data = engel), se = "boot", bsmethod = "xy", R = 20000)
    # 200 resamples estimate a standard error to about 5%.
    assert_allclose(resampled.standard_errors, [27.14959, 0.03484345], rtol=0.15)
    assert f"{method} bootstrap" in fit.summary(resampled) and "p-value" in resampled.summary()
    lower, upper = resampled.band(INCOME)
    assert ((lower < fit.predict(INCOME)) & (fit.predict(INCOME) < upper)).all()


def test_the_bootstrap_uses_the_callers_backend_and_shares_the_data():
    seen = []

    class Recording(ThreadingBackend):
        def submit(self, func, callback=None):
            seen.extend(id(arg) for _, args, _ in func.items for arg in args if hasattr(arg, "data"))
            return super().submit(func, callback)

    X, y = make_data()
    with joblib.parallel_config(backend=Recording(), n_jobs=2):
        threaded = cr.bootstrap(cr.ols(), X, y, n_resamples=6)
    assert len(seen) == 6 and len(set(seen)) == 1
    assert_allclose(threaded.replicates, cr.bootstrap(cr.ols(), X, y, n_resamples=6).replicates)


def test_resamples_keep_a_rare_dummy():
    X, y = make_data(p=2)
    resampled = cr.bootstrap(cr.ols(), np.c_[X, np.arange(60) == 0], y + 100 * (np.arange(60) == 0), n_resamples=20)
    assert resampled.replicates[:, -1].min() > 90 and "drawn again" in resampled.summary()


def test_the_bootstrap_refuses_other_data():
    X, y = make_data()
    fit = cr.quantile().fit(X, y)
    with pytest.raises(cr.InputError, match="other data"):
        cr.bootstrap(fit, X, y + 1)
    with pytest.raises(cr.InputError, match="does not belong"):
        fit.summary(cr.bootstrap(cr.ols(), X, y, n_resamples=2))
    frame = pd.DataFrame(X).add_prefix("c")
    fit = cr.ols().fit(frame, y)
    assert cr.bootstrap(fit, frame.iloc[:, ::-1], y, n_resamples=2).fit is fit
