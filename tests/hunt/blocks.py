"""Each kind of term inside the interior point method of `exact`. Arrays here hold `Decimal`s.

A block keeps the slopes u of its rows. `linearize` adds A'DA to the Hessian and A'u to the gradient. A step dx then
changes u by D A dx + e, where `push` sets e for a target of complementarity and returns A'e. `follow` takes dx, and
returns the reciprocal of the longest step that the block allows.
"""

from decimal import Context, Decimal
from functools import cache

import numpy as np

ZERO, ONE = Decimal(0), Decimal(1)
triangle = cache(np.triu_indices)
_decimals = np.frompyfunc(Decimal, 1, 1)
_SHORTER = Context(prec=57)
"""Logarithms are slow, and enter no difference that needs more digits."""
_exp, _log = np.frompyfunc(_SHORTER.exp, 1, 1), np.frompyfunc(_SHORTER.ln, 1, 1)


def decimals(values):
    """The same numbers exactly."""
    return _decimals(np.asarray(values).astype(object))


def _total(index, values, size):
    result = np.full(size, ZERO)
    np.add.at(result, index, values)
    return result


class Rows:
    """The rows of positive weight of some terms, as one sparse matrix."""

    def __init__(self, terms, jitter):
        def stacked(name):
            return np.concatenate([np.broadcast_to(getattr(t, name), len(t.A))[t.weight != 0] for t in terms])

        A, self.kind = np.vstack([t.A[t.weight != 0] for t in terms]), terms[0].kind
        (self.m, self.n), (self.row, self.col) = A.shape, np.nonzero(A)
        self.entries = decimals(A[self.row, self.col])
        self.c, self.weight, self.low, self.high, self.curvature = (
            decimals(stacked(name)) for name in ("c", "weight", "low", "high", "curvature")
        )
        if jitter is not None:
            is_data = stacked("is_data")
            self.entries *= 1 + decimals(jitter(len(self.row)) * is_data[self.row])
            self.c *= 1 + decimals(jitter(self.m) * is_data)
            self.weight *= 1 + decimals(jitter(self.m))
        ends = np.searchsorted(self.row, np.arange(self.m + 1))
        first, second = np.hstack([np.add(triangle(b - a), a) for a, b in zip(ends, ends[1:], strict=False)])
        self.pairs = self.row[first], (self.col[first], self.col[second]), self.entries[first] * self.entries[second]

    def times(self, x):
        return _total(self.row, self.entries * x[self.col], self.m)

    def reach(self, sizes):
        """How large the terms of each row's residual are."""
        return _total(self.row, abs(self.entries) * sizes[self.col], self.m) + abs(self.c)

    def transposed(self, u):
        return _total(self.col, self.entries * u[self.row], self.n)

    def add_gram(self, H, D):
        row, place, products = self.pairs
        np.add.at(H, place, products * D[row])


class Block:
    """The defaults, which suit a term without cones."""

    count = 0

    def __init__(self, rows):
        self.rows = rows

    def residual(self, x):
        return self.rows.times(x) - self.rows.c

    def _nothing(self, *_):
        return ZERO

    least_mu = start = push = follow = gap = infeasibility = move = _nothing


class Squares(Block):
    """Squares and linear terms, whose Hessian is formed once."""

    def __init__(self, rows):
        self.rows, squared = rows, rows.curvature != 0
        self.D = np.where(squared, rows.weight / np.where(squared, rows.curvature, ONE), ZERO)
        self.slope = np.where(squared, ZERO, rows.low) * rows.weight
        upper = np.full((rows.n, rows.n), ZERO)
        rows.add_gram(upper, self.D)
        self.place = np.nonzero(upper + upper.T)
        self.upper, self.gram = upper[self.place], (upper + np.triu(upper, 1).T)[self.place]
        self.at_zero = rows.transposed(self.slope - self.D * rows.c)

    def value(self, x):
        r = self.residual(x)
        return r @ (self.slope + self.D * r / 2)

    def linearize(self, x, H, gradient):
        H[self.place] += self.upper
        gradient += self.at_zero + _total(self.place[0], self.gram * x[self.place[1]], len(x))


class Pieces(Block):
    """Piecewise terms. Each finite limit on a slope u has a slack s and a multiplier z."""

    def __init__(self, rows):
        self.rows, self.m = rows, rows.curvature / rows.weight
        self.low, self.high = rows.low * rows.weight, rows.high * rows.weight
        self.below, self.above = (np.isfinite(each.astype(float)) for each in (rows.low, rows.high))
        self.at = np.concatenate([np.flatnonzero(self.below), np.flatnonzero(self.above)])
        self.sign = decimals(np.repeat([-1, 1], [self.below.sum(), self.above.sum()]))
        self.limit, self.count = np.concatenate([self.low[self.below], self.high[self.above]]), len(self.at)
        self.boxed, self.hard = self.below & self.above, ~self.above & (self.m == 0)

    def value(self, x):
        r, curved = self.residual(x), self.m != 0
        inside = np.minimum(np.maximum(r / np.where(curved, self.m, ONE), self.low), self.high)
        u = np.where(self.hard, ZERO, np.where(curved, inside, np.where(r > 0, self.high, self.low)))
        return u @ (r - self.m * u / 2)

    def violation(self, x, sizes):
        r = self.residual(x)
        broken = np.where(self.below, r, abs(r))[self.hard] / self.rows.reach(abs(x) + sizes / 1000)[self.hard]
        return max(broken, default=ZERO)

    def least_mu(self, x):
        return max(abs(self.residual(x)[self.boxed]) * (self.high - self.low)[self.boxed], default=ZERO)

    def start(self, x, mu, sizes, scale):
        reach, boxed = self.rows.reach(sizes), self.boxed
        reach[reach == 0] = ONE
        self.u = np.where(self.below, scale / reach, ZERO)
        self.u[boxed] = (self.low[boxed] + self.high[boxed]) / 2
        self.s = self.sign * (self.limit - self.u[self.at])
        self.z = mu / self.s
        self.give = np.where(self.below, ZERO, Decimal("1e-50") * reach**2 / scale)  # keeps an equality's D finite

    def where_slope_is_u(self):
        """The residual at which each row has the slope u, limits aside, and its derivative in u."""
        return self.m * self.u, self.m

    def linearize(self, x, H, gradient):
        size = self.rows.m
        r, rate = self.where_slope_is_u()
        self.unmet = self.residual(x) - r - _total(self.at, self.sign * self.z, size)
        self.D = 1 / (rate + self.give + _total(self.at, self.z / self.s, size))
        self.rows.add_gram(H, self.D)
        gradient += self.rows.transposed(self.u)

    def push(self, target, corrected):
        self.free = (target - self.ds * self.dz) / self.s - self.z if corrected else -self.z
        self.e = self.D * (self.unmet - _total(self.at, self.sign * self.free, self.rows.m))
        return self.rows.transposed(self.e)

    def follow(self, step):
        self.du = self.D * self.rows.times(step) + self.e
        self.ds = -self.sign * self.du[self.at]
        shrinking = self.ds / self.s
        self.dz = self.free - self.z * shrinking
        return -min(ZERO, ZERO, *shrinking, *(self.dz / self.z))

    def gap(self, length):
        return sum((self.s + length * self.ds) * (self.z + length * self.dz) if length else self.s * self.z, ZERO)

    def infeasibility(self):
        return abs(self.unmet) @ (abs(self.u) + self.D * abs(self.unmet))

    def move(self, length):
        self.u, self.s, self.z = self.u + length * self.du, self.s + length * self.ds, self.z + length * self.dz


class Smooth(Pieces):
    """Softplus and the exponential, whose slopes have limits too. The barrier on them keeps flat tails harmless."""

    def value(self, x):
        r = self.residual(x)
        if self.rows.kind == "exp":
            return self.rows.weight @ _exp(np.minimum(r, Decimal(1000)))
        return self.rows.weight @ (np.maximum(r, ZERO) + _log(1 + _exp(-abs(r))))

    def violation(self, x, sizes):
        return ZERO

    def where_slope_is_u(self):
        if self.rows.kind == "exp":
            return _log(self.u / self.rows.weight), 1 / self.u
        low, high = np.split(self.s, 2)
        return _log(low / high), 1 / low + 1 / high


def _det(v):
    return v[0] ** 2 - v[1:] @ v[1:]


def _mirrored(v):
    return np.concatenate([v[:1], -v[1:]])


def _excess(v, dv):
    """The reciprocal of the step along dv at which v leaves the second-order cone."""
    c, b = _det(v), v @ _mirrored(dv)
    return (max(b * b - c * _det(dv), ZERO).sqrt() - b) / c


class Norm(Block):
    """The least t with s = (t, r) in the second-order cone, where r holds the weights. Its dual is y = (1, -u)."""

    count = 1

    def __init__(self, rows):
        self.rows, self.root = rows, np.sqrt(rows.weight)

    def value(self, x):
        r = self.root * self.residual(x)
        return (r @ r).sqrt()

    least_mu = value

    def start(self, x, mu, sizes, scale):
        self.s = np.concatenate([[mu], self.root * self.residual(x)])
        self.y = np.concatenate([[ONE], np.full(self.rows.m, ZERO)])

    def _scaled(self, v, inverse):
        """The Nesterov-Todd matrix W, with W y = W^-1 s, or its inverse, times v."""
        w = _mirrored(self.w) if inverse else self.w
        along = w[1:] @ v[1:]
        result = np.concatenate([[w[0] * v[0] + along], v[1:] + (v[0] + along / (1 + w[0])) * w[1:]])
        return result / self.eta if inverse else result * self.eta

    def linearize(self, x, H, gradient):
        s, y = _det(self.s).sqrt(), _det(self.y).sqrt()
        self.w = (self.s / s + _mirrored(self.y) / y) / (2 + 2 * (self.s @ self.y) / (s * y)).sqrt()
        self.eta, self.corner = (s / y).sqrt(), 2 * self.w[0] ** 2 - 1
        self.point = self._scaled(self.y, False)
        self.rows.add_gram(H, self.rows.weight / self.eta**2)
        v = self.rows.transposed(self.root * self.w[1:])
        i, j = (np.flatnonzero(v)[each] for each in triangle(np.count_nonzero(v)))
        H[i, j] -= (2 / (self.corner * self.eta**2) * v)[i] * v[j]
        gradient -= self.rows.transposed(self.root * self.y[1:])

    def push(self, target, corrected):
        self.g = -self.y
        if corrected:
            a, b, point = self._scaled(self.ds, True), self._scaled(self.dy, False), self.point
            wanted = np.concatenate([[target - a @ b], -a[0] * b[1:] - b[0] * a[1:]])
            first = (wanted @ _mirrored(point)) / _det(point)
            self.g = self.g + self._scaled(np.concatenate([[first], (wanted[1:] - first * point[1:]) / point[0]]), True)
        self.e = -self.g[1:] - 2 * self.w[0] * self.g[0] / self.corner * self.w[1:]
        return self.rows.transposed(self.root * self.e)

    def follow(self, step):
        dr = self.root * self.rows.times(step)
        along = 2 * (self.w[1:] @ dr) / self.corner
        self.ds = np.concatenate([[self.g[0] * self.eta**2 / self.corner + self.w[0] * along], dr])
        self.dy = np.concatenate([[ZERO], (along * self.w[1:] - dr) / self.eta**2 - self.e])
        return max(_excess(self.s, self.ds), _excess(self.y, self.dy))

    def gap(self, length):
        return (self.s + length * self.ds) @ (self.y + length * self.dy) if length else self.s @ self.y

    def move(self, length):
        self.s, self.y = self.s + length * self.ds, self.y + length * self.dy
