"""Results and models in a notebook: valid markup, in which users' names stay text."""

import io
import re
from functools import cache
from xml.etree import ElementTree

import cvxpy as cp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cvxreg as cr
from cvxreg.results.table import Table

NAMES = ["<b>", "a_b", "$x$", r"\(y\) & 5%"]
IN_LATEX = [r"\textless{}b\textgreater{}", r"a\_b", r"\$x\$", r"\textbackslash{}(y\textbackslash{}) \& 5\%"]
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.standard_normal((80, 4)), columns=NAMES)
Y = X.sum(axis=1) + 0.3 * rng.standard_normal(80)
LABELS = np.array(NAMES)[X.to_numpy().argmax(1)]
MODEL = cr.Model(cr.SquaredLoss(), cr.L1().on(NAMES[:3]) + cr.L1(), lam=0.05)

RESULTS = {
    "fit": lambda: MODEL.fit(X, Y),
    "classes": lambda: cr.lasso(0.05, loss=cr.MultinomialLoss()).fit(X.to_numpy(), LABELS),
    "inference": lambda: cr.quantile([0.3, 0.7]).fit(X, Y),
    "bootstrap": lambda: cr.bootstrap(cr.ols(), X, Y, n_resamples=5),
    "path": lambda: MODEL.path(X, Y, n_lams=12),
    "cv": lambda: cr.cross_validate(MODEL, X, Y, cv=3, lams=[1, 0.1]),
    "comparison": lambda: cr.compare_models(dict.fromkeys(NAMES, cr.lasso()), X, Y, cv=3, lams=[1, 0.1]),
    "stability": lambda: cr.stability_selection(cr.lasso(), X, Y, lams=[0.5], n_subsamples=4),
    "equivalence": lambda: cr.verify_equivalence(MODEL, X, Y),
    "equivalence path": lambda: cr.verify_equivalence(MODEL, X, Y, lams=[9, 0.1]),
    "interval": lambda: cr.prediction_interval(MODEL.replace(loss=cr.QuantileLoss([0.1, 0.9])), X, Y),
    "nonlinear": lambda: cr.fit_nonlinear(lambda x, b: x @ b, X.to_numpy(), Y, dict.fromkeys(NAMES, 1.0)),
    "criteria": lambda: cr.information_criteria(cr.lasso().path(X, Y, n_lams=5), X, Y),
    "data": cr.datasets.load_fiscal_revenue,
}
NAMELESS = ("criteria", "data")
# Each of these was checked to exist in both KaTeX and MathJax.
COMMANDS = {
    "Delta",
    "backslash",
    "cdot",
    "circ",
    "displaystyle",
    "eta",
    "frac",
    "in",
    "infty",
    "lVert",
    "le",
    "left",
    "log",
    "lvert",
    "mathrm",
    "max",
    "min",
    "qquad",
    "quad",
    "rVert",
    "rho",
    "right",
    "rvert",
    "sim",
    "sqrt",
    "sum",
    "tau",
    "text",
    "textstyle",
    "tfrac",
    "tilde",
    "top",
    "wedge",
}


@cache
def result(kind):
    return RESULTS[kind]()


def assert_balanced(latex):
    depth = np.cumsum([(c == "{") - (c == "}") for c in re.sub(r"\\.", "", latex)])
    assert depth.min() == depth[-1] == 0


@pytest.mark.parametrize("kind", RESULTS)
def test_html_is_short_and_keeps_names_as_text(kind):
    page = ElementTree.fromstring(result(kind)._repr_html_())
    assert {each.tag for each in page.iter()} <= {
        "div",
        "p",
        "strong",
        "span",
        "table",
        "thead",
        "tbody",
        "tr",
        "td",
        "th",
    }
    assert len(list(page.iter("tr"))) < 45
    # Math is only ever found within one run of text.
    assert all(len(run) == 1 for run in page.itertext() if "$" in run or "\\" in run)
    for name in NAMES[:3] if kind not in NAMELESS else ():
        assert name in "".join(page.itertext()) and name in repr(result(kind))


@pytest.mark.parametrize("kind", RESULTS)
def test_latex_tables_keep_names_as_text(kind):
    latex = result(kind).to_latex()
    assert_balanced(latex)
    assert not set(re.sub(r"\\.", "", latex)) & set("$%#_^~<>|")
    for columns, body in re.findall(r"\\begin\{tabular\}\{(\S+)\}\n(.*?)\\end\{tabular\}", latex, re.DOTALL):
        cells = {len(re.split(r"(?<!\\)&", row)) for row in body.splitlines() if row != r"\hline"}
        assert cells == {len(re.sub(r"\{.*\}", "", columns))}
    assert kind in NAMELESS or all(name in latex for name in IN_LATEX[:3])


def test_latex_of_a_row():
    latex = Table("t", header=["", "v"], rows=[[NAMES[3], 0.5], ["[1]\n\nx", 2]]).to_latex()
    assert f"{IN_LATEX[3]} & 0.5 \\\\\n{{[}}1{{]}} x & 2 \\\\" in latex


def test_a_long_fit_is_cut_on_screen_but_not_in_latex():
    fit = cr.ridge(1).fit(rng.standard_normal((20, 200)), Y[:20].to_numpy())
    assert fit._repr_html_().count("<tr>") < 45 and fit.to_latex().count("\nx") == 200


def a_b(b):
    return cp.norm1(b)


def odd(b):
    return cp.norm1(b)


odd.__name__ = r"$x$ {50%} #1 & a^b~c\d"
PENALTIES = [
    *(cr.L1(), cr.L1([1, 2]), cr.L2(), cr.L2Squared(), cr.L2Squared([1, 2]), cr.LInf(), cr.RowL2(), cr.Nuclear()),
    *(cr.GroupL2([[0]]), cr.LatentGroupL2([[0]]), cr.TotalVariation(), cr.TotalVariation(order=2)),
    *(cr.SortedL1([2, 1]), cr.Quadratic(np.eye(2)), *map(cr.CustomPenalty, (a_b, odd, lambda b: cp.norm1(b)))),
]
LOSSES = [
    *(cr.SquaredLoss(), 2 * cr.SquaredLoss(reduction="sum"), cr.SqrtLoss(), cr.HuberLoss(1e-7), cr.ExpectileLoss(0.3)),
    *(cr.LogisticLoss(), cr.MultinomialLoss(), cr.PoissonLoss(), cr.HingeLoss(), cr.QuantileLoss(0.3)),
    cr.CustomLoss(lambda prediction, y: cp.abs(prediction - y)),
]
CONSTRAINTS = [
    *(cr.Bounds(0), cr.Bounds([0, 1], 1e9), cr.LinearConstraint([1, 1], 0, 0), cr.NonCrossing()),
    cr.CustomConstraint(lambda b: [b >= 0]),
]
MODELS = [
    *(cr.Model(loss, intercept=False) for loss in LOSSES),
    *(cr.quantile([0.1, 0.9], constraints=[each]) for each in CONSTRAINTS),
    *(
        cr.Model(
            LOSSES[0], p + cr.Fixed(p.on([0]).on([0])), lam=1e-5, constraints=p.of(np.eye(2)) <= 1e8, standardize=s
        )
        for p in PENALTIES
        for s in (False, True)
    ),
]


@pytest.mark.parametrize("model", MODELS)
def test_formulas_use_only_what_katex_and_mathjax_share(model):
    shown = model._repr_latex_()
    assert shown[0] == shown[-1] == "$"
    assert_balanced(shown)
    assert set(re.findall(r"\\([A-Za-z]+)", shown)) <= COMMANDS
    assert shown.count(r"\left") == shown.count(r"\right")
    assert not set(re.sub(r"\\.", "", shown[1:-1])) & set("$%#&~")
    assert not re.search(r"\de[-+]\d|_\w_|<[A-Za-z]", shown)


def test_formulas_say_what_is_solved():
    assert r"\mathrm{a\_b}(b)" in cr.Model(cr.SquaredLoss(), cr.CustomPenalty(a_b)).latex()
    assert r"1 \cdot 10^{-5}\,\lVert b \rVert_1" in cr.lasso(1e-5).latex()
    both = (0.5 * (cr.L1() + cr.L2()).on([0])).latex("b")
    assert both.startswith(r"0.5\,\left(") and both.endswith(r"\right)")


FRAME, MEDIANS = X[["$x$"]], cr.quantile([0.3, 0.7])
PICTURES = {
    "path": (lambda ax: cr.plot.path(result("path"), ax=ax), NAMES),
    "columns": (lambda ax: cr.plot.coefficients(result("fit"), ax=ax), NAMES),
    "groups": (lambda ax: cr.plot.coefficients(cr.group_lasso(NAMES, 0.1).fit(X.to_numpy(), Y), ax=ax), NAMES),
    "classes": (lambda ax: cr.plot.coefficients(result("classes"), ax=ax), NAMES),
    "levels": (lambda ax: cr.plot.quantile_coefficients(result("inference"), ax=ax), NAMES),
    "lines": (lambda ax: cr.plot.quantile_lines(MEDIANS.fit(FRAME, Y), FRAME, Y.rename("$y$"), ax=ax), ["$x$", "$y$"]),
    "signals": (lambda ax: cr.plot.signal(cr.denoise(X, cr.L1()), X, ax=ax), NAMES),
    "geometry": (lambda ax: cr.plot.geometry(MODEL, X, Y, columns=["$x$", "<b>"], ax=ax), ["coefficient of $x$"]),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_names_stay_text_in_pictures(kind):
    draw, names = PICTURES[kind]
    figure, svg = Figure(), io.BytesIO()
    draw(figure.subplots())
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    assert set(names) <= {each.text for each in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")}
