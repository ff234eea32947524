"""What a user's part declares is solved as declared, or refused with its cause."""

import re

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 5))
Y = X @ [2, -1, 0, 0.5, 0] + RNG.normal(size=80)
NAN = np.array([1, 1, np.nan, 1, 1])
UPPER = np.array([1, np.inf, np.inf, 0.2, np.inf])
OUTSIDE = cp.Variable(name="z")

MEANINGLESS = {
    "NaN": (lambda b: cp.sum_squares(b[:5] - NAN), r"NaN at index \[2\]"),
    "sparse NaN": (lambda b: cp.norm1(sp.diags_array(NAN) @ b[:5]), "NaN"),
    "computed NaN": (lambda b: cp.norm1(b - cp.log(-1.0)), "NaN"),
    "infinite weight": (lambda b: UPPER @ cp.abs(b[:5]), "infinity"),
    "infinite centre": (lambda b: cp.norm1(b[:5] - UPPER), "infinity"),
    "infinite threshold": (lambda b: cp.sum(cp.huber(b, np.inf)), "infinity"),
    "division by zero": (lambda b: cp.norm1(b[:5] / np.arange(5)), "divides by zero"),
    "empty parameter": (lambda b: cp.Parameter(nonneg=True, name="w") * cp.norm1(b), "Parameter w, which has no value"),
    "empty threshold": (lambda b: cp.sum(cp.huber(b, cp.Parameter(nonneg=True))), "no value"),
    "integer": (lambda b: cp.norm1(b - cp.Variable(integer=True)), "integer=True"),
    "one boolean entry": (lambda b: cp.norm1(b[:2] - cp.Variable(2, boolean=[(0,)])), "boolean=True"),
    "complex": (lambda b: cp.norm1(b - cp.Variable(complex=True)), "complex=True"),
    "outside variable": (lambda b: cp.norm1(b - OUTSIDE), "variable z, which was made outside"),
}
ROLES = {
    "penalty": lambda fn: cr.Model(cr.SquaredLoss(), cr.L1() + cr.CustomPenalty(fn)),
    "budget": lambda fn: cr.ols(constraints=[cr.CustomPenalty(fn) <= 1]),
    "constraint": lambda fn: cr.ols(constraints=[cr.CustomConstraint(lambda b: [fn(b) <= 1])]),
    "loss": lambda fn: cr.lasso(0.1, loss=cr.CustomLoss(lambda eta, y: cp.square(eta - y) + fn(eta))),
}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("name", MEANINGLESS)
def test_a_part_that_means_nothing_is_refused(name, role):
    fn, message = MEANINGLESS[name]
    model = ROLES[role](fn)
    for call in (model.fit, model.to_cvxpy):
        with pytest.raises(cr.InputError, match=message):
            call(X, Y)


def constrained(fn):
    return cr.ols(constraints=[cr.CustomConstraint(fn)]).fit(X, Y)


def test_a_finite_set_is_not_relaxed():
    with pytest.raises(cr.InputError, match="FiniteSet"):
        constrained(lambda b: [cp.FiniteSet(b[0], [0, 1, 3])])


@pytest.mark.parametrize(
    "fn",
    [
        lambda b: [b <= UPPER],
        lambda b: [-b >= -UPPER],
        lambda b: [b - UPPER <= 0],
        lambda b: [cp.NonNeg(UPPER - b)],
        lambda b: [b <= cp.Parameter(5, value=UPPER), b >= -np.inf],
        lambda b: [cp.pos(b) <= UPPER, cp.norm2(b) <= np.inf],
    ],
)
def test_an_infinite_limit_is_no_limit(fn):
    got, want = constrained(fn), cr.ols(constraints=[cr.Bounds(upper=UPPER)]).fit(X, Y)
    np.testing.assert_allclose(got.coef, want.coef, atol=1e-8)
    np.testing.assert_allclose(got.duals[0][0], want.duals[0], atol=1e-7, strict=True)


@pytest.mark.parametrize(
    "hinge",
    [
        lambda b, upper: cp.pos(b - upper),
        lambda b, upper: cp.square(cp.neg(upper - b)),
        lambda b, upper: b - cp.minimum(b, upper),
        lambda b, upper: cp.maximum(-upper, -b) + b + cp.pos(b - upper.max()),
    ],
)
@pytest.mark.parametrize("role", ["penalty", "constraint"])
def test_a_hinge_at_infinity_is_never_reached(hinge, role):
    far = UPPER.clip(max=50)
    got, want = (ROLES[role](lambda b, u=u: 5 * cp.sum(hinge(b, u))).fit(X, Y).coef for u in (UPPER, far))
    np.testing.assert_allclose(got, want, atol=1e-7)


@pytest.mark.parametrize("fn", [lambda b: [b >= UPPER], lambda b: [b == UPPER]])
def test_an_infinite_limit_on_the_wrong_side_is_infeasible(fn):
    with pytest.raises(cr.InfeasibleError, match="infinite limit"):
        constrained(fn)


@pytest.mark.parametrize(
    ("fn", "named"),
    [
        (lambda b: cp.norm1(b) + cp.sum(cp.log1p(b)), ": log1p(b) is concave"),
        (lambda b: cp.norm1(b) - cp.max(b), ": -(max(b)) is concave"),
        (lambda b: cp.norm1(b) + cp.exp(cp.abs(b[0] * b[1])), "no curvature to b[0] * b[1]."),
        (lambda b: cp.norm1(b) + cp.sum(cp.log(cp.abs(b))), "no curvature to log(abs(b))."),
        (lambda b: (cp.norm1(b), [b >= 0, cp.sum(cp.abs(b)) >= 1]), ": abs(b) is convex"),
        (lambda b: (cp.norm1(b), [cp.exp(b) == 1]), ": exp(b) is convex, where only what is affine"),
    ],
)
def test_the_error_names_the_subexpression_that_is_not_convex(fn, named):
    with pytest.raises(cr.InputError, match=re.escape(named)):
        cr.Model(cr.SquaredLoss(), cr.CustomPenalty(fn)).fit(X, Y)


def test_a_deep_tree_is_checked_without_recursion():
    def deep(b, innermost):
        total = innermost(b[0])
        for _ in range(1000):
            total = cp.maximum(total, b[1])
        return total

    assert cr.CustomPenalty(deep, innermost=cp.abs).declare(cp.Variable(2))[0].is_convex()
    with pytest.raises(cr.InputError, match="not convex"):
        cr.CustomPenalty(deep, innermost=cp.log).declare(cp.Variable(2))


def looped(odd):
    """Many like terms, and one near the end that only looks like them."""
    return cr.CustomPenalty(lambda b: 2 * sum((odd if j == 90 else like)(b[j], 1.0 + j) for j in range(b.size)))


def like(x, w):
    return w * cp.abs(x) ** 2 / w + cp.huber(x - w, 1.0)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda x, w: -w * cp.abs(x) ** 2 / w + cp.huber(x - w, 1.0), "not convex"),
        (lambda x, w: w * cp.abs(x) ** 0.5 / w + cp.huber(x - w, 1.0), r"not convex.*b\[90\]"),
        (lambda x, w: w * cp.abs(x) ** 2 / 0.0 + cp.huber(x - w, 1.0), r"divides by zero.*b\[90\]"),
        (lambda x, w: w * cp.abs(x) ** 2 / (cp.Constant(w) - w) + cp.huber(x - w, 1.0), "divides by zero"),
        (lambda x, w: w * cp.abs(x) ** 2 / w + cp.huber(x - np.nan, 1.0), "NaN"),
        (lambda x, w: w * cp.abs(x) ** 2 / w + cp.huber(x - w, np.inf), "infinity"),
        (lambda x, w: like(OUTSIDE, w), "made outside"),
    ],
)
def test_one_odd_term_in_a_loop_is_refused(odd, message):
    looped(like).declare(cp.Variable(100))
    with pytest.raises(cr.InputError, match=message):
        looped(odd).declare(cp.Variable(100))
