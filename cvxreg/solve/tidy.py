"""Where many coefficients are equally good, choose the ones that the manual promises."""

import numpy as np
import scipy.linalg

from cvxreg.solve.problem import Problem
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SAME


def tidied(problem: Problem, coefs: Array) -> Array:
    """Coefficients with the same predictions and no more penalty: the shortest, or 0 for a constant column."""
    regularizer, objective = problem.regularizer, problem.objective
    if problem.whole is not None:
        return coefs
    p, width = len(objective.column_scale), objective.predictor.width
    if objective.loss.is_squares and not any(regularizer.terms) and not regularizer.constraints:
        if problem.rank() in (None, p + problem.model.intercept):
            return coefs
        assert problem.root is not None
        units = np.ones(p) if regularizer.units is None else regularizer.units[::width]
        outputs = coefs.reshape(len(coefs), p, width).transpose(0, 2, 1).reshape(-1, p)
        shortest = minimum_norm(problem.root, outputs, units, objective.predictor.noise)
        return shortest.reshape(len(coefs), width, p).transpose(0, 2, 1).reshape(len(coefs), -1)
    if objective.loss.shift_invariant and width > 1 and not any(regularizer.terms) and not regularizer.constraints:
        coefs = coefs - coefs.reshape(len(coefs), p, width).mean(2).repeat(width, 1)
    if objective.predictor.gain.all():
        return coefs
    zeroed = np.where(np.repeat(objective.predictor.gain == 0, width), np.clip(0.0, *regularizer.box), coefs)
    if (zeroed == coefs).all():
        return coefs
    before, after = regularizer.values(coefs), regularizer.values(zeroed)
    harmless = np.all(after <= before + SAME * np.abs(before), axis=1, keepdims=True)
    harmless &= np.array([[regularizer.still_feasible(*pair)] for pair in zip(coefs, zeroed, strict=True)])
    return np.where(harmless, zeroed, coefs)


def minimum_norm(root: Array, points: Array, units: Array, noise: Array) -> Array:
    """For each point, the shortest x / units with the same image. `noise` is each column's relative error."""
    size = np.linalg.norm(root, axis=0)
    if not size.any():
        return np.zeros(points.shape)
    size[size == 0] = 1.0
    size *= noise / noise.min()
    R, order = scipy.linalg.qr(root / size, mode="r", pivoting=True, check_finite=False)
    rank = int((np.abs(R.diagonal()) > noise.min()).sum())
    # Each other column is a combination of the basic ones. Rounding must not link columns of very different units.
    combination = scipy.linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:])
    combination[np.abs(combination * R.diagonal()[:rank, None]) < 10 * noise.min()] = 0.0
    system = np.hstack([np.eye(rank), combination])
    targets = system @ (points * size)[:, order].T
    system *= (size * units)[order]
    # Householder QR is accurate on graded rows once they are sorted by size and the columns are pivoted.
    graded = np.argsort(-np.abs(system).max(0), kind="stable")
    Q, T, equations = scipy.linalg.qr(system.T[graded], mode="economic", pivoting=True)
    x = np.zeros(points.shape)
    x[:, order[graded]] = (Q @ scipy.linalg.solve_triangular(T, targets[equations], trans="T")).T
    x[:, order[~system.any(0)]] = 0.0
    return x * units
