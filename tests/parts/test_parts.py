"""The algebra on losses, penalties and constraints, and parts that users write."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import cvxreg as cr
from tests.support import OVERLAPPING, PENALTIES, assert_matches_declaration, make_data, solve_declaration

B = np.array([3.0, -4.0, 0.0, 1.0, 1.0, -2.0])


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (cr.L1() + 2 * cr.LInf(), 11 + 8),
        (cr.L2().on([0, 1]) / 5, 1),
        (cr.L2Squared([1, 0, 0, 0, 0, 2]), 17),
        (cr.L1().of([[1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1]]), 1),
        (cr.GroupL2(["a", "a", "b", "c", "d", "d"], {"a": 2}), 11 + 5**0.5),
        (cr.TotalVariation(), 15),
        (cr.TotalVariation(order=2), 11 + 3 + 1 + 3),
        (cr.SortedL1([2, 1, 1, 0, 0, 0]), 13),
        (cr.LatentGroupL2([[0, 1], [1], [2, 3, 4, 5]], [1, 5, 1]), 5 + 6**0.5),
        (cr.Fixed(cr.CustomPenalty(lambda b, k: cp.sum_largest(b, k), k=2)).on(slice(1, None)), 2),
    ],
)
def test_values(penalty, expected):
    assert penalty(B) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("shape", [(6,), (6, 2)])
def test_each_value_is_the_minimum_of_its_expression(name, shape):
    coef, b = np.random.default_rng(0).standard_normal(shape), cp.Variable(shape)
    bound = PENALTIES[name].bind(cr.lasso().fit(*make_data()).context.columns)
    expression, constraints = bound.declare(b)
    expected = cp.Problem(cp.Minimize(expression), [*constraints, b == coef]).solve(solver="CLARABEL")
    assert PENALTIES[name](coef) == pytest.approx(expected, rel=1e-6)


def test_scaled_and_summed_losses_rescale_lambda():
    X, y = make_data()
    expected = cr.lasso(0.1).fit(X, y).coef
    np.testing.assert_allclose(cr.lasso(0.2, loss=2 * cr.SquaredLoss()).fit(X, y).coef, expected)
    np.testing.assert_allclose(cr.lasso(6.0, loss=cr.SquaredLoss(reduction="sum")).fit(X, y).coef, expected)
    np.testing.assert_allclose(cr.elastic_net(0.4, l1_ratio=0).fit(X, y).coef, cr.ridge(0.2).fit(X, y).coef)


def test_several_responses_share_a_penalty():
    X, y = make_data()
    Y = np.column_stack([y, y[::-1] + X[:, 1]])
    assert_matches_declaration(cr.Model(cr.SquaredLoss(), cr.RowL2(), lam=0.2).fit(X, Y), X, Y, coef=1e-4)


def test_a_subclass_is_one_method_and_as_fast_as_a_built_in():
    class Heavy(cr.Penalty):
        def expr(self, b):
            return 2 * cp.norm1(b)

    X, y = make_data()
    fit, expected = cr.Model(cr.SquaredLoss(), Heavy(), lam=0.1).fit(X, y), cr.lasso(0.2).fit(X, y)
    assert (fit.route, fit.certificate.kind) == ("active set", "duality gap")
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-12)


def test_a_subclass_that_changes_the_formula_loses_its_parents_shortcuts():
    class Tripled(cr.L1):
        def expr(self, b):
            return 3 * cp.norm1(b)

    class Absolute(cr.SquaredLoss):
        def expr(self, prediction, y):
            return cp.abs(y - prediction) / 2

    X, y = make_data(n=61)
    fit = cr.Model(Absolute(), Tripled(), lam=0.01).fit(X, y)
    assert fit.objective == pytest.approx(cr.quantile(0.5, cr.L1(), 0.03).fit(X, y).objective)


def test_custom_penalty_as_a_decorator():
    @cr.CustomPenalty
    def plain(b):
        return cp.norm1(b)

    @cr.CustomPenalty(power=2)
    def powered(b, power):
        return cp.sum(cp.power(b, power))

    assert (plain(B), powered(B)) == (11, 31)


@pytest.mark.parametrize(
    "function",
    [
        lambda b: cp.sum(cp.logistic(b)) + cp.norm1(b),
        lambda b: cp.sum(cp.power(cp.abs(b), 1.5)),
        lambda b: cp.pnorm(b, 3, approx=False),
        lambda b: cp.lambda_max(cp.diag(b)) + cp.norm1(b),
    ],
)
@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "SCS"])
def test_penalties_in_other_cones(function, solver):
    X, y = make_data()
    assert_matches_declaration(
        cr.Model(cr.SquaredLoss(), cr.CustomPenalty(function), lam=0.2).fit(X, y, solver=solver), X, y
    )


def test_derivatives_serve_a_loss_that_cannot_be_read_and_are_checked():
    def each(eta, y):
        return cp.norm(cp.vstack([y - eta, np.ones(len(y))]), 2, axis=0)

    def derivatives(eta, y):
        return (eta - y) / np.hypot(eta - y, 1), np.hypot(eta - y, 1) ** -3

    X, y = make_data()
    fit = cr.lasso(0.05, loss=cr.CustomLoss(each, derivatives)).fit(X, y)
    assert "cone" not in fit.route
    assert_matches_declaration(fit, X, y, coef=1e-5)
    with pytest.raises(cr.InputError, match="derivatives"):
        cr.Model(cr.CustomLoss(each, lambda eta, y: (eta - y, 1.0))).fit(X, y)


def test_latent_parts_sum_to_the_coefficients_and_keep_a_shared_column():
    X, y = make_data()
    fit = cr.overlapping_group_lasso(OVERLAPPING, 0.35).fit(X, y)
    np.testing.assert_allclose(fit.latent.sum(0), fit.coef, atol=1e-12)
    assert np.linalg.norm(fit.latent, axis=1).sum() == pytest.approx(fit.penalty_value)
    assert (fit.coef != 0).tolist() == [True] * 3 + [False] * 3
    assert (cr.group_lasso(OVERLAPPING, 0.5).fit(X, y).coef != 0).tolist() == [True] * 2 + [False] * 4


@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_duals_are_the_objectives_sensitivity_to_each_limit(solver):
    X, y = make_data()
    frame = pd.DataFrame(X * [1, 10, 1, 1, 1, 1], columns=list("abcdef"))

    def fit(lower, upper):
        bounds = cr.Bounds({"b": lower}, {"a": upper})
        return cr.lasso(0.02, constraints=[bounds], standardize=True).fit(frame, y, solver=solver)

    base = fit(-0.01, 0.5)
    assert base.coef[:2].tolist() == [0.5, -0.01]
    slopes = [(base.objective - fit(*limits).objective) / 1e-7 for limits in ((-0.01, 0.5 + 1e-7), (-0.01 + 1e-7, 0.5))]
    np.testing.assert_allclose(base.duals[0], [*slopes, 0, 0, 0, 0], rtol=1e-4)


def test_linear_and_custom_constraints_speak_original_units_and_share_cvxpys_signs():
    X, y = make_data()
    X = X * np.arange(1, 7)
    forms = [cr.LinearConstraint(np.ones(6), 0, 0), cr.CustomConstraint(lambda b: [cp.sum(b) == 0])]
    linear, custom = (cr.lasso(0.05, constraints=[form], standardize=True).fit(X, y) for form in forms)
    assert linear.coef.sum() == pytest.approx(0, abs=1e-12)
    expected = solve_declaration(custom.model, X, y).problem.constraints[0].dual_value
    np.testing.assert_allclose([linear.duals[0][0], custom.duals[0][0]], expected, rtol=1e-6)


def test_the_declaration_is_dpp_in_lambda_and_the_budgets():
    X, y = make_data()
    model = cr.lasso(0.1, constraints=[cr.L2() <= 3])
    declared = model.to_cvxpy(X, y)
    assert declared.problem.is_dpp()
    declared.lam.value, declared.budgets[0].value = 0.02, 1.0
    expected = cr.lasso(0.02, constraints=[cr.L2() <= 1]).fit(X, y).objective
    assert declared.problem.solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-7)
