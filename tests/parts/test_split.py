"""`Split`, named variables, and the rank of a low-rank fit."""

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure

import cvxreg as cr
from tests.support import P, assert_matches_declaration, make_data, solve_tightly

X, Y = make_data()
LAVA = cr.Model(cr.SquaredLoss(), cr.Split(sparse=cr.L1(), dense=2 * cr.L2Squared()), lam=0.1)
RNG = np.random.default_rng(0)
SPIKES = 4 * np.eye(P, 5) * [1, 0, 0, 1, 0]
MANY = X @ (np.outer(RNG.standard_normal(P), RNG.standard_normal(5)) + SPIKES) + 0.3 * RNG.standard_normal((len(X), 5))
ROBUST = cr.Model(cr.SquaredLoss(), cr.Split(low=cr.Nuclear(), sparse=0.45 * cr.L1()), lam=0.3)
DIRTY = cr.Model(cr.SquaredLoss(), cr.Split(shared=cr.RowL2(), own=0.6 * cr.L1()), lam=0.3)


@pytest.mark.parametrize("solver", ["auto", "conic"])
@pytest.mark.parametrize("standardize", [False, True])
def test_lava_is_its_two_penalties_on_duplicated_columns(standardize, solver):
    both = cr.L1().on(range(P)) + 2 * cr.L2Squared().on(range(P, 2 * P))
    expected = LAVA.replace(penalty=both, standardize=standardize).fit(np.hstack([3 * X, 3 * X]), Y)
    fit = LAVA.replace(standardize=standardize).fit(3 * X, Y, solver=solver)
    np.testing.assert_allclose([*fit.parts["sparse"], *fit.parts["dense"]], expected.coef, atol=1e-8)
    assert (fit.parts["sparse"] != 0).tolist() == (expected.coef[:P] != 0).tolist()
    assert solver == "conic" or fit.route == expected.route


@pytest.mark.parametrize(("model", "y"), [(LAVA, Y), (ROBUST, MANY), (DIRTY, MANY)], ids=["lava", "robust", "dirty"])
def test_paths_budgets_folds_and_the_equivalence_check(model, y):
    path = model.path(X, y, lams=[0.0, 1.0, 0.3])
    for fit in (*path, model.as_constrained(path.ts[1]).fit(X, y)):
        np.testing.assert_allclose(sum(fit.parts.values()), fit.coef, atol=1e-7)
        spent = sum(penalty(fit.parts[name]) for name, penalty in model.penalty.penalties.items())
        assert spent == pytest.approx(fit.penalty_value + fit.budget_values.sum(), rel=1e-6)
    assert_matches_declaration(path[2], X, y)
    assert "cone" not in path.routes[2]
    assert cr.verify_equivalence(model, X, y).holds
    assert cr.Regressor(model, cv=3, lams=[1.0, 0.1]).fit(X, y).fit_.parts.keys() == model.penalty.penalties.keys()


@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_low_rank_plus_sparse_against_the_problem_written_by_hand(solver):
    low, sparse, centred = cp.Variable((P, 5)), cp.Variable((P, 5)), X - X.mean(0)
    loss = cp.sum_squares(MANY - MANY.mean(0) - centred @ (low + sparse)) / (2 * len(X))
    solve_tightly(cp.Problem(cp.Minimize(loss + 0.3 * (cp.normNuc(low) + 0.45 * cp.sum(cp.abs(sparse))))))
    fit = ROBUST.fit(X, MANY, solver=solver)
    np.testing.assert_allclose([fit.parts["low"], fit.parts["sparse"]], [low.value, sparse.value], atol=1e-4)
    assert 0 < fit.rank == np.linalg.matrix_rank(low.value, 1e-5) < 5


def test_a_low_rank_fit_reports_its_rank_and_its_path_draws_singular_values():
    path = cr.Model(cr.SquaredLoss(), cr.Nuclear()).path(X, MANY, n_lams=8)
    np.testing.assert_allclose(path.singular_values, np.linalg.svd(path.coefs, compute_uv=False), atol=1e-9)
    assert [fit.rank for fit in path] == np.linalg.matrix_rank(path.coefs, 1e-7).tolist()
    assert ("rank", f"{path[2].rank} of 5") in path[2].summary().facts
    ax = cr.plot.path(path, ax=Figure().subplots())
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines[-5:]], path.singular_values.T)
    assert (ax.get_ylabel(), cr.lasso(0.1).fit(X, MANY).rank) == ("singular value", None)


def test_parts_on_some_columns_beside_other_terms_and_constraints():
    penalty = LAVA.penalty.on([4, 0, 1]) + cr.Fixed(0.1 * cr.LatentGroupL2([[0, 1, 2], [2, 3, 4, 5]]))
    fit = LAVA.replace(penalty=penalty, constraints=[cr.Bounds(upper=1)]).fit(X, Y)
    assert_matches_declaration(fit, X, Y)
    np.testing.assert_allclose(sum(fit.parts.values()), fit.coef * [1, 1, 0, 0, 1, 0], atol=1e-9)


def test_a_grid_search_reaches_each_part():
    changed = cr.Regressor(LAVA).set_params(model__penalty__penalties__dense__strength=5.0)
    assert repr(changed.model.penalty) == "Split(sparse=L1(), dense=5 * L2Squared())"


@pytest.mark.parametrize("solver", ["auto", "conic"])
@pytest.mark.parametrize("reads_data", [False, True])
def test_named_variables_of_penalties_and_constraints(solver, reads_data):
    def around(b, data=None if reads_data else False):
        centre = cp.Variable(name="centre")
        return cp.sum_squares(b - centre) + (0 * cp.sum(data.prediction) if reads_data else 0)

    def doubled(b):
        return [cp.Variable((2, 3), name="twice") == cp.reshape(2 * b, (2, 3), order="C")]

    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(around), lam=0.1, constraints=[cr.CustomConstraint(doubled)])
    fit = model.fit(X, Y, solver=solver)
    assert fit.variables["centre"] == pytest.approx(fit.coef.mean())
    np.testing.assert_allclose(fit.variables["twice"].ravel(), 2 * fit.coef, atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.Split(a=cr.L1()), "two or more"),
        (lambda: cr.Split(a=cr.L1(), b=cp.norm1), "must be a penalty"),
        (lambda: cr.Split(a=cr.L1(), b=cr.Fixed(cr.L2())), "as a whole"),
        (lambda: LAVA.replace(penalty=LAVA.penalty + LAVA.penalty).fit(X, Y).parts, "named 'sparse'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()
