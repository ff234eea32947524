"""A row is one observation whatever the weights' scale, and under `frequency_weights` as many as its weight."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import cvxreg as cr
from tests.support import make_data

X, Y = make_data(n=80, p=4)
COUNTS = np.random.default_rng(0).integers(0, 4, 80)
POISSON = make_data(cr.PoissonLoss(), n=80, p=4)[1]


def criteria(model, y):
    def run(X, rows, **given):
        path = model.path(X, y[rows], lams=[0.3, 0.01], sample_weight=given.get("sample_weight"))
        return cr.information_criteria(path, X, y[rows], **given).to_frame()

    return run


def interval(X, rows, **given):
    held = np.arange(80)[rows] < 40
    return cr.prediction_interval(cr.quantile([0.13, 0.87]), X, Y[rows], calibration=held, **given).predict(X[:1] * 0)


def curve(result):
    return result.mean, result.se


EXACT = {
    "errors": lambda X, rows, **given: cr.quantile(0.43).fit(X, Y[rows], **given).inference.confidence_intervals(),
    "squared criteria": criteria(cr.lasso(), Y),
    "poisson criteria": criteria(cr.lasso(loss=cr.PoissonLoss()), POISSON),
    "quantile criteria": criteria(cr.quantile(0.43, cr.L1()), Y),
    "leave one out": lambda X, rows, **given: curve(cr.leave_one_out(cr.ridge(), X, Y[rows], lams=[1, 0.01], **given)),
    "interval": interval,
    "nonlinear errors": lambda X, rows, **given: (
        cr.fit_nonlinear(
            lambda X, b: np.exp(b[0] + b[1] * X[:, 0]),
            X,
            Y[rows],
            [0.5, 0.5],
            loss=cr.SquaredLoss(),
            tol=1e-14,
            **given,
        ).inference.standard_errors
    ),
}
RANDOM = {
    "bootstrap": lambda X, rows, **given: cr.bootstrap(cr.ols(), X, Y, n_resamples=5, **given).replicates,
    "folds": lambda X, rows, **given: curve(cr.cross_validate(cr.lasso(), X, Y, lams=[1, 0.1], **given)),
    "stability": lambda X, rows, **given: (
        cr.stability_selection(cr.lasso(), X, Y, lams=[0.3], n_subsamples=6, **given).frequencies
    ),
}


@pytest.mark.parametrize("name", [*EXACT, *RANDOM])
def test_the_scale_of_the_weights_changes_nothing(name):
    run, weight = (EXACT | RANDOM)[name], np.random.default_rng(1).uniform(1, 6, 80) * (COUNTS > 0)
    small, large = (run(X, slice(None), sample_weight=scale * weight) for scale in (1e-3, 1e3))
    assert_allclose(small, large, rtol=1e-6)
    assert_allclose(run(X, slice(None), sample_weight=np.full(80, 500)), run(X, slice(None)), rtol=1e-6)


@pytest.mark.parametrize("name", EXACT)
def test_frequency_weights_repeat_rows(name):
    rows = np.arange(80).repeat(COUNTS)
    counted = EXACT[name](X, slice(None), sample_weight=COUNTS, frequency_weights=True)
    assert_allclose(counted, EXACT[name](X[rows], rows), rtol=1e-6)


@pytest.mark.parametrize("method", ["pairs", "exponential"])
def test_the_bootstrap_draws_rows_or_counted_observations(method):
    weight = np.random.default_rng(1).integers(50, 300, 80)
    for counted in (False, True):
        peer = sm.GLM(Y, sm.add_constant(X), **{"freq_weights" if counted else "var_weights": weight})
        rows = sm.add_constant(X).T * weight
        bread, squares = np.linalg.inv(rows @ sm.add_constant(X)), peer.fit().resid_response ** 2
        expected = np.diag(bread @ (rows * squares / weight**counted) @ rows.T @ bread) ** 0.5
        found = cr.bootstrap(cr.ols(), X, Y, method=method, sample_weight=weight, frequency_weights=counted)
        assert_allclose(found.standard_errors, expected, rtol=0.2)


@pytest.fixture(scope="module")
def table():
    """Eight cells of 20,000 trials each, of which only `a` and, slightly, `b` matter."""
    cells = pd.DataFrame([(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)], columns=list("abc"))
    successes = np.random.default_rng(0).binomial(20_000, expit(cells.a + 0.1 * cells.b - 0.5))
    return cells.assign(y=successes / 20_000, trials=20_000)


def test_folds_halves_and_resamples_share_out_the_trials_of_a_table(table):
    model = cr.lasso(loss=cr.LogisticLoss())
    given = {"data": table, "sample_weight": "trials", "frequency_weights": True}
    result = cr.cross_validate(model, "y ~ a + b + c", lams=[0.02, 1e-4], **given)
    assert result.lam_min == 1e-4 and np.ptp(result.fold_weights) == 0
    # The folds are stratified, so the error is that of the mean log loss within the classes.
    chance, share = result.fit.predict(table), table.y.to_numpy()
    within = np.cov(np.log(chance), fweights=np.rint(2e4 * share)) * share.mean()
    within += np.cov(np.log(1 - chance), fweights=np.rint(2e4 * (1 - share))) * (1 - share.mean())
    assert result.se[1] == pytest.approx(np.sqrt(within / 160_000), rel=0.5)
    stable = cr.stability_selection(model, "y ~ a + b + c", lams=[0.003], n_subsamples=6, **given)
    assert stable.selected_names == ["a", "b"]
    peer = sm.GLM(table.y, sm.add_constant(table[list("abc")]), sm.families.Binomial(), var_weights=table.trials).fit()
    resampled = cr.bootstrap(cr.Model(model.loss), "y ~ a + b + c", n_resamples=100, **given)
    assert_allclose(resampled.standard_errors, peer.bse, rtol=0.25)


def test_the_criteria_of_proportions_are_binomial(table):
    given = {"data": table, "sample_weight": "trials"}
    found = cr.information_criteria(cr.Model(cr.LogisticLoss()).fit("y ~ a + b", **given), "y ~ a + b", **given)
    outcomes = np.c_[table.y, 1 - table.y] * 20_000
    peer = sm.GLM(outcomes, sm.add_constant(table[["a", "b"]]), sm.families.Binomial()).fit()
    assert_allclose([found.aic[0], found.bic[0]], [peer.aic, peer.bic_llf])


def test_counted_folds_keep_a_summed_lambda_and_calibration_takes_single_observations():
    given = {"sample_weight": 100 * COUNTS, "frequency_weights": True}
    mean = cr.cross_validate(cr.lasso(), X, Y, cv=3, lams=[0.1], **given)
    summed = cr.lasso(loss=cr.SquaredLoss(reduction="sum"))
    assert_allclose(cr.cross_validate(summed, X, Y, cv=3, lams=[10 * COUNTS.sum()], **given).scores, mean.scores)
    assert cr.prediction_interval(cr.quantile([0.01, 0.99]), X, Y, **given).n_calibration == 25 * COUNTS.sum()


def test_bad_frequency_weights():
    with pytest.raises(cr.InputError, match="counts themselves as sample_weight"):
        cr.ols().fit(X, Y, frequency_weights=COUNTS)
    with pytest.raises(cr.InputError, match="whole numbers"):
        cr.cross_validate(cr.lasso(), X, Y, sample_weight=COUNTS + 0.5, frequency_weights=True)
