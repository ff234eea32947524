"""The check, the fallbacks, problems with no solution, and sharing a model."""

import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_digits

import cvxreg as cr
from cvxreg.cones import backends
from tests import hunt
from tests.support import LOSSES, PENALTIES, assert_matches_declaration, make_data

INSTALLED = [name for name in ("CLARABEL", "ECOS", "OSQP", "SCS", "HIGHS") if name in cp.installed_solvers()]
CUSTOM = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: cp.norm1(b)), lam=0.1)


@pytest.mark.parametrize("seed", [*range(30), 55, 725, 1332, 1660, 6446, 7694, 8302])
def test_random_awkward_problem(seed):
    assert hunt.judge(seed) is None


@pytest.mark.parametrize(
    "seed",
    [
        *(seed for seed in range(40) if seed % 4),
        67,
        95,
        250,
        809,
        1031,
        1044,
        383,
        426,
        483,
        531,
        619,
        650,
        1263,
        1350,
        3454,
        3830,
        4162,
        4174,
        4978,
        2301,
    ],
)
def test_random_coefficients_against_extended_precision(seed):
    verdict, description = hunt.examine(seed)
    assert verdict.kind in hunt.PASSING, (verdict, description)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("solver", INSTALLED)
def test_named_solvers_give_exact_zeros_and_ties_in_any_units(solver, unit, capfd):
    X, y = make_data()
    expected = cr.fused_lasso(0.05, 0.25).fit(X, y).coef
    coef = cr.fused_lasso(0.05 * unit, 0.25 * unit).fit(X, y * unit, solver=solver).coef
    np.testing.assert_allclose(coef, expected * unit, rtol=1e-7)
    assert 0 < (np.diff(coef) == 0).sum() == (np.diff(expected) == 0).sum()
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_a_small_ridge_coefficient_is_not_snapped(solver):
    X, y = make_data()
    X[:, 5] *= 1e-9
    Z = X - X.mean(0)
    expected = np.linalg.solve(Z.T @ Z + 120 * np.eye(6), Z.T @ y)
    np.testing.assert_allclose(cr.ridge(1.0).fit(X, y, solver=solver).coef, expected, rtol=1e-6)


def test_nearly_dependent_columns_keep_their_digits():
    X = np.vander(np.linspace(1, 2, 400), 8)[:, :-1]
    truth = np.arange(1.0, 8)
    np.testing.assert_allclose(cr.ols().fit(X, 3 + X @ truth).coef, truth, rtol=1e-5)


def garbage(program, *_):
    return backends.Attempt(backends.ENDED, np.full(program.n, np.nan), np.zeros(program.m))


def test_auto_moves_to_another_solver_when_the_first_returns_garbage(monkeypatch):
    X, y = make_data()
    monkeypatch.setattr(backends, "run_clarabel", garbage)
    np.testing.assert_allclose(CUSTOM.fit(X, y).coef, cr.lasso(0.1).fit(X, y).coef, atol=1e-10)


def test_a_confident_wrong_answer_raises(monkeypatch):
    def wrong(program, *_):
        return backends.Attempt(backends.ENDED, np.ones(program.n), np.ones(program.m))

    monkeypatch.setattr(backends, "run_clarabel", wrong)
    monkeypatch.setattr(backends, "run_cvxpy", wrong)
    with pytest.raises(cr.SolverError, match="optimality check"):
        cr.Model(cr.SquaredLoss(), cr.CustomPenalty(cp.log_sum_exp)).fit(*make_data())


@pytest.mark.parametrize("solver", ["auto", "conic", "CLARABEL"])
@pytest.mark.parametrize("penalty", [None, cr.L1([0, 1, 1, 1, 1, 1]), cr.CustomPenalty(lambda b: cp.norm2(b[1:]))])
@pytest.mark.parametrize("quasi", [False, True])
def test_separation_by_a_free_column_is_reported(quasi, penalty, solver):
    X, y = make_data(cr.LogisticLoss())
    X[:, 0] = y * (np.arange(60) < 15) if quasi else y + X[:, 0] / 10
    with pytest.raises(cr.UnboundedError, match="separat"):
        cr.Model(cr.LogisticLoss(), penalty, lam=0.1).fit(X, y, solver=solver)


def test_separated_classes_with_a_faint_penalty_have_a_fit():
    X, _ = make_data()
    y = X[:, 0] > np.median(X[:, 0])
    fits = [cr.Model(cr.LogisticLoss(), a, lam=1e-6).fit(X, y) for a in (cr.L1(), cr.CustomPenalty(cp.norm1))]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, rtol=1e-4)
    assert ((fits[0].predict(X) > 0.5) == y).all()


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (cr.PoissonLoss(), np.zeros(60)),
        (cr.CustomLoss(lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta)), np.arange(60) < 30),
        (cr.CustomLoss(lambda eta, y: cp.multiply(y, eta)), np.arange(60.0)),
    ],
)
def test_other_losses_without_a_minimum(loss, y):
    with pytest.raises(cr.UnboundedError):
        cr.Model(loss).fit(np.arange(60.0), y)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize("loss", ["squared", "quantile"])
def test_feasibility_does_not_depend_on_units(loss, unit):
    X, y = make_data()
    with pytest.raises(cr.InfeasibleError):
        cr.lasso(t=5.9, constraints=[cr.Bounds(lower=1)], loss=LOSSES[loss]).fit(X, y * unit)
    fit = cr.lasso(t=6.1, constraints=[cr.Bounds(lower=1)], loss=LOSSES[loss]).fit(X, y * unit)
    assert fit.coef.min() == 1
    assert fit.coef.sum() <= 6.1 * (1 + 1e-9)


def test_a_problem_beyond_memory_is_refused_with_an_estimate():
    X, y = make_data(n=5, p=60_000)
    with pytest.raises(cr.InputError, match=r"estimated [\d.]+ GB"):
        cr.Model(cr.SquaredLoss(), cr.SortedL1()).fit(X, y, solver="CLARABEL")


def fit_objective(model, seed):
    return model.fit(*make_data(model.loss, seed=seed)).objective


@pytest.mark.parametrize("loss", ["squared", "logistic", "quantile"])
def test_threads_share_one_model(loss):
    model = cr.Model(LOSSES[loss], PENALTIES["custom auxiliary"] + cr.L1(), lam=0.05)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit_objective, [model] * 12, range(12)))
    assert together == [fit_objective(model, seed) for seed in range(12)]


def test_processes_share_a_model_whose_lambda_holds_a_parameter():
    strength = cp.Parameter(nonneg=True, value=2.0)
    strength.id = 1  # what it has when it is the first CVXPY object of a script
    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: strength * cp.norm1(b)), lam=0.05)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(fit_objective, model, 0).result() == pytest.approx(fit_objective(cr.lasso(0.1), 0))


def test_fits_are_immutable_and_pickle_with_a_lambda():
    X, y = make_data()
    fit = pickle.loads(pickle.dumps(CUSTOM.fit(X, y)))
    np.testing.assert_array_equal(fit.model.fit(X, y).predict(X), fit.predict(X))
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 1
    with pytest.raises(AttributeError):
        fit.model.lam = 2


def test_importing_loads_nothing_heavy():
    heavy = "{'sklearn', 'pandas', 'numba', 'matplotlib', 'formulaic', 'dask', 'joblib'}"
    code = f"import sys, cvxreg; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("solver", ["conic", "CLARABEL", "OSQP"])
@pytest.mark.parametrize("loss", ["squared", "quantile", "huber"])
@pytest.mark.parametrize("degree", [5, 8])
def test_a_cone_solver_is_right_on_nearly_dependent_columns(degree, loss, solver):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 100)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(9 * x) + 0.3 * rng.standard_normal(100)
    model = cr.Model(LOSSES[loss])
    expected = model.fit(np.polynomial.legendre.legvander(2 * x - 3, degree)[:, 1:], y).objective
    assert model.fit(X, y).objective == pytest.approx(expected, rel=1e-7)
    assert model.fit(X, y, solver=solver).objective == pytest.approx(expected, rel=1e-7)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_a_cap_on_memory_gives_a_refusal_and_not_a_crash():
    code = """
import resource, cvxpy as cp, numpy as np, psutil, cvxreg as cr
X = np.random.default_rng(0).standard_normal((100_000, 100))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
try:
    cr.Model(cr.CustomLoss(lambda eta, y: cp.abs(y - eta))).fit(X, X[:, 0], solver="CLARABEL")
except cr.InputError as error:
    print(error)
"""
    assert (
        "needs an estimated 3.3 GB"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    )


def test_many_separated_classes_are_reported_without_a_linear_program(monkeypatch):
    monkeypatch.setattr(backends, "run_clarabel", None)
    with pytest.raises(cr.UnboundedError, match="separated"):
        cr.Model(cr.MultinomialLoss()).fit(*(each[:600] for each in load_digits(return_X_y=True)))


def test_unpenalized_multinomial_coefficients_sum_to_zero_over_the_classes():
    X, y = make_data(cr.MultinomialLoss(), n=200)
    fit = cr.Model(cr.MultinomialLoss()).fit(X, y)
    np.testing.assert_allclose(fit.coef.sum(1), 0, atol=1e-10)
    assert_matches_declaration(fit, X, y)


@pytest.mark.parametrize("solver", ["auto", "conic", *INSTALLED])
@pytest.mark.parametrize("n", [4, 60])
def test_least_squares_has_minimum_norm_with_any_solver(n, solver):
    X, y = make_data(n=n)
    X[:, 5] = 1000 * X[:, 0]
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-11)[0]
    np.testing.assert_allclose(cr.ols(standardize=True).fit(X, y, solver=solver).coef, expected, rtol=1e-6)


@pytest.mark.parametrize("limit", [cr.CustomConstraint(lambda b: [b >= -5]), cr.LinearConstraint(np.ones(6), -50, 100)])
def test_a_constant_column_gets_zero_under_a_constraint_that_allows_it(limit):
    X, y = make_data()
    X[:, 3] = 14.62
    assert cr.ols(constraints=[limit]).fit(X, y).coef[3] == 0
