"""Formulas give the fit of the design matrix that they describe, and remember how to build it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg.data.dataset import prepare, resolve
from tests.support import assert_matches_declaration

FORMULA = "y ~ age + C(region) + bs(dose, df=5)"


def patients(n=120, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 80, n),
            "region": rng.choice(["east", "north", "west"], n),
            "dose": rng.uniform(1, 9, n),
            "smoker": rng.random(n) < 0.4,
            "w": rng.uniform(0.5, 2, n),
        }
    )
    return frame.assign(y=0.05 * frame.age + 2 * np.sin(frame.dose) + rng.standard_normal(n))


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "y ~ age * region + smoker",
        "y ~ region + dose - 1",
        "np.exp(y / 9) ~ np.log(dose) + I(age ** 2) + center(dose)",
        "y ~ C(region, Sum) + cr(dose, df=4, constraints='center')",
        "y ~ Q('dose') + C(age > 50)",
    ],
)
def test_predictions_match_statsmodels(formula):
    frame = patients()
    expected = smf.wls(formula, frame, weights=frame.w, eval_env={"np": np}).fit()
    fit = cr.ols().fit(formula, data=frame, sample_weight="w")
    assert_allclose(fit.predict(frame.iloc[:7, ::-1].drop(columns="y")), expected.fittedvalues[:7], rtol=1e-7)


def test_coefficients_come_back_by_name():
    frame = patients()
    expected = smf.ols("y ~ age + C(region)", frame).fit().params
    fit = cr.ols().fit("y ~ age + C(region)", frame)
    assert fit.to_pandas().to_dict() == pytest.approx(expected.drop("Intercept").to_dict())


@pytest.mark.parametrize(
    ("formula", "intercept"), [("y ~ region - 1", True), ("y ~ region", False), ("y ~ 0 + region", False)]
)
def test_either_way_of_dropping_the_intercept_gives_every_level_a_column(formula, intercept):
    frame = patients()
    fit = cr.ols(intercept=intercept).fit(formula, data=frame)
    assert not fit.model.intercept and fit.intercept == 0
    assert_allclose(fit.coef, frame.groupby("region").y.mean())


def test_terms_are_the_default_groups():
    frame = patients()
    fit = cr.group_lasso(lam=0.1).fit(FORMULA, data=frame)
    explicit = cr.group_lasso([[0], [1, 2], [3, 4, 5, 6, 7]], 0.1)
    assert_allclose(fit.coef, explicit.fit(FORMULA, data=frame).coef)
    assert_matches_declaration(fit, FORMULA, None, data=frame)
    assert not fit.coef[1:3].any() and fit.coef[3:].all()


def test_paths_and_lambda_max_take_formulas():
    frame, model = patients(), cr.lasso()
    path = model.path("y ~ age + dose", data=frame, n_lams=4)
    assert path.lams[0] == pytest.approx(model.lambda_max("y ~ age + dose", data=frame))
    assert_allclose(path.predict(frame), model.path(frame[["age", "dose"]], frame.y, n_lams=4).predict(frame))


def test_a_dot_leaves_out_the_response_weights_and_offset():
    fit = cr.ols().fit("y ~ .", data=patients(), sample_weight="w", offset="dose")
    assert fit.feature_names == ("age", "region[T.north]", "region[T.west]", "smoker")


def test_an_offset_column_is_taken_from_new_data_too():
    frame = patients().assign(count=lambda f: f.age // 9, exposure=lambda f: np.log(f.dose))
    expected = smf.glm("count ~ region", frame, family=sm.families.Poisson(), offset=frame.exposure).fit()
    fit = cr.Model(cr.PoissonLoss()).fit("count ~ region", data=frame, offset="exposure")
    assert_allclose(fit.predict(frame, offset=frame.exposure), expected.fittedvalues, rtol=1e-6)
    assert_allclose(fit.predict(frame), expected.fittedvalues, rtol=1e-6)


def test_responses_may_be_labels_or_several_columns():
    frame = patients()
    fit = cr.ridge(0.1, loss=cr.MultinomialLoss()).fit("region ~ age", data=frame)
    assert fit.classes.tolist() == ["east", "north", "west"]
    both = cr.ols().fit("y + dose ~ age", data=frame)
    assert_allclose(both.coef[:, 1], cr.ols().fit("age", "dose", data=frame).coef)


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f.convert_dtypes(),
        lambda f: f.astype({"region": pd.CategoricalDtype(["absent", "east", "north", "west"]), "age": "int8"}),
        lambda f: f.astype(object),
        lambda f: f.set_axis([3] * len(f)),
        lambda f: f.to_dict("list"),
        lambda f: f.to_records(),
        lambda f: pl.DataFrame(f.to_dict("list")),
        lambda f: pl.DataFrame(f.to_dict("list"), schema_overrides={"region": pl.Enum(["east", "north", "west"])}),
    ],
)
def test_every_kind_of_table_gives_the_same_fit(convert):
    frame, formula = patients(), "y ~ I(age ** 2) + region * smoker + bs(dose, df=4)"
    expected, fit = (cr.ridge(0.1).fit(formula, data=data) for data in (frame, convert(frame)))
    assert fit.feature_names == expected.feature_names
    assert_allclose(fit.predict(convert(frame)), expected.predict(frame))


def test_a_pickled_fit_has_the_callers_functions_and_none_of_the_rows():
    sizes = []
    for n in (100, 5000):
        frame, knots, squash = patients(n), [3, 6], lambda x: np.tanh(x / 50)  # noqa: F841
        extra = np.arange(n) % 7
        fit = cr.ridge(0.1).fit("y ~ squash(age) + bs(dose, knots=knots) + extra + C(region)", data=frame)
        sizes.append(len(pickle.dumps(fit)))
        new = frame.assign(extra=extra)
        assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), fit.predict(new))
    assert sizes[1] < sizes[0] + 200
    with pytest.raises(cr.InputError, match="lacks the columns.*extra"):
        fit.predict(frame)


def test_powers_of_integers_do_not_wrap_around_and_integer_levels_keep_their_names():
    frame = pd.DataFrame({"income": np.arange(1, 31) * 10**6, "k": np.arange(30) % 2})
    fit = cr.ols().fit("I(income ** 3 / 1e20 + k) ~ I(income ** 3) + C(k)", data=frame)
    assert fit.feature_names[1] == "C(k)[T.1]"
    assert_allclose(fit.coef, [1e-20, 1])
    assert cr.ridge(loss=cr.LogisticLoss()).fit("k ~ income", data=frame).classes.dtype.kind == "i"


def test_penalties_find_terms_as_they_were_typed():
    model = cr.Model(cr.SquaredLoss(), cr.GroupL2().on(["bs(dose,df=4)"]), lam=99)
    assert np.flatnonzero(model.fit("y ~ age.map(lambda a: a / 2) + bs(dose,df=4)", data=patients()).coef) == [0]


def test_a_spline_continues_beyond_the_fitted_range():
    fit = cr.ols().fit("I(x ** 3) ~ bs(x, df=5)", data={"x": np.linspace(0, 1, 30)})
    assert fit.predict({"x": 1.5}) == pytest.approx([1.5**3])


def test_a_factor_with_many_levels_stays_sparse():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": np.arange(3000) % 300, "y": rng.standard_normal(3000)})
    assert type(prepare(cr.SquaredLoss(), "y ~ C(shop)", data=frame).rows.X).__name__ == "Sparse"
    assert_allclose(cr.ols().fit("y ~ C(shop) - 1", data=frame).coef, frame.groupby("shop").y.mean(), atol=1e-7)


def test_a_subset_of_terms_learns_its_own_means_and_keeps_all_levels():
    frame = patients()
    terms, y, _, _ = resolve(cr.SquaredLoss(), "y ~ center(dose) + region", None, None, None, frame)
    rows = np.flatnonzero(frame.region != "west")
    fit = cr.ridge(0.1).fit(terms.take(rows), y[rows])
    assert fit.to_pandas()["region[T.west]"] == 0
    assert fit.predict({"dose": frame.dose[rows].mean(), "region": "east"}) == pytest.approx([fit.intercept])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(region="south"), r"C\(region\) has the level 'south' at row 0"),
        (lambda f: f.assign(region=f.region.where(f.index != 4)), "missing value.*'region', first at row 4"),
        (lambda f: f.assign(dose=f.dose.where(f.index != 2)), "missing value.*'dose', first at row 2"),
        (lambda f: {"age": None, "region": "east", "dose": 2}, "missing value.*'age'"),
        (lambda f: f.drop(columns="age"), "lacks the columns.*age"),
        (lambda f: f.assign(age="old"), "age"),
        (lambda f: f.to_numpy(), "named columns"),
    ],
)
def test_bad_new_rows_are_named(change, message):
    with pytest.raises(cr.InputError, match=message):
        cr.ols().fit(FORMULA, data=patients()).predict(change(patients()))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ height", {}, "'height'.*columns"),
        ("y ~ age +* (", {}, "formula"),
        ("y ~ 1", {}, "no columns"),
        ("~ age", {}, "response"),
        ("y ~ age | dose", {}, "response ~ terms"),
        ("y ~ I(gaps > 1)", {}, "missing value.*'gaps', first at row 5"),
        ("gaps ~ age", {}, "missing value.*'gaps', first at row 5"),
        ("y ~ np.log(dose - 5)", {}, r"np.log\(dose - 5\).*row"),
        ("y ~ dose + I(age - age.mean())", {}, r"I\(age - age.mean\(\)\) computes a row's value from other rows"),
        *((f"y ~ I(age {test} age.median())", {}, "from other rows") for test in (">", ">=", "<", "<=")),
        ("y ~ I(age / age.max())", {}, "from other rows"),
        ("y ~ age.rank()", {}, "from other rows"),
        ("y ~ pd.qcut(dose, 3)", {}, "from other rows"),
        ("y ~ .", {"data": {"y": [1, 2], 0: [3, 4], 1: [5, 7]}}, "column named 1"),
        ("y ~ day", {}, "'day'.*dates"),
        ("y ~ age", {"sample_weight": "weight"}, "sample_weight names 'weight'"),
        ("y ~ age", {"sample_weight": pd.Series(1.0, range(1, 121))}, "index"),
        ("y ~ age", {"data": None}, "data="),
    ],
)
def test_bad_formulas_are_explained(formula, options, message):
    frame = patients().assign(gaps=lambda f: f.dose.where(f.index != 5), day=pd.date_range("2020", periods=120))
    with pytest.raises(cr.InputError, match=message):
        cr.ols().fit(formula, **{"data": frame, **options})
