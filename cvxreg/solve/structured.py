"""Newton's equations in many variables: a sparse factor, corrected by Woodbury's identity for a few long rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from cvxreg.cones.checked import Unsolved
from cvxreg.cones.saddle import factored
from cvxreg.forms.face import Bend, Squared
from cvxreg.forms.maps import SMALL
from cvxreg.solve.curvature import Curvature
from cvxreg.support.arrays import Array, Matrix, sum_by
from cvxreg.support.memory import require_memory
from cvxreg.support.threads import one_thread
from cvxreg.support.tolerances import DAMPING

LONG_ROW = 64
"""A row with more entries would fill a sparse factor."""
SPARSE_FILL = 16
"""The most entries for each column that X may add to a sparse factor."""
MOST_LONG_ROWS, MOST_STEPS = 4500, 500

Solver = Callable[[Array], Array]


class NotConverged(Exception):
    """Conjugate gradients ran out of steps."""


class Pivots(NamedTuple):
    """A matrix as (I + L) diag(values) (I + L)', with its variables in this `order`."""

    L: Matrix | None
    values: Array
    order: Array

    def substituted(self, B: Array, transposed: bool) -> Array:
        """inverse(I + L) B, or the same with the transpose. B is overwritten."""
        from cvxreg.support.sparse_kernels import substitute

        if self.L is not None:
            substitute(self.L.indptr, self.L.indices, self.L.data, B, transposed)
        return B


class Triangle:
    """A sparse factor's pattern and ordering, which serve a whole sequence of matrices in the same variables."""

    upper: Matrix = None
    solver: Any = None
    loss: tuple[Any, Any] = None, None
    """The last curvature, and its rows if they are sparse."""
    work = 0.0
    """The multiplications that the last factor took."""

    def factor(self, diagonal: Array, products: list[Squared], lift: Callable[[Array], Array]) -> Pivots:
        """For a diagonal plus weighted squares of rows. `lift` gives what is added to the sum's diagonal."""
        if not products:
            return Pivots(None, diagonal + lift(diagonal), np.arange(len(diagonal)))
        if self.upper is None or not self._sum(products):
            rows = _pattern(sp.vstack([A for A, _ in products], format="csr"))
            earlier = sp.eye_array(len(diagonal)) if self.upper is None else _pattern(self.upper)
            self.upper, self.solver = sp.csc_array(sp.triu(rows.T @ rows + earlier)), None
            self.upper.sort_indices()
            self._sum(products)
        values, last = self.upper.data, self.upper.indptr[1:] - 1
        values[last] += diagonal + lift(diagonal + values[last])
        try:
            self.solver, (L, *rest) = factored(self.upper, self.solver)
        except RuntimeError:
            raise Unsolved("The Newton matrix is singular") from None
        self.work = float((np.diff(L.indptr) ** 2.0).sum())
        return Pivots(L, *rest)

    def _sum(self, products: list[Squared]) -> bool:
        from cvxreg.support.sparse_kernels import add_to_triangle

        upper = self.upper
        upper.data[:] = 0.0
        return all(
            add_to_triangle(A.indptr, A.indices, A.data, w, upper.indptr, upper.indices, upper.data)
            for A, w in products
        )


def _pattern(A: Matrix) -> Matrix:
    return type(A)((np.ones(A.nnz), A.indices, A.indptr), A.shape)


class Structure:
    """The Newton matrix as a diagonal, plus weighted squares of short rows and of long ones."""

    def __init__(self, curvature: Curvature, entries: Array, bend: Bend, triangle: Triangle) -> None:
        self.curvature, self.entries, self.bend, self.triangle = curvature, entries, bend, triangle
        if triangle.loss[0] is not curvature:
            triangle.loss = curvature, [] if curvature.is_diagonal else _sparse_rows(curvature, entries)
        own = triangle.loss[1]
        self.has_root = own is None
        """Whether the loss's rows are long."""
        self.short: list[Squared] = []
        self.long: list[Squared] = []
        for A, w in [*(own or ()), *bend.products()]:
            long = np.diff(A.indptr) > LONG_ROW if sp.issparse(A) else np.full(len(A), A.shape[1] > LONG_ROW)
            if not sp.issparse(A) and A.size <= SMALL:
                long = np.count_nonzero(A, axis=1) > LONG_ROW
            for kind, rows in ((self.short, ~long), (self.long, long & (w != 0))):
                if rows.any():
                    kind.append((A, w) if rows.all() else (A[rows], w[rows]))
        self.short = [(A if sp.issparse(A) else sp.csr_array(A), w) for A, w in self.short]

    def pays(self, size: int) -> bool:
        """Whether it is cheaper than a dense factor of that size, whose multiplications are twenty times as fast."""
        long = self.curvature.row_count * self.has_root + sum(len(w) for _, w in self.long)
        products = sum((np.diff(A.indptr) ** 2.0).sum() for A, _ in self.short)
        return size > 2 * long and products < size**2 / 10 and self.triangle.work < size**3 / 60

    def iterates_quickly(self, size: int) -> bool:
        """Whether X is so sparse that a hundred products with it cost less than a dense factor."""
        X, width = self.curvature.X, self.curvature.predictor.width
        if X is None or X.is_full or not self.has_root or self.curvature.prefers_dense or self.long:
            return False
        return 100 * (2 * X.stored * width + 1e5) < size**3 / 60

    def solver(self, natural: Array, basis: Matrix | None, must_converge: bool = False) -> Solver:
        """Where X has no dense root, the factor of the rest preconditions conjugate gradients.

        With `must_converge` it always does, and the solver raises `NotConverged` if they stop short.
        """
        curvature, entries, diagonal, long = self.curvature, self.entries, self.bend.diagonal, self.long
        few_rows = curvature.has_root(len(entries)) and curvature.row_count <= MOST_LONG_ROWS
        iterative = self.has_root and (must_converge or not few_rows)
        require_memory(24.0 * sum(len(w) for _, w in long) * len(entries), "The Newton matrix")
        if curvature.is_diagonal or iterative:
            diagonal = diagonal + (natural if iterative else np.where(entries >= 0, curvature.diagonal[entries], 0.0))
        elif self.has_root and len(root := curvature.root(entries)) and root.any():
            long = [(root, np.ones(len(root))), *long]
        short, long = self.short, [(A.toarray() if sp.issparse(A) else A, w) for A, w in long]
        if basis is not None:
            short, long = ([(A @ basis, w) for A, w in each] for each in (short, long))
            diagonal, natural = (sum_by(basis.indices, each, basis.shape[1]) for each in (diagonal, natural))
        share = 1e-9 if long else DAMPING
        pivots = self.triangle.factor(
            diagonal, short, lambda own: share * np.where(own > 0, np.minimum(own, natural), natural) + 1e-15 * own
        )
        direct = _solver(pivots, long, natural)
        if not iterative:
            return direct

        def times(v: Array) -> Array:
            v = v if basis is None else basis @ v
            product = curvature.dot_on(entries, v) + self.bend.dot(v)
            return product if basis is None else product @ basis

        matrix, guide = (LinearOperator((len(natural),) * 2, each, dtype=float) for each in (times, direct))

        def solve(rhs: Array) -> Array:
            found = [cg(matrix, each, rtol=1e-7, maxiter=MOST_STEPS, M=guide) for each in np.atleast_2d(rhs)]
            if must_converge and any(failed for _, failed in found):
                raise NotConverged
            return np.reshape([x for x, _ in found], rhs.shape)

        return solve


def _solver(pivots: Pivots, long: list[Squared], natural: Array) -> Solver:
    """The inverse after adding the long rows.

    Dividing by the few pivots that are far below the others would swamp what those add. So their variables stay in
    the dense system, beside one unknown for each long row.
    """
    order, values = pivots.order, pivots.values[:, None]
    if long:
        V = pivots.substituted(np.concatenate([A.T[order] for A, _ in long], 1), False)
        count, natural = V.shape[1], natural[order]
        ratios = np.abs(pivots.values) / natural
        soft = np.flatnonzero(ratios < 1e-3 * np.partition(ratios, place := min(count, len(order) - 1))[place])
        values, border = values.copy(), V[soft]
        values[soft] = np.inf
        half = V / np.sqrt(np.abs(values))
        inner = half.T @ half - 2 * (negative := half[values[:, 0] < 0]).T @ negative
        inner.flat[:: count + 1] += 1 / np.concatenate([w for _, w in long]) + 1e-15 * inner.diagonal()
        unit = np.concatenate([np.abs(inner.diagonal()) + (1 / natural[soft]) @ border**2, natural[soft]]) ** -0.5
        matrix = np.block([[-inner, border.T], [border, np.diag(pivots.values[soft])]])
        with one_thread():
            factors = lapack.dgetrf(matrix * unit * unit[:, None])[:2]

    def solve(rhs: Array) -> Array:
        B = pivots.substituted(np.ascontiguousarray(np.atleast_2d(rhs).T[order]), False)
        x = B / values
        if long:
            found = unit[:, None] * lapack.dgetrs(*factors, unit[:, None] * np.concatenate([-(V.T @ x), B[soft]]))[0]
            x -= V @ found[:count] / values
            x[soft] = found[count:]
        B[order] = pivots.substituted(x, True)
        return B.T.reshape(rhs.shape)

    return solve


def _sparse_rows(curvature: Curvature, entries: Array) -> list[Squared] | None:
    """The loss's Hessian as rows and weights, if the rows of X are so short that they keep a factor sparse."""
    X, predictor = curvature.X, curvature.predictor
    if X is None or X.is_full or predictor.width > 1 or X.stored > SPARSE_FILL * X.p:
        return None
    rows = X.columns(np.maximum(entries, 0)).matrix.tocsr()
    rows.data = rows.data * (predictor.gain[entries] * (entries >= 0))[rows.indices]
    products, most = (np.diff(rows.indptr) ** 2.0).sum(), SPARSE_FILL * len(entries)
    if products > most and (products > SPARSE_FILL * most or (rows.T @ rows).nnz > most):
        return None
    second = curvature.second.ravel()
    return [(rows, second), *([((second @ rows)[None], -curvature.corner_inverse[0])] if predictor.centred else [])]
