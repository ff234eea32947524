"""Newton's equations for the loss plus a form, by whichever factorization their structure and condition call for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from cvxreg.cones.checked import Unsolved
from cvxreg.data.design import Dense
from cvxreg.forms.face import Bend, scale_rows
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.structured import NotConverged, Structure, Triangle
from cvxreg.support.arrays import Array, Matrix, cholesky, soft_threshold
from cvxreg.support.memory import require_memory
from cvxreg.support.threads import one_thread
from cvxreg.support.tolerances import DAMPING, DEPENDENT, TINY, WELL_CONDITIONED

SMALL_SYSTEM, MOST_CHOLESKY, MOST_QR = 150, 4500, 2500


@dataclass(frozen=True)
class System:
    """Solves (H + P) x = rhs, for right-hand sides in rows."""

    apply: Callable[..., Array]
    basis: Matrix | None = None

    def solve(self, rhs: Array, noise: Array | None = None, blur: float = 0.0, *, null: float = 1.0) -> Array:
        """The solution, less what could be due to `noise` in each entry of rhs, or to `blur` in the loss's root.

        A direction whose curvature is lost in rounding is given that much, and its step is multiplied by `null`.
        """
        if self.basis is None:
            return self.apply(rhs, noise, blur, null)
        across, sizes = self._transposes
        merged = self.apply((across @ rhs.T).T, None if noise is None else sizes @ noise, blur, null)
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
    triangle: Triangle | None = None,
) -> System:
    """The system for the variables that add to these coefficients, or to none (-1), within the span of `basis`.

    `natural` is a typical curvature for each variable. A `careful` factor has the accuracy of QR, and one that is not
    is damped instead. By default it is careful where that matters. `triangle` keeps a sparse factor's ordering.
    """
    size = len(entries) if basis is None else basis.shape[1]
    if not size:
        return System(lambda rhs, *_: rhs * 0.0)
    triangle, too_large = triangle or Triangle(), len(entries) > MOST_CHOLESKY
    large = size > SMALL_SYSTEM if curvature.is_diagonal else size > 400 and not (careful and size <= MOST_QR)
    if not (large or too_large):
        return System(_dense(curvature, entries, bend, natural, basis, careful), basis)
    dense = cache(partial(_dense, curvature, entries, bend, natural, basis, careful))
    structure = Structure(curvature, entries, bend, triangle)
    if structure.pays(size) or too_large:
        solve = structure.solver(natural, basis)
    elif not careful and structure.iterates_quickly(size):
        solve = structure.solver(natural, basis, must_converge=True)
    else:
        return System(dense(), basis)

    def apply(rhs: Array, noise: Array | None, blur: float, null: float) -> Array:
        if not dense.cache_info().currsize:
            with suppress(NotConverged):
                return solve(rhs if noise is None else soft_threshold(rhs, noise))
        return dense()(rhs, noise, blur, null)

    return System(apply, basis)


def _dense(
    curvature: Curvature, entries: Array, bend: Bend, natural: Array, basis: Matrix | None, careful: bool | None
) -> Callable[..., Array]:
    size = len(entries) if basis is None else basis.shape[1]
    floor = DAMPING**2 * (natural if basis is None else natural @ abs(basis))
    if not careful or size > MOST_QR:
        if basis is None or len(entries) <= SMALL_SYSTEM:
            require_memory(32.0 * len(entries) ** 2, "The Newton matrix")
            matrix = curvature.block(entries)
            bend.add_to(matrix)
            matrix = matrix if basis is None else basis.T @ (basis.T @ matrix).T
        else:
            matrix = merged_block(curvature, entries, basis)
            bend.within(basis).add_to(matrix)
        if (apply := _cholesky(matrix, floor, careful is not None or size > MOST_QR)) is not None:
            return apply
    loss, noise = curvature.root(entries), curvature.column_noise(entries)
    root = np.vstack([loss, bend.root()])
    noise = noise * np.linalg.norm(loss, axis=0) + DEPENDENT * np.linalg.norm(root[len(loss) :], axis=0)
    if basis is not None:
        root, noise = root @ basis, np.sqrt(noise**2 @ abs(basis))
    return _pivoted(root, np.where(noise > 0, noise, np.sqrt(floor)), root[: len(loss)])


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

    def apply(rhs: Array, noise: Array | None, blur: float, null: float) -> Array:
        rhs = rhs if noise is None else soft_threshold(rhs, noise)
        return lapack.dpotrs(root, (rhs * unit).T)[0].T * unit

    return apply


def _pivoted(root: Array, unit: Array, loss: Array) -> Callable[..., Array]:
    """In units of each column's noise, a pivot that is only noise is raised to that level.

    `loss` holds the rows of the root that a blur disturbs. It reaches a direction only as far as they bend it.
    """
    root, size = root / unit, root.shape[1]
    if not np.isfinite(root).all():
        raise Unsolved("The Newton matrix overflowed")
    with one_thread():
        # Householder QR is accurate on rows of very different weights once the heavy ones come first.
        heaviest = np.argsort(-(weights := np.abs(root).max(1)))
        packed, order = scipy.linalg.qr(root[heaviest], mode="r", pivoting=True, check_finite=False)
        # Each pivot uses up a row, and then has only the noise of those that are left.
        left, floor = np.sqrt(np.cumsum(weights[heaviest[::-1]] ** 2))[::-1][:size], np.ones(size)
        floor[: len(left)] = np.where(left > 0, np.minimum(100 * left / (left[:1] + TINY), 1.0), 1.0)
        kept, triangle = np.flatnonzero(np.abs(packed.diagonal()) > floor[: len(left)]), np.diag(floor)
        triangle[kept], lost = packed[kept], np.delete(np.arange(size), kept)
        inverse = np.empty((size, size))
        inverse[order] = lapack.dtrtri(triangle)[0] / unit[order, None]
    triangle = np.asfortranarray(triangle)

    def apply(rhs: Array, noise: Array | None, blur: float, null: float) -> Array:
        half = lapack.dtrtrs(triangle, (rhs / unit)[..., order].T, trans=1)[0].T
        if noise is not None:
            half = soft_threshold(
                half,
                np.sqrt(noise**2 @ inverse**2)
                + (blur and blur * np.minimum(np.linalg.norm(loss @ inverse, axis=0), 1.0)),
            )
        half[..., lost] *= null
        result = np.empty(rhs.shape)
        result[..., order] = lapack.dtrtrs(triangle, half.T)[0].T
        return result / unit

    return apply
