"""The interior-point start of the engine for tied terms, and budgets that it meets without a search."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg.data.columns import Columns
from cvxreg.forms.face import Bend
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.engines.tied import engine
from cvxreg.solve.structured import Structure, Triangle
from tests.support import make_data

PENALTIES = {
    "groups": cr.GroupL2([[0, 1], [2, 3, 4], [5]]),
    "latent": cr.LatentGroupL2([[0, 1, 2], [2, 3], [3, 4, 5]]),
    "largest": cr.LInf()
    + cr.CustomPenalty(lambda b: cp.sum_largest(b, 2) + cp.dotsort(b, [2.0, 1.0, 0, 0, -1.0, -1.0])),
    "sorted": cr.SortedL1(),
    "elastic net": cr.L1() + cr.L2Squared(),
    "trend": cr.TotalVariation(order=2) + 0.1 * cr.L2(),
    "huber and dead zone": cr.CustomPenalty(
        lambda b: cp.sum(cp.huber(cp.diff(b), 0.3)) + cp.sum(cp.pos(cp.abs(b) - 0.1))
    ),
}


def declared_optimum(model, X, y):
    return model.to_cvxpy(X, y).problem.solve(solver="CLARABEL")


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.QuantileLoss(0.7), cr.HingeLoss()], ids=repr)
def test_both_forms_agree_with_the_declaration(loss, name, monkeypatch):
    X, y = make_data(loss, n=80)
    model = cr.Model(loss, PENALTIES[name], lam=0.03, constraints=[cr.LinearConstraint(np.ones(6), -1.0, 0.5)])
    fit = model.fit(X, y, solver="tied")
    assert fit.objective == pytest.approx(declared_optimum(model, X, y), rel=1e-7)

    monkeypatch.setattr(engine.Penalized, "_meet_budget", lambda *_: pytest.fail("It searched for the multiplier."))
    limited = model.as_constrained(0.7 * fit.penalty_value)
    fit = limited.fit(X, y, solver="tied")
    assert fit.route.endswith("tied terms")
    assert fit.objective == pytest.approx(declared_optimum(limited, X, y), rel=1e-7)


def test_a_budget_that_does_not_bind_has_no_multiplier():
    X, y = make_data(n=80)
    fit = cr.Model(cr.QuantileLoss(0.7), constraints=[cr.L2() <= 1e3]).fit(X, y, solver="tied")
    assert fit.route == "loss as atoms > tied terms"
    assert fit.multipliers[0] == 0
    assert_allclose(fit.coef, cr.quantile(0.7).fit(X, y).coef, atol=1e-9)


def test_long_rows_beside_a_nearly_singular_sparse_part():
    rng, size = np.random.default_rng(0), 300
    diagonal = np.where(np.arange(size) % 30, 1e6, 1e-6)
    chain, long = sp.csr_array(np.diff(np.eye(size), axis=0)[::7]), rng.standard_normal((12, size))
    bend = Bend(diagonal).plus_rows(chain, np.ones(chain.shape[0])).plus_rows(long, np.full(12, 1e4))
    structure = Structure(Curvature.of_diagonal(np.zeros(size)), np.arange(size), bend, Triangle())
    x = rng.standard_normal(size)
    assert_allclose(structure.solver(np.ones(size), None)(bend.dot(x)), x, atol=1e-9)


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.LogisticLoss(), cr.QuantileLoss(0.7)], ids=repr)
@pytest.mark.parametrize(("order", "uneven"), [(2, False), (2, True), (3, False)])
def test_higher_differences_of_many_columns_become_coefficients(loss, order, uneven):
    rng, p = np.random.default_rng(0), 260
    X, x = 1 + rng.standard_normal((40, p)), np.cumsum(rng.integers(1, 3, p)) if uneven else None
    y = X @ np.abs(np.linspace(-1, 1, p)) + rng.standard_normal(40)
    y = y > np.median(y) if loss.classifies else y
    model = cr.Model(loss, cr.TotalVariation(order, x=x), lam=10.0**order / 20)
    fit = model.fit(X, y)
    assert fit.route.startswith("differences as coefficients")
    assert "failed" not in fit.route
    assert fit.objective == pytest.approx(declared_optimum(model, X, y), rel=1e-5)
    assert fit.objective == pytest.approx(fit.loss_value + model.lam * model.penalty(fit.coef), rel=1e-8)
    assert fit.loss_value == pytest.approx(loss.value(fit.intercept + X @ fit.coef, y * 1.0).mean(), rel=1e-8)
    assert_allclose(model.as_constrained(fit.penalty_value).fit(X, y).coef, fit.coef, atol=1e-6)


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.LogisticLoss(), cr.QuantileLoss(0.7)], ids=repr)
@pytest.mark.parametrize(("order", "unseen"), [(2, [0]), (2, [1]), (2, [0, 1]), (3, [0, 1])])
def test_polynomials_that_the_rows_cannot_see_get_no_coefficient(loss, order, unseen):
    """As with shares, and spectra that are centred or detrended row by row."""
    rng, p = np.random.default_rng(0), 260
    X, trends = rng.standard_normal((40, p)), np.linspace(-1, 2, p)[:, None] ** unseen
    X = 1 + X - X @ trends @ np.linalg.pinv(trends)
    y = X @ np.abs(np.linspace(-1, 1, p)) + rng.standard_normal(40)
    y = y > np.median(y) if loss.classifies else y
    model = cr.Model(loss, cr.TotalVariation(order), lam=10.0**order / 20)
    fit = model.fit(X, y)
    assert fit.route.startswith("differences as coefficients")
    assert fit.objective == pytest.approx(declared_optimum(model, X, y), rel=1e-5)
    assert fit.loss_value == pytest.approx(loss.value(fit.intercept + X @ fit.coef, y * 1.0).mean(), rel=1e-8)


def test_lambda_max_of_overlapping_groups_under_a_constraint():
    rng, p = np.random.default_rng(0), 60
    X, groups = rng.standard_normal((20, p)), [np.arange(start, min(start + 20, p)) for start in range(0, p, 10)]
    y, b = X[:, :6].sum(1) > 0, cp.Variable(p)
    model = cr.Model(cr.LogisticLoss(), cr.GroupL2(groups), constraints=[cr.LinearConstraint(np.ones(p), 0.0, 0.0)])
    within = [cp.sum(b) == 0, model.penalty.bind(Columns(p)).expr(b) <= 1]
    dual_norm = cp.Problem(cp.Maximize((y - y.mean()) @ X @ b / len(y)), within).solve("CLARABEL")
    path = model.path(X, y, n_lams=3)
    assert path.lams[0] == pytest.approx(dual_norm, rel=1e-6)
    assert not path.coefs[0].any()
    assert "failed" not in path.routes[-1]
