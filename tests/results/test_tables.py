"""Coefficients as frames, and as tables for a paper."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg.results.paper import printed
from tests.support import make_data

X, Y = make_data(n=120, p=3)
FRAME = pd.DataFrame(X, columns=["age", "a_b & <c>", "$β$"])
STATUS = pd.Categorical(np.where(Y > 2, "case", "control"), ["control", "case"])
LOGIT = cr.Model(cr.LogisticLoss()).fit(FRAME, STATUS)


def test_a_frame_has_errors_where_they_exist():
    frame = LOGIT.to_frame()
    assert list(frame.index) == ["(intercept)", *FRAME] and list(frame) == [
        "coef",
        "std_error",
        "lower",
        "upper",
        "p_value",
    ]
    shrunk = cr.lasso(0.1, intercept=False).fit(FRAME, Y)
    assert shrunk.to_frame().to_dict() == {"coef": dict(zip(FRAME, shrunk.coef, strict=True))}
    assert list(shrunk.to_frame(cr.bootstrap(shrunk, FRAME, Y, n_resamples=3))) == list(frame)[:4]
    levels = cr.quantile([0.25, 0.75]).fit(FRAME, Y).to_frame()
    assert_allclose(levels.loc[0.75], cr.quantile(0.75).fit(FRAME, Y).to_frame())


@pytest.mark.parametrize(
    ("value", "digits", "text"),
    [(0.0, 3, "0"), (-1.23456, 2, "-1.23"), (1234.56, 0, "1235"), (-0.000123, 3, "-1.23e-4"), (2.5e12, 3, "2.50e12")],
)
def test_a_number_is_never_rounded_to_nothing(value, digits, text):
    assert printed(value, digits) == text.replace("-", "\N{MINUS SIGN}")


@pytest.mark.parametrize("result", [LOGIT, LOGIT.inference, cr.coefficient_table([LOGIT], digits=2)], ids=type)
def test_a_table_for_a_paper_has_chosen_digits_the_modelled_class_and_no_route(result):
    options = {"digits": 2} if hasattr(result, "summary") else {}
    latex, page = result.to_latex(**options), ElementTree.fromstring(result.to_html(**options))
    text = "".join(page.itertext())
    for each in (latex, text):
        assert "case (against control)" in each and LOGIT.route not in each and "Loss(" not in each
    assert re.search(rf"age & {LOGIT.coef[0]:.2f} ", latex) and latex.isascii()
    assert r"a\_b \& \textless{}c\textgreater{}" in latex and r"\$\ensuremath{\beta}\$" in latex
    assert all(name in text for name in FRAME)


def test_fits_side_by_side():
    frame = FRAME.assign(y=Y, kind=np.resize(list("pq"), 120), site=np.arange(120) // 3)
    short, long = cr.ols().fit("y ~ age", data=frame), cr.ols().fit("y ~ C(kind) + age", data=frame)
    fits = {
        "short": short,
        "clustered": cr.sandwich(long, "y ~ C(kind) + age", data=frame, groups="site"),
        "lasso": cr.lasso(0.5).fit("y ~ C(kind) + age", data=frame),
    }
    cells = cr.coefficient_table(fits, digits=2, stars=True).to_frame()
    peer = sm.OLS.from_formula("y ~ age", frame).fit(cov_type="HC1")
    assert list(cells.index[:6]) == ["Intercept", "", "age", "", "kind: q", ""]
    assert list(cells["short"][2:6]) == [f"{peer.params.age:.2f}***", f"({peer.bse.age:.2f})", "", ""]
    assert cells.lasso["kind: q"] == "0" and list(cells.loc["Penalty"]) == ["", "", "L1"]
    assert list(cells.loc["Standard errors"]) == ["robust (HC1)", "clustered, 40 clusters", ""]
    renamed = cr.coefficient_table([short, cr.quantile([0.1, 0.9]).fit(FRAME, Y)], terms={"age": "Age"}).to_frame()
    assert list(renamed) == ["(1)", "(2) [0.1]", "(2) [0.9]"] and list(renamed.index[:3]) == ["Age", "", "Loss"]


@pytest.mark.parametrize(
    ("loss", "words"),
    [(cr.QuantileLoss(), "quantile (τ = 0.5)"), (2 * cr.HuberLoss(2, reduction="sum"), "Huber (δ = 2)")],
)
def test_the_loss_is_named_with_its_settings(loss, words):
    assert cr.coefficient_table(cr.Model(loss).fit(X, Y)).to_frame().loc["Loss", "(1)"] == words


def test_unidentified_and_idle_coefficients():
    twice = cr.ols().fit(X[:, [0, 1, 1]], Y)
    assert twice.to_latex().count("n.i. &") == 2 and repr(cr.coefficient_table(twice)).count(" n.i.") == 2
    wide = cr.lasso(0.3).fit(*make_data(n=50, p=80))
    for table in (wide, cr.coefficient_table(wide)):
        assert f"{(wide.coef == 0).sum()} columns with coefficient 0" in table.to_latex()


def test_bad_input():
    for message, fits, options in [
        ("give its .fit", [cr.ols()], {}),
        ("list or dict", [], {}),
        ("digits", LOGIT, {"digits": -1}),
        ("no fit has", LOGIT, {"terms": ["sex"]}),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.coefficient_table(fits, **options)


def test_terms_are_chosen_as_the_formula_spells_them():
    frame = FRAME.assign(y=Y, year=1980 + np.arange(120) % 3)
    fit = cr.ols().fit("y ~ I(age^2) + factor(year) * age", data=frame)
    cells = cr.coefficient_table(fit, terms=["factor(year)", "I(age^2)", "Intercept"]).to_frame()
    assert list(cells.index[:8:2]) == ["year: 1981", "year: 1982", "age²", "Intercept"]
    assert cells.iloc[4, 0] == printed(fit.to_pandas()["I(age ** 2)"], 3)
    renamed = cr.coefficient_table(fit, terms={"I(age^2)": "Square", "factor(year):age": "Slope"}).to_frame()
    assert list(renamed.index[:7:2]) == ["Square", "Slope: 1981", "Slope: 1982", "Loss"]
    with pytest.raises(cr.InputError, match="which no fit has"):
        cr.coefficient_table(fit, terms=["factor(month)"])


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("factor(year)", "year: 1981"),
        ("relevel(factor(year), ref='1981')", "year: 1980"),
        ("factor(pmin(year, 1981))", "pmin(year, 1981): 1981"),
        ("ns(np.exp(age), df=3)", "ns(exp(age)): 1"),
    ],
)
def test_terms_from_r_are_named_in_words(term, words):
    fit = cr.ols().fit(f"y ~ {term}", data=FRAME.assign(y=Y, year=1980 + np.arange(120) % 3))
    assert cr.coefficient_table(fit).to_frame().index[2] == words
