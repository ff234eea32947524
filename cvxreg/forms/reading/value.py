"""What a node of the tree is read as: an array of functions, each an affine one plus some blocks of atoms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxreg.forms.maps import Map, Selection, simplest, stack
from cvxreg.support.arrays import Array, Matrix, ranges, sum_by

MOST_ENTRIES = 3e7
"""A map with more entries than this is left to CVXPY, which may have a leaner form for it."""


class Unreadable(Exception):
    """No atom stands for a node. The message says why."""


class Piece(NamedTuple):
    """An atom of a map, and for each of its blocks the entry that it adds to. None stands for one each, in order."""

    atom: Any
    map: Map
    owner: Array | None = None

    def take(self, blocks: Array, owner: Array | None) -> "Piece":
        """Some of the blocks, with new owners."""
        return Piece(self.atom.take(blocks), self.map.take(self.atom.rows(blocks)), owner)

    def owners(self, size: int) -> Array:
        """Each block's entry, among that many."""
        return np.arange(size) if self.owner is None else self.owner

    def limits_without(self, blocks: Array) -> list["Piece"]:
        """What is left of all but these blocks: CVXPY keeps an atom's whole domain, even where it drops its value."""
        if (domain := self.atom.domain) is None:
            return []
        others = np.setdiff1d(np.arange(self.map.size), blocks)
        return [Piece(domain, self.map).take(others, np.zeros(len(others), np.intp))] if len(others) else []

    def values(self, z: Array) -> Array:
        """Each block's value at a point, which is NaN beyond the domain."""
        u, domain = self.map(z), self.atom.domain
        values = self.atom.values(u)
        return (
            values if domain is None else np.where((u < domain.edges[:, 0]) | (u > domain.edges[:, 1]), np.nan, values)
        )


class Value(NamedTuple):
    """The entries of a node, flattened row by row."""

    affine: Map
    pieces: tuple[Piece, ...] = ()
    partial: bool = False
    """Whether some summand could not be read, and is missing."""

    @classmethod
    def of(cls, size: int, *pieces: Piece) -> "Value":
        """Pieces alone."""
        return cls(Selection.constant(np.zeros(size), pieces[0].map.width), pieces)

    @classmethod
    def join(cls, parts: Sequence["Value"]) -> "Value":
        """The entries of several, one after another."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(part.size for part in parts)])
        each = zip(parts, starts, strict=False)
        pieces = tuple(p._replace(owner=p.owners(part.size) + start) for part, start in each for p in part.pieces)
        return cls(stack([part.affine for part in parts]), pieces, any(part.partial for part in parts))

    @property
    def size(self) -> int:
        """The number of entries."""
        return self.affine.size

    @property
    def has_slopes(self) -> bool:
        """Whether the affine part is more than a constant."""
        return bool(self.affine.gain.any() if isinstance(self.affine, Selection) else self.affine.counts.any())

    def plus(self, other: "Value") -> "Value":
        """The sum, entry by entry."""
        first, second = (other, self) if self.has_slopes and not other.has_slopes else (self, other)
        return Value(first.affine.plus(second.affine), self.pieces + other.pieces, self.partial or other.partial)

    def shifted(self, constants: Any) -> "Value":
        """With a constant added to each entry."""
        return self._replace(affine=self.affine.with_offset(self.affine.offset + constants))

    def times(self, factors: Any) -> "Value":
        """With one factor for each entry, or one for all."""
        many = np.ndim(factors) > 0
        own = (factors[p.owner] if many and p.owner is not None else factors for p in self.pieces)
        pieces = tuple(p._replace(atom=p.atom.times(each)) for p, each in zip(self.pieces, own, strict=True))
        return Value(self.affine.times(factors), pieces, self.partial)

    def take(self, entries: Array) -> "Value":
        """Some of the entries, in any order and as often as wanted."""
        pieces = []
        for piece in self.pieces:
            if piece.owner is None:
                blocks = entries
                pieces.append(piece.take(entries, None))
            else:
                counts = np.bincount(piece.owner, minlength=self.size)
                blocks = np.argsort(piece.owner, kind="stable")[
                    ranges((counts.cumsum() - counts)[entries], counts[entries])
                ]
                if len(blocks):
                    pieces.append(piece.take(blocks, np.arange(len(entries)).repeat(counts[entries])))
            pieces += piece.limits_without(blocks)
        return Value(self.affine.take(entries), tuple(pieces), self.partial)

    def summed(self, target: Array, size: int) -> "Value":
        """Each entry added to its target, among that many."""
        offset = sum_by(target, self.affine.offset, size)
        affine: Map = Selection.constant(offset, self.affine.width)
        if self.has_slopes and size == 1:
            slopes = self.affine.adjoint(np.ones(self.size))
            used = np.flatnonzero(slopes)
            affine = simplest(sp.csr_array((slopes[used], used, [0, len(used)]), (1, len(slopes))), offset)
        elif self.has_slopes:
            adder = sp.csc_array((np.ones(self.size), target, np.arange(self.size + 1)), (size, self.size))
            affine = simplest(adder.tocsr() @ self.affine.matrix, offset)
        pieces = tuple(p._replace(owner=target if p.owner is None else target[p.owner]) for p in self.pieces)
        return Value(affine, pieces, self.partial)

    def mixed(self, matrix: Matrix) -> "Value":
        """The product of a matrix in compressed rows with the entries."""
        if self.pieces and matrix.nnz > MOST_ENTRIES / 10:
            raise Unreadable("it mixes too many terms")
        pieces: tuple[Piece, ...] = ()
        if self.pieces and not matrix.nnz:
            pieces = tuple(limits for piece in self.pieces for limits in piece.limits_without(matrix.indices))
        elif self.pieces:
            rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
            pieces = (
                Value.of(self.size, *self.pieces)
                .take(matrix.indices)
                .times(matrix.data)
                .summed(rows, matrix.shape[0])
                .pieces
            )
        return Value(simplest(matrix @ self.affine.matrix, matrix @ self.affine.offset), pieces, self.partial)
