"""Compiled search for the duals that hold a point in place, or else for the sets of variables that should move.

Over differences this is a maximum flow, whose minimum cut splits a set of tied variables, as in cut pursuit (Landrieu
and Obozinski, 2017). Where norms are 0 too, it is block coordinate descent on the duals.
"""

from math import inf, sqrt

import numpy as np

from cvxreg.solve.engines.merging.layout import Graph, Groups
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

MOST_SWEEPS, PARTIAL_SWEEPS = 30, 8
"""After each sweep over all duals come some over those that moved."""
STEADY = 3e-3
"""What is left over is taken as final once the duals move by only this share of it."""
OVERSHOOT = 1.5
NUDGE = 1e-3
"""A set leaves its face by this share of a gradient step."""
LOW, HIGH, BEND, FLOOR, CEILING = range(5)
"""The rows of `local`: the least and greatest subgradient, the curvature, and the ends of the piece."""


@kernel
def root_of(parent: Array, node: int) -> int:
    """The representative of a node's set."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def locate(
    z: Array, edges: Array, terms: Array, graph: Graph, groups: Groups, strengths: Array,
    local: Array, limits: Array, lengths: Array,
) -> None:  # fmt: skip
    """Where z lies: in `local` for the variables' table and in `limits` for the edges; and the groups' lengths."""
    pieces, ground = terms.shape[3], len(z) - 1
    for j in range(ground):
        row, below, above = j * (len(edges) > 1), -1, -1
        for k in range(pieces + 1):
            below += edges[row, k] < z[j]
            above += edges[row, k] <= z[j]
        a, b, low, high, bend = max(below, 0), min(above, pieces - 1), 0.0, 0.0, 0.0
        for role in range(len(terms)):
            low += strengths[role] * (terms[role, 1, row, a] + terms[role, 2, row, a] * z[j])
            high += strengths[role] * (terms[role, 1, row, b] + terms[role, 2, row, b] * z[j])
            bend += strengths[role] * terms[role, 2, row, b]
        local[LOW, j], local[HIGH, j] = -inf if below < 0 else low, inf if above == pieces else high
        local[BEND, j] = bend if below == above else inf
        local[FLOOR, j], local[CEILING, j] = edges[row, a], edges[row, b + 1]
    local[LOW, ground], local[HIGH, ground], local[BEND, ground] = -inf, inf, inf
    for e in range(len(graph.head)):
        u, s = z[graph.head[e]] - z[graph.tail[e]], strengths[graph.role[e]]
        for end in range(2):
            side = 1 if u > 0 or (u == 0 and end == 1) else 0
            slope, bend = graph.sides[e, side], s * graph.sides[e, 2 + side]
            limits[end, e], limits[BEND, e] = slope if abs(slope) == inf else s * slope + bend * u, bend
    for g in range(len(lengths)):
        total = 0.0
        for k in range(groups.first[g], groups.first[g + 1]):
            total += (groups.gain[k] * z[groups.variable[k]]) ** 2
        lengths[g] = sqrt(total)


@kernel
def leave(
    z: Array, gradient: Array, graph: Graph, groups: Groups, weights: Array, limits: Array, lengths: Array,
    y: Array, left: Array, bends: Array,
) -> None:  # fmt: skip
    """Move the duals to the nearest subgradients, and find what they leave for the variables' table to balance.

    `bends` gains enough of the norms' curvature that a nudge descends.
    """
    count = len(graph.head)
    for j in range(len(gradient)):
        left[j] = -gradient[j]
    left[len(gradient)] = 0.0
    for e in range(count):
        y[e] = min(max(y[e], limits[LOW, e]), limits[HIGH, e])
        left[graph.head[e]] -= y[e]
        left[graph.tail[e]] += y[e]
    for g in range(len(lengths)):
        total = 0.0
        for k in range(groups.first[g], groups.first[g + 1]):
            total += y[count + k] ** 2
        shrink = weights[g] / sqrt(total) if total > weights[g] ** 2 else 1.0
        shrink = 0.0 if groups.nested else shrink
        for k in range(groups.first[g], groups.first[g + 1]):
            j, gain = groups.variable[k], groups.gain[k]
            y[count + k] = weights[g] * gain * z[j] / lengths[g] if lengths[g] > 0 else shrink * y[count + k]
            left[j] -= gain * y[count + k]
            bends[j] += NUDGE * weights[g] * gain**2 / lengths[g] if lengths[g] > 0 else 0.0


@kernel
def _beyond(left: Array, local: Array, j: int) -> float:
    return left[j] - min(max(left[j], local[LOW, j]), local[HIGH, j])


@kernel
def sweep(
    z: Array, graph: Graph, groups: Groups, weights: Array, local: Array, limits: Array, lengths: Array,
    allowance: Array, patience: int, y: Array, left: Array, parent: Array, excess: Array,
) -> float:  # fmt: skip
    """Minimise what is left over on the variables at 0, and return its largest multiple of the allowance.

    If that exceeds 1, `parent` joins those that would move as one, and `excess` holds what pulls each set.
    """
    count, ground = len(graph.head), len(z) - 1
    busy, wish, worst = np.empty(count + len(lengths), np.int64), np.empty(len(y)), 0.0
    for _ in range(MOST_SWEEPS * patience):
        size, moved = 0, 0.0
        for e in range(count):
            busy[size] = e
            size += z[graph.head[e]] == 0 and z[graph.tail[e]] == 0
        for g in groups.rising:
            busy[size] = count + g
            size += lengths[g] == 0
        for repeat in range(PARTIAL_SWEEPS):
            todo, size = size, 0
            for place in range(todo):
                e, change = busy[place], 0.0
                if e < count:
                    a, b = graph.head[e], graph.tail[e]
                    new = y[e] + OVERSHOOT * (_beyond(left, local, a) - _beyond(left, local, b)) / 2
                    new = min(max(new, limits[LOW, e]), limits[HIGH, e])
                    change, y[e] = new - y[e], new
                    left[a] -= change
                    left[b] += change
                else:
                    start, stop, steepest, total = groups.first[e - count], groups.first[e - count + 1], 0.0, 0.0
                    for k in range(start, stop):
                        steepest = max(steepest, groups.gain[k] ** 2)
                    for k in range(start, stop):
                        push = _beyond(left, local, groups.variable[k]) * groups.gain[k]
                        wish[k] = y[count + k] + (1.0 if groups.nested else OVERSHOOT) / steepest * push
                        total += wish[k] ** 2
                    shrink = weights[e - count] / sqrt(total) if total > weights[e - count] ** 2 else 1.0
                    for k in range(start, stop):
                        step = groups.gain[k] * (shrink * wish[k] - y[count + k])
                        y[count + k], change = shrink * wish[k], max(change, abs(step))
                        left[groups.variable[k]] -= step
                busy[size] = e
                size += change != 0
                moved = max(moved, abs(change)) if repeat == 0 else moved
        worst, largest = 0.0, 0.0
        for j in range(ground):
            if z[j] == 0:
                over = abs(_beyond(left, local, j))
                worst, largest = max(worst, over / allowance[j]), max(largest, over)
        if worst <= 1 or moved * patience**2 <= STEADY * largest:
            break
    if worst <= 1:
        return worst

    # A dual within its limits holds its rows at 0.
    for e in range(count):
        a, b = graph.head[e], graph.tail[e]
        if z[a] == 0 and z[b] == 0:
            gap = _beyond(left, local, a) - _beyond(left, local, b)
            if not ((gap > 0 and y[e] == limits[HIGH, e]) or (gap < 0 and y[e] == limits[LOW, e])):
                parent[root_of(parent, a)] = root_of(parent, b)
    for g in range(len(lengths)):
        total = 0.0
        for k in range(groups.first[g], groups.first[g + 1]):
            total += y[count + k] ** 2
        if lengths[g] == 0 and total < weights[g] ** 2 * (1 - 1e-14):
            for k in range(groups.first[g], groups.first[g + 1]):
                parent[root_of(parent, groups.variable[k])] = root_of(parent, ground)
    for j in range(ground):
        if z[j] == 0 and _beyond(left, local, j) == 0:
            parent[root_of(parent, j)] = root_of(parent, ground)
    for j in range(ground):
        if z[j] == 0 and root_of(parent, j) != root_of(parent, ground):
            excess[root_of(parent, j)] += _beyond(left, local, j)
    return worst


@kernel
def flow(
    z: Array, graph: Graph, local: Array, limits: Array, allowance: Array, zeros: bool,
    y: Array, left: Array, parent: Array, excess: Array,
) -> None:  # fmt: skip
    """Push what is left over along tied edges, first upward and then downward; among `zeros` too if that is set.

    Each round pushes down the distances to the nodes that have room. Where some is left, the nodes that it can reach
    are joined in `parent`, and `excess` holds what pulls each such set.
    """
    ground = len(z) - 1
    distance, queue, over = np.empty(ground + 1, np.int64), np.empty(ground + 1, np.int64), np.empty(ground + 1)
    for side in range(2):
        sign = 2.0 * side - 1
        for _ in range(10 * len(z)):
            size = sources = 0
            for j in range(ground):
                over[j] = sign * (left[j] - local[side, j]) if zeros or z[j] != 0 else -inf
                distance[j] = 0 if over[j] < -1e-3 * allowance[j] else -1
            distance[ground], over[ground] = 0, -inf
            for j in range(ground):
                if distance[j] < 0:
                    for k in range(graph.first[j], graph.first[j + 1]):
                        e = graph.edges[k]
                        end = side if graph.head[e] == j else 1 - side
                        if y[e] != limits[end, e] and distance[graph.head[e] + graph.tail[e] - j] == 0:
                            distance[j], queue[size] = 1, j
                            size += 1
                            break
            place = 0
            while place < size:
                j = queue[place]
                place, sources = place + 1, sources + (over[j] > 1e-3 * allowance[j])
                for k in range(graph.first[j], graph.first[j + 1]):
                    e = graph.edges[k]
                    other = graph.head[e] + graph.tail[e] - j
                    if distance[other] < 0 and y[e] != limits[side if graph.head[e] == other else 1 - side, e]:
                        distance[other], queue[size] = distance[j] + 1, other
                        size += 1
            if not sources:
                break
            for place in range(size - 1, -1, -1):
                j = queue[place]
                while j >= 0:  # what overfills a node runs on at once, while a neighbour has room
                    filled = -1
                    for k in range(graph.first[j], graph.first[j + 1]):
                        e = graph.edges[k]
                        other = graph.head[e] + graph.tail[e] - j
                        if over[j] > 0 and (0 <= distance[other] < distance[j] or over[other] < 0 == distance[other]):
                            way = sign if graph.head[e] == j else -sign
                            limit = limits[HIGH if way > 0 else LOW, e]
                            amount = min(over[j], way * (limit - y[e]))
                            inside = min(max(y[e] + way * amount, limits[LOW, e]), limits[HIGH, e])
                            y[e] = limit if amount < over[j] else inside
                            over[j], over[other] = over[j] - amount, over[other] + amount
                            left[j], left[other] = left[j] - sign * amount, left[other] + sign * amount
                            filled = other if amount > 0 and distance[other] == 0 and over[other] > 0 else filled
                    j = filled
        size = place = 0
        for j in range(ground):
            stuck = distance[j] < 0 and over[j] > 1e-3 * allowance[j]
            distance[j], queue[size], size = stuck, j, size + stuck
        while place < size:
            j, place = queue[place], place + 1
            excess[j] += sign * over[j]
            for k in range(graph.first[j], graph.first[j + 1]):
                e = graph.edges[k]
                other = graph.head[e] + graph.tail[e] - j
                if y[e] != limits[side if graph.head[e] == j else 1 - side, e]:
                    parent[root_of(parent, j)] = root_of(parent, other)
                    distance[other], queue[size], size = 1, other, size + 1 - distance[other]


@kernel
def gather(
    z: Array, graph: Graph, local: Array, limits: Array, natural: Array, allowance: Array, zeros: bool,
    parent: Array, excess: Array, step: Array, gain: Array,
) -> float:  # fmt: skip
    """For each variable in a set that leaves its face: a short step, and what a whole one would gain.

    Returns the largest multiple of their allowance that is left over on the sets that keep their face.
    """
    ground = len(z) - 1
    sums, worst = np.zeros((6, ground + 1)), 0.0
    pull, bend, room, leaves, reach, members = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    for j in range(ground):
        k = parent[j] = root_of(parent, j)
        members[k] += 1
        pull[k], bend[k], room[k], reach[k] = pull[k] + excess[j], bend[k] + natural[j], room[k] + allowance[j], inf
    for j in range(ground):
        k = parent[j]
        if abs(pull[k]) > room[k]:
            leaves[k] += local[BEND, j] == inf or (z[j] == 0 and not zeros)
            reach[k] = min(reach[k], abs(local[CEILING if pull[k] > 0 else FLOOR, j] - z[j]))
            for place in range(graph.first[j], graph.first[j + 1]):
                e = graph.edges[place]
                other = graph.head[e] + graph.tail[e] - j
                leaves[k] += z[other] == z[j] and root_of(parent, other) != k and is_kinked(graph, e)
                if (z[other] - z[j]) * pull[k] > 0:
                    reach[k] = min(reach[k], abs(z[other] - z[j]))
    # Variables within norms descend only in the proportions that the sweeps found.
    steepest, strongest = 0.0, 0.0
    for j in range(ground):
        k = parent[j]
        if z[j] == 0 and leaves[k]:
            steepest, strongest = max(steepest, natural[j]), max(strongest, abs(pull[k]) / members[k])
    for j in range(ground):
        k, step[j], gain[j] = parent[j], 0.0, 0.0
        if z[j] == 0 and not zeros:
            bend[k], leaves[k] = steepest * members[k], strongest > 0 and abs(pull[k]) > NUDGE**2 * strongest
            if not leaves[k]:
                continue
        if leaves[k]:
            length = min(max(NUDGE * abs(pull[k]) / bend[k], 1e-15 * abs(z[j])), 0.4 * reach[k])
            step[j], gain[j] = length if pull[k] > 0 else -length, abs(pull[k]) / sqrt(bend[k])
        else:
            worst = max(worst, abs(pull[k]) / room[k])
    return worst


@kernel
def is_kinked(graph: Graph, e: int) -> bool:
    """Whether an edge's two sides differ."""
    return graph.sides[e, 0] != graph.sides[e, 1] or graph.sides[e, 2] != graph.sides[e, 3]
