"""Newton's equations for the loss plus a form, by whichever factorization their structure and condition call for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg, splu

from cvxreg.cones.checked import Unsolved
from cvxreg.data.design import Dense
from cvxreg.forms.face import Bend, scale_rows
from cvxreg.solve.curvature import Curvature
from cvxreg.support.arrays import Array, Matrix, cholesky, soft_threshold
from cvxreg.support.memory import require_memory
from cvxreg.support.threads import one_thread
from cvxreg.support.tolerances import DEPENDENT, WELL_CONDITIONED

ALWAYS_DENSE, MOST_DENSE, MOST_QR = 150, 4500, 2500
LONG_ROW = 64
"""A row with more entries would fill a sparse factor, and goes into a low-rank correction instead."""
SPARSE_FILL = 10
"""The most entries for each column that X may add to a sparse factor."""
DAMPING = 1e-12
"""The share of its diagonal that lets a singular matrix factor."""


@dataclass(frozen=True)
class System:
    """Solves (H + P) x = rhs, for right-hand sides in rows."""

    apply: Callable[..., Array]
    basis: Matrix | None = None

    def solve(self, rhs: Array, noise: Array | None = None, blur: float = 0.0, *, within_rank: bool = False) -> Array:
        """The solution, less what could be due to `noise` in each entry of rhs, or to `blur` in the loss's root.

        Along a null direction it is huge, or with `within_rank` 0.
        """
        if self.basis is None:
            return self.apply(rhs, noise, blur, within_rank)
        across, sizes = self._transposes
        merged = self.apply((across @ rhs.T).T, None if noise is None else sizes @ noise, blur, within_rank)
        return (self.basis @ merged.T).T

    @cached_property
    def _transposes(self) -> tuple[Matrix, Matrix]:
        assert self.basis is not None
        return (across := self.basis.T), abs(across)


def factor(
    curvature: Curvature,
    entries: Array,
    bend: Bend,
    natural: Array,
    basis: Matrix | None = None,
    careful: bool | None = None,
) -> System:
    """The system for the variables that add to these coefficients, or to none (-1), within the span of `basis`.

    `natural` is a typical curvature for each variable. A `careful` factor has the accuracy of QR, and one that is not
    is damped instead. By default it is careful where that matters.
    """
    size = len(entries) if basis is None else basis.shape[1]
    if not size:
        return System(lambda rhs, *_: rhs * 0.0)
    rows = curvature.row_count
    by_rows = curvature.is_diagonal or (size > 400 and size > 2 * rows and not (careful and size <= MOST_QR))
    if (size > ALWAYS_DENSE and by_rows) or len(entries) > MOST_DENSE:
        return System(_structured(curvature, entries, bend, natural, basis), basis)
    floor = DAMPING**2 * (natural if basis is None else natural @ abs(basis))
    if not careful or size > MOST_QR:
        if basis is None or len(entries) <= ALWAYS_DENSE:
            require_memory(32.0 * len(entries) ** 2, "The Newton matrix")
            matrix = curvature.block(entries)
            bend.add_to(matrix)
            matrix = matrix if basis is None else basis.T @ (basis.T @ matrix).T
        else:
            matrix = merged_block(curvature, entries, basis)
            bend.within(basis).add_to(matrix)
        if (apply := _cholesky(matrix, floor, careful is not None or size > MOST_QR)) is not None:
            return System(apply, basis)
    loss, noise = curvature.root(entries), curvature.column_noise(entries)
    root = np.vstack([loss, bend.root()])
    noise = noise * np.linalg.norm(loss, axis=0) + DEPENDENT * np.linalg.norm(root[len(loss) :], axis=0)
    if basis is not None:
        root, noise = root @ basis, np.sqrt(noise**2 @ abs(basis))
    return System(_pivoted(root, np.where(noise > 0, noise, np.sqrt(floor))), basis)


def merged_block(curvature: Curvature, entries: Array, basis: Matrix) -> Array:
    """basis' H basis, for the loss's Hessian H in these entries. Dense columns are summed first."""
    predictor, count = curvature.predictor, basis.shape[1]
    if "dense" in vars(curvature) or not curvature.is_full or predictor.width > 1 or entries.min() < 0:
        return np.ascontiguousarray(basis.T @ (basis.T @ curvature.block(entries)).T)
    assert curvature.X is not None
    columns = scale_rows(predictor.gain[entries], basis).T @ curvature.X.columns(entries).dense().T
    merged = replace(predictor, centre=np.zeros(count), gain=np.ones(count), distance=np.zeros(count))
    return Curvature(merged, Dense(columns.T), curvature.second).dense


def _cholesky(matrix: Array, floor: Array, damped: bool) -> Callable[..., Array] | None:
    diagonal = matrix.diagonal()
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, floor))
    matrix = matrix * unit * unit[:, None]
    for shift in (DAMPING, 1e-9, 1e-6) if damped else (0.0,):
        matrix.flat[:: len(matrix) + 1] = 1 + shift
        if (root := cholesky(matrix)) is not None and (damped or lapack.dpocon(root, 1.0)[0] > WELL_CONDITIONED):
            break
    else:
        return None

    def apply(rhs: Array, noise: Array | None, blur: float, within_rank: bool) -> Array:
        rhs = rhs if noise is None else soft_threshold(rhs, noise)
        return lapack.dpotrs(root, (rhs * unit).T)[0].T * unit

    return apply


def _pivoted(root: Array, unit: Array) -> Callable[..., Array]:
    """In units of each column's noise, a pivot under 1 is only noise, and is raised to 1."""
    root, size = root / unit, root.shape[1]
    if not np.isfinite(root).all():
        raise Unsolved("The Newton matrix overflowed")
    with one_thread():
        # Householder QR is accurate on rows of very different weights once the heavy ones come first.
        packed, order = scipy.linalg.qr(
            root[np.argsort(-np.abs(root).max(1))], mode="r", pivoting=True, check_finite=False
        )
        rank, triangle = int(np.count_nonzero(np.abs(packed.diagonal()) > 1)), np.eye(size)
        triangle[:rank] = packed[:rank]
        inverse = np.empty((size, size))
        inverse[order] = lapack.dtrtri(triangle)[0] / unit[order, None]
    triangle = np.asfortranarray(triangle)

    def apply(rhs: Array, noise: Array | None, blur: float, within_rank: bool) -> Array:
        half = lapack.dtrtrs(triangle, (rhs / unit)[..., order].T, trans=1)[0].T
        if noise is not None:
            half = soft_threshold(half, np.sqrt(noise**2 @ inverse**2) + blur)
        if within_rank:
            half[..., rank:] = 0.0
        result = np.empty(rhs.shape)
        result[..., order] = lapack.dtrtrs(triangle, half.T)[0].T
        return result / unit

    return apply


def _structured(
    curvature: Curvature, entries: Array, bend: Bend, natural: Array, basis: Matrix | None
) -> Callable[..., Array]:
    """A sparse factor, corrected by Woodbury's identity for long rows and those of a wide X.

    Where X has no dense root, that factor preconditions conjugate gradients.
    """
    diagonal, long, weights, sparse = bend.diagonal, [], [], []
    short_rows = _sparse_rows(curvature, entries)
    iterative = not (curvature.is_diagonal or short_rows) and not (
        curvature.has_root(len(entries)) and curvature.row_count <= MOST_DENSE
    )
    if curvature.is_diagonal or iterative:
        diagonal = diagonal + (natural if iterative else np.where(entries >= 0, curvature.diagonal[entries], 0.0))
    elif not short_rows:
        long, weights = [curvature.root(entries)], [np.ones(curvature.row_count)]
    for A, w in short_rows + bend.products():
        A = sp.csr_array(A)
        short = np.diff(A.indptr) <= LONG_ROW
        if not short.all():
            require_memory(24.0 * np.count_nonzero(~short) * A.shape[1], "The Newton matrix")
            long, weights = [*long, A[~short & (w != 0)].toarray()], [*weights, w[~short & (w != 0)]]
            A, w = A[short], w[short]
        sparse.append(A.T @ scale_rows(w, A))
    S, U = sum(sparse, sp.diags_array(diagonal, format="csc")), np.vstack(long) if long else np.zeros((0, len(entries)))
    if basis is not None:
        S, U, natural = basis.T @ S @ basis, U @ basis, natural @ abs(basis)
    own = S.diagonal()
    lift = (1e-9 if len(U) else DAMPING) * np.where(own > 0, np.minimum(own, natural), natural) + 1e-15 * own
    inverse = _sparse_inverse(sp.csc_array(S + sp.diags_array(lift)))
    if len(U):
        solved = inverse(U)
        inner = solved @ U.T
        inner.flat[:: len(U) + 1] += 1 / np.concatenate(weights) + 1e-15 * inner.diagonal()
        with one_thread():
            factors = lapack.dgetrf(inner)[:2]

    def direct(rhs: Array) -> Array:
        first = inverse(rhs)
        return first - lapack.dgetrs(*factors, U @ first.T)[0].T @ solved if len(U) else first

    def times(v: Array) -> Array:
        v = v if basis is None else basis @ v
        product = curvature.dot_on(entries, v) + bend.dot(v)
        return product if basis is None else product @ basis

    def apply(rhs: Array, noise: Array | None, blur: float, within_rank: bool) -> Array:
        rhs = rhs if noise is None else soft_threshold(rhs, noise)
        if not iterative:
            return direct(rhs)
        matrix, guide = (LinearOperator(S.shape, each, dtype=float) for each in (times, direct))
        return np.reshape(
            [cg(matrix, each, rtol=1e-7, maxiter=500, M=guide)[0] for each in np.atleast_2d(rhs)], rhs.shape
        )

    return apply


def _sparse_rows(curvature: Curvature, entries: Array) -> list[tuple[Matrix, Array]]:
    """The loss's Hessian as rows and weights, if the rows of X are so short that they keep a factor sparse."""
    X, predictor = curvature.X, curvature.predictor
    if X is None or X.is_full or curvature.is_diagonal or predictor.width > 1 or X.stored > SPARSE_FILL * X.p:
        return []
    rows = sp.csr_array(X.columns(entries).matrix.multiply(predictor.gain[entries] * (entries >= 0)))
    if (np.diff(rows.indptr) ** 2.0).sum() > SPARSE_FILL * len(entries):
        return []
    second = curvature.second.ravel()
    return [(rows, second), ((second @ rows)[None], -curvature.corner_inverse[0])][: 1 + predictor.centred]


def _sparse_inverse(S: Matrix) -> Callable[[Array], Array]:
    if S.nnz == S.shape[0]:
        diagonal = S.diagonal()
        return lambda rhs: rhs / diagonal
    try:
        factors = splu(S, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:
        raise Unsolved("The Newton matrix is singular") from None
    return lambda rhs: factors.solve(rhs.T).T
