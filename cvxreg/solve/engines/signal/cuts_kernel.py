"""Compiled loops for total variation on a graph: divide the points by minimum cuts.

The flows are the duals: at the solution, each point's derivative plus its outflow is 0.
"""

from typing import TypeAlias

import numpy as np

from cvxreg.solve.engines.signal.flow_kernel import Network, drain, gather
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel
from cvxreg.support.tolerances import ROUNDING

Functions: TypeAlias = tuple[Array, Array, Array]
"""Each point's curvature, its slope, and its ramps as rows of knot, run, low and high."""
PENDING, UP, DOWN, DONE = range(4)
SCRAMBLE = 2654435761
"""A large prime, whose remainders serve as random pivots."""


@kernel
def _ramps_at(ramps: Array, i: int, t: float) -> tuple[float, float, float]:
    """The left and the right limit of a point's ramps at t, and their slope."""
    left = right = rise = 0.0
    for r in range(ramps.shape[1]):
        past, run, low, high = t - ramps[i, r, 0], ramps[i, r, 1], ramps[i, r, 2], ramps[i, r, 3]
        if run > 0:
            value = min(max(past / run, low), high)
            left, right, rise = left + value, right + value, rise + (1 / run if low < value < high else 0.0)
        else:
            left, right = left + (high if past > 0 else low), right + (low if past < 0 else high)
    return left, right, rise


@kernel
def _level(
    points: Array, curvature: Array, slope: Array, ramps: Array, lower: float, upper: float, corners: Array
) -> float:
    """The best common value of some points between two limits. The ramps' corners are searched as in quickselect."""
    bend = tilt = 0.0
    count = 0
    for i in points:
        bend, tilt = bend + curvature[i], tilt + slope[i]
        for r in range(ramps.shape[1]):
            for side in range(2, 4 if ramps[i, r, 1] > 0 else 3):
                corner = ramps[i, r, 0] + ramps[i, r, 1] * ramps[i, r, side]
                if ramps[i, r, 2] < ramps[i, r, 3] and lower <= corner <= upper and abs(corner) < 1e100:
                    corners[count] = corner
                    count += 1
    while True:
        bounded = lower > -np.inf and upper < np.inf
        margin = min((upper - lower) / 2, 1.0)
        t = min(max(0.0, lower + margin), upper - margin)
        t = corners[SCRAMBLE % count] if count else t
        left = right = bend * t + tilt
        rise = bend
        for i in points[: len(points) if ramps.shape[1] else 0]:
            own = _ramps_at(ramps, i, t)
            left, right, rise = left + own[0], right + own[1], rise + own[2]
        if not count:
            if rise > 0:
                return min(max(t - right / rise, lower), upper)
            return upper if upper < np.inf and (right <= 0 or not bounded) else lower if lower > -np.inf else t
        if left <= 0 <= right:
            return t
        lower, upper, kept = t if right < 0 else lower, upper if right < 0 else t, 0
        for place in range(count):
            if corners[place] != t and lower <= corners[place] <= upper:
                corners[kept] = corners[place]
                kept += 1
        count = kept


@kernel
def _supplies(
    network: Network, points: Array, own: Functions, t: float, least: Array, most: Array
) -> tuple[bool, float]:
    """Set what each point can give up at the level t. Returns whether t is a knot, and the rounding in their sum.

    The part of the level that t cannot hold is spread over the points, or else a flow would bring it all to one.
    """
    (starts, _, _, _, flow), (curvature, slope, ramps) = network, own
    at_knot, total, bend, size, squares = False, 0.0, 0.0, 0.0, 0.0
    for i in points:
        left, right, rise = _ramps_at(ramps, i, t)
        smooth, outflow = curvature[i] * t + slope[i], 0.0
        for arc in range(starts[i], starts[i + 1]):
            outflow, squares = outflow + flow[arc], squares + flow[arc] ** 2
        least[i], most[i] = -(smooth + outflow + right), -(smooth + outflow + left)
        at_knot, total, bend = at_knot or left < right, total + least[i], bend + curvature[i] + rise
        size += abs(curvature[i] * t) + abs(slope[i]) + min(abs(left), abs(right), 1.0)
    if bend > 0 and abs(total) <= np.sqrt(len(points)) * ROUNDING * size and not at_knot:
        for i in points:
            least[i] = most[i] = least[i] - total * (curvature[i] + _ramps_at(ramps, i, t)[2]) / bend
    return at_knot, ROUNDING * (size / 4 + np.sqrt(squares))


@kernel
def _split_off(
    network: Network, points: Array, mark: int, excess: Array, noise: float, side: Array, queue: Array
) -> int:
    """Mark the points that a stranded excess can reach, list them in `queue`, and count them."""
    starts, heads, reverse, capacity, flow = network
    found = place = 0
    for i in points:
        if excess[i] > noise:
            queue[found], side[i] = i, mark
            found += 1
    while place < found:
        for arc in range(starts[queue[place]], starts[queue[place] + 1]):
            room = capacity[arc] - flow[arc] if mark == UP else capacity[reverse[arc]] + flow[arc]
            if room > 0 and side[heads[arc]] == PENDING:
                queue[found], side[heads[arc]] = heads[arc], mark
                found += 1
        place += 1
    return found


@kernel
def _sever(network: Network, points: Array, side: Array, slope: Array, settled: Array) -> None:
    """The arcs from these points to the pending ones are full for good. They become slopes, and leave the network."""
    starts, heads, reverse, capacity, flow = network
    for i in points:
        for arc in range(starts[i], starts[i + 1]):
            j, back = heads[arc], reverse[arc]
            if side[j] == PENDING and (capacity[arc] != 0 or capacity[back] != 0):
                slope[i], slope[j] = slope[i] + flow[arc], slope[j] + flow[back]
                settled[arc], settled[back] = flow[arc], flow[back]
                capacity[arc] = capacity[back] = flow[arc] = flow[back] = 0.0


@kernel
def _connected(network: Network, seed: int, side: Array, homeward: Array, queue: Array) -> int:
    """List the seed's part of the network breadth first, with each point's arc toward the seed, and count it."""
    starts, heads, reverse, capacity, _ = network
    queue[0], side[seed], place, found = seed, PENDING, 0, 1
    while place < found:
        for arc in range(starts[queue[place]], starts[queue[place] + 1]):
            j = heads[arc]
            if side[j] != PENDING and (capacity[arc] != 0 or capacity[reverse[arc]] != 0):
                queue[found], side[j], homeward[j] = j, PENDING, reverse[arc]
                found += 1
        place += 1
    return found


@kernel
def _pending_first(points: Array, side: Array) -> Array:
    count = 0
    for place in range(len(points)):
        if side[points[place]] == PENDING:
            points[place], points[count] = points[count], points[place]
            count += 1
    return points[:count]


@kernel
def divide(network: Network, own: Functions) -> Array:
    """The solution. The flows become its duals, and the capacities and slopes are overwritten.

    A connected set takes its best common level. What the flows cannot carry away marks the points that lie above it,
    and where the level is a knot, likewise those below.
    """
    (curvature, slope, ramps), n, flow = own, len(own[0]), network[4]
    x, least, most, corners = np.empty(n), np.empty(n), np.empty(n), np.empty(2 * n * ramps.shape[1])
    order, homeward, queue = np.empty(n, np.uint32), np.empty(n, np.uint32), np.empty(2 * n + 1, np.uint32)
    distance, side, settled = np.empty(n, np.int32), np.empty(n, np.int8), np.zeros(len(flow))
    spans, limits, depth = np.empty((n, 2), np.int64), np.empty((n, 2)), 0
    for i in range(n):
        order[i], side[i] = i, UP
    begin, end, lower, upper, t = 0, n, -np.inf, np.inf, -np.inf
    while True:
        found = 0
        for seed in order[begin:end]:
            if side[seed] == UP or side[seed] == DOWN:
                limits[depth, 0], limits[depth, 1] = (t, upper) if side[seed] == UP else (lower, t)
                spans[depth, 0] = begin + found
                found += _connected(network, seed, side, homeward, queue[found:])
                spans[depth, 1] = begin + found
                depth += 1
        for place in range(found):
            order[begin + place] = queue[place]
        if not depth:
            break
        depth -= 1
        begin, end, lower, upper = spans[depth, 0], spans[depth, 1], limits[depth, 0], limits[depth, 1]
        points, moved = order[begin:end], 0
        t = _level(points, curvature, slope, ramps, lower, upper, corners)
        at_knot, noise = _supplies(network, points, own, t, least, most)
        gather(network, points, homeward, least, most)
        left, excess = points, least
        for mark in range(UP, DOWN + at_knot):
            if mark == DOWN:
                left = _pending_first(points, side)
                _supplies(network, left, own, t, least, most)
                for i in left:
                    excess[i] = -most[i]
            drain(network, left, mark == UP, excess, distance, queue)
            found = _split_off(network, left, mark, excess, noise, side, queue)
            if found == len(points):  # only rounding can leave all of them on one side
                found = 0
                for i in points:
                    side[i] = PENDING
            _sever(network, queue[:found], side, slope, settled)
            moved += found
        for i in points:
            if side[i] == PENDING:
                side[i], x[i] = DOWN if moved and not at_knot else DONE, t
    for arc in range(len(flow)):
        flow[arc] += settled[arc]
    return x
