"""R's spellings work, or get a message with the right one."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg.data.dataset import prepare

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(1, 9, 60),
        "c": rng.uniform(1, 2, 60),
        "k": rng.choice([4, 6, 8], 60),
        "time.in": rng.uniform(1, 2, 60),
        "won": rng.integers(0, 5, 60),
        "lost": rng.integers(0, 5, 60),
        "y": rng.normal(size=60),
    }
)


@pytest.mark.parametrize(
    ("r", "python"),
    [
        ("factor(k) * x", "C(k) * x"),
        ("as.factor(k)", "C(k)"),
        ("factor(k, levels = c(8, 4, 6))", "C(k, levels=[8, 4, 6])"),
        ("relevel(factor(k), ref = '6')", "C(k, Treatment(6))"),
        ("factor(k, levels = c(8, 4, 6), labels = c('a', 'b', 'b'))", "I(k < 8)"),
        ("log(x, 2) + log(c, base = 10)", "np.log2(x) + np.log10(c)"),
        ("I((x > 3) + (k > 4) - (won > 1))", "I(1 * (x > 3) + 1 * (k > 4) - 1 * (won > 1))"),
        ("ordered(k)", "C(k, Poly)"),
        ("x + I(x^2) + I(2 * (x + c)^-1) + I(-c^3)", "x + I(x ** 2) + I(2 / (x + c)) + I(-(c ** 3))"),
        ("(x + c + k)^2", "x + c + k + x:c + x:k + c:k"),
        ("time.in + log(time.in):sqrt(x)", "`time.in` + np.log(`time.in`):np.sqrt(x)"),
        ("poly(x, 2, raw = TRUE)", "x + I(x ** 2)"),
        ("ifelse(x > 5, 'high', 'low') + pmax(x - 5, 0)", "I(x <= 5) + np.maximum(x - 5, 0)"),
        (
            "bs(c, knots = c(1.3, 1.6), Boundary.knots = c(0, 3))",
            "bs(c, knots=[1.3, 1.6], lower_bound=0, upper_bound=3)",
        ),
    ],
)
def test_a_spelling_gives_the_same_columns(r, python):
    got, want = (prepare(cr.SquaredLoss(), f"y ~ {terms}", data=FRAME) for terms in (r, python))
    assert_allclose(got.rows.X.matrix, want.rows.X.matrix)
    assert_allclose(got.columns.encode(FRAME[:2]), want.rows.X.matrix[:2])


def test_dotted_names_and_powers_are_found_as_typed():
    model = cr.Model(cr.SquaredLoss(), cr.L1().on(["log(time.in)", "I(x^2)"]), lam=99)
    fit = model.fit("y ~ log(time.in) + I(x^2) + time.in", data=FRAME)
    assert fit.feature_names == ("log(time.in)", "I(x ** 2)", "time.in") and np.flatnonzero(fit.coef) == [2]
    for left in ("log(time.in)", "log(Q('time.in'))", "I(`time.in`.abs())"):
        assert cr.ols().fit(f"{left} ~ .", data=FRAME).feature_names == ("x", "c", "k", "won", "lost", "y")
    assert cr.ols().fit("log(x) ~ .", data={"x": [1, 2, 4], "log": [0, 1, 1]}).feature_names == ("log",)


def test_natural_splines_are_those_of_r():
    # R 4: predict(splines::ns(c(1, 2, 4, 7, 11, 16), df = 3), c(0, 5, 20))
    want = [
        [0.09195314989, -0.2438757453, 0.1519225955],
        [-0.006780104084, 0.5866804411, -0.3618780085],
        [-0.7794169301, 0.5019318581, 1.277485072],
    ]
    x = {"x": [1, 2, 4, 7, 11, 16]}
    assert_allclose(prepare(cr.SquaredLoss(), "x ~ ns(x, 3)", data=x).columns.encode({"x": [0, 5, 20]}), want, 1e-8)


def test_offsets_add_up_and_are_computed_for_new_rows():
    offset = np.log(FRAME.c) + FRAME.x / 9
    want = sm.GLM(FRAME.won, sm.add_constant(FRAME.k), sm.families.Poisson(), offset=offset).fit()
    fit = cr.Model(cr.PoissonLoss()).fit("won ~ offset(log(c)) + k + offset(x / 9)", data=FRAME)
    assert_allclose(fit.parameters, want.params, rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(FRAME[:5]), want.fittedvalues[:5], rtol=1e-6)
    assert_allclose(fit.predict({"k": 0}, offset=0), np.exp(want.params.iloc[0]), rtol=1e-6)
    interval = cr.prediction_interval(cr.quantile(), "y ~ k + offset(100 * x)", data=FRAME, coverage=0.5)
    assert_allclose(np.diff(interval.fit.predict({"k": 4, "x": [0, 1]}), axis=0), 100)


@pytest.mark.parametrize(
    ("left", "names"),
    [("cbind(won, y)", ["won", "y"]), ("won + y", ["won", "y"]), ("cbind(pmax(won, 1), `y`)", ["pmax(won, 1)", "y"])],
)
def test_several_responses_keep_their_names(left, names):
    assert cr.ols().fit(f"{left} ~ x", data=FRAME).labels()[1] == names
    assert cr.cross_validate(cr.ridge(), f"{left} ~ x", data=FRAME, cv=3).fit.labels()[1] == names


def test_a_frame_of_responses_keeps_its_names():
    assert cr.ols().fit(FRAME[["x"]], FRAME[["won", "y"]]).labels()[1] == ["won", "y"]


def test_cbind_counts_successes_and_failures():
    some = FRAME[FRAME.won + FRAME.lost > 0]
    want = sm.GLM(some[["won", "lost"]], sm.add_constant(some.x), sm.families.Binomial()).fit()
    model = cr.Model(cr.LogisticLoss())
    assert len(some) < len(FRAME)
    assert_allclose(model.fit("cbind(won, lost) ~ x", data=FRAME).parameters, want.params, rtol=1e-6)
    assert_allclose(cr.cross_validate(model, "cbind(won, lost) ~ x", data=FRAME).fit.parameters, want.params, rtol=1e-6)
    assert_allclose(*(cr.ols().fit(f"{left} ~ x", data=FRAME).coef for left in ("cbind(won, y)", "won + y")))


def test_a_factor_on_the_left_orders_the_classes():
    fit = cr.ridge(loss=cr.MultinomialLoss()).fit("factor(k, levels = c(8, 4, 6)) ~ x", data=FRAME)
    assert fit.classes.tolist() == [8, 4, 6]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x^2", r"Write I\(x\^2\)"),
        ("y ~ k + log(x)**3", r"Write I\(log\(x\)\^3\)"),
        ("y ~ (x - 1)^2", r"Write I\(\(x-1\)\^2\)"),
        ("y ~ I(x^k)", r"I\(x \*\* k\)"),
        ("won - lost ~ x", r"I\(won - lost\)"),
        ("y / 10 ~ x", r"I\(y / 10\)"),
        ("y > 0 ~ x", r"I\(y > 0\)"),
        ("y ~ (x > 3) + k", "comparison in I"),
        ("y ~ scale(x, scale = F)", "FALSE"),
        ("y ~ I(x %% 2)", "write % and //"),
        ("y ~ splines::ns(x, 3)", "R's package"),
        ("y ~ ns(x, knots = 3:5)", "range"),
        ("y ~ s(x)", "Additive"),
        ("y ~ cut(x, 3)", "pd.cut"),
        ("y ~ I(x - mean(x))", r"center\(x\)"),
        ("y ~ as.numeric(k)", "astype"),
        ("y ~ I(k %in% c(4, 6))", "isin"),
        ("y ~ x + (1 | k)", "no random effects"),
        ("y ~ I(x > 2 & c < 2)", "own parentheses"),
        ("y ~ x:offset(c)", "term of its own"),
        ("y ~ nothing(x)", r"nothing\(\), which is not defined"),
        ("y ~ factor", "'factor', which is not among"),
    ],
)
def test_other_spellings_are_explained(formula, message):
    with pytest.raises(cr.InputError, match=message):
        cr.ols().fit(formula, data=FRAME)


def test_an_offset_is_given_once():
    with pytest.raises(cr.InputError, match="offset once"):
        cr.ols().fit("y ~ x + offset(c)", data=FRAME, offset="k")


@pytest.mark.parametrize(
    "hold", [list, np.array, lambda v: v + 1.0, pd.Series, lambda v: pd.Series(list("abc"))[v].array]
)
def test_cv_takes_each_rows_fold(hold):
    folds = np.random.default_rng(1).integers(0, 3, 60)
    pairs = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(3)]
    got, want = (cr.cross_validate(cr.lasso(), "y ~ .", data=FRAME, cv=cv, n_lams=5) for cv in (hold(folds), pairs))
    assert_allclose(got.scores, want.scores)


def test_bad_fold_numbers_are_explained():
    folds = np.arange(60) % 3
    for message, cv in {
        "59 fold numbers": folds[1:],
        "same fold": 0 * folds,
        "cv holds a missing value": np.r_[folds[1:], np.nan],
        "index of cv": pd.Series(folds, range(1, 61)),
    }.items():
        with pytest.raises(cr.InputError, match=message):
            cr.cross_validate(cr.lasso(), "y ~ .", data=FRAME, cv=cv)
