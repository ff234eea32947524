"""Mehrotra's predictor-corrector method on a `Chain`.

Each ramp has a dual between its limits. `room` holds its distances from the upper and the lower one, and `parts` how
far the point lies past the top and the foot. At the optimum their products are 0. An infinite limit has no part.
"""

from collections.abc import Iterator

import numpy as np

from cvxreg.solve.engines.interior.mehrotra import SIDES, step_lengths
from cvxreg.solve.engines.signal.chain import Chain, Standing
from cvxreg.support.arrays import Array

MOST_STEPS = 150
TO_BOUNDARY = 0.99
EXHAUSTED = 1e-22
SETTLED = 1e-12
"""From this gap for each limit on, a ramp that has taken no side may never take one, as on a signal without noise."""


def _start(chain: Chain) -> tuple[Array, Array, Array]:
    """Duals in the middle, their rooms and their parts, for the signal 0."""
    n, order = chain.spacings.shape
    usual = np.where(chain.place < n, 1.0, float(n) ** (order - 0.5) / 10**order + 1)
    low = np.where(np.isinf(chain.low), chain.high - 2 * usual, chain.low)
    high = np.where(np.isinf(chain.high), chain.low + 2 * usual, chain.high)
    room = np.tile((high - low) / 2, (2, 1))
    parts = (1 / room + np.maximum(SIDES * chain.knot, 0)) * np.isfinite([chain.high, chain.low])
    return (low + high) / 2, room, parts


def guesses(chain: Chain) -> Iterator[Standing]:
    """The faces that the iterates point to, once they are near the optimum."""
    duals, room, parts = _start(chain)
    point, limited, place, tried = np.zeros(len(chain.slope)), parts > 0, chain.place, 1e-4
    count, residual, moving = np.count_nonzero(limited), -chain.knot - chain.run * duals, SIDES * limited
    curved = not chain.is_linear
    for _ in range(MOST_STEPS):
        gap, ratios = float(np.vdot(room, parts)), parts / room
        weights = 1 / (chain.run + ratios[0] + ratios[1])
        if not gap > EXHAUSTED * count:
            return
        squares, force = chain.factorize(weights), -chain.on_signal(chain.derivatives(point, duals))
        step = chain.solve(squares, force - chain.total(weights * residual))[0]
        change = weights * (step[place] + residual)
        shrink = moving * change / room
        fall = (-1 - shrink) * limited
        # In this step the relative changes of room and part add to -1, and show which one tends to 0 (Tapia).
        closing = shrink < -0.6
        doubt = np.count_nonzero(np.abs(shrink + 0.5) < 0.4)
        if gap < tried * count and (doubt <= 10 + np.count_nonzero(closing) // 100 or gap < SETTLED * count):
            tried = gap / count / 100
            yield Standing(1.0 * closing[0] - closing[1], point + step, duals + change, weights / weights.max())
            squares = chain.factorize(weights)
        dual, primal = step_lengths(shrink, fall, curved, 1.0)
        left, length = np.vdot(room * (1 + dual * shrink), parts * (1 + primal * fall)) / gap, min(dual, primal)
        aim = limited * (max(left, 0.0) ** 3 * gap / count) / room - parts * shrink * fall * (
            1.0 if length > 0.1 else length
        )
        target = residual - aim[0] + aim[1]
        step = chain.solve(squares, force - chain.total(weights * target))[0]
        change = weights * (step[place] + target)
        shrink = moving * change / room
        fall = np.where(limited, aim / parts - 1 - shrink, 0.0)
        dual, primal = step_lengths(shrink, fall, curved, TO_BOUNDARY)
        point, duals = point + primal * step, duals + dual * change
        residual = residual + primal * (step[place] - chain.run * change)
        room, parts = room * (1 + dual * shrink), parts * (1 + primal * fall)
