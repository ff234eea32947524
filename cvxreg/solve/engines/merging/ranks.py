"""The compiled loops of the active-set method for SLOPE, whose sets are tied in absolute value."""

from math import inf

import numpy as np

from cvxreg.solve.engines.merging.steps import backward, constrain, forward, project
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

BLOCK = 16
"""The earliest meeting is kept for each block of this many places."""


@kernel
def split_runs(sizes: Array, pulls: Array, allowance: Array, most: int, ends: Array) -> tuple[int, int, float]:
    """Split each run of equal sizes where its first entries pull harder than the rest, by pooling adjacent violators.

    `pulls` are net of the weights. At most `most` sets leave 0 or any one run. Returns the number of sets, which
    end at `ends`; how many are new; and the largest multiple of its allowance that pulls any of them.
    """
    means, room, count, first, new, worst = np.empty(len(sizes)), np.empty(len(sizes)), 0, 0, 0, 0.0
    for k in range(len(sizes)):
        first = count if k == 0 or sizes[k] != sizes[k - 1] else first
        total, slack, length = pulls[k], allowance[k], 1
        while count > first and means[count - 1] - room[count - 1] <= (total + slack) / length:
            count -= 1
            before = ends[count] - (ends[count - 1] if count else 0)
            total, slack, length = total + means[count] * before, slack + room[count] * before, length + before
        ends[count], means[count], room[count] = k + 1, total / length, slack / length
        count += 1
        extra = count - first - 1 - most
        if extra > 0 and sizes[k] > 0 and (k + 1 == len(sizes) or sizes[k + 1] < sizes[k]):
            for a in range(first, count - extra):  # the first sets stay together, and the others move up in the list
                ends[a], means[a], room[a] = ends[a + extra], means[a + extra], room[a + extra]
            count -= extra
    while sizes[-1] == 0 and count > first and (means[count - 1] <= room[count - 1] or count > first + most):
        count -= 1
    for a in range(count):
        new += sizes[ends[a] - 1] == 0 or (a > 0 and sizes[ends[a] - 1] == sizes[ends[a - 1] - 1])
        worst = max(worst, abs(means[a]) / room[a])
    return count, new, worst


@kernel
def _meeting(level: Array, speed: Array, i: int) -> float:
    """The step length at which the set in place i meets the next."""
    return (level[i] - level[i + 1]) / (speed[i + 1] - speed[i]) if speed[i + 1] > speed[i] else inf


@kernel
def _earliest(when: Array, block: int) -> int:
    best = block * BLOCK
    for i in range(best + 1, best + BLOCK):
        best = i if when[i] < when[best] else best
    return best


@kernel
def descend_in_order(U: Array, pull: Array, counts: Array, sums: Array, x: Array) -> int:
    """Minimise over the sizes x of some sets, in falling order, and return how often two met or one reached 0.

    `sums` are the running sums of the weights. Sets pass each other for as long as that descends, and else merge.
    """
    size = alive = len(U)
    half, step, change, V = pull.copy(), np.empty(size), np.zeros(size), np.empty(U.shape)
    who, into, start = np.arange(size), np.arange(size), np.zeros(size + 1, np.int64)
    held, met, speed, level = size - size, 0, np.empty(size + 1), np.empty(size + 1)
    when, firsts = np.empty(size // BLOCK * BLOCK + BLOCK), np.empty(size // BLOCK + 1, np.int64)
    for a in range(size):
        start[a + 1] = start[a] + counts[a]
    forward(U, half)
    for _ in range(3 * size + 30):
        backward(U, half, step)
        bend, before = 0.0, met
        for a in range(size):
            bend += half[a] ** 2
        for k in range(alive):
            level[k], speed[k] = x[who[k]], step[who[k]]
        level[alive], speed[alive], reach, length, k = 0.0, 0.0, 1.0, 0.0, -1
        for i in range(len(when)):
            when[i] = _meeting(level, speed, i) if i < alive else inf
        for block in range(len(firsts)):
            firsts[block] = _earliest(when, block)
        while True:
            soonest, k = reach, -1
            for block in range(len(firsts)):
                if when[firsts[block]] < soonest:
                    soonest, k = when[firsts[block]], firsts[block]
            length, met = max(soonest, length), met + (k >= 0)
            if k < 0 or k == alive - 1:
                break
            middle = start[k] + start[k + 2] - start[k + 1]
            relief = sums[start[k + 1]] - sums[start[k]] - sums[start[k + 2]] + sums[middle]
            reach -= relief * (speed[k + 1] - speed[k]) / bend
            if not reach > length:
                break
            change[who[k]] += relief
            change[who[k + 1]] -= relief
            start[k + 1], who[k], who[k + 1] = middle, who[k + 1], who[k]
            level[k], level[k + 1], speed[k], speed[k + 1] = level[k + 1], level[k], speed[k + 1], speed[k]
            for i in range(max(k - 1, 0), k + 2):
                when[i] = _meeting(level, speed, i)
            for block in range(max(k - 1, 0) // BLOCK, (k + 1) // BLOCK + 1):
                firsts[block] = _earliest(when, block)
        for i in range(alive - 1, -1, -1):
            level[i] = x[who[i]] = max(level[i] + length * speed[i], level[i + 1])
        if met == before:
            break
        forward(U, change)
        project(V, held, change)
        for a in range(size):
            half[a], change[a] = (1 - length) * half[a] + change[a], 0.0
        if k >= 0:
            into[who[k]] = who[k + 1] if k < alive - 1 else -1
            constrain(U, V, held, half, who[k], into[who[k]], 0.0)
            held, alive = held + 1, alive - 1
            for i in range(k, alive):
                who[i], start[i + 1] = who[i + 1], start[i + 2]
    for a in range(size):
        b = a
        while b >= 0 and into[b] != b:
            b = into[b]
        x[a] = x[b] if b >= 0 else 0.0
    return met
