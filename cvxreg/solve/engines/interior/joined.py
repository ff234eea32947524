"""The loss's pieces and a regularizer's linear rows as one set of pieces, in units where every entry is near 1."""

from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxreg.cones.kinks import snap
from cvxreg.cones.program import ZERO, Entries, Program
from cvxreg.cones.scaling import natural_sizes
from cvxreg.data.design import Design
from cvxreg.solve.engines.interior import mehrotra, vertex
from cvxreg.solve.engines.interior.pieces import Kinks, Subproblem, design_of
from cvxreg.support.arrays import Array, Matrix, max_by, sum_by
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import EXACT_VERTEX, SOLVE_ROUNDING, TINY

SMALL_MATRIX = 250_000
CAPS = (1e3, 1e7)


class Result(NamedTuple):
    """The variables, the slope of each row and the KKT residual."""

    x: Array
    slopes: Array
    error: float


class Joined:
    """The variables are z followed by the regularizer's own, and the loss's kinks come first.

    `steepest` is the greatest slope of each row of the program: finite for an absolute value, else infinite.
    """

    def __init__(self, loss: Subproblem, program: Program, steepest: Array, limits: Array, spread: float) -> None:
        shared, size = program.shared, len(loss.scale)
        self.program, self.first, self.scale = program, len(loss.kinks.knot), loss.scale
        self.loose = self.first - int(np.isinf(loss.kinks.above).sum())
        if program.n > shared:
            own = natural_sizes(program, spread / loss.scale[:shared], limits[limits >= 0]).size[shared:]
            self.scale = np.concatenate([loss.scale, spread / own])
        total, scale = len(self.scale), self.scale
        self.place = place = np.concatenate([np.arange(shared), np.arange(size, total)])
        A = Entries(program.A.row, place[program.A.col], program.A.val / scale[place][program.A.col])
        norms = max_by(A.row, np.abs(A.val), program.m)
        self.norms = norms = np.where(norms > 0, norms, np.abs(program.b) + (program.b == 0))
        above = steepest * norms
        kinks = Kinks(
            _assemble(loss.kinks.A, scale, A._replace(val=A.val / norms[A.row]), program.m),
            np.concatenate([loss.kinks.knot, program.b / norms]),
            np.concatenate([loss.kinks.below, np.where(program.cones.kind == ZERO, -above, 0.0)]),
            np.concatenate([loss.kinks.above, above]),
        )
        linear, quadratic, P = sum_by(place, program.q, total), None, program.P
        linear[:size] += loss.linear
        require_memory(48.0 * total**2, "The interior point method")
        if loss.quadratic is not None or len(P.val):
            P = Entries(place[P.row], place[P.col], P.val / (scale[place][P.row] * scale[place][P.col]))
            quadratic = _dense(P, total, total)
            if loss.quadratic is not None:
                quadratic[:size, :size] += loss.quadratic / (loss.scale * loss.scale[:, None])
        self.pieces = Subproblem(kinks, linear / scale, quadratic, np.ones(total), loss.slope, loss.move)
        self.hard = np.isinf(steepest)

    @cached_property
    def sizes(self) -> Design:
        """The absolute values of the rows."""
        return design_of(abs(self.pieces.kinks.A))

    def _start(self, guess: Array) -> Array:
        return np.concatenate([guess, np.zeros(len(self.scale) - len(guess))]) * self.scale

    def approach(self, guess: Array) -> Array:
        """A rough minimiser."""
        z = self._start(guess)
        if not len(self.pieces.kinks.knot):
            return mehrotra.newton_step(self.pieces, z) / self.scale
        with np.errstate(all="ignore"):
            for each in mehrotra.guesses(self.pieces, z, self.loose, CAPS[0]):
                z = each.z
                if each.progress < 1e-2:
                    break
        return z / self.scale

    def minimize(self, guess: Array) -> Result:
        """The best result, in the original units."""
        pieces, start, best = self.pieces, self._start(guess), Result(guess, np.zeros(0), np.inf)
        capped = (pieces.kinks.above[self.loose :] > CAPS[0] * pieces.slope).any()
        with np.errstate(all="ignore"):  # iterates that diverge fail the check
            for z, slopes in (
                each for cap in CAPS[: 1 + capped] for each in vertex.candidates(pieces, start, self.loose, cap)
            ):
                best = min(best, self._checked(z, slopes), key=attrgetter("error"))
                if best.error <= EXACT_VERTEX:
                    break
        if best.error < np.inf:
            best.slopes[self.first :] /= self.norms
        return best

    def _checked(self, z: Array, slopes: Array) -> Result:
        pieces, sizes = self.pieces, self.sizes
        z = vertex.without_rounding(pieces, z)
        if not (error := vertex.kkt_residual(pieces, sizes, z, slopes)) < 1e-6:
            return Result(z, slopes, np.inf)
        if not self.program.m:
            return Result(z / self.scale, slopes, error)
        x = self._snapped(z, vertex.residuals(pieces, sizes, z) == 0)
        return Result(x, slopes, max(vertex.kkt_residual(pieces, sizes, x * self.scale, slopes), self._violation(x)))

    def _snapped(self, z: Array, active: Array) -> Array:
        """The variables in their own units, with the zeros, ties and bounds of the active rows made exact."""
        x, active = z / self.scale, active[self.first :]
        if active.any():
            noise = 1e3 * SOLVE_ROUNDING * vertex.magnitude(self.pieces, z) / self.scale[: self.program.shared]
            x[self.place] = snap(self.program, x[self.place], active, noise)
        return x

    def _violation(self, x: Array) -> float:
        """The worst violation of a constraint relative to its own terms, which rounding in larger ones can hide."""
        program, x = self.program, x[self.place]
        if not self.hard.any():
            return 0.0
        A, slack = program.A, program.slack(x)
        direct = np.bincount(A.row[A.col >= program.shared], minlength=program.m) == 0
        extent = np.abs(program.b) + sum_by(A.row, np.abs(A.val * x[A.col]), program.m)
        over = np.where(program.cones.kind == ZERO, np.abs(slack), -slack) / (extent + TINY)
        return float(over[self.hard & (direct | (program.b != 0))].max(initial=0.0))


def _dense(entries: Entries, rows: int, columns: int) -> Array:
    return sum_by(entries.row * columns + entries.col, entries.val, rows * columns).reshape(rows, columns)


def _assemble(top: Matrix, scale: Array, bottom: Entries, count: int) -> Matrix:
    """[top / scale, 0; bottom], which is dense unless that would hold many times more numbers."""
    first, size = top.shape
    shape = (first + count, len(scale))
    if shape[0] * shape[1] > max(10 * (top.size + len(bottom.val)), SMALL_MATRIX):
        upper = Entries.of(top)
        parts = [upper._replace(val=upper.val / scale[upper.col]), bottom._replace(row=bottom.row + first)]
        return sp.csr_array(Entries.join(parts).csc(*shape))
    require_memory(48.0 * shape[0] * shape[1], "The interior point method")
    matrix = _dense(bottom._replace(row=bottom.row + first), *shape)
    np.divide(top.toarray() if sp.issparse(top) else top, scale[:size], out=matrix[:first, :size])
    return matrix
