"""`standardize="groups"`, against groups that were made orthonormal by QR."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone

import cvxreg as cr
from tests.support import GROUPS, OVERLAPPING, assert_matches_declaration, make_data, solve_tightly

WEIGHTS = 1.0 + np.arange(60) % 3


def standardized(lam=0.2, **options):
    return cr.group_lasso(GROUPS, lam, weights="sqrt_size", standardize="groups", **options)


def orthonormal(X, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    root, Z = np.sqrt(weights / weights.sum())[:, None], X - np.average(X, 0, weights)
    return np.hstack([np.linalg.qr(root * Z[:, group])[0] / root for group in GROUPS])


def test_it_penalizes_each_group_s_share_of_the_predictions():
    X, y = make_data()
    X = X * [1, 100, 0.01, 1, 5, 1]
    b, b0, centred = cp.Variable(6), cp.Variable(), X - X.mean(0)
    penalty = sum(np.sqrt(len(g) / 60) * cp.norm2(centred[:, g] @ b[g]) for g in GROUPS)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - b0 - X @ b) / 120 + 0.2 * penalty))
    solve_tightly(problem)
    fit = standardized().fit(X, y)
    assert fit.objective == pytest.approx(problem.value, rel=1e-7) and 0 in fit.coef
    assert_allclose(fit.predict(X), b0.value + X @ b.value, atol=1e-4)
    assert 'standardize="groups"' in repr(fit.model) and r"\operatorname{sd}(X_g b_g)" in fit.model.latex()
    for form in (sp.csr_array, lambda X: da.from_array(X, (25, 6))):
        assert_allclose(standardized().fit(form(X), y).coef, fit.coef, rtol=1e-6)


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.LogisticLoss(), cr.MultinomialLoss()])
def test_paths_criteria_and_leave_one_out(loss):
    X, y = make_data(loss)
    Z, given = orthonormal(X, WEIGHTS), {"sample_weight": WEIGHTS}
    model = standardized(loss=loss)
    ours, theirs = model.path(X, y, n_lams=5, **given), model.replace(standardize=False).path(Z, y, n_lams=5, **given)
    assert_allclose(ours.lams, theirs.lams)
    assert_allclose(ours.predict(X), theirs.predict(Z), atol=1e-6)
    assert model.lambda_max(X, y, **given) == pytest.approx(ours.lams[0])
    pairs = ((ours, X), (theirs, Z))
    assert_allclose(*(cr.information_criteria(path, x, y, **given).bic for path, x in pairs), rtol=1e-6)
    assert_allclose(*(cr.leave_one_out(path.model, x, y, lams=[0.05], **given).mean for path, x in pairs), rtol=1e-6)
    assert_matches_declaration(ours[1], X, y, **given)


@pytest.mark.parametrize(
    "model",
    [
        standardized(constraints=[cr.Bounds(-0.3)]),
        standardized(intercept=False),
        standardized().as_constrained(1.0),
        cr.Model(
            cr.SquaredLoss(),
            cr.GroupL2([[0, 1]]) + cr.GroupL2([[1, 2]]).on([2, 3, 4]) + cr.L1(),
            lam=0.1,
            standardize="groups",
        ),
    ],
    ids=repr,
)
def test_the_declaration_agrees(model):
    X, y = make_data()
    fit = model.fit(X, y)
    assert_matches_declaration(fit, X, y, coef=1e-4)
    assert 0 < cr.degrees_of_freedom(fit, X) < 6


def test_a_factor_s_coding_changes_nothing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"f": rng.choice(list("abcd"), 90), "g": rng.choice(list("uvw"), 90), "x": rng.normal(size=90)}
    )
    frame["y"] = frame.f.map({"a": 0, "b": 1, "c": -1, "d": 2}) + frame.x + rng.normal(size=90)
    model = cr.group_lasso(None, 0.15, standardize="groups")
    formulas = ("y ~ f + g + x", "y ~ C(f, contr.sum) + C(g, contr.helmert) + I(9 * x)")
    first, second = (cr.cross_validate(model, each, data=frame, cv=3, n_lams=6) for each in formulas)
    assert_allclose(first.scores, second.scores, rtol=1e-6)
    X = np.column_stack([pd.get_dummies(frame.f), pd.get_dummies(frame.g), frame.x, np.ones(90)]).astype(float)
    every_level = cr.group_lasso([0, 0, 0, 0, 1, 1, 1, 2, 2], 0.15, standardize="groups").fit(X, frame.y)
    assert_allclose(every_level.predict(X), model.fit(formulas[0], data=frame).predict(frame), atol=1e-6)
    assert_matches_declaration(every_level, X, frame.y.to_numpy())


@pytest.mark.parametrize("refit", [cr.relax, cr.adaptive, cr.mcp, lambda model: cr.adaptive(model, initial=cr.ols())])
def test_refits(refit):
    X, y = make_data()
    ours, theirs = refit(standardized()).fit(X, y), refit(standardized().replace(standardize=False))
    assert_allclose(ours.predict(X), theirs.fit(orthonormal(X), y).predict(orthonormal(X)), atol=1e-6)
    assert_matches_declaration(ours, X, y)


def test_estimators_equivalence_and_an_unpenalized_fit():
    X, y = make_data()
    estimator = clone(cr.Regressor(standardized())).fit(X, y)
    assert_allclose(estimator.coef_, standardized().fit(X, y).coef)
    assert cr.verify_equivalence(standardized(), X, y).holds
    assert_allclose(standardized(0).fit(X, y).to_frame(), cr.ols().fit(X, y).to_frame(), rtol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "setting", "message"),
    [
        (cr.L1(), "groups", "needs a penalty with groups"),
        (cr.GroupL2(OVERLAPPING), "groups", "do not overlap"),
        (cr.L1(), "group", 'or "groups"'),
    ],
)
def test_what_has_no_meaning_is_refused(penalty, setting, message):
    with pytest.raises(cr.InputError, match=message):
        cr.Model(cr.SquaredLoss(), penalty, standardize=setting).fit(*make_data())
