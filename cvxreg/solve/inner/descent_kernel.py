"""The compiled loops of block coordinate descent."""

from math import copysign, inf, sqrt

import numpy as np
from numba import uint64

from cvxreg.solve.inner.active_set_kernel import add_row
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

OWN, L1, RIDGE, LOWER, UPPER, OUTWARD, MISS = range(7)


@kernel
def _dot(matrix: Array, row: int, offset: int, vector: Array, size: int) -> float:
    total = 0.0
    for k in range(uint64(size)):
        total += matrix[uint64(row), uint64(offset) + k] * vector[k]
    return total


@kernel
def _improve_block(blocks: Array, at: int, size: int, weight: float, work: Array, new: Array, may_vanish: bool) -> None:
    """Improve `new` for the block's quadratic, whose gradient at 0 is `work[OWN]`, plus its penalties.

    An exact search along the ray through the block alternates with coordinate steps, in which the group's norm is
    majorised by a ridge. Neither depends on the units of the columns.
    """
    zero = size - size
    for _ in range(2 if size > 1 else 1):
        norm = 1.0
        for _ in range(2 if weight > 0 else 0):
            bend, gain, norm, least, most = 0.0, 0.0, 0.0, 0.0, inf
            for a in range(size):
                if new[a] != 0:
                    bend += new[a] * (_dot(blocks, zero, at + a * size, new, size) + work[RIDGE, a] * new[a])
                    gain -= work[OWN, a] * new[a] + work[L1, a] * abs(new[a])
                    norm += new[a] ** 2
                    one, other = work[LOWER, a] / new[a], work[UPPER, a] / new[a]
                    least, most = max(least, min(one, other)), min(most, max(one, other))
            stretch = min(max((gain - weight * sqrt(norm)) / (bend + 1e-300), least), most)
            norm = stretch * sqrt(norm)
            restart = may_vanish and not norm > 0
            for a in range(size):
                new[a] = work[OUTWARD, a] if restart else new[a] * stretch
            if not restart:
                break
        for a in range(size):
            diagonal = blocks[0, at + a * size + a]
            force = work[OWN, a] + _dot(blocks, zero, at + a * size, new, size) - diagonal * new[a]
            stiffness = diagonal + work[RIDGE, a] + weight / (norm + 1e-150) + 1e-300
            free = (max(-force - work[L1, a], 0.0) - max(force - work[L1, a], 0.0)) / stiffness
            new[a] = min(max(free, work[LOWER, a]), work[UPPER, a])


@kernel
def sweeps(
    M: Array, factored: bool, index: Array, blocks: Array, members: Array, edges: Array, base: Array, lower: Array,
    upper: Array, allowance: Array, l1: Array, ridge: Array, weights: Array, state: Array, history: Array,
) -> int:  # fmt: skip
    """Cyclic block coordinate descent in place on `state`: the variables x, and then r = M'(x - centre).

    M is the Hessian, or if `factored` has MM' equal to it. Variable j has the row `index[j]` of M, and the gradient
    `base[j]` at the centre. Block g is `members[edges[g]:edges[g + 1]]`, and `blocks` holds the blocks' Hessians in
    one row. Each sweep fills a row of `history`, and all but the first skip the blocks that are 0. Returns how
    many sweeps met a violation above the allowance, so that 0 means convergence.
    """
    d, length = len(base), M.shape[1]
    zero = d - d
    work, new, old, r = np.empty((7, d)), np.empty(d), np.empty(d), state[d:]
    for sweep in range(len(history)):
        worst, at = 0.0, zero
        for g in range(len(weights)):
            start, size = edges[g], edges[g + 1] - edges[g]
            at += size * size
            norm, may_vanish, outward = 0.0, True, 0.0
            for a in range(size):
                new[a] = old[a] = state[members[start + a]]
                norm += old[a] ** 2
            idle = norm == 0
            if idle and sweep > 0:
                continue
            for a in range(size):
                j = members[start + a]
                own = base[j] + (_dot(M, index[j], zero, r, length) if factored else r[index[j]])
                # Off its kinks, a variable's distance from optimality is known exactly.
                work[MISS, a] = abs(
                    own + (ridge[j] + weights[g] / sqrt(norm + 1e-300)) * old[a] + copysign(l1[j], old[a])
                )
                if not idle:
                    own -= _dot(blocks, zero, at - (size - a) * size, old, size)
                up = max(-own - l1[j], 0.0) if upper[j] > 0 else 0.0
                down = max(own - l1[j], 0.0) if lower[j] < 0 else 0.0
                work[OWN, a], work[L1, a], work[RIDGE, a] = own, l1[j], ridge[j]
                work[LOWER, a], work[UPPER, a], work[OUTWARD, a] = lower[j], upper[j], up - down
                outward += (up - down) ** 2
                may_vanish = may_vanish and lower[j] <= 0 <= upper[j]
            vanishes = may_vanish and sqrt(outward) <= weights[g] * (1 + 1e-12)
            if not vanishes:
                _improve_block(blocks, at - size * size, size, weights[g], work, new, may_vanish)
            for a in range(size):
                j, value = members[start + a], 0.0 if vanishes else new[a]
                if value != old[a]:
                    stiffness = blocks[0, at - (size - a) * size + a] + ridge[j]
                    miss = work[MISS, a] if old[a] != 0 else abs(value) * stiffness
                    worst = max(worst, miss / allowance[j])
                    add_row(r, value - old[a], M, index[j], zero, length)
                    state[j] = value
        if worst <= 1:
            return sweep
        for k in range(len(state)):
            history[sweep, k] = state[k]
    return len(history)
