"""Solve on the rows near the fit, hold every other row to one side of its kink, and check those sides afterwards.

This is the preprocessing of Portnoy and Koenker (1997). Holding a row to a side replaces its loss by a tangent,
which lies below it. So a solution that leaves all those rows on their sides is optimal for the whole problem.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.rows import Block
from cvxreg.solve.engines.interior.engine import Cone
from cvxreg.solve.engines.interior.pieces import Kinks, Subproblem
from cvxreg.solve.outer.screening.band import Band, Screened, Ties, join_screened, tied_kinks
from cvxreg.solve.outer.screening.pilot import Summary, smooth
from cvxreg.solve.outer.screening.rows import KnotRows
from cvxreg.solve.outer.screening.unknowns import Unknowns
from cvxreg.solve.records import Candidate, Points
from cvxreg.support.arrays import Array
from cvxreg.support.memory import ALWAYS_FITS, require_memory

MOST_ROUNDS = 12
BYTES_PER_ENTRY = 32.0


def rows_to_keep(columns: int) -> int:
    """How many rows the exact problem should have for each output."""
    return 12 * columns + 100


class Outcome(NamedTuple):
    """The exact solution on some rows."""

    z: Array
    candidate: Candidate
    loss: float
    slopes: Callable[[], Array]
    """Gives the derivative that each kink takes, for rows in memory."""
    cut_slopes: Array


@dataclass(frozen=True)
class Screen:
    """One point's problem, on whichever rows it is given."""

    unknowns: Unknowns
    engine: Cone
    point: Points
    cuts: Kinks
    """Constraints that involve the intercepts."""
    spread: float

    def exact(self, rows: KnotRows, linear: Array, z: Array) -> Outcome:
        """With every kink that is left."""
        kinks, alive = rows.kinks(self.unknowns)
        count, steps = len(kinks.knot), kinks.above - kinks.below
        if not count:
            raise Unsolved("No rows lie near the fit")
        distances = np.sort(np.abs(kinks.A @ z - kinks.knot))
        move = max(distances[count // 2], 1e-3 * distances[9 * count // 10], 1e-7 * self.spread)
        slopes = np.where(alive, 0.0, rows.below)
        if slopes.any():  # rows on which the loss is a straight line
            linear = linear + self.unknowns.backward(rows.X, slopes)
        slope = float(steps.sum()) / len(alive) / 2
        pieces = Subproblem(Kinks.join([kinks, self.cuts]), linear, None, self.unknowns.scale, slope, move)
        solution = self.engine.minimize(pieces, self.point, z, self.spread)
        slopes[alive] = solution.slopes[:count]
        loss = rows.value(rows.residuals(self.unknowns, solution.z))
        return Outcome(solution.z, solution.candidate, loss, lambda: slopes, solution.slopes[count:])

    def _step(self, linear: Array, hessian: Array, z: Array, move: float) -> Array:
        slope = float((hessian.diagonal() / self.unknowns.scale**2).max()) * move
        pieces = Subproblem(self.cuts, linear, hessian, self.unknowns.scale, slope, move)
        return self.engine.approach(pieces, self.point, z, self.spread)

    def narrow(self, summary: Summary, rows: KnotRows, linear: Array, z: Array) -> Outcome:
        """For rows in memory: on a narrow band around a close pilot."""
        target, count = rows_to_keep(len(summary.gram)), int((rows.above > rows.below).sum()) // len(rows.knot)
        if count < 2 * target:
            return self.exact(rows, linear, z)
        z, width = smooth(rows, linear, self.unknowns, summary.gram, z, target, self._step)
        if width is None:
            return self.exact(rows, linear, z)
        return self._settle(rows, count, linear, Band(self.unknowns, z, width, np.asarray), self.exact)

    def wide(self, summary: Summary, drawn: KnotRows, z: Array) -> Outcome:
        """For any number of rows: on a wide band around the fit to a sample. Two passes are usually enough."""
        nothing, share = np.zeros(len(z)), min(4 * np.sqrt(len(summary.gram) / drawn.X.n), 1.0)
        outcome = self.narrow(summary, drawn, nothing, z)
        z, ties = outcome.z, None
        residuals = drawn.residuals(self.unknowns, z)
        tied = tied_kinks(self.unknowns, z, drawn, residuals)
        if tied.sum() > 3 * len(z) + 0.1 * share * tied.size:
            ties = Ties.of(self.unknowns, summary.gram, drawn, tied, outcome.slopes(), share / tied.mean())
        distances = np.abs(residuals) / _standard_error(drawn.leverage)
        widths = [
            np.quantile(each[~own], share) if not own.all() else self.spread
            for each, own in zip(distances, tied, strict=True)
        ]
        band = Band(self.unknowns, z, np.array(widths)[:, None], _standard_error, ties)
        return self._settle(summary.rows, summary.count, nothing, band, partial(self.narrow, summary))

    def _settle(
        self, rows: Any, count: int, linear: Array, band: Band, solve: Callable[[KnotRows, Array, Array], Outcome]
    ) -> Outcome:
        """Solve on the band of some `Rows`. A few rows on the wrong side join it, and many make it wider."""
        z = band.centre
        for attempt in range(MOST_ROUNDS):
            if attempt and not isinstance(rows, Block) and BYTES_PER_ENTRY * count * len(z) > ALWAYS_FITS:
                require_memory(BYTES_PER_ENTRY * rows.total(band.count)[0], "Collecting the rows on or near the fit")
            screened: Screened = rows.reduce(band.select, join_screened)
            kept = int((screened.rows.above > screened.rows.below).sum()) // len(band.width)
            try:
                outcome = solve(screened.rows, linear + screened.linear, z)
                wrong, loss = rows.total(partial(band.check, outcome.z))
            except Unsolved:
                if kept >= count or attempt >= 3:
                    raise
                wrong = np.inf
            if not wrong:
                return outcome._replace(loss=loss, slopes=partial(_all_slopes, rows, band, outcome))
            if wrong <= kept:
                band, z = replace(band, later=(*band.later, outcome.z)), outcome.z
            if wrong > kept or attempt >= 2:
                everything = kept > count / 4 or attempt == MOST_ROUNDS - 2 or (attempt == 2 and wrong == np.inf)
                band = band.widened(np.inf if everything else 3.0)
        raise Unsolved("The screened rows did not settle")


def _standard_error(leverage: Array) -> Array:
    """How much less sure than usual a sample's fit is at each row. A low leverage may be chance, so it is ignored."""
    return np.sqrt(np.maximum(leverage, 1.0))


def _all_slopes(rows: KnotRows, band: Band, outcome: Outcome) -> Array:
    near, slopes = band.fixed_slopes(rows)
    slopes[:, near.any(0)] += outcome.slopes()
    return slopes
