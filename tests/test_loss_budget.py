"""Models without a loss in their objective: `loss <= eps`, basis pursuit, and constraints alone."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.base import clone

import cvxreg as cr
from tests.support import LOSSES, PENALTIES, correlated, make_data, response, solve_declaration

X, y = make_data()
SQUARED = cr.SquaredLoss()
PAIRS = [("squared", name) for name in PENALTIES] + [(name, "l1") for name in LOSSES if name != "squared"]


def within(eps, loss=SQUARED, penalty=None, others=(), **options):
    return cr.Model(None, penalty or cr.L1(), constraints=[loss <= eps, *others], **options)


@pytest.mark.parametrize(("loss", "penalty"), PAIRS[1::2])
def test_it_matches_the_penalized_form_and_the_declaration(loss, penalty):
    penalized = cr.Model(LOSSES[loss], PENALTIES[penalty], lam=0.03)
    data = make_data(penalized.loss, n=40)
    other = penalized.fit(*data)
    model = penalized.as_loss_constrained(other.loss_value)
    declared = solve_declaration(model, *data)
    for solver in ("auto", "conic"):
        fit = model.fit(*data, solver=solver)
        assert_allclose([fit.objective, fit.penalty_value], declared.problem.value, rtol=1e-5)
        assert_allclose([fit.loss_value, fit.budget_values[0]], other.loss_value, rtol=1e-7)
        assert_allclose(fit.objective, other.penalty_value, rtol=1e-5)
        assert "search failed" not in fit.route
        if solver == "auto" and "interior" not in other.route and "cone" not in other.route:
            assert fit.route.startswith("lambda search")
            assert_allclose(fit.multipliers, 1 / 0.03, rtol=1e-6)
            assert_allclose(fit.predict(data[0]), other.predict(data[0]), atol=1e-6)


@pytest.mark.parametrize("units", [(1, 1), (1e-8, 1), (1e8, 1e-6), (1, 1e8)])
@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_a_path_retraces_the_lasso_in_any_units(units, solver):
    data = X * units[0], y * units[1]
    lasso = cr.lasso().path(*data, n_lams=6, min_ratio=0.01)
    path = within(1).path(*data, ts=lasso.loss_values[1:], solver=solver)
    assert_allclose(path.lams, lasso.lams[1:], rtol=1e-6)
    assert_allclose(path.coefs, lasso.coefs[1:], rtol=1e-6)
    assert_allclose(path.objectives, lasso.ts[1:], rtol=1e-7)
    assert path[2].model.budgets[0].t == path.ts[2] == lasso.loss_values[3]


def test_the_automatic_grid_and_lams_follow_the_penalized_path():
    lasso = cr.lasso().path(X, y, n_lams=20)
    assert_allclose(within(1).path(X, y, n_lams=20).coefs, lasso.coefs, atol=1e-7)
    assert_allclose(within(1).path(X, y, lams=lasso.lams).coefs, lasso.coefs, atol=1e-12)
    assert within(1).lambda_max(X, y) == cr.lasso().lambda_max(X, y)


@pytest.mark.parametrize("loss", [SQUARED, cr.SqrtLoss(), cr.QuantileLoss(0.3), cr.HuberLoss()], ids=repr)
@pytest.mark.parametrize("noise", [0, 1])
def test_basis_pursuit_is_exact(loss, noise):
    rng = np.random.default_rng(0)
    A, truth = rng.standard_normal((30, 80)), np.pad([2.0, -1, 0.5], (0, 77))
    target = A @ truth + noise * rng.standard_normal(30)
    best = linprog(np.ones(160), A_eq=np.hstack([A, -A]), b_eq=target).x
    for design in (A, sp.csr_array(A)):
        fit = within(0, loss, intercept=False).fit(design, target)
        assert_allclose(fit.coef, best[:80] - best[80:], atol=1e-10)
        assert np.count_nonzero(fit.coef) == (30 if noise else 3)


def test_a_wide_path_ends_in_basis_pursuit():
    wide = correlated(20, 300)
    target = response(SQUARED, wide)
    path = within(1).path(wide, target, ts=[0.5, 1e-3, 1e-12, 0])
    assert [route.split(" > ")[0] for route in path.routes] == ["lambda search"] * 3 + ["cone program"]
    assert_allclose(path.loss_values, path.ts, rtol=1e-7, atol=1e-25)
    assert_allclose(path.coefs[2], path.coefs[3], atol=1e-4)
    assert path.lams[3] == 0
    root = within(0, cr.SqrtLoss()).fit(wide, target)
    nearby = within(1e-5, cr.SqrtLoss()).fit(wide, target)
    assert_allclose([root.multipliers[0], nearby.multipliers[0]], (root.objective - nearby.objective) / 1e-5, 1e-5)


@pytest.mark.parametrize("penalty", [cr.L1(), cr.L2Squared()], ids=repr)
@pytest.mark.parametrize("loss", [SQUARED, cr.QuantileLoss(0.5)], ids=repr)
def test_a_slack_budget_gives_the_best_null_fit(loss, penalty):
    fit = within(1e3, loss, penalty).fit(X[:-1], y[:-1] ** 2)
    assert not fit.coef.any()
    assert fit.multipliers[0] == 0
    assert_allclose(fit.intercept, (np.mean if loss is SQUARED else np.median)(y[:-1] ** 2))


@pytest.mark.parametrize("solver", ["auto", "conic"])
@pytest.mark.parametrize("loss", [SQUARED, cr.SqrtLoss(), cr.HuberLoss(), cr.QuantileLoss(0.5)], ids=repr)
def test_a_budget_below_the_least_loss_is_infeasible(loss, solver):
    free = cr.Model(loss).fit(X, y)
    for eps in (0.99 * free.loss_value, 0):
        with pytest.raises(cr.InfeasibleError, match=f"at least {str(free.loss_value)[:6]}"):
            within(eps, loss).fit(X, y, solver=solver)
    if solver == "auto":
        assert_allclose(within(free.loss_value, loss).fit(X, y).coef, free.coef, atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_fixed_terms_weights_and_other_constraints_with_their_duals(solver):
    others = [cr.L1().on([0, 1]) <= 0.8, cr.Bounds(lower=-0.1)]
    given, loss = {"sample_weight": 1 + np.arange(len(y)) % 3, "offset": X[:, 0] / 5}, 2 * SQUARED
    eps = 1.002 * cr.Model(loss, constraints=others, standardize=True).fit(X, y, **given).loss_value
    model = within(eps, loss, cr.L1() + cr.Fixed(cr.L2Squared()), others, lam=0.5, standardize=True)
    fit, declared = model.fit(X, y, solver=solver, **given), model.to_cvxpy(X, y, **given)
    assert_allclose(fit.objective, declared.problem.solve(cp.CLARABEL), rtol=1e-6)
    duals = [np.sum(each.dual_value) for each in declared.problem.constraints[:3]]
    assert_allclose([*fit.multipliers, -fit.duals[0].sum()], duals, rtol=1e-3, atol=1e-5)
    assert min(duals) > 0.01
    looser = model.path(X, y, ts=[0.8, 5], budget=1, solver=solver, **given)
    assert_allclose(looser.coefs[0], fit.coef, atol=1e-7)
    assert looser.lams[1] == pytest.approx(0, abs=1e-9)


def test_a_cox_budget():
    times = np.column_stack([np.exp(-y), np.arange(len(y)) % 4 > 0])
    other = cr.lasso(0.05, loss=cr.CoxLoss()).fit(X, times)
    model = within(other.loss_value, cr.CoxLoss())
    assert_allclose(model.fit(X, times).coef, other.coef, atol=1e-6)
    assert_allclose(model.fit(X, times, solver="conic").objective, other.penalty_value, rtol=1e-5)
    assert_allclose(solve_declaration(model, X, times).problem.value, other.penalty_value, rtol=1e-4)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_cross_validation_moves_the_budget(reduction):
    folds, scale = np.arange(len(y)) % 3, len(y) if reduction == "sum" else 1
    search = cr.cross_validate(within(1, cr.SquaredLoss(reduction=reduction)), X, y, cv=folds, n_lams=8)
    for fold in range(3):
        train = folds != fold
        least = cr.ols().fit(X[train], y[train]).loss_value
        path = within(1).path(X[train], y[train], ts=np.maximum(search.ts / scale, least))
        assert_allclose(search.scores[fold], ((path.predict(X[~train]) - y[~train]) ** 2).mean(1) / 2, rtol=1e-5)
    assert search.t_1se >= search.t_min == pytest.approx(search.fit.loss_value)
    assert search.lam_1se >= search.lam_min


def test_estimators_and_copies_keep_the_form():
    labels = np.where(y > np.median(y), "high", "low")
    other = cr.lasso(0.05, loss=cr.LogisticLoss()).fit(X, labels)
    estimator = clone(cr.Classifier(pickle.loads(pickle.dumps(within(9, cr.LogisticLoss())))))
    estimator.set_params(model__constraints__0__t=other.loss_value).fit(X, labels)
    assert_allclose(estimator.predict_proba(X)[:, 1], other.predict(X), atol=1e-6)
    assert estimator.lam_ == pytest.approx(0.05)
    assert repr(within(2)) == "Model(None, L1(), lam=1, constraints=[SquaredLoss() <= 2])"
    assert repr(within(2).as_constrained(1)) == repr(cr.lasso(t=1))
    assert repr(cr.lasso(t=1).as_loss_constrained(2)) == repr(within(2))
    assert within(2).latex().index("subject to") < within(2).latex().index("y_i")


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_no_loss_at_all(wrap):
    A, target = X[:3], y[:3]
    model = cr.Model(None, cr.L2Squared(), constraints=[cr.LinearConstraint(A, target, target)])
    fit = model.fit(wrap(X), y)
    assert_allclose(fit.coef, np.linalg.pinv(A) @ target, atol=1e-9)
    assert_allclose(fit.objective, solve_declaration(model, X, y).problem.value, rtol=1e-6)
    assert_allclose(fit.predict(X).mean(), y.mean())


def test_the_dantzig_selector_runs_from_least_squares_to_zero():
    misfit = cr.CustomPenalty(lambda b, data: cp.norm_inf(data.X.T @ data.residual) / len(data.y))
    model, centred = cr.Model(None, cr.L1(), constraints=[misfit <= 1], intercept=False), (X - X.mean(0), y - y.mean())
    search = cr.cross_validate(model, *centred, cv=3, n_lams=30)
    assert_allclose(search.path.coefs[0], cr.ols().fit(X, y).coef, atol=1e-8)
    assert_allclose(search.path.coefs[-1], 0, atol=1e-8)
    assert search.t_1se > search.t_min


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cr.Model(None), "neither"),
        (lambda: cr.Model(None, constraints=[SQUARED <= 1]), "neither"),
        (lambda: cr.lasso(constraints=[SQUARED <= 1]), "one loss"),
        (lambda: SQUARED <= -1, "never negative"),
        (lambda: SQUARED >= 1, "not a convex"),
        (lambda: cr.degrees_of_freedom(within(1).fit(X, y), X, y), "as_penalized"),
        (lambda: cr.relax(within(1)), "as_penalized"),
    ],
)
def test_bad_models_are_refused(make, message):
    with pytest.raises(cr.InputError, match=message):
        make()
