"""The linear equations of an interior-point step."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from cvxreg.data.design import Dense, Design
from cvxreg.support.arrays import Array, cholesky, sum_by
from cvxreg.support.tolerances import RANK_TOLERANCE, TINY, WELL_CONDITIONED

SMALL_PRODUCT = 20_000
"""Up to this many entries a general product beats a symmetric one."""

Solver = Callable[[Array], Array]
Direction = Callable[[Array, Array], tuple[Array, Array, Array]]


class Equations:
    """Q step + X' change = force, and change = weights * (X step + target)."""

    def __init__(self, X: Design, Q: Array | None, loose: int) -> None:
        self.A, self.Q, self.gram = X.matrix, Q, _gram_of(X, loose)

    def factor(self, weights: Array) -> Direction | None:
        """The function from force and target to step, X step and change; or None if the system is singular."""
        A, normal = self.A, self.gram(weights)
        solve = cholesky_solver(normal if self.Q is None else normal + self.Q)
        if solve is None:
            return None

        def direction(force: Array, target: Array) -> tuple[Array, Array, Array]:
            step = solve(force - (weights * target) @ A)
            moved = A @ step
            return step, moved, weights * (moved + target)

        return direction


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


def cholesky_solver(matrix: Array) -> Solver | None:
    """For a semidefinite matrix, whose diagonal is raised in place as little as will do."""
    diagonal = matrix.diagonal().copy()
    diagonal[diagonal == 0] = diagonal.max() or 1.0
    for shift in (1e-15, 1e-13, 1e-10, 1e-7):
        matrix.flat[:: len(matrix) + 1] = diagonal * (1 + shift)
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
