"""The sum of a matrix's singular values."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array, Matrix, quotient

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
        across = np.concatenate(
            [_curvatures(left.shape[1], right.shape[1], *each) for each in zip(values, taken, strict=True)]
        )
        return Local(point, dual, across / step, rotation=Rotation(left, right))


@dataclass(frozen=True)
class Rotation:
    """From each block's entries to the symmetric and skew parts of U'BV, for its singular vectors U and V."""

    left: Array
    right: Array

    def __matmul__(self, A: Matrix) -> Array:
        A = A.toarray() if sp.issparse(A) else A
        (blocks, m, _), n = self.left.shape, self.right.shape[1]
        turned = self.right[:, None] @ (self.left.mT @ A.reshape(blocks, m, -1)).reshape(blocks, m, n, -1)
        i, j = _pairs(min(m, n))
        upper, lower = turned[:, i, j] * 0.5**0.5, turned[:, j, i] * 0.5**0.5
        turned[:, i, j], turned[:, j, i] = upper + lower, upper - lower
        return turned.reshape(A.shape)


@cache
def _pairs(size: int) -> tuple[Array, ...]:
    return np.triu_indices(size, 1)


def _curvatures(m: int, n: int, values: Array, taken: Array) -> Array:
    """Those at step 1, on the rotated rows. The prox's Jacobian is that of Candes, Sing-Long and Trzasko (2013)."""
    rank, kept, (i, j) = len(values), values - taken, _pairs(len(values))
    across = quotient(taken, kept, np.inf)[np.minimum(*np.indices((m, n)))]
    across[np.arange(rank), np.arange(rank)] = np.where((kept > 0) | (taken == 0), 0.0, np.inf)
    across[i, j] = np.where(kept[i] > 0, quotient(taken[i] - taken[j], kept[i] - kept[j]), np.inf)
    across[j, i] = quotient(taken[i] + taken[j], kept[i] + kept[j], np.inf)
    return across.ravel()
