"""Make exact what the active rows imply: coefficients at 0, at a bound, or equal to one another."""

from dataclasses import replace

import numpy as np

from cvxreg.cones.program import Entries, Program
from cvxreg.cones.saddle import Saddle
from cvxreg.cones.scaling import natural_sizes
from cvxreg.support.arrays import Array, max_by, sum_by
from cvxreg.support.tolerances import SAME_DIRECTION


def snap(program: Program, x: Array, active: Array, noise: Array) -> Array:
    """Move each coefficient by at most its `noise` onto the kinks that the `active` rows describe.

    No size is compared with a threshold to find them. A generic direction is projected onto the face that the rows
    leave free: a coefficient that cannot move along it is pinned, and two that move alike are fused.
    """
    x, d = x.copy(), program.shared
    A = program.A.where(active[program.A.row])
    bound = A.where((np.bincount(A.row, minlength=program.m)[A.row] == 1) & (A.col < d))
    targets = program.b[bound.row] / bound.val
    near = np.abs(x[bound.col] - targets) <= noise[bound.col] + SAME_DIRECTION * np.abs(targets)
    coef = x[:d]
    order = np.argsort(coef)
    gaps = np.diff(coef[order])
    if (np.abs(coef) <= noise).any() or (gaps <= noise[order][1:] + noise[order][:-1]).any():
        A = A.where(program.b[A.row] == 0)
        sizes = natural_sizes(replace(program, A=A, b=0 * program.b), np.ones(d), A.row[:0]).size
        free = _free_direction(A._replace(val=A.val * sizes[A.col]), program.n)[:d]
        _fuse(coef, free, noise)
        coef[(np.abs(free) < SAME_DIRECTION) & (np.abs(coef) <= noise)] = 0.0
    coef[bound.col[near]] = targets[near] + 0.0
    return x


def _free_direction(A: Entries, n: int) -> Array:
    """A vector of hashed, unrelated entries, projected onto the null space of the rows."""
    rows, index = np.unique(A.row, return_inverse=True)
    A = Entries(index, A.col, A.val / max_by(index, np.abs(A.val), len(rows))[index])
    rhs = np.concatenate([1 + np.sin(np.arange(1, n + 1)) * 43758.5453 % 1, np.zeros(len(rows))])
    # Rows scaled up make the factorization's shift negligible even along long chains of differences.
    system = Saddle(Entries.diagonal(np.ones(n)), A, n, len(rows))
    system.set_values(np.ones(n), 100 * A.val, np.zeros(len(rows)))
    return system.solve(rhs, 1e-12)[:n]


def _fuse(coef: Array, free: Array, noise: Array) -> None:
    """Give coefficients that move alike, and already agree, the value of the most precise ones."""
    order = np.argsort(free)
    values, room = coef[order], noise[order]
    joined = (np.diff(free[order]) < SAME_DIRECTION) & (np.abs(np.diff(values)) <= room[1:] + room[:-1])
    cluster = np.concatenate([[0], np.cumsum(~joined)])
    count = cluster[-1] + 1
    precision = 1 / room
    weight = (precision / max_by(cluster, precision, count)[cluster]) ** 2
    coef[order] = (sum_by(cluster, weight * values, count) / sum_by(cluster, weight, count))[cluster]
