"""Parts keep their own copies of their arguments, and whatever wraps a model can be copied and changed like one."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxreg as cr

B = np.array([3.0, -4.0, 12.0, 1.0])
X = np.random.default_rng(0).normal(size=(60, 4))
Y = X[:, 0] + np.random.default_rng(1).normal(size=60)


def test_later_changes_to_an_argument_do_not_reach_the_penalty():
    first, weights, edges = [0, 1], {"a": 2.0}, np.array([[0, 1]])
    penalties = [cr.GroupL2([first]), cr.GroupL2({"a": first}, weights), cr.TotalVariation(edges=edges)]
    penalties.append(cr.L1().on(first))
    first.append(2)
    weights["a"], edges[0, 1] = 3.0, 2
    assert_allclose([penalty(B) for penalty in penalties], [5, 10, 7, 7])


def test_columns_may_come_from_an_iterator():
    for penalty in (cr.L2().on(iter([0, 1])), cr.GroupL2([iter([0, 1])]), cr.L2().on({0: "a", 1: "b"}.keys())):
        assert [penalty(B), penalty(B)] == [5, 5]


def test_an_additive_model_pickles_with_a_lambda():
    model = cr.Additive(cr.SquaredLoss(), cr.Spline(0), penalty=cr.CustomPenalty(lambda b: cp.norm1(b)), lam=0.1)
    assert_allclose(pickle.loads(pickle.dumps(model)).fit(X, Y).coef, model.fit(X, Y).coef)


def test_a_grid_search_reaches_inside_a_refit():
    estimator = cr.Regressor(cr.scad(0.1)).set_params(model__gamma=4.0, model__model__lam=0.2)
    assert_allclose(estimator.fit(X, Y).coef_, cr.scad(0.2, gamma=4.0).fit(X, Y).coef)


@pytest.mark.parametrize("seed", [-1, "a", 0.5])
@pytest.mark.parametrize("study", [cr.bootstrap, cr.prediction_interval, cr.cross_validate])
def test_a_bad_seed_is_named(study, seed):
    with pytest.raises(cr.InputError, match="seed is"):
        study(cr.quantile([0.1, 0.9]), X, Y, seed=seed)
