"""The design matrix behind the few operations that the solvers use. Storage matters only in this file."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.support.arrays import Array, Matrix

CHUNK_ENTRIES = 1 << 16
UNPACKED_PRODUCT = 900_000
"""OpenBLAS multiplies products up to this size in place. For a few vectors, repacking X would double the time."""


class Design(ABC):
    """An n x p matrix. Batches of coefficients or residuals are rows, so that each is contiguous."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.n, self.p = matrix.shape

    @property
    def stored(self) -> int:
        """How many numbers are held."""
        return int(self.matrix.size)

    @property
    def is_full(self) -> bool:
        """Whether every entry is stored, so that `dense` costs no more memory."""
        return self.stored == self.n * self.p

    def predict(self, coefs: Array) -> Array:
        """X b for each row b of `coefs`."""
        return coefs @ self.matrix.T

    def correlate(self, values: Array) -> Array:
        """X'v for each row v of `values`."""
        return values @ self.matrix

    def rows(self, index: Any) -> "Design":
        """Some of the rows."""
        return type(self)(self.matrix[index])

    def columns(self, index: Any) -> "Design":
        """Some of the columns."""
        return type(self)(self.matrix[:, index])

    @abstractmethod
    def beside(self, other: "Design") -> "Design":
        """These columns followed by the other's."""

    @abstractmethod
    def dense(self) -> Array:
        """The entries as an array. Meant for a few rows or columns."""

    @abstractmethod
    def shifted(self, origin: Array) -> "Design":
        """X - origin. Only columns that have next to no zeros are ever given an origin."""

    @abstractmethod
    def squares(self, weights: Array | None) -> Array:
        """Each column's weighted sum of squares."""

    @abstractmethod
    def gram(self, weights: Array | None = None, origin: Array | None = None) -> Array:
        """(X - origin)' diag(weights) (X - origin) for nonnegative weights."""

    @abstractmethod
    def cross(self, other: "Design", weights: Array | None) -> Array:
        """X' diag(weights) other."""

    @abstractmethod
    def first_bad(self) -> tuple[int, int, float] | None:
        """The row, column and value of the first entry that is not finite."""


class Dense(Design):
    """A NumPy array in either memory order."""

    def rows(self, index: Any) -> Design:
        if isinstance(index, np.ndarray) and self.matrix.flags.f_contiguous:  # several times faster by columns
            return Dense(self.matrix.T.take(np.flatnonzero(index) if index.dtype == bool else index, axis=1).T)
        return super().rows(index)

    def correlate(self, values: Array) -> Array:
        step = UNPACKED_PRODUCT // values.size
        if len(values) == 1 or step < 16 or step >= self.p or not self.matrix.flags.f_contiguous:
            return values @ self.matrix
        result, columns = np.empty((self.p, len(values))), values.T.copy()
        for start in range(0, self.p, step):
            np.matmul(self.matrix[:, start : start + step].T, columns, out=result[start : start + step])
        return result.T.copy()

    def beside(self, other: Design) -> Design:
        return Dense(np.concatenate([self.matrix.T, other.matrix.T]).T)

    def dense(self) -> Array:
        return self.matrix

    def shifted(self, origin: Array) -> Design:
        return Dense(self.matrix - origin)

    def squares(self, weights: Array | None) -> Array:
        X = self.matrix
        return np.einsum("ij,ij->j", X, X) if weights is None else np.einsum("i,ij,ij->j", weights, X, X)

    def gram(self, weights: Array | None = None, origin: Array | None = None) -> Array:
        if weights is None and origin is None:
            return self.matrix.T @ self.matrix
        X, root = self.matrix, None if weights is None else np.sqrt(weights)[:, None]
        step = max(CHUNK_ENTRIES // max(self.p, 1), min(8 * self.p, 4096))
        buffer, total = np.empty_like(X[:step]), np.zeros((self.p, self.p))
        for start in range(0, self.n, step):
            part = X[start : start + step]
            out = buffer[: len(part)]
            if origin is not None:
                part = np.subtract(part, origin, out=out)
            if root is not None:
                part = np.multiply(part, root[start : start + step], out=out)
            total += part.T @ part
        return total

    def cross(self, other: Design, weights: Array | None) -> Array:
        return self.matrix.T @ (other.matrix if weights is None else other.matrix * weights[:, None])

    def first_bad(self) -> tuple[int, int, float] | None:
        bad = ~np.isfinite(self.matrix)
        if not bad.any():
            return None
        row, column = divmod(int(bad.argmax()), self.p)
        return row, column, self.matrix[row, column]


class Sparse(Design):
    """A SciPy array in compressed columns, never made dense."""

    def correlate(self, values: Array) -> Array:
        return np.ascontiguousarray(values @ self.matrix)

    def beside(self, other: Design) -> Design:
        return Sparse(sp.hstack([self.matrix, other.matrix], format="csc"))

    def dense(self) -> Array:
        return self.matrix.toarray()

    def shifted(self, origin: Array) -> Design:
        return Sparse(sp.csc_array(self.matrix - sp.csc_array(np.ones((self.n, 1))) @ sp.csc_array(origin[None])))

    def squares(self, weights: Array | None) -> Array:
        X = self.matrix
        squared = sp.csr_array((X.data * X.data, X.indices, X.indptr), shape=(self.p, self.n))
        return squared @ (np.ones(self.n) if weights is None else weights)

    def gram(self, weights: Array | None = None, origin: Array | None = None) -> Array:
        moved = self if origin is None else self.shifted(origin)
        return moved.cross(moved, weights)

    def cross(self, other: Design, weights: Array | None) -> Array:
        right = other.matrix
        if weights is not None:
            right = sp.csc_array((right.data * weights[right.indices], right.indices, right.indptr), shape=right.shape)
        return (self.matrix.T @ right).toarray()

    def first_bad(self) -> tuple[int, int, float] | None:
        if np.isfinite(self.matrix.data).all():
            return None
        entries = self.matrix.tocsr().tocoo()
        first = np.isfinite(entries.data).argmin()
        return int(entries.row[first]), int(entries.col[first]), entries.data[first]


class Identity(Sparse):
    """The design of a signal: one coefficient per row. The matrix is built only if a solver asks for it."""

    def __init__(self, n: int) -> None:
        self.n = self.p = n

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        return sp.eye_array(self.n, format="csc")

    @property
    def stored(self) -> int:
        return self.n

    def predict(self, coefs: Array) -> Array:
        return coefs.copy()

    def correlate(self, values: Array) -> Array:
        return values.copy()

    def rows(self, index: Any) -> Design:
        return Sparse(self.matrix[index])

    def columns(self, index: Array) -> Design:
        return Sparse(self.matrix[:, index])
