"""Every prox against its CVXPY expression, and the solver that needs nothing else."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.data.columns import Columns
from tests.support import PENALTIES, P, assert_matches_declaration, correlated, make_data, response


class Lopsided(cr.Penalty):
    """Negative coefficients cost twice as much."""

    def expr(self, b):
        return cp.sum(cp.pos(b)) + 2 * cp.sum(cp.neg(b))

    def prox(self, v, step):
        v -= v.clip(-2 * step, step)
        return v


class Anchored(cr.Penalty):
    """Smooth, not homogeneous, and least away from 0."""

    def expr(self, b):
        return cp.sum_squares(b - 1) - 3

    def prox(self, v, step):
        return (v + 2 * step) / (1 + 2 * step)


WITH_PROX = ("l1", "weighted l1", "ridge", "group", "tv", "sorted", "linf", "nuclear")
CHAINED = {
    **{name: PENALTIES[name] for name in PENALTIES if name in WITH_PROX},
    "fused ridge": 0.3 * cr.L1() + cr.TotalVariation() + 0.2 * cr.L2Squared(),
    "sorted and l1": cr.SortedL1() + 0.5 * cr.L1(),
    "nuclear ridge": cr.Nuclear() + cr.L2Squared(),
    "tv on": 2 * cr.TotalVariation().on([4, 0, 2, 3]),
    "weighted l1 and tv": cr.L1([0, 1, 2, 0.5, 1, 3]) + cr.TotalVariation(),
    "linf and l1": cr.LInf() + cr.L1(),
    "lopsided": Lopsided(),
    "anchored": Anchored(),
}
SOLVED = {
    "fused": cr.L1() + 2 * cr.TotalVariation(),
    "sorted": cr.SortedL1(),
    "linf": 10 * cr.LInf(),
    "lopsided": Lopsided(),
    "anchored": Anchored(),
}


@pytest.mark.parametrize("shape", [(P,), (P, 2)], ids=str)
@pytest.mark.parametrize("name", CHAINED)
def test_a_prox_minimises_its_expression(name, shape):
    penalty = CHAINED[name]
    bound, rng = penalty.bind(Columns(P)), np.random.default_rng(0)
    b, v, step = cp.Variable(shape), cp.Parameter(shape), cp.Parameter(nonneg=True)
    expression, _ = bound.declare(b)
    problem = cp.Problem(cp.Minimize(step * expression + cp.sum_squares(b - v) / 2))
    for step.value in (0.05, 0.4, 3.0):
        v.value = np.round(rng.standard_normal(shape), 1)
        best = problem.solve(solver="CLARABEL")
        fit = cr.denoise(v.value, penalty, lam=step.value)
        b.value = fit.coef
        assert problem.objective.value <= best + 1e-7 * abs(best)
        assert "failed" not in fit.route and fit.objective == pytest.approx(problem.objective.value, rel=1e-12)


@pytest.mark.parametrize("name", SOLVED)
@pytest.mark.parametrize(("n", "p"), [(80, 12), (15, 40)])
@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.LogisticLoss()], ids=repr)
def test_tall_and_wide(name, n, p, loss):
    X, y = make_data(loss, n, p)
    fit = cr.Model(loss, SOLVED[name], lam=0.03).fit(X, y, solver="proximal")
    assert_matches_declaration(fit, X, y)


@pytest.mark.parametrize("penalty", [cr.Nuclear(), SOLVED["fused"]], ids=repr)
@pytest.mark.parametrize(("n", "p"), [(60, 6), (12, 20)])
def test_a_coefficient_matrix(penalty, n, p):
    X, y = make_data(cr.MultinomialLoss(), n, p)
    fit = cr.Model(cr.MultinomialLoss(), penalty, lam=0.03).fit(X, y, solver="proximal")
    assert_matches_declaration(fit, X, y)


def test_wide_sparse_weighted_data_never_needs_the_whole_hessian():
    rng = np.random.default_rng(0)
    X = sp.random_array((60, 400), density=0.1, rng=rng, format="csr")
    y, weight = X[:, 20:40].sum(1) + 0.1 * rng.standard_normal(60), rng.uniform(0, 2, 60)
    fit = cr.fused_lasso(0.001, 0.003).fit(X, y, sample_weight=weight, solver="proximal")
    assert_matches_declaration(fit, X, y, sample_weight=weight)


@pytest.mark.parametrize("units", [(1e-8, 1e8), (1e6, 1e-6)])
def test_units_and_exact_ties(units):
    X = correlated(100, 20, rho=0.95)
    y, (of_x, of_y) = response(cr.SquaredLoss(), X), units
    plain = cr.fused_lasso(0.02, 0.1).fit(X, y, solver="conic")
    fit = cr.fused_lasso(0.02 * of_x * of_y, 0.1 * of_x * of_y).fit(X * of_x, y * of_y, solver="proximal")
    np.testing.assert_allclose(fit.coef * of_x / of_y, plain.coef, rtol=1e-6)
    assert (np.diff(fit.coef) == 0).tolist() == (np.abs(np.diff(plain.coef)) < 1e-9).tolist()


@pytest.mark.parametrize("name", ["fused", "sorted", "lopsided"])
def test_paths_over_lambda_and_over_a_budget(name):
    X, y = make_data()
    model = cr.Model(cr.SquaredLoss(), SOLVED[name])
    path = model.path(X, y, n_lams=6, solver="proximal")
    back = model.path(X, y, ts=path.ts, solver="proximal")
    assert not path.coefs[0].any()
    np.testing.assert_allclose(back.coefs, path.coefs, atol=1e-6)
    np.testing.assert_allclose(back.lams, path.lams, rtol=1e-4)


def test_bounds_have_their_duals():
    X, y = make_data()
    model = cr.elastic_net(0.1, constraints=[cr.Bounds([0, 0, 0.9, -1, -1, -1], 1)])
    fit, conic = model.fit(X, y, solver="proximal"), model.fit(X, y, solver="conic")
    assert_matches_declaration(fit, X, y, coef=1e-6)
    np.testing.assert_allclose(fit.duals[0][fit.coef != 0], conic.duals[0][fit.coef != 0], atol=1e-7)


WRONG = {
    "too strong": lambda v, step: v - v.clip(-1.02 * step, 1.02 * step),
    "too weak": lambda v, step: v - v.clip(-0.98 * step, 0.98 * step),
    "ignores the step": lambda v, step: v - v.clip(-0.1, 0.1),
    "hard threshold": lambda v, step: v * (np.abs(v) > step),
    "one-sided": lambda v, step: np.maximum(v - step, 0),
    "of ridge": lambda v, step: v / (1 + 2 * step),
    "always zero": lambda v, step: 0 * v,
    "identity": lambda v, step: v,
    "not a number": lambda v, step: v * np.nan,
    "wrong shape": lambda v, step: v[1:],
}


def with_prox(expr, name):
    return type("Mine", (cr.Penalty,), {"expr": staticmethod(expr), "prox": staticmethod(WRONG[name])})()


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.parametrize("lam", [0.01, 50.0])
def test_a_wrong_prox_is_refused(name, lam):
    penalty = with_prox(lambda b: cp.maximum(cp.norm1(b), cp.norm2(b)), name)  # the L1 norm, in a way that is not read
    X, y = make_data()
    with pytest.raises(cr.InputError, match="prox of Mine"):
        cr.Model(cr.SquaredLoss(), penalty, lam=lam).fit(X, y)
    with pytest.raises(cr.InputError, match="prox of Mine"):
        cr.denoise(y, penalty, lam=lam)


def test_a_prox_is_not_needed_where_the_expression_is_read():
    X, y = make_data()
    fit = cr.Model(cr.SquaredLoss(), with_prox(cp.norm1, "too strong"), lam=0.1).fit(X, y)
    np.testing.assert_allclose(fit.coef, cr.lasso(0.1).fit(X, y).coef, rtol=1e-12)


def test_a_refusal_names_the_missing_prox():
    with pytest.raises(cr.InputError, match="a penalty with a prox"):
        cr.Model(cr.SquaredLoss(), cr.TotalVariation(order=2)).fit(*make_data(), solver="proximal")
