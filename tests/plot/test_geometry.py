"""The loss and the feasible region over two coefficients."""

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.contour import ContourSet

import cvxreg as cr
from tests.plot.support import PAIR, X, Y, distance_to, line


def region(ax):
    return ax.patches[0].get_xy()[:-1]


def area(corners):
    x, y = corners.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def contours(ax):
    (found,) = [each for each in ax.collections if isinstance(each, ContourSet)]
    return {level: path.vertices for level, path in zip(found.levels, found.get_paths(), strict=True)}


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
