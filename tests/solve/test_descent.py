"""Group descent and the closed form, on wide, dependent and badly scaled columns."""

import numpy as np
import pytest

import cvxreg as cr
from cvxreg.solve.engines.descent_rays import Rays
from tests.support import assert_matches_declaration, correlated, response


@pytest.mark.parametrize("shape", [(12, 45), (60, 18)])
@pytest.mark.parametrize("columns", ["like", "repeated", "scaled", "constant"])
def test_groups_are_solved_whatever_their_columns(shape, columns):
    X = correlated(*shape)
    y = response(cr.SquaredLoss(), X)
    X[:, 1] = {"like": X[:, 1], "repeated": X[:, 0], "scaled": 1e3 * X[:, 1], "constant": 1.0}[columns]
    fit = cr.Model(cr.SquaredLoss(), cr.GroupL2(np.arange(shape[1]) // 9), lam=0.02).fit(X, y)
    assert fit.route.endswith("coordinate descent") and fit.coef[:9].any()
    assert_matches_declaration(fit, X, y)


def test_rows_of_several_classes_are_solved_on_few_observations():
    X = correlated(15, 60)
    y = np.arange(15) % 3
    fit = cr.Model(cr.MultinomialLoss(), cr.GroupL2(np.arange(60)), lam=0.02).fit(X, y)
    assert fit.route.endswith("coordinate descent")
    assert_matches_declaration(fit, X, y)


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_ridge_centres_the_classes_of_large_columns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 8))
    y, X = (X[:, :4] + rng.gumbel(size=(150, 4))).argmax(1), X * np.logspace(-3, 3, 8)
    fit = cr.Model(cr.MultinomialLoss(), cr.L2Squared(), lam=1e-4).fit(X, y, solver="closed_form")
    assert (np.abs(fit.coef.sum(1)) <= 1e-5 * np.abs(fit.coef).max(1)).all()
    assert_matches_declaration(fit, X, y)


def test_a_step_along_the_rays_lowers_the_objective(monkeypatch):
    X, groups, falls, step = correlated(20, 120), np.arange(120) // 4, [], Rays.step
    y = response(cr.SquaredLoss(), X)

    def watched(rays, state, base):
        def objective():
            x, r = state[: len(base)], state[len(base) :]
            return (
                base @ x
                + r @ r / 2
                + rays.weights @ np.linalg.norm((x[rays.members] * rays.gains).reshape(-1, 4), axis=1)
            )

        before = objective()
        step(rays, state, base)
        falls.append(before - objective())

    monkeypatch.setattr(Rays, "step", watched)
    fit = cr.Model(cr.SquaredLoss(), cr.GroupL2(groups), lam=0.01).fit(X, y)
    assert max(falls) > 1e-6 and min(falls) > -1e-12
    assert_matches_declaration(fit, X, y)
