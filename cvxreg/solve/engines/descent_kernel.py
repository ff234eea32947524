"""The compiled loops of block coordinate descent."""

from math import inf, sqrt

import numpy as np
from numba import uint64

from cvxreg.solve.engines.active_set_kernel import add_row, pieces_at
from cvxreg.solve.engines.descent import EXCLUSIVE, LARGEST, NORM, ONE_SIDED, PLAIN, ROUND, VECTORS
from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

OWN, LOWER, UPPER, OUTWARD = range(4)
SEED = 1e-100
"""A block leaves 0 from this far out, which is within its first pieces."""
KEPT_AT_ZERO = 1 + 1e-13
"""A block leaves 0 when the pull on it exceeds this multiple of its weight."""
MOST_STEPS = 50


@kernel
def _dot(matrix: Array, row: int, offset: int, vector: Array, size: int) -> float:
    total = 0.0
    for k in range(uint64(size)):
        total += matrix[uint64(row), uint64(offset) + k] * vector[k]
    return total


@kernel
def _dots(M: Array, rows: Array, start: int, size: int, r: Array, out: Array) -> None:
    """out[a] = M[rows[start + a]] @ r. Four rows share each load of r."""
    for a in range(0, size - 3, 4):
        i, j, m, n = rows[start + a], rows[start + a + 1], rows[start + a + 2], rows[start + a + 3]
        one = two = three = four = 0.0
        for k in range(uint64(len(r))):
            one, two = one + M[i, k] * r[k], two + M[j, k] * r[k]
            three, four = three + M[m, k] * r[k], four + M[n, k] * r[k]
        out[a], out[a + 1], out[a + 2], out[a + 3] = one, two, three, four
    for a in range(size - size % 4, size):
        out[a] = _dot(M, rows[start + a], size - size, r, len(r))


@kernel
def _add_rows(M: Array, rows: Array, start: int, size: int, r: Array, factors: Array) -> None:
    """r += factors[a] * M[rows[start + a]] for each a. Four rows share each store of r."""
    for a in range(0, size - 3, 4):
        i, j, m, n = rows[start + a], rows[start + a + 1], rows[start + a + 2], rows[start + a + 3]
        one, two, three, four = factors[a], factors[a + 1], factors[a + 2], factors[a + 3]
        if one != 0 or two != 0 or three != 0 or four != 0:
            for k in range(uint64(len(r))):
                r[k] += one * M[i, k] + two * M[j, k] + three * M[m, k] + four * M[n, k]
    for a in range(size - size % 4, size):
        if factors[a] != 0:
            add_row(r, factors[a], M, rows[start + a], size - size, len(r))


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
def _solve_round(
    blocks: Array, at: int, weight: float, spectra: Array, gains: Array, start: int, size: int, slopes: Array,
    new: Array, force: Array, turned: Array,
) -> None:  # fmt: skip
    """Move `new`, where the gradient is `slopes`, to the minimum of the block's quadratic plus its norm.

    In the Hessian's eigenvectors that is one equation for the norm t (Qin, Scheinberg and Goldfarb, 2013). As it is
    written here it is concave in t, so after one step Newton's method rises to the root.
    """
    for a in range(uint64(size)):
        force[a] = turned[a] = 0.0
    for a in range(size):
        slope, u = slopes[a] / gains[start + a], new[a] * gains[start + a]
        for k in range(uint64(size)):
            entry = blocks[VECTORS, uint64(at + a * size) + k]
            force[k] += slope * entry
            turned[k] += u * entry
    t = pull = 0.0
    for a in range(uint64(size)):
        t, pull = t + turned[a] ** 2, pull + (force[a] - spectra[uint64(start) + a] * turned[a]) ** 2
    if sqrt(pull) <= weight * KEPT_AT_ZERO:
        for a in range(uint64(size)):
            new[a] = 0.0
        return
    t = sqrt(t)
    for _ in range(MOST_STEPS):
        total = fall = 0.0
        for a in range(uint64(size)):
            bend = spectra[uint64(start) + a]
            inverse = 1 / (bend * t + weight)
            share = ((force[a] - bend * turned[a]) * inverse) ** 2
            total, fall = total + share, fall + share * inverse * bend
        step = total * (sqrt(total) - 1) / fall
        t = max(t + step, 0.0)
        if abs(step) <= 1e-5 * t:  # what is left is of the order of its square, and vanishes with the block's move
            break
    # Only the move is turned back, so that its rounding shrinks with it.
    for a in range(uint64(size)):
        turned[a] = -(force[a] * t + weight * turned[a]) / (spectra[uint64(start) + a] * t + weight)
    for a in range(size):
        new[a] += _dot(blocks, VECTORS, at + a * size, turned, size) / gains[start + a]


@kernel
def _vanishes(
    kind: int, weight: float, members: Array, gains: Array, start: int, size: int, edges: Array, terms: Array,
    work: Array,
) -> tuple[bool, bool]:  # fmt: skip
    """Whether the block may be 0, and whether that is its minimum. `work[OUTWARD]` gets the way out of 0."""
    pieces, outward = terms.shape[2], 0.0
    if kind in (PLAIN, EXCLUSIVE):
        return False, False
    for a in range(size):
        j, gain, own = members[start + a], abs(gains[start + a]), work[OWN, a]
        below, above = pieces_at(edges, j, 0.0)
        if above < 0 or below >= pieces:
            return False, False
        up = -own - terms[0, j, above] if above < pieces and work[UPPER, a] > 0 else 0.0
        down = own + terms[0, j, below] if below >= 0 and work[LOWER, a] < 0 else 0.0
        pull = (max(up, 0.0) - max(down, 0.0)) / gain
        outward += abs(pull) if kind == LARGEST else pull * pull
        work[OUTWARD, a] = (np.sign(pull) if kind == LARGEST else pull / (weight + 1e-100)) * SEED / gain
    return True, (outward if kind == LARGEST else sqrt(outward)) <= weight * KEPT_AT_ZERO


@kernel
def sweeps(
    M: Array, factored: bool, rows: Array, blocks: Array, spectra: Array, members: Array, gains: Array, starts: Array,
    kinds: Array, base: Array, allowance: Array, edges: Array, terms: Array, weights: Array, state: Array,
    history: Array, wakes: bool,
) -> int:  # fmt: skip
    """Cyclic block coordinate descent in place on `state`: the variables x, and then r = M'(x - centre).

    M is the Hessian, or if `factored` has MM' equal to it. Block g is `members[starts[g]:starts[g + 1]]`, with those
    `rows` of M. Variable j has the gradient `base[j]` at the centre. The first row of `blocks` holds the blocks'
    Hessians. A one-sided block moves only those of its variables that are on the side of their gains.

    Each sweep fills a row of `history`. The first visits the blocks that are 0 if it `wakes`, and the others never do.
    Returns how many sweeps met a violation above the allowance, so that 0 means convergence.
    """
    d, pieces = len(base), terms.shape[2]
    zero, r, work = d - d, state[d:], np.empty((4, d))
    new, old, ray, slopes, moves = np.empty(d), np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for sweep in range(len(history)):
        settled, end = True, zero
        for g in range(len(weights)):
            start, size, kind, weight = starts[g], starts[g + 1] - starts[g], kinds[g], weights[g]
            at, end, idle = end, end + size * size, True
            for a in range(size):
                x = state[members[start + a]]
                new[a] = old[a] = 0.0 if kind == ONE_SIDED and x * gains[start + a] < 0 else x
                idle = idle and old[a] == 0
            if idle and (sweep > 0 or not wakes):
                continue
            if factored:
                _dots(M, rows, start, size, r, slopes)
            for a in range(size):
                slopes[a] = base[members[start + a]] + (slopes[a] if factored else r[rows[start + a]])
            if kind == ROUND and weight > 0:
                _solve_round(blocks, at, weight, spectra, gains, start, size, slopes, new, moves, ray)
            else:
                for a in range(size):
                    x, gain = state[members[start + a]], gains[start + a]
                    work[LOWER, a] = 0.0 if kind == ONE_SIDED and (x * gain < 0 or gain > 0) else -inf
                    work[UPPER, a] = 0.0 if kind == ONE_SIDED and (x * gain < 0 or gain < 0) else inf
                    work[OWN, a] = slopes[a] if idle else slopes[a] - _dot(blocks, zero, at + a * size, old, size)
                may_vanish, vanishes = _vanishes(kind, weight, members, gains, start, size, edges, terms, work)
                if vanishes:
                    for a in range(size):
                        new[a] = 0.0
                else:
                    _improve_block(
                        blocks, at, max(kind, NORM), weight, members, gains, start, size, edges, terms, work, new, ray,
                        may_vanish,
                    )  # fmt: skip
            if settled:
                # What a move changes in the block's gradient: by the curvature, and by turning the norm's direction.
                before, after = _norm(kind, old, gains, start, size), _norm(kind, new, gains, start, size)
                turns = weight if kind <= NORM and before > 0 and after > 0 else 0.0
                for a in range(size):
                    j, square = members[start + a], gains[start + a] ** 2
                    if new[a] != old[a]:
                        bend = blocks[0, at + a * size + a] + max(terms[1, j, 0], terms[1, j, pieces - 1])
                        miss = abs(new[a] - old[a]) * (bend + (2 * weight * square if kind == EXCLUSIVE else 0.0))
                        miss += turns * square * abs(new[a] / after - old[a] / before) if turns > 0 else 0.0
                        settled = settled and not miss > allowance[j]
            for a in range(size):
                moves[a] = new[a] - old[a]
                if moves[a] != 0:
                    state[members[start + a]] = new[a]
            _add_rows(M, rows, start, size, r, moves)
        if settled:
            return sweep
        for k in range(len(state)):
            history[sweep, k] = state[k]
    return len(history)
