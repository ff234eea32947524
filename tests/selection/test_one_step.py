"""Approximate leave-one-out, against refitting without each row."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import cvxreg as cr
from tests.support import GROUPS, LOSSES, PENALTIES, make_data

SQUARES, LOGISTIC = cr.SquaredLoss(), cr.LogisticLoss()


def refitted(model, X, y, **options):
    folds = [(np.delete(np.arange(len(y)), row), [row]) for row in range(len(y))]
    return cr.cross_validate(model, X, y, cv=folds, **options)


def test_it_is_exact_for_the_lasso_where_the_signs_stay():
    X, y = make_data(n=30)
    given = {"lams": [0.6, 0.3, 0.1, 0.01], "sample_weight": 1 + np.arange(30) % 3, "offset": np.sin(np.arange(30))}
    fast, slow = cr.leave_one_out(cr.lasso(), sp.csr_array(X), y, **given), refitted(cr.lasso(), X, y, **given)
    kept = np.zeros(fast.scores.shape, bool)
    for row in range(30):
        path = cr.lasso().path(X, y, **given | {"sample_weight": given["sample_weight"] * (np.arange(30) != row)})
        kept[row] = (np.sign(path.coefs) == np.sign(fast.path.coefs)).all(1)
    assert kept.mean() > 0.6 and "approximate" in fast.summary()
    assert_allclose(fast.scores[kept], slow.scores[kept], rtol=1e-6)
    assert "approximate" not in cr.leave_one_out(cr.ridge(), X, y).summary()


MODELS = {
    "logistic": cr.lasso(loss=LOGISTIC),
    "poisson": cr.elastic_net(loss=cr.PoissonLoss(), intercept=False),
    "multinomial": cr.Model(cr.MultinomialLoss(), cr.RowL2()),
    "custom loss": cr.ridge(loss=LOSSES["custom smooth"]),
    "huber": cr.lasso(loss=2 * cr.HuberLoss(2)),
    "group": cr.group_lasso(GROUPS),
    "latent": cr.Model(SQUARES, PENALTIES["latent group"]),
    "trend": cr.Model(SQUARES, PENALTIES["trend"]),
    "custom penalty": cr.Model(SQUARES, cr.CustomPenalty(lambda b: cp.sum(cp.huber(b, 0.3)))),
    "bounded": cr.ridge(constraints=[cr.Bounds(-0.5)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_recovers_most_of_the_optimism(name):
    model = MODELS[name]
    X, y = make_data(model.loss, n=50)
    fast, slow = (way(model, X, y, lams=[0.05]) for way in (cr.leave_one_out, refitted))
    trained = cr.cross_validate(model, X, y, lams=[0.05], cv=[(np.arange(50), np.arange(50))])
    assert abs(fast.mean - slow.mean) < 0.2 * (slow.mean - trained.mean)
    assert np.median(np.abs(fast.scores / slow.scores - 1)) < 0.01


@pytest.mark.parametrize("weights", [None, np.arange(60.0)])
def test_a_wide_ridge_goes_by_its_kernel(weights):
    X, y = make_data(LOGISTIC, n=30, p=60)
    model = cr.Model(LOGISTIC, cr.L2Squared(weights))
    fast, slow = (way(model, X, y, lams=[3, 0.3]) for way in (cr.leave_one_out, refitted))
    assert_allclose(fast.mean, slow.mean, rtol=0.02)


def test_budgets_and_counts():
    X, y = make_data(n=40)
    fast, slow = (way(cr.lasso(t=1), X, y, ts=[2.0]) for way in (cr.leave_one_out, refitted))
    assert np.median(np.abs(fast.scores / slow.scores - 1)) < 1e-6
    counts, given = np.arange(40) % 3, {"lams": [0.2, 0.02]}
    merged = cr.leave_one_out(cr.lasso(), X, y, sample_weight=counts, frequency_weights=True, **given)
    repeated = cr.leave_one_out(cr.lasso(), X.repeat(counts, 0), y.repeat(counts), **given)
    assert_allclose([merged.mean, merged.se], [repeated.mean, repeated.se])


def test_a_wide_lasso_is_not_chosen_where_the_step_is_erratic():
    X, y = make_data(n=100, p=300)
    found = cr.leave_one_out(cr.lasso(), X, y, n_lams=10)
    assert np.isinf(found.mean[found.path.n_nonzero > 67]).all()
    exact = refitted(cr.lasso(), X, y, lams=found.lams[:8]).mean
    assert exact[found.index_min] < 1.05 * exact.min()


def test_rows_that_alone_hold_up_a_coefficient_are_refitted():
    X, y = make_data(n=30)
    X, y = np.column_stack([X, np.arange(30) == 3]), y + 8 * (np.arange(30) == 3)
    fast, slow = (way(cr.lasso(), X, y, lams=[0.5, 0.01]) for way in (cr.leave_one_out, refitted))
    assert fast.path.coefs[1, -1] != 0
    assert fast.scores[3, 1] == pytest.approx(slow.scores[3, 1])
    signal = np.repeat([0.0, 3, 1], 10) + np.random.default_rng(0).normal(0, 0.3, 30)
    assert np.isfinite(
        cr.leave_one_out(cr.signal_model(cr.TotalVariation(), 1), None, signal, lams=[2, 0.3]).mean
    ).all()


@pytest.mark.parametrize(
    "model",
    [cr.quantile(0.5, cr.L1()), cr.relax(cr.lasso()), cr.Model(SQUARES, cr.CustomPenalty(cp.log_sum_exp) + cr.L1())],
    ids=repr,
)
def test_what_has_no_newton_step_is_refused(model):
    with pytest.raises(cr.InputError, match="Use cross_validate"):
        cr.leave_one_out(model, *make_data(), n_lams=2)
