"""Compress rows into a square factor of their cross-products."""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from cvxreg.data.design import Design
from cvxreg.data.moments import Moments, responses
from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array, cholesky

THIN = 1e-6
"""Below this eigenvalue of the correlation matrix, its rounding would show in the tenth digit of a solution."""
CHUNK_ENTRIES = 1 << 22


class Factor:
    """The centred cross-products of X and y, from their moments."""

    def __init__(self, moments: Moments, rows: Rows) -> None:
        assert moments.gram is not None
        self.moments, self.rows, self.live = moments, rows, ~moments.constant
        self.norm = np.sqrt(np.where(self.live, moments.squares, 1.0))
        self.inverse = self.live / self.norm
        self.correlations = moments.gram * self.inverse * self.inverse[:, None]
        np.fill_diagonal(self.correlations, 1.0)
        self.upper = cholesky(self.correlations)

    def least_eigenvalue(self, p: int) -> float:
        """An estimate of that of the first p columns' correlation matrix, or 0 if it is lost in rounding."""
        upper = cholesky(self.correlations[:p, :p]) if self.upper is None else self.upper[:p, :p]
        least = 0.0 if upper is None or not self.live[:p].all() else float(lapack.dpocon(upper, 1.0)[0])
        return least if least > 1e-11 else 0.0

    def root(self) -> Array:
        """A square R with R'R the centred Gram matrix, as accurate as a QR factor.

        Squaring loses the directions in which the columns barely vary. Where there are such, one pass over the rows
        makes them orthogonal to the others, and a second takes their QR factor.
        """
        root = self.upper
        if root is None or lapack.dpocon(root, 1.0)[0] < THIN:
            values, vectors = np.linalg.eigh(self.correlations)
            thick, thin = vectors[:, values >= 100 * THIN].T, vectors[:, values < 100 * THIN].T
            values = values[values >= 100 * THIN, None]
            (across,) = self.rows.total(partial(_across, self.moments, thin * self.inverse))
            overlap = thick @ (across * self.inverse).T / values
            measure = partial(_triangle, self.moments, (thin - overlap.T @ thick) * self.inverse)
            root = np.vstack([np.sqrt(values) * (thick + overlap @ thin), self.rows.reduce(measure, _joined) @ thin])
        return root * (self.norm * self.live)


def _centred(moments: Moments, block: Block) -> tuple[Design, Array, Array]:
    """X with its far columns moved, what is left of its means, and the centred y."""
    p = block.X.p
    origin = np.where(moments.far[:p], moments.mean[:p], 0.0)
    return (
        block.X.shifted(origin) if origin.any() else block.X,
        moments.mean[:p] - origin,
        responses(block) - moments.mean[p:, None],
    )


def _along(directions: Array, X: Design, rest: Array, Y: Array) -> Array:
    return X.predict(directions[:, : X.p]) - (directions[:, : X.p] @ rest)[:, None] + directions[:, X.p :] @ Y


def _across(moments: Moments, directions: Array, block: Block) -> tuple[Array]:
    """With Z the centred [X, y], the weighted products of Z directions' with Z."""
    X, rest, Y = _centred(moments, block)
    products = []
    for some in np.array_split(directions, max(-(-len(directions) * X.n // CHUNK_ENTRIES), 1)):
        T = block.weigh(_along(some, X, rest, Y).T).T
        products.append(np.hstack([X.correlate(T) - T.sum(1)[:, None] * rest, T @ Y.T]))
    return (np.vstack(products),)


def _triangle(moments: Moments, directions: Array, block: Block) -> Array:
    """The QR factor of the weighted Z directions'."""
    (X, rest, Y), roots, step = (
        _centred(moments, block),
        np.sqrt(block.weight_or_ones),
        CHUNK_ENTRIES // (len(directions) + 1),
    )
    chunks = (slice(start, start + step) for start in range(0, X.n, step))
    return _joined([_joined([(_along(directions, X.rows(rows), rest, Y[:, rows]) * roots[rows]).T]) for rows in chunks])


def _joined(parts: list[Array]) -> Array:
    size = parts[0].shape[1]
    return np.linalg.qr(np.vstack([*parts, np.zeros((size, size))]), "r")  # type: ignore[return-value]


def uncentre(root: Array, moments: Moments, intercept: bool) -> Array:
    """A factor of the centred cross-products, or without an intercept, of the raw ones."""
    return root if intercept else np.vstack([np.sqrt(moments.weight) * moments.mean, root])
