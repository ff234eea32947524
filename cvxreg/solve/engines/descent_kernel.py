"""The compiled loops of block coordinate descent."""

from math import inf, sqrt

import numpy as np
from numba import uint64

from cvxreg.solve.engines.active_set_kernel import add_row, pieces_at
from cvxreg.solve.engines.descent import EXCLUSIVE, LARGEST, NORM, ONE_SIDED, PLAIN
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

OWN, LOWER, UPPER, OUTWARD = range(4)
SEED = 1e-100
"""A block leaves 0 from this far out, which is within its first pieces."""


@kernel
def _dot(matrix: Array, row: int, offset: int, vector: Array, size: int) -> float:
    total = 0.0
    for k in range(uint64(size)):
        total += matrix[uint64(row), uint64(offset) + k] * vector[k]
    return total


@kernel
def _entry(edges: Array, terms: Array, j: int, force: float, stiffness: float, l1: float) -> float:
    """The minimiser of force * x + stiffness * x^2 / 2 + l1 * |x| plus table row j, which then has a knot at 0."""
    for k in range(terms.shape[2]):
        slope = force + terms[0, j, k] + (l1 if edges[j, k] >= 0 else -l1)
        x = -slope / (stiffness + terms[1, j, k] + 1e-300)
        if x < edges[j, k + 1] and edges[j, k] < edges[j, k + 1]:
            return max(x, edges[j, k])
    return edges[j, terms.shape[2]]


@kernel
def _norm(kind: int, x: Array, gains: Array, start: int, size: int) -> float:
    total = 0.0
    for a in range(size):
        entry = abs(gains[start + a] * x[a])
        total = max(total, entry) if kind == LARGEST else total + (entry if kind == EXCLUSIVE else entry * entry)
    return total if kind >= EXCLUSIVE else sqrt(total)


@kernel
def _improve_block(
    blocks: Array, at: int, kind: int, weight: float, members: Array, gains: Array, start: int, size: int,
    edges: Array, terms: Array, work: Array, new: Array, ray: Array, may_vanish: bool,
) -> None:  # fmt: skip
    """Improve `new` for the block's quadratic, whose gradient at 0 is `work[OWN]`, plus its table and its norm.

    A search along a ray changes the norm. Coordinate steps then see it as a ridge, an L1 weight or a cap. Neither
    depends on the units of the columns.
    """
    zero = size - size
    for _ in range(2 if size > 1 else 1):
        norm = _norm(kind, new, gains, start, size)
        for _ in range(2 if weight > 0 and kind != EXCLUSIVE else 0):
            bend, slope, least, most = 0.0, weight * norm, 0.0, inf
            for a in range(size):
                entry = abs(gains[start + a] * new[a])
                ray[a] = new[a] if kind != LARGEST or entry >= norm * (1 - 1e-15) else 0.0
                least = max(least, entry / norm) if ray[a] == 0 and entry > 0 else least
            for a in range(size):
                if ray[a] != 0:
                    j, row = members[start + a], at + a * size
                    k = pieces_at(edges, j, new[a])[0] if new[a] > 0 else pieces_at(edges, j, new[a])[1]
                    k = min(max(k, 0), terms.shape[2] - 1)
                    along = _dot(blocks, zero, row, ray, size)
                    rest = _dot(blocks, zero, row, new, size) - along if kind == LARGEST else 0.0
                    bend += ray[a] * (along + terms[1, j, k] * ray[a])
                    slope += ray[a] * (work[OWN, a] + rest + terms[0, j, k])
                    one, other = edges[j, k] / ray[a], edges[j, k + 1] / ray[a]
                    least, most = max(least, min(one, other)), min(most, max(one, other))
            stretch = min(max(-slope / (bend + 1e-300), least), most)
            restart = may_vanish and not stretch * norm > 0
            for a in range(size):
                new[a] = work[OUTWARD, a] if restart else new[a] * stretch if ray[a] != 0 else new[a]
            norm = _norm(kind, new, gains, start, size)
            if not restart:
                break
        for a in range(size):
            j, gain, diagonal = members[start + a], abs(gains[start + a]), blocks[0, at + a * size + a]
            force = work[OWN, a] + _dot(blocks, zero, at + a * size, new, size) - diagonal * new[a]
            l1, cap = 0.0, norm / gain if kind == LARGEST and weight > 0 else inf
            if kind == EXCLUSIVE:
                norm = max(norm - gain * abs(new[a]), 0.0)
                l1, diagonal = 2 * weight * gain * norm, diagonal + 2 * weight * gain * gain
            elif kind != LARGEST:
                diagonal += weight * gain * gain / (norm + 1e-150)
            free = _entry(edges, terms, j, force, diagonal, l1)
            new[a] = min(max(free, work[LOWER, a], -cap), work[UPPER, a], cap)
            norm += gain * abs(new[a]) if kind == EXCLUSIVE else 0.0


@kernel
def sweeps(
    M: Array, factored: bool, index: Array, blocks: Array, members: Array, gains: Array, starts: Array, kinds: Array,
    base: Array, allowance: Array, edges: Array, terms: Array, weights: Array, state: Array, history: Array,
) -> int:  # fmt: skip
    """Cyclic block coordinate descent in place on `state`: the variables x, and then r = M'(x - centre).

    M is the Hessian, or if `factored` has MM' equal to it. Variable j has the row `index[j]` of M, and the gradient
    `base[j]` at the centre. Block g is `members[starts[g]:starts[g + 1]]`, and `blocks` holds the blocks' Hessians in
    one row. A one-sided block moves only those of its variables that are on the side of their gains.

    Each sweep fills a row of `history`, and all but the first skip the blocks that are 0. Returns how many sweeps
    met a violation above the allowance, so that 0 means convergence.
    """
    d, length, pieces = len(base), M.shape[1], terms.shape[2]
    zero = d - d
    work, new, old, ray, r = np.empty((4, d)), np.empty(d), np.empty(d), np.empty(d), state[d:]
    for sweep in range(len(history)):
        worst, at = 0.0, zero
        for g in range(len(weights)):
            start, size, kind = starts[g], starts[g + 1] - starts[g], kinds[g]
            at += size * size
            idle, may_vanish, outward = True, kind != PLAIN and kind != EXCLUSIVE, 0.0
            for a in range(size):
                x, gain = state[members[start + a]], gains[start + a]
                away = kind == ONE_SIDED and x * gain < 0
                new[a] = old[a] = 0.0 if away else x
                work[LOWER, a] = 0.0 if away or (kind == ONE_SIDED and gain > 0) else -inf
                work[UPPER, a] = 0.0 if away or (kind == ONE_SIDED and gain < 0) else inf
                idle = idle and old[a] == 0
            if idle and sweep > 0:
                continue
            for a in range(size):
                j, gain = members[start + a], abs(gains[start + a])
                own = base[j] + (_dot(M, index[j], zero, r, length) if factored else r[index[j]])
                work[OWN, a] = own = own if idle else own - _dot(blocks, zero, at - (size - a) * size, old, size)
                if may_vanish:
                    below, above = pieces_at(edges, j, 0.0)
                    may_vanish = above >= 0 and below < pieces
                    up = -own - terms[0, j, max(above, 0)] if above < pieces and work[UPPER, a] > 0 else 0.0
                    down = own + terms[0, j, min(below, pieces - 1)] if below >= 0 and work[LOWER, a] < 0 else 0.0
                    pull = (max(up, 0.0) - max(down, 0.0)) / gain
                    outward += abs(pull) if kind == LARGEST else pull * pull
                    work[OUTWARD, a] = (
                        (np.sign(pull) if kind == LARGEST else pull / (weights[g] + 1e-100)) * SEED / gain
                    )
            vanishes = may_vanish and (outward if kind == LARGEST else sqrt(outward)) <= weights[g] * (1 + 1e-13)
            if not vanishes:
                _improve_block(
                    blocks, at - size * size, NORM if kind < NORM else kind, weights[g], members, gains, start, size,
                    edges, terms, work, new, ray, may_vanish,
                )  # fmt: skip
            # What a move changes in the block's gradient: by the curvature, and by turning the norm's direction.
            before, after = _norm(kind, old, gains, start, size), _norm(kind, new, gains, start, size)
            turns = weights[g] if kind <= NORM and before > 0 and after > 0 and not vanishes else 0.0
            for a in range(size):
                j, value, square = members[start + a], 0.0 if vanishes else new[a], gains[start + a] ** 2
                if value != old[a]:
                    bend = blocks[0, at - (size - a) * size + a] + max(terms[1, j, 0], terms[1, j, pieces - 1])
                    miss = abs(value - old[a]) * (bend + (2 * weights[g] * square if kind == EXCLUSIVE else 0.0))
                    miss += turns * square * abs(value / after - old[a] / before) if turns > 0 else 0.0
                    worst = max(worst, miss / allowance[j])
                    add_row(r, value - old[a], M, index[j], zero, length)
                    state[j] = value
        if worst <= 1:
            return sweep
        for k in range(len(state)):
            history[sweep, k] = state[k]
    return len(history)
