"""The fused signal: the taut string, its one-pass check, and the direct route of `denoise`."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

import cvxreg as cr
from cvxreg.forms.atoms import taut_string
from cvxreg.forms.prox import Chains
from tests.support import assert_matches_declaration

TV = cr.TotalVariation()


def signals(n):
    rng, u = np.random.default_rng(0), np.linspace(0, 1, n)
    return {
        "blocks": rng.standard_normal(n)[np.cumsum(rng.random(n) < 0.05) - 1] + 0.5 * rng.standard_normal(n),
        "ramp": u,
        "waves": np.sin(20 * u),
        "walk": rng.standard_normal(n).cumsum(),
        "ties": rng.integers(0, 3, n) * 0.1,
        "zigzag": (-1.0) ** np.arange(n) * u,
        "constant": np.full(n, 14.62),
    }


def assert_optimal(y, x, lam):
    """The optimality conditions, in terms of the running sum of the residuals."""
    running, steps = np.cumsum(y - x), np.sign(np.diff(x))
    slack = 1e-9 * (lam + np.abs(y).max())
    assert abs(running[-1]) <= slack and np.abs(running).max() <= lam + slack
    np.testing.assert_allclose(running[:-1][steps != 0], -lam * steps[steps != 0], rtol=0, atol=slack)


def frozen(values):
    values.flags.writeable = False
    return values


@pytest.mark.parametrize("name", signals(2))
@pytest.mark.parametrize("n", [1, 2, 3, 17, 5000])
def test_both_algorithms_are_exact(name, n):
    y = frozen(signals(n)[name])
    for lam in (1e-4, 0.1, 2.0, 50.0, 1e7):
        fit, hull = cr.denoise(y, TV, lam=lam), np.empty(n)
        taut_string.pull_taut(y, lam, hull, 0, 0.0)
        assert fit.route == "direct prox"
        assert_optimal(y, fit.coef, lam)
        assert_optimal(y, hull, lam)


def test_a_slow_ramp_is_handed_to_the_linear_algorithm():
    y = frozen(np.linspace(0, 1, 200_000))
    assert taut_string.scan(y, 100.0, np.empty(len(y)))[0] < len(y) / 10
    ends = y.copy()
    ends[[0, -1]] += 100.0, -100.0
    np.testing.assert_allclose(cr.denoise(y, TV, lam=100).coef, isotonic_regression(ends).x, atol=1e-12)


@pytest.mark.parametrize("name", ["blocks", "waves"])
def test_a_large_mean_costs_only_its_own_rounding(name):
    y = (signals(20_000)[name] + 1e9) - 1e9
    fit = cr.denoise(y + 1e9, TV, lam=30)
    assert fit.route == "direct prox"
    np.testing.assert_allclose(fit.coef - 1e9, cr.denoise(y, TV, lam=30).coef, rtol=0, atol=10 * np.spacing(1e9))


def test_ties_leave_no_steps_of_rounding_size():
    steps = np.abs(np.diff(cr.denoise(signals(5000)["ties"], TV, lam=0.1).coef))
    assert steps[steps > 0].min() > 1e-6


@pytest.mark.parametrize("mean", [0.0, 1e6])
@pytest.mark.parametrize("spoil", [lambda x: x + 1e-6, lambda x: np.roll(x, 1), lambda x: x * np.nan])
def test_the_check_catches_a_wrong_signal(monkeypatch, spoil, mean):
    fuse = Chains.prox
    monkeypatch.setattr(Chains, "prox", lambda *arguments: spoil(fuse(*arguments)))
    assert "after direct prox failed" in cr.denoise(signals(50)["blocks"] + mean, TV, lam=1).route


@pytest.mark.parametrize(
    "model",
    [
        cr.signal_model(0.2 * cr.L1() + TV),
        cr.signal_model(TV + cr.Fixed(0.1 * cr.L1() + 0.3 * cr.L2Squared()), 0.5),
        cr.signal_model(TV, 0.02, loss=cr.SquaredLoss()),
        cr.signal_model(TV, t=2.0),
        cr.signal_model(TV, t=1e3),
        cr.signal_model(cr.L1(), 0.1, constraints=[TV <= 2]),
        cr.signal_model(cr.SortedL1(), t=5.0),
        cr.signal_model(cr.L1(), 0.1, constraints=[cr.Bounds(0, 1)]),
    ],
    ids=repr,
)
@pytest.mark.parametrize("columns", [1, 2])
def test_the_direct_route_matches_the_declaration(model, columns):
    y = np.column_stack([signals(20)[name] for name in ("blocks", "walk")[:columns]]).squeeze()
    kept, offset = y.copy(), np.linspace(0, 1, 20)
    fit = model.fit(None, y, offset=offset)
    assert fit.route == "direct prox" and (y == kept).all()
    assert_matches_declaration(fit, None, y, coef=1e-5, offset=offset)
    np.testing.assert_allclose(fit.multipliers, model.fit(None, y, offset=offset, solver="conic").multipliers, 1e-6)


def test_paths_run_from_the_mean_to_the_data():
    y = signals(300)["blocks"]
    top = np.abs(np.cumsum(y - y.mean())).max()
    path = cr.denoise_path(y, TV, n_lams=8)
    assert path.lams[0] == pytest.approx(top) and path.coefs[0] == pytest.approx(np.full(300, y.mean()))
    back = cr.denoise_path(y, TV, ts=path.ts)
    assert set(path.routes) == set(back.routes) == {"direct prox"}
    np.testing.assert_allclose(back.lams, path.lams, rtol=1e-6)
    unchanged = cr.denoise(y, TV, lam=0).coef
    assert (unchanged == y).all() and y.flags.writeable and not np.shares_memory(unchanged, y)
