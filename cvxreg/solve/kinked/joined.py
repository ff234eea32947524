"""The loss's pieces and a regularizer's linear rows as one set of pieces, in units where every entry is near 1."""

import numpy as np
import scipy.sparse as sp

from cvxreg.arrays import TINY, Array, Matrix, max_by, sum_by
from cvxreg.cones.kinks import snap
from cvxreg.cones.program import ZERO, Entries, Program
from cvxreg.cones.scaling import natural_sizes
from cvxreg.memory import require_memory
from cvxreg.solve.kinked import interior, vertex
from cvxreg.solve.kinked.pieces import Kinked, Pieces, design_of

EXACT = 1e-12
SMALL_MATRIX = 250_000
CAPS = (1e3, 1e7)
MOST_FINISHES = 6


class Joined:
    """The variables are z followed by the regularizer's own, and the loss's kinks come first.

    `steepest` is the greatest slope of each row of the program: finite for an absolute value, else infinite.
    """

    def __init__(self, loss: Pieces, program: Program, steepest: Array, limits: Array, spread: float) -> None:
        shared, size = program.shared, len(loss.scale)
        self.program, self.first, self.scale = program, len(loss.kinks.knot), loss.scale
        self.loose = self.first - int(np.isinf(loss.kinks.above).sum())
        if program.n > shared:
            own = natural_sizes(program, spread / loss.scale[:shared], limits[limits >= 0]).size[shared:]
            self.scale = np.concatenate([loss.scale, spread / own])
        total, scale = len(self.scale), self.scale
        require_memory(48.0 * total**2, "The interior point method")
        self.place = place = np.concatenate([np.arange(shared), np.arange(size, total)])
        A = Entries(program.A.row, place[program.A.col], program.A.val / scale[place][program.A.col])
        norms = max_by(A.row, np.abs(A.val), program.m)
        self.norms = norms = np.where(norms > 0, norms, np.abs(program.b) + (program.b == 0))
        above = steepest * norms
        kinks = Kinked(
            _assemble(loss.kinks.A, scale, A._replace(val=A.val / norms[A.row]), program.m),
            np.concatenate([loss.kinks.knot, program.b / norms]),
            np.concatenate([loss.kinks.below, np.where(program.cones.kind == ZERO, -above, 0.0)]),
            np.concatenate([loss.kinks.above, above]),
        )
        linear, quadratic, P = sum_by(place, program.q, total), None, program.P
        linear[:size] += loss.linear
        if loss.quadratic is not None or len(P.val):
            quadratic = sum_by(place[P.row] * total + place[P.col], P.val, total**2).reshape(total, total)
            quadratic[:size, :size] += 0.0 if loss.quadratic is None else loss.quadratic
            quadratic /= scale * scale[:, None]
        self.pieces = Pieces(kinks, linear / scale, quadratic, np.ones(total), loss.slope, loss.move)
        self.hard = np.isinf(steepest)

    def _start(self, guess: Array) -> Array:
        return np.concatenate([guess, np.zeros(len(self.scale) - len(guess))]) * self.scale

    def approach(self, guess: Array) -> Array:
        """A rough minimiser."""
        z = self._start(guess)
        if not len(self.pieces.kinks.knot):
            return interior.newton_step(self.pieces, z) / self.scale
        with np.errstate(all="ignore"):
            for each in interior.guesses(self.pieces, z, self.loose, CAPS[0]):
                z = each.z
                if each.progress < 1e-2:
                    break
        return z / self.scale

    def minimize(self, guess: Array) -> tuple[Array, Array, float]:
        """The variables, the slopes of all rows and the optimality residual, in the original units."""
        pieces, best = self.pieces, (guess, np.zeros(0), np.inf)
        sizes = design_of(abs(pieces.kinks.A))
        capped = (pieces.kinks.above[self.loose :] > CAPS[0] * pieces.slope).any()
        for cap in CAPS[: 1 + capped]:
            tries = 0
            with np.errstate(all="ignore"):  # iterates that diverge fail the check
                for each in interior.guesses(pieces, self._start(guess), self.loose, cap):
                    if not ((each.doubt < 0.2 and each.progress < 1e-3) or each.progress < 1e-9):
                        continue
                    z, slopes = vertex.finish(pieces, each)
                    if (error := vertex.error(pieces, sizes, z, slopes)) < min(best[2], 1e-6):
                        x = self._snapped(z, vertex.residuals(pieces, sizes, z) == 0)
                        error = max(vertex.error(pieces, sizes, x * self.scale, slopes), self._violation(x))
                        slopes[self.first :] /= self.norms
                        best = min(best, (x, slopes, error), key=lambda found: found[2])
                    tries += each.progress < 1e-9
                    if best[2] <= EXACT or tries == MOST_FINISHES:
                        break
            if best[2] <= 1e3 * EXACT:
                break
        return best

    def _snapped(self, z: Array, active: Array) -> Array:
        """The variables in their own units, with the zeros, ties and bounds of the active rows made exact."""
        x, active = z / self.scale, active[self.first :]
        if active.any():
            noise = 1e3 * vertex.ROUNDING * max(np.abs(z).max(), self.pieces.move) / self.scale[: self.program.shared]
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


def _assemble(top: Matrix, scale: Array, bottom: Entries, count: int) -> Matrix:
    """[top / scale, 0; bottom], which is dense unless that would hold many times more numbers."""
    first, size = top.shape
    shape = (first + count, len(scale))
    if shape[0] * shape[1] > max(10 * (top.size + len(bottom.val)), SMALL_MATRIX):
        upper = Entries.of(top)
        parts = [upper._replace(val=upper.val / scale[upper.col]), bottom._replace(row=bottom.row + first)]
        return sp.csr_array(Entries.join(parts).csc(*shape))
    require_memory(48.0 * shape[0] * shape[1], "The interior point method")
    matrix = np.zeros(shape)
    np.divide(top.toarray() if sp.issparse(top) else top, scale[:size], out=matrix[:first, :size])
    np.add.at(matrix, (first + bottom.row, bottom.col), bottom.val)
    return matrix
