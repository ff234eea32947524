"""The atoms' compiled loops. Numba is slow to import, so the atoms load this on first use."""

from math import inf, nan

import numpy as np

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel
from cvxreg.support.tolerances import SAME


@kernel
def table_jet(edges: Array, terms: Array, u: Array, result: Array) -> None:
    """The value and two derivatives at each entry of u, which runs through the table's rows again and again."""
    rows, pieces, row = len(edges), terms.shape[2], 0
    for i in range(len(u)):
        x, k = u[i], 0
        for knot in range(1, pieces):
            k += x >= edges[row, knot] and edges[row, knot] < edges[row, pieces]
        bend = terms[2, row, k] * x
        result[0, i] = terms[0, row, k] + x * (terms[1, row, k] + 0.5 * bend)
        result[1, i], result[2, i] = terms[1, row, k] + bend, terms[2, row, k]
        row = row + 1 if row + 1 < rows else 0


@kernel
def table_nearest(
    edges: Array, terms: Array, strengths: Array, u: Array, y: Array, noise: Array, result: Array, across: Array
) -> None:
    """Clip y between the one-sided derivatives at u."""
    pieces, many, blurred = terms.shape[3], len(edges) > 1, len(noise) > 0
    for point in range(len(u)):
        for i in range(u.shape[1]):
            row, x, blur = i * many, u[point, i], noise[point, i] if blurred else 0.0
            left = right = -1
            for k in range(pieces + 1):
                left += edges[row, k] < x - blur
                right += edges[row, k] <= x + blur
            low, high, bend = 0.0, 0.0, 0.0
            for role in range(len(terms)):
                s, a, b = strengths[point, role], min(max(left, 0), pieces - 1), min(max(right, 0), pieces - 1)
                low += s * (terms[role, 1, row, a] + terms[role, 2, row, a] * x)
                high += s * (terms[role, 1, row, b] + terms[role, 2, row, b] * x)
                bend += s * min(terms[role, 2, row, a], terms[role, 2, row, b])
            held = left < 0 or right == pieces or high - low > SAME * (abs(high) + abs(low))
            low, high = -inf if left < 0 else low - bend * blur, inf if right == pieces else high + bend * blur
            outside = right < 0 or left == pieces or edges[row, 0] > edges[row, pieces]
            result[point, i] = nan if outside else min(max(y[point, i], low), high)
            across[point, i] = inf if held else bend


@kernel
def table_prox(edges: Array, terms: Array, u: Array, push: Array, step: Array, result: Array) -> None:
    """The point, the dual and the curvature. Distances from a knot come first, to keep a small push's digits."""
    pieces, many = terms.shape[2], len(edges) > 1
    for i in range(len(u)):
        row, t, v = i * many, step[i], u[i] + push[i]
        at = pieces
        for k in range(pieces):
            low, high, slope, bend = edges[row, k], edges[row, k + 1], terms[1, row, k], terms[2, row, k]
            if low < high and (high == inf or (u[i] - high) + push[i] < t * (slope + bend * high)):
                at = k
                if low == -inf or (u[i] - low) + push[i] > t * (slope + bend * low):
                    at, x = -1, (v - t * slope) / (1 + t * bend)
                    result[0, i], result[1, i], result[2, i] = x, slope + bend * x, bend
                break
        if at >= 0:
            result[0, i], result[1, i], result[2, i] = edges[row, at], ((u[i] - edges[row, at]) + push[i]) / t, inf


@kernel
def _pool_adjacent(values: Array, count: int, ends: Array, means: Array) -> int:
    """The runs of the nearest sequence that never increases, by pooling adjacent violators. Returns their number."""
    runs = 0
    for k in range(count):
        total, length = values[k], 1
        while runs > 0 and means[runs - 1] * length < total:
            runs -= 1
            before = ends[runs] - (ends[runs - 1] if runs > 0 else 0)
            total, length = total + means[runs] * before, length + before
        ends[runs], means[runs] = k + 1, total / length
        runs += 1
    return runs


@kernel
def pool(
    v: Array, order: Array, weights: Array, step: Array, starts: Array, sizes: Array, least: float,
    point: Array, dual: Array, counts: Array, label: Array,
) -> None:  # fmt: skip
    """The prox of sorted sums, with the size and a label of each entry's run. No point lies below `least`."""
    work, means, ends = np.empty(len(v)), np.empty(len(v)), np.empty(len(v), np.int64)
    for g in range(len(starts)):
        start, t, first = starts[g], step[starts[g]], starts[g]
        for k in range(sizes[g]):
            work[k] = v[order[start + k]] - t * weights[start + k]
        for run in range(_pool_adjacent(work, sizes[g], ends, means)):
            last, top, share = start + ends[run], v[order[first]], 0.0
            for k in range(first, last):
                share += (weights[k] + (top - v[order[k]]) / t) / (last - first)
            for k in range(first, last):
                i = order[k]
                point[i], counts[i], label[i] = max(means[run], least), last - first, first
                dual[i] = share + (v[i] - top) / t if means[run] > least else v[i] / t
            first = last


@kernel
def project_ties(
    u: Array, order: Array, y: Array, noise: Array, weights: Array, strengths: Array, starts: Array, sizes: Array,
    least: float, result: Array,
) -> None:  # fmt: skip
    """The subgradients of sorted sums at u that are nearest to y. Entries at `least` may take less than their share."""
    size = u.shape[1]
    work, means, ends = np.empty(size), np.empty(size), np.empty(size, np.int64)
    for point in range(len(u)):
        for g in range(len(starts)):
            first, stop = starts[g], starts[g] + sizes[g]
            while first < stop:
                top, last = order[point, first], first + 1
                while last < stop and u[point, top] - u[point, order[point, last]] <= noise[point, top]:
                    last += 1
                idle, lowest = u[point, top] < least - noise[point, top], u[point, top] <= least + noise[point, top]
                for k in range(first, last):
                    work[k - first] = -y[point, order[point, k]]
                rank = np.argsort(work[: last - first])
                for k in range(last - first):
                    work[k] = y[point, order[point, first + rank[k]]] - strengths[point] * weights[first + k]
                k = 0
                for run in range(_pool_adjacent(work, last - first, ends, means)):
                    while k < ends[run]:
                        i = order[point, first + rank[k]]
                        share = max(y[point, i] - max(means[run], 0.0), 0.0) if lowest else y[point, i] - means[run]
                        result[point, i] = 0.0 if idle else share
                        k += 1
                first = last
