"""The linear equations of an interior-point step."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.data.design import Dense, Design
from cvxreg.solve.engines.interior.pieces import design_of
from cvxreg.support.arrays import Array, Matrix, cholesky, max_by, sum_by
from cvxreg.support.tolerances import RANK_TOLERANCE, ROUNDING, TINY, WELL_CONDITIONED

SMALL_PRODUCT = 20_000
"""Up to this many entries a general product beats a symmetric one."""

Solver = Callable[[Array], Array]
Direction = Callable[[Array, Array], tuple[Array, Array, Array]]


class Equations:
    """Q step + X' change = force, and change = weights * (X step + target)."""

    def __init__(self, X: Design, Q: Array | None, loose: int) -> None:
        self.A, self.across, self.Q, self.gram = X.matrix, X.matrix.T, Q, _gram_of(X, loose)
        self.apart = disjoint_columns(self.A) if Q is None and sp.issparse(self.A) else np.zeros(X.p, bool)
        self.eliminates = 2 * self.apart.sum() > X.p
        if self.eliminates:
            own, rest = self.across[self.apart], self.A[:, ~self.apart]
            self.own, self.squares = own, own * own
            self.rest = design_of(rest.toarray() if X.n * rest.shape[1] < 4 * X.stored else rest)

    def _solver(self, weights: Array) -> Solver | None:
        if not self.eliminates:
            return cholesky_solver(self.gram(weights) if self.Q is None else self.gram(weights) + self.Q)
        border = design_of(self.own @ (self.rest.matrix * weights[:, None])).dense()
        return _eliminating(self.squares @ weights, border.T, self.rest.gram(weights), self.apart)

    def factor(self, weights: Array) -> Direction | None:
        """The function from force and target to step, X step and change; or None if the system is singular."""
        A, solve = self.A, self._solver(weights)
        if solve is None:
            return None

        def direction(force: Array, target: Array) -> tuple[Array, Array, Array]:
            step = solve(force - self.across @ (weights * target))
            moved = A @ step
            return step, moved, weights * (moved + target)

        return direction


def disjoint_columns(A: Matrix) -> Array:
    """A mask of sparse columns of which no two share a row, such as the dummies of a factor with many levels."""
    entries = sp.coo_array(A)
    counts = np.bincount(entries.col, minlength=A.shape[1])
    rank = np.argsort(np.argsort(-counts))[entries.col]
    beaten = rank < max_by(entries.row, 1.0 * rank, A.shape[0])[entries.row]
    return (counts > 0) & (np.bincount(entries.col[beaten], minlength=len(counts)) == 0)


def _eliminating(diagonal: Array, border: Array, corner: Array, apart: Array) -> Solver | None:
    """By the Schur complement of a diagonal block."""
    shares = border / diagonal
    reduced = corner - shares @ border.T
    sizes = corner.diagonal()  # a column that the others span, as dummies do the intercept's, leaves only rounding
    reduced.flat[:: len(reduced) + 1] += ROUNDING * sizes
    if (inner := cholesky_solver(reduced, sizes) if len(reduced) else np.asarray) is None:
        return None

    def solve(rhs: Array) -> Array:
        x = np.empty(len(rhs))
        x[~apart] = inner(rhs[~apart] - shares @ rhs[apart])
        x[apart] = rhs[apart] / diagonal - x[~apart] @ shares
        return x

    return solve


def _gram_of(X: Design, loose: int) -> Callable[[Array], Array]:
    """X' diag(weights) X as a function of the weights."""
    A = X.matrix
    if isinstance(X, Dense) and A.size <= SMALL_PRODUCT:
        columns = A.T.copy()
        return lambda weights: (columns * weights) @ A
    if not isinstance(X, Dense):
        return X.gram
    # The rows of an L1 penalty or of bounds have one entry each, and add only to the diagonal.
    single = loose + np.flatnonzero(np.count_nonzero(A[loose:], axis=1) == 1)
    others, column = np.delete(np.arange(X.n), single), np.abs(A[single]).argmax(1)
    rest, squares = X.rows(others) if len(single) else X, A[single, column] ** 2
    return lambda weights: rest.gram(weights[others]) + np.diag(sum_by(column, squares * weights[single], X.p))


def cholesky_solver(matrix: Array, sizes: Array | float = 0.0) -> Solver | None:
    """For a semidefinite matrix, whose diagonal is raised in place by as small a share of it or `sizes` as will do."""
    diagonal = matrix.diagonal().copy()
    diagonal[diagonal == 0] = diagonal.max() or 1.0
    for shift in (1e-15, 1e-13, 1e-10, 1e-7):
        matrix.flat[:: len(matrix) + 1] = diagonal + shift * np.maximum(diagonal, sizes)
        root = cholesky(matrix)
        if root is not None:
            return lambda rhs: lapack.dpotrs(root, rhs)[0]
    return None


def whitening(X: Design, Q: Array | None) -> Array | None:
    """Variables in which nearly dependent columns are orthonormal, since normal equations square the condition."""
    if not isinstance(X, Dense):
        return None
    bend = np.zeros((X.p, X.p)) if Q is None else Q
    own = np.sqrt(bend.diagonal())
    bend = bend / (own + (own == 0)) / (own + (own == 0))[:, None]
    gram = X.gram() + bend
    root = cholesky(gram)
    if root is not None and lapack.dpocon(root, np.abs(gram).sum(0).max())[0] > WELL_CONDITIONED:
        return None
    rows = X.matrix if Q is None else np.concatenate([X.matrix, Q / (np.abs(Q).max(1) + TINY)[:, None]])
    _, values, vectors = np.linalg.svd(np.linalg.qr(rows, "r"), full_matrices=False)
    kept = values > RANK_TOLERANCE * values[0]
    return vectors[kept].T / values[kept] if kept.any() else None
