"""Signals beyond the taut string: trend filtering, graphs, weights, positions and gaps."""

from decimal import Decimal, localcontext

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import isotonic_regression, nnls

import cvxreg as cr
from cvxreg.solve.engines.signal.base import SignalEngine
from tests.support import assert_matches_declaration

TV = cr.TotalVariation
MEDIAN = cr.QuantileLoss(0.5, reduction="sum")


def wavy(n, seed=0):
    u = np.linspace(0, 1, n)
    return np.sin(8 * u) + 3 * np.abs(u - 0.4) + 0.3 * np.random.default_rng(seed).standard_normal(n)


def positions(n):
    return np.sort(np.random.default_rng(1).uniform(0, n, n))


def grid(side):
    pixel = np.arange(side * side).reshape(side, side)
    return np.vstack([np.column_stack([a[:-1].ravel(), a[1:].ravel()]) for a in (pixel, pixel.T)])


def solve_exactly(A, b):
    """Gauss-Jordan elimination on arrays of any numbers, for a positive definite A."""
    both = np.column_stack([A, b])
    for j in range(len(A)):
        row = both[j] / both[j, j]
        both -= np.outer(both[:, j], row)
        both[j] = row
    return both[:, -1]


def trend_in_60_digits(y, x, order, lam, near):
    """By an active-set method on the falling factorial basis, started from the peaks of `near`'s duals."""
    with localcontext(prec=60):
        y, x, near, lam = *(np.array([Decimal(v) for v in each.tolist()]) for each in (y, x, near)), Decimal(lam)
        spans = [(x[j:] - x[:-j]) / j for j in range(1, order)]

        def duals(fit):
            u = y - fit
            for span in (*spans, 1):
                u = -np.cumsum(u)[:-1] * span
            return u

        def column(row):
            v = np.array([Decimal(int(i == row)) for i in range(len(y) - order)])
            for span in (1, *spans[::-1]):
                v = np.append(Decimal(0), np.cumsum(v * span))
            return v

        u = duals(near)
        size = np.abs(u.astype(float))
        peaks = np.flatnonzero((size > 0.999 * float(lam)) & (size > np.roll(size, 1)) & (size >= np.roll(size, -1)))
        knots = {row: (1 if u[row] > 0 else -1, column(row)) for row in peaks}
        powers = [(x + 1) ** j for j in range(order)]
        for _ in range(40):
            B = np.array([*powers, *(each for _, each in knots.values())])
            signs = np.array([0] * order + [sign for sign, _ in knots.values()], object)
            coef = solve_exactly(B @ B.T, B @ y - lam * signs)
            if min(coef * signs) < 0:
                del knots[list(knots)[np.argmin(coef * signs) - order]]
                continue
            u = duals(coef @ B)
            if abs(u[row := np.argmax(np.abs(u))]) <= lam * (1 + Decimal("1e-30")):
                return (coef @ B).astype(float)
            knots[row] = (1 if u[row] > 0 else -1, column(row))
    raise AssertionError("The reference did not converge")


@pytest.mark.parametrize(
    ("order", "n", "share", "uneven"),
    [(2, 20_000, 0.5, True), (3, 20_000, 0.999, False), (3, 20_000, 0.5, True), (4, 5000, 0.9, False)],
)
def test_near_lambda_max_a_trend_matches_extended_precision(order, n, share, uneven):
    y, x = wavy(n), positions(n) if uneven else np.arange(n * 1.0)
    penalty = TV(order, x=x)
    lam = share * cr.signal_model(penalty).lambda_max(None, y)
    fit = cr.denoise(y, penalty, lam=lam)
    assert fit.route == "trend filter"
    np.testing.assert_allclose(fit.coef, trend_in_60_digits(y, x, order, lam, fit.coef), rtol=0, atol=1e-9)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_lambda_max_is_the_largest_dual_of_the_polynomial_fit(order):
    y, weight, x = wavy(500), np.arange(500) % 4, np.arange(500)
    polynomial = np.polynomial.Polynomial.fit(x, y, order - 1, w=np.sqrt(weight))(x)
    duals = weight * (y - polynomial)
    for _ in range(order):
        duals = np.cumsum(duals)[:-1]
    path = cr.denoise_path(y, TV(order), sample_weight=weight, n_lams=4)
    assert path.lams[0] == pytest.approx(np.abs(duals).max(), rel=1e-8)
    np.testing.assert_allclose(path.coefs[0], polynomial, atol=1e-10)
    assert not len(path[0].change_points) and len(path[1].change_points)


def test_lambda_max_on_a_graph_is_the_least_largest_flow():
    y, penalty = wavy(64), TV(edges=grid(8))
    flow = cp.Variable(len(grid(8)))
    least = cp.Problem(cp.Minimize(cp.norm_inf(flow)), [penalty.differences(64).T @ flow == y - y.mean()]).solve()
    assert cr.signal_model(penalty).lambda_max(None, y) == pytest.approx(least, rel=1e-6)


DIFFERENCES = {
    "graph cuts": [
        TV(edges=grid(6)),
        TV(edges=np.random.default_rng(0).integers(36, size=(40, 2))) + 0.3 * cr.L1(np.arange(36) % 3),
        cr.CustomPenalty(lambda b: cp.sum(cp.pos(cp.diff(b))) + cp.abs(b[3:] - b[:-3]) @ np.linspace(0, 1, 33)),
    ],
    "trend filter": [
        TV(2),
        TV(3, x=positions(36)) + cr.Fixed(0.2 * cr.L2Squared()),
        cr.CustomPenalty(lambda b: cp.norm1(2 * b[1:-1] - b[2:] - b[:-2]) + 0.1 * cp.norm1(b)),
        cr.CustomPenalty(lambda b: cp.sum(cp.huber(cp.diff(b[5:], 2), 0.01))),
    ],
}
EVERY = [(route, penalty) for route, penalties in DIFFERENCES.items() for penalty in penalties]


@pytest.mark.parametrize(("route", "penalty"), EVERY)
@pytest.mark.parametrize(
    "loss", [cr.SquaredLoss(reduction="sum"), cr.HuberLoss(0.2), MEDIAN, cr.PoissonLoss()], ids=repr
)
def test_any_loss_with_weights_matches_the_declaration(route, penalty, loss):
    y, weight = np.exp(wavy(36)).round(1), np.arange(1, 37) % 7 * 10.0 ** (np.arange(36) % 3 - 1)
    fit = cr.denoise(y, penalty, lam=0.7 if loss.reduction == "sum" else 0.01, loss=loss, sample_weight=weight)
    assert fit.route.removeprefix("Newton > ") == route
    assert_matches_declaration(fit, None, y, sample_weight=weight)


@pytest.mark.parametrize(("route", "penalty"), [EVERY[0], EVERY[3]])
def test_bounds_and_budgets_have_the_declared_duals(route, penalty):
    y = np.column_stack([wavy(36), wavy(36, 1)])
    fit = cr.denoise(y, penalty, t=5 if route == "graph cuts" else 1, constraints=[cr.Bounds(upper=1.3)])
    assert fit.route == route and fit.coef.max() == 1.3
    budget, upper = assert_matches_declaration(fit, None, y, coef=1e-5).problem.constraints
    assert fit.multipliers[0] == pytest.approx(budget.dual_value, rel=1e-4)
    assert fit.duals[0].sum() == pytest.approx(upper.dual_value.sum(), rel=1e-4)


def test_an_order_constraint_is_isotonic_regression():
    y, weight = wavy(3000), np.random.default_rng(0).exponential(size=3000)
    fit = cr.denoise(y, None, constraints=[cr.CustomConstraint(lambda b: [cp.diff(b) >= 0])], sample_weight=weight)
    assert fit.route == "graph cuts"
    np.testing.assert_allclose(fit.coef, isotonic_regression(y, weights=weight).x, atol=1e-12)


@pytest.mark.parametrize("order", [2, 4])
def test_a_shape_constraint_is_nonnegative_least_squares(order):
    y, knots = wavy(150), np.eye(150)[:, order:]
    for _ in range(order):
        knots = knots.cumsum(0) / 150
    polynomials = np.linalg.qr(np.vander(np.linspace(-1, 1, 150), order))[0]
    rest = np.eye(150) - polynomials @ polynomials.T
    fit = cr.denoise(y, None, constraints=[cr.CustomConstraint(lambda b: [cp.diff(b, order) >= 0])])
    assert fit.route == "trend filter"
    assert fit.objective == pytest.approx(nnls(rest @ knots, rest @ y)[1] ** 2 / 2, rel=1e-9)


@pytest.mark.parametrize("lam", [0.01, 3.0, 1e4, 1e30])
def test_cuts_on_a_shuffled_chain_equal_the_taut_string(lam):
    y, order = wavy(50_000).round(1), np.random.default_rng(0).permutation(50_000)
    shuffled = cr.denoise(
        y[np.argsort(order)], TV(edges=np.column_stack([order[:-1], order[1:]])), lam=2 * lam, sample_weight=2.0
    )
    plain = cr.denoise(y, TV(), lam=lam)
    assert shuffled.route == "graph cuts"
    np.testing.assert_allclose(shuffled.coef[order], plain.coef, rtol=0, atol=1e-11)
    assert np.array_equal(np.flatnonzero(np.diff(shuffled.coef[order])) + 1, plain.change_points)


@pytest.mark.parametrize("penalty", [TV(2), TV(3), TV(edges=grid(30))], ids=["linear", "quadratic", "image"])
@pytest.mark.parametrize(("level", "unit"), [(5e6, 1.0), (0.0, 1e-12), (-3e12, 1e9)])
def test_level_and_units_do_not_matter(penalty, level, unit):
    y, lam = (wavy(900) * unit + level - level) / unit, 1.0 if penalty.order == 1 else 100.0
    plain, moved = cr.denoise(y, penalty, lam=lam), cr.denoise(y * unit + level, penalty, lam=lam * unit)
    assert moved.route == plain.route
    np.testing.assert_allclose((moved.coef - level) / unit, plain.coef, rtol=0, atol=1e-8)
    assert moved.penalty_value / unit == pytest.approx(plain.penalty_value, rel=1e-8)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("tau", [0.1, 0.5])
def test_a_long_quantile_trend_splits_the_data(order, tau):
    y = wavy(10_000)
    fit = cr.denoise(y, TV(order), lam=30.0**order, loss=cr.QuantileLoss(tau, reduction="sum"))
    assert fit.route == ("trend filter" if order > 1 else "graph cuts")
    assert (y < fit.coef).mean() <= tau <= (y <= fit.coef).mean()
    assert (y == fit.coef).sum() >= len(fit.change_points) + order  # a vertex


def test_a_signal_without_noise_has_knots_nearly_everywhere():
    y = np.sin(np.arange(20_000) * 17 / 20_000)
    fit = cr.denoise(y, TV(3), lam=1)
    assert fit.route == "trend filter" and len(fit.change_points) > 10_000
    assert fit.objective < np.abs(np.diff(y, 3)).sum()
    assert cr.signal_model(TV(2)).lambda_max(None, np.arange(50.0)) == 0


def test_squared_differences_are_a_hodrick_prescott_filter():
    y, D = wavy(300), np.diff(np.eye(300), 2, axis=0)
    fit = cr.denoise(y, cr.CustomPenalty(lambda b: cp.sum_squares(cp.diff(b, 2)) / 2), lam=1e12)
    assert fit.route == "trend filter"
    np.testing.assert_allclose(
        fit.coef, np.linalg.lstsq(np.vstack([1e6 * D, np.eye(300)]), np.append(np.zeros(298), y))[0], atol=1e-7
    )


def test_an_outlier_pulls_no_harder_than_its_edges():
    near, far = (cr.denoise(np.where(np.arange(900) == 5, peak, wavy(900)), TV(edges=grid(30))) for peak in (50, 1e9))
    assert far.route == "graph cuts"
    np.testing.assert_allclose(np.delete(far.coef, 5), np.delete(near.coef, 5), rtol=0, atol=1e-12)


def test_the_rows_of_a_fold_are_a_signal_with_gaps():
    y, rows, model = wavy(200), np.random.default_rng(0).permutation(200)[:150], cr.signal_model(TV(2), 5)
    fold = model.fit(sp.eye_array(200, format="csr")[rows], y[rows])
    assert fold.route == "trend filter"
    np.testing.assert_allclose(fold.coef, model.fit(None, np.where(np.isin(np.arange(200), rows), y, np.nan)).coef)


def test_levels_of_a_signal_can_be_kept_from_crossing():
    y, loss = wavy(60), cr.QuantileLoss([0.45, 0.5, 0.55], reduction="sum")
    assert np.diff(cr.denoise(y, TV(2), lam=1.3, loss=loss).coef).min() < -1e-3
    assert np.diff(cr.denoise(y, TV(2), lam=1.3, loss=loss, constraints=[cr.NonCrossing()]).coef).min() > -1e-12


@pytest.mark.parametrize("order", [1, 2])
def test_a_gap_acts_as_a_missing_position(order):
    y, seen = wavy(400), np.random.default_rng(0).random(400) < 0.7
    seen[:5] = seen[200:260] = False
    fit = cr.denoise(np.where(seen, y, np.nan), TV(order), lam=3)
    without = cr.denoise(y[seen], TV(order, x=np.flatnonzero(seen)), lam=3)
    np.testing.assert_allclose(fit.coef[seen], without.coef, atol=1e-10)
    assert np.abs(np.diff(fit.coef, order)).sum() == pytest.approx(without.penalty_value, rel=1e-9)
    assert np.array_equal(cr.denoise(np.ma.array(y, mask=~seen), TV(order), lam=3).coef, fit.coef)
    slack = cr.denoise(np.where(seen, y, np.nan), TV(order), t=400)
    assert slack.route == fit.route and slack.multipliers[0] == 0
    np.testing.assert_allclose(slack.coef[seen], y[seen], atol=1e-9)


def test_a_pandas_signal_keeps_its_index_and_names_its_change_points():
    days = pd.date_range("2024-01-01", periods=90, tz="UTC", name="day").delete([3, 4, 50])
    elapsed = np.asarray((days - days[0]).days)
    y = pd.Series(np.abs(elapsed - 40), days, dtype="Float64").mask(elapsed == 70)
    fit = cr.denoise(y, TV(2, x=days), lam=1e-3, loss=MEDIAN)
    pd.testing.assert_series_equal(fit.to_pandas(), pd.Series(np.abs(elapsed - 40.0), days, name="coef"))
    assert list(fit.change_points) == [pd.Timestamp("2024-02-10", tz="UTC")]
    assert fit.penalty_value == pytest.approx(2)


def test_change_points_on_a_chain_and_on_a_graph():
    y = np.repeat([0.0, 5.0, 1.0], 3)
    assert cr.denoise(y, TV(), t=8).change_points.tolist() == [3, 6]
    assert cr.denoise(y, TV(edges=[(0, 1), (1, 3), (8, 6), (5, 8)]), lam=0.1).change_points.tolist() == [[1, 3], [5, 8]]
    with pytest.raises(cr.InputError, match="absolute differences"):
        _ = cr.denoise(y, cr.L1()).change_points


@pytest.mark.parametrize("penalty", [TV(2), TV(edges=grid(6))], ids=["trend", "image"])
@pytest.mark.parametrize("spoil", [lambda x: x + 1e-5, lambda x: np.roll(x, 1), lambda x: x * np.nan])
def test_the_check_catches_a_wrong_signal(monkeypatch, penalty, spoil):
    right = SignalEngine.minimize

    def wrong(*arguments):
        found = right(*arguments)
        found[0, :36] = spoil(found[0, :36])
        return found

    monkeypatch.setattr(SignalEngine, "minimize", wrong)
    assert "failed" in cr.denoise(wavy(36), penalty, lam=0.2).route


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: TV(2, x=[0, 1, 1, 2]), "repeats a position at row 2"),
        (lambda: TV(2, x=[0, 2, 1, 3]), "out of order at row 2"),
        (lambda: TV(2, x=[0, np.nan, 1]), "x"),
        (lambda: TV(edges=[(0, 1)], x=[0, 1]), "not both"),
        (lambda: cr.denoise(wavy(5), TV(2, x=[0, 1, 2])), "3 positions for 5"),
        (lambda: cr.denoise(wavy(5), TV(edges=[(0, 5)])), "out of range"),
        (lambda: cr.denoise([1, np.inf, np.nan], TV()), "infinite value at row 1"),
        (lambda: cr.denoise([np.nan] * 3, TV()), "every row"),
        (lambda: cr.denoise([[1, 2], [np.nan, 3]], TV()), "only some columns at row 1"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(cr.InputError, match=cause):
        call()
