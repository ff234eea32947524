"""Measure the data in one pass, and build the `Problem` that the routes solve."""

from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np

from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense
from cvxreg.data.factor import factor, uncentre
from cvxreg.data.inputs import require_finite
from cvxreg.data.moments import Moments, measure
from cvxreg.data.rows import Block, Rows
from cvxreg.errors import InputError
from cvxreg.parts.losses import Loss
from cvxreg.parts.specification import Specification
from cvxreg.solve.objective import Objective, Squares
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.problem import MOST_GRAM_COLUMNS, Problem, regularizer_of
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory

WORTH_COMPRESSING = 20_000


def set_up(model: Specification, data: Dataset, *, many: bool) -> Problem:
    """The problem, centred, and for a sum of squares compressed. `many` says that a whole path will be solved."""
    loss, p = model.loss.fitted_to(data.sample), data.columns.count
    rows = data.rows.transform(methodcaller("weighted_only"))
    rows = rows.transform(methodcaller("offset_removed")) if loss.of_residual else rows
    if data.is_signal and loss.is_squares and (plain := _plain_signal(model, data, rows)) is not None:
        return plain
    moments = _moments(model, loss, data, rows, many)
    objective, level = _objective(model, loss, data, rows, moments)
    compressed = False
    if moments.gram is not None and isinstance(objective, Squares):
        root, delicate = factor(moments, rows)
        delicate |= not model.intercept and bool(moments.far.any())
        tall = moments.count > 2 * p and (delicate or moments.count * p * (1 + 3 * many) > WORTH_COMPRESSING)
        compressed = tall or data.block is None
        objective = _with_gram(objective, moments, delicate, root if compressed else None)
    if not compressed:
        centre = objective.predictor.centre
        origin = centre * moments.far[:p]
        moved = rows.transform(partial(_moved, origin if origin.any() else None, level))
        objective = replace(objective, rows=moved, predictor=replace(objective.predictor, centre=centre - origin))
    return Problem(model, data, rows, moments, objective, regularizer_of(model, data, moments), level, compressed)


def _moments(model: Specification, loss: Loss, data: Dataset, rows: Rows, many: bool) -> Moments:
    """The moments, with the Gram matrix where compression or row screening will use it. They also validate X."""
    p, block, moments = data.columns.count, data.block, data.moments
    screened = loss.kinks is not None and block is not None and block.X.n > 25 * p and p <= 500
    gram = screened or (loss.is_squares and (block is None or _gram_pays(model, data, block, many)))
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
    model: Specification, loss: Loss, data: Dataset, rows: Rows, moments: Moments
) -> tuple[Objective, Array]:
    """The objective on the rows as they are, and the level that is still to be subtracted from y."""
    p, deviation, mean = data.columns.count, moments.deviation, moments.mean
    size = deviation if model.intercept else np.hypot(deviation, mean)
    gain = (size[:p] > 0) / (np.where(deviation[:p] > 0, deviation[:p], 1.0) if model.standardize else 1.0)
    scale = size[:p] * gain
    if not scale.all():
        # Only the penalty places such a column, so it gets as much room as any other.
        scale[scale == 0] = scale[scale > 0].min() if scale.any() else 1.0
    predictor = Predictor(data.outputs, bool(model.intercept), mean[:p] * model.intercept, gain)

    end = len(mean) if loss.of_residual else p + data.sample[0].size
    y_mean, y_size, offset_mean = mean[p:end], size[p:end], mean[end:]
    level = y_mean * (model.intercept and loss.of_residual)
    spread = (float(y_size @ y_size) / len(y_size)) ** 0.5 or float(np.abs(y_mean).max()) or 1.0
    start, spread = loss.start(y_mean - level, spread)
    start = (start - offset_mean if len(offset_mean) else start) * np.full(predictor.width, model.intercept)
    kind = Squares if loss.is_squares else Objective
    return kind(loss, rows, predictor, scale, loss.row_weight(moments.weight), moments.weight, start, spread), level


def _with_gram(objective: Squares, moments: Moments, delicate: bool, root: Array | None) -> Squares:
    """The objective with its cross-products, and with the rows of their factor `root` in place of its own."""
    predictor, rows, products = objective.predictor, objective.rows, moments.gram
    assert products is not None
    p, intercept = len(predictor.gain), predictor.centred
    products = products if intercept else products + moments.weight * np.outer(moments.mean, moments.mean)
    if root is not None:
        root = uncentre(root, moments, intercept)
        rows = Block(Dense(np.ascontiguousarray(root[:, :p])), root[:, p:].reshape(-1, *predictor.outputs))
        predictor = replace(predictor, centred=False, centre=np.zeros(p))
    return replace(
        objective, rows=rows, predictor=predictor, gram=products[:p, :p], pull=products[p:, :p], delicate=delicate
    )


def _plain_signal(model: Specification, data: Dataset, rows: Rows) -> Problem | None:
    """An unweighted signal needs no measuring, which would take longer than solving it. Its moments leave out y."""
    block = rows.collect("")
    if model.intercept or model.standardize or block.weight is not None:
        return None
    n, y = block.X.n, block.y
    if not 0 < (squares := float(np.vdot(y, y))) < np.inf:
        return None
    mean, centred, zero, one, scale = (np.broadcast_to(each, n) for each in (1 / n, 1 - 1 / n, 0.0, 1.0, n**-0.5))
    moments, predictor = Moments(n, n, mean, centred, None), Predictor(data.outputs, False, zero, one)
    level, spread = np.zeros(predictor.width), (squares / y.size) ** 0.5
    objective = Squares(model.loss, block, predictor, scale, model.loss.row_weight(n), n, level, spread)
    return Problem(model, data, rows, moments, objective, regularizer_of(model, data, moments), level, False)


def _gram_pays(model: Specification, data: Dataset, block: Block, many: bool) -> bool:
    """Whether to form the whole Gram matrix, or leave a working set to form the part that it needs."""
    X = block.X
    if X.p > MOST_GRAM_COLUMNS or X.p >= X.n or X.p**2 > max(4 * X.stored, 40_000):
        return False
    varied = model.terms[0] or next((budget.penalty for budget in model.budgets), None)
    if many or X.p <= 200 or varied is None or model.lam == 0:
        return True
    form = varied.bind(data.columns).structure(data.shape)
    return form is None or form.is_quadratic or form.rows is not None


def _require_finite(columns: Columns, block: Block) -> None:
    require_finite(block.X, columns)


def _moved(origin: Array | None, level: Array, block: Block) -> Block:
    """Columns far from 0 are centred outright, because doing it implicitly would cancel their digits."""
    X = block.X if origin is None else block.X.shifted(origin)
    return replace(block, X=X, y=block.y - level if level.any() else block.y)
