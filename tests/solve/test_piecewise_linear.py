"""Check and hinge loss: screening, the interior-point method, and exact vertices."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import cvxreg as cr
from cvxreg.solve.outer.screening.screen import Screen
from tests.support import PENALTIES, assert_matches_declaration, correlated, make_data


def least_check_loss(X, y, tau, weights=None, lam=0.0):
    """The optimal mean check loss plus lam |b|_1, from the dual linear program and HiGHS."""
    w = np.ones(len(y)) if weights is None else weights
    box = np.column_stack([(tau - 1) * w, tau * w])
    limit = np.full(2 * X.shape[1], lam * w.sum())
    result = linprog(-y, np.vstack([X.T, -X.T]), limit, np.ones((1, len(y))), [0], box)
    return -result.fun / w.sum()


def awkward(kind, n, p=4):
    rng = np.random.default_rng(3)
    X, weights = correlated(n, p), None
    y = X[:, 0] - X[:, 1] + rng.standard_normal(n)
    if kind == "counts on all dummies":
        group = rng.integers(p, size=n)
        X, y = np.eye(p)[group], rng.poisson(2 + group).astype(float)
    elif kind == "mostly zeros":
        y = np.maximum(y - 2, 0)
    elif kind == "duplicate and constant":
        X[:, 2], X[:, 3] = X[:, 0], 7.0
    elif kind == "rare dummy":
        X[:, 3] = np.arange(n) < 3
        y[:3] += 50
    elif kind == "outliers":
        y[::50] = 1e7
    elif kind == "weights":
        weights = rng.integers(3, size=n) * np.exp(rng.standard_normal(n))
    elif kind == "powers":
        X = rng.uniform(1, 2, (n, 1)) ** np.arange(1, p + 1)
    return X, y, weights


KINDS = ["plain", "counts on all dummies", "mostly zeros", "duplicate and constant", "rare dummy", "outliers"]


@pytest.mark.parametrize("kind", [*KINDS, "weights", "powers"])
@pytest.mark.parametrize(("n", "tau"), [(40, 0.5), (1500, 0.001), (1500, 0.75)])
def test_awkward_data_ends_on_an_optimal_vertex(kind, n, tau):
    X, y, weights = awkward(kind, n)
    fit = cr.quantile(tau).fit(X, y, sample_weight=weights, solver="interior_point")
    assert fit.objective == pytest.approx(least_check_loss(X, y, tau, weights), rel=1e-9)
    touched = np.abs(y - fit.predict(X)) <= 1e-14 * np.abs(y).max() + 1e-10
    assert np.linalg.matrix_rank(np.column_stack([np.ones(n), X])[touched]) == fit.rank


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_leads_to_the_optimum_on_many_rows(kind):
    X, y, _ = awkward(kind, 400)
    fit = cr.quantile(0.3).fit(np.tile(X, (50, 1)), np.tile(y, 50))
    assert fit.route == "screened rows > interior point"
    assert fit.objective == pytest.approx(least_check_loss(X, y, 0.3), rel=1e-9)


def test_tied_rows_are_not_all_kept(monkeypatch):
    sizes, exact = [], Screen.exact
    monkeypatch.setattr(Screen, "exact", lambda self, rows, *rest: sizes.append(rows.X.n) or exact(self, rows, *rest))
    X, y, _ = awkward("mostly zeros", 60_000)
    fit = cr.quantile(0.1).fit(X, y)
    assert fit.objective == pytest.approx(0.1 * y.mean(), rel=1e-12)
    assert max(sizes) < len(y) / 3


@pytest.mark.parametrize("n", [50, 1200])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_do_not_matter(n, unit):
    X, y = make_data(n=n)
    units = 10.0 ** np.array([-8, 8, 0, 3, -5, 7])
    plain = cr.quantile(0.7, cr.L1(), 0.05).fit(X, y)
    scaled = cr.quantile(0.7, cr.L1(units), 0.05).fit(X * units, y * unit, solver="interior_point")
    assert not plain.coef.all()
    np.testing.assert_allclose(scaled.coef * units / unit, plain.coef, rtol=1e-9)


@pytest.mark.parametrize("name", ["fused", "trend", "elastic net", "quadratic", "linf", "custom", "l2", "latent group"])
@pytest.mark.parametrize("loss", [cr.QuantileLoss(0.8), cr.HingeLoss()], ids=repr)
def test_screening_takes_any_penalty(loss, name):
    X, y = make_data(loss, n=500)
    data = {"sample_weight": np.arange(500) % 3 + 1.0, "offset": 0.1 * X[:, 4]}
    solver = "conic" if name in ("l2", "latent group") else "auto"  # on data this small, "auto" would not screen it
    fit = cr.Model(loss, PENALTIES[name], lam=0.02).fit(X, y, solver=solver, **data)
    assert fit.route == "screened rows > " + ("cone program" if name in ("l2", "latent group") else "interior point")
    assert_matches_declaration(fit, X, y, **data)


def test_the_check_loss_is_what_its_expression_is_read_as():
    y, loss = make_data()[1], cr.QuantileLoss(0.3)
    np.testing.assert_array_equal(loss.on(y).knots(), cr.Loss.on(loss, y).knots())


def test_zeros_and_ties_are_exact():
    X = correlated(800, 8)
    y = X @ [1, 1, 1, 0, 0, 0, -2, -2] + 0.3 * np.random.default_rng(0).standard_normal(800)
    coef = cr.quantile(0.5, 0.3 * cr.L1() + cr.TotalVariation(), 0.1).fit(X, y).coef
    assert coef[0] == coef[1] == coef[2] > 0 == coef[3] == coef[4] == coef[5] > coef[6] == coef[7]


@pytest.mark.parametrize("solver", ["interior_point", "conic"])
def test_budgets_and_constraints_have_the_declared_duals(solver):
    X, y = make_data(n=601)
    limits = [cr.L1() <= 2, cr.Bounds(upper=0.8), cr.LinearConstraint(np.ones(6), 0.5, 0.5)]
    fit = cr.quantile(0.3, constraints=limits).fit(X, y, solver=solver)
    budget, upper, total = assert_matches_declaration(fit, X, y, coef=1e-6).problem.constraints
    assert fit.multipliers[0] == pytest.approx(budget.dual_value, rel=1e-5)
    np.testing.assert_allclose(fit.duals[0], upper.dual_value, atol=1e-6)
    np.testing.assert_allclose(fit.duals[1], total.dual_value, atol=1e-6)
    assert fit.coef.max() == 0.8


def test_columns_that_nothing_sees_do_not_blur_the_answer():
    X, y, weights = np.eye(5)[[3, 2, 0]], np.array([1, 4, 4]) / 3, [1, 1, 3.86433394]
    model = cr.quantile(0.25, cr.L1() + cr.L2Squared(), 0.01, intercept=False, standardize=True)
    np.testing.assert_allclose(model.fit(X, y, sample_weight=weights).coef, X.T @ y, rtol=1e-14)


@pytest.mark.parametrize("n", [100, 3000])
def test_raw_powers_fit_as_well_as_orthogonal_ones(n):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, n)
    y = np.sin(9 * x) + 0.3 * rng.standard_normal(n)
    best = least_check_loss(np.polynomial.chebyshev.chebvander(2 * x - 3, 8)[:, 1:], y, 0.7)
    assert cr.quantile(0.7).fit(x[:, None] ** np.arange(1, 9), y).objective == pytest.approx(best, rel=1e-8)


def test_contradictory_constraints_are_infeasible():
    X, y = make_data(n=500)
    with pytest.raises(cr.InfeasibleError):
        cr.quantile(0.5, constraints=[cr.Bounds(lower=1), cr.L1() <= 1]).fit(X, y)


def test_independent_levels_equal_separate_fits():
    X, y = make_data(n=501)
    options = {"penalty": cr.L1() + cr.TotalVariation(), "lam": 0.01, "constraints": [cr.Bounds(upper=1.0)]}
    both = cr.quantile([0.8, 0.3], standardize=True, **options).fit(X, y)
    assert both.route.startswith("level by level")
    assert_matches_declaration(both, X, y)
    for place, tau in enumerate([0.8, 0.3]):
        one = cr.quantile(tau, standardize=True, **options).fit(X, y)
        np.testing.assert_allclose(both.coef[:, place], one.coef, rtol=1e-10)
        np.testing.assert_allclose(both.duals[0][:, place], one.duals[0], atol=1e-10)


def test_a_shared_penalty_drops_whole_rows():
    X, y = make_data(n=500)
    fit = cr.quantile([0.2, 0.5, 0.8], cr.RowL2(), 0.08).fit(X, y)
    assert_matches_declaration(fit, X, y)
    assert set(np.count_nonzero(fit.coef, axis=1)) == {0, 3}


@pytest.mark.parametrize(("n", "p", "route"), [(40, 300, "working set"), (900, 5, "screened rows")])
def test_every_point_of_a_path_is_optimal(n, p, route):
    X, y = make_data(n=n, p=p)
    path = cr.quantile(0.6, cr.L1()).path(X, y, n_lams=5, min_ratio=0.2)
    assert not path.coefs[0].any()
    for fit in path:
        assert fit.route == f"{route} > interior point"
        assert fit.objective == pytest.approx(least_check_loss(X, y, 0.6, lam=fit.lam), rel=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        cr.quantile(0.4, cr.L2Squared(), 0.1),
        cr.quantile(0.4, cr.CustomPenalty(lambda b: cp.norm1(b) + cp.norm2(b)), 0.1),
        cr.quantile(0.4, cr.L1(), t=1.0),
    ],
    ids=["ridge", "custom", "budget"],
)
def test_wide_data(model):
    X, y = make_data(n=30, p=400)
    assert_matches_declaration(model.fit(X, y), X, y)


def test_sparse_rows_are_never_made_dense():
    rng = np.random.default_rng(0)
    X = sp.random_array((20_000, 300), density=0.005, format="csc", rng=rng)
    y = X @ rng.standard_normal(300) + rng.standard_normal(20_000)
    model = cr.quantile(0.7, cr.L2Squared(), 1e-4)
    model.fit(X[:500], y[:500])
    tracemalloc.start()
    fit = model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 300 / 2
    np.testing.assert_allclose(fit.coef, model.fit(X.toarray(), y).coef, atol=1e-9)


@pytest.mark.parametrize(
    ("tau", "others", "intercept", "seed"),
    [(0.5, 3, True, 0), (0.5, 3, True, 1), (0.5, 3, True, 10), (0.3, 3, True, 0), (0.5, 0, False, 0)],
)
def test_a_panel_with_a_dummy_for_each_group(tau, others, intercept, seed):
    rng, group = np.random.default_rng(seed), np.arange(2400) // 8
    X = np.column_stack([rng.standard_normal((2400, others)), np.eye(300)[group]])
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(2400)
    fit = cr.quantile(tau, intercept=intercept).fit(sp.csr_array(X), y)
    assert fit.objective == pytest.approx(least_check_loss(X, y, tau), rel=1e-9)
    assert fit.route == "interior point"
    assert np.count_nonzero(np.abs(y - fit.predict(X)) < 1e-10) >= 300 + others


@pytest.mark.parametrize("n", [60, 800])
@pytest.mark.parametrize("order", [1, 2])
def test_signals(n, order):
    rng = np.random.default_rng(0)
    y = np.repeat(rng.standard_normal(10), n // 10) + 0.2 * rng.standard_t(2, n)
    fit = cr.denoise(y, cr.TotalVariation(order=order), lam=2, loss=cr.QuantileLoss(0.5, reduction="sum"))
    assert fit.route == ("graph cuts" if order == 1 else "trend filter")
    assert_matches_declaration(fit, None, y)
    if order == 1:  # at a vertex every flat piece passes through an observation
        assert all(np.abs(y[fit.coef == level] - level).min() < 1e-12 for level in np.unique(fit.coef))


def test_a_signal_path_stays_exact_next_to_its_breakpoints():
    y = np.random.default_rng(0).standard_t(2, 600) + np.arange(600) // 100
    path = cr.denoise_path(y, cr.TotalVariation(), loss=cr.QuantileLoss(0.5, reduction="sum"), lams=[8.500001, 0.85])
    for fit in path:
        assert fit.route == "graph cuts"
        assert_matches_declaration(fit, None, y)


@pytest.mark.parametrize(
    ("penalty", "solver", "missing"),
    [(cr.L1(), "cd", "derivatives"), (cr.L2(), "interior_point", "linear or quadratic")],
)
def test_a_named_solver_says_what_is_missing(penalty, solver, missing):
    with pytest.raises(cr.InputError, match=missing):
        cr.quantile(0.5, penalty, 0.1).fit(*make_data(), solver=solver)
