"""Compiled Newton steps on a face, in one variable for each set of tied ones."""

from math import inf, nan, sqrt

import numpy as np
from numba import uint64

from cvxreg.solve.engines.active_set_kernel import add_row
from cvxreg.solve.engines.merging.duals import BEND, CEILING, FLOOR, LOW, is_kinked, root_of
from cvxreg.solve.engines.merging.layout import Graph, Groups
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel
from cvxreg.support.tolerances import ROUNDING

CLOSING = 0.1
"""A group that one step shrinks to this share of its length is tried at 0."""


@kernel
def label_sets(
    z: Array, graph: Graph, groups: Groups, weights: Array, local: Array, lengths: Array, label: Array
) -> int:
    """Number the sets of tied variables that can move, label all others -1, and return the number of sets."""
    ground, parent, count = len(z) - 1, np.arange(len(z)), 0
    for j in range(ground):
        parent[j], label[j] = ground if local[BEND, j] == inf else j, -1
    for g in range(len(lengths)):
        if lengths[g] == 0 and weights[g] > 0:
            for k in range(groups.first[g], groups.first[g + 1]):
                parent[groups.variable[k]] = ground
    for e in range(len(graph.head)):
        if z[graph.head[e]] == z[graph.tail[e]] and is_kinked(graph, e):
            a, b = root_of(parent, graph.head[e]), root_of(parent, graph.tail[e])
            parent[min(a, b)] = max(a, b)
    label[ground] = -1
    for j in range(ground - 1, -1, -1):
        label[j] = count if parent[j] == j else label[parent[j]]
        count += parent[j] == j
    return count


@kernel
def merge_hessian(H: Array, label: Array, signs: Array, M: Array) -> None:
    """Sum the rows and columns of each set."""
    size, row = len(H), np.empty(len(H))
    after, first, members, count = np.empty(size, np.int64), np.full(len(M), -1), np.empty(size, np.int64), 0
    for j in range(size):
        if label[j] >= 0:
            after[j], first[label[j]], members[count] = first[label[j]], j, j
            count += 1
    for a in range(len(M)):
        for j in range(size):
            row[j] = 0.0
        j = first[a]
        while j >= 0:
            add_row(row, signs[j], H, j, size - size, size)
            j = after[j]
        for b in range(len(M)):
            M[a, b] = 0.0
        for k in range(count):
            i = uint64(members[k])
            M[uint64(a), uint64(label[i])] += signs[i] * row[i]


@kernel
def expand(
    z: Array, known: Array, gradient: Array, graph: Graph, local: Array, limits: Array, natural: Array, label: Array,
    M: Array, sets: Array, pairs: Array,
) -> int:  # fmt: skip
    """Add the tables to the loss's Hessian M, from its `gradient` at the point `known`, which lies on the same face.

    `sets` gets each one's value, gradient, typical curvature, floor and ceiling. `pairs` gets the sets that must not
    pass each other, the higher first; their number is returned.
    """
    moved, count = np.empty(len(M)), 0
    for a in range(len(M)):
        sets[1, a], sets[2, a], sets[FLOOR, a], sets[CEILING, a] = 0.0, 0.0, -inf, inf
    for j in range(len(gradient)):
        if label[j] >= 0:
            moved[label[j]] = z[j] - known[j]
    for a in range(len(M)):
        if moved[a] != 0:
            add_row(sets[1], moved[a], M, a, count, len(M))
    for j in range(len(gradient)):
        a = label[j]
        if a >= 0:
            sets[0, a], sets[1, a], sets[2, a] = z[j], sets[1, a] + gradient[j] + local[LOW, j], sets[2, a] + natural[j]
            sets[FLOOR, a], sets[CEILING, a] = (
                max(sets[FLOOR, a], local[FLOOR, j]),
                min(sets[CEILING, a], local[CEILING, j]),
            )
            M[a, a] += local[BEND, j]
    for e in range(len(graph.head)):
        rising, bend = z[graph.head[e]] >= z[graph.tail[e]], limits[BEND, e]
        high, slope = graph.head[e] if rising else graph.tail[e], limits[LOW, e] if rising else -limits[LOW, e]
        low = graph.head[e] + graph.tail[e] - high
        a, b, kinked = label[high], label[low], is_kinked(graph, e)
        if a != b and a >= 0:
            sets[1, a], M[a, a] = sets[1, a] + slope, M[a, a] + bend
            sets[FLOOR, a] = max(sets[FLOOR, a], z[low] if b < 0 and kinked else -inf)
        if a != b and b >= 0:
            sets[1, b], M[b, b] = sets[1, b] - slope, M[b, b] + bend
            sets[CEILING, b] = min(sets[CEILING, b], z[high] if a < 0 and kinked else inf)
        if a != b and a >= 0 and b >= 0:
            M[a, b], M[b, a], pairs[count, 0], pairs[count, 1] = M[a, b] - bend, M[b, a] - bend, a, b
            count += kinked
    return count


@kernel
def add_norms(z: Array, groups: Groups, weights: Array, lengths: Array, label: Array, M: Array, slope: Array) -> None:
    """Add the gradients and Hessians of the norms that are not 0, with a diagonal that covers their cancellation."""
    radial = np.zeros(len(M))
    for g in range(len(lengths)):
        if lengths[g] > 0:
            start, stop, bend, low, high = groups.first[g], groups.first[g + 1], weights[g] / lengths[g], len(M), 0
            for k in range(start, stop):
                a = label[groups.variable[k]]
                if a >= 0:
                    radial[a] += groups.gain[k] ** 2 * z[groups.variable[k]] / lengths[g]
                    M[a, a] += (1 + ROUNDING) * bend * groups.gain[k] ** 2
                    low, high = min(low, a), max(high, a + 1)
            for a in range(low, high):
                if radial[a] != 0:
                    slope[a] += weights[g] * radial[a]
                    add_row(M[a], -bend * radial[a], radial.reshape(1, -1), low - low, low, high)
            for a in range(low, high):
                radial[a] = 0.0


@kernel
def forward(U: Array, v: Array) -> None:
    """v <- inverse(U') v."""
    for i in range(len(U)):
        if v[i] != 0:
            v[i] /= U[i, i]
            add_row(v, -v[i], U, i, i + 1, len(U))


@kernel
def backward(U: Array, v: Array, result: Array) -> None:
    """result <- inverse(U) v."""
    for i in range(len(U) - 1, -1, -1):
        total = v[i]
        for k in range(uint64(i + 1), uint64(len(U))):
            total -= U[uint64(i), k] * result[k]
        result[i] = total / U[i, i]


@kernel
def project(V: Array, count: int, v: Array) -> None:
    """Remove from v its parts along the first rows of V, which are orthonormal."""
    for i in range(count):
        total = 0.0
        for k in range(len(v)):
            total += V[i, k] * v[k]
        add_row(v, -total, V, i, count - count, len(v))


@kernel
def constrain(U: Array, V: Array, count: int, half: Array, a: int, b: int, wanted: float) -> None:
    """Change the step inverse(U) half as little as can be, so that its entry a less its entry b, if any, is `wanted`.

    The constraint becomes row `count` of V.
    """
    v, squares = V[count], 0.0
    for k in range(len(v)):
        v[k] = (k == a) - (k == b)
    forward(U, v)
    for k in range(len(v)):
        wanted -= v[k] * half[k]
    for _ in range(2):
        project(V, count, v)
    for k in range(len(v)):
        squares += v[k] ** 2
    for k in range(len(v)):
        half[k] += wanted / squares * v[k]
        v[k] /= sqrt(squares)


@kernel
def descend(
    U: Array, sets: Array, slope: Array, pairs: Array, z: Array, groups: Groups, lengths: Array, label: Array, x: Array
) -> int:
    """Follow the Newton step to x, holding each knot that it meets, and return how many it met.

    Where a group of positive length comes close to 0, the step is bent so that it ends at 0.
    """
    size, count = len(U), len(U) - len(U)
    half, step, goal, parent, V = np.empty(size), np.empty(size), np.full(size, nan), np.arange(size), np.empty(U.shape)
    alive = lengths.copy()
    for a in range(size):
        x[a], half[a] = sets[0, a], -slope[a]
    forward(U, half)
    while True:
        backward(U, half, step)
        length, one, other, group, stop = 1.0, -1, -1, -1, 0.0
        for a in range(size):
            k = root_of(parent, a)
            x[a], step[a] = x[k], step[k] if goal[k] != goal[k] else goal[k] - x[k]
            limit = sets[CEILING if step[a] > 0 else FLOOR, a]
            if step[a] != 0 and limit != goal[k] and (limit - x[a]) / step[a] < length:
                length, one, stop = max((limit - x[a]) / step[a], 0.0), k, limit
        for e in range(len(pairs)):
            a, b = pairs[e, 0], pairs[e, 1]
            if x[a] - x[b] < length * (step[b] - step[a]) and step[b] > step[a]:
                a, b = root_of(parent, a), root_of(parent, b)
                if goal[a] != goal[b]:
                    length, one, other = max((x[a] - x[b]) / (step[b] - step[a]), 0.0), a, b
        for g in range(len(alive)):
            here, rate = 0.0, 0.0
            for k in range(groups.first[g], groups.first[g + 1] if alive[g] > 0 else 0):
                j = groups.variable[k]
                here += groups.gain[k] ** 2 * z[j] * (x[label[j]] if label[j] >= 0 else inf * z[j] if z[j] else 0.0)
                rate -= groups.gain[k] ** 2 * z[j] * (step[label[j]] if label[j] >= 0 else 0.0)
            here -= CLOSING * alive[g] ** 2
            if rate > 0 and here < length * rate:
                length, group = max(here / rate, 0.0), g
        for a in range(size):
            x[a], half[a] = x[a] + length * step[a], half[a] * (1 - length)
        if group >= 0:
            alive[group] = 0.0
            for k in range(groups.first[group], groups.first[group + 1]):
                a = label[groups.variable[k]]
                if a >= 0 and goal[root_of(parent, a)] != goal[root_of(parent, a)]:
                    constrain(U, V, count, half, a, count - count - 1, -x[a])
                    goal[root_of(parent, a)], count = 0.0, count + 1
            continue
        if one >= 0 and other >= 0 and goal[one] == goal[one]:
            one += other
            other = one - other
            one -= other
        if one < 0 or goal[one] == goal[one]:
            for a in range(size):
                k = root_of(parent, a)
                x[a] = goal[k] if one < 0 and goal[k] == goal[k] else x[k]
                x[a] = min(max(x[a], sets[FLOOR, a]), sets[CEILING, a])
            return count + (one >= 0)
        constrain(U, V, count, half, one, other, 0.0)
        count += 1
        if other < 0:
            x[one] = goal[one] = stop
        else:
            parent[one] = other
