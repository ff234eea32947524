"""Random losses, penalties and constraints: each as terms for the reference, and in several spellings for cvxreg."""

import inspect
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

import cvxreg as cr
from tests.hunt import terms as t


@dataclass(frozen=True)
class Drawn:
    """One part in one spelling. `degree` says how it grows with its argument's unit."""

    name: str
    part: object
    terms: list
    degree: int = 1


def _drawn(rng, table, name, custom):
    """A row of the table in a random spelling. A built-in is favoured, and `custom` wraps a function."""
    degree, terms, *spellings = table[name]
    built_in = [not inspect.isroutine(each) and not inspect.isclass(each) for each in spellings]
    place = 0 if built_in[0] and rng.random() < 0.5 else rng.integers(len(spellings))
    if built_in[place]:
        return Drawn(name, spellings[place], terms, degree)
    return Drawn(f"{name} (custom {place})", custom(spellings[place]), terms, degree)


def _pick(rng, names):
    return names[rng.integers(len(names))]


def _roofed(b):
    roof = cp.Variable(b.shape)
    return cp.sum(roof), [b <= roof, -b <= roof]


def _huber_by_splitting(b, knot):
    outlier = cp.Variable(b.shape)
    return cp.sum_squares(b - outlier) + 2 * knot * cp.norm1(outlier)


def _latent(b, first, second):
    u, v = cp.Variable(b.shape), cp.Variable(b.shape)
    return cp.norm2(u) + cp.norm2(v), [b == u + v, u[first[-1] + 1 :] == 0, v[: second[0]] == 0]


def _largest(p, k, own, count):
    """The sum of the k largest |b_j|, as the least k s + sum of (|b_j| - s)+ over s >= 0, the `own`-th of `count`."""
    s, eye = np.eye(p + count)[p + own], np.eye(p, p + count)
    return [t.linear(s, weight=k), t.positive(np.vstack([eye - s, -eye - s])), t.at_most(-s)]


COERCIVE = ["l1"] * 6 + ["ridge", "ridge", "weighted l1", "l2", "linf", "groups", "groups", "overlapping", "latent"]
COERCIVE += ["sorted", "huber", "berhu", "asymmetric", "quadratic"]
OTHERS = ["tv", "tv", "trend", "some", "dead zone", "rising", "largest", "shifted"]
FOR_SIGNALS = ["tv", "tv", "trend", "trend", "cubic", "rising", "smooth"]


def draw_penalty(rng, p, unit, names):
    """A penalty on p >= 4 coefficients of typical size `unit`."""
    eye, knot, w = np.eye(p), 0.3 * unit, rng.choice([0.5, 1.0, 3.0], p)
    D = {order: np.diff(eye, order, axis=0) for order in (1, 2, 3)}
    groups = [list(range(j, min(j + 3, p))) for j in range(0, p, 3)]
    chain = [list(range(j, min(j + 4, p))) for j in range(0, p - 1, 3)]
    first, second, some = list(range(p // 2 + 1)), list(range(p // 2, p)), np.sort(rng.permutation(p)[: p // 2 + 1])
    shared = np.hstack([eye, np.zeros((p, 1))])
    shared[p // 2, -1] = -1
    steps, R = 1.0 + (np.arange(p) < 1) + (np.arange(p) < 3), eye + np.eye(p, k=1) / 2

    def differences(order):
        spellings = (lambda b: cp.norm1(cp.diff(b, order)), lambda b: cp.sum(cp.abs(D[order] @ b)))
        return 1, [t.absolute(D[order])], cr.TotalVariation(order), cr.L1().of(D[order]), *spellings

    def norms(sets):
        return 1, [t.norm(eye[g]) for g in sets], cr.GroupL2(sets), lambda b: sum(cp.norm(b[g]) for g in sets)

    # fmt: off
    table = {
        "l1": (1, [t.absolute(eye)], cr.L1(), cp.norm1, lambda b: cp.sum(cp.abs(b)), _roofed,
               lambda b: cp.sum(cp.pos(b) + cp.neg(b)), lambda b: sum(cp.abs(b[j]) for j in range(p)),
               lambda b: cp.sum(cp.maximum(b, -b)), lambda b: cp.norm(2 * eye @ b, 1) / 2),
        "weighted l1": (1, [t.absolute(eye, weight=w)], cr.L1(w), lambda b: w @ cp.abs(b),
                        lambda b: cp.norm1(cp.multiply(w, b))),
        "some": (1, [t.absolute(eye[some])], cr.L1().on(some), lambda b: cp.norm1(b[some])),
        "ridge": (2, [t.half_square(eye, weight=2)], cr.L2Squared(), cp.sum_squares, lambda b: cp.sum(b**2),
                  lambda b: cp.quad_form(b, eye), lambda b: cp.square(cp.norm2(b))),
        "quadratic": (2, [t.half_square(R, weight=2)], cr.Quadratic(R.T @ R), lambda b: cp.quad_form(b, R.T @ R),
                      lambda b: cp.sum_squares(R @ b)),
        "smooth": (2, [t.half_square(D[2], weight=2)], cr.L2Squared().of(D[2]),
                   lambda b: cp.sum_squares(cp.diff(b, 2))),
        "l2": (1, [t.norm(eye)], cr.L2(), cp.norm2, lambda b: cp.pnorm(-b, 2)),
        "linf": (1, _largest(p, 1, 0, 1), cr.LInf(), cp.norm_inf, lambda b: cp.max(cp.abs(b))),
        "largest": (1, _largest(p, 3, 0, 1), lambda b: cp.sum_largest(cp.abs(b), 3)),
        "sorted": (1, [t.absolute(eye), *_largest(p, 1, 0, 2), *_largest(p, 3, 1, 2)], cr.SortedL1(steps),
                   lambda b: cp.dotsort(cp.abs(b), steps)),
        "groups": norms(groups),
        "overlapping": norms(chain),
        "latent": (1, [t.norm(shared[first]), t.norm(np.eye(p + 1)[[p, *second[1:]]])],
                   cr.LatentGroupL2([first, second]), lambda b: _latent(b, first, second)),
        "tv": (*differences(1), cp.tv),
        "trend": differences(2),
        "cubic": differences(3),
        "rising": (1, [t.positive(-D[1])], lambda b: cp.sum(cp.pos(b[:-1] - b[1:])),
                   lambda b: cp.sum(cp.neg(D[1] @ b))),
        "huber": (2, [t.piece(-knot, knot, 1)(eye, weight=2)], lambda b: cp.sum(cp.huber(b, knot)),
                  lambda b: _huber_by_splitting(b, knot)),
        "berhu": (1, [t.absolute(eye), t.half_square_of_positive(np.vstack([eye, -eye]), knot, 1 / knot)],
                  lambda b: cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - knot)) / (2 * knot)),
        "dead zone": (1, [t.positive(np.vstack([eye, -eye]), knot)], lambda b: cp.sum(cp.pos(cp.abs(b) - knot)),
                      lambda b: cp.sum(cp.maximum(b - knot, 0, -b - knot))),
        "asymmetric": (1, [t.piece(-3, 1)(eye)], lambda b: cp.sum(cp.maximum(b, -3 * b)),
                       lambda b: 2 * cp.norm1(b) - cp.sum(b)),
        "shifted": (1, [t.absolute(eye, knot)], lambda b: cp.norm1(b - knot), lambda b: cp.sum(cp.abs(knot - b))),
    }
    # fmt: on
    return _drawn(rng, table, _pick(rng, names), cr.CustomPenalty)


def draw_constraint(rng, sizes):
    """A constraint on coefficients of these typical sizes."""
    p, eye = len(sizes), np.eye(len(sizes))
    lower, upper = rng.choice([-np.inf, -0.3, 0.0], p) * sizes, rng.choice([np.inf, 0.4], p) * sizes
    lower[0], upper[1] = 0.0, 0.4 * sizes[1]
    low, high, a, D = np.isfinite(lower), np.isfinite(upper), 1 / sizes, np.diff(eye, axis=0) / sizes
    # fmt: off
    table = {
        "bounds": (0, [t.at_most(-eye[low], -lower[low]), t.at_most(eye[high], upper[high])], cr.Bounds(lower, upper),
                   lambda b: [lower <= b, b <= upper], lambda b: [b[low] >= lower[low], b[high] - upper[high] <= 0]),
        "nonnegative": (0, [t.at_most(-eye)], cr.Bounds(0), lambda b: [b >= 0], lambda b: [cp.NonNeg(b)]),
        "total": (0, [t.equal(a, 1.0)], cr.LinearConstraint(a, 1, 1), lambda b: [a @ b == 1],
                  lambda b: [cp.sum(cp.multiply(a, b)) - 1 == 0]),
        "increasing": (0, [t.at_most(-D)], cr.LinearConstraint(D, 0), lambda b: [cp.diff(cp.multiply(a, b)) >= 0]),
    }
    # fmt: on
    return _drawn(rng, table, _pick(rng, list(table)), cr.CustomConstraint)


OF_A_QUANTITY = ["squared"] * 8 + ["huber", "huber", "quantile", "quantile", "expectile", "sqrt", "tube", "censored"]
OF_A_CLASS = ["logistic", "logistic", "hinge", "squared hinge"]


def draw_loss(rng, name, A, y, offset, weights, unit):
    """The weighted mean loss of the predictions A x + offset. A class is 0 or 1, and a quantity varies by `unit`."""
    c, knot, side, w = y - offset, 0.8 * unit, 2 * y - 1, weights / weights.sum()
    margin, cut = (-side[:, None] * A, side * offset), np.median(y)
    # fmt: off
    table = {
        "squared": (2, [t.half_square(A, c, w)], cr.SquaredLoss(), lambda e, y: cp.square(y - e) / 2,
                    lambda e, y: 0.5 * (e - y) ** 2, lambda e, y: cp.square(cp.abs(e - y) / 2) * 2),
        "huber": (2, [t.piece(-knot, knot, 1)(A, c, w)], cr.HuberLoss(knot), lambda e, y: cp.huber(e - y, knot) / 2),
        "quantile": (1, [t.piece(-0.71, 1 - 0.71)(A, c, w)], cr.QuantileLoss(0.71),
                     lambda e, y: cp.maximum(0.71 * (y - e), (0.71 - 1) * (y - e)),
                     lambda e, y: cp.abs(y - e) / 2 + (0.71 - 0.5) * (y - e)),
        "expectile": (2, [t.half_square(A, c, w / 2), t.half_square_of_positive(-A, -c, w)], cr.ExpectileLoss(0.75),
                      lambda e, y: cp.square(y - e) / 4 + cp.square(cp.pos(y - e)) / 2),
        "sqrt": (1, [t.norm(A, c, w)], cr.SqrtLoss()),
        "tube": (1, [t.positive(A, c + knot / 4, w), t.positive(-A, knot / 4 - c, w)],
                 lambda e, y: cp.pos(cp.abs(y - e) - knot / 4)),
        "censored": (2, [t.half_square_of_positive(A, c, 2 * w), t.half_square_of_positive(-A, -c, 2 * w * (y > cut))],
                     lambda e, y: cp.square(cp.pos(e - y)) + cp.multiply(y > cut, cp.square(cp.neg(e - y)))),
        "logistic": (0, [t.softplus(*margin, w)], cr.LogisticLoss(),
                     lambda e, y: cp.logistic(e) - cp.multiply(y, e),
                     lambda e, y: cp.logistic(cp.multiply(1 - 2 * y, e))),
        "hinge": (0, [t.positive(margin[0], margin[1] - 1, w)], cr.HingeLoss(),
                  lambda e, y: cp.pos(1 - cp.multiply(2 * y - 1, e))),
        "squared hinge": (0, [t.half_square_of_positive(margin[0], margin[1] - 1, 2 * w)],
                          lambda e, y: cp.square(cp.pos(1 - cp.multiply(2 * y - 1, e)))),
        "poisson": (0, [t.exp(A, -offset, w), t.linear(-A, offset, w * y)], cr.PoissonLoss(),
                    lambda e, y: cp.exp(e) - cp.multiply(y, e)),
    }
    # fmt: on
    drawn = _drawn(rng, table, name, cr.CustomLoss)
    return replace(drawn, terms=[replace(each, is_data=True) for each in drawn.terms])
