"""The compiled loops of the active-set method. They see only a dense Hessian, so storage never matters here.

They are plain loops with unsigned indices: those compile in a fraction of the time, and vectorise.
"""

from math import inf, sqrt

import numpy as np
from numba import uint64

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

LEAST_PIVOT = 1e-13
"""Below this share of its diagonal entry, a pivot is lost in the rounding of the Hessian."""


@kernel
def add_row(target: Array, factor: float, matrix: Array, row: int, start: int, stop: int) -> None:
    """target += factor * matrix[row], on a range of entries."""
    for k in range(uint64(start), uint64(stop)):
        target[k] += factor * matrix[uint64(row), k]


@kernel
def pieces_at(edges: Array, j: int, x: float) -> tuple[int, int]:
    """The pieces of row j just below and just above x. At an end that is -1, or their number."""
    below = above = j - j - 1
    for k in range(edges.shape[1]):
        below += edges[j, k] < x
        above += edges[j, k] <= x
    return below, above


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
    H: Array, gradients: Array, centres: Array, edges: Array, terms: Array, allowance: Array, x: Array,
    U: Array, order: Array, ridge: Array, m: int, most: int, result: Array,
) -> tuple[int, int]:  # fmt: skip
    """Minimise the quadratic plus a table, for each point's slopes `terms[point, 0]` and curvatures `terms[point, 1]`.

    `gradients` and `centres` have one row for all points, or one for each. Likewise H is one matrix, or each point's
    below the last. U'U is the Hessian of the free variables `order[:m]` with `ridge[:m]` on its diagonal. Returns their
    final number, or -1 on failure, and how many points are solved. It stops early when more than `most` need a new
    factor.

    Every knot stops a step. A column that depends on the free ones gets a tiny pivot: the next step then runs along
    the null direction until another variable leaves.
    """
    d, pieces = len(x), terms.shape[3]
    first = d - d
    slope, seen, pull, work, wish = np.empty(d), np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    piece = np.empty(d, np.int64)
    for point in range(len(terms)):
        top = point * d if len(H) > d else first
        if point < len(centres):
            for j in range(d):
                slope[j], seen[j] = gradients[point, j], centres[point, j]
        stale = top > 0
        for i in range(m):
            j = order[i]
            bend = terms[point, 1, j, min(pieces_at(edges, j, x[j])[1], pieces - 1)]
            stale, ridge[i] = stale or ridge[i] != bend, bend
        if stale and m > most:
            return m, point
        returning = m if stale else first
        m -= returning
        settled, refinements = False, 0
        for attempt in range(200 + 20 * d * pieces):
            for j in range(d):
                if x[j] != seen[j]:
                    add_row(slope, x[j] - seen[j], H, top + j, first, d)
                    seen[j] = x[j]

            # How strongly, in units of its allowance, each variable wishes to move, and into which piece.
            for j in range(d):
                a, b = pieces_at(edges, j, x[j])
                down = slope[j] + terms[point, 0, j, a] + terms[point, 1, j, a] * x[j] if a >= 0 else -inf
                up = -slope[j] - terms[point, 0, j, b] - terms[point, 1, j, b] * x[j] if b < pieces else -inf
                wish[j], piece[j] = (up if up > down else down) / allowance[j], b if up > down else a
            inside, outside, astray = 0.0, 0.0, -1
            for i in range(m):
                j = order[i]
                astray = i if piece[j] < 0 or terms[point, 1, j, piece[j]] != ridge[i] or wish[j] < -1 else astray
                inside, wish[j] = max(inside, wish[j]), 0.0
            if astray >= 0:  # it stands on a knot, and would not go on into the piece that the factor holds for it
                _delete(U, m, astray)
                m -= 1
                for i in range(astray, m):
                    order[i], ridge[i] = order[i + 1], ridge[i + 1]
                continue
            for i in range(returning):
                wish[order[i]] = inf if wish[order[i]] >= 0 else 0.0
            for j in range(d):
                outside = max(outside, wish[j])
            refinements, returning = refinements + 1 if inside > 1 else 0, first
            if outside <= 1 and (inside <= 1 or refinements > 3):
                settled = True
                break

            # New variables enter only at the optimum of the free ones, which makes every round descend.
            if outside > 1 and (inside <= 1 or refinements > 3 or (attempt > 0 and inside < 1e-3 * outside)):
                refinements, before = 0, m
                for j in range(d):
                    if wish[j] > 1 and wish[j] >= (outside if attempt > 100 + d else 0.5 * outside):
                        for i in range(m):
                            work[i] = H[top + j, order[i]]
                        _forward(U, m, work)
                        pivot = diagonal = H[top + j, j] + terms[point, 1, j, piece[j]]
                        for i in range(m):
                            pivot -= work[i] ** 2
                            U[i, m] = work[i]
                        dependent = pivot <= LEAST_PIVOT * diagonal
                        if not dependent or (m == before and outside < inf):
                            U[m, m] = sqrt(LEAST_PIVOT * diagonal + 1e-150 if dependent else pivot)
                            order[m], ridge[m] = j, terms[point, 1, j, piece[j]]
                            m += 1
                            if dependent:
                                break

            for i in range(m):
                j = order[i]
                pull[i] = -(slope[j] + terms[point, 0, j, piece[j]] + ridge[i] * x[j])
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
                    limit = edges[j, piece[j] + (work[i] > 0)]
                    if work[i] != 0 and (limit - x[j]) / work[i] <= step:
                        step, blocked, stop = max((limit - x[j]) / work[i], 0.0), i, limit
                for i in range(m):
                    j = order[i]
                    x[j] = min(max(x[j] + step * work[i], edges[j, piece[j]]), edges[j, piece[j] + 1])
                if blocked < 0:
                    break
                x[order[blocked]] = stop
                _delete(U, m, blocked)
                m -= 1
                for i in range(m):
                    source = i + (i >= blocked)
                    order[i], ridge[i], pull[i] = order[source], ridge[source], (1 - step) * pull[source]
        if not settled:
            return -1, point
        for j in range(d):
            result[point, j] = x[j]
    return m, len(terms)
