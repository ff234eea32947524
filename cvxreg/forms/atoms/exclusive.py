"""Squared L1 norms of blocks: the exclusive lasso (Zhou, Jin and Hoi, 2010)."""

import numpy as np

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array, quotient


class Exclusive(Blocks):
    """The sum of w_g |u_g|_1^2."""

    name = "squared L1 norm"
    with_l1 = "before"
    is_coercive = selects = ignores_signs = True
    degree = 2

    def values(self, u: Array) -> Array:
        return self.weights * self.total(np.abs(u)) ** 2

    def force(self) -> float:  # type: ignore[override]
        return 0.0

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        """Soft-thresholding at a level that depends on what is left. Rows are dropped until it settles (Michelot)."""
        v = u + push
        size, stiffness, kept = np.abs(v), 2 * self.weights, v != 0
        while True:
            share = stiffness / (1 + step[self.starts] * stiffness * self.total(kept * 1.0))
            limit = self.each_row(share * self.total(size * kept))
            if not (dropped := kept & (size < step * limit)).any():
                point = np.sign(v) * (size - step * limit) * kept
                return self._local(point, np.where(kept, np.sign(v) * limit, v / step))
            kept &= ~dropped

    def face(self, u: Array, y: Array, noise: Array) -> Local:
        return self._local(np.where(np.abs(u) > noise, u, 0.0), y)

    def _local(self, point: Array, dual: Array) -> Local:
        counts = self.total((point != 0) * 1.0)
        used = counts * self.weights > 0
        cluster = np.where(point != 0, self.each_row(np.where(used, used.cumsum() - 1, -1)), -1)
        across = np.where((point == 0) & self.each_row(used), np.inf, 0.0)
        direction = np.sign(point) * self.each_row(quotient(1.0, np.sqrt(counts)))
        return Local(point, dual, across, cluster, direction, (2 * self.weights * counts)[used])

    def nearest(self, u: Array, y: Array, strengths: Array, noise: Array) -> Array:
        limit = self.each_row(2 * strengths[:, None] * self.weights * self.total(np.abs(u)))
        return np.where(np.abs(u) > noise, np.sign(u) * limit, y.clip(-limit, limit))
