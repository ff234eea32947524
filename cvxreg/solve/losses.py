"""Read the loss on the rows, and find the constant prediction to start from."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import Moments, measure
from cvxreg.data.rows import Block, Rows
from cvxreg.errors import InputError
from cvxreg.forms.loss import OTHER, PIECEWISE_LINEAR, SMOOTH, Curves, RowLoss, Unread, offset_like
from cvxreg.parts.losses import Loss, SquaredLoss
from cvxreg.solve.objective import LossRows
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SAME


def sample_loss(loss: Loss, data: Dataset, rows: Rows, reads: bool) -> RowLoss:
    """The loss on the rows in memory, or on a sample of streamed ones."""
    if isinstance(rows, Block):
        return loss.on_weighted(rows.y, rows.weight_or_ones) if loss.compares_rows else loss.on(rows.y, reads=reads)
    whole, half = loss.on(data.sample, reads=reads), len(data.sample) // 2
    if not loss.is_built_in and half:
        at = np.zeros(whole.shape) + (data.sample.mean() or 1.0)
        with np.errstate(all="ignore"):
            if not np.allclose(
                loss.on(data.sample[:half], reads=reads).values(at[:half]), whole.values(at)[:half], SAME, 0, True
            ):
                raise InputError(
                    f"{loss!r} is not a sum over separate rows, so it cannot be read block by block. Load X first, or "
                    "if it uses a number such as y.mean(), compute that beforehand."
                )
    return whole


def as_compared(loss: Any, rows: Rows) -> tuple[Block, Moments]:
    """Each row of X less one of those that it is compared with, and their moments.

    The loss is the same, and whatever it cannot see, such as a column that is constant in each stratum, is now 0.
    """
    block = rows.collect("")
    X = block.X.rows(loss.references())
    block = replace(block, X=type(X)(block.X.matrix - X.matrix))
    return block, measure(block, gram=False)


def as_squares(loss: Loss, rows: RowLoss, y: Array) -> Loss | None:
    """The multiple of `SquaredLoss` that these rows' loss is, if it is one."""
    if not isinstance(rows, Curves) or rows.smooth or rows.table.terms.shape != (3, 1, 1) or rows.table.is_bounded:
        return None
    constant, slope, curvature = rows.table.terms.ravel()
    if constant or slope or not curvature or rows.shape != y.shape or (rows.offset != -y.ravel()).any() or loss.outer:
        return None
    return SquaredLoss(reduction=loss.reduction, factor=loss.factor * float(curvature))


@np.errstate(all="ignore")
def null_prediction(loss: Loss, rows: RowLoss, mean: Array, size: float, intercept: bool) -> tuple[Array, float]:
    """A rough constant prediction, and the typical size of a change in it. y has this mean and size."""
    if loss.compares_rows:
        return np.zeros(1), 1.0
    centres = rows.centres if isinstance(rows, Curves) else np.zeros(1)
    spread = float(centres.std() if intercept else np.sqrt(np.mean(centres**2)))
    if rows.is_whole and not loss.has_link:
        return np.array([mean.mean()]), size
    if loss.link is not None:
        level = np.nan_to_num(loss.link(mean), posinf=0.0, neginf=0.0)
        level, spread = level - level.mean() * loss.shift_invariant, 1.0
    elif isinstance(rows, Curves) and not rows.smooth:
        level = np.array([centres.mean()])
    else:
        # The loss's link is not known, so the usual ones are tried. The first, the identity, has y's units.
        levels = np.array([mean.mean(), centres.mean(), 0.0, np.log(mean.mean()), logit(mean.mean())])
        values = np.array(
            [rows.values(np.full(rows.shape, each)).sum() if np.isfinite(each) else np.inf for each in levels]
        )
        best = int(np.where(np.isfinite(values), values, np.inf).argmin())
        level, spread = (
            levels[best : best + 1],
            size if best == 0 and (mean.any() or size != 1) else spread if best == 1 else 1.0,
        )
    if isinstance(rows, Unread) and rows.derivatives is not None:
        wobble = np.random.default_rng(0).uniform(-1, 1, rows.shape)
        if not rows.derivatives_match(level + (spread or 1.0) * wobble, 1e-4 * (spread or 1.0)):
            raise InputError(f"The derivatives of {loss!r} do not match its expression. Correct them or omit them.")
    return level, spread or 1.0


def median_residuals(block: Block, coefs: Array) -> Array:
    """The intercepts that such a loss leaves open, as rank regression chooses them."""
    residuals = np.array([block.y - block.linear_predictor(coef, 0.0) for coef in coefs])
    return (
        np.median(residuals, 1)
        if block.weight is None
        else np.quantile(residuals, 0.5, 1, weights=block.weight, method="inverted_cdf")
    )


def with_losses(rows: Rows, loss: Loss, sample: RowLoss, level: Array, reads: bool) -> Rows:
    """The rows with their loss, shifted by the offset and the level. Streamed blocks are read as they are visited."""
    if isinstance(rows, Block):
        return _with_loss(sample, level, rows)
    return rows.transform(partial(_read_block, loss, sample.kind, level, reads))


def _with_loss(loss: RowLoss, level: Array, block: Block) -> LossRows:
    shift = level.reshape(loss.shape[1:])
    loss = loss.shifted(shift) if level.any() else loss
    loss = loss if block.offset is None else loss.shifted(offset_like(block.offset, loss.shape))
    return LossRows(block.X, block.y, block.weight, block.offset, block.index, loss=loss)


def _read_block(loss: Loss, kind: str, level: Array, reads: bool, block: Block) -> Block:
    if not block.X.n:
        return block
    own = loss.on(block.y, reads=reads, compare=False)
    straight = (
        kind == PIECEWISE_LINEAR
        and own.kind == SMOOTH
        and isinstance(own, Curves)
        and not own.smooth
        and not own.table.curvatures.any()
    )
    if own.kind != kind and kind != OTHER and not straight:
        raise InputError(f"{loss!r} is {kind} on most rows, but {own.kind} on some. Fit it on rows in memory.")
    return _with_loss(own, level, block)
