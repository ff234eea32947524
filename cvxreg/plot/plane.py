"""A fitted problem as a function of two of its coefficients."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize.elementwise import bracket_minimum, find_minimum

from cvxreg.cones.outline import PlaneSet
from cvxreg.errors import InputError, UnboundedError
from cvxreg.forms.form import FIXED
from cvxreg.parts.constraints import Bounds
from cvxreg.parts.orthonormal import Orthonormal
from cvxreg.parts.penalties import Budget, Fixed
from cvxreg.parts.specification import GROUPS
from cvxreg.results import Fit
from cvxreg.selection.freedom import fitted_data
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import Array
from cvxreg.support.progress import Progress

BATCH_ENTRIES = 500_000
FAR = 4.0
"""A region that reaches this many times farther than the solution and the unpenalized point is cut off."""


class Plane:
    """The constrained form of a fit in two coefficients, with the others held and the intercept at its best."""

    def __init__(self, model: Any, X: Any, y: Any, columns: Any, **given: Any) -> None:
        if not isinstance(model, Fit) and not hasattr(model, "path"):
            raise InputError(f"model must be a model such as lasso(0.1), or its fit, not a {type(model).__name__}.")
        passed = {name: value for name, value in given.items() if value is not None}
        self.fit = fit = model if isinstance(model, Fit) else model.fit(X, y, **passed)
        if not fit.model.minimises_loss:
            raise InputError("The picture needs the loss in the objective. Use model.as_constrained(t).")
        if fit.coef.ndim > 1 or len(fit.coef) < 2:
            raise InputError(f"The picture needs a vector of two or more coefficients, not the shape {fit.coef.shape}.")
        self.data = fitted_data(fit, X, y, **given)
        self.places = self.data.columns.locate(slice(None) if columns is None else columns, "columns")
        if len(self.places) != 2 or self.places[0] == self.places[1]:
            raise InputError("columns must name two different columns of X to draw, as in columns=[0, 1].")
        model = Orthonormal.of(fit.model, self.data).explicit if fit.model.standardize == GROUPS else fit.model
        self.model: Any = model if model.terms[0] is None else model.as_constrained(fit.penalty_value)
        self.solution = fit.coef[self.places]
        self.held = fit.coef.copy()
        self.held[self.places] = 0
        self.scale = np.ones(len(fit.coef)) if fit.context.deviation is None else fit.context.deviation

        rows = self.data.rows.collect("a picture of the loss").weighted_only()
        self.y, self.weights = rows.y, np.ones(len(rows.y)) if rows.weight is None else rows.weight
        self.prediction = rows.with_offset(rows.X.predict(fit.coef[None])[0] + fit.intercept)
        pair = rows.X.columns(self.places).dense()
        self.pair = pair - np.average(pair, 0, self.weights) * self.model.intercept
        self.spread = np.sqrt(np.average(self.pair**2, 0, self.weights))
        if (flat := self.spread <= 1e-14 * np.abs(pair).max(0)).any():
            name = self.data.columns.label(self.places[flat.argmax()])
            raise InputError(f"The loss does not depend on {name}, which is constant. Draw other columns.")

    @cached_property
    def free(self) -> Array | None:
        """The minimiser without budgets and constraints, or None if there is none, as with separated classes."""
        lower, upper, fixed = self.held.copy(), self.held.copy(), self.model.terms[1]
        lower[self.places], upper[self.places] = -np.inf, np.inf
        others = [Bounds(lower, upper)] * (len(lower) > 2)
        try:
            return (
                self.model.replace(penalty=fixed and Fixed(fixed), constraints=others).fit(self.data).coef[self.places]
            )
        except UnboundedError:
            return None

    def _constraints(self, pair: cp.Expression) -> list[cp.Constraint]:
        embedding = np.zeros((len(self.held), 2))
        embedding[self.places, [0, 1]] = 1
        b, made = embedding @ pair + self.held, []
        for each in self.model.constraints:
            if isinstance(each, Budget):
                value, own = each.penalty.bind(self.data.columns).declare(cp.multiply(self.scale, b))
                made += [value <= each.t, *own]
            else:
                made += each.bind(self.data.columns).declare(b)
        return made

    @cached_property
    def _reach(self) -> Array:
        """A distance along each axis that matters equally to the predictions."""
        points = [self.solution, self.solution if self.free is None else self.free]
        return (np.abs(points * self.spread).max() or 1.0) / self.spread

    @property
    def same_units(self) -> bool:
        """Whether the two axes can share one scale, so that a disc looks round."""
        return bool(self.spread.max() < 3 * self.spread.min())

    @cached_property
    def window(self) -> Array:
        """The lower and upper corner of a view of the origin, both points, and the region as far as it is bounded."""
        points = [np.zeros(2), self.solution, *([] if self.free is None else [self.free])]
        if self.model.constraints:
            far = FAR * self._reach
            ends = PlaneSet(self._constraints, np.array([-far, far])).extremes()
            points += [end for end in ends if (np.abs(end) < 0.99 * far).all()]
        low, high = np.min(points, 0), np.max(points, 0)
        unit = np.full(2, self._reach.min()) if self.same_units else self._reach
        half = 0.75 * max(((high - low) / unit).max(), 1.0) * unit
        return (low + high) / 2 + np.array([-half, half])

    def region(self, margin: float = 0.0) -> Array | None:
        """The corners of the feasible region within the window and a margin around it. None without constraints."""
        box = self.window + margin * np.outer([-1, 1], np.ptp(self.window, axis=0))
        return PlaneSet(self._constraints, box).outline() if self.model.constraints else None

    def grid(self) -> tuple[Array, Array, Array]:
        """Both coefficients and the objective on a mesh over the window."""
        count = 201 if self.model.loss.is_squares and self.model.terms[1] is None else 61
        first, second = np.meshgrid(*np.linspace(self.window[0], self.window[1], count).T)
        return first, second, self.objective(np.column_stack([first.ravel(), second.ravel()])).reshape(first.shape)

    def objective(self, points: Array) -> Array:
        """The loss and any `Fixed` terms at each row of `points`."""
        loss, moves, fixed = self.model.loss, points - self.solution, self.model.terms[1]
        total = self._squares(moves) if loss.is_squares else self._profiled(moves)
        values = loss.finish(total * loss.row_weight(self.weights.sum()))[0]
        if fixed is not None:
            coefs = np.tile(self.held, (len(points), 1))
            coefs[:, self.places] = points
            fixed_only = Regularizer(self.held.shape, (fixed.bind(self.data.columns), None), (), None)
            values += fixed_only.values(coefs * self.scale)[:, FIXED]
        return values

    def _squares(self, moves: Array) -> Array:
        residual, weighted = self.y - self.prediction, self.pair.T * self.weights
        curved = (moves @ (weighted @ self.pair) * moves).sum(1)
        return np.maximum((self.weights @ residual**2 + curved) / 2 - moves @ (weighted @ residual), 0)

    def _profiled(self, moves: Array) -> Array:
        """The summed loss after each move from the solution, minimised over the intercept."""
        if self.model.loss.compares_rows:
            loss = self.model.loss.on_weighted(self.y, self.weights)
            return np.array([loss.values(self.pair @ move + self.prediction) @ self.weights for move in moves])
        unit, values = self._reach[0] * self.spread[0], self.model.loss.on(self.y, compare=False).values

        def total(shift: Array, first: Array, second: Array) -> Array:
            moved = np.stack([first, second], -1) @ self.pair.T + self.prediction + unit * shift[..., None]
            return np.apply_along_axis(values, -1, moved) @ self.weights

        totals = []
        batches = np.array_split(moves, min(len(moves), len(moves) * len(self.y) // BATCH_ENTRIES + 1))
        with np.errstate(all="ignore"), Progress(len(batches), "loss surface") as progress:
            for batch in batches:
                start, pair = np.zeros(len(batch)), tuple(batch.T)
                least = total(start, *pair)
                if self.model.intercept:
                    around = bracket_minimum(total, start, args=pair).bracket
                    least = np.fmin(least, find_minimum(total, around, args=pair, tolerances={"xatol": 1e-4}).f_x)
                totals.append(least)
                progress.advance()
        return np.concatenate(totals)
