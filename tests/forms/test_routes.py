"""What reading gives a user's parts: routes, exact zeros, duals, streaming, and `explain`."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest

import cvxreg as cr
from tests.support import assert_matches_declaration, make_data, solve_declaration

CUBIC = cr.CustomPenalty(lambda b: cp.norm1(b) + 0.2 * cp.pnorm(b[:4], 3))


def test_what_cannot_be_read_leaves_the_rest_its_zeros_and_its_working_set():
    X, y = make_data(n=40, p=400)
    fit = cr.Model(cr.SquaredLoss(), CUBIC, lam=0.3).fit(X, y)
    declared = assert_matches_declaration(fit, X, y, coef=1e-5)
    assert (fit.route, fit.polished) == ("working set > cone program", True)
    assert (fit.coef != 0).tolist() == (np.abs(declared.coef.value) > 1e-7).tolist()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "limits",
    [
        lambda b: [cp.norm1(b) <= 1.5],
        lambda b: [b >= -0.2, cp.norm1(b) + 1 <= 2, cp.abs(b) <= 0.6],
        lambda b: [np.ones(1) >= cp.sum_squares(b, keepdims=True)],
    ],
)
def test_a_scalar_limit_is_solved_as_a_budget(limits, standardize):
    X, y = make_data()
    constraints = [cr.Bounds(upper=5), cr.CustomConstraint(limits), cr.Bounds(lower=-5)]
    model = cr.lasso(0.01, constraints=constraints, standardize=standardize)
    fit, path = model.fit(X, y), model.path(X, y, lams=[0.1, 0.01])
    declared = assert_matches_declaration(fit, X, y, coef=1e-5)
    assert "cone" not in fit.route
    assert fit.model is model
    assert (len(fit.duals), len(fit.multipliers), len(path[1].duals)) == (3, 0, 3)
    for found, constraint in zip(path[1].duals[1], declared.problem.constraints[1:-1], strict=True):
        np.testing.assert_allclose(found, constraint.dual_value, atol=1e-5)


def test_limits_on_each_entry_are_bounds_with_cvxpys_duals():
    X, y = make_data()
    limits = cr.CustomConstraint(lambda b: [cp.square(b) <= [0.25, 0.09, np.inf, 1, 1, 1]])
    fit = cr.lasso(0.01, constraints=[limits]).fit(X, y)
    assert (fit.route, fit.coef[:2].tolist()) == ("active set", [0.5, -0.3])
    expected = solve_declaration(fit.model, X, y).problem.constraints[0].dual_value
    np.testing.assert_allclose(fit.duals[0][0], expected, atol=1e-5)


def test_a_latent_form_keeps_the_duals_of_bounds_on_other_columns():
    X, y = make_data()
    held = cr.Bounds([-np.inf] * 4 + [0, -np.inf], [np.inf] * 4 + [0, 0.01])
    model = cr.Model(cr.SquaredLoss(), cr.LatentGroupL2([[0, 1, 2], [2, 3]]).on(range(4)), lam=0.1, constraints=[held])
    np.testing.assert_allclose(model.fit(X, y).duals[0], model.fit(X, y, solver="conic").duals[0], atol=1e-7)


@pytest.mark.parametrize(
    ("each", "built_in"),
    [
        (lambda eta, y: cp.huber(y - eta, 0.8) / 2, cr.HuberLoss(0.8)),
        (lambda eta, y: cp.maximum(0.7 * (y - eta), 0.3 * (eta - y)), cr.QuantileLoss(0.7)),
        (lambda eta, y: cp.logistic(cp.multiply(1 - 2 * y, eta)), cr.LogisticLoss()),
        (lambda eta, y: cp.log_sum_exp(cp.vstack([0 * y, eta]), axis=0) - cp.multiply(y, eta), cr.LogisticLoss()),
        (lambda eta, y: cp.square(eta - y) / 2, cr.SquaredLoss()),
    ],
)
def test_a_users_loss_takes_the_route_of_the_built_in_and_streams(each, built_in):
    X, y = make_data(built_in, n=600)
    model, expected = cr.lasso(0.02, loss=cr.CustomLoss(each)), cr.lasso(0.02, loss=built_in).fit(X, y)
    fit, streamed = model.fit(X, y), model.fit(da.from_array(X, chunks=(200, -1)), y)
    assert (fit.route, fit.certificate.kind) == (expected.route, expected.certificate.kind)
    np.testing.assert_allclose([fit.coef, streamed.coef], [expected.coef] * 2, atol=1e-7)


def test_explain_names_the_terms_the_culprit_and_the_route(capsys):
    X, y = make_data()
    model = cr.Model(cr.HuberLoss(), CUBIC + cr.Fixed(cr.TotalVariation()), lam=0.1, constraints=[cr.Bounds(0)])
    model.explain(X, y)
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == ["loss HuberLoss()", "smooth"]
    assert "piecewise linear function, with 1 knot, of 5 differences" in lines
    assert "limits on each of 6 coefficients" in lines
    assert [line for line in lines if "cone solver" in line] == [
        "needs the cone solver: PnormApprox(b[0:4], 3): no atom stands for the 3-norm"
    ]
    assert f"1. {model.fit(X, y).route}" in lines
