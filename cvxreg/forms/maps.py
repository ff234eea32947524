"""Affine maps from the variables to the arguments of atoms. A batch of points is one row for each."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.support.arrays import Array, Matrix, sum_by

SMALL = 20_000
"""Up to this many entries a dense matrix costs less than SciPy's bookkeeping for a sparse one."""


def compact_matrix(matrix: Matrix) -> Matrix:
    """A sparse matrix, made dense if it is small or mostly full."""
    size = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if sp.issparse(matrix) and (size <= SMALL or matrix.nnz > size / 4) else matrix


class Map(ABC):
    """u = A z + offset, where z has `width` entries and u has `size`."""

    offset: Array
    width: int
    matrix: Matrix
    """A, in compressed rows."""

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.offset)

    def __call__(self, z: Array) -> Array:
        return self.linear(z) + self.offset

    def linear(self, z: Array) -> Array:
        """A z."""
        return (self.matrix @ z.T).T

    def adjoint(self, y: Array) -> Array:
        """A'y."""
        return (self._transpose @ y.T).T

    @cached_property
    def compact(self) -> Matrix:
        """A, dense if that is quicker to work with."""
        return compact_matrix(self.matrix)

    @cached_property
    def _transpose(self) -> Matrix:
        return self.matrix.T

    @cached_property
    def absolute(self) -> "Map":
        """The map of absolute values, which gives the size of the terms that are summed in each row."""
        return Sparse(abs(self.matrix), np.abs(self.offset))

    @cached_property
    def counts(self) -> Array:
        """The number of entries in each row."""
        return np.diff(self.matrix.indptr)

    @cached_property
    def ties(self) -> Array:
        """Which rows are 0 when two variables are equal, or opposite."""
        A, pairs = self.matrix, (self.counts == 2) & (self.offset == 0)
        first = A.indptr[:-1][pairs]
        pairs[pairs] = np.abs(A.data[first]) == np.abs(A.data[first + 1])
        return pairs

    @abstractmethod
    def take(self, rows: Any) -> "Map":
        """Some of the rows."""

    @abstractmethod
    def times(self, factors: Any) -> "Map":
        """With each row multiplied."""

    @abstractmethod
    def with_offset(self, offset: Array) -> "Map":
        """The same A."""

    def plus(self, other: "Map") -> "Map":
        """The sum, row by row."""
        return simplest(self.matrix + other.matrix, self.offset + other.offset)

    def after(self, inner: "Map") -> "Map":
        """The composition, in which this map takes what `inner` gives."""
        return simplest(self.matrix @ inner.matrix, self(inner.offset))

    def on(self, variables: Array, held: Array | None) -> "Map":
        """The map of these variables alone. The others keep their values in `held`, which is 0 on these."""
        return Sparse(self.matrix[:, variables], self.offset if held is None else self(held))

    def normalized(self) -> tuple["Map", Array]:
        """A map whose rows each begin with 1, and the factors that turn it into this one."""
        A, used, factors = self.matrix, self.counts > 0, np.ones(self.size)
        factors[used] = A.data[A.indptr[:-1][used]]
        unit = sp.csr_array((A.data / factors.repeat(self.counts), A.indices, A.indptr), A.shape)
        return Sparse(unit, self.offset / factors), factors


class Sparse(Map):
    """Any map."""

    def __init__(self, matrix: Matrix, offset: Array) -> None:
        matrix.sort_indices()  # SciPy would do so later and in place, when a multiple may share the indices
        self.matrix, self.offset, self.width = matrix, offset, matrix.shape[1]

    def take(self, rows: Any) -> Map:
        return Sparse(self.matrix[rows], self.offset[rows])

    def times(self, factors: Any) -> Map:
        A = self.matrix
        data = A.data * (np.repeat(factors, self.counts) if np.size(factors) > 1 else factors)
        scaled = sp.csr_array((data, A.indices, A.indptr), A.shape, copy=not data.all())
        if not data.all():
            scaled.eliminate_zeros()
        return Sparse(scaled, self.offset * factors)

    def with_offset(self, offset: Array) -> Map:
        return Sparse(self.matrix, offset)


class Differences(Sparse):
    """Each variable's difference from the one that lies `step` further on. A long signal never needs its matrix."""

    def __init__(self, width: int, step: int) -> None:
        self.width, self.step, self.offset = width, step, np.broadcast_to(0.0, max(width - step, 0))

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        first, shape = np.arange(self.size), (self.size, self.width)
        columns = np.column_stack([first, first + self.step]).ravel()
        return sp.csr_array((np.tile([1.0, -1.0], self.size), columns, 2 * np.arange(self.size + 1)), shape)

    def linear(self, z: Array) -> Array:
        return z[..., : self.size] - z[..., self.step :]


class Selection(Map):
    """One variable in each row, times a gain that may be 0."""

    def __init__(self, index: Array, gain: Array, offset: Array, width: int) -> None:
        self.index, self.gain, self.offset, self.width = index, gain, offset, width

    @classmethod
    def of(cls, index: Array, width: int) -> "Selection":
        """These variables as they are."""
        return cls(index, np.ones(len(index)), np.zeros(len(index)), width)

    @classmethod
    def constant(cls, offset: Array, width: int) -> "Selection":
        """The map with A = 0."""
        return cls(np.zeros(len(offset), np.intp), np.zeros(len(offset)), offset, width)

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        used = self.gain != 0
        return sp.csr_array((self.gain[used], self.index[used], np.append(0, used.cumsum())), (self.size, self.width))

    @cached_property
    def is_identity(self) -> bool:
        """Whether A is the identity matrix."""
        return self.size == self.width and self.is_plain and bool((self.index == np.arange(self.width)).all())

    @cached_property
    def is_plain(self) -> bool:
        """Whether every gain is 1."""
        return bool((self.gain == 1).all())

    def linear(self, z: Array) -> Array:
        picked = z if self.is_identity else z[..., self.index]
        return picked if self.is_plain else picked * self.gain

    def adjoint(self, y: Array) -> Array:
        if self.is_identity:
            return y
        if y.ndim == 1:
            return sum_by(self.index, y * self.gain, self.width)
        return (
            super().adjoint(y)
            if self._inverse is None
            else (y if self.is_plain else y * self.gain).take(self._inverse, -1)
        )

    @cached_property
    def _inverse(self) -> Array | None:
        """Each variable's row, if each has exactly one."""
        once = self.size == self.width and np.bincount(self.index).max(initial=0) == 1
        return np.argsort(self.index) if once else None

    @cached_property
    def absolute(self) -> Map:
        return Selection(self.index, np.abs(self.gain), np.abs(self.offset), self.width)

    @cached_property
    def counts(self) -> Array:
        return (self.gain != 0).astype(np.intp)

    @cached_property
    def ties(self) -> Array:
        return np.zeros(self.size, bool)

    def take(self, rows: Any) -> "Selection":
        return Selection(self.index[rows], self.gain[rows], self.offset[rows], self.width)

    def times(self, factors: Any) -> Map:
        return Selection(self.index, self.gain * factors, self.offset * factors, self.width)

    def with_offset(self, offset: Array) -> "Selection":
        return Selection(self.index, self.gain, offset, self.width)

    def plus(self, other: Map) -> Map:
        if not self.gain.any():
            return other.with_offset(self.offset + other.offset)
        if isinstance(other, Selection):
            index = np.where(self.gain != 0, self.index, other.index)
            if ((index == other.index) | (other.gain == 0)).all():
                return Selection(index, self.gain + other.gain, self.offset + other.offset, self.width)
        return super().plus(other)

    def after(self, inner: Map) -> Map:
        picked = inner.take(self.index)
        picked = picked if isinstance(picked, Selection) else simplest(picked.matrix, picked.offset)
        picked = picked if self.is_plain else picked.times(self.gain)
        return picked.with_offset(picked.offset + self.offset)

    def on(self, variables: Array, held: Array | None) -> Map:
        place = np.full(self.width, -1)
        place[variables] = np.arange(len(variables))
        index = place[self.index]
        offset = self.offset if held is None else self(held)
        return Selection(np.maximum(index, 0), self.gain * (index >= 0), offset, len(variables))

    def normalized(self) -> tuple[Map, Array]:
        if self.is_plain:
            return self, self.gain
        factors = np.where(self.gain != 0, self.gain, 1.0)
        return Selection(self.index, self.gain / factors, self.offset / factors, self.width), factors


def simplest(matrix: Matrix, offset: Array) -> Map:
    """A sparse matrix as a map, and as a selection if no row has two entries."""
    matrix.eliminate_zeros()
    general = Sparse(matrix, offset)
    if general.counts.max(initial=0) > 1:
        return general
    selection, used = Selection.constant(offset, general.width), general.counts > 0
    selection.index[used], selection.gain[used] = matrix.indices, matrix.data
    return selection


def stack(maps: Sequence[Map]) -> Map:
    """The rows of several maps, in order."""
    if len(maps) == 1:
        return maps[0]
    offset, selections = np.concatenate([each.offset for each in maps]), [m for m in maps if isinstance(m, Selection)]
    if len(selections) < len(maps):
        return Sparse(sp.vstack([each.matrix for each in maps], format="csr"), offset)
    index, gain = zip(*((each.index, each.gain) for each in selections), strict=True)
    return Selection(np.concatenate(index), np.concatenate(gain), offset, maps[0].width)
