"""A formula's columns: against formulaic's own, for new rows of other types, at awkward knots, and in folds."""

import datetime
import itertools

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import cvxreg as cr
from cvxreg.data.dataset import prepare
from cvxreg.data.formula import factors, products

rng = np.random.default_rng(0)
N = 90
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(1, 9, N),
        "z": rng.normal(size=N),
        "a": rng.choice(["p", "q", "r"], N),
        "b": pd.Categorical(rng.choice(["u", "v"], N), ["v", "u"]),
        "k": rng.integers(0, 4, N),
        "on": rng.random(N) < 0.5,
        "a b": rng.normal(size=N),
    }
).assign(y=lambda f: np.sin(f.x) + f.z + (f.a == "q") + rng.normal(0, 0.3, N))
DAYS = [datetime.date(2020, 1, 1) + datetime.timedelta(k % 3) for k in range(N)]


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


def assert_is_formulaics(terms):
    want = formulaic.model_matrix(terms, FRAME, context={}).drop(columns="Intercept", errors="ignore")
    got = prepare(cr.SquaredLoss(), f"y ~ {terms}", data=FRAME)
    assert list(got.columns.names) == list(want.columns), terms
    assert_allclose(dense(got.rows.X.matrix), want.to_numpy(float), atol=1e-12)
    assert_allclose(dense(got.columns.encode(FRAME[5:9])), want.to_numpy(float)[5:9], atol=1e-12)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "terms",
    [
        "x + a + b + C(k) + on + `a b`",
        "a * b * C(k) * x",
        "a:b:C(k) + z:a - 1",
        "a / x + (x + z + b) ** 2 + 2:`a b`",
        "C(a, Sum) * C(k, Poly) + C(b, Helmert):x",
        "C(a, Treatment('q')) + C(k, Diff) + C(on) + C(b, contr.SAS)",
        "C(a, levels=['r', 'q', 'p', 'none']) + C(b, spans_intercept=False) + C(k, [[1, 0], [0, 1], [1, 1], [0, 0]])",
        "bs(x, df=6) * b + poly(z, 3) + poly(x, 2, raw=True)",
        "bs(x, knots=[3, 5], degree=2, include_intercept=True) + bs(z, df=3, degree=0)",
        "bs(x, df=4, lower_bound=2, extrapolation='clip') + bs(z, df=4, upper_bound=1, extrapolation='zero')",
        "cr(x, df=4, constraints='center') + scale(bs(z, df=3)) + center(np.log(x)):a + standardize(`a b`)",
        "I(`a b` * x) + {x ** 2} + a.str.upper() + I(k > 1)",
    ],
)
def test_columns_are_formulaics(terms, sparse, monkeypatch):
    if sparse:
        monkeypatch.setattr(factors, "FEW_LEVELS", 0)
        monkeypatch.setattr(products, "DENSE_ENTRIES", 0)
        monkeypatch.setattr(products, "DENSE_SHARE", 2)
    assert_is_formulaics(terms)


def test_any_set_of_interactions_is_coded_as_by_formulaic():
    terms = [":".join(each) for size in (1, 2, 3) for each in itertools.permutations(["a", "b", "C(on)", "x"], size)]
    for seed in range(25):
        assert_is_formulaics(" + ".join(np.random.default_rng(seed).choice(terms, 3)) + " - 1" * (seed % 2))


@pytest.mark.parametrize(
    "formula", ["y ~ g", "y ~ C(g)", "y ~ g:one - 1", "y ~ I(g.cat.codes)", "y ~ I(g > 4) + I(g > 6)"]
)
def test_categories_that_are_numbers_stay_categories(formula):
    frame = pd.DataFrame({"g": pd.Categorical([4, 6, 8] * 8, ordered=True), "y": [1.0, 5, 9] * 8, "one": 1})
    fit = cr.ols().fit(formula, data=frame)
    for new in ([8, 6], [8.0, 6.0], pd.Categorical([8, 6], [8, 7, 6]), pd.array([8, 6], "Int8"), pl.Series([8, 6])):
        assert_allclose(fit.predict({"g": new, "one": [1, 1]}), [9, 5], atol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ k + on", "y ~ np.log1p(k) + I(~on)", "y ~ C(k) + C(on)"])
def test_numbers_and_booleans_stay_what_they_were(formula):
    fit, new = cr.ols().fit(formula, data=FRAME), FRAME[:9]
    for types in ({"k": "category", "on": "category"}, {"k": float, "on": int}, {"k": object, "on": "boolean"}):
        assert_allclose(fit.predict(new.astype(types)), fit.predict(new))


@pytest.mark.parametrize(
    ("formula", "new", "message"),
    [
        ("y ~ k", {"k": ["1"]}, "'k' of X holds '1'.*no text"),
        ("y ~ C(k)", {"k": ["1"]}, "no text"),
        ("y ~ C(k)", {"k": [1, 1.5]}, "level 1.5 at row 1"),
        ("y ~ a", {"a": [1]}, "held text"),
        ("y ~ I(a == 'p')", {"a": [1]}, "held text"),
        ("y ~ b", {"b": pd.Categorical(["w"])}, "level 'w'"),
        ("y ~ x", {"x": DAYS}, "must give numbers"),
        ("y ~ x", {"x": pd.to_datetime(DAYS)}, "must give numbers"),
        ("y ~ x", {"x": [1, "n/a"]}, "must give numbers"),
        ("y ~ bs(np.log(x), df=3, degree=0)", {"x": [1, -1]}, "nan at row 1"),
        ("y ~ cr(x, df=3)", {"x": [1, np.inf]}, "inf at row 1"),
        ("y ~ pd.cut(x, [0, 5, 10])", {"x": [1, 11]}, "no level at row 1"),
    ],
)
def test_new_values_of_another_kind_are_refused(formula, new, message):
    fit = cr.ols().fit(formula, data=FRAME)
    with pytest.raises(cr.InputError, match=message):
        fit.predict(new)


def test_arrows_dictionaries_are_categories():
    frame = FRAME[["y", "k"]].assign(k=pd.Categorical(FRAME.k, [3, 1, 0, 2], ordered=True))
    want, table = cr.ols().fit("y ~ k", data=frame).to_pandas(), pa.Table.from_pandas(frame)
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        pd.testing.assert_series_equal(cr.ols().fit("y ~ k", data=data).to_pandas(), want)


TIMES = {
    "dates": DAYS,
    "datetimes": pd.Series(pd.to_datetime(DAYS), dtype=object),
    "numpy's": pd.Series([np.datetime64(day, "ns") for day in DAYS], dtype=object),
    "zoned": pd.to_datetime(DAYS, utc=True),
    "periods": pd.PeriodIndex(DAYS, freq="D"),
    "times": [datetime.time(day.day) for day in DAYS],
    "spans": pd.Series([day - DAYS[0] for day in DAYS], dtype=object),
    "numpy's spans": pd.Series([np.timedelta64(day.day, "ns") for day in DAYS], dtype=object),
    "arrow's": pd.Series(DAYS, dtype=pd.ArrowDtype(pa.date32())),
    "some text": [*DAYS[1:], "unknown"],
    "numbers and text": [*FRAME.x[1:], "n/a"],
}


@pytest.mark.parametrize("name", TIMES)
def test_dates_and_mixtures_are_refused_however_they_are_held(name):
    frame = pd.DataFrame({"day": TIMES[name], "y": FRAME.y})
    for formula in ("y ~ day", "y ~ .", "y ~ I(day)"):
        with pytest.raises(cr.InputError, match="day.*Convert it to numbers"):
            cr.ols().fit(formula, data=frame)
    for X in (frame[["day"]], frame[["day"]].to_numpy(), frame.day):
        with pytest.raises(cr.InputError, match="Convert"):
            cr.ols().fit(X, frame.y)


def test_dates_may_be_levels():
    fit = cr.ols().fit("y ~ C(day)", data={"day": DAYS, "y": FRAME.y})
    for new in (DAYS[:3], pd.to_datetime(DAYS[:3]), pl.Series(DAYS[:3])):
        assert_allclose(fit.predict({"day": new}), FRAME.y.groupby(np.array(DAYS)).mean())


@pytest.mark.parametrize("term", ["bs(x, df=6)", "bs(x, df=9)", "bs(x, df=4, degree=1)", "ns(x, df=4)", "cr(x, df=4)"])
@pytest.mark.parametrize("tie", [0, 2.5, 5])
def test_ties_leave_a_spline_whole(term, tie):
    x = np.r_[np.full(150, tie), np.linspace(0, 5, 50)]
    fit = cr.ols().fit(f"y ~ {term}", data={"x": x, "y": 1 + 2 * x})
    assert fit.rank == len(fit.coef) + 1
    assert_allclose(fit.predict({"x": [-0.1, 0, 2.5, 5, 5.1]}), [0.8, 1, 6, 11, 11.2], atol=1e-7)


@pytest.mark.parametrize("function", ["bs", "ns"])
def test_given_knots_may_be_in_any_order_and_beyond_the_rows(function):
    x, new = np.linspace(0, 5, 40), {"x": [-1, 2.2, 6]}
    got, want = (
        cr.ols().fit(f"np.sin(x) ~ {function}(x, knots={knots})", data={"x": x}).predict(new)
        for knots in ([3, 7, 0, 1, 5, -2], [1, 3])
    )
    assert_allclose(got, want, atol=1e-7)


@pytest.mark.parametrize("term", ["bs({}, df=4)", "bs({}, df=2, degree=0)", "ns({}, 3)", "cr({}, 3)", "center({})"])
@pytest.mark.parametrize("bad", [0, -1])
def test_a_basis_names_the_row_that_is_not_finite(term, bad):
    with pytest.raises(cr.InputError, match="at row 7"):
        cr.ols().fit(f"y ~ {term.format('np.log(x)')}", data=FRAME.assign(x=FRAME.x.where(FRAME.index != 7, bad)))


def test_a_polynomial_needs_enough_distinct_values():
    with pytest.raises(cr.InputError, match="distinct values, 4"):
        cr.ols().fit("y ~ poly(k, 4)", data=FRAME)


@pytest.mark.parametrize("terms", ["cr(x, df=4)", "cr(x, df=4) + cc(z, df=3) - 1", "a * cr(x, df=3)", "a:cc(x, df=3)"])
def test_cubic_splines_are_not_collinear_with_the_intercept(terms):
    fit, whole = cr.ols().fit(f"y ~ {terms}", data=FRAME), formulaic.model_matrix(terms, FRAME, context={}).to_numpy()
    assert fit.rank == len(fit.parameters) == np.linalg.matrix_rank(whole)
    assert_allclose(fit.predict(FRAME), whole @ np.linalg.lstsq(whole, FRAME.y)[0], atol=1e-8)


@pytest.mark.parametrize("terms", ["x + a * z", "bs(x, df=5) + scale(z):a + b", "a + center(x) - 1"])
@pytest.mark.parametrize("model", [cr.lasso(standardize=True), cr.relax(cr.lasso())], ids=["lasso", "relaxed"])
def test_each_fold_is_a_fit_to_its_own_rows(terms, model):
    formula, lams, frame = f"y ~ {terms} + offset(z / 2)", [0.1, 0.003], FRAME.assign(w=1 + FRAME.k)
    got = cr.cross_validate(model, formula, data=frame, sample_weight="w", cv=KFold(3), lams=lams, scoring="mse")
    for scores, (train, test) in zip(got.scores, KFold(3).split(frame), strict=True):
        path, held = model.path(formula, data=frame.iloc[train], sample_weight="w", lams=lams), frame.iloc[test]
        assert_allclose(scores, np.average((path.predict(held) - held.y.to_numpy()) ** 2, 1, held.w), rtol=1e-6)
    assert_allclose(got.fit.predict(frame), got.fit.predict(frame, offset=frame.z / 2))


def test_folds_compute_only_the_terms_that_learn():
    calls = []

    def counted(x):
        calls.append(len(x))
        return x

    cr.cross_validate(cr.lasso(), "y ~ counted(z) + scale(x)", data=FRAME, cv=3, lams=[0.1])
    assert calls.count(N) == 1 and max(set(calls) - {N}) < N / 3


@pytest.mark.parametrize("formula", ["y ~ x + a", "y ~ center(x) + a"])
def test_a_scorer_is_given_the_raw_rows(formula):
    scorer = lambda estimator, X, y: -np.mean((estimator.predict(X[["a", "x"]]) - y) ** 2)
    got, want = (
        cr.cross_validate(cr.lasso(), formula, data=FRAME, cv=3, lams=[0.1], scoring=s) for s in (scorer, "mse")
    )
    assert_allclose(got.scores, -want.scores)
