"""`verify_equivalence`, with every edge of the correspondence between lambda and t."""

import pickle
from importlib.metadata import version

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg import verify_equivalence
from tests.support import LOSSES, PENALTIES, correlated, make_data, response, solve_declaration

X, y = make_data()
LAMBDA_MAX = np.abs((X - X.mean(0)).T @ y).max() / len(y)
PAIRS = [("squared", name) for name in PENALTIES] + [(name, "l1") for name in LOSSES if name != "squared"]

# One coefficient and four points: the mean check loss has slopes -1/2, -1/4, 0, ... between 0, 1, 2, ...
ONES, STEPS = np.ones((4, 1)), np.array([1.0, 2.0, 3.0, 4.0])
MEDIAN = cr.quantile(0.5, cr.L1(), intercept=False)


@pytest.mark.parametrize(("loss", "penalty"), PAIRS)
def test_holds_from_either_form_and_fails_off_the_curve(loss, penalty):
    model = cr.Model(LOSSES[loss], PENALTIES[penalty], lam=0.03)
    data = make_data(model.loss, n=40)
    forward = verify_equivalence(model, *data)
    assert forward.holds and "cone program" in forward.constrained.route
    back = verify_equivalence(model.as_constrained(0.6 * forward.t), *data)
    assert back.holds and back.lam > 0.03
    assert not verify_equivalence(model, *data, t=0.6 * forward.t).holds


def test_the_multiplier_is_the_dual_of_the_declared_constraint():
    model = cr.lasso(t=1.5)
    report = verify_equivalence(model, X, y)
    assert report.lam == pytest.approx(solve_declaration(model, X, y).problem.constraints[0].dual_value, rel=1e-6)
    assert report.lam_interval == (report.lam, report.lam) and not report.notes
    np.testing.assert_allclose(report.penalized.coef, report.constrained.coef, atol=1e-9)


@pytest.mark.parametrize("solver", ["CLARABEL", "ECOS", "OSQP"])
def test_a_named_solver_takes_the_constrained_form(solver):
    if solver not in cp.installed_solvers():
        pytest.skip(f"{solver} is not installed")
    report = verify_equivalence(cr.lasso(0.1), X, y, solver=solver)
    assert report.holds and solver in report.constrained.route


@pytest.mark.parametrize("units", [(1, 1), (1e-8, 1), (1e8, 1e-6), (1, 1e8), (1e5, 1e-8)])
@pytest.mark.parametrize("share", [0.3, 1e-4])
def test_the_verdict_is_sharp_in_any_units(units, share):
    data, lam = (X * units[0], y * units[1]), share * LAMBDA_MAX * units[0] * units[1]
    t = verify_equivalence(cr.lasso(lam), *data).t
    assert verify_equivalence(cr.lasso(float(f"{lam:.6g}")), *data, t=float(f"{t:.6g}")).holds
    for wrong in (0.999 * t, 1.001 * t):
        report = verify_equivalence(cr.lasso(t=wrong), *data, lam=lam)
        assert not report and "does not hold" in repr(report)


def test_a_slack_budget():
    ols = cr.ols().fit(X, y)
    report = verify_equivalence(cr.lasso(t=100), X, y)
    assert report.holds and report.slack and report.lam == report.multiplier == 0 and "slack" in repr(report)
    assert report.t_interval == pytest.approx((np.abs(ols.coef).sum(), np.inf))
    np.testing.assert_allclose(report.constrained.coef, ols.coef, atol=1e-8)
    assert not verify_equivalence(cr.lasso(t=100), X, y, lam=1e-4).holds


def test_a_slack_budget_with_more_columns_than_rows():
    wide = correlated(12, 30)
    target, b, b0 = response(cr.SquaredLoss(), wide), cp.Variable(30), cp.Variable()
    least = cp.Problem(cp.Minimize(cp.norm1(b)), [wide @ b + b0 == target]).solve(solver="CLARABEL")
    report = verify_equivalence(cr.lasso(t=1.1 * least), wide, target)
    assert report.holds and report.lam == pytest.approx(0, abs=1e-9)
    assert report.t_interval == pytest.approx((least, np.inf), rel=1e-5)


def test_a_budget_of_zero_matches_every_lambda_from_lambda_max():
    report = verify_equivalence(cr.lasso(t=0), X, y)
    assert report.holds and report.lam == pytest.approx(LAMBDA_MAX) and "interval" in repr(report)
    assert report.lam_interval == pytest.approx((LAMBDA_MAX, np.inf))
    verdicts = [verify_equivalence(cr.lasso(k * LAMBDA_MAX), X, y, t=0).holds for k in (0.999, 1.001, 1e9)]
    assert verdicts == [False, True, True]


def test_no_lambda_brings_ridge_to_zero():
    report = verify_equivalence(cr.ridge(t=0), X, y)
    assert not report.holds and report.lam == np.inf and "No finite lambda" in repr(report)
    assert not verify_equivalence(cr.ridge(1e6), X, y, t=0).holds


@pytest.mark.parametrize("lam", [1e-9, LAMBDA_MAX * (1 - 1e-7)])
def test_no_interval_is_invented_near_the_ends(lam):
    report = verify_equivalence(cr.lasso(lam), X, y)
    assert report.holds and not report.notes


def test_the_intervals_of_a_linear_program():
    vertex = verify_equivalence(MEDIAN.replace(lam=0.3), ONES, STEPS)
    assert vertex.holds and vertex.t == pytest.approx(1) and vertex.lam_interval == pytest.approx((0.25, 0.5))
    assert "interval [0.25, 0.5]" in repr(vertex)
    edge = verify_equivalence(MEDIAN.as_constrained(1.4), ONES, STEPS)
    assert edge.holds and edge.lam == pytest.approx(0.25) and edge.t_interval == pytest.approx((1, 2))
    assert "interval [1, 2]" in repr(edge)


@pytest.mark.parametrize(
    ("lam", "t", "holds"),
    [(0.25, 1, True), (0.25, 2, True), (0.5, 1, True), (0.5, 0, True), (0, 2.5, True), (0, 9, True), (0.1, 2, True)]
    + [(0.251, 1.5, False), (0.249, 1, False), (0.3, 1.001, False), (0, 1.99, False), (0.01, 2.5, False)],
)
def test_claimed_pairs_on_the_staircase(lam, t, holds):
    assert verify_equivalence(MEDIAN, ONES, STEPS, lam=lam, t=t).holds is holds


def test_duplicate_columns_agree_in_loss_only():
    report = verify_equivalence(cr.lasso(0.1), np.column_stack([X, X[:, 0]]), y)
    assert report.holds and report.loss_difference < 1e-9
    assert ("not unique" in repr(report)) == (report.coef_difference > 1e-3)


@pytest.mark.parametrize("constant", [-5.0, 0.0, 3.0])
def test_a_penalty_that_is_not_homogeneous(constant):
    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: cp.norm1(b - 1) + constant), lam=0.1)
    moved = y - X.sum(1)
    report = verify_equivalence(model, X, y)
    assert report.holds and report.t == pytest.approx(cr.lasso(0.1).fit(X, moved).penalty_value + constant)
    tightest = verify_equivalence(model.as_constrained(constant), X, y)
    assert tightest.holds and tightest.lam_interval == pytest.approx((cr.lasso().lambda_max(X, moved), np.inf))


def test_fixed_terms_and_other_budgets_stay():
    model = cr.Model(
        cr.SquaredLoss(), cr.L1() + cr.Fixed(0.2 * cr.L2Squared()), lam=0.1, constraints=[cr.LInf() <= 0.5]
    )
    report = verify_equivalence(model, X, y)
    assert report.holds and report.t == pytest.approx(np.abs(model.fit(X, y).coef).sum())
    both = report.constrained.model
    for budget, multiplier in enumerate(both.fit(X, y).multipliers):
        each = verify_equivalence(both, X, y, budget=budget)
        assert each.holds and each.lam == pytest.approx(multiplier) and multiplier > 0
    with pytest.raises(cr.InputError, match="budget="):
        verify_equivalence(both, X, y)


def test_weights_offsets_sparse_data_formulas_and_signals():
    model, weight = cr.lasso(0.1, standardize=True), np.arange(len(y)) % 3
    report = verify_equivalence(model, sp.csr_array(X), y, sample_weight=weight, offset=X[:, 0])
    repeated = model.fit(X.repeat(weight, 0), (y - X[:, 0]).repeat(weight))
    assert report.holds and report.t == pytest.approx(repeated.penalty_value)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    by_formula = verify_equivalence(cr.lasso(0.1), "y ~ a + b", data=frame)
    assert by_formula.holds and by_formula.t == pytest.approx(cr.lasso(0.1).fit(X[:, :2], y).penalty_value)
    assert verify_equivalence(cr.signal_model(cr.TotalVariation(), 2.0), None, y).holds


def test_the_curve_of_an_orthonormal_design():
    design = np.linalg.qr(X)[0] * np.sqrt(len(y))
    curve = verify_equivalence(cr.lasso(intercept=False), design, y, path=True, n_lams=12)
    expected = np.maximum(np.abs(design.T @ y) / len(y) - curve.lams[:, None], 0).sum(1)
    assert curve.holds and len(curve) == 12
    np.testing.assert_allclose(curve.ts, expected, atol=1e-9)
    np.testing.assert_allclose(curve.multipliers, curve.lams, rtol=1e-7)
    assert list(curve.to_frame().columns[:4]) == ["lam", "t", "multiplier", "holds"]
    assert "12 of 12" in repr(pickle.loads(pickle.dumps(curve))) and "<table>" in curve._repr_html_()


def test_a_curve_over_budgets_and_claimed_pairs():
    curve = verify_equivalence(cr.ridge(), X, y, ts=[1.0, 0.0, 50.0, 0.1])
    assert [each.holds for each in curve] == [True, False, True, True] and curve[2].slack
    claimed = verify_equivalence(cr.ridge(), X, y, lams=curve.lams[[0, 0]], ts=[1.0, 0.1])
    assert [each.holds for each in claimed] == [True, False] and not claimed
    assert verify_equivalence(cr.lasso(t=1), X, y, path=True, n_lams=5).holds


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (cr.ols(), {}, "no penalty"),
        (cr.L1(), {}, "must be a Model"),
        (cr.lasso(), {"solver": "cd"}, "cone program"),
        (cr.lasso(), {"t": -1}, "at least 0"),
        (cr.lasso(), {"t": 1, "path": True}, "one pair"),
        (cr.lasso(), {"lams": [1, 2], "ts": [1]}, "in pairs"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(cr.InputError, match=message):
        verify_equivalence(model, X, y, **options)


@pytest.mark.parametrize("loss", [cr.QuantileLoss(0.3), cr.ExpectileLoss(0.2)])
def test_holds_for_a_constant_response(loss):
    report = verify_equivalence(cr.lasso(0.1, loss=loss), X, np.full(len(y), 14.62))
    assert report.holds and report.t == 0


def test_a_breakpoint_at_a_small_lambda():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((100, 6))
    Z[:, 1] += 0.4 * Z[:, 0]
    rows = Z[:9, :2], (Z @ [0.8, 2.0, -1.2, 0.4, 0, 0] + rng.standard_normal(100))[:9]
    report = verify_equivalence(cr.quantile(0.5, cr.L1(), t=1.75), *rows)
    sides = [solve_declaration(cr.quantile(0.5, cr.L1(), lam=report.lam * k), *rows) for k in (1.1, 0.9)]
    assert report.holds
    assert report.t_interval == pytest.approx([np.abs(side.coef.value).sum() for side in sides], rel=1e-4)


def test_a_breakpoint_too_slight_for_a_nudge_of_lambda():
    rng = np.random.default_rng(20)
    Z = rng.normal(size=(9, 3)) * 10.0 ** rng.uniform(-2, 2, 3)
    v = Z @ [1, 2, 0] + rng.normal(size=9)
    unpenalized = np.abs(solve_declaration(cr.quantile([0.3, 0.7]), Z, v).coef.value).sum()
    report = verify_equivalence(cr.quantile([0.3, 0.7], cr.L1(), t=0.9999 * unpenalized), Z, v)
    assert report.holds and report.t_interval[0] <= report.t <= report.t_interval[1]


def within(eps, loss=None, penalty=None, **options):
    return cr.Model(None, penalty or cr.L1(), constraints=[(loss or cr.SquaredLoss()) <= eps], **options)


@pytest.mark.parametrize(("loss", "penalty"), PAIRS[::2])
def test_three_forms_from_eps(loss, penalty):
    model = cr.Model(LOSSES[loss], PENALTIES[penalty], lam=0.03)
    data = make_data(model.loss, n=40)
    fit = model.fit(*data)
    report = verify_equivalence(model.as_loss_constrained(fit.loss_value), *data)
    assert report.holds and report.t == pytest.approx(fit.penalty_value, rel=1e-5)
    assert 0.999 * report.lam_interval[0] <= 0.03 <= 1.001 * report.lam_interval[1] or "interval" in repr(report)
    assert "cone program" in report.loss_constrained.route and "search" not in report.loss_constrained.route


@pytest.mark.parametrize("units", [(1, 1), (1e8, 1e-6), (1e-8, 1e5)])
def test_claimed_triples(units):
    data, lam = (X * units[0], y * units[1]), 0.1 * units[0] * units[1]
    found = verify_equivalence(cr.lasso(lam), *data, all_forms=True)
    assert found.holds and found.loss_constrained.multipliers[0] == pytest.approx(1 / lam)
    t, eps = (float(f"{each:.6g}") for each in (found.t, found.eps))
    for model, claim in ((cr.lasso(lam), {}), (cr.lasso(t=t), {}), (within(1), {"lam": lam, "t": t})):
        verdicts = [verify_equivalence(model, *data, eps=k * eps, **claim) for k in (1, 0.999, 1.001)]
        assert [each.holds for each in verdicts] == [True, False, False] and "gives eps" in repr(verdicts[1])


def test_the_ends_of_a_budget_on_the_loss():
    slack = verify_equivalence(within(1e3), X, y)
    assert slack.holds and slack.t == 0 and slack.lam == pytest.approx(LAMBDA_MAX) and "is slack" in repr(slack)
    assert verify_equivalence(within(1e3, penalty=cr.L2Squared()), X, y).lam == np.inf
    tightest = verify_equivalence(within(cr.ols().fit(X, y).loss_value), X, y)
    assert tightest.holds and tightest.lam == pytest.approx(0, abs=1e-6)
    wide = correlated(12, 30)
    target, b, b0 = response(cr.SquaredLoss(), wide), cp.Variable(30), cp.Variable()
    least = cp.Problem(cp.Minimize(cp.norm1(b)), [wide @ b + b0 == target]).solve(solver="CLARABEL")
    pursuit = verify_equivalence(within(0), wide, target)
    assert pursuit.holds and pursuit.lam == 0 and pursuit.t == pytest.approx(least)


def test_eps_along_a_path_and_on_the_staircase():
    lasso = cr.lasso().path(X, y, n_lams=6)
    for options in ({"path": True, "n_lams": 6}, {"ts": lasso.loss_values}, {"lams": lasso.lams, "all_forms": True}):
        curve = verify_equivalence(within(1), X, y, **options)
        assert curve.holds and all(each.loss_constrained for each in curve)
        np.testing.assert_allclose([curve.lams, curve.epss], [lasso.lams, lasso.loss_values], rtol=1e-4)
    # At the breakpoint 0.25 the coefficient runs from 1 to 2, and the loss from 0.75 to 0.5.
    verdicts = [verify_equivalence(MEDIAN, ONES, STEPS, lam=0.25, eps=eps).holds for eps in (0.5, 0.6, 0.75, 0.8)]
    assert verdicts == [True, True, True, False]


def test_forms_that_do_not_exist_are_refused():
    with pytest.raises(cr.InputError, match="Fixed term"):
        verify_equivalence(cr.Model(cr.SquaredLoss(), cr.L1() + cr.Fixed(cr.L2Squared())), X, y, eps=1)
    with pytest.raises(cr.InputError, match="no loss"):
        verify_equivalence(cr.Model(None, cr.L1(), constraints=cr.Bounds(1, 2)), X, y)


@pytest.mark.parametrize(
    ("model", "data", "claim"),
    [
        (MEDIAN, (ONES, STEPS), {"lam": 0.3}),
        (MEDIAN, (ONES, STEPS), {"lam": 0.25, "t": 1.4}),
        (MEDIAN, (ONES, STEPS), {"lam": 0.6, "t": 1}),
        (cr.lasso(100), (X, y), {}),
        (cr.lasso(0), (X, y), {"t": 100}),
        (cr.lasso(0.1), (X, y), {"t": 1}),
    ],
)
def test_the_verdict_is_that_of_the_differences_shown(model, data, claim):
    report = verify_equivalence(model, *data, **claim)
    assert report.holds == all(getattr(report, name) <= most for name, most in report.tolerances.items())
    if claim.get("lam") == 0.6:
        assert report.multiplier_difference == pytest.approx(0.1 / 0.6, rel=1e-3)


def test_the_report_states_the_data_and_the_solvers():
    for report in (verify_equivalence(cr.lasso(0.1), X, y), verify_equivalence(cr.lasso(), X, y, lams=[0.1, 1])):
        for fact in (
            f"{len(y)} rows, {X.shape[1]} columns",
            f"CLARABEL {version('clarabel')}",
            cp.__version__,
            "1e-08",
        ):
            assert fact in report.summary()
    assert f"OSQP {version('osqp')}" in verify_equivalence(cr.lasso(0.1), X, y, solver="OSQP").summary()


def test_a_large_semidefinite_cone_goes_to_scs():
    design = correlated(40, 12)
    target = design[:, :2] @ correlated(2, 10) + correlated(40, 10)[::-1]
    model = cr.Model(cr.SquaredLoss(), cr.Nuclear(), lam=0.3)
    report = verify_equivalence(model, design, target)
    assert report.holds and f"SCS {version('scs')}" in report.summary() and report.coef_difference < 1e-6
    smooth = cr.Fixed(cr.CustomPenalty(lambda b: cp.sum(cp.exp(b[0]))))
    limits = [cr.L2() <= 1, cr.Bounds(upper=0.2), cr.LinearConstraint(np.ones((1, 12)), 0, 0)]
    mixed = model.replace(penalty=cr.Nuclear() + smooth, constraints=limits)
    fit = mixed.fit(design, target, solver="conic")
    assert fit.route == "cone program by SCS"
    assert fit.objective == pytest.approx(solve_declaration(mixed, design, target).problem.value, rel=1e-6)
