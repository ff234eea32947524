"""Well-conditioned columns that span those of a fit, and the directions that its data do not identify.

Cross-products lose the directions in which the columns barely vary. So a column that the others nearly explain is
replaced by what they leave of it, computed on the rows: Gram-Schmidt with reorthogonalization, a block at a time.
The other columns stay as they are, and stay sparse.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.data.moments import Moments
from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array, Matrix, cholesky
from cvxreg.support.threads import one_thread
from cvxreg.support.tolerances import DEPENDENT

LEAST_UNEXPLAINED = 1e-6
"""A column is kept as it is while this share of its sum of squares is its own. Products then keep ten digits."""
NEGLIGIBLE = 1e-6
"""An entry of a null vector below this share of the largest is rounding."""
SLICE_ENTRIES = 1 << 17
"""Dense rows are visited in slices that fit in the cache."""


def scaled_rows(Z: Matrix, by: Array) -> Matrix:
    """Each row of Z times a number."""
    return sp.csr_array(Z * by[:, None]) if sp.issparse(Z) else Z * by[:, None]


def cross(A: Matrix, B: Matrix) -> Array:
    """A'B as an array."""
    product = A.T @ B
    return product.toarray() if sp.issparse(product) else product


def gram(Z: Matrix, weight: Array | None) -> Array:
    """Z' diag(weight) Z for weights of at least 0."""
    Z = Z if weight is None else scaled_rows(Z, np.sqrt(weight))
    return cross(Z, Z)


@dataclass(frozen=True)
class Span:
    """With A the intercept's column followed by X - origin, the columns Z = [A[:, kept], A @ mixed]."""

    intercept: bool
    origin: Array
    size: Array
    """The norm of each column of A, or 1 for one that is left out from the start."""
    kept: Array
    mixed: Array
    null: Array
    """Combinations of A's columns that are 0 in every row."""
    products: Array
    """Z'Z, with the rows' weights."""

    @property
    def rank(self) -> int:
        """The number of columns of Z."""
        return len(self.kept) + self.mixed.shape[1]

    @cached_property
    def combinations(self) -> Array:
        """The matrix C with Z = A C."""
        return np.hstack([np.eye(len(self.size))[:, self.kept], self.mixed])

    def slices(self, block: Block, whole: bool = False) -> Iterator[tuple[slice, Matrix]]:
        """Z on consecutive rows of a block, or on the `whole` of it."""
        X, first = block.X, int(self.intercept)
        sparse = sp.issparse(X.matrix)
        step = 32 * SLICE_ENTRIES // (1 + self.mixed.shape[1]) if sparse else max(SLICE_ENTRIES // X.p, 8 * X.p)
        step = X.n if whole else step
        for start in range(0, X.n, step):
            some = slice(start, start + step)
            part = X if step >= X.n else X.rows(some)
            A = (part.shifted(self.origin) if self.origin.any() else part).matrix
            join = partial(sp.hstack, format="csc") if sparse else np.hstack
            wrap = sp.csc_array if sparse else np.asarray
            A = join([wrap(np.ones((part.n, 1))), A]) if first else A
            yield some, A if len(self.kept) == A.shape[1] else join([A[:, self.kept], wrap(A @ self.mixed)])

    def predict(self, block: Block, coefs: Array) -> Array:
        """Z @ coefs, for a column of coefficients per output."""
        on_A = self.combinations @ coefs
        X = block.X.shifted(self.origin) if self.origin.any() else block.X
        return X.predict(on_A[int(self.intercept) :].T).T + on_A[0] * self.intercept

    def correlate(self, block: Block, values: Array) -> Array:
        """Z'v as a column, for each row v of `values`."""
        X = block.X.shifted(self.origin) if self.origin.any() else block.X
        return self.combinations.T @ np.vstack([values.sum(1)[None][: self.intercept], X.correlate(values).T])

    def regress(self, pull: Array) -> Array:
        """The least-squares coefficients of Z, given its weighted products with each response."""
        unit = np.sqrt(self.products.diagonal())[:, None]
        return np.linalg.solve(self.products / unit / unit.T, pull / unit) / unit

    def in_user_units(self, on_A: Array) -> Array:
        """Coefficients of A's columns, along the last axis but one, as an intercept and coefficients of X."""
        result = on_A.copy()
        if self.intercept:
            result[..., 0, :] -= self.origin @ on_A[..., 1:, :]
        return result

    @property
    def identified(self) -> Array:
        """Which parameters the columns determine."""
        largest = np.abs(self.null * self.size[:, None]).max(0)
        left_out = ~(self.combinations.any(1) | self.null.any(1))
        return ~(left_out | self.moved_by(self.null, largest))

    def moved_by(self, directions: Array, largest: Array) -> Array:
        """Which parameters change along any of these directions, given as for `in_user_units`.

        `largest` is each direction's largest entry, with columns of equal size.
        """
        cleaned = directions * (np.abs(directions) * self.size[:, None] > NEGLIGIBLE * largest)
        terms = np.abs(cleaned)
        if self.intercept:
            terms[..., 0, :] += np.abs(self.origin) @ terms[..., 1:, :]
        return (np.abs(self.in_user_units(cleaned)) > NEGLIGIBLE * terms).any(-1)


def span_of(rows: Rows, moments: Moments, p: int, intercept: bool) -> Span:
    """The span of rows of positive weight. It costs no pass if the moments hold a well-conditioned Gram matrix."""
    mean, first, q = moments.mean[:p], int(intercept), p + intercept
    origin, none = mean * moments.far[:p] * intercept, np.zeros((q, 0))
    span = Span(intercept, origin, np.ones(q), np.arange(q), none, none, none)
    if moments.gram is None:
        products = rows.total(partial(_products, span))[0]
    else:
        centre = np.concatenate([np.ones(first), mean - origin])
        products = moments.weight * np.outer(centre, centre)
        products[first:, first:] += moments.gram[:p, :p]
    # Beside an intercept, a fit gives a constant column 0, so that column is simply left out.
    live = (products.diagonal() > 0) & np.concatenate([np.ones(first, bool), ~(moments.constant[:p] & intercept)])
    size, columns = np.sqrt(np.where(live, products.diagonal(), 1.0)), np.flatnonzero(live)
    good = _independent(products[columns][:, columns], 0)
    order, settled = columns[np.argsort(~good, kind="stable")], int(good.sum())
    products = products[order][:, order]
    span = Span(intercept, origin, size, order[:settled], np.eye(q)[:, order[settled:]], none, products)
    while settled < span.rank:
        span, settled = _reorthogonalized(rows, span, settled)
    return span


def _reorthogonalized(rows: Rows, span: Span, settled: int) -> tuple[Span, int]:
    """Take the first `settled` columns out of the others, which then vanish, settle, or need another round."""
    products = span.products
    unit = np.sqrt(products.diagonal()[:settled, None])
    slopes = np.linalg.solve(products[:settled, :settled] / unit / unit.T, products[:settled, settled:] / unit) / unit
    C, plain = span.combinations.copy(), len(span.kept)
    C[:, settled:] -= C[:, :settled] @ slopes
    products = rows.total(partial(_products, replace(span, mixed=C[:, plain:])))[0]
    vanishes = np.sqrt(products.diagonal()) <= 10 * DEPENDENT * np.linalg.norm(C * span.size[:, None], axis=0)
    vanishes[:settled] = False
    left = np.flatnonzero(~vanishes)
    good = _independent(products[left][:, left], settled)
    order = left[np.argsort(~good, kind="stable")]
    null = np.hstack([span.null, C[:, vanishes]])
    return replace(span, mixed=C[:, order[plain:]], null=null, products=products[order][:, order]), int(good.sum())


def _products(span: Span, block: Block) -> tuple[Array]:
    total = np.zeros((span.rank,) * 2)
    for some, Z in span.slices(block):
        total += gram(Z, None if block.weight is None else block.weight[some])
    return (total,)


def _independent(products: Array, settled: int) -> Array:
    """A mask of the first `settled` columns, and of as many others as stay well-conditioned beside them."""
    unit = np.sqrt(products.diagonal())
    G, good = products / unit / unit[:, None], np.arange(len(unit)) < settled
    if (root := cholesky(G)) is not None and (root.diagonal()[settled:] ** 2 > LEAST_UNEXPLAINED).all():
        return np.ones(len(unit), bool)
    left = G[settled:, settled:] - G[settled:, :settled] @ np.linalg.solve(G[:settled, :settled], G[:settled, settled:])
    with one_thread():
        root, order, rank, _ = lapack.dpstrf(left, tol=LEAST_UNEXPLAINED)
    # LAPACK does not hold the first pivot to the tolerance.
    good[settled + order[:rank][root.diagonal()[:rank] ** 2 > LEAST_UNEXPLAINED] - 1] = True
    return good
