"""Compiled loops for total variation along a chain: its prox in linear time, and a check of that prox.

x is the prox of `width` times the total variation at v when the running sum of v - x stays within +-width, ends at
0, and is -width wherever x steps up and +width wherever it steps down. So x is the slope of a taut string through a
tube around the running sum of v (Davies and Kovac, 2001). Sums are taken about a nearby value of v, so that a large
mean costs no digits.
"""

from math import copysign

import numpy as np
from numba import uint64

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel
from cvxreg.support.tolerances import SAME_LEVEL

SCANS_PER_POINT = 6


@kernel
def _fill(x: Array, start: int, stop: int, base: float, slope: float, carry: float) -> None:
    """Write one flat piece. The sign of `carry` says which way it steps; a step within rounding is no step."""
    level = base + slope
    if start > 0:
        before = x[uint64(start - 1)]
        if (before - level) * copysign(1.0, carry) <= SAME_LEVEL * (abs(level) + abs(slope)):
            level = before
    for k in range(uint64(start), uint64(stop)):
        x[k] = level


@kernel
def scan(v: Array, width: float, x: Array) -> tuple[int, float]:
    """Extend each piece until no level fits, then go back to where it had to end (Condat, 2013).

    That is fastest on noisy data, but quadratic on smooth data, so it stops when it has gone back too much. Returns
    how many points are done, and the running sum there.
    """
    n = len(v)
    start, visits, carry = n - n, 0, 0.0
    while start < n and visits <= SCANS_PER_POINT * start + 2 * n:
        base, total, length = v[uint64(start)], carry, 1.0
        k = low_end = high_end = start + 1
        low = least = carry - (width if k < n else 0.0)
        high = most = carry + (width if k < n else 0.0)
        while k < n:
            total += v[uint64(k)] - base
            length += 1.0
            k += 1
            room, share = width if k < n else 0.0, 1 / length
            least, most = (total - room) * share, (total + room) * share
            if most < low or least > high:
                break
            low_end = k if least >= low else low_end
            high_end = k if most <= high else high_end
            low = least if least > low else low
            high = most if most < high else high
        visits += k - start
        rises = least > high
        stop = high_end if rises else low_end
        _fill(x, start, stop, base, high if rises else low, carry)
        start, carry = stop, -width if rises else width
    return start, carry


@kernel
def pull_taut(v: Array, width: float, x: Array, start: int, carry: float) -> None:
    """Finish x from `start` in linear time, keeping the convex hull of either wall of the tube as a queue of edges."""
    n, first, base = len(v), start, v[start]
    rises, runs = np.empty((2, n - start)), np.empty((2, n - start))
    heads, tails = np.empty(2, np.int64), np.empty(2, np.int64)
    heads[0] = heads[1] = tails[0] = tails[1] = 0
    opening = carry
    for k in range(first, n):
        for wall in range(2):
            sign, other, head, tail = 1.0 - 2.0 * wall, 1 - wall, heads[wall], tails[wall]
            rise, run = v[k] - base, 1.0
            if k == first or k == n - 1:
                rise += (opening if k == first else 0.0) + sign * width * (int(k == n - 1) - int(k == first))
            while tail > head and sign * (rise * runs[wall, tail - 1] - rises[wall, tail - 1] * run) >= 0:
                tail -= 1
                rise, run = rise + rises[wall, tail], run + runs[wall, tail]
            if tail == head:
                heads[wall] = tail = 0
                while heads[other] < tails[other]:
                    edge_rise, edge_run = rises[other, heads[other]], runs[other, heads[other]]
                    if edge_run >= run or sign * (rise * edge_run - edge_rise * run) <= 0:
                        break
                    _fill(x, start, start + int(edge_run), base, edge_rise / edge_run, carry)
                    start, carry = start + int(edge_run), -sign
                    rise, run = rise - edge_rise, run - edge_run
                    heads[other] += 1
            rises[wall, tail], runs[wall, tail], tails[wall] = rise, run, tail + 1
    for edge in range(heads[0], tails[0]):
        _fill(x, start, start + int(runs[0, edge]), base, rises[0, edge] / runs[0, edge], carry)
        start, carry = start + int(runs[0, edge]), 1.0


@kernel
def kkt_residual(v: Array, x: Array, width: float, l1: float, l2: float) -> tuple[float, float, float, float]:
    """Test whether x minimises |x - v|^2 / 2 + width * TV(x) + l1 |x|_1 + l2 |x|^2, knowing nothing of its origin.

    It carries forward the interval in which the running sum can lie. Returns the largest amount by which that misses
    the value it must take, beyond the rounding of x; and |x - v|^2, TV(x) and |x|_1.
    """
    n = len(v)
    low = high = worst = squares = variation = size = 0.0
    for k in range(uint64(n)):
        here = x[k]
        last = k + uint64(1) == uint64(n)
        step, error = 0.0 if last else x[k + uint64(1)] - here, v[k] - here
        squares, variation, size = squares + error * error, variation + abs(step), size + abs(here)
        force, blur = error - 2 * l2 * here, 3 * SAME_LEVEL * abs(here)
        low += force - blur - (-l1 if here < 0 else l1)
        high += force + blur - (l1 if here > 0 else -l1)
        room = 0.0 if last else width
        floor, ceiling = room if step < 0 else -room, -room if step > 0 else room
        miss = low - ceiling if low - ceiling > floor - high else floor - high
        worst = miss if miss > worst else worst
        low, high = low if low > floor else floor, high if high < ceiling else ceiling
    return worst, squares, variation, size
