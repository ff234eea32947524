"""Mehrotra's predictor-corrector method for kinks plus a quadratic, on the normal equations.

For check loss alone this is the Frisch-Newton method of Portnoy and Koenker (1997). Each kink has a slope u between
its two limits. `room` holds the distances from u to those, and `parts` the positive and negative parts of the
residual; at the optimum their products are 0.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxreg.data.design import Dense
from cvxreg.solve.engines.interior.equations import Equations, cholesky_solver, whitening
from cvxreg.solve.engines.interior.pieces import Subproblem, design_of
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import TINY

MOST_STEPS, USUAL_STEPS = 200, 15
TALL = 50
TO_BOUNDARY = 0.9995
SIDES = np.array([[-1.0], [1.0]])
STIFFEST = 1e6
"""An equality's weight is held to this multiple of all others, whose digits it would otherwise swamp."""


class Guess(NamedTuple):
    """Where a full Newton step aims."""

    z: Array
    slopes: Array
    active: Array
    """The kinks whose residual is on its way to 0."""
    doubt: float
    """From 0, if every kink has clearly taken a side, to 1/2."""
    progress: float
    """The duality gap relative to what is at stake."""


def guesses(pieces: Subproblem, z: Array, loose: int, cap: float) -> Iterator[Guess]:
    """The iterates from `z`, for pieces of unit scale. Kinks from `loose` on may have huge or infinite slopes.

    Those are cut to `cap` times what the rest can push with, which leaves the solution unchanged if it is enough.
    """
    A, knot, below, above = pieces.kinks
    push = pieces.slope + np.abs(pieces.linear).max()
    limit = push * np.where((below[loose:] == 0) | (above[loose:] == 0), 1e5 * cap, cap)
    below = np.concatenate([below[:loose], np.maximum(below[loose:], -limit)])
    above = np.concatenate([above[:loose], np.minimum(above[loose:], limit)])
    light = np.concatenate([np.ones(loose, bool), np.minimum(-below[loose:], above[loose:]) < limit])
    heavy, lowest = np.flatnonzero(~light), np.inf
    X, Q, residual = design_of(A), pieces.quadratic, A @ z - knot
    slopes, room, parts, shares = _start(pieces, residual, below, above, loose, push)
    pull = pieces.linear if Q is None else pieces.linear + Q @ z
    basis = whitening(X, Q)
    if basis is not None:
        X, pull, Q = Dense(A @ basis), pull @ basis, None if Q is None else basis.T @ Q @ basis
    first, unit = np.vdot(room, parts), pieces.slope * pieces.move
    equations = Equations(X, Q, loose)
    for count in range(MOST_STEPS):
        gap, ratios = float(np.vdot(room, parts)), parts / room
        weights = 1 / (ratios[0] + ratios[1])
        if len(heavy) and (others := weights.sum(where=light) + (0 if Q is None else Q.diagonal().max())):
            weights[heavy] = np.minimum(weights[heavy], STIFFEST * others)
        if not 1e-20 * unit < gap < 1e12 * first or (direction := equations.factor(weights)) is None:
            return
        force = -pull - equations.across @ slopes
        step, _, change = direction(force, residual)
        shrink = SIDES * change / room
        # In this step the relative changes of room and part add to -1, and show which one tends to 0 (Tapia).
        least = np.minimum(shrink[0], shrink[1])
        doubt = 0.5 - np.abs(least + 0.5).min()
        yield Guess(z + (step if basis is None else basis @ step), slopes + change, least > -0.5, doubt, gap / unit)

        fall = -1 - shrink
        dual, primal = step_lengths(shrink, fall, Q is not None, 1.0)
        left = np.vdot(room * (1 + dual * shrink), parts * (1 + primal * fall))
        cycling, lowest = Q is not None and gap > 0.9 * lowest, min(gap, lowest)
        aim = shares * ((0.3 if cycling else (left / gap) ** 3) * gap / room.size) / room
        if not cycling:  # the second-order term misleads where only a sliver of the step was possible
            aim -= parts * shrink * fall * (1.0 if min(dual, primal) > 0.1 else min(dual, primal))
        step, moved, change = direction(force, residual - aim[0] + aim[1])
        shrink = SIDES * change / room
        fall = aim / parts - 1 - shrink
        wary = cycling or (count > USUAL_STEPS and left > 0.2 * gap)
        dual, primal = step_lengths(shrink, fall, Q is not None, 0.9 if wary else TO_BOUNDARY)
        slopes, residual = slopes + dual * change, residual + primal * moved
        room, parts = room * (1 + dual * shrink), parts * (1 + primal * fall)
        z = z + primal * (step if basis is None else basis @ step)
        pull = pull if Q is None else pull + primal * (Q @ step)


def newton_step(pieces: Subproblem, z: Array) -> Array:
    """The minimiser of pieces that have a quadratic and no kinks."""
    assert pieces.quadratic is not None
    solve = cholesky_solver(pieces.quadratic.copy())
    return z if solve is None else z - solve(pieces.linear + pieces.quadratic @ z)


def step_lengths(shrink: Array, fall: Array, equal: bool, share: float) -> tuple[float, float]:
    """The dual and primal step lengths, given relative changes. With a quadratic they must be equal."""
    dual, primal = (share / max(share, -float(each.min())) for each in (shrink, fall))
    return (min(dual, primal),) * 2 if equal else (dual, primal)


def _start(
    pieces: Subproblem, residual: Array, below: Array, above: Array, loose: int, push: float
) -> tuple[Array, Array, Array, Array]:
    """Slopes of moderate size, their rooms and parts, and each kink's share of the gap, which follows its weight."""
    low, high = below.copy(), above.copy()
    low[loose:], high[loose:] = below[loose:].clip(-push), above[loose:].clip(None, push)
    width, shares = high - low, np.ones(len(residual))
    shares[:loose] = width[:loose] * (loose / (width[:loose].sum() + TINY))
    # The regularizer's value at the start only matters if that is a very poor one.
    cost = np.maximum(low * residual, high * residual)[loose:].sum()
    gap = max(pieces.slope * pieces.move, width[:loose] @ np.abs(residual[:loose]) / 2, cost / 100)
    product = shares * (gap / len(residual))
    if loose > TALL * len(pieces.linear) and not pieces.linear.any():
        # Many unscreened rows would take long to balance from the central path, and slopes of 0 do so at once.
        slopes = np.where(low * high == 0, (low + high) / 2, np.clip(0, low + width / 1000, high - width / 1000))
        room = np.array([above - slopes, slopes - below])
        parts = product / room
        parts[:, :loose] = (np.maximum(-SIDES * residual, 0) + 2 * product / width)[:, :loose]
        return slopes, room, parts, shares
    far = np.abs(residual) * width / product
    near = 2 * width / (2 + far + np.hypot(2, far))
    room = np.where(residual > 0, [near, width - near], [width - near, near]) + [above - high, low - below]
    return np.where(residual > 0, high - near, low + near), room, product / room, shares
