"""Measure the data in one pass, read the loss, and build the `Problem` that the routes solve."""

from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense
from cvxreg.data.factor import Factor, uncentre
from cvxreg.data.inputs import require_finite
from cvxreg.data.moments import Moments, measure
from cvxreg.data.rows import Block, Rows
from cvxreg.errors import InputError
from cvxreg.forms.loss import PIECEWISE_LINEAR, RowLoss
from cvxreg.parts.losses import Loss
from cvxreg.parts.seeing import rows_in_memory
from cvxreg.parts.seen import Data
from cvxreg.parts.specification import Specification
from cvxreg.solve.losses import as_compared, as_squares, null_prediction, sample_loss, with_losses
from cvxreg.solve.objective import Objective, Squares
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.problem import MOST_GRAM_COLUMNS, Problem, regularizer_of
from cvxreg.solve.regularizer import Regularizer
from cvxreg.solve.scaling import Scaling
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory

WORTH_COMPRESSING = 20_000


def set_up(model: Specification, data: Dataset, *, many: bool, reads: bool = True) -> Problem:
    """The problem, centred, and for a sum of squares compressed. `many` says that a whole path will be solved."""
    loss, p = model.loss, data.columns.count
    rows = data.rows.transform(methodcaller("weighted_only"))
    rows = rows_in_memory(data) if loss.sees_data else rows
    loss = loss if loss.is_built_in or loss.seen or not isinstance(rows, Block) else loss.seeing(Data(rows))
    rows = rows.transform(methodcaller("offset_removed")) if loss.of_residual else rows
    sample = None if loss.is_squares else sample_loss(loss, data, rows, reads)
    if sample is not None and isinstance(rows, Block) and (plain := as_squares(loss, sample, rows.y)) is not None:
        loss, sample, rows, data = plain, None, rows.offset_removed(), replace(data, moments=None)
    if data.is_signal and loss.is_squares and (signal := _plain_signal(model, loss, data, rows, reads)) is not None:
        return signal
    regularizer = regularizer_of(model, data, None, reads)
    moments = _moments(model, loss, sample, regularizer, data, rows, many)
    rows, seen = as_compared(sample, rows) if loss.compares_rows else (rows, moments)
    objective, scaling = _objective(model, loss, sample, data, rows, seen, moments.deviation[:p])
    compressed = False
    if moments.gram is not None and isinstance(objective, Squares):
        compressed = data.block is None or (
            moments.count > 2 * p and moments.count * p * (1 + 3 * many) > WORTH_COMPRESSING
        )
        objective = _with_gram(objective, moments, Factor(moments, rows), compressed)
    if not compressed:
        centre = objective.predictor.centre
        origin = centre * seen.far[:p]
        moved = rows.transform(partial(_moved, origin if origin.any() else None, scaling.level * (sample is None)))
        moved = moved if sample is None else with_losses(moved, loss, sample, scaling.level, reads)
        objective = replace(objective, rows=moved, predictor=replace(objective.predictor, centre=centre - origin))
    regularizer = regularizer_of(model, data, moments, reads) if model.standardize else regularizer
    return Problem(model, data, rows, moments, objective, regularizer, scaling, compressed)


def _moments(
    model: Specification,
    loss: Loss,
    sample: RowLoss | None,
    regularizer: Regularizer,
    data: Dataset,
    rows: Rows,
    many: bool,
) -> Moments:
    """The moments, with the Gram matrix where compression or row screening will use it. They also validate X."""
    p, block, moments = data.columns.count, data.block, data.moments
    screened = (
        sample is not None and block is not None and block.X.n > 25 * p and p <= 500 and sample.kind == PIECEWISE_LINEAR
    )
    gram = screened or (loss.is_squares and (block is None or _gram_pays(model, regularizer, block, many)))
    if gram:
        require_memory(48.0 * p * p, "The Gram matrix")
    offset_kept = data.has_offset and not loss.of_residual
    if moments is None or offset_kept or (moments.gram is not None and not loss.is_squares):
        moments = measure(rows, gram=gram)
    if not np.isfinite(moments.squares).all():
        data.rows.map(partial(_require_finite, data.columns))
        raise InputError("X or y holds values too large to square (above 1e150). Rescale them.")
    if moments.squares.min() < 1e-280 and moments.mean[moments.mean**2 + moments.squares < 1e-280].any():
        raise InputError("X or y holds values too small to square (below 1e-140). Rescale them.")
    return moments


def _objective(
    model: Specification, loss: Loss, sample: RowLoss | None, data: Dataset, rows: Rows, moments: Moments, units: Any
) -> tuple[Objective, Scaling]:
    """The objective on the rows as they are, and the change of variables that it stands for. `units` standardize."""
    p, deviation, mean = data.columns.count, moments.deviation, moments.mean
    size = deviation if model.centres else np.hypot(deviation, mean)
    units = np.where(units > 0, units, 1.0) if model.standardize else None
    gain = (size[:p] > 0) / (1.0 if units is None else units)
    scale, centre = size[:p] * gain, mean[:p] * model.centres
    if not scale.all():
        # Only the penalty places such a column, so it gets as much room as any other.
        scale[scale == 0] = scale[scale > 0].min() if scale.any() else 1.0
    predictor = Predictor(data.outputs, model.centres, centre, gain, centre * gain / scale)

    end = len(mean) if loss.of_residual else p + data.sample[0].size
    level, y_size = mean[p:end], size[p:end]
    spread = (float(y_size @ y_size) / len(y_size)) ** 0.5 or float(np.abs(level).max()) or 1.0
    if sample is not None and not loss.of_residual:
        level, spread = null_prediction(loss, sample, level, spread, bool(model.intercept))
        level = level - mean[end:].mean() if end < len(mean) else level
    level = level * np.full(predictor.width, model.intercept)
    shared = (loss, rows, predictor, scale, loss.row_weight(moments.weight), moments.weight)
    objective = Squares(*shared, 0 * level, spread) if sample is None else Objective(*shared, level, spread, sample)
    if data.is_signal and moments.count == p and objective.is_quadratic and not model.intercept:
        objective = replace(objective, least_curvature=1.0)
    return objective, Scaling(data.shape, units, centre, level)


def _with_gram(objective: Squares, moments: Moments, factor: Factor, compressed: bool) -> Squares:
    """The objective with its cross-products, and if `compressed` with the rows of their factor in place of its own."""
    predictor, rows, products = objective.predictor, objective.rows, moments.gram
    assert products is not None
    p, intercept, least = len(predictor.gain), predictor.centred, factor.least_eigenvalue(len(predictor.gain))
    if not intercept:
        products = products + moments.weight * np.outer(moments.mean, moments.mean)
        least *= (moments.squares[:p] / products.diagonal()[:p]).min() if least else 0.0
    if compressed:
        root = uncentre(factor.root(), moments, intercept)
        rows = Block(Dense(np.ascontiguousarray(root[:, :p])), root[:, p:].reshape(-1, *predictor.outputs))
        predictor = replace(predictor, centred=False, centre=np.zeros(p))
    least *= objective.is_quadratic
    return replace(
        objective, rows=rows, predictor=predictor, gram=products[:p, :p], pull=products[p:, :p], least_curvature=least
    )


def _plain_signal(model: Specification, loss: Loss, data: Dataset, rows: Rows, reads: bool) -> Problem | None:
    """An unweighted signal needs no measuring, which would take longer than solving it. Its moments leave out y."""
    block = rows.collect("")
    if model.intercept or model.standardize or block.weight is not None:
        return None
    n, y = block.X.n, block.y
    if not 0 < (squares := float(np.vdot(y, y))) < np.inf:
        return None
    mean, centred, zero, one, scale = (np.broadcast_to(each, n) for each in (1 / n, 1 - 1 / n, 0.0, 1.0, n**-0.5))
    moments, predictor = Moments(n, n, mean, centred, None), Predictor(data.outputs, False, zero, one, zero)
    # What a penalty does to a signal is measured by its variation, however far from 0 it lies.
    level, spread = np.zeros(predictor.width), float(y[:: n // 2000 + 1].std()) or (squares / y.size) ** 0.5
    objective = Squares(
        loss, block, predictor, scale, loss.row_weight(n), n, level, spread, None, 1.0 * (loss.outer is None)
    )
    regularizer = regularizer_of(model, data, moments, reads)
    return Problem(model, data, rows, moments, objective, regularizer, Scaling(data.shape, None, zero, level), False)


def _gram_pays(model: Specification, regularizer: Regularizer, block: Block, many: bool) -> bool:
    """Whether to form the whole Gram matrix, or leave a working set to form the part that it needs."""
    X = block.X
    if X.p > MOST_GRAM_COLUMNS or X.p >= X.n or X.p**2 > max(4 * X.stored, 40_000):
        return False
    if many or X.p <= 200 or model.lam == 0:
        return True
    form = regularizer.form
    return bool(form.unread) or form.is_quadratic or not form.is_separable


def _require_finite(columns: Columns, block: Block) -> None:
    require_finite(block.X, columns)


def _moved(origin: Array | None, level: Array, block: Block) -> Block:
    """Columns far from 0 are centred outright, because doing it implicitly would cancel their digits."""
    X = block.X if origin is None else block.X.shifted(origin)
    return replace(block, X=X, y=block.y - level[: block.y[0].size] if level.any() else block.y)
