"""The loss's Hessian in the coefficients, with the intercept minimised out."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvxreg.cones.program import Entries, Program
from cvxreg.data.design import Design, Identity
from cvxreg.forms.atoms.softmax import Coupled
from cvxreg.forms.joint import Joint
from cvxreg.solve.predictor import Predictor
from cvxreg.support.arrays import Array, sum_by
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import DEPENDENT, ROUNDING, TINY

MOST_ROOT = 4e7
"""The most entries of a dense root that is made from sparse rows, or for several outputs."""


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

    if isinstance(second, Joint):
        return second.between(X, first)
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
    if isinstance(second, Joint):
        return across, corner
    for k, row in groupby(pair_weights(second, width), itemgetter(0)):
        _, others, weights = map(np.array, zip(*row, strict=True))
        across[:, k, others] = across[:, others, k] = X.correlate(weights).T
        corner[k, others] = corner[others, k] = weights.sum(1)
    return across, corner


def hessian_sums(X: Design, second: Array, width: int) -> tuple[Array, ...]:
    """All that one block of rows adds to a `Curvature`."""
    return _inside(X, second, width), *_border(X, second, width)


def _are_scattered(entries: Array, width: int) -> bool:
    """Whether they are at most half of their columns' entries."""
    return 2 * len(entries) <= width * len(np.unique(entries // width))


def pseudo_inverse(corners: Array) -> Array:
    """That of a Hessian in the intercepts, or of several."""
    if corners.shape[-1] == 1:
        return 1 / corners
    values, vectors = np.linalg.eigh(corners)
    return (vectors / np.where(values > DEPENDENT * values[..., -1:], values, np.inf)[..., None, :]) @ vectors.mT


def scale_in_place(matrix: Array, gain: Array) -> None:
    """Scale the trailing columns of a Hessian by `gain`, which is all ones unless the model standardizes."""
    if (gain != 1).any():
        matrix *= gain[len(gain) - matrix.shape[1] :]
        matrix *= gain[:, None]


class Curvature:
    """The Hessian of a sum over rows, from each row's second derivative, or without X from the `hessian_sums`.

    The dense matrix is formed only if a solver asks for it.
    """

    each_output: Array | None = None
    """The Hessian of one output, if all have the same and it is at hand."""

    def __init__(self, predictor: Predictor, X: Design | None, second: Any) -> None:
        self.predictor, self.X, self.second = predictor, X, second
        self.size = predictor.size
        self.lineage = object()
        """Shared with the curvatures grown from this one, whose leading block it is."""
        self._earlier = np.zeros((0, 0))

    @classmethod
    def of_diagonal(cls, diagonal: Array) -> "Curvature":
        """A diagonal matrix."""
        zero = np.zeros(len(diagonal))
        return cls(Predictor((), False, zero, zero + 1, zero), Identity(len(diagonal)), diagonal)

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
        if not (self.predictor.centred and np.abs(corner).max() > TINY):
            return np.zeros_like(corner)
        return pseudo_inverse(corner)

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

    @property
    def is_full(self) -> bool:
        """Whether the rows are in memory, and dense."""
        return self.X is not None and self.X.is_full

    @property
    def row_count(self) -> int:
        """The number of rows in `root`."""
        if isinstance(self.second, Joint):
            return self.second.root_rows
        return self.size if self.X is None else self.X.n * self.predictor.width

    @cached_property
    def diagonal(self) -> Array:
        """That of a signal's Hessian."""
        return np.repeat(self.second * self.predictor.gain**2, self.predictor.width)

    def predict(self, v: Array) -> Array:
        """The change in the predictions, (n, K), for a change in theta that the intercepts follow."""
        assert self.X is not None
        eta = self.X.predict(self.predictor.raw_slopes(v[None])).T
        return eta - self.corner_inverse @ (v @ self._raw_cross) if self.predictor.centred else eta

    def bent(self, v: Array, eta: Array | None = None) -> Any:
        """The change in the rows' derivatives, (K, n), for that change; or 0 if the rows are not in memory."""
        if self.X is None:
            return 0.0
        second, eta = self.second, self.predict(v) if eta is None else eta
        return (second.times(eta) if second.ndim == 3 else second.reshape(len(eta), -1) * eta).T

    def dot(self, v: Array) -> Array:
        """The product with a vector."""
        if self.is_diagonal:
            return self.diagonal * v
        if self.each_output is not None and self.predictor.width > 1:
            return (self.each_output @ v.reshape(-1, self.predictor.width)).ravel()
        if "dense" in vars(self) or self.prefers_dense:
            return self.dense @ v
        assert self.X is not None
        return (self.X.correlate(self.bent(v)) * self.predictor.gain).T.ravel()

    def dot_on(self, entries: Array, v: Array) -> Array:
        """The product of `block` with a vector."""
        return self.dot(sum_by(entries + 1, v, self.size + 1)[1:])[entries] * (entries >= 0)

    def _on_columns(self, entries: Array) -> tuple["Curvature", Array]:
        """The Hessian on the columns of these entries alone, and their places in it."""
        assert self.X is not None
        width = self.predictor.width
        features, place = np.unique(np.maximum(entries, 0) // width, return_inverse=True)
        if len(features) == self.X.p:
            return self, entries
        return Curvature(
            self.predictor.restrict(features), self.X.columns(features), self.second
        ), place * width + entries % width

    def block(self, entries: Array) -> Array:
        """A copy of the block for some entries, which may repeat. -1 stands for a variable that the loss lacks."""
        if self.is_diagonal:
            result = (entries[:, None] == entries) * self.diagonal[entries]
        elif self.X is None or "dense" in vars(self) or 2 * len(entries) > self.size:
            result = self.dense.take(entries, 0).take(entries, 1)
        elif self.is_full and isinstance(self.second, Coupled) and _are_scattered(entries, self.predictor.width):
            result = self._entry_by_entry(entries)
        else:
            whole, places = self._on_columns(entries)
            result = whole.dense.take(places, 0).take(places, 1)
        return result if entries.min() >= 0 else result * np.outer(entries >= 0, entries >= 0)

    def _entry_by_entry(self, entries: Array) -> Array:
        """`block` for coupled outputs, without the columns' other entries."""
        assert self.X is not None
        features, outputs = np.divmod(entries, self.predictor.width)
        columns, second = self.X.columns(features).dense() * self.predictor.gain[features], self.second
        result = (columns * -second.left[:, outputs]).T @ (columns * second.right[:, outputs])
        for k in range(self.predictor.width):
            own = np.flatnonzero(outputs == k)
            result[own[:, None], own] = columns[:, own].T @ (columns[:, own] * second.diagonal[:, k, None])
        cross = self._raw_cross[entries]
        return result - cross @ self.corner_inverse @ cross.T

    def has_root(self, count: int) -> bool:
        """Whether the rows can give a dense root for that many entries."""
        small = self.predictor.width == 1 or self.row_count * count < MOST_ROOT / 10
        return self.X is not None and (self.row_count * count <= MOST_ROOT or self.is_full) and small

    def column_noise(self, entries: Array) -> Array:
        """The relative error of the columns of `root`."""
        return (
            self.predictor.noise[entries // self.predictor.width]
            if self.has_root(len(entries))
            else np.full(len(entries), 1e-7)
        )

    def root(self, entries: Array | None = None) -> Array:
        """A dense F with F'F the matrix, or its `block`. Where it comes from the rows it has their accuracy."""
        entries, width = np.arange(self.size) if entries is None else entries, self.predictor.width
        if not self.has_root(len(entries)):
            matrix = self.block(entries)
            unit = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
            factor, order, rank, _ = lapack.dpstrf(matrix / unit / unit[:, None], tol=DEPENDENT)
            return np.triu(factor)[:rank, np.argsort(order)] * unit
        assert self.X is not None
        features, everything = (
            np.maximum(entries, 0) // width,
            width == 1 and np.array_equal(entries, np.arange(self.size)),
        )
        columns, gain = (
            (self.X if everything else self.X.columns(features)).dense(),
            self.predictor.gain[features] * (entries >= 0),
        )
        if isinstance(self.second, Joint):
            return self.second.root(columns) * gain
        if width == 1:
            root = columns - self._border[0][features, 0, 0] * self.corner_inverse[0, 0]
            root *= np.sqrt(self.second.reshape(-1, 1))
            return root if (gain == 1).all() else root * gain
        each = np.zeros((self.X.n, width, width))
        for k, m, weights in pair_weights(self.second, width):
            each[:, k, m] = each[:, m, k] = weights
        values, vectors = np.linalg.eigh(each)
        each = np.sqrt(values * (values > ROUNDING * values[:, -1:]))[..., None] * vectors.mT
        columns = (columns - self.predictor.centre[features]) * gain
        root, intercepts = (
            (each[..., entries % width] * columns[:, None]).reshape(-1, len(entries)),
            each.reshape(-1, width),
        )
        return root - intercepts @ (self.corner_inverse @ (intercepts.T @ root))

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self.dense)

    def program(self, centre: Array, gradient: Array) -> Program:
        """The quadratic with this curvature and the given gradient at `centre`, up to a constant."""
        if self.is_diagonal:
            return Program(self.size, gradient - self.diagonal * centre, Entries.diagonal(self.diagonal))
        if self.prefers_dense or isinstance(self.second, Joint):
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
