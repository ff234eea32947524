"""Trend filtering of any order: an interior-point method finds the face, on which the solution is then exact."""

from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.form import BUDGETS
from cvxreg.forms.stencil import stencil_of
from cvxreg.solve.engines.signal.base import Denoised, SignalEngine
from cvxreg.solve.engines.signal.chain import Chain, Standing
from cvxreg.solve.engines.signal.path_following import guesses
from cvxreg.solve.engines.signal.ramps import Ramps
from cvxreg.solve.problem import Problem
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SOLVE_ROUNDING

TILT = 1e-5


class Trend(SignalEngine):
    """Takes one table of divided differences. It first tries the last solution's face, or the one without knots."""

    name = "trend filter"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        stencil = stencil_of(self.form.others[0].map)
        assert stencil is not None
        self.stencil, self.mismatch = stencil, stencil.mismatch
        self.last: Standing | None = None

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        others = problem.regularizer.form.others
        return super().refusal(problem) or (
            None if len(others) == 1 and stencil_of(others[0].map) else "differences of one order along a chain"
        )

    def _chain(self, points: Ramps, strengths: Array) -> Chain:
        stencil, (table,) = self.stencil, self.tables(strengths)
        rows = Ramps.of(table.at(stencil.gains, 0.0), len(stencil.gains)).placed(stencil.starts, self.form.width)
        return Chain.of(stencil.spacings, Ramps(*(part[..., stencil.chain] for part in points)), rows)

    @np.errstate(all="ignore")
    def denoise(self, points: Ramps, strengths: Array) -> Denoised:
        chain, stencil, size = self._chain(points, strengths), self.stencil, self.form.width
        start = self.last if self.last is not None and len(self.last.sides) == len(chain.knot) else chain.at_knots()
        found = chain.settle(start) if chain.is_curved or not len(chain.knot) else None
        if (found := found or _optimum(chain)) is None:
            raise Unsolved("The trend filter found no optimal face")
        self.last, step = found
        if chain.is_linear and np.count_nonzero(self.last.sides == 0) < size:
            self.last = _vertex(chain, self.last)
        x, rows = np.empty(size), size + stencil.starts
        x[stencil.chain] = self.last.point[:size]
        duals = chain.derivatives(self.last.point, self.last.duals)[rows]
        return Denoised(x, self.last.point[rows] * stencil.gains, duals / stencil.gains, step)

    @np.errstate(all="ignore")
    def threshold(self, points: Ramps) -> float:
        """The duals of the polynomial fit, over their limits."""
        chain = self._chain(points, np.ones(BUDGETS))
        (point, duals, _), n = chain.on_face(chain.at_knots()), self.form.width
        if np.abs(chain.derivatives(point, duals)[:n]).max() <= SOLVE_ROUNDING * np.abs(chain.slope).max():
            return 0.0  # the signal is such a polynomial
        return float(np.maximum(duals / chain.high, duals / chain.low).max())


def _optimum(chain: Chain) -> tuple[Standing, float] | None:
    """Where the knots are dense, rounding hides the last of them from the iterates, so later ones get more patience."""
    return next(filter(None, (chain.settle(guess, 2 * 3**count) for count, guess in enumerate(guesses(chain)))), None)


def _vertex(chain: Chain, inside: Standing) -> Standing:
    """A slight random tilt leaves one vertex of the optimal face best. The same duals prove it optimal."""
    n = len(chain.spacings)
    tilt = TILT * np.random.default_rng(0).uniform(-1, 1, n) * chain.total(np.minimum(chain.high - chain.low, 1.0))[:n]
    found = _optimum(replace(chain, slope=chain.slope + np.append(tilt, np.zeros(n))))
    if found is None or ((found[0].sides != 0) & (found[0].sides != inside.sides)).any():
        return inside
    return found[0]._replace(duals=inside.duals)
