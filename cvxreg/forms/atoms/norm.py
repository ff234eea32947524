"""Euclidean norms of blocks, or of their positive parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array, quotient


@dataclass(frozen=True)
class Norm(Blocks):
    """The sum of w_g |u_g|_2; or if `positive`, of w_g |max(u_g, 0)|_2, as in the cooperative lasso."""

    positive: bool = False

    name = "Euclidean norm"
    with_l1 = "before"

    @property
    def isotropic(self) -> bool:  # type: ignore[override]
        return not self.positive

    is_coercive = enters_whole = ignores_signs = isotropic  # type: ignore[assignment]

    @property
    def kind(self) -> Any:
        return Norm, self.positive

    def _part(self, u: Array) -> Array:
        return np.maximum(u, 0.0) if self.positive else u

    def lengths(self, u: Array) -> Array:
        """Each block's norm, without its weight."""
        return np.sqrt(self.total(self._part(u) ** 2))

    def values(self, u: Array) -> Array:
        return self.weights * self.lengths(u)

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        v = u + push
        length = self.lengths(v)
        left = np.maximum(length - step[self.starts] * self.weights, 0.0)
        unit, counts = self._part(v) * self.each_row(quotient(1.0, length)), (v >= 0) | (not self.positive)
        point = np.where(counts, unit * self.each_row(left), v)
        dual = np.where(self.each_row(left > 0), unit * self.force(), self._part(v) / step)
        return self._local(point, dual, unit, left, counts)

    def face(self, u: Array, y: Array, noise: Array) -> Local:
        length = self.lengths(u)
        length *= length > np.sqrt(self.total(noise**2))
        unit, counts = self._part(u) * self.each_row(quotient(1.0, length)), (u >= -noise) | (not self.positive)
        return self._local(np.where(counts & self.each_row(length == 0), 0.0, u), y, unit, length, counts)

    def _local(self, point: Array, dual: Array, unit: Array, length: Array, counts: Array) -> Local:
        bent = (length > 0) & (self.weights > 0)
        across = np.where(counts, self.each_row(quotient(self.weights, length, np.inf)), 0.0)
        cluster = np.where(counts, self.each_row(np.where(bent, bent.cumsum() - 1, -1)), -1)
        return Local(point, dual, across, cluster, unit, np.zeros(np.count_nonzero(bent)))

    def nearest(self, u: Array, y: Array, strengths: Array, noise: Array) -> Array:
        length, blur = self.lengths(u), np.sqrt(self.total(noise**2))
        zero = length <= blur
        y = np.where(u >= -noise, np.maximum(y, 0.0), 0.0) if self.positive else y
        weights = strengths[:, None] * self.weights
        factors = np.where(zero, np.minimum(quotient(weights, self.lengths(y)), 1.0), quotient(weights, length))
        dual = np.where(self.each_row(zero), y, self._part(u)) * self.each_row(factors)
        if not noise.any():
            return dual
        # A short block's direction is known only to within its noise.
        reach, distance = np.where(zero, 0.0, factors * blur), np.sqrt(self.total((y - dual) ** 2))
        return dual + (y - dual) * self.each_row(np.minimum(quotient(reach, distance), 1.0))

    def gauges(self, y: Array) -> Array:
        return quotient(self.lengths(y), self.weights, np.inf)
