"""An automatic grid runs until little is left to gain, whatever the columns' units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxreg as cr
from tests.support import make_data

EFFECTS = np.array([5.0, 2.0])


def dollars(n, p, effect=1e-4, seed=0):
    """A column in dollars, two effects in small units, and idle columns."""
    rng = np.random.default_rng(seed)
    X = np.c_[1e4 * rng.lognormal(0, 0.7, n), rng.random(n), rng.integers(0, 2, n), 0.3 * rng.normal(size=(n, p - 3))]
    return X, X[:, :3] @ [effect, *EFFECTS] + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize(
    "model",
    [
        cr.lasso(),
        cr.ridge(),
        cr.lasso(t=1),
        cr.group_lasso([[0], [1, 2], [3, 4]]),
        cr.lasso(constraints=[cr.Bounds(0)]),
        cr.lasso(constraints=[cr.LinearConstraint(np.ones(5), upper=100)]),
        cr.lasso(loss=cr.HuberLoss()),
        cr.lasso(loss=cr.SqrtLoss()),
        cr.quantile(0.5, cr.L1()),
        cr.relax(cr.lasso()),
    ],
    ids=repr,
)
def test_a_column_in_dollars_does_not_hide_the_others(model):
    X, y = dollars(300, 5)
    path = model.path(X, y, n_lams=8)
    assert len(path) == 8
    assert_allclose(path.coefs[-1, 1:3], EFFECTS, rtol=0.05)


def test_every_way_to_choose_lambda_sees_them():
    X, y = dollars(500, 3)
    for fit in (
        cr.cross_validate(cr.lasso(), X, y).fit,
        cr.leave_one_out(cr.ridge(), X, y).fit,
        cr.information_criteria(cr.lasso().path(X, y), X, y).best("bic"),
    ):
        assert_allclose(fit.coef[1:], EFFECTS, rtol=0.05)


@pytest.mark.parametrize("model", [cr.lasso(), cr.ridge(), cr.group_lasso(np.arange(120) // 2)], ids=repr)
def test_a_wide_path_ends_near_half_the_degrees_of_freedom(model):
    X, y = dollars(60, 120, effect=0.1)
    assert 20 < cr.degrees_of_freedom(model.path(X, y, n_lams=10)[-1], X, y) < 58


@pytest.mark.parametrize("p", [10, 200])
def test_faint_noise_is_reached(p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, p))
    path = cr.lasso().path(X, X[:, :3] @ [3, -2, 1] + 1e-5 * rng.normal(size=80), n_lams=20)
    assert_allclose(path.coefs[-1, :3], [3, -2, 1], atol=2e-5)


def test_many_rows_show_a_small_effect():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 3))
    y = X @ [20, 0.015, 0] + rng.normal(size=len(X))
    assert cr.information_criteria(cr.lasso().path(X, y), X, y).best("bic").coef[1] == pytest.approx(0.015, rel=0.4)


@pytest.mark.parametrize("loss", [cr.LogisticLoss(), cr.PoissonLoss()])
def test_likelihoods_come_within_a_unit_of_their_maximum(loss):
    X, y = make_data(loss, n=300)
    X = X * [1e4, 1, 1e-2, 1, 1, 1]
    end = cr.lasso(loss=loss).path(X, y, n_lams=8)[-1]
    assert 300 * (end.loss_value - cr.Model(loss).fit(X, y).loss_value) < 1.5


def test_separated_classes_end_the_grid_once_the_deviance_is_spent():
    X, _ = make_data(n=200)
    path = cr.lasso(loss=cr.LogisticLoss()).path(X, X[:, 0] + X[:, 1] > 0, n_lams=8)
    assert 1e-3 < 200 * path.loss_values[-1] < 1


def test_a_signal_s_path_passes_its_best_lambda():
    truth = 1e3 * np.repeat([0.0, 3, 1, 2], 250)
    path = cr.denoise_path(truth + np.random.default_rng(0).normal(size=1000), cr.TotalVariation(), n_lams=30)
    errors = ((path.coefs - truth) ** 2).mean(1)
    assert errors.min() < 0.05 and errors.argmin() < 29


def test_the_usual_range_stays_where_it_is_enough_or_asked_for():
    for shape, ratio in (((60, 6), 1e-3), ((30, 90), 1e-2)):
        lams = cr.lasso().path(*make_data(n=shape[0], p=shape[1])).lams
        assert lams[-1] / lams[0] == pytest.approx(ratio)
    lams = cr.lasso().path(*dollars(100, 5), min_ratio=1e-3).lams
    assert lams[-1] / lams[0] == pytest.approx(1e-3)


@pytest.mark.parametrize("model", [cr.lasso(), cr.ridge(), cr.quantile(0.5, cr.L1())], ids=repr)
def test_wide_data_of_low_rank_end_where_their_loss_does(model):
    X, y = make_data(n=30, p=4)
    path = model.path(np.tile(X, 10), y, n_lams=4)
    assert path.lams[-1] > 1e-7 * path.lams[0]
    assert path.loss_values[-1] == pytest.approx(cr.Model(model.loss).fit(X, y).loss_value, rel=0.1)


def test_the_grid_ignores_the_solver_the_weights_scale_and_merged_rows():
    X, y = dollars(90, 5)
    weights = np.arange(90) % 4
    lams = cr.lasso().path(X.repeat(weights, 0), y.repeat(weights), n_lams=4).lams
    for options in ({"sample_weight": weights}, {"sample_weight": weights / 7e3, "solver": "CLARABEL"}):
        assert_allclose(cr.lasso().path(X, y, n_lams=4, **options).lams, lams)
