"""Set a model and its data up for solving, and map solutions back to the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.arrays import EPS, Array, by_row
from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense
from cvxreg.data.factor import factor
from cvxreg.data.inputs import require_finite
from cvxreg.data.moments import FAR, Moments, measure
from cvxreg.data.rows import Block, Rows
from cvxreg.declare import box_of, pin_constant_columns
from cvxreg.errors import InputError
from cvxreg.memory import require_memory
from cvxreg.penalties import Budget
from cvxreg.results.fit import Context
from cvxreg.solve.objective import Objective, Squares
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.records import Points
from cvxreg.solve.regularizer import Regularizer
from cvxreg.specification import Specification

WORTH_COMPRESSING = 20_000
MOST_GRAM_COLUMNS = 2500
RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Problem:
    """A model on its data, centred, and with the rows of a sum of squares compressed."""

    model: Specification
    data: Dataset
    rows: Rows
    """The user's rows of positive weight."""
    moments: Moments
    objective: Objective
    regularizer: Regularizer
    level: Array
    """What was subtracted from y."""
    compressed: bool

    @cached_property
    def context(self) -> Context:
        """What the results remember."""
        deviation = self.moments.deviation[: self.data.columns.count] if self.model.standardize else None
        data, moments = self.data, self.moments
        return Context(data.columns, data.classes, moments.count, moments.weight, data.has_offset, deviation)

    @cached_property
    def gram_moments(self) -> Moments:
        """The moments with their Gram matrix, at the cost of a pass if `set_up` left it out."""
        return self.moments if self.moments.gram is not None else measure(self.rows, gram=True)

    def may_escape(self, points: Points) -> bool:
        """Whether the loss has flat tails, and the regularizer is not known to keep the fit off them."""
        no_events = self.model.intercept and not self.moments.mean[self.data.columns.count]
        return self.objective.loss.escapes is not None and (no_events or not self.regularizer.held(points).all())

    def with_model(self, model: Specification) -> "Problem":
        """The same loss and data under other penalties and constraints."""
        return replace(self, model=model, regularizer=_regularizer(model, self.data, self.moments))

    def user_coefs(self, thetas: Array) -> Array:
        """Flattened thetas as coefficients in the user's units, exactly on any bound that they reach."""
        regularizer = self.regularizer
        coefs = thetas if regularizer.units is None else thetas / regularizer.units
        if regularizer.constraints:
            lower, upper = box_of(regularizer.constraints, regularizer.shape)
            for limit in (lower, upper):
                coefs = np.where(np.abs(coefs - limit) <= 8 * EPS * np.abs(coefs), limit, coefs)
            coefs = coefs.clip(lower, upper)
        coefs += 0.0  # no negative zeros
        return coefs.reshape(len(coefs), *regularizer.shape)

    def user_intercepts(self, coefs: Array, intercepts: Array) -> Array:
        """Intercepts on the user's own columns, for coefficients in the user's units."""
        if not self.model.intercept:
            return np.zeros((len(coefs), *self.data.outputs))
        mean = self.moments.mean[: self.data.columns.count]
        result = intercepts + self.level - (coefs @ mean[:, None] if coefs.ndim == 2 else mean @ coefs)
        if self.model.loss.shift_invariant:
            result -= result.mean(1, keepdims=True)
        return result.reshape(len(coefs), *self.data.outputs)

    @cached_property
    def singular_values(self) -> Array | None:
        """Those of the centred columns, scaled to equal size and with the largest 1; None if X is too large."""
        p, count, block = self.data.columns.count, self.moments.count, self.objective.block
        if self.data.is_signal or min(p, count) > MOST_GRAM_COLUMNS:
            return None
        if block is not None and (self.compressed or count < p):
            if not block.X.is_full:
                return None
            matrix = block.X.dense() - self.objective.predictor.centre
        else:
            moments = self.gram_moments
            matrix = _uncentre(factor(moments, self.rows)[0], moments, self.model.intercept)[:, :p]
        values = np.linalg.svd(matrix * (self.objective.predictor.gain / self.objective.column_scale), compute_uv=False)
        return values[values > RANK_TOLERANCE * values[0]] / (values[0] or 1.0)

    @cached_property
    def _well_conditioned(self) -> bool:
        """A quick test on tall data, which usually spares the singular values."""
        p = self.data.columns.count
        if p >= self.moments.count or p > MOST_GRAM_COLUMNS or self.moments.constant[:p].any():
            return False
        return not factor(self.gram_moments, self.rows)[1]

    @property
    def least_singular_value(self) -> float:
        """The least that is not 0; or 1 if it is known not to be small, or X is too large to factor."""
        quick = self._well_conditioned and self.model.intercept
        return 1.0 if quick or self.singular_values is None else float(self.singular_values.min(initial=1.0))

    def rank(self) -> int | None:
        """The rank of X with the intercept's column, unless X is too large to factor."""
        if self._well_conditioned:
            return self.data.columns.count + self.model.intercept
        return None if self.singular_values is None else len(self.singular_values) + self.model.intercept


def set_up(model: Specification, data: Dataset, *, many: bool) -> Problem:
    """Measure the data in one pass and build the objective. `many` says that a whole path will be solved."""
    p, block = data.columns.count, data.block
    loss = model.loss.fitted_to(data.sample)
    rows = data.rows.transform(methodcaller("weighted_only"))
    rows = rows.transform(methodcaller("offset_removed")) if loss.of_residual else rows
    if data.is_signal and loss.is_squares and (plain := _plain_signal(model, data, rows)) is not None:
        return plain
    # Row screening needs the Gram matrix of tall data too.
    screened = loss.kinks is not None and block is not None and block.X.n > 25 * p and p <= 500
    gram = screened or (loss.is_squares and (block is None or _gram_pays(model, data, block, many)))
    if gram:
        require_memory(48.0 * p * p, "The Gram matrix")
    moments = data.moments
    if (
        moments is None
        or (moments.gram is not None and not loss.is_squares)
        or (data.has_offset and not loss.of_residual)
    ):
        moments = measure(rows, gram=gram)
    if not np.isfinite(moments.squares).all():
        data.rows.map(partial(_require_finite, data.columns))
        raise InputError("X or y holds values too large to square (above 1e150). Rescale them.")

    if (
        moments.squares.min() < 1e-280
        and (moments.mean.astype(bool) & (moments.mean**2 + moments.squares < 1e-280)).any()
    ):
        raise InputError("X or y holds values too small to square (below 1e-140). Rescale them.")

    deviation, mean = moments.deviation, moments.mean
    size = deviation if model.intercept else np.hypot(deviation, mean)
    units = np.where(deviation[:p] > 0, deviation[:p], 1.0) if model.standardize else 1.0
    gain = (size[:p] > 0) / units
    scale = size[:p] * gain
    if not scale.all():
        scale[scale == 0] = scale.max() or 1.0
    predictor = Predictor(data.outputs, bool(model.intercept), mean[:p] * model.intercept, gain)
    own = slice(p, p + (data.sample[0].size if not loss.of_residual else len(mean)))
    spread = float(np.sqrt((size[own] ** 2).mean())) or float(np.abs(mean[own]).max()) or 1.0
    level = mean[own] * (model.intercept and loss.of_residual)
    start, spread = loss.start(mean[own] - level, spread)
    start = (start - mean[own.stop :] if len(mean) > own.stop else start) * np.full(predictor.width, model.intercept)
    common = (scale, loss.row_weight(moments.weight), moments.weight, start, spread)

    known: dict[str, Any] = {}
    compressed = False
    if moments.gram is not None and loss.is_squares:
        root, delicate = factor(moments, rows)
        products = moments.gram if model.intercept else moments.gram + moments.weight * mean * mean[:, None]
        delicate |= not model.intercept and bool((mean**2 > FAR * deviation**2).any())
        known = {"gram": products[:p, :p], "pull": products[p:, :p], "delicate": delicate}
        compressed = block is None or (
            moments.count > 2 * p and (moments.count * p * (1 + 3 * many) > WORTH_COMPRESSING or delicate)
        )
    if compressed:
        root = _uncentre(root, moments, model.intercept)
        seen: Rows = Block(Dense(np.ascontiguousarray(root[:, :p])), root[:, p:].reshape(-1, *data.outputs))
        predictor = replace(predictor, centred=False, centre=np.zeros(p))
    else:
        origin = predictor.centre * (predictor.centre**2 > FAR * deviation[:p] ** 2)
        seen = rows.transform(partial(_moved, origin if origin.any() else None, level))
        predictor = replace(predictor, centre=predictor.centre - origin)
    objective = (Squares if loss.is_squares else Objective)(loss, seen, predictor, *common, **known)
    return Problem(model, data, rows, moments, objective, _regularizer(model, data, moments), level, compressed)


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
    return Problem(model, data, rows, moments, objective, _regularizer(model, data, moments), level, False)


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


def _uncentre(root: Array, moments: Moments, intercept: bool) -> Array:
    """A factor of the centred cross-products, or without an intercept, of the raw ones."""
    return root if intercept else np.vstack([np.sqrt(moments.weight) * moments.mean, root])


def _moved(origin: Array | None, level: Array, block: Block) -> Block:
    """Columns far from 0 are centred outright, because doing it implicitly would cancel their digits."""
    X = block.X if origin is None else block.X.shifted(origin)
    return replace(block, X=X, y=block.y - level if level.any() else block.y)


def _regularizer(model: Specification, data: Dataset, moments: Moments) -> Regularizer:
    columns = data.columns
    moving, fixed = model.terms
    terms = [term and term.bind(columns) for term in (fixed, moving, *(each.penalty for each in model.budgets))]
    constraints = [each.bind(columns) for each in model.constraints if not isinstance(each, Budget)]
    units = None
    if model.standardize:
        deviation = moments.deviation[: columns.count]
        units = np.broadcast_to(
            by_row(np.where(deviation > 0, deviation, 1.0), np.empty(data.shape)), data.shape
        ).ravel()
        if not deviation.all() and (any(terms) or constraints):
            pin = pin_constant_columns(deviation == 0, constraints, data.shape)
            constraints += [pin] * bool(model.intercept)
            if not model.intercept or np.isfinite(pin.lower[pin.lower != 0]).any():
                terms = [term and term.of(sp.diags_array(np.sign(deviation))) for term in terms]
    return Regularizer(data.shape, tuple(terms), tuple(constraints), units)
