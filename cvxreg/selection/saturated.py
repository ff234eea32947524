"""The saturated model, which gives every row the prediction that suits it best. A deviance is measured from it."""

import numpy as np

from cvxreg.parts.losses import Loss
from cvxreg.support.arrays import Array

MOST_STEPS = 150
"""Enough for the step to double up to a prediction of 1e15, and then to shrink to its rounding."""
SETTLED = 1e-12
"""A row is done once a step to either side changes its loss by less than this share of the loss's size."""


def saturated_loss(loss: Loss, y: Array) -> Array:
    """The least loss that each row can have. It is 0 for a row whose loss has no least value."""
    if loss.saturated is not None:
        return loss.saturated(y)
    if loss.outputs(y):
        return np.zeros(len(y))
    with np.errstate(all="ignore"):
        return _search(loss, y)


def _search(loss: Loss, y: Array) -> Array:
    """A compass search on all rows at once, whose step doubles after a gain. It needs no derivatives."""
    rows, known = np.arange(len(y)), loss.on(y, compare=False)

    def values(*points: Array) -> Array:
        found = np.array([known.values(point) for point in points])
        return np.where(np.isnan(found), np.inf, found)

    starts = np.array([y, np.zeros(len(y)), np.ones(len(y))])
    found = values(*starts)
    if not found[0].any() and (found >= 0).all():
        return found[0]  # a loss of the error, which is 0 for a perfect prediction
    at, least, step = starts[found.argmin(0), rows], found.min(0), np.ones(len(y))
    size = np.abs(np.where(np.isfinite(found), found, 0.0))[1:].max(0)
    for _ in range(MOST_STEPS):
        found = values(at, at - step, at + step)
        moving = found.max(0) - found.min(0) > SETTLED * np.maximum(size, np.abs(least))
        if not moving.any():
            break
        best, least = found.argmin(0), found.min(0)
        at = at + step * np.array([0, -1, 1])[best]
        step *= np.where(moving, np.where(best > 0, 2.0, 0.25), 1.0)
    return np.where(np.isfinite(least) & (step < 2.0 ** (MOST_STEPS // 2)), least, 0.0)
