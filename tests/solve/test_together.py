"""Paths whose Newton steps are taken at many points at once."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.solve.outer import together
from cvxreg.solve.outer.abreast import Abreast
from cvxreg.solve.outer.newton import Newton

LOSSES = {
    "logistic": cr.LogisticLoss(),
    "poisson": cr.PoissonLoss(),
    "multinomial": cr.MultinomialLoss(),
    "cox": cr.CoxLoss(),
    "own": cr.CustomLoss(lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta)),
}
SHAPES = {"own Hessians": (120, 6), "shared": (300, 50), "working set": (60, 300)}


def data(loss, n, p):
    rng = np.random.default_rng(n + p)
    Z = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    eta = 0.6 * Z[:, 0] - 0.6 * Z[:, 1]
    y = {
        "poisson": rng.poisson(np.exp(eta)),
        "multinomial": (np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(n, 3))).argmax(1),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.8]),
    }.get(loss, 1.0 * (eta + rng.logistic(size=n) > 0))
    return (Z + 3) * np.geomspace(1e-3, 1e3, p), y, rng.uniform(0.5, 2, n)


@pytest.fixture
def one_by_one(monkeypatch):
    """The lambdas that were left to the line search."""
    left, attempt = [], Newton._attempt
    monkeypatch.setattr(Newton, "_attempt", lambda self, point: left.append(point.lams[0]) or attempt(self, point))
    return left


def assert_same(path, other, X):
    effects, wanted = (np.moveaxis(each.coefs, 1, -1) * X.std(0) for each in (path, other))
    np.testing.assert_allclose(effects, wanted, atol=1e-6 * np.abs(wanted).max())
    assert not any("failed" in route for route in path.routes)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", LOSSES)
def test_batches_settle_where_single_points_do(loss, shape, one_by_one, monkeypatch):
    X, y, weights = data(loss, *SHAPES[shape])
    model = cr.Model(LOSSES[loss], cr.L1(), standardize=True)
    options = {"lams": model.lambda_max(X, y) * np.geomspace(0.9, 0.2, 32), "sample_weight": weights}
    one_by_one.clear()
    path = model.path(X, y, **options)
    assert len(one_by_one) <= 2 and path[-1].route.endswith("Newton > active set")
    monkeypatch.setattr(Abreast, "_pays", lambda *_: False)
    assert_same(path, model.path(X, y, **options), X)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_batch_with_bounds_and_a_ridge_solves_the_declaration(intercept, store, one_by_one):
    X, y, weights = data("poisson", 120, 6)
    X, offset = X / X.std(0) - 2, np.linspace(-0.3, 0.3, 120)
    penalty = cr.L1([1, 1, 1, 2, 1, 1]) + cr.L2Squared()
    model = cr.Model(cr.PoissonLoss(), penalty, constraints=[cr.Bounds(-0.3, 0.4)], intercept=intercept)
    path = model.path(store(X), y, lams=np.geomspace(0.5, 0.005, 20), sample_weight=weights, offset=offset)
    assert not one_by_one
    for fit in (path[5], path[-1]):
        declared = fit.model.fit(X, y, sample_weight=weights, offset=offset, solver="CLARABEL")
        np.testing.assert_allclose(fit.coef, declared.coef, atol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_ridge_path_is_taken_in_batches(loss, one_by_one):
    X, y, _ = data(loss, 120, 6)
    model, lams = cr.Model(LOSSES[loss], cr.L2Squared(), standardize=True), np.geomspace(1e3, 1e-6, 40)
    path = model.path(X, y, lams=lams)
    assert not one_by_one and path[-1].route == "Newton > active set"
    assert_same(path, model.path(X, y, lams=lams, solver="closed_form"), X)


def test_with_an_even_number_of_classes_each_column_keeps_a_zero():
    for seed in (4, 19, 21):
        rng = np.random.default_rng(seed)
        y = rng.choice(6, 150, p=[0.35, 0.35, 0.1, 0.08, 0.07, 0.05])
        X = rng.standard_normal((6, 8))[y] * 1.5 + rng.standard_normal((150, 8))
        X[:, 0] = 0.02 * X[:, 0] - X[:, 1:].sum(1)
        path = cr.Model(cr.MultinomialLoss(), cr.L1(), standardize=True).path(X, y, min_ratio=1e-4)
        assert set(path.routes) == {"Newton > active set"} and not path.coefs.all(2).any()


def test_points_that_do_not_settle_go_to_the_line_search(one_by_one, monkeypatch):
    X, y, _ = data("logistic", 120, 6)
    model = cr.Model(cr.LogisticLoss(), cr.L1(), standardize=True)
    path = model.path(X, y, n_lams=30, min_ratio=1e-3)
    monkeypatch.setattr(together, "MOST_OWN_STEPS", 3)
    assert_same(model.path(X, y, lams=path.lams), path, X)
    assert 0 < len(one_by_one) < 30


def test_a_batch_does_not_settle_on_a_flat_tail():
    X, y, _ = data("logistic", 120, 6)
    X[:, 5] = (y == 1) & (np.arange(120) < 20)
    with pytest.raises(cr.UnboundedError):
        cr.Model(cr.LogisticLoss(), cr.L1([1, 1, 1, 1, 1, 0])).path(X, y, lams=np.geomspace(1, 0.01, 20))
