"""Dask collections and memory maps give the fit of the same rows in memory, in the promised number of passes."""

import subprocess
import sys
import tracemalloc
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.data.dataset import prepare
from cvxreg.data.streaming import chunks
from tests.chunked_support import NAMES, UNEVEN, N, assert_same, counted, extras, frame_of, lazy, lazy_frame
from tests.support import LOSSES, P, assert_matches_declaration, make_data, unread_log_cosh

SMOOTH = ["squared", "sqrt", "logistic", "multinomial", "poisson", "huber", "expectile", "custom smooth"]


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Saves an array and maps it, to be read in chunks of 100 rows of `P` columns."""
    monkeypatch.setattr(chunks, "MAPPED_ENTRIES", 100 * P)

    def save(values, name="X"):
        np.save(tmp_path / f"{name}.npy", values)
        return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

    return save


@pytest.mark.parametrize("name", [*SMOOTH, "quantile", "quantiles", "hinge"])
@pytest.mark.parametrize("plain", [True, False])
def test_each_loss_matches_its_declaration(name, plain):
    X, y = make_data(LOSSES[name], N)
    weight, offset = extras()
    model = cr.Model(LOSSES[name], cr.L1(), lam=0.02, standardize=not plain)
    given = {} if plain else {"sample_weight": weight, "offset": offset}
    mixed = {} if plain else {"sample_weight": lazy(weight, (399, 1)), "offset": offset}
    fit = model.fit(lazy(X), lazy(y, (70, 0, 30, 300)), **mixed)
    assert_matches_declaration(fit, X, y, **given)
    assert fit.context.n_rows == (N if plain else np.count_nonzero(weight))


@pytest.mark.parametrize(
    "model",
    [
        cr.lasso(t=1.0),
        cr.Model(cr.SquaredLoss()),
        cr.Model(cr.SquaredLoss(), cr.L1(), lam=0.1, intercept=False),
        cr.Model(cr.SquaredLoss(), cr.TotalVariation(), lam=0.1, constraints=[cr.Bounds(lower=0)]),
        cr.Model(cr.LogisticLoss()),
        cr.Model(cr.LogisticLoss(), constraints=[cr.L2() <= 0.5], intercept=False),
    ],
    ids=repr,
)
def test_other_forms_of_model(model):
    X, y = make_data(model.loss, N)
    fit, expected = model.fit(lazy(X), y), model.fit(X, y)
    assert_same(fit, expected, 1e-6)
    assert fit.rank == expected.rank


@pytest.mark.parametrize("name", ["squared", "logistic"])
def test_path(name):
    X, y = make_data(LOSSES[name], N)
    model = cr.Model(LOSSES[name], cr.L1())
    path, expected = model.path(lazy(X), lazy(y), n_lams=8), model.path(X, y, n_lams=8)
    np.testing.assert_allclose(path.lams, expected.lams, rtol=1e-8)
    np.testing.assert_allclose(path.coefs, expected.coefs, atol=1e-6)


LAYOUTS = {
    "columns split": lambda X, y: (da.from_array(X, chunks=(130, 4)), lazy(y[:, None])),
    "one chunk": lambda X, y: (lazy(X, N), lazy(y)),
    "many chunks": lambda X, y: (lazy(X, 3), y.tolist()),
    "sparse chunks": lambda X, y: (lazy(X).map_blocks(sp.csr_array), y),
    "unknown sizes": lambda X, y: (lazy(X)[lazy(np.ones(N, bool))], lazy(y)[lazy(np.ones(N, bool))]),
    "unknown columns": lambda X, y: (lazy(X)[:, da.ones(P, dtype=bool)], y),
    "frames": lambda X, y: (lazy_frame(frame_of(X)), lazy_frame(pd.Series(y))),
    "frames cut elsewhere": lambda X, y: (lazy_frame(frame_of(X)), lazy_frame(pd.Series(y), UNEVEN[::-1])),
    "frame and fewer chunks": lambda X, y: (lazy_frame(frame_of(X)), lazy_frame(pd.DataFrame(y), (100, 300))),
    "frame and array": lambda X, y: (lazy_frame(frame_of(X)), lazy(y, 64)),
    "frame and pandas": lambda X, y: (lazy_frame(frame_of(X).convert_dtypes()), pd.Series(y)),
    "array and series": lambda X, y: (lazy(X), lazy_frame(pd.Series(y), (399, 1))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_chunks(layout):
    X, y = make_data(n=N)
    assert_same(cr.lasso(0.1).fit(*LAYOUTS[layout](X, y), sample_weight=2.0), cr.lasso(0.1).fit(X, y), 1e-10)


def test_parquet_with_a_filter_and_named_columns(tmp_path):
    X, y = make_data(n=N)
    frame = frame_of(X, y=y, label=np.where(y > 2, "up", "down"), w=extras()[0], place=np.arange(N))
    dd.from_pandas(frame, npartitions=5).to_parquet(tmp_path)
    stored, frame = (each[each["place"] >= 100] for each in (dd.read_parquet(tmp_path), frame))
    model = cr.Model(cr.LogisticLoss(), cr.GroupL2([["a", "b"], ["c", "d"], ["e", "f"]]), lam=0.03)
    fit = model.fit(stored[NAMES], stored["label"], sample_weight=stored["w"])
    assert_same(fit, model.fit(frame[NAMES], frame["label"], sample_weight=frame["w"]))
    assert (fit.feature_names, fit.classes.tolist()) == (tuple(NAMES), ["down", "up"])
    np.testing.assert_allclose(fit.predict(stored).compute(), fit.predict(frame))


def test_columns_that_are_not_used_are_not_read():
    frame, asked = frame_of(make_data(n=N)[0], y=1.0, notes="long"), set()

    def read(start, columns=None):
        asked.update(columns or frame.columns)
        return frame.iloc[start : start + 100][columns or frame.columns]

    stored = dd.from_map(read, range(0, N, 100), meta=frame.iloc[:0])
    cr.lasso(0.1).fit(stored[NAMES], stored["y"])
    assert asked == {*NAMES, "y"}


def test_a_join_keeps_each_row_with_its_response():
    """Dask joins once for each selection of columns if it may, and on several threads their rows' orders differ."""
    X, y = make_data(n=N)
    left = dd.from_pandas(frame_of(X, flag=X[:, 0] > 0, key=np.arange(N)), npartitions=4)
    right = dd.from_pandas(pd.DataFrame({"y": y[::-1], "key": np.arange(N)[::-1]}), npartitions=5)
    joined = left.merge(right, on="key")
    with dask.config.set(scheduler="threads"):
        fit = cr.lasso(0.01).fit(joined[[*NAMES, "flag"]], joined["y"])
    assert_same(fit, cr.lasso(0.01).fit(frame_of(X, flag=X[:, 0] > 0), y))


def test_chunks_that_lack_a_class():
    X, y = make_data(cr.MultinomialLoss(), N)
    X, labels = X[np.argsort(y)], np.array(["ant", "bee", "cicada"])[np.sort(y)]
    labels[0], weight = "unweighted", extras()[0]
    model = cr.Model(cr.MultinomialLoss(), cr.RowL2(), lam=0.02)
    fit = model.fit(lazy(X), lazy(labels), sample_weight=weight)
    assert fit.classes.tolist() == ["ant", "bee", "cicada"]
    assert_same(fit, model.fit(X, labels, sample_weight=weight))


def test_the_merge_keeps_the_digits_of_far_constant_and_collinear_columns():
    X, y = make_data(n=N)
    X[:, 3], X[:, 4], X[:, 5] = 1.7e9 + np.arange(N), 14.62, X[:, 0] + 1e-6 * X[:, 5]
    fit = cr.Model(cr.SquaredLoss()).fit(lazy(X), lazy(y))
    varying = np.delete(X, 4, axis=1)
    expected = np.linalg.lstsq((varying - varying.mean(0)) / varying.std(0), y - y.mean())[0] / varying.std(0)
    np.testing.assert_allclose(np.delete(fit.coef, 4), expected, rtol=1e-6)
    assert (fit.coef[4], fit.rank) == (0, P)


def test_blocks_know_their_rows():
    X, y = make_data(n=N)
    weight = extras()[0]
    rows = prepare(cr.SquaredLoss(), lazy_frame(frame_of(X)), lazy_frame(pd.Series(y)), lazy(weight)).rows
    places = rows.transform(lambda block: block.weighted_only()).map(lambda block: block.index)
    assert len(places) == 2
    np.testing.assert_array_equal(np.concatenate(places), np.flatnonzero(weight))


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("call", ["fit", "path"])
def test_squared_loss_reads_the_data_once(call, as_frame):
    table, passes = counted(np.column_stack([*make_data(n=N), *extras()]))
    if as_frame:
        table = dd.from_dask_array(table, columns=[*NAMES, "y", "w", "o"])
    X, y, weight, offset = (table[k] for k in (NAMES, "y", "w", "o")) if as_frame else (table[:, :P], *table.T[P:])
    getattr(cr.lasso(0.1).replace(standardize=True), call)(X, y, sample_weight=weight, offset=offset)
    assert passes() == 1


def test_a_smooth_loss_takes_a_few_passes():
    X, y = make_data(cr.LogisticLoss(), N)
    X, passes = counted(X)
    cr.Model(cr.LogisticLoss(), cr.L1(), lam=0.01).fit(X, y)
    assert passes() <= 10


@pytest.mark.parametrize("name", ["squared", "poisson", "multinomial"])
def test_predictions_are_lazy(name):
    X, y = make_data(LOSSES[name], N)
    offset = extras()[1]
    path = cr.Model(LOSSES[name], cr.L1()).path(X, y, offset=offset, n_lams=3)
    for result in (path, path[2]):
        source, passes = counted(X)
        predicted = result.predict(source, offset=lazy(offset, 90))
        assert isinstance(predicted, da.Array)
        assert passes() == 0
        expected = result.predict(X, offset=offset)
        assert predicted.shape == expected.shape
        np.testing.assert_allclose(predicted.compute(), expected)
        from_frame = result.predict(lazy_frame(frame_of(X)), offset=lazy_frame(pd.Series(offset), UNEVEN[::-1]))
        np.testing.assert_allclose(from_frame.compute(), expected)


def test_a_formula_predicts_on_a_lazy_frame():
    X, y = make_data(n=N)
    frame = frame_of(X, y=y, group=np.repeat(["p", "q"], N // 2))
    fit = cr.lasso(0.01).fit("y ~ a * b + group", data=frame, offset="c")
    np.testing.assert_allclose(fit.predict(lazy_frame(frame)).compute(), fit.predict(frame))


def test_bad_input_to_predict():
    X, y = make_data(n=N)
    fit = cr.lasso(0.1).fit(frame_of(X), y)
    with pytest.raises(cr.InputError, match="X has 5 columns"):
        fit.predict(lazy(X[:, :5]))
    with pytest.raises(cr.InputError, match="lacks the columns"):
        fit.predict(lazy_frame(frame_of(X))[NAMES[1:]])
    X[321, 4] = np.nan
    with pytest.raises(cr.InputError, match="column 'e', first at row 321"):
        fit.predict(lazy(X)).compute()


@pytest.mark.parametrize("kind", ["array", "frame", "map"])
@pytest.mark.parametrize(
    ("argument", "place", "value", "message"),
    [
        ("X", (321, 4), np.nan, r"X holds a missing value \(NaN\) in column 4, first at row 321\."),
        ("X", (160, 2), np.inf, r"X holds an infinite value in column 2, first at row 160\."),
        ("y", [160, 390], np.nan, r"y holds a missing value \(NaN\) at row 160\."),
        ("y", 399, -1, "y is negative at row 399 "),
        ("sample_weight", 200, -2, "sample_weight is negative at row 200 "),
        ("sample_weight", slice(None), 0, "sample_weight is zero"),
        ("offset", 151, np.inf, r"offset holds an infinite value at row 151\."),
    ],
)
def test_a_bad_value_is_placed_in_the_whole_data(kind, argument, place, value, message, mapped):
    given = dict(zip(["X", "y", "sample_weight", "offset"], [*make_data(cr.PoissonLoss(), N), *extras()], strict=True))
    given[argument][place] = value
    if kind == "map":
        given["X"] = mapped(given["X"])
    else:
        given = {name: lazy(v) if kind == "array" else lazy_frame(pd.DataFrame(v)) for name, v in given.items()}
    with pytest.raises(cr.InputError, match=message):
        cr.Model(cr.PoissonLoss(), cr.L1()).fit(**given)


BAD = {
    "y has 399 rows, but X has 400": lambda X, y: (lazy(X), y[1:]),
    "y has 398 rows, but X has 400": lambda X, y: (lazy_frame(frame_of(X)), lazy_frame(pd.Series(y[2:]))),
    "y is missing": lambda X, y: (lazy(X), None),
    "X has no rows": lambda X, y: (lazy(X)[:0], y[:0]),
    "X has shape": lambda X, y: (lazy(X[:, :, None]), y),
    "Column 'town' of X holds String": lambda X, y: (lazy_frame(frame_of(X, town="Ely")), y),
    "index of y differs": lambda X, y: (lazy_frame(frame_of(X)), pd.Series(y)[::-1]),
    "only one class": lambda X, y: (lazy(X), 0 * y),
    "y has 3 classes": lambda X, y: (lazy(X), y + (np.arange(N) > 300)),
    "lazy Delayed": lambda X, y: (dask.delayed(X), y),
    "declared sizes": lambda X, y: (lazy(X).map_blocks(lambda block: block[1:]), y),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(cr.InputError, match=message):
        cr.Model(cr.LogisticLoss(), cr.L1()).fit(*BAD[message](*make_data(cr.LogisticLoss(), N)))


def test_what_would_collect_the_rows_is_refused():
    X, y = make_data(cr.LogisticLoss(), N)
    for call in (
        cr.lasso(0.1).to_cvxpy,
        cr.Model(cr.CustomLoss(unread_log_cosh), cr.L1()).fit,
        partial(cr.Model(cr.LogisticLoss(), cr.L1()).fit, solver="CLARABEL"),
        partial(cr.Model(cr.LogisticLoss()).fit, solver="CLARABEL"),
    ):
        with pytest.raises(cr.InputError, match=r"needs all rows in memory.*X\.compute\(\)"):
            call(lazy(X), y)
    assert_same(cr.lasso(0.01).fit(lazy(X), y, solver="CLARABEL"), cr.lasso(0.01).fit(X, y), 1e-6)


def test_contradictory_constraints_are_named():
    X, y = make_data(cr.LogisticLoss(), N)
    with pytest.raises(cr.InfeasibleError):
        cr.Model(cr.LogisticLoss(), constraints=[cr.Bounds(lower=1), cr.L1() <= 1]).fit(lazy(X), y)


@pytest.mark.parametrize("name", ["squared", "logistic", "quantile"])
def test_cross_validation_and_the_equivalence_check(name):
    X, y = make_data(LOSSES[name], N)
    model, options = cr.Model(LOSSES[name], cr.L1(), lam=0.02), {"cv": 3, "lams": [0.1, 0.01]}
    source, passes = counted(X, (150, 0, 250))
    report = cr.verify_equivalence(model, source, y)
    assert report.holds
    assert report.t == pytest.approx(cr.verify_equivalence(model, X, y).t, rel=1e-6)
    search = cr.cross_validate(model, source, y, **options)
    np.testing.assert_allclose(search.mean, cr.cross_validate(model, X, y, **options).mean, rtol=1e-6)
    assert name != "squared" or passes() <= 3


def test_separation_is_named():
    X, _ = make_data(n=N)
    with pytest.raises(cr.UnboundedError, match="separat"):
        cr.Model(cr.LogisticLoss()).fit(lazy(X), X[:, 0] > 0)


@pytest.mark.parametrize("name", ["squared", "logistic", "quantile"])
def test_a_memory_map_matches(name, mapped):
    X, y = make_data(LOSSES[name], N)
    X, (weight, offset) = np.asfortranarray(X, np.float32), extras()
    model = cr.Model(LOSSES[name], cr.L1(), lam=0.02)
    fit = model.fit(mapped(X), mapped(y, "y"), sample_weight=pd.Series(weight), offset=offset)
    assert_same(fit, model.fit(X, y, sample_weight=weight, offset=offset))
    np.testing.assert_allclose(fit.predict(mapped(X), offset=offset), fit.predict(X, offset=offset))


def test_a_memory_map_serves_what_needs_all_rows_at_once(mapped):
    X, y = make_data(n=N)
    X, weight, lasso = X.astype(np.float32), extras()[0], cr.lasso(0.05)
    M = mapped(X)
    assert_same(lasso.fit(M, y, sample_weight=weight, solver="conic"), lasso.fit(X, y, sample_weight=weight))
    smooth = cr.Additive(cr.SquaredLoss(), cr.Spline(knots=3))
    for result in (
        lambda rows: lasso.fit(rows, y, solver="CLARABEL").coef,
        lambda rows: cr.bootstrap(lasso, rows, y, n_resamples=2).replicates,
        lambda rows: cr.cross_validate(smooth, rows, y, cv=2, lams=[1]).scores,
    ):
        np.testing.assert_allclose(result(M), result(X), atol=1e-7)


@pytest.mark.parametrize("name", ["squared", "logistic"])
def test_a_memory_map_is_not_copied(name, tmp_path):
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(200_000, 50))
    rng = np.random.default_rng(0)
    rng.standard_normal(dtype=np.float32, out=X)
    y, model = X[:, 0] + rng.logistic(size=len(X)) > 0, cr.Model(LOSSES[name], cr.L1(), lam=0.01)
    model.fit(X[:1000], y[:1000])  # loads the compiled solver
    tracemalloc.start()
    try:
        model.fit(X, y).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_dask_is_not_imported_without_use_and_needs_no_client(tmp_path):
    script = """
import sys, numpy as np, cvxreg as cr
X = np.memmap("X", float, "w+", shape=(300_000, 4))
X[:] = np.random.default_rng(0).normal(size=X.shape)
for rows in (X, np.array(X[:50])):
    cr.ridge(0.1).fit(rows, rows[:, 0]).predict(rows)
cr.cross_validate(cr.ridge(0.1), rows, rows[:, 0], cv=3)
assert not {"dask", "distributed"} & set(sys.modules)

import dask.array as da
cr.ridge(0.1).fit(da.from_array(rows, chunks=20), rows[:, 0])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
