"""Linear algebra for models whose penalties are all quadratic: least squares and ridge."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.cones.checked import Unsolved
from cvxreg.cones.program import Entries, square_root
from cvxreg.solve.curvature import Curvature, QuadraticModel
from cvxreg.solve.inner.base import OVERWHELMING, Incapable, Penalized
from cvxreg.solve.objective import Evaluation
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import Regularizer, strengths_of
from cvxreg.support.arrays import RANK_TOLERANCE, TINY, Array, cholesky

SAFE_FOR_CHOLESKY = 1e-8
MOST_SPECTRAL = 6000


class ClosedForm(Penalized):
    """One Cholesky factor per point. Where that is singular, the minimum-norm solution from a pivoted QR factor."""

    name = "closed form"
    exact = True

    def __init__(self, regularizer: Regularizer) -> None:
        super().__init__(regularizer)
        structures = regularizer.structures
        if structures is None or regularizer.constraints or not regularizer.is_quadratic:
            raise Incapable("penalties that are all quadratic, and no constraints")
        self.diagonals = np.array([np.broadcast_to(each.l2, regularizer.size) for each in structures])
        self.matrices = {place: s.quadratic for place, s in enumerate(structures) if s.quadratic is not None}

    def _push(self, coefs: Array, strengths: Array) -> Array:
        push = (strengths @ self.diagonals) * coefs
        for place, matrix in self.matrices.items():
            push += strengths[:, place, None] * (coefs @ matrix)
        return 2 * push

    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        return evaluation.gradients + self._push(found.coefs, strengths_of(points, found.multipliers))

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        if strengths.max() >= OVERWHELMING:
            raise Unsolved("A quadratic budget of 0 has no multiplier")
        pulls = -model.gradient - self._push(np.tile(model.centre, (len(strengths), 1)), strengths)
        return self._step(model, strengths, pulls)

    def _step(self, model: QuadraticModel, strengths: Array, pulls: Array) -> Array:
        return np.array([self._solve(model, each, pull) for each, pull in zip(strengths, pulls, strict=True)])

    def _solve(self, model: QuadraticModel, strengths: Array, pull: Array) -> Array:
        diagonal, curvature = 2 * strengths @ self.diagonals, model.curvature
        coupling = [2 * strengths[place] * matrix for place, matrix in self.matrices.items()]
        if curvature.prefers_dense or diagonal.any() or coupling:
            if not curvature.prefers_dense and len(pull) > MOST_SPECTRAL // 2:
                raise Unsolved("There are too many columns for a dense factor")
            system = np.asarray(sum(coupling, curvature.dense + np.diag(diagonal)))
            _fix_gauge(system, curvature.predictor.width)
            size = np.sqrt(np.maximum(system.diagonal(), TINY))
            root = cholesky(system / size / size[:, None])
            if root is not None and lapack.dpocon(root, 1.0)[0] > SAFE_FOR_CHOLESKY:
                return model.centre + lapack.dpotrs(root, pull / size)[0] / size
        elif curvature.root() is None and len(pull) > MOST_SPECTRAL // 2:
            raise Unsolved("There are too many columns for a dense factor")
        penalty, rows = square_root(Entries.of(sum(coupling, sp.diags_array(diagonal))))
        stacked = np.vstack([_root(curvature), penalty.csc(rows, len(pull)).toarray()])
        return minimum_norm(stacked, model.centre, pull, self.regularizer.units)


def _fix_gauge(system: Array, width: int) -> None:
    """Stiffen the directions that are flat by construction, so that no step is taken along them.

    Those are a column that the loss cannot see, and a shift of all K coefficients of a column in multinomial loss.
    """
    diagonal = np.einsum("ii->i", system)
    if width > 1:
        blocks = np.einsum("jkjm->jkm", system.reshape(-1, width, len(system) // width, width))
        mean = diagonal.reshape(-1, width).mean(1)
        blocks += (mean / width * (np.abs(blocks.sum((1, 2))) < 1e-10 * mean))[:, None, None]
    diagonal[diagonal == 0] = 1.0


def _root(curvature: Curvature) -> Array:
    if (root := curvature.root()) is not None:
        return root
    entries, rows = square_root(Entries.of(curvature.dense))
    return entries.csc(rows, curvature.size).toarray()


def minimum_norm(root: Array, centre: Array, pull: Array, units: Array | None) -> Array:
    """Among the x with root'root (x - centre) = pull, the shortest in the user's units."""
    size = np.linalg.norm(root, axis=0)
    if not size.any():
        return np.zeros(len(pull))
    size[size == 0] = 1.0
    R, order = scipy.linalg.qr(root / size, mode="r", pivoting=True, check_finite=False)
    rank = int((np.abs(R.diagonal()) > RANK_TOLERANCE * abs(R[0, 0])).sum())
    basic, lead = order[:rank], R[:rank, :rank]
    # Each other column is a combination of the basic ones. Rounding must not link columns of very different units.
    combination = scipy.linalg.solve_triangular(lead, R[:rank, rank:])
    combination[np.abs(combination) < 100 * RANK_TOLERANCE] = 0.0
    system = np.hstack([np.eye(rank), combination])
    target = system @ (centre * size)[order] + scipy.linalg.cho_solve((lead, False), (pull / size)[basic])
    own = np.ones(len(pull)) if units is None else units
    system *= (size * own)[order]
    # Householder QR is accurate on graded rows once they are sorted by size and the columns are pivoted.
    graded = np.argsort(-np.abs(system).max(0), kind="stable")
    Q, T, equations = scipy.linalg.qr(system.T[graded], mode="economic", pivoting=True)
    x = np.zeros(len(pull))
    x[order[graded]] = Q @ scipy.linalg.solve_triangular(T, target[equations], trans="T")
    x[order[~system.any(0)]] = 0.0
    return x * own


class Spectral(ClosedForm):
    """Every strength of one ridge penalty from one eigendecomposition, in the smaller of n and p."""

    name = "spectral closed form"

    def __init__(self, regularizer: Regularizer) -> None:
        super().__init__(regularizer)
        used = np.flatnonzero(self.diagonals.any(1))
        if self.matrices or len(used) != 1 or not self.diagonals[used[0]].all():
            raise Incapable("one ridge penalty on every column")
        self.term = used[0]
        self.root_weight = np.sqrt(2 * self.diagonals[self.term])
        self.factored: tuple[Any, ...] = (None,)

    def _factor(self, curvature: Curvature) -> tuple[Array, Array, bool]:
        """Eigenvalues, and rows that are the eigenvectors, or on wide data those times the singular values."""
        if self.factored[0] is not curvature:
            root = None if curvature.prefers_dense else curvature.root()
            most = MOST_SPECTRAL if curvature.prefers_dense or root is not None else MOST_SPECTRAL // 4
            if (curvature.size if root is None else len(root)) > most:
                raise Unsolved("The data are too large for an eigendecomposition")
            if root is None:
                values, vectors = np.linalg.eigh(curvature.dense / self.root_weight / self.root_weight[:, None])
                self.factored = curvature, np.maximum(values, 0), vectors.T, False
            else:
                root /= self.root_weight
                values, vectors = np.linalg.eigh(root @ root.T)
                keep = values > 1e-13 * values[-1]
                self.factored = curvature, values[keep], (vectors[:, keep] / np.sqrt(values[keep])).T @ root, True
        return self.factored[1:]

    def _step(self, model: QuadraticModel, strengths: Array, pulls: Array) -> Array:
        values, basis, partial = self._factor(model.curvature)
        strength = strengths[:, self.term, None]
        if not strength.all():
            return super()._step(model, strengths, pulls)
        pulls = pulls / self.root_weight
        along = pulls @ basis.T
        step = (along / (values + strength)) @ basis
        if partial and model.centre.any():  # at 0 the gradient lies in the row space, and the rest is rounding
            step += (pulls - along @ basis) / strength
        return model.centre + step / self.root_weight
