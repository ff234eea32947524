"""The compiled loops of the active-set method. They see only a dense Hessian, so storage never matters here.

They are plain loops with unsigned indices: those compile in a fraction of the time, and vectorise.
"""

from math import inf, sqrt

import numpy as np
from numba import uint64

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

DEPENDENT = 1e-13


@kernel
def add_row(target: Array, factor: float, matrix: Array, row: int, start: int, stop: int) -> None:
    """target += factor * matrix[row], on a range of entries."""
    for k in range(uint64(start), uint64(stop)):
        target[k] += factor * matrix[uint64(row), k]


@kernel
def _forward(U: Array, m: int, v: Array) -> None:
    """v <- inverse(U') v."""
    for i in range(m):
        v[i] /= U[i, i]
        add_row(v, -v[i], U, i, i + 1, m)


@kernel
def _delete(U: Array, m: int, gone: int) -> None:
    """Drop one column of the factor, and restore its triangle with Givens rotations."""
    for i in range(m):
        for k in range(uint64(max(gone, i - 1)), uint64(m - 1)):
            U[i, k] = U[i, k + uint64(1)]
    for i in range(gone, m - 1):
        length = sqrt(U[i, i] ** 2 + U[i + 1, i] ** 2)
        cosine, sine = U[i, i] / length, U[i + 1, i] / length
        for k in range(uint64(i), uint64(m - 1)):
            upper, lower = U[i, k], U[i + 1, k]
            U[i, k], U[i + 1, k] = cosine * upper + sine * lower, cosine * lower - sine * upper


@kernel
def active_set(
    H: Array, gradient: Array, centre: Array, l1s: Array, ridges: Array, lower: Array, upper: Array,
    allowance: Array, x: Array, U: Array, order: Array, m: int, result: Array,
) -> int:  # fmt: skip
    """Minimise the quadratic plus l1'|x| + ridge'x^2 / 2 within bounds, for each row of `l1s` and `ridges`.

    U'U is the Hessian of the free variables `order[:m]`. Returns their final number, or -1 on failure. A column
    that depends on the free ones gets a tiny pivot: the next step then runs along the null direction until
    another variable leaves.
    """
    d = len(x)
    first = d - d
    slope, seen, side, pull, work, wish = np.empty(d), np.empty(d), np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for j in range(d):
        slope[j], seen[j] = gradient[j], centre[j]
    for point in range(len(l1s)):
        for j in range(d):
            if point > 0 and ridges[point, j] != ridges[point - 1, j]:
                m = first
        settled, refinements = False, 0
        for attempt in range(200 + 20 * d):
            for j in range(d):
                if x[j] != seen[j]:
                    add_row(slope, x[j] - seen[j], H, j, first, d)
                    seen[j] = x[j]

            # How strongly, in units of its allowance, each variable wishes to move, and to which side of 0.
            for j in range(d):
                force, l1 = slope[j] + ridges[point, j] * x[j], l1s[point, j]
                up = -force - (l1 if x[j] >= 0 else -l1) if x[j] < upper[j] else 0.0
                down = force - (l1 if x[j] <= 0 else -l1) if x[j] > lower[j] else 0.0
                wish[j] = (up if up > down else down) / allowance[j]
                side[j] = 1.0 if x[j] > 0 or (x[j] == 0 and up > down) else -1.0
                if x[j] != 0 and lower[j] < x[j] < upper[j]:
                    work[j] = inf
                else:
                    work[j] = wish[j]
            inside, outside = 0.0, 0.0
            for i in range(m):
                inside = max(inside, wish[order[i]])
                work[order[i]] = 0.0
            for j in range(d):
                wish[j] = work[j]
                outside = max(outside, wish[j])
            refinements = refinements + 1 if inside > 1 else 0
            restoring = outside == inf
            if not restoring and outside <= 1 and (inside <= 1 or refinements > 3):
                settled = True
                break

            # New variables enter only at the optimum of the free ones, which makes every round descend.
            if restoring or (
                outside > 1 and (inside <= 1 or refinements > 3 or (attempt > 0 and inside < 1e-3 * outside))
            ):
                refinements, before = 0, m
                for j in range(d):
                    if wish[j] > 1 and wish[j] >= (outside if attempt > 100 + d else 0.5 * outside):
                        for i in range(m):
                            work[i] = H[j, order[i]]
                        _forward(U, m, work)
                        pivot = diagonal = H[j, j] + ridges[point, j]
                        for i in range(m):
                            pivot -= work[i] ** 2
                            U[i, m] = work[i]
                        dependent = pivot <= DEPENDENT * diagonal
                        if not dependent or m == before:
                            U[m, m], order[m] = sqrt(DEPENDENT * diagonal + 1e-150 if dependent else pivot), j
                            m += 1
                            if dependent:
                                break

            for i in range(m):
                j = order[i]
                pull[i] = -(slope[j] + ridges[point, j] * x[j] + l1s[point, j] * side[j])
            while m > 0:
                for i in range(m):
                    work[i] = pull[i]
                _forward(U, m, work)
                for i in range(m - 1, -1, -1):
                    total = work[i]
                    for k in range(uint64(i + 1), uint64(m)):
                        total -= U[i, k] * work[k]
                    work[i] = total / U[i, i]
                step, blocked, stop = 1.0, -1, 0.0
                for i in range(m):
                    j = order[i]
                    limit = upper[j] if work[i] > 0 else lower[j]
                    if l1s[point, j] > 0 and work[i] * side[j] < 0 and limit * side[j] < 0:
                        limit = 0.0
                    if work[i] != 0 and (limit - x[j]) / work[i] <= step:
                        step, blocked, stop = max((limit - x[j]) / work[i], 0.0), i, limit
                for i in range(m):
                    x[order[i]] += step * work[i]
                if blocked < 0:
                    break
                x[order[blocked]] = stop
                _delete(U, m, blocked)
                m -= 1
                for i in range(m):
                    source = i + (i >= blocked)
                    order[i], pull[i] = order[source], (1 - step) * pull[source]
        if not settled:
            return -1
        for j in range(d):
            result[point, j] = x[j]
    return m
