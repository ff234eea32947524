"""Each reduction of the outer loop, forced on random models, against the unreduced declaration."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr
from tests.support import LOSSES, assert_matches_declaration, correlated, make_data, response, rising

SMOOTH = ["logistic", "multinomial", "poisson", "huber", "expectile", "custom smooth"]
REDUCTIONS = {  # the step that must appear in the route: the losses and the shape that lead to it
    "compressed rows": (["squared", "sqrt"], (3500, 9)),
    "Newton": (SMOOTH, (120, 9)),
    "working set": (["squared", "logistic", "huber"], (30, 320)),
    "screen": (["quantile", "hinge"], (3000, 5)),
}


def roofed(b):
    roof = cp.Variable(b.shape)
    return cp.sum(roof), [roof >= b, roof >= -0.5 * b]


EXTRA_TERMS = [
    lambda unit: cr.CustomPenalty(rising) / unit,
    lambda unit: cr.CustomPenalty(roofed) / unit,
    lambda unit: cr.CustomPenalty(lambda b: cp.sum(cp.huber(b / unit, 0.3))),
    lambda unit: cr.TotalVariation() / unit,
    lambda unit: cr.L2() / unit,
]
CONSTRAINTS = [
    lambda unit: [],
    lambda unit: [cr.L1() <= 0.8 * unit],
    lambda unit: [cr.Bounds(-0.2 * unit, 0.5 * unit)],
    lambda unit: [cr.CustomConstraint(lambda b: [cp.sum(b) == 0])],
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reduction_matches_the_declaration_in_any_units(reduction, seed, monkeypatch):
    monkeypatch.setattr("cvxreg.solve.engines.tied.engine.DEAR_STEP", 0)  # at these sizes it would not always pay
    rng = np.random.default_rng(seed)
    names, (n, p) = REDUCTIONS[reduction]
    loss = LOSSES[names[seed % len(names)]]
    X, y = make_data(loss, n, p, seed)
    weights = rng.integers(0, 4, n) if seed % 2 else None
    extras, constraints = rng.choice(EXTRA_TERMS, 2, replace=False), CONSTRAINTS[seed // 2]
    lam = 0.5 * cr.lasso(loss=loss).lambda_max(X, y, sample_weight=weights) if p > n else 0.03

    def model(unit):
        penalty = cr.L1() / unit + 0.2 * sum(term(unit) for term in extras)
        return cr.Model(loss, penalty, lam=lam, constraints=constraints(unit))

    fit = model(1.0).fit(X, y, sample_weight=weights)
    assert reduction in fit.route
    assert_matches_declaration(fit, X, y, sample_weight=weights)
    unit = 10.0 ** rng.choice([-7, -3, 4, 8])
    rescaled = model(unit).fit(X / unit, y, sample_weight=weights)
    assert rescaled.objective == pytest.approx(fit.objective, rel=1e-8)
    if reduction != "screen":
        np.testing.assert_array_equal(rescaled.coef == 0, fit.coef == 0)


def test_working_set_finds_columns_that_only_help_together():
    """Each column alone passes the test at 0, but the optimum is (0.5, 0.5)."""
    p = 300
    y = np.zeros(p)
    y[:2] = 1.0
    penalty = cr.CustomPenalty(lambda b: 0.5 * cp.norm1(b) + cp.abs(b[0] - b[1]))
    fit = cr.Model(cr.SquaredLoss(reduction="sum"), penalty, intercept=False).fit(np.eye(p)[:200], y[:200])
    assert "working set" in fit.route
    np.testing.assert_allclose(fit.coef, y / 2, atol=1e-12)
    assert fit.coef[0] == fit.coef[1]


def test_a_restricted_problem_never_reports_infeasible():
    X, y = make_data(n=20, p=300)
    every_column = cr.CustomConstraint(lambda b: [b >= 0.001])
    assert_matches_declaration(cr.lasso(0.3, constraints=[every_column]).fit(X, y), X, y)


@pytest.mark.parametrize("solver", ["active_set", "cd", "proximal", "conic", "CLARABEL"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial", "huber"])
@pytest.mark.parametrize("shape", [(80, 8), (25, 280)], ids=["tall", "wide"])
def test_every_inner_solver_gives_the_same_elastic_net(shape, loss, solver):
    X, y = make_data(LOSSES[loss], *shape)
    X[:, 4], X[:, 5] = X[:, 0], 3.0
    model = cr.elastic_net(0.15, 0.8, loss=LOSSES[loss], constraints=[cr.Bounds(-0.4, 0.6)])
    fit, expected = model.fit(X, y, solver=solver), model.fit(sp.csr_array(X), y)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-6)
    np.testing.assert_array_equal(fit.coef == 0, expected.coef == 0)
    if solver == "active_set":
        assert_matches_declaration(fit, X, y)


@pytest.mark.parametrize("recipe", [cr.group_lasso, cr.sparse_group_lasso, cr.overlapping_group_lasso])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_group_paths_with_more_active_columns_than_rows(loss, recipe):
    X, y = make_data(LOSSES[loss], 25, 300)
    overlap = 2 * (recipe is cr.overlapping_group_lasso)
    groups = [list(range(start, min(start + 6 + overlap, 300))) for start in range(0, 300, 6)]
    path = recipe(groups, loss=LOSSES[loss]).path(X, y, n_lams=20)
    assert path[-1].route.startswith("working set")
    assert path[-1].route.endswith("coordinate descent")
    assert path.n_nonzero[0] == 0
    assert path.n_nonzero[-1] > 25
    for index in (7, 19):
        assert_matches_declaration(path[index], X, y)


def test_lasso_with_ties_and_dependent_columns_stays_on_the_active_set():
    X = np.sign(correlated(12, 40))
    X[:, 20:] = X[:, :20]
    y = np.round(response(cr.SquaredLoss(), X))
    path = cr.lasso().path(X, y, n_lams=30, min_ratio=1e-6)
    assert set(path.routes) == {"active set"}
    for index in (5, 15, 29):
        assert_matches_declaration(path[index], X, y)


@pytest.mark.parametrize(
    ("model", "solver", "missing"),
    [
        (cr.fused_lasso(), "cd", "separate into disjoint blocks"),
        (cr.group_lasso([0, 0, 1, 1, 2, 2]), "active_set", "entry by entry"),
        (cr.lasso(), "closed_form", "quadratic"),
        (cr.Model(cr.SquaredLoss(), cr.CustomPenalty(rising)), "proximal", "prox"),
        (cr.lasso(), "interior_point", "piecewise-linear"),
        (cr.Model(LOSSES["custom"]), "cd", "derivatives"),
    ],
)
def test_a_refused_solver_names_the_missing_capability(model, solver, missing):
    with pytest.raises(cr.InputError, match=missing):
        model.fit(*make_data(), solver=solver)


def peak_bytes(call):
    call()  # loads the kernels
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("loss", ["squared", "logistic", "quantile"])
def test_tall_data_needs_less_than_twice_its_size(loss):
    X, y = make_data(LOSSES[loss], 40_000, 25)
    model = cr.Model(LOSSES[loss], cr.L1() + cr.CustomPenalty(rising), lam=0.01, standardize=True)
    assert peak_bytes(lambda: model.fit(X, y, sample_weight=np.arange(1, len(y) + 1))) < 2 * X.nbytes


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_sparse_data_is_never_made_dense(loss):
    rng = np.random.default_rng(0)
    X = sp.random_array((5000, 20_000), density=5e-4, rng=rng, format="csr")
    y = X[:, :500].sum(1) + rng.standard_normal(5000) / 10
    model = cr.lasso(loss=LOSSES[loss], standardize=True)
    y = y > 0 if loss == "logistic" else y
    lam = 0.7 * model.lambda_max(X, y)
    assert peak_bytes(lambda: model.replace(lam=lam).fit(X, y)) < 8 * 5000 * 20_000 / 20


@pytest.mark.parametrize("penalty", [cr.L2(), cr.L2Squared(), cr.Nuclear() + 0.5 * cr.L2Squared()], ids=repr)
@pytest.mark.parametrize("loss", ["multinomial", "hinge", "poisson", "sqrt"])
def test_isotropic_penalties_on_wide_data_use_the_row_space(loss, penalty):
    X, y = make_data(LOSSES[loss], 12, 30)
    data = {"sample_weight": np.arange(12) % 5 + 0.5, "offset": np.linspace(0, 1, 12)}
    model = cr.Model(LOSSES[loss], penalty, lam=0.3, standardize=True)
    fit = model.fit(X, y, **data)
    for each in (fit, model.as_constrained(fit.penalty_value / 2).fit(X, y, **data)):
        assert each.route.startswith("row space")
        assert_matches_declaration(each, X, y, **data)
