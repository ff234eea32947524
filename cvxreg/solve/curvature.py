"""The loss's Hessian in the coefficients, with the intercept minimised out, and the quadratic model built on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cvxreg.arrays import Array
from cvxreg.cones.program import Entries, Program
from cvxreg.data.design import Design
from cvxreg.memory import require_memory
from cvxreg.solve.predictor import Predictor

ROUGH_DAMPING = 1e-6


def pair_weights(second: Array, width: int) -> dict[tuple[int, int], Array]:
    """For each pair of outputs k <= l, the rows' second derivatives: given as (n,), (n, K) or (n, K, K)."""
    if second.ndim == 3:
        return {(k, m): second[:, k, m] for k in range(width) for m in range(k, width)}
    return {(k, k): second if second.ndim == 1 else second[:, k] for k in range(width)}


def bordered_hessian(X: Design, second: Array, width: int, *, rough: bool = False) -> Array:
    """The Hessian in [b0; b] on the raw columns, with shape (p + 1, K, p + 1, K)."""
    result = np.zeros((X.p + 1, width, X.p + 1, width))
    pairs = pair_weights(second, width)
    sums = X.correlate(np.array(list(pairs.values())))
    for ((k, m), weights), border in zip(pairs.items(), sums, strict=True):
        block = result[:, k, :, m]
        block[0, 0], block[0, 1:], block[1:, 0] = weights.sum(), border, border
        for sign in (1, -1):
            if (sign * weights > 0).any():
                block[1:, 1:] += sign * X.gram(np.maximum(sign * weights, 0), rough=rough)
        if k != m:
            result[:, m, :, k] = block
    return result


class Curvature:
    """The Hessian of a sum over rows, given each row's second derivative, or the summed `bordered_hessian`.

    The dense matrix is formed only if a solver asks for it.
    """

    def __init__(
        self, predictor: Predictor, X: Design | None, second: Any, *, bordered: Any = None, rough: bool = False
    ) -> None:
        self.predictor, self.X, self.second, self.rough = predictor, X, second, rough
        self._bordered = bordered
        self.size = predictor.size

    @cached_property
    def _border(self) -> tuple[Array, Array]:
        """On the raw columns: the second derivatives across b and b0, (p, K, K), and within b0, (K, K)."""
        if self._bordered is not None:
            return self._bordered[1:, :, 0, :], self._bordered[0, :, 0, :]
        assert self.X is not None
        width = self.predictor.width
        across, corner = np.zeros((self.X.p, width, width)), np.zeros((width, width))
        for (k, m), weights in pair_weights(self.second, width).items():
            across[:, k, m] = across[:, m, k] = self.X.correlate(weights[None])[0]
            corner[k, m] = corner[m, k] = weights.sum()
        return across, corner

    @cached_property
    def corner(self) -> Array:
        """The Hessian in the intercepts."""
        return self._border[1]

    @cached_property
    def corner_inverse(self) -> Array:
        """Its pseudo-inverse, and 0 if there are no intercepts."""
        corner = self.corner
        if not (self.predictor.centred and corner.any()):
            return np.zeros_like(corner)
        return 1 / corner if len(corner) == 1 else np.linalg.pinv(corner, 1e-13, hermitian=True)

    @cached_property
    def _raw_cross(self) -> Array:
        return (self._border[0] * self.predictor.gain[:, None, None]).reshape(self.size, -1)

    @cached_property
    def cross(self) -> Array:
        """The second derivatives across theta and the intercepts on the centred columns, (d, K)."""
        moved = (self.predictor.centre * self.predictor.gain)[:, None, None] * self.corner
        return self._raw_cross - moved.reshape(self.size, -1)

    @cached_property
    def dense(self) -> Array:
        """The d x d matrix."""
        require_memory(32.0 * self.size**2, "The Hessian")
        if self._bordered is None:
            assert self.X is not None
            self._bordered = bordered_hessian(self.X, self.second, self.predictor.width, rough=self.rough)
        gain = np.repeat(self.predictor.gain, self.predictor.width)
        matrix = self._bordered[1:, :, 1:, :].reshape(self.size, self.size) * gain
        matrix *= gain[:, None]
        if self.rough:
            matrix.flat[:: self.size + 1] *= 1 + ROUGH_DAMPING
        matrix -= self._raw_cross @ self.corner_inverse @ self._raw_cross.T
        return matrix

    @property
    def prefers_dense(self) -> bool:
        """Whether the matrix is smaller than the rows that it summarises, or small anyway."""
        return self.X is None or self.size**2 <= max(2 * self.X.stored * self.predictor.width**2, 10_000)

    def dot(self, v: Array) -> Array:
        """The product with a vector."""
        if "dense" in vars(self) or self.prefers_dense:
            return self.dense @ v
        assert self.X is not None
        eta = self.X.predict(self.predictor.raw_slopes(v[None])).T
        if self.predictor.centred:
            eta = eta - self.corner_inverse @ (v @ self._raw_cross)
        second = self.second
        bent = np.einsum("ikl,il->ik", second, eta) if second.ndim == 3 else second.reshape(len(eta), -1) * eta
        return (self.X.correlate(bent.T) * self.predictor.gain).T.ravel()

    def root(self) -> Array | None:
        """A dense F with F'F the matrix, where the rows give one more accurately or cheaply than the matrix does."""
        X = self.X
        if X is None or self.predictor.width > 1 or X.stored < X.n * X.p:
            return None
        centre = self._border[0][:, 0, 0] * self.corner_inverse[0, 0]
        return (X.dense() - centre) * self.predictor.gain * np.sqrt(self.second.reshape(-1, 1))

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self.dense)

    def program(self, centre: Array, gradient: Array) -> Program:
        """The quadratic with this curvature and the given gradient at `centre`, up to a constant."""
        if self.prefers_dense:
            return Program(self.size, gradient - self.dense @ centre, self._entries)
        assert self.X is not None
        link = self.predictor.link(self.X)
        width, first = self.predictor.width, link.n - link.m
        rows = first + width * np.arange(self.X.n)
        P = []
        for (k, m), weights in pair_weights(self.second, width).items():
            P += [Entries(rows + k, rows + m, weights)] + [Entries(rows + m, rows + k, weights)] * (k != m)
        at = np.concatenate([centre, np.zeros(link.n - self.size)])
        q = np.concatenate([gradient, np.zeros(link.n - self.size)])
        return Program(self.size, q, Entries.join(P), link.A, link.A.dot(at, link.m), link.cones)


@dataclass(frozen=True)
class Quadratic:
    """A model of the loss: gradient'(x - centre) + (x - centre)'H(x - centre) / 2."""

    curvature: Curvature
    centre: Array
    gradient: Array
    scale: Array
    """The size of each entry's column, so that gradient / scale does not depend on its units."""
    slope: float
    """The typical size of gradient / scale."""
    spread: float
    """The typical size of x * scale."""
    accuracy: float
    """The relative optimality residual that an iterative solver should reach."""

    @cached_property
    def allowance(self) -> Array:
        """That accuracy, in the units of each entry's gradient."""
        return self.scale * (self.accuracy * self.slope)

    def gradient_at(self, x: Array) -> Array:
        """The model's gradient."""
        return self.gradient + self.curvature.dot(x - self.centre)
