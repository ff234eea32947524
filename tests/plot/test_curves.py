"""Paths, cross-validation and the equivalence curve."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import cvxreg as cr
from cvxreg.plot.wording import term_name
from tests.plot.support import (
    CLASSES,
    DIABETES,
    KINDS,
    PROGRESS,
    WIDE,
    WIDE_Y,
    X,
    Y,
    assert_legible,
    distance_to,
    line,
    texts,
)


@pytest.mark.parametrize("against", ["lam", "t", "df"])
def test_path_draws_each_coefficient_from_tight_to_loose(against):
    lams = np.geomspace(0.001, 3, 12)
    path = cr.ridge().path(X, Y, lams=lams)
    d = np.linalg.svd(X - X.mean(0), compute_uv=False)
    expected = {"lam": lams, "t": (path.coefs**2).sum(1), "df": (d**2 / (d**2 + 160 * lams[:, None])).sum(1)}
    ax = cr.plot.path(path, X if against == "df" else None, against=against)
    for place in range(5):
        assert np.allclose(line(ax, f"x{place}")[::-1].T, [expected[against], path.coefs[:, place]])
    assert ax.xaxis_inverted() == (against == "lam")


def test_lasso_against_df_shows_one_fit_for_each_count():
    path = cr.lasso().path(X, Y)
    df, values = line(cr.plot.path(path, X, against="df"), "x0").T
    assert np.allclose(df, np.unique(path.n_nonzero))
    assert np.array_equal(values, [path.coefs[path.n_nonzero == count][-1, 0] for count in df.round()])


def test_long_names_fit_on_a_plain_figure():
    assert_legible(cr.plot.path(cr.lasso().path(WIDE, WIDE_Y, n_lams=5), ax=plt.subplots()[1]))
    assert_legible(cr.plot.coefficients(cr.lasso(0.3).fit(WIDE, WIDE_Y), ax=plt.subplots()[1]))


def test_path_scales():
    with_zero = cr.plot.path(cr.lasso().path(X, Y, lams=[1, 0.1, 0.01, 0]))
    assert with_zero.get_xscale() == "symlog" and min(with_zero.get_xlim()) <= 0
    assert_legible(with_zero)
    assert cr.plot.path(cr.lars_path(*cr.datasets.load_fiscal_revenue().train)).get_xscale() == "linear"
    budgets = cr.ridge(t=1).path(X, Y, ts=[0, 1, 2, 50])
    assert np.array_equal(line(cr.plot.path(budgets), "x0")[:, 0], [0, 1, 2, 50])
    assert np.isfinite(cr.plot.path(budgets, against="lam").get_xlim()).all()


def test_200_coefficients_stay_legible_when_the_figure_shrinks():
    path = cr.lasso().path(WIDE, WIDE_Y, n_lams=20)
    ax = cr.plot.path(path)
    assert len(ax.texts) == 10 and 10 + len(ax.collections[0].get_segments()) == path.coefs.any(0).sum()
    assert_legible(ax)
    ax.figure.set_size_inches(5, 2.6)
    assert_legible(ax)
    assert_legible(cr.plot.path(path, labels=200))
    assert len(cr.plot.path(path, labels=list(WIDE.columns[:2])).texts) == 2
    assert not cr.plot.path(path, labels=0).texts


def test_path_of_one_class_on_the_standardized_scale():
    Z = WIDE.to_numpy()[:, :5] * [1, 10, 100, 1, 1]
    path = cr.lasso(loss=cr.MultinomialLoss(), standardize=True).path(Z, CLASSES, lams=[0.1, 0.05])
    ax = cr.plot.path(path, output="c", standardized=True)
    assert np.allclose(line(ax, "x2")[:, 1], path.coefs[:, 2, 2] * Z[:, 2].std())
    assert "x2 (c)" in [text.get_text() for text in cr.plot.path(path).texts]


@pytest.mark.parametrize("standardize", [False, True])
def test_paths_share_a_scale_when_units_differ(standardize):
    path = cr.lasso(standardize=standardize).path(DIABETES, PROGRESS, n_lams=8)
    ax, raw = cr.plot.path(path), cr.plot.path(path, standardized=False)
    assert np.allclose(line(ax, "bmi")[:, 1], path.coefs[:, 2] * DIABETES["bmi"].std(ddof=0))
    assert np.array_equal(line(raw, "bmi")[:, 1], path.coefs[:, 2])
    assert (ax.get_ylabel(), raw.get_ylabel()) == ("standardized coefficient", "coefficient")


def test_paths_are_coloured_by_group():
    path = cr.group_lasso(KINDS, standardize=True).path(DIABETES, PROGRESS, n_lams=8)
    ax = cr.plot.path(path)
    colours = {each.get_label(): each.get_color() for each in ax.lines}
    by_group = [{colours[name] for name in members} for members in KINDS.values()]
    assert [len(each) for each in by_group] == [1, 1, 1] and len(set.union(*by_group)) == 3
    assert texts(ax.get_legend().get_texts()) == list(KINDS) and texts(ax.texts) == list(DIABETES)
    assert texts(cr.plot.path(path, labels=2).texts) == ["body", "serum"]
    given = cr.plot.path(cr.lasso().path(DIABETES, PROGRESS, n_lams=8), groups=KINDS, labels=["bmi", "bp"])
    assert len({each.get_color() for each in given.lines[1:]}) == 1


@pytest.mark.parametrize(
    ("loss", "scoring", "words"),
    [
        (cr.SquaredLoss(), None, "mean squared error / 2"),
        (cr.SquaredLoss(), "mae", "mean absolute error"),
        (cr.SquaredLoss(), "neg_median_absolute_error", "negative median absolute error"),
        (cr.QuantileLoss(0.9), None, "mean check loss (τ = 0.9)"),
        (cr.HuberLoss(2), None, "mean Huber loss (δ = 2)"),
        (cr.GammaLoss(), None, "mean deviance / 2"),
    ],
)
def test_scores_are_named_in_words(loss, scoring, words):
    cv = cr.cross_validate(cr.lasso(loss=loss), X, abs(Y), cv=2, lams=[0.1, 0.01], scoring=scoring)
    assert cr.plot.cross_validation(cv).get_ylabel() == f"held-out {words}"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("C(race)[T.black]:np.log(age)", "race: black × log(age)"),
        ("C(dose, levels=[1, 2])[T.2]", "dose: 2"),
        ("time[T.9:30 np.m]", "time: 9:30 np.m"),
        ("age[T.(20, 30]]:I(x ** 2)", "age: (20, 30] × x²"),
        ("I(a + b):c", "(a + b) × c"),
        ("bs(x, df=4)[2]", "bs(x): 2"),
        ("cs(x, df=4)[2]", "cs(x): 2"),
    ],
)
def test_terms_are_named_in_words(name, words):
    assert term_name(name) == words


@pytest.mark.parametrize("grid", [{"lams": [*np.geomspace(2, 0.01, 9), 0]}, {"ts": np.linspace(0, 4, 9)}])
def test_cross_validation_curve_band_and_choices(grid):
    cv = cr.cross_validate(cr.lasso(), X, Y, cv=4, **grid)
    ax = cr.plot.cross_validation(cv)
    assert np.allclose(line(ax, "mean").T, [cv.grid, cv.mean])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert np.isin([cv.mean - cv.se, cv.mean + cv.se], band).all()
    assert [each.get_xdata()[0] for each in ax.lines[1:]] == list(cv.grid[[cv.index_min, cv.index_1se]])
    assert_legible(ax)
    assert cr.plot.path(cv).lines[-1].get_xdata()[0] == cv.grid[cv.index_1se]


def test_multipliers_lie_on_the_curve_and_failures_stand_out():
    lams = [1, 0.3, 0.1]
    ax = cr.plot.equivalence(cr.verify_equivalence(cr.lasso(), X, Y, lams=lams))
    expected = np.array([(np.abs(cr.lasso(lam).fit(X, Y).coef).sum(), lam) for lam in lams])
    assert np.allclose(line(ax, "multipliers"), expected, rtol=1e-5)
    assert max(distance_to(point, line(ax, "penalized fits")) for point in expected) < 1e-6
    wrong = cr.plot.equivalence(cr.verify_equivalence(cr.lasso(), X, Y, lams=lams, ts=[0.1, 0.2, 0.3]))
    assert len(line(wrong, "multipliers that do not match")) == 3


def test_the_equivalence_plot_shows_the_budget_on_the_loss():
    curve = cr.verify_equivalence(cr.lasso(), X, Y, path=True, n_lams=4, all_forms=True)
    ax = cr.plot.equivalence(curve)
    np.testing.assert_allclose(ax.lines[-1].get_xydata()[-3:], np.column_stack([curve.ts, curve.lams])[1:], rtol=1e-6)
    shown = {float(label.get_text()) for label in ax.child_axes[0].get_xticklabels()}
    assert shown <= {float(f"{eps:.3g}") for eps in curve.epss} and len(shown) > 2
