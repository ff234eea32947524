"""Weighted sums of a block's entries in order of size: SLOPE, the largest entry, and the sum of the k largest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array, quotient, ranges

SIGNED, POSITIVE, ABSOLUTE = range(3)
"""What is put in order: the entries, their positive parts, or their absolute values."""


@dataclass(frozen=True)
class Ordered(Blocks):
    """The sum of w_g * sum_k sequence_k * (the k-th largest in block g). Each block's sequence never increases."""

    sequence: Array
    of: int

    name = "sorted sum"

    @property
    def with_l1(self) -> str | None:  # type: ignore[override]
        return "after" if self.of == ABSOLUTE else None

    @property
    def ignores_signs(self) -> bool:
        return self.of == ABSOLUTE

    @property
    def is_coercive(self) -> bool:  # type: ignore[override]
        return self.of == ABSOLUTE and bool(self.sequence[self.starts].all())

    @property
    def selects(self) -> bool:  # type: ignore[override]
        return self.of == ABSOLUTE and bool(self.sequence[-1] > 0)

    @property
    def enters_whole(self) -> bool:  # type: ignore[override]
        return self.is_largest

    @property
    def kind(self) -> Any:
        return Ordered, self.of

    @cached_property
    def is_largest(self) -> bool:
        """Whether only each block's largest absolute value counts."""
        first = self.sequence[self.starts]
        return self.of == ABSOLUTE and bool((first == 1).all()) and np.count_nonzero(self.sequence) == len(first)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return replace(super().join(parts), sequence=np.concatenate([part.sequence for part in parts]))

    def take(self, blocks: Array) -> Self:
        return replace(super().take(blocks), sequence=self.sequence[self.rows(blocks)])

    def merged(self, kept: Array, target: Array) -> Self:
        smaller = self.take(kept)
        sequence = np.bincount(smaller.rows(target), self.each_row(self.weights) * self.sequence)
        return replace(smaller, weights=np.ones(len(kept)), sequence=sequence)

    def without_zeros(self, zero: Array) -> tuple[Self, Array]:
        if self.of == SIGNED:
            return self, np.arange(len(zero))
        smaller, rows = super().without_zeros(zero)
        return replace(smaller, sequence=self.sequence[ranges(self.starts, smaller.sizes)]), rows

    def _sizes(self, u: Array) -> Array:
        return np.abs(u) if self.of == ABSOLUTE else np.maximum(u, 0.0) if self.of == POSITIVE else u

    def _descending(self, sizes: Array) -> Array:
        """The order that sorts each block."""
        order = np.argsort(-sizes, axis=-1)
        if len(self.sizes) == 1:
            return order
        return np.take_along_axis(order, np.argsort(self.block_of(0)[order], axis=-1, kind="stable"), -1)

    def _sorted(self, u: Array) -> Array:
        sizes = self._sizes(u)
        return np.take_along_axis(sizes, self._descending(sizes), -1)

    def values(self, u: Array) -> Array:
        if self.sequence[1:].any() and not self.is_largest:
            return self.weights * self.total(self._sorted(u) * self.sequence)
        return self.weights * self.sequence[self.starts] * np.maximum.reduceat(self._sizes(u), self.starts, axis=-1)

    def force(self) -> Array:
        return self.each_row(self.weights) * self.largest(np.abs(self.sequence))

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        """Isotonic regression of the sorted entries, less their weights (Bogdan and others, 2015)."""
        from cvxreg.forms.atoms.kernels import pool

        v = u + push
        sizes, signs = self._sizes(v), np.where((v < 0) & (self.of == ABSOLUTE), -1.0, 1.0)
        order, least = self._descending(sizes), -np.inf if self.of == SIGNED else 0.0
        point, dual, counts, label = np.empty((4, len(v)))
        weights = self.each_row(self.weights) * self.sequence
        pool(sizes, order, weights, step, self.starts, self.sizes, least, point, dual, counts, label)
        ignored = (v < 0) & (self.of == POSITIVE)
        held = (point == least) & ~ignored & (self.force() > 0)
        tied = (counts > 1) & ~held & ~ignored
        names, cluster = np.unique(np.where(tied, label, -1), return_inverse=True)
        spare = int(names[0] < 0)
        if tied.any():  # u + push has lost the digits of the push, which are those of the duals
            ranked, own = np.empty(len(v)), cluster[tied] - spare
            ranked[order], level = weights, np.empty(len(names))
            level[own] = (signs * u)[tied]
            pull = ((signs * u)[tied] - level[own] + (signs * push)[tied]) / step[tied]
            dual[tied] = pull + np.bincount(own, ranked[tied] - pull)[own] / counts[tied]
        across, along = np.where(held | tied, np.inf, 0.0), np.zeros(len(names) - spare)
        point = np.where(ignored, v, signs * point)
        return Local(point, signs * dual, across, cluster - spare, signs / np.sqrt(counts), along)

    def nearest(self, u: Array, y: Array, strengths: Array, noise: Array) -> Array:
        """Within each run of ties, the subgradients are the permutahedron of that run's weights."""
        from cvxreg.forms.atoms.kernels import project_ties

        signs = np.where(np.where(np.abs(u) > noise, u, y) < 0, -1.0, 1.0) if self.of == ABSOLUTE else 1.0
        sizes, result = u * signs, np.empty(u.shape)
        weights, least = self.each_row(self.weights) * self.sequence, -np.inf if self.of == SIGNED else 0.0
        order, wishes = self._descending(sizes), y * signs
        project_ties(sizes, order, wishes, noise + 0 * u, weights, strengths, self.starts, self.sizes, least, result)
        return result * signs

    def gauges(self, y: Array) -> Array | None:
        if self.of != ABSOLUTE:
            return None
        sums, limits = (np.cumsum(each, axis=-1) for each in (self._sorted(y), self.sequence))
        sums, limits = (a - self.each_row(np.insert(a, 0, 0.0, axis=-1)[..., self.starts]) for a in (sums, limits))
        return quotient(np.maximum.reduceat(quotient(sums, limits, np.inf), self.starts, axis=-1), self.weights, np.inf)
