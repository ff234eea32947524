"""Take an approximate solution to full accuracy: guess the active face, and apply Newton's method on it.

This is a primal-dual active-set method. It covers linear and second-order cones, and also restarts from the
solution of a neighbouring problem.
"""

from dataclasses import dataclass

import numpy as np

from cvxreg.arrays import TINY, Array, max_by
from cvxreg.cones.program import SOC, ZERO, Entries, Program
from cvxreg.cones.residual import residual
from cvxreg.cones.saddle import Saddle

SLACK, TIGHT, CURVED = range(3)
"""A cone's state: no multiplier; all its rows at 0; on the smooth part of its boundary."""
EXACT = 1e-13


@dataclass(frozen=True)
class Point:
    """A primal and dual point of a scaled program."""

    x: Array
    y: Array
    error: float


def dual_sizes(program: Program) -> Array:
    """Each cone's typical multiplier: the cost of the cheapest auxiliary variable that it holds in place, or 1."""
    A = program.A.where((program.A.col >= program.shared) & (program.q[program.A.col] != 0))
    ratio = max_by(program.cones.index[A.row], np.abs(A.val / program.q[A.col]), len(program.cones.starts))
    return 1 / np.clip(ratio, 1.0, 1e12)


def guess_states(program: Program, slack: Array, y: Array, sizes: Array) -> Array:
    """Each cone's state, from where the difference of multiplier and slack lies."""
    cones = program.cones
    difference = y / sizes[cones.index] - slack
    first, tail, kind = difference[cones.starts], cones.tail_norms(difference), cones.kind[cones.starts]
    state = np.where(first > tail, TIGHT, np.where(first <= -tail, SLACK, CURVED))
    return np.where(kind == ZERO, TIGHT, np.where(kind > SOC, CURVED, state))


def polish(program: Program, x: Array, y: Array, shrunk: Array, rounds: int) -> Point:
    """The best point that at most `rounds` Newton steps reach from (x, y)."""
    best = Point(x, y, np.inf)
    if (program.cones.kind > SOC).any() or not (np.isfinite(x).all() and np.isfinite(y).all()):
        return best
    sizes = dual_sizes(program)
    previous = None
    for _ in range(rounds):
        slack = program.slack(x)
        state = guess_states(program, slack, y, sizes)
        settled = previous is not None and (state == previous).all()
        try:
            x, y = _newton_step(program, x, y, slack, state, sizes)
        except RuntimeError:  # qdldl met a zero pivot
            break
        error, before = residual(program, x, y, shrunk), best.error
        if error < before:
            best = Point(x, y, error)
        if error <= EXACT or not np.isfinite(error) or (settled and before < 1e-9 and error > 0.3 * before):
            break
        previous = state
    return best


def _newton_step(program: Program, x: Array, y: Array, slack: Array, state: Array, sizes: Array) -> tuple[Array, Array]:
    """One step of sequential quadratic programming on the guessed face.

    A curved cone s0 = |s| has the unit normal w = s/|s|. It gives the equality s0 = w's, and its curvature enters
    as the soft rows s - s0 w = 0 of stiffness y0/s0, which keep the system sparse and quasi-definite.
    """
    cones, A = program.cones, program.A
    row_state, head = state[cones.index], cones.starts[cones.index]
    kept, tail = row_state != SLACK, (row_state == CURVED) & ~cones.head
    y = np.where(kept, y, 0.0)
    give, normal = np.zeros(program.m), np.zeros(program.m)
    if tail.any():
        outward = np.where(tail, slack - y / sizes[cones.index], 0.0)
        length = cones.tail_norms(outward)[cones.index]
        normal = outward / (length + TINY)
        lead = y[head] / sizes[cones.index] - slack[head]
        multiplier, radius = sizes[cones.index] * (length + lead) / 2, (length - lead) / 2
        give = np.where(tail, radius / (multiplier + TINY), 0.0).clip(0, 1e14)
        y = np.where(tail, 0.0, y)
        # Rows become T @ rows, with T = I - (w on the head's row) - (w on the head's column).
        members = np.flatnonzero(tail)
        mixing = Entries(head[members], members, -normal[members])
        T = Entries.join([Entries.diagonal(np.ones(program.m)), mixing, mixing.transposed()])
        A = Entries.of(T.csc(program.m, program.m) @ A.csc(program.m, program.n))
        slack = T.dot(slack, program.m)
    rows = A.where(kept[A.row])
    rows = rows._replace(row=(np.cumsum(kept) - 1)[rows.row])
    force = program.P.dot(x, program.n) + program.q + A.transposed().dot(y, program.n)
    rhs = np.concatenate([-force, slack[kept]])
    step = Saddle(program.P, rows, program.n, give[kept]).solve(rhs, max(1e-16, 1e-14 * np.linalg.norm(rhs)))
    y[kept] += step[program.n :]
    return x + step[: program.n], T.dot(y, program.m) if tail.any() else y
