"""Quantile levels that may not cross."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cvxreg as cr
from tests.support import assert_matches_declaration, correlated

LEVELS = [0.55, 0.4, 0.5]


def fanning(n):
    X = correlated(n, 3)
    return X, X[:, 1] + np.exp(X[:, 0]) * np.random.default_rng(1).standard_normal(n)


def gaps(fit, X, **offset):
    return np.diff(fit.predict(X, **offset)[:, np.argsort(LEVELS)])


@pytest.mark.parametrize("solver", ["auto", "interior_point", "conic", "CLARABEL", "HIGHS"])
@pytest.mark.parametrize("n", [41, 401])
def test_every_solver_matches_the_declaration_and_its_duals(solver, n):
    X, y = fanning(n)
    assert gaps(cr.quantile(LEVELS).fit(X, y), X).min() < -1e-3
    fit = cr.quantile(LEVELS, constraints=[cr.Bounds(upper=9), cr.NonCrossing()]).fit(X, y, solver=solver)
    declared = assert_matches_declaration(fit, X, y)
    assert gaps(fit, X).min() == pytest.approx(0, abs=1e-10)
    # The duals need not be unique, but priced by them the constraint can be dropped.
    bound, order = declared.problem.constraints
    priced = cp.Minimize(declared.problem.objective.expr + cp.sum(cp.multiply(fit.duals[1], order.expr)))
    assert fit.duals[1].min() >= 0
    assert cp.Problem(priced, [bound]).solve("CLARABEL") == pytest.approx(fit.objective, rel=1e-7)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{"standardize": True}, {"intercept": False}], ids=str)
def test_at_given_points(solver, form, options):
    X, y = fanning(80)
    X[X < -1] = 0
    X[:, 2] += 500
    at = X.mean(0) + 5 * np.random.default_rng(0).standard_normal((12, 3))
    model = cr.quantile(LEVELS, cr.L1(), 0.005, constraints=[cr.NonCrossing(at)], **options)
    fit = model.fit(form(X), y, solver=solver)
    assert_matches_declaration(fit, X, y)
    assert gaps(fit, at).min() == pytest.approx(0, abs=1e-9)
    assert fit.duals[0].shape == (12, 2)


def test_weights_offsets_and_a_shared_penalty():
    X, y = fanning(400)
    weights, offset = np.arange(400) % 3.0, 0.3 * np.random.default_rng(0).standard_normal((400, 3))
    model = cr.quantile(LEVELS, cr.RowL2(), 0.01, constraints=[cr.NonCrossing()])
    fit = model.fit(X, y, sample_weight=weights, offset=offset)
    assert_matches_declaration(fit, X, y, sample_weight=weights, offset=offset)
    assert gaps(fit, X, offset=offset)[weights > 0].min() > -1e-9


def test_a_frame_is_matched_by_name_and_copied():
    X, y = fanning(60)
    frame = pd.DataFrame(X, columns=list("abc"))
    at = 3 * frame[["c", "a", "b"]]
    model = cr.quantile(LEVELS, constraints=[cr.NonCrossing(at)])
    at.iloc[:] = 0.0
    fit = pickle.loads(pickle.dumps(model.fit(frame, y)))
    assert fit.objective == pytest.approx(cr.quantile(LEVELS, constraints=[cr.NonCrossing(3 * X)]).fit(X, y).objective)


def test_a_path_never_crosses():
    X, y = fanning(300)
    for fit in cr.quantile(LEVELS, cr.L1(), constraints=[cr.NonCrossing()]).path(X, y, n_lams=4):
        assert gaps(fit, X).min() > -1e-10
    assert_matches_declaration(fit, X, y)


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.MultinomialLoss(), cr.QuantileLoss(0.5)], ids=repr)
def test_it_needs_a_list_of_levels(loss):
    with pytest.raises(cr.InputError, match="list of levels"):
        cr.Model(loss, constraints=[cr.NonCrossing()])


@pytest.mark.parametrize(("at", "fault"), [(np.ones((2, 4)), "4 columns"), ([[0, np.nan, 0]], "nan in row 0")])
def test_bad_points_are_named(at, fault):
    with pytest.raises(cr.InputError, match=f"NonCrossing's at .*{fault}"):
        cr.quantile(LEVELS, constraints=[cr.NonCrossing(at)]).fit(*fanning(30))
