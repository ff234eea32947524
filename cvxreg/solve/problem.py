"""A model on its data, as the routes see it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset
from cvxreg.data.factor import Factor, uncentre
from cvxreg.data.moments import Moments, measure
from cvxreg.data.rows import Rows
from cvxreg.forms.form import MOVING
from cvxreg.parts.declare import pin_constant_columns
from cvxreg.parts.penalties import Budget
from cvxreg.parts.seeing import shown
from cvxreg.parts.specification import Specification
from cvxreg.results.fit import Context
from cvxreg.solve.objective import Objective
from cvxreg.solve.records import Points
from cvxreg.solve.regularizer import Regularizer
from cvxreg.solve.scaling import Scaling
from cvxreg.support.arrays import Array, by_row, flat_index, max_by, quotient

MOST_GRAM_COLUMNS = 2500
FLAT = 1e-4
"""Below this relative slope, a KKT residual of 1e-10 no longer bounds the coefficients' error by 1e-6."""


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
    scaling: Scaling
    compressed: bool
    whole: "Problem | None" = None
    """The problem of which this is some columns or one output."""
    likely: Array | None = None
    """The columns that a similar problem used, with which a working set begins."""
    near: tuple[Array, Array] | None = None
    """A similar problem's theta and intercepts, from which Newton's method begins."""

    @cached_property
    def context(self) -> Context:
        """What the results remember."""
        data, moments = self.data, self.moments
        deviation = moments.deviation[: data.columns.count] if self.model.standardize or not data.is_signal else None
        deviations = deviation if self.model.standardize else None, None if data.is_signal else deviation
        return Context(data.columns, data.classes, moments.count, moments.weight, data.has_offset, *deviations)

    @cached_property
    def cone_routes(self) -> dict[float, Any]:
        """For each tolerance, the route that holds the compiled loss and the last answer while a grid is sought."""
        return {}

    @cached_property
    def gram_moments(self) -> Moments:
        """The moments with their Gram matrix, at the cost of a pass if `set_up` left it out."""
        return self.moments if self.moments.gram is not None else measure(self.rows, gram=True)

    @property
    def shows_duals(self) -> bool:
        """Whether the user gave a constraint that is not a budget. The one that pins constant columns has no dual."""
        return len(self.model.constraints) > len(self.model.budgets) and bool(self.regularizer.constraints)

    def with_model(self, model: Specification) -> "Problem":
        """The same loss and data under other penalties and constraints."""
        return replace(
            self, model=model, regularizer=regularizer_of(model, self.data, self.moments, self.regularizer.reads)
        )

    def restrict(self, features: Array, held: Array | None, previous: "Problem | None") -> "Problem":
        """On some columns, with the form's other variables as `held`, or 0. Those of `previous` come first."""
        coefs = None if held is None else self.regularizer.form.coefs(held)
        objective = self.objective.restrict(features, coefs, previous.objective if previous else None)
        entries = flat_index(features, objective.predictor.width)
        regularizer, near = (
            self.regularizer.restrict(entries, held),
            self.near and (self.near[0][entries], self.near[1]),
        )
        return replace(self, objective=objective, regularizer=regularizer, whole=self.whole or self, near=near)

    def may_escape(self, points: Points) -> bool:
        """Whether the loss has flat tails, and the regularizer is not known to keep the fit off them."""
        if self.objective.sample is None:
            return False
        no_events = self.model.intercept and not self.moments.mean[self.data.columns.count]
        return (no_events or not self.regularizer.held(points).all()) and self.objective.has_tails

    @cached_property
    def scale(self) -> Array:
        """The size of each variable's column. A part's own variable takes it from the rows that it shares."""
        form = self.regularizer.form
        scale = form.lift(self.objective.scale)
        if form.is_anchored:
            return scale
        entries = sp.coo_array(sp.vstack([abs(term.map.matrix) for term in form.terms]))
        for _ in range(5):
            reach = max_by(entries.row, entries.data * quotient(1.0, scale)[entries.col], entries.shape[0])
            sizes = max_by(entries.col, reach[entries.row] / entries.data, form.width)
            scale = np.where(scale > 0, scale, quotient(1.0, sizes))
        return np.where(scale > 0, scale, self.objective.scale.min())

    @cached_property
    def natural(self) -> Array:
        """The loss's typical curvature in each variable. For a sum of squares it is the Hessian's diagonal."""
        return self.scale**2 * (self.objective.slope / self.objective.spread)

    def resolution(self, z: Array) -> Array:
        """For each variable, the size of the point's largest: as it stands or by its effect, whichever is less."""
        sizes, scale = np.abs(z), self.scale
        effect = (sizes * scale).max(1, keepdims=True)
        result = np.minimum(sizes.max(1, keepdims=True), effect / scale)
        return result if effect.all() else np.where(effect > 0, result, self.objective.spread / scale)

    @cached_property
    def root(self) -> Array | None:
        """A dense matrix with the cross-products of the centred columns, in theta's units; None if X is too large."""
        p, count, block = self.data.columns.count, self.moments.count, self.objective.block
        if self.data.is_signal or min(p, count) > MOST_GRAM_COLUMNS:
            return None
        if block is not None and (self.compressed or count < p):
            return self.objective.centred_columns() if block.X.is_full else None
        return (
            uncentre(self._factor.root(), self.gram_moments, self.model.centres)[:, :p] * self.objective.predictor.gain
        )

    @cached_property
    def _factor(self) -> Factor:
        return Factor(self.gram_moments, self.rows)

    @cached_property
    def singular_values(self) -> Array | None:
        """Those of `root` that are not only rounding, for columns of equal size, as shares of the largest."""
        if self.root is None:
            return None
        norms, noise = np.linalg.norm(self.root, axis=0), self.objective.predictor.noise
        values = np.linalg.svd(self.root * quotient(1.0, norms * noise), compute_uv=False)
        return values[values > 1] / (values[0] or 1.0)

    @cached_property
    def _well_conditioned(self) -> bool:
        """A quick test on tall data, which usually spares the singular values."""
        p = self.data.columns.count
        if p >= self.moments.count or p > MOST_GRAM_COLUMNS:
            return False
        return (
            (self.objective.least_curvature or self._factor.least_eigenvalue(p))
            > 1e-6
            >= self.objective.predictor.noise.max() * 1e3
        )

    @property
    def least_singular_value(self) -> float:
        """The least that is not 0; or 1 if it is known not to be small, or X is too large to factor."""
        quick = self._well_conditioned and self.model.centres
        return 1.0 if quick or self.singular_values is None else float(self.singular_values.min(initial=1.0))

    def is_nearly_flat(self, points: Points) -> bool:
        """Whether columns are nearly dependent, or the penalty is too weak to show beside the loss."""
        objective = self.objective
        if self.regularizer.terms[MOVING] is not None and points.lams.all():
            typical = np.cos(np.arange(objective.size) ** 2.0) * objective.spread / objective.scale.max()
            if 0 < points.lams.min() * self.regularizer.values(typical[None])[0, MOVING] < FLAT * objective.unit:
                return True
        return self.least_singular_value < FLAT

    def rank(self) -> int | None:
        """The rank of X with the intercept's column, unless X is too large to factor."""
        if self._well_conditioned:
            return self.data.columns.count + self.model.intercept
        return None if self.singular_values is None else len(self.singular_values) + self.model.intercept


def regularizer_of(model: Specification, data: Dataset, moments: Moments | None, reads: bool) -> Regularizer:
    """The penalties and constraints, bound to the columns; and given the moments, in the units of `standardize`."""
    columns = data.columns
    moving, fixed = model.terms
    terms = [term and term.bind(columns) for term in (fixed, moving, *(each.penalty for each in model.budgets))]
    constraints = [each.bind(columns) for each in model.constraints if not isinstance(each, Budget)]
    units = deviation = None
    if model.standardize and moments is not None:
        deviation = moments.deviation[: columns.count]
        units = np.broadcast_to(
            by_row(np.where(deviation > 0, deviation, 1.0), np.empty(data.shape)), data.shape
        ).ravel()
        if not deviation.all() and (any(terms) or constraints):
            pin = pin_constant_columns(deviation == 0, constraints, data.shape)
            constraints += [pin] * model.centres
            if not model.centres or np.isfinite(pin.lower[pin.lower != 0]).any():
                terms = [term and term.of(sp.diags_array(np.sign(deviation))) for term in terms]
    terms, constraints = (shown(model, data, parts, deviation) for parts in (terms, constraints))
    return Regularizer(data.shape, tuple(terms), tuple(constraints), units, reads)
