"""Take an approximate solution to full accuracy: guess the active face, and apply Newton's method on it.

This is a primal-dual active-set method. It covers linear and second-order cones, and also restarts from the
solution of a neighbouring problem.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from cvxreg.cones.program import SOC, ZERO, Entries, Program
from cvxreg.cones.residual import residual
from cvxreg.cones.saddle import Saddle
from cvxreg.support.arrays import Array, max_by, sum_by
from cvxreg.support.tolerances import TINY

SLACK, TIGHT, CURVED = range(3)
"""A cone's state: no multiplier; all its rows at 0; on the smooth part of its boundary."""
FAINT = 1e-5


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


class Polisher:
    """Newton's method on faces of programs that share one pattern of nonzeros."""

    def __init__(self, program: Program) -> None:
        A, cones = program.A, program.cones
        self.pattern = (program.P.row, program.P.col, A.row, A.col, cones.kind, cones.head)
        self.head = cones.starts[cones.index]
        # On a curved cone each tail row borrows the head row's entries, and the head row borrows all of theirs.
        inside = (cones.kind == SOC)[A.row]
        tails, heads = np.flatnonzero(inside & ~cones.head[A.row]), np.flatnonzero(inside & cones.head[A.row])
        counts = cones.sizes[cones.index[A.row[heads]]] - 1
        lent = heads.repeat(counts)
        borrowers = A.row[lent] + 1 + np.arange(len(lent)) - (counts.cumsum() - counts).repeat(counts)
        self.source, self.through = np.concatenate([tails, lent]), np.concatenate([A.row[tails], borrowers])
        rows = np.concatenate([A.row, self.head[A.row[tails]], borrowers])
        self.rows = Entries(rows, np.concatenate([A.col, A.col[self.source]]), rows)
        self.system = Saddle(program.P, self.rows, program.n, program.m)

    def fits(self, program: Program) -> bool:
        """Whether a program has this pattern."""
        A, cones = program.A, program.cones
        pattern = (program.P.row, program.P.col, A.row, A.col, cones.kind, cones.head)
        return len(self.system.shift) == program.n + program.m and all(map(np.array_equal, pattern, self.pattern))

    def polish(self, program: Program, x: Array, y: Array, shrunk: Array, rounds: int, goal: float) -> Point:
        """The best point that at most `rounds` steps reach from (x, y), stopping at the residual `goal`."""
        best, sizes = Point(x, y, np.inf), dual_sizes(program)
        slack = program.slack(x)
        state = guess_states(program, slack, y, sizes)
        changes: list[int] = []
        for count in range(rounds):
            try:
                x, y = self._step(program, x, y, slack, state, sizes, shrunk)
            except RuntimeError:  # qdldl met a zero pivot
                break
            slack, previous = program.slack(x), state
            state = guess_states(program, slack, y, sizes)
            changed = (state != previous)[program.cones.index]
            changes.append(int(changed.sum()))
            if count >= 3 and min(changes[-2:]) >= max(min(changes[:-2]), 20):  # the guesses are not closing in
                break
            if count + 1 < rounds and np.abs(y / sizes[program.cones.index] - slack)[changed].max(initial=0) > 1e-6:
                continue
            error, before = residual(program, x, y, shrunk), best.error
            if error < before:
                best = Point(x, y, error)
            if error <= goal or not np.isfinite(error) or (before < 1e-9 and error > 0.3 * before):
                break
        return best

    def _step(
        self, program: Program, x: Array, y: Array, slack: Array, state: Array, sizes: Array, shrunk: Array
    ) -> tuple[Array, Array]:
        """One step of sequential quadratic programming on the guessed face.

        A curved cone s0 = |s| has the unit normal w = s/|s|. It gives the equality s0 = w's, and its curvature
        enters as the soft rows s - s0 w = 0 of stiffness y0/s0, which keep the system sparse and quasi-definite.
        """
        cones, head = program.cones, self.head
        row_state, size = state[cones.index], sizes[cones.index]
        kept, tail = row_state != SLACK, (row_state == CURVED) & ~cones.head
        give, normal = 1.0 - kept, np.zeros(program.m)
        if tail.any():
            outward = tail * (slack - y / size)
            length, lead = cones.tail_norms(outward)[cones.index], y[head] / size - slack[head]
            normal = outward / (length + TINY)
            give += tail * ((length - lead) / (size * np.abs(length + lead) + 1e-14 * length + TINY))

        def mixed(values: Array) -> Array:
            return values - normal * values[head] - sum_by(head, normal * values, program.m)

        y = y * (kept & ~tail)
        entries = program.A.val * kept[program.A.row]
        entries = np.concatenate([entries, -normal[self.through] * entries[self.source]])
        unit = self._units(program, y, kept, shrunk)
        P, rows, n = program.P, self.rows, program.n
        self.system.set_values(
            P.val * unit[P.row] * unit[P.col], entries * unit[rows.col] * unit[n + rows.row], give * unit[n:] ** 2
        )
        rhs = unit * np.concatenate([-program.force(x, mixed(y)), kept * mixed(slack)])
        step = unit * self.system.solve(rhs, max(1e-16, 1e-13 * sqrt(rhs @ rhs)))
        return x + step[:n], kept * mixed(y + step[n:])

    def _units(self, program: Program, y: Array, kept: Array, shrunk: Array) -> Array:
        """Scales for the unknowns, so that variables on which only faint forces act are still placed exactly."""
        A, P, n = program.A, program.P, program.n
        own = np.where(np.arange(n) < program.shared, shrunk, np.where(program.q != 0, np.abs(program.q), 1.0))
        if own.min() > FAINT:
            return np.ones(n + program.m)
        force = np.maximum(own, max_by(A.col, np.abs(A.val * y[A.row]), n))
        force = np.maximum(force, max_by(P.row, np.abs(P.val), n)).clip(1e-30, 1.0)
        row = 1 / max_by(A.row, np.abs(A.val) / force[A.col], program.m).clip(1.0, None)
        return np.sqrt(np.concatenate([1 / force, np.where(kept & (program.cones.kind < SOC), row, 1.0)]))
