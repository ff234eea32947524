"""Every loss with every penalty, in both forms, against the declaration. Add a new class to `support`'s lists."""

import numpy as np
import pytest

import cvxreg as cr
from tests.support import LOSSES, PENALTIES, assert_matches_declaration, make_data

LAM = 0.04


@pytest.mark.parametrize("form", ["penalty", "budget"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_fit_solves_the_declaration(loss, penalty, form):
    X, y = make_data(LOSSES[loss])
    model = cr.Model(LOSSES[loss], PENALTIES[penalty], lam=LAM)
    fit = model.fit(X, y)
    if form == "budget":
        fit = model.as_constrained(0.7 * fit.penalty_value + 1e-3).fit(X, y)
    assert "failed" not in fit.route
    smooth = "Newton" in fit.route or loss == "squared"
    unique = smooth and fit.coef.ndim == 1
    declared = assert_matches_declaration(fit, X, y, coef=2e-4 if unique else None)
    assert fit.polished
    if form == "budget" and smooth:
        assert fit.multipliers[0] == pytest.approx(float(np.sum(declared.budget_constraints[0].dual_value)), rel=1e-3)
