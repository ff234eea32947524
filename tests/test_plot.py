"""What the pictures draw, and that their text neither overlaps nor leaves the figure."""

import io
from itertools import combinations

import cvxpy as cp
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from matplotlib.text import Text

import cvxreg as cr
from tests.support import correlated

mpl.use("Agg")
rng = np.random.default_rng(0)
X = correlated(80, 5)
Y = X @ [2.0, 0.5, -1.0, 0, 0] + 3 + rng.standard_normal(80)
PAIR, LEVELS = X[:, :2], [0.9, 0.1, 0.5]
WIDE = pd.DataFrame(rng.standard_normal((100, 200))).add_prefix("a rather long name for the column number ")
WIDE_Y = WIDE.iloc[:, :12].sum(axis=1) + rng.standard_normal(100)
CLASSES = np.array(list("abcde"))[WIDE.to_numpy()[:, :5].argmax(1)]


@pytest.fixture(autouse=True)
def leaves_settings_alone():
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label() == label]
    return found.get_xydata()


def region(ax):
    return ax.patches[0].get_xy()[:-1]


def area(corners):
    x, y = corners.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def distance_to(point, corners):
    edges = np.roll(corners, -1, 0) - corners
    share = (((point - corners) * edges).sum(1) / np.maximum((edges**2).sum(1), 1e-300)).clip(0, 1)
    return np.hypot(*(corners + share[:, None] * edges - point).T).min()


def contours(ax):
    (found,) = [each for each in ax.collections if isinstance(each, ContourSet)]
    return {level: path.vertices for level, path in zip(found.levels, found.get_paths(), strict=True)}


def assert_legible(ax):
    ax.figure.canvas.draw()
    assert ax.get_xlabel() and ax.get_ylabel()
    tops = [each for each in ax.child_axes if each.get_xlabel()]
    ticks = [t for each in (ax, *tops) for t in each.get_xticklabels() if t.get_text()]
    low, high = sorted(ax.get_xlim())
    texts = [*ax.texts, *(t for t in ticks if low <= t.get_position()[0] <= high), ax.xaxis.label, ax.yaxis.label]
    boxes = [Text.get_window_extent(text) for text in texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_region_of_a_custom_penalty_is_the_true_one_and_the_solution_is_on_its_edge():
    kite = cr.CustomPenalty(lambda b: cp.sum(cp.pos(b)) + 4 * cp.sum(cp.neg(b)))
    model = cr.Model(cr.SquaredLoss(), kite, lam=0.4)
    ax, fit = cr.plot.geometry(model, PAIR, Y), model.fit(PAIR, Y)
    t, corners = kite(fit.coef), region(ax)
    assert np.allclose([kite(corner) for corner in corners], t, rtol=1e-5)
    assert area(corners) == pytest.approx((1.25 * t) ** 2 / 2, rel=1e-5)
    assert np.allclose(line(ax, "solution"), fit.coef) and distance_to(fit.coef, corners) < 1e-5
    assert np.allclose(line(ax, "unpenalized"), np.linalg.lstsq(PAIR - PAIR.mean(0), Y)[0])


def test_region_of_a_penalty_with_its_own_variables():
    def disc(b):
        radius = cp.Variable()
        return radius, [cp.norm(b - np.array([0.5, 0])) <= radius]

    corners = region(cr.plot.geometry(cr.ols(constraints=[cr.CustomPenalty(disc) <= 0.7]), PAIR, Y))
    assert np.allclose(np.hypot(*(corners - [0.5, 0]).T), 0.7, rtol=1e-5)
    assert area(corners) == pytest.approx(np.pi * 0.49, rel=2e-3)


@pytest.mark.parametrize("units", [(1, 1), (1e-6, 1e5)])
def test_region_follows_standardization_bounds_and_units(units):
    Z = PAIR * units
    corners = region(cr.plot.geometry(cr.lasso(t=1, standardize=True, constraints=[cr.Bounds(lower=0)]), Z, Y))
    assert area(corners * Z.std(0)) == pytest.approx(0.5, rel=1e-4)
    assert (corners * Z.std(0)).min() > -1e-5


def test_unbounded_and_degenerate_regions():
    ax = cr.plot.geometry(cr.ols(constraints=[cr.TotalVariation() <= 0.3]), PAIR, Y)
    assert np.abs(np.diff(region(ax))).max() == pytest.approx(0.3, rel=1e-4)
    assert region(ax)[:, 0].max() > ax.get_xlim()[1] or region(ax)[:, 1].max() > ax.get_ylim()[1]
    assert np.abs(cr.plot.geometry(cr.ridge(t=0), PAIR, Y).patches[0].get_xy()).max() < 1e-2


def test_a_slice_holds_the_other_coefficients():
    fit = cr.lasso(0.1).fit(X, Y)
    ax = cr.plot.geometry(fit, X, Y, columns=[2, 0])
    assert np.allclose(np.abs(region(ax)).sum(1), np.abs(fit.coef[[2, 0]]).sum(), rtol=1e-5)
    rest, two = Y - X[:, [1, 3, 4]] @ fit.coef[[1, 3, 4]], X[:, [2, 0]]
    assert np.allclose(line(ax, "unpenalized"), np.linalg.lstsq(two - two.mean(0), rest)[0])


@pytest.mark.parametrize(
    ("loss", "y"), [(cr.SquaredLoss(), Y), (cr.LogisticLoss(), Y > 4), (cr.QuantileLoss(0.7), Y)], ids=repr
)
def test_contours_are_those_of_the_loss_at_its_best_intercept(loss, y):
    given = {"sample_weight": np.arange(80) % 3, "offset": X[:, 4] / 2}
    fit = cr.lasso(t=0.7, loss=loss).fit(PAIR, y, **given)
    drawn = contours(cr.plot.geometry(fit, PAIR, y, **given))
    assert np.isclose(list(drawn), fit.loss_value, rtol=1e-6).sum() == 1
    for level, points in [(level, points) for level, points in drawn.items() if len(points)][:3]:
        b = points[len(points) // 2]
        there = cr.ols(loss=loss, constraints=[cr.Bounds(b, b)]).fit(PAIR, y, **given)
        assert there.loss_value == pytest.approx(level, rel=5e-3)


def test_separated_classes_have_no_unpenalized_point():
    ax = cr.plot.geometry(cr.ridge(0.1, loss=cr.LogisticLoss()), PAIR, PAIR[:, 0] > 0)
    assert "unpenalized" not in [each.get_label() for each in ax.lines]


def test_surface_marks_the_solution_at_its_loss():
    ax, fit = cr.plot.loss_surface(cr.lasso(t=1), PAIR, Y), cr.lasso(t=1).fit(PAIR, Y)
    assert np.allclose(np.array(ax.lines[-1].get_data_3d())[:, 1], [*fit.coef, fit.loss_value])
    assert ax.get_zlabel() == "loss"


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


def test_quantile_lines_hold_other_columns_at_their_median():
    fit = cr.quantile(LEVELS).fit(PAIR, Y)
    ax = cr.plot.quantile_lines(fit, PAIR, Y, column=1)
    assert np.array_equal(ax.lines[0].get_xydata().T, [PAIR[:, 1], Y])
    for k, tau in enumerate(LEVELS):
        x, y = line(ax, rf"$\tau$ = {tau}").T
        assert np.allclose(y, fit.intercept[k] + np.median(PAIR[:, 0]) * fit.coef[0, k] + x * fit.coef[1, k])
    assert_legible(ax)


@pytest.mark.parametrize("library", [pd, pl])
def test_quantile_lines_of_a_formula(library):
    frame = library.DataFrame({"dose": X[:, 0], "site": ["u", "v", "v", "v"] * 20, "out": Y})
    fit = cr.quantile(0.5).fit("out ~ dose + I(dose ** 2) + site", data=frame)
    ax = cr.plot.quantile_lines(fit, frame, "out", column="dose")
    x, y = ax.lines[1].get_xydata().T
    assert np.allclose(y, fit.predict(pd.DataFrame({"dose": x, "site": "v"})))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "out")


def test_interval_bands():
    x = X[:, 0]
    interval = cr.prediction_interval(cr.quantile([0.1, 0.8]), x, Y)
    ax = cr.plot.interval_band(interval, x, Y)
    lower, upper = interval.predict(x).T
    assert np.array_equal(ax.lines[-1].get_xdata(), x[(lower > Y) | (upper < Y)])
    assert np.allclose(ax.lines[1].get_ydata(), interval.predict(ax.lines[1].get_xdata())[:, 1])
    boot = cr.bootstrap(cr.quantile(0.5), x, Y, n_resamples=10)
    band = cr.plot.interval_band(boot, x, Y, level=0.8).collections[0].get_paths()[0].vertices
    assert np.isclose(band[:, 1, None], np.ravel(boot.band([x.max()], level=0.8))).any(0).all()


def test_coefficients_against_the_level():
    fit = cr.quantile(LEVELS).fit(PAIR, Y)
    ax = cr.plot.quantile_coefficients(fit, 1, level=0.9)
    assert np.allclose(line(ax, "x1").T, [[0.1, 0.5, 0.9], fit.coef[1, [1, 2, 0]]])
    assert np.isin(
        np.array(fit.inference.confidence_intervals(0.9))[:, 2], ax.collections[0].get_paths()[0].vertices
    ).all()
    assert np.allclose(cr.plot.quantile_coefficients(fit, "(intercept)").lines[0].get_ydata(), np.sort(fit.intercept))


def test_signal():
    y = pd.Series(np.repeat([0.0, 2.0], 40) + X[:, 3] / 3, np.arange(1900, 1980), name="flow")
    fit = cr.denoise(y, cr.TotalVariation(), lam=3)
    ax = cr.plot.signal(fit, y)
    assert np.array_equal(line(ax, "data").T, [y.index, y]) and np.array_equal(line(ax, "fit")[:, 1], fit.coef)
    assert ax.lines[1].get_drawstyle() == "steps-mid" and ax.get_ylabel() == "flow"


def test_coefficients_take_their_groups_from_the_penalty():
    penalty = 2 * cr.LatentGroupL2({"p": [0, 1], "q": [1, 2]}).on([4, 0, 2]) + cr.L1()
    fit = cr.Model(cr.SquaredLoss(), penalty, lam=0.1).fit(X, Y)
    ax, order = cr.plot.coefficients(fit), [4, 0, 0, 2, 1, 3]
    assert [text.get_text() for text in ax.get_xticklabels()] == [f"x{place}" for place in order]
    assert [text.get_text() for text in ax.child_axes[0].get_xticklabels()] == ["p", "q"]
    assert np.array_equal(line(ax, "nonzero")[:, 1], [b for b in fit.coef[order] if b])
    assert np.array_equal(line(ax, "zero")[:, 0], np.flatnonzero(fit.coef[order] == 0))


def test_coefficients_by_class_and_of_many_columns():
    fit = cr.lasso(0.06, loss=cr.MultinomialLoss()).fit(WIDE, CLASSES)
    ax, active = cr.plot.coefficients(fit), fit.coef[fit.coef.any(1)]
    cells = ax.collections[0].get_array()
    assert np.array_equal(cells.filled(0), active.T) and np.array_equal(cells.mask, active.T == 0)
    assert [text.get_text() for text in ax.get_yticklabels()] == list("abcde")
    assert f"{200 - len(active)} more" in ax.get_xlabel()
    assert_legible(ax)
    assert_legible(cr.plot.coefficients(cr.ridge(1).fit(WIDE, WIDE_Y), groups=np.arange(200) // 4))
    assert_legible(cr.plot.coefficients(cr.lasso(100).fit(WIDE, WIDE_Y)))


def test_given_axes_are_used_and_no_figure_is_made():
    left, right = mpl.figure.Figure().subplots(1, 2)
    assert cr.plot.path(cr.lasso().path(X, Y, n_lams=3), ax=left) is left
    assert cr.plot.geometry(cr.lasso(), PAIR, Y, ax=right) is right
    left.figure.savefig(io.BytesIO(), format="pdf")
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: cr.plot.path(cr.lasso().fit(X, Y)), "model.path"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), against="df"), "needs the data"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), against="lambda"), "against is"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), color="red"), "color is given"),
        (lambda: cr.plot.path(cr.lasso().path(X, Y), ax=plt.subplots(2)[1]), "one matplotlib Axes"),
        (lambda: cr.plot.geometry(cr.lasso(), X, Y), "columns must name two"),
        (lambda: cr.plot.geometry(cr.lasso(), np.c_[X[:, 0], np.full(80, 14.62)], Y), "constant"),
        (lambda: cr.plot.loss_surface(cr.lasso(), PAIR, Y, ax=plt.gca()), "three-dimensional"),
        (lambda: cr.plot.equivalence(cr.verify_equivalence(cr.lasso(), X, Y)), "path=True"),
        (lambda: cr.plot.quantile_lines(cr.quantile().fit(X, Y), X, Y), "column="),
        (lambda: cr.plot.quantile_lines(cr.ols().fit(X, Y), X, Y), "quantile fit"),
        (lambda: cr.plot.quantile_coefficients(cr.quantile().fit(X, Y)), "one level"),
        (lambda: cr.plot.signal(cr.lasso().fit(X, Y), Y), "denoised"),
    ],
)
def test_bad_input_is_explained_and_draws_nothing(draw, message):
    with pytest.raises(cr.InputError, match=message):
        draw()
    assert not any(ax.has_data() for number in plt.get_fignums() for ax in plt.figure(number).axes)
