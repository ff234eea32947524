"""The loss's Hessian in the coefficients, with the intercept minimised out, and the quadratic model built on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from cvxreg.cones.program import Entries, Program
from cvxreg.data.design import Design, Identity
from cvxreg.solve.predictor import Predictor
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory


def pair_weights(second: Any, width: int) -> Iterator[tuple[int, int, Array]]:
    """For each pair of outputs k <= m, the rows' second derivatives: given as (n,), (n, K) or `Coupled`."""
    for k in range(width):
        if second.ndim == 3:
            yield from ((k, m, second[:, k, m]) for m in range(k, width))
        else:
            yield k, k, second if second.ndim == 1 else second[:, k]


def _inside(X: Design, second: Array, width: int, first: int = 0) -> Array:
    """The Hessian in b on the raw columns: all its rows, and its columns from those of X's column `first` on."""

    def product(weights: Array) -> Array:
        if first:
            return X.cross(X.columns(slice(first, None)), weights)
        low, high = weights.min(), weights.max()
        if low == high:
            return X.gram() * high
        return X.gram(weights) if low >= 0 else -X.gram(-weights) if high <= 0 else X.cross(X, weights)

    if width == 1:
        return product(second.ravel())
    result = np.zeros((X.p, width, X.p - first, width))
    shared = product(second) if second.ndim == 1 else None
    for k, m, weights in pair_weights(second, width):
        result[:, k, :, m] = result[:, m, :, k] = product(weights) if shared is None else shared
    return result.reshape(X.p * width, -1)


def _border(X: Design, second: Array, width: int) -> tuple[Array, Array]:
    """On the raw columns: the second derivatives across b and b0, (p, K, K), and within b0, (K, K)."""
    across, corner = np.zeros((X.p, width, width)), np.zeros((width, width))
    for k, row in groupby(pair_weights(second, width), itemgetter(0)):
        _, others, weights = map(np.array, zip(*row, strict=True))
        across[:, k, others] = across[:, others, k] = X.correlate(weights).T
        corner[k, others] = corner[others, k] = weights.sum(1)
    return across, corner


def hessian_sums(X: Design, second: Array, width: int) -> tuple[Array, ...]:
    """All that one block of rows adds to a `Curvature`."""
    return _inside(X, second, width), *_border(X, second, width)


def scale_in_place(matrix: Array, gain: Array) -> None:
    """Scale the trailing columns of a Hessian by `gain`, which is all ones unless the model standardizes."""
    if (gain != 1).any():
        matrix *= gain[len(gain) - matrix.shape[1] :]
        matrix *= gain[:, None]


class Curvature:
    """The Hessian of a sum over rows, from each row's second derivative, or without X from the `hessian_sums`.

    The dense matrix is formed only if a solver asks for it.
    """

    def __init__(self, predictor: Predictor, X: Design | None, second: Any) -> None:
        self.predictor, self.X, self.second = predictor, X, second
        self.size = predictor.size
        self.lineage = object()
        """Shared with the curvatures grown from this one, whose leading block it is."""
        self._earlier = np.zeros((0, 0))

    def grown(self, predictor: Predictor, X: Design) -> "Curvature":
        """The same second derivatives over more columns. Only the new part of the matrix is computed."""
        larger = Curvature(predictor, X, self.second)
        larger.lineage, larger._earlier = self.lineage, vars(self).get("dense", self._earlier)
        return larger

    @cached_property
    def _border(self) -> tuple[Array, Array]:
        return self.second[1:] if self.X is None else _border(self.X, self.second, self.predictor.width)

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
        width, old = self.predictor.width, len(self._earlier)
        new = self.second[0] if self.X is None else _inside(self.X, self.second, width, old // width)
        scale_in_place(new, np.repeat(self.predictor.gain, width))
        if self.predictor.centred:
            new -= np.dot(self._raw_cross @ self.corner_inverse, self._raw_cross[old:].T)
        if not old:
            return new
        matrix = np.empty((self.size, self.size))
        matrix[:old, :old], matrix[:, old:], matrix[old:, :old] = self._earlier, new, new[:old].T
        self._earlier = matrix
        return matrix

    @property
    def prefers_dense(self) -> bool:
        """Whether the matrix is smaller than the rows that it summarises, or small anyway."""
        return self.X is None or self.size**2 <= max(2 * self.X.stored * self.predictor.width**2, 10_000)

    @property
    def is_diagonal(self) -> bool:
        """Whether this is a signal's."""
        return isinstance(self.X, Identity) and not self.predictor.centred and self.second.ndim == 1

    def dot(self, v: Array) -> Array:
        """The product with a vector."""
        if "dense" in vars(self) or self.prefers_dense:
            return self.dense @ v
        assert self.X is not None
        eta = self.X.predict(self.predictor.raw_slopes(v[None])).T
        if self.predictor.centred:
            eta = eta - self.corner_inverse @ (v @ self._raw_cross)
        second = self.second
        bent = second.times(eta) if second.ndim == 3 else second.reshape(len(eta), -1) * eta
        return (self.X.correlate(bent.T) * self.predictor.gain).T.ravel()

    def root(self) -> Array | None:
        """A dense F with F'F the matrix, where the rows give one more accurately or cheaply than the matrix does."""
        X = self.X
        if X is None or self.predictor.width > 1 or not X.is_full:
            return None
        centre = self._border[0][:, 0, 0] * self.corner_inverse[0, 0]
        root = X.dense() - centre
        root *= np.sqrt(self.second.reshape(-1, 1))
        return root if (self.predictor.gain == 1).all() else root * self.predictor.gain

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self.dense)

    def program(self, centre: Array, gradient: Array) -> Program:
        """The quadratic with this curvature and the given gradient at `centre`, up to a constant."""
        if self.is_diagonal:
            diagonal = np.repeat(self.second * self.predictor.gain**2, self.predictor.width)
            return Program(self.size, gradient - diagonal * centre, Entries.diagonal(diagonal))
        if self.prefers_dense:
            return Program(self.size, gradient - self.dense @ centre, self._entries)
        assert self.X is not None
        link = self.predictor.link(self.X)
        width, first = self.predictor.width, link.n - link.m
        rows = first + width * np.arange(self.X.n)
        P = []
        for k, m, weights in pair_weights(self.second, width):
            P += [Entries(rows + k, rows + m, weights)] + [Entries(rows + m, rows + k, weights)] * (k != m)
        at = np.concatenate([centre, np.zeros(link.n - self.size)])
        q = np.concatenate([gradient, np.zeros(link.n - self.size)])
        return Program(self.size, q, Entries.join(P), link.A, link.A.dot(at, link.m), link.cones)


@dataclass(frozen=True)
class QuadraticModel:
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
    provisional: bool = False
    """Whether another model is sure to follow, so that exact kinks are wasted on this one."""
    left: float = 1.0
    """The share of the null fit's loss that is left, where that is so small as to set the scale."""

    @cached_property
    def allowance(self) -> Array:
        """That accuracy, in the units of each entry's gradient."""
        return self.scale * (self.accuracy * self.slope)

    def gradient_at(self, x: Array) -> Array:
        """The model's gradient."""
        return self.gradient + self.curvature.dot(x - self.centre)
