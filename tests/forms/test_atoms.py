"""Each atom's prox, nearest subgradient, face and Hessian, against CVXPY and difference quotients."""

import cvxpy as cp
import numpy as np
import pytest

from cvxreg.forms.read import read
from tests.support import solve_tightly

SIZE, STEP = 6, 0.7


def grid(b):
    return cp.reshape(b, (2, 3), order="C")


ATOMS = {
    "table": lambda b: cp.sum(cp.huber(b, 0.5) + cp.pos(cp.abs(b) - 1) + cp.multiply(np.arange(SIZE) / 4, cp.neg(b))),
    "smooth": lambda b: np.arange(1.0, SIZE + 1) @ cp.logistic(2 * b),
    "smooth with a domain": lambda b: -cp.sum(cp.log(b)),
    "power": lambda b: cp.sum(cp.abs(b) ** 1.5),
    "norm": lambda b: np.array([1.0, 2.5]) @ cp.norm(grid(b), 2, axis=1),
    "norm of the positive part": lambda b: np.array([1.0, 2.5]) @ cp.norm(cp.pos(grid(b)), 2, axis=1),
    "exclusive": lambda b: np.array([0.1, 0.5]) @ cp.square(cp.norm1(grid(b), axis=1)),
    "largest": lambda b: np.array([1.0, 4.0]) @ cp.norm_inf(grid(b), axis=1),
    "sorted": lambda b: cp.dotsort(cp.abs(b), np.array([2, 1.5, 1, 1, 0.5, 0.5])),
    "sorted with signs": lambda b: cp.dotsort(b, np.array([2, 1, -1.0])),
    "largest positive parts": lambda b: 3 * cp.sum_largest(cp.pos(b), 2.5),
    "nuclear": lambda b: 2 * cp.normNuc(grid(b)),
}


def hessian(local):
    """The matrix that a finite `Local` stands for."""
    matrix = np.diag(local.across)
    for place, along in enumerate(() if local.cluster is None else local.along):
        direction = np.where(local.cluster == place, local.direction, 0.0)
        matrix += (along - local.across[local.cluster == place][0]) * np.outer(direction, direction)
    turned = np.eye(len(matrix)) if local.rotation is None else local.rotation @ np.eye(len(matrix))
    return turned.T @ matrix @ turned


@pytest.fixture(params=ATOMS)
def case(request):
    b = cp.Variable(SIZE)
    expression = ATOMS[request.param](b)
    (term,) = read(b, expression).terms
    assert term.map.is_identity
    return term.atom, b, expression


def prox(atom, v):
    return atom.prox(np.zeros(SIZE), v, np.full(SIZE, STEP))


def points():
    return np.random.default_rng(0).standard_normal((4, SIZE)) * [[0.3], [1], [1], [3]]


def test_the_prox_is_cvxpys_minimiser(case):
    atom, b, expression = case
    if any(getattr(node, "k", 0) % 1 for node in expression.args):
        pytest.importorskip("cvxpy", minversion="1.10", reason="earlier versions cannot solve for a fractional k")
    v = cp.Parameter(SIZE)
    problem = cp.Problem(cp.Minimize(STEP * expression + cp.sum_squares(b - v) / 2))
    for v.value in points():
        solve_tightly(problem)
        local = prox(atom, v.value)
        np.testing.assert_allclose(local.point, b.value, atol=1e-4)
        np.testing.assert_allclose(local.point + STEP * local.dual, v.value, atol=1e-12)
        assert atom.values(b.value).sum() == pytest.approx(expression.value, abs=1e-12)


def test_the_hessian_is_the_rate_of_change_of_the_dual(case):
    atom, steps, noise = case[0], np.full(SIZE, STEP), np.full(SIZE, 1e-14)
    for v in points():
        local = prox(atom, v)
        rates = [(prox(atom, v + move).dual - prox(atom, v - move).dual) / 2e-6 for move in 1e-6 * np.eye(SIZE)]
        np.testing.assert_allclose(hessian(local.smoothed(steps)), rates, atol=1e-6)
        face = atom.face(local.point, local.dual, noise)
        np.testing.assert_allclose(face.point, local.point, atol=1e-9)
        np.testing.assert_allclose(hessian(face.smoothed(steps)), rates, atol=1e-6)


def test_the_nearest_subgradient_is_a_projection(case):
    """y is a subgradient at u if the prox of u + step * y is u. No other one may lie at an acute angle to the wish."""
    atom, wishes = case[0], 2 * np.random.default_rng(1).standard_normal((8, SIZE))
    for v in points():
        u, dual, *_ = prox(atom, v)
        at, noise = np.tile(u, (9, 1)), np.full((9, SIZE), 1e-14)
        found = atom.nearest(at, 2 * np.vstack([wishes, dual]), np.full(9, 2.0), noise) / 2
        np.testing.assert_allclose(found[-1], dual, atol=1e-6)
        if atom.name == "nuclear norm":  # it has only the default, which is exact for subgradients alone
            continue
        for wish, y in zip(wishes, found, strict=False):
            np.testing.assert_allclose(prox(atom, u + STEP * y).point, u, atol=1e-9)
            assert ((found - y) @ (wish - y)).max() <= 1e-6


@pytest.mark.parametrize("name", ["norm", "norm of the positive part", "largest", "sorted", "nuclear"])
def test_the_gauge_is_the_least_multiple_whose_prox_gives_zero(name):
    b = cp.Variable(SIZE)
    atom = read(b, ATOMS[name](b)).terms[0].atom
    for v in np.abs(points()):
        least = atom.gauges(v[None]).max() / STEP
        assert [prox(atom.times(least * factor), v).point.any() for factor in (1 - 1e-9, 1 + 1e-9)] == [True, False]
