"""The hunt's reference is right, and its verdicts can go either way."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import cvxreg as cr
from tests import hunt
from tests.hunt import cases, coefficients, exact, objectives, terms, verdict
from tests.support import ReferenceFailed, solve_declaration


def answering(case, change=lambda coef: coef):
    """A stand-in for cvxreg that gives the exact minimiser, rounded to double precision and then changed."""
    problem = case.exact()
    x = problem.solve(case.start).astype(float)
    coef, intercept = change(x[: case.p]), x[case.p : case.p + case.model.intercept]
    x = problem.completed(np.r_[coef, intercept])
    objective = float(problem.value(x))
    loss = float(exact.Exact(case.terms[: len(case.terms) - len(case.penalty)], case.sizes, case.scale).value(x))
    given = {"coef": coef, "intercept": intercept.sum(), "route": "a stand-in"}
    return lambda _, t: SimpleNamespace(objective=objective if t is None else loss, **given)


@pytest.mark.parametrize("seed", range(60))
def test_the_terms_are_the_declared_problem(seed):
    case = cases.draw(seed, benign=True)
    problem, declared = case.exact(), solve_declaration(case.model, case.X, case.y, **case.data).problem
    assert float(problem.value(problem.solve(case.start))) == pytest.approx(declared.value, rel=1e-7, abs=1e-9)


def test_the_reference_solves_a_lasso_of_condition_1e10_as_fractions_do():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9, 1)) + [0, 1e-10] * rng.normal(size=(9, 2))
    y, lam = rng.normal(size=9), 1e-13
    problem = exact.Exact([terms.half_square(X, y), terms.absolute(np.eye(2), weight=lam)], np.ones(2), 1.0)
    found = problem.solve(np.zeros(2)).astype(float)
    A, v = (np.vectorize(Fraction)(each) for each in (X, y))
    (a, b), (_, d) = A.T @ A
    r, s = A.T @ v - Fraction(lam) * np.sign(found).astype(int).astype(object)
    want = np.array([d * r - b * s, a * s - b * r]) / (a * d - b * b)
    np.testing.assert_allclose(found, want.astype(float), rtol=1e-15)


@pytest.mark.parametrize("seed", range(12))
def test_the_exact_answer_passes(seed):
    case = cases.draw(seed)
    assert coefficients.judge(case, answering(case)).kind in verdict.PASSING


def least_squares(X, y):
    p = X.shape[1]
    loss = [replace(terms.half_square(X, y, 1 / len(y)), is_data=True)]
    return cases.Case("", cr.ols(intercept=False), X, y, {}, "fit", loss, [], np.ones(p), np.zeros(p), 1.0)


@pytest.mark.parametrize(("apart", "kind"), [(1e-6, verdict.WRONG), (0.0, verdict.UNDETERMINED)])
def test_an_error_that_the_objective_hides_is_wrong_only_where_the_data_determine_the_answer(apart, kind):
    rng = np.random.default_rng(0)
    case = least_squares(rng.normal(size=(30, 1)) + [0, apart] * rng.normal(size=(30, 2)), rng.normal(size=30))
    found = coefficients.judge(case, answering(case, lambda coef: coef + 1e-5 * abs(coef).max() * np.array([1, -1])))
    assert found.kind == kind and "objective" not in found.detail


def test_a_coefficient_whose_sign_rounding_decides_is_undetermined():
    case = cases.draw(4183)
    np.testing.assert_allclose(1e8 * case.X[:, 0], case.X[:, 19], rtol=1e-15)
    up, down = (case.exact(coefficients.rounding_errors(draw)).solve(case.start)[0] for draw in (0, 1))
    assert float(up / down) == pytest.approx(-1)


@pytest.mark.parametrize("seed", range(3))
def test_householder_qr_passes_where_the_normal_equations_do_not(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 1)) + [0, 1, 1e-7] * rng.normal(size=(30, 3))
    case = least_squares(X, rng.normal(size=30))
    Q, R = np.linalg.qr(X)
    stable, normal = np.linalg.solve(R, Q.T @ case.y), np.linalg.solve(X.T @ X, X.T @ case.y)
    assert coefficients.judge(case, answering(case, lambda _: stable)).kind in verdict.PASSING
    assert coefficients.judge(case, answering(case, lambda _: normal)).kind == verdict.WRONG


def test_a_reference_that_fails_is_no_pass(monkeypatch):
    def fail(*_, **__):
        raise ReferenceFailed

    monkeypatch.setattr(exact, "MOST_STEPS", 1)
    monkeypatch.setattr(objectives, "solve_tightly", fail)
    assert [hunt.examine(seed)[0].kind for seed in (0, 1)] == [verdict.NO_REFERENCE] * 2
    assert verdict.NO_REFERENCE not in verdict.PASSING
