"""Awkward but valid input gives the clean answer, for every kind of loss and penalty."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import cvxreg as cr
from tests.support import GROUPS, LOSSES, PENALTIES, assert_matches_declaration, make_data

quick = settings(derandomize=True, deadline=None, database=None, max_examples=20)
seeds = st.integers(0, 10**6)
powers = st.integers(-8, 8).map(lambda power: 10.0**power)
losses = st.sampled_from(list(LOSSES.values()))
penalties = st.sampled_from(list(PENALTIES.values()))
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=list(LOSSES))
SOLVERS = ["auto", "CLARABEL", "OSQP", "SCS"]
NAMES = list("abcdef")
X, Y = make_data()


def assert_same(actual, expected, tol=1e-5):
    """Equal to a share of the largest entry, with the same zeros."""
    assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())
    assert_array_equal(actual == 0, expected == 0)


def strictly_convex(loss, penalty, **options):
    """A small ridge term makes the coefficients unique under any loss."""
    return cr.Model(loss, penalty + 0.1 * cr.L2Squared(), lam=0.05, **options)


@quick
@given(losses, st.sampled_from([cr.L1(), cr.GroupL2(GROUPS), PENALTIES["fused"], PENALTIES["custom"]]), powers, seeds)
def test_units_of_x(loss, penalty, unit, seed):
    X, y = make_data(loss, seed=seed)
    fit, expected = (
        cr.Model(loss, penalty + 0.1 * c * cr.L2Squared(), lam=0.05 * c).fit(X * c, y) for c in (unit, 1.0)
    )
    assert_same(fit.coef * unit, expected.coef)


@quick
@given(st.sampled_from([("squared", 1), ("expectile", 1), ("quantile", 0), ("sqrt", 0)]), powers, powers, seeds)
def test_units_of_y_in_both_forms(kind, x_unit, y_unit, seed):
    (X, y), loss, degree = make_data(seed=seed, n=61), LOSSES[kind[0]], kind[1]
    expected = cr.lasso(0.08, loss=loss).fit(X, y).coef
    penalized = cr.lasso(0.08 * x_unit * y_unit**degree, loss=loss)
    constrained = cr.lasso(t=np.abs(expected).sum() * y_unit / x_unit, loss=loss)
    assert_same(penalized.fit(X * x_unit, y * y_unit).coef * x_unit / y_unit, expected)
    assert_allclose(constrained.fit(X * x_unit, y * y_unit).coef * x_unit / y_unit, expected, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-8, 1e8), (1e8, 1e-8), (1e-8, 1e-8), (1e8, 1e8)])
def test_units_under_each_solver(solver, x_unit, y_unit):
    fit = cr.lasso(0.2 * x_unit * y_unit).fit(X * x_unit, Y * y_unit, solver=solver)
    assert_same(fit.coef * x_unit / y_unit, Lasso(0.2, tol=1e-12).fit(X, Y).coef_)


@quick
@given(losses, penalties, st.lists(powers, min_size=6, max_size=6), seeds)
def test_mixed_units_under_standardize(loss, penalty, units, seed):
    (X, y), model = make_data(loss, seed=seed), strictly_convex(loss, penalty, standardize=True)
    assert_same((model.fit(X * units, y).coef.T * units).T, model.fit(X, y).coef)


@quick
@given(losses, st.lists(powers, min_size=6, max_size=6), seeds)
def test_mixed_units_under_weights(loss, units, seed):
    X, y = make_data(loss, seed=seed)
    model = cr.Model(loss, cr.L1(units) + 0.1 * cr.L2Squared(np.square(units)), lam=0.05)
    assert_same((model.fit(X * units, y).coef.T * units).T, strictly_convex(loss, cr.L1()).fit(X, y).coef)


@each_loss
@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_a_timestamp_column(loss, hold):
    (X, y), model = make_data(loss), strictly_convex(loss, cr.L1())
    X[:, 0] = np.round(X[:, 0] * 3600)
    assert_same(model.fit(hold(X + [1.7e9, 0, 0, 0, 0, 0]), y).coef, model.fit(X, y).coef)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("size", [1, 1e-9])
def test_idle_columns_are_exactly_zero(solver, size):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 10))
    y = X[:, :3] @ [3, -2, 1] + 0.3 * rng.standard_normal(50)
    assert np.flatnonzero(cr.lasso(0.2 * size).fit(X, size * y, solver=solver).coef).tolist() == [0, 1, 2]


@each_loss
def test_y_weights_and_offset_as_columns(loss):
    (X, y), model = make_data(loss), strictly_convex(loss, cr.L1())
    weight, offset = 1.0 + np.arange(60) % 3, np.sin(np.arange(60))
    fit = model.fit(X, y[:, None], sample_weight=pd.DataFrame(weight), offset=offset[:, None])
    assert_array_equal(fit.coef, model.fit(X, y, sample_weight=weight, offset=offset).coef)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("loss", [cr.LogisticLoss(), cr.MultinomialLoss()], ids=repr)
@pytest.mark.parametrize("penalty", [None, cr.L1([0, 1, 1, 1, 1, 1]), cr.L2Squared().on([1, 2])], ids=repr)
def test_separation_is_named(solver, loss, penalty):
    with pytest.raises(cr.UnboundedError, match="(?i)separat.*penal"):
        cr.Model(loss, penalty, lam=0.1).fit(X, X[:, 0] > np.median(X[:, 0]), solver=solver)


@quick
@given(losses, penalties, st.booleans(), seeds)
def test_integer_weights_repeat_and_drop_rows(loss, penalty, standardize, seed):
    (X, y), model = make_data(loss, seed=seed), strictly_convex(loss, penalty, standardize=standardize)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    X[counts == 0] *= 1e6
    assert_same(model.fit(X, y, sample_weight=counts).coef, model.fit(X.repeat(counts, 0), y.repeat(counts)).coef)


@each_loss
def test_integer_weights_give_the_grid_of_repeated_rows(loss):
    (X, y), counts, model = make_data(loss), np.arange(60) % 4, cr.lasso(loss=loss, standardize=True)
    weighted = model.path(X, y, sample_weight=counts, n_lams=3, min_ratio=0.1)
    repeated = model.path(X.repeat(counts, 0), y.repeat(counts), n_lams=3, min_ratio=0.1)
    assert_allclose(weighted.lams, repeated.lams, rtol=1e-6)
    assert_allclose(weighted.objectives, repeated.objectives, rtol=1e-6)


FORMATS = [
    getattr(sp, f"{name}_{kind}") for name in ("csr", "csc", "coo", "lil", "dok", "bsr") for kind in ("array", "matrix")
]


@settings(quick, max_examples=30)
@given(losses, penalties, st.sampled_from(FORMATS), st.booleans(), st.booleans(), st.booleans(), seeds)
def test_sparse_x_gives_the_dense_answer(loss, penalty, sparse, intercept, standardize, weighted, seed):
    X, y = make_data(loss, seed=seed)
    X[np.abs(X) < 0.9] = 0
    model = strictly_convex(loss, penalty, intercept=intercept, standardize=standardize)
    weight = np.arange(60) % 3 if weighted else None
    fit, expected = (model.fit(each, y, sample_weight=weight) for each in (sparse(X), X))
    assert_same(fit.coef, expected.coef)
    assert_allclose(fit.predict(sparse(X)), fit.predict(X), atol=1e-10)


@pytest.mark.parametrize("loss", [cr.SquaredLoss(), cr.LogisticLoss()], ids=repr)
def test_sparse_x_is_not_made_dense(loss):
    rng, model = np.random.default_rng(0), cr.lasso(0.02, loss=loss, standardize=True)
    X = sp.random_array((6000, 6000), density=1e-3, format="csr", rng=rng)
    y = X @ rng.standard_normal(6000) > 0
    model.fit(X[:600], y[:600])
    tracemalloc.start()
    fit = model.fit(X, y, sample_weight=rng.uniform(1, 2, 6000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.coef.any() and peak < 8 * 6000**2 / 10


@each_loss
@pytest.mark.parametrize(("penalty", "standardize"), [(None, False), (cr.L1(), True), (cr.L2Squared(), True)], ids=repr)
def test_a_constant_column_has_slope_zero_and_a_tiny_one_does_not(loss, penalty, standardize):
    (X, y), model = make_data(loss), cr.Model(loss, penalty, lam=0.02, standardize=standardize)
    weight = np.random.default_rng(0).uniform(0.5, 2, 60)
    fit = model.fit(np.column_stack([X * [1e-12, 1, 1, 1, 1, 1], np.full(60, 14.62)]), y, sample_weight=weight)
    assert not fit.coef[-1].any() and fit.coef[0].any()
    assert fit.objective == pytest.approx(model.fit(X, y, sample_weight=weight).objective, rel=1e-7)


WEEKDAYS = np.eye(7)[np.arange(140) % 7]


@each_loss
@pytest.mark.parametrize(("extra", "rank"), [(lambda X: WEEKDAYS, 13), (lambda X: X[:, :2], 7)], ids=["days", "twice"])
def test_dependent_columns_give_a_minimiser_and_the_rank(loss, extra, rank):
    X, y = make_data(loss, n=140)
    X = np.column_stack([X, extra(X)])
    fit = cr.Model(loss).fit(X, y)
    assert fit.rank == rank
    assert fit.objective == pytest.approx(cr.Model(loss).fit(X[:, : rank - 1], y).objective, rel=1e-7)


@pytest.mark.parametrize("name", ["squared", "quantile", "huber", "expectile", "sqrt"])
def test_more_columns_than_rows_interpolate(name):
    X, y = make_data(n=12, p=30)
    fit = cr.Model(LOSSES[name]).fit(X, y)
    assert fit.rank == 12
    assert_allclose(fit.predict(X), y, atol=1e-6)


@each_loss
def test_the_ends_of_lambda_and_of_t(loss):
    X, y = make_data(loss, n=61)
    free, null = cr.Model(loss).fit(X, y), cr.Model(loss).fit(np.zeros(61), y)
    top, slack = cr.lasso(loss=loss).lambda_max(X, y), cr.lasso(t=1e3, loss=loss).fit(X, y)
    for fit in (cr.lasso(0, loss=loss).fit(X, y), slack):
        assert fit.objective == pytest.approx(free.objective, rel=1e-7)
    assert slack.multipliers[0] == 0
    for model in (cr.lasso(1.001 * top, loss=loss), cr.lasso(1e9 * top, loss=loss), cr.lasso(t=0, loss=loss)):
        fit = model.fit(X, y)
        assert not fit.coef.any()
        assert fit.objective == pytest.approx(null.objective, rel=1e-8)
    assert cr.lasso(0.99 * top, loss=loss).fit(X, y).coef.any()


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_null_model_has_the_exact_intercept(solver):
    for model in (cr.lasso(cr.lasso().lambda_max(X, Y)), cr.lasso(t=0)):
        fit = model.fit(X, Y, solver=solver)
        assert not fit.coef.any() and fit.intercept == pytest.approx(Y.mean(), rel=1e-12)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_one_zero_weight_in_a_group_frees_only_that_feature(solver):
    penalty = cr.L1([0, 1, 1, 1, 1, 1]) + 0.01 * cr.GroupL2([[0, 1, 2], [3, 4, 5]])
    fit = cr.Model(cr.SquaredLoss(), penalty, lam=2).fit(X, Y, solver=solver)
    assert np.flatnonzero(fit.coef).tolist() == [0]
    assert_matches_declaration(fit, X, Y)


def test_poisson_predicts_the_mean():
    X, y = make_data(cr.PoissonLoss())
    fit = cr.lasso(0.05, loss=cr.PoissonLoss()).fit(X, y)
    assert_allclose(fit.predict(X), np.exp(fit.intercept + X @ fit.coef))
    assert fit.predict(X).mean() == pytest.approx(y.mean())


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


WHOLE = np.round(40 * X).clip(-127, 127)
HOLDERS = {
    "list": lambda a: a.tolist(),
    "int8": lambda a: a.astype(np.int8),
    "float32": lambda a: a.astype(np.float32),
    "big-endian": lambda a: a.astype(">f8"),
    "objects": lambda a: a.astype(object),
    "read-only": read_only,
    "strided": lambda a: a.repeat(2, 0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "masked": np.ma.array,
    "pandas": pd.DataFrame,
    "nullable": lambda a: pd.DataFrame(a).convert_dtypes(),
    "pandas objects": lambda a: pd.DataFrame(a).astype(object),
    "pandas sparse": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0.0)),
    "pandas sparse with NaN fill": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float)),
    "polars": lambda a: pl.DataFrame(a),
    "polars decimal": lambda a: pl.DataFrame(a).cast(pl.Decimal(10, 2)),
    "sparse int8": lambda a: sp.csr_array(a.reshape(60, -1).astype(np.int8)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=list(HOLDERS))
def test_any_container_gives_the_same_fit(hold):
    y, weight, model = np.round(10 * Y), 1.0 + np.arange(60) % 3, cr.lasso(20)
    fit, expected = (model.fit(f(WHOLE), f(y), sample_weight=f(weight)) for f in (hold, np.asarray))
    assert_same(fit.coef, expected.coef, 1e-10)
    assert_allclose(fit.predict(hold(WHOLE)), expected.predict(WHOLE))


@pytest.mark.parametrize("hold", [np.asarray, pl.DataFrame, lambda a: pd.DataFrame(a, dtype="boolean"), sp.csc_array])
def test_boolean_columns_count_as_numbers(hold):
    assert_same(cr.lasso(0.05).fit(hold(X > 0), Y).coef, cr.lasso(0.05).fit(1.0 * (X > 0), Y).coef, 1e-10)


@pytest.mark.parametrize("hold", [np.asarray, list, pd.Series, pl.Series, sp.coo_array])
def test_a_vector_is_one_column(hold):
    fit = cr.ols().fit(hold(X[:, 0]), Y)
    assert_allclose([*fit.coef, fit.intercept], np.polyfit(X[:, 0], Y, 1))
    assert fit.predict(hold(X[:5, 0])).shape == (5,)


@pytest.mark.parametrize("loss", [cr.LogisticLoss(), cr.HingeLoss(), cr.MultinomialLoss()], ids=repr)
@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1]], ids=str)
def test_any_class_labels(loss, labels):
    model, codes = cr.ridge(0.1, loss=loss), (Y > 2).astype(int)
    y, expected = [labels[code] for code in codes], model.fit(X, codes).coef
    for held in (y, pd.Categorical(y), pd.Series(y).convert_dtypes(), pd.Series(y, dtype=object), pl.Series(y)):
        fit = model.fit(X, held)
        assert fit.classes.tolist() == labels
        assert_array_equal(fit.coef, expected)


@each_loss
@pytest.mark.parametrize("hold", [np.asfortranarray, np.ascontiguousarray, sp.csc_array])
def test_the_callers_arrays_are_left_alone_and_nothing_prints(loss, hold, capfd):
    X, y = make_data(loss)
    X, weight, offset, strengths = hold(X + 1e4), 1.0 + np.arange(60) % 3, np.sin(np.arange(60)), np.ones(6)
    arrays = [X.data if sp.issparse(X) else X, y, weight, offset, strengths]
    before = [each.copy() for each in arrays]
    model = cr.Model(loss, cr.L1(strengths), standardize=True)
    model.path(X, y, lams=[0.1, 0.05], sample_weight=weight, offset=offset).predict(X, offset)
    assert all(each.flags.writeable and np.array_equal(each, old) for each, old in zip(arrays, before, strict=True))
    assert capfd.readouterr().out == ""


def test_duplicate_sparse_entries_add_up_without_changing_the_matrix():
    halves = sp.csc_array((X.T.repeat(2) / 2, np.tile(np.arange(60).repeat(2), 6), np.arange(7) * 120))
    assert_same(cr.lasso(0.1, standardize=True).fit(halves, Y).coef, cr.lasso(0.1, standardize=True).fit(X, Y).coef)
    assert halves.nnz == 720


@pytest.mark.parametrize("hold", [lambda columns: pd.DataFrame(columns), pl.DataFrame], ids=["pandas", "polars"])
def test_predict_matches_columns_by_name(hold):
    columns = dict(zip(NAMES, X.T, strict=True))
    shuffled = hold({"note": ["text"] * 60, **dict(reversed(columns.items()))})
    for fitted in (cr.lasso(0.1).fit(pd.DataFrame(columns), Y), cr.lasso().path(hold(columns), Y, n_lams=3)):
        assert_allclose(fitted.predict(shuffled), fitted.predict(X))


@pytest.mark.parametrize("names", [NAMES, list(range(6))])
def test_a_series_of_weights_or_a_mask_is_matched_by_name(names):
    frame, last = pd.DataFrame(X, columns=names), pd.Series([True] + [False] * 5, names[::-1])
    for penalty in (cr.L1(1.0 * last), cr.L1().on(last)):
        assert np.flatnonzero(cr.Model(cr.SquaredLoss(), penalty, lam=99).fit(frame, Y).coef == 0) == [5]
