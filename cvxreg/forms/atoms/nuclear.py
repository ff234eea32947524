"""The sum of a matrix's singular values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array, quotient

MOST_ROTATED = 1600
"""The most entries for which the Hessian is given exactly, which takes a dense matrix of their number squared."""


@dataclass(frozen=True)
class Nuclear(Blocks):
    """The nuclear norm of each block, as a matrix with that many `columns`, flattened row by row."""

    columns: int

    name = "nuclear norm"
    isotropic = is_coercive = True

    @property
    def kind(self) -> Any:
        return Nuclear, self.columns, int(self.sizes[0])

    def _matrices(self, u: Array) -> Array:
        return u.reshape(*u.shape[:-1], len(self.sizes), -1, self.columns)

    def values(self, u: Array) -> Array:
        return self.weights * np.linalg.svd(self._matrices(u), compute_uv=False).sum(-1)

    def gauges(self, y: Array) -> Array:
        return quotient(np.linalg.svd(self._matrices(y), compute_uv=False)[..., 0], self.weights, np.inf)

    def without_zeros(self, zero: Array) -> tuple[Self, Array]:
        """A matrix's rows of zeros can go."""
        kept = np.repeat(~zero.reshape(-1, self.columns).all(1), self.columns) | (len(self.sizes) > 1)
        return super().without_zeros(~kept)

    def shrink(self, u: Array, step: Array) -> Local:
        return self._prox(u, step, False)

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        return self._prox(u + push, step, len(u) <= MOST_ROTATED)

    def _prox(self, u: Array, step: Array, exact: bool) -> Local:
        steps = step[self.starts]
        left, values, right = np.linalg.svd(self._matrices(u), full_matrices=exact)
        rank, taken = values.shape[1], np.minimum(values, (steps * self.weights)[:, None])
        point, dual = ((left[..., :rank] * each[:, None]) @ right[:, :rank] for each in (values - taken, taken))
        point, dual = point.ravel(), dual.ravel() / step
        if not exact:  # as for a Euclidean norm that is bent only as much as at the largest singular value
            bend = quotient(self.weights, values[:, 0] - taken[:, 0], np.inf)
            return Local(point, dual, self.each_row(bend))
        across, rotation = np.empty(len(u)), np.zeros((len(u), len(u)))
        for start, size, *each in zip(self.starts, self.sizes, left, values, right, taken, strict=True):
            block = slice(start, start + size)
            across[block], rotation[block, block] = _hessian(*each)
        return Local(point, dual, across / step, rotation=rotation)


def _hessian(left: Array, values: Array, right: Array, taken: Array) -> tuple[Array, Array]:
    """The curvatures at step 1, and their directions: the symmetric and skew parts in the singular vectors' basis.

    The prox's Jacobian is that of Candes, Sing-Long and Trzasko (2013).
    """
    m, n, rank, kept = len(left), len(right), len(values), values - taken
    basis = np.einsum("ai,jb->ijab", left, right).reshape(m, n, -1)
    i, j = np.triu_indices(rank, 1)
    basis[i, j], basis[j, i] = (basis[i, j] + basis[j, i]) * 0.5**0.5, (basis[i, j] - basis[j, i]) * 0.5**0.5
    across = quotient(taken, kept, np.inf)[np.minimum(*np.indices((m, n)))]
    across[np.arange(rank), np.arange(rank)] = np.where((kept > 0) | (taken == 0), 0.0, np.inf)
    across[i, j] = np.where(kept[i] > 0, quotient(taken[i] - taken[j], kept[i] - kept[j]), np.inf)
    across[j, i] = quotient(taken[i] + taken[j], kept[i] + kept[j], np.inf)
    return across.ravel(), basis.reshape(m * n, -1)
