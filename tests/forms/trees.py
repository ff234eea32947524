"""Random convex expression trees that `read` should understand. b = 0 lies inside every domain and constraint."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nonneg_wrap


class Trees:
    """The same seed gives the same tree on any variable."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def numbers(self, *shape, zeros=0.0):
        """Halves, so that knots and rows often coincide."""
        values = self.rng.choice([-2, -1.5, -1, -0.5, 0.5, 1, 1, 1, 2], shape)
        return values * (self.rng.random(shape) >= zeros)

    def weights(self, *shape, zeros=0.2):
        return np.abs(self.numbers(*shape, zeros=zeros))

    def vector(self, b):
        """A linear function of b with at least two entries."""
        if b.ndim == 2:
            rows, columns = b.shape
            return self.pick(
                lambda: cp.vec(b, order=self.pick("C", "F")),
                lambda: cp.vec(b.T, order="C"),
                lambda: b[:, -1],
                lambda: cp.sum(b, axis=self.pick(0, 1)),
                lambda: b @ self.numbers(columns),
                lambda: self.numbers(rows) @ b,
                lambda: cp.vec(self.numbers(2, rows, zeros=0.5) @ b @ self.numbers(columns, 2), order="F"),
                lambda: cp.vec(cp.multiply(self.numbers(1, columns), b), order="F"),
                lambda: cp.vec(b - cp.mean(b, axis=1, keepdims=True), order="C"),
                lambda: cp.diag(b[:2, :2]),
            )()
        n = b.size
        moved = self.pick(
            *[lambda: b] * 8,
            lambda: b[::-1],
            lambda: b[self.rng.integers(n, size=4)],
            lambda: b[np.arange(n) != 1] if n > 2 else -b,
            lambda: cp.diff(b) if n > 2 else b / 2,
            lambda: cp.cumsum(b),
            lambda: cp.convolve(self.numbers(2), b),
            lambda: cp.multiply(self.numbers(n, zeros=0.3), b),
            lambda: b / self.numbers(n),
            lambda: self.numbers(3, n, zeros=0.6) @ b,
            lambda: b @ sp.csc_array(self.numbers(n, 4, zeros=0.7)),
            lambda: cp.hstack([b[0], b[1:], 0.0]),
            lambda: cp.concatenate([b, -b[:1]]),
            lambda: cp.vstack([b, 2 * b])[1],
            lambda: cp.reshape(cp.upper_tri(cp.broadcast_to(b[:2], (2, 2)) + cp.diag(b[:2])), 1, order="C") + b,
            lambda: cp.diag(b[:2])[0],
            lambda: b - b[0],
        )()
        return self.vector(moved) if self.rng.random() < 0.2 else moved

    def shifted(self, u):
        return u + self.pick(0, 0, 0.5, self.numbers(*u.shape, zeros=0.5) / 4)

    def size(self, u):
        """A nonnegative piecewise-linear function of each entry."""
        return self.pick(
            lambda: cp.abs(u),
            lambda: cp.pos(u),
            lambda: cp.neg(u - 0.25),
            lambda: cp.pos(u) + 2 * cp.neg(u),
            lambda: cp.pos(cp.abs(u) - self.weights(*u.shape) / 4),
            lambda: cp.maximum(u, -2 * u, 3 * u - 1, 0),
            lambda: cp.abs(-cp.abs(u)),
            lambda: nonneg_wrap(cp.maximum(u, -u)),
        )()

    def piecewise(self, u):
        """A piecewise linear-quadratic one."""
        return self.pick(
            *[lambda: self.size(u)] * 3,
            lambda: cp.square(u),
            lambda: cp.huber(u, self.pick(0.25, 1)),
            lambda: cp.huber(self.size(u), 0.5),
            lambda: cp.square(self.size(u)),
            lambda: cp.maximum(cp.square(u), self.size(u)),
            lambda: cp.pos(cp.square(u) - 0.25),
            lambda: cp.maximum(cp.multiply(self.numbers(*u.shape, zeros=0.3), u), u - 0.5),
            lambda: -cp.minimum(u, 1 - cp.abs(u), 0.5),
            lambda: cp.multiply(self.weights(*u.shape), self.size(u)) + cp.power(u, 1) / 4,
        )()

    def smooth(self, u):
        return self.pick(
            lambda: cp.exp(u),
            lambda: cp.logistic(-u),
            lambda: cp.exp(self.size(u)),
            lambda: cp.power(cp.abs(u), self.pick(1.5, 3)),
            lambda: cp.power(u, 4),
            lambda: cp.square(cp.square(u)),
            lambda: cp.square(cp.logistic(u)),
            lambda: cp.log_sum_exp(cp.vstack([np.ones(u.shape), u]), axis=0) if u.ndim == 1 else cp.logistic(u),
        )()

    def confined(self, u):
        """A function with a domain."""
        return self.pick(
            lambda: -cp.log(u + 1),
            lambda: -cp.log1p(u),
            lambda: -cp.entr(u + 1),
            lambda: -cp.sqrt(u + 1),
            lambda: cp.inv_pos(1 - u),
            lambda: cp.power(u + 1, 1.5),
            lambda: cp.power(u + 0.25, 3, approx=False),
            lambda: cp.rel_entr(u + 1, 2),
            lambda: cp.kl_div(u + 1, 0.5),
            lambda: cp.kl_div(2, u + 1),
            lambda: cp.square(cp.inv_pos(u + 1)),
        )()

    def entries(self, u):
        kind = self.pick(self.piecewise, self.piecewise, self.piecewise, self.smooth, self.confined)
        return kind(u / np.arange(1, u.size + 1) if kind == self.confined else self.shifted(u))

    def total(self, each):
        n = each.size
        return self.pick(
            lambda: cp.sum(each),
            lambda: cp.mean(each),
            lambda: self.weights(n) @ each,
            lambda: cp.sum(self.weights(2, n, zeros=0.6) @ each),
            lambda: cp.sum(each[1:]),
            lambda: sum(each[j] for j in range(n)),
        )()

    def block(self, u, axis=None):
        n = u.size
        part = self.pick(lambda x: x, lambda x: x, cp.abs, cp.pos, cp.neg)
        whole = (
            lambda: cp.dotsort(cp.abs(u), self.weights(max(n - 1, 1), zeros=0)),
            lambda: cp.dotsort(u, self.numbers(n)),
            lambda: cp.quad_form(u, (root := self.numbers(2, n)).T @ root, assume_PSD=True),
            lambda: cp.quad_over_lin(u, 2),
            lambda: cp.maximum(*(cp.abs(u[j]) for j in range(n)), cp.abs(u[0] - u[1])),
        )
        return self.pick(
            lambda: cp.norm(part(u), 2, axis=axis),
            lambda: cp.norm(3 * u, 2, axis=axis),
            lambda: cp.norm1(part(u), axis=axis),
            lambda: cp.norm_inf(part(u), axis=axis),
            lambda: cp.max(part(u), axis=axis),
            lambda: -cp.min(u, axis=axis),
            lambda: cp.sum_largest(part(u), self.pick(1, 1.5, 2), axis=axis),
            lambda: cp.square(cp.norm1(u, axis=axis)),
            lambda: cp.square(cp.norm(part(u), 2, axis=axis)),
            lambda: cp.sum_squares(part(u), axis=axis),
            *(whole if u.ndim == 1 else ()),
        )()

    def term(self, b):
        u, seed = self.vector(b), self.rng.integers(1 << 30)
        grid = cp.reshape(u[: u.size // 2 * 2], (2, -1), order=self.pick("C", "F"))
        return self.pick(
            *[lambda: self.total(self.entries(u))] * 4,
            lambda: sum(Trees(seed).piecewise(u[j]) * (j + 1) / 4 for j in range(u.size)),
            lambda: self.block(self.shifted(u)),
            lambda: self.weights(2) @ self.block(grid, 1),
            lambda: sum(Trees(seed).block(u[self.rng.integers(u.size, size=2)]) for _ in range(6)),
            lambda: cp.normNuc(grid),
            lambda: cp.sum(cp.maximum(u[1:], u[:-1])),
            lambda: self.numbers(u.size) @ u + 1,
        )()

    def constraint(self, b):
        u = self.vector(b)
        limit = self.pick(0.25, 0.125 + self.weights(u.size) / 4, np.where(np.arange(u.size) % 2, np.inf, 0.25))
        return self.pick(
            lambda: u <= limit,
            lambda: cp.NonNeg(u + limit),
            lambda: u[0] == 0,
            lambda: cp.Zero(cp.sum(u)),
            lambda: cp.abs(u) <= limit,
            lambda: limit >= cp.square(u),
            lambda: cp.huber(u, 0.25) + self.size(u) <= limit,
            lambda: cp.NonNeg(cp.minimum(u, -2 * u) + 0.25),
            lambda: cp.norm_inf(u) <= 0.25,
            lambda: 2 * cp.max(u) <= 0.25,
            lambda: cp.abs(u[1:]) <= 0.25 + u[0],
        )()

    def penalty(self, b):
        """An expression and its constraints."""
        own, constraints = 0, []
        if self.rng.random() < 0.3:
            v = cp.Variable(b.shape, **self.pick({}, {}, {"nonneg": True}, {"nonpos": True}, {"bounds": [-0.5, 0.25]}))
            own, constraints, b = self.pick(
                lambda: (cp.sum_squares(v), [], b - v),
                lambda: (cp.sum(cp.abs(v) + v**2), [b == v + (rest := cp.Variable(b.shape))], rest),
                lambda: (cp.sum_squares(v) + (t := cp.Variable()), [cp.abs(b - v) <= t], b),
            )()
        constraints += [self.constraint(b)] if self.rng.random() < 0.15 else []
        return own + sum(self.term(b) for _ in range(self.rng.integers(1, 4))), constraints

    def loss(self, prediction, y):
        if prediction.ndim == 2:
            return self.pick(
                lambda: cp.log_sum_exp(prediction + 0.5, axis=1) - cp.sum(cp.multiply(y, prediction), axis=1),
                lambda: cp.sum(self.piecewise(y - prediction), axis=1),
                lambda: sum(self.piecewise(y[:, k] - prediction[:, k]) for k in range(y.shape[1])),
            )()
        residual = self.pick(
            y - prediction, (prediction - y) / 2, 1 - cp.multiply(np.where(y > y[0], 1, -1), prediction)
        )
        each = self.pick(self.piecewise, self.piecewise, self.smooth)(residual / 2)
        return each + self.pick(cp.abs, cp.square, cp.huber)(prediction - y) / 4
