"""Losses agree with other packages' formulas, and the shared comparison with the declaration can fail."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics import hinge_loss, mean_pinball_loss

import cvxreg as cr
from tests.support import assert_matches_declaration, make_data

X, Y = make_data()


def declared_value(loss, y, coef):
    declared = cr.Model(loss, intercept=False).to_cvxpy(X, y)
    declared.coef.value = coef
    return declared.problem.objective.value


@pytest.mark.parametrize("tau", [0.1, 0.7, [0.8, 0.25]])
def test_the_quantile_loss_is_scikit_learns_pinball_loss(tau):
    def pinball(prediction):
        columns = prediction.reshape(len(Y), -1).T
        return sum(mean_pinball_loss(Y, c, alpha=t) for c, t in zip(columns, np.ravel(tau), strict=True))

    coef = np.random.default_rng(0).normal(size=(6, *np.shape(tau)))
    assert declared_value(cr.QuantileLoss(tau), Y, coef) == pytest.approx(pinball(X @ coef))
    fit = cr.quantile(tau).fit(X, Y)
    assert fit.objective == pytest.approx(pinball(fit.predict(X)))


def test_the_hinge_loss_is_scikit_learns():
    coef = np.random.default_rng(0).normal(size=6)
    assert declared_value(cr.HingeLoss(), Y > 2, coef) == pytest.approx(hinge_loss(Y > 2, X @ coef))


@pytest.mark.parametrize("wrong", [-0.01, 0.01], ids=["infeasible", "not optimal"])
def test_wrong_coefficients_are_caught_when_a_part_has_its_own_variables(wrong):
    def positive_l1(b):
        roof = cp.Variable(b.shape, nonneg=True)
        return cp.sum(roof), [roof == b]

    fit = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(positive_l1), lam=0.1).fit(X, Y)
    assert_matches_declaration(fit, X, Y)
    moved = SimpleNamespace(model=fit.model, objective=fit.objective, intercept=fit.intercept, coef=fit.coef + wrong)
    with pytest.raises(AssertionError):
        assert_matches_declaration(moved, X, Y)
