"""A model on its data, and the map from solutions back to the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset
from cvxreg.data.factor import factor, uncentre
from cvxreg.data.moments import Moments, measure
from cvxreg.data.rows import Rows
from cvxreg.parts.declare import box_of, pin_constant_columns
from cvxreg.parts.penalties import Budget
from cvxreg.parts.specification import Specification
from cvxreg.results.fit import Context
from cvxreg.solve.objective import Objective
from cvxreg.solve.records import Points
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import EPS, RANK_TOLERANCE, Array, by_row

MOST_GRAM_COLUMNS = 2500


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
        data, moments = self.data, self.moments
        deviation = moments.deviation[: data.columns.count] if self.model.standardize or not data.is_signal else None
        deviations = deviation if self.model.standardize else None, None if data.is_signal else deviation
        return Context(data.columns, data.classes, moments.count, moments.weight, data.has_offset, *deviations)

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
        return replace(self, model=model, regularizer=regularizer_of(model, self.data, self.moments))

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
    def root(self) -> Array | None:
        """A dense matrix with the cross-products of the centred columns, in theta's units; None if X is too large."""
        p, count, block = self.data.columns.count, self.moments.count, self.objective.block
        if self.data.is_signal or min(p, count) > MOST_GRAM_COLUMNS:
            return None
        predictor = self.objective.predictor
        if block is not None and (self.compressed or count < p):
            return self.objective.centred_columns() if block.X.is_full else None
        moments = self.gram_moments
        return uncentre(factor(moments, self.rows)[0], moments, self.model.intercept)[:, :p] * predictor.gain

    @cached_property
    def singular_values(self) -> Array | None:
        """The nonzero ones of `root`, with its columns scaled to equal size and the largest value to 1."""
        if self.root is None:
            return None
        values = np.linalg.svd(self.root / self.objective.column_scale, compute_uv=False)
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


def regularizer_of(model: Specification, data: Dataset, moments: Moments) -> Regularizer:
    """The model's penalties and constraints, bound to the columns and in the units that `standardize` gives."""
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
