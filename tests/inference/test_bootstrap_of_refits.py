"""A bootstrap repeats a refit's selection."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxreg as cr
from tests.support import make_data

X, Y = make_data(n=50, p=8)
REFITS = [cr.relax(cr.lasso(0.15)), cr.adaptive(cr.lasso(0.03)), cr.scad(0.15), cr.mcp(0.15)]


@pytest.mark.parametrize("refit", REFITS, ids=lambda refit: refit.name)
def test_each_resample_selects_anew(refit):
    counts = [rng.multinomial(50, np.full(50, 0.02)) for rng in np.random.default_rng(0).spawn(4)]
    expected = np.array([refit.fit(X, Y, sample_weight=each).parameters for each in counts])
    fit = refit.fit(X, Y)
    assert expected[:, fit.parameters == 0].any()
    on_path = refit.replace(lam=1).path(X, Y, lams=[0.5, refit.lam])[1]
    for given in (refit, fit, pickle.loads(pickle.dumps(on_path))):
        resampled = cr.bootstrap(given, X, Y, n_resamples=4)
        assert_allclose(resampled.replicates, expected, atol=1e-7)
        assert resampled.p_values is None


def test_a_refit_that_selects_every_column_is_still_a_selection():
    fit = cr.relax(cr.quantile(0.5, cr.L1(), 1e-6)).fit(X, Y, frequency_weights=True)
    assert fit.coef.all() and fit.inference is None and "p-value" not in fit.summary()
