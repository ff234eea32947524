"""Compress rows into a square factor of their cross-products."""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from cvxreg.data.moments import Moments, responses
from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array, cholesky

WELL_CONDITIONED = 1e-6


def factor(moments: Moments, rows: Rows) -> tuple[Array, bool]:
    """A square R with R'R the centred Gram matrix, as accurate as a QR factor; and whether that took a second pass.

    Squaring loses the directions in which the columns barely vary. Where there are such, the second pass measures
    them on the rows themselves, at the cost of a product with those few directions.
    """
    assert moments.gram is not None
    live = ~moments.constant
    norm = np.sqrt(np.where(live, moments.squares, 1.0))
    inverse = live / norm
    gram = moments.gram * inverse * inverse[:, None]
    np.fill_diagonal(gram, 1.0)
    root = cholesky(gram)
    delicate = root is None or lapack.dpocon(root, 1.0)[0] < WELL_CONDITIONED
    if root is None or delicate:
        values, vectors = np.linalg.eigh(gram)
        thin = values < 100 * WELL_CONDITIONED
        measured = partial(_thin_products, directions=vectors[:, thin].T * inverse, mean=moments.mean, far=moments.far)
        across, within = rows.total(measured)
        # A block Cholesky factor in the eigenbasis, with the thin block's Schur complement as measured.
        thick = np.sqrt(values[~thin])[:, None]
        coupling = ((across * inverse) @ vectors[:, ~thin]).T / thick
        inner, basis = np.linalg.eigh(within - coupling.T @ coupling)
        upper = thick * vectors[:, ~thin].T + coupling @ vectors[:, thin].T
        root = np.vstack([upper, np.sqrt(np.maximum(inner, 0))[:, None] * (vectors[:, thin] @ basis).T])
    return root * (norm * live), delicate


def _thin_products(block: Block, directions: Array, mean: Array, far: Array) -> tuple[Array, Array]:
    """With Z the centred [X, y] and T = Z directions', the weighted products T'Z and T'T."""
    p = block.X.p
    origin = np.where(far[:p], mean[:p], 0.0)
    X, rest, Y = block.X.shifted(origin) if origin.any() else block.X, mean[:p] - origin, responses(block)
    Y = Y - mean[p:, None]
    across, within = [], []
    for some in np.array_split(directions, -(-len(directions) * X.n // max(X.stored, 1 << 20))):
        T = X.predict(some[:, :p]) - (some[:, :p] @ rest)[:, None] + some[:, p:] @ Y
        T = block.weigh(T.T).T
        across.append(np.hstack([X.correlate(T) - T.sum(1)[:, None] * rest, T @ Y.T]))
        within.append(across[-1] @ directions.T)
    return np.vstack(across), np.vstack(within)


def uncentre(root: Array, moments: Moments, intercept: bool) -> Array:
    """A factor of the centred cross-products, or without an intercept, of the raw ones."""
    return root if intercept else np.vstack([np.sqrt(moments.weight) * moments.mean, root])
