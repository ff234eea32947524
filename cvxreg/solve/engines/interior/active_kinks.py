"""The face on which some kinks' residuals are 0."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.solve.engines.interior.equations import disjoint_columns
from cvxreg.solve.engines.interior.pieces import Subproblem, design_of
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory
from cvxreg.support.threads import one_thread
from cvxreg.support.tolerances import RANK_TOLERANCE

LEAST_PIVOT = 0.1
"""The least share of its row's largest entry at which a variable is eliminated."""


class ActiveKinks:
    """Some kinks, factored. Variables that share no row, as dummies do, are first eliminated by one kink each."""

    def __init__(self, pieces: Subproblem, active: Array) -> None:
        A, size = pieces.kinks.A, len(pieces.linear)
        rows = np.flatnonzero(active)
        require_memory(32.0 * size * (len(rows) + size), "The tied rows")
        matrix = design_of(A[rows]).dense()
        own = self.apart = rows[:0]
        if sp.issparse(A) and len(rows):
            own, self.apart = _pivots(matrix, disjoint_columns(A))
        others, self.rest = np.delete(np.arange(len(rows)), own), np.delete(np.arange(size), self.apart)
        self.pivots = matrix[own, self.apart]
        self.follow = -matrix[:, self.rest][own] / self.pivots[:, None]
        """How the eliminated variables follow the rest."""
        reduced = matrix[others][:, self.rest] + matrix[others][:, self.apart] @ self.follow
        kept, self.triangle, basis = _factored(reduced, np.abs(self.pivots).max(initial=0.0))
        chosen = np.concatenate([own, others[kept]])
        self.rows, self.matrix = rows[chosen], matrix[chosen]
        """Independent kinks that define the face."""
        self.knot = pieces.kinks.knot[self.rows]
        directions = np.empty((size, len(basis)))
        directions[self.rest], directions[self.apart] = basis, self.follow @ basis
        self.across, along = directions[:, : len(kept)], directions[:, len(kept) :]
        self.along = np.linalg.qr(along)[0] if len(own) and along.size else along

    def project(self, z: Array) -> Array:
        """A point of the face near z, refined once."""
        z, count = z.copy(), len(self.apart)
        for _ in range(2):
            z[self.apart] += (self.knot[:count] - self.matrix[:count] @ z) / self.pivots
            if len(self.triangle):
                z += self.across @ lapack.dtrtrs(self.triangle, self.knot[count:] - self.matrix[count:] @ z, trans=1)[0]
        return z

    def slopes_for(self, force: Array) -> Array:
        """The slopes of the defining kinks that produce this gradient, as far as they can."""
        slopes = lapack.dtrtrs(self.triangle, force @ self.across)[0] if len(self.triangle) else np.zeros(0)
        left = (force - slopes @ self.matrix[len(self.apart) :])[self.apart]
        return np.concatenate([left / self.pivots, slopes])


def _pivots(matrix: Array, disjoint: Array) -> tuple[Array, Array]:
    """The rows and columns of the largest entries in those columns, where they are large enough."""
    sizes, columns = np.abs(matrix), np.flatnonzero(disjoint)
    rows = sizes.argmax(0)[columns]
    large = sizes[rows, columns] > LEAST_PIVOT * sizes.max(1)[rows]
    return rows[large], columns[large]


def _factored(matrix: Array, unit: float) -> tuple[Array, Array, Array]:
    """Independent rows, and R and the square Q of their transpose. Rounding is relative to `unit` at least."""
    size = matrix.shape[1]
    if not matrix.size:
        return np.zeros(0, np.intp), np.zeros((0, 0)), np.eye(size)
    with one_thread():
        packed, order, scales, _, _ = lapack.dgeqp3(matrix.T)
        square = np.zeros((size, size), order="F")
        square[:, : len(scales)] = packed[:, : len(scales)]
        basis = lapack.dorgqr(square, scales, lwork=64 * size)[0]
    pivots = np.abs(packed.diagonal())
    rank = int((pivots > RANK_TOLERANCE * max(pivots[0], unit)).sum())
    return order[:rank] - 1, np.asfortranarray(packed[:rank, :rank]), basis
