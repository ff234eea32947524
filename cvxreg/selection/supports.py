"""The Hessians along a whole path whose faces are only supports: the lasso's, or those of any table on coefficients.

They are what `sensitivity` finds fit by fit, here from one dense copy of the columns in use.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.forms.loss import SMOOTH, Curves
from cvxreg.parts.budgeted import with_budget
from cvxreg.parts.specification import GROUPS
from cvxreg.results import Path
from cvxreg.selection.placement import held_entries, units_of
from cvxreg.solve.problem import regularizer_of
from cvxreg.support.arrays import Array, cholesky

MOST_ENTRIES, RUN_ENTRIES = 3e7, 200_000
CLEAR_PIVOT = 1e-8
"""A smaller pivot, relative to its diagonal entry, calls for the pivoted factor of `sensitivity`."""


class Dependent(Exception):
    """Some fit's free columns are nearly dependent."""


@dataclass(frozen=True)
class Supports:
    """The variables are the intercept, and the coefficients that some fit leaves free."""

    path: Path
    block: Block
    loss: Curves
    columns: Array
    """A row for each variable, centred if there is an intercept."""
    free: Array
    bends: Array
    """At each point, the penalty's curvature in each variable."""

    @classmethod
    def of(cls, path: Any, data: Dataset) -> "Supports | None":
        """None unless the path has one model with a smooth loss of one output, on rows in memory."""
        model, whole = path.model, data.block
        if type(path) is not Path or whole is None or data.outputs or data.is_signal or not path.polished.all():
            return None
        if model.budgets or model.standardize == GROUPS or with_budget(model, data)[0] is not model:
            return None
        if model.loss.outer is not None or model.loss.compares_rows:
            return None
        block = whole.weighted_only()
        loss, moments = model.loss.on(block.y, compare=False), measure(block, gram=False)
        form, units = regularizer_of(model, data, moments, True).form, units_of(path.context, data.shape)
        if not isinstance(loss, Curves) or loss.kind != SMOOTH or form.others or form.unread or form.width > form.size:
            return None
        if form.index is not None:
            return None
        held, bends = held_entries(form, path.coefs * units, np.column_stack([np.ones(len(path)), path.strengths]))
        used = np.flatnonzero(~held.all(0))
        if (~held).sum(1).max() > block.X.n or len(used) * max(block.X.n, len(used)) > MOST_ENTRIES:
            return None
        columns = np.ones((len(used) + 1, block.X.n))
        columns[1:] = block.X.columns(used).dense().T
        if model.centres:
            columns[1:] -= moments.mean[used, None]
            columns[1:][moments.constant[used]] = 0.0
        free = np.column_stack([np.full(len(path), bool(model.intercept)), ~held[:, used]])
        return cls(path, block, loss, columns, free, np.pad((bends * units**2)[:, used], ((0, 0), (1, 0))))

    @property
    def factor(self) -> float:
        """What multiplies the weighted sum over the rows."""
        loss = self.path.model.loss
        return loss.factor * loss.row_weight(self.block.total_weight)

    @cached_property
    def _gram(self) -> Array | None:
        """The Hessian of squared loss."""
        if not self.path.model.loss.is_squares:
            return None
        root = self.columns if self.block.weight is None else self.columns * np.sqrt(self.block.weight)
        return root @ root.T * self.factor

    def runs(self) -> Iterator[tuple[range, Array, Array, Array]]:
        """A few points at a time: their places, linear predictors, and the rows' first and second derivatives."""
        path, block, step = self.path, self.block, max(RUN_ENTRIES // self.block.X.n, 4)
        for start in range(0, len(path), step):
            some = slice(start, start + step)
            etas = block.with_offset(block.X.predict(path.coefs[some]) + path.intercepts[some, None], each=True)
            _, first, second = self.loss.jets(etas[:, None], np.ones(block.X.n), 1.0)
            yield range(len(path))[some], etas, first[:, 0], second

    def _root(self, place: int, order: Array, second: Any) -> Array:
        """The Cholesky factor of a point's Hessian in these variables."""
        if self._gram is None:
            rows = self.columns[order] * np.sqrt(self.block.weigh(second) * self.factor)
            matrix = rows @ rows.T
        else:
            matrix = self._gram.take(order, 0).take(order, 1)
        matrix.flat[:: len(order) + 1] += self.bends[place, order]
        root = cholesky(matrix)
        if root is None or not (root.diagonal() ** 2 > CLEAR_PIVOT * matrix.diagonal()).all():
            raise Dependent
        return root

    def divergences(self) -> Array:
        """The trace of H (H + P)^-1 at each point."""
        result, fixed = 1.0 * self.free.sum(1), self._gram is not None
        seconds = [None] * len(result) if fixed else (second for run in self.runs() for second in run[3])
        for place, second in enumerate(seconds):
            order, bends = np.flatnonzero(self.free[place]), self.bends[place]
            if bends.any():
                result[place] -= (_tail(self._root(place, order, second), 0) ** 2).sum(0) @ bends[order]
            elif not (fixed and place and (self.free[place] <= self.free[place - 1]).all() and not self.bends.any()):
                self._root(place, order, second)
        return result

    def leverages(self) -> Iterator[tuple[Array, ...]]:
        """`runs` without the places; and with S the Hessian and x a row, x' S^-1 x and x' S^-1 times the gradient.

        Where S is the same throughout, x' S^-1 x changes only by the few columns that come and go.
        """
        columns, fixed = self.columns, self._gram is not None and not self.bends.any()
        order, root, reach = np.zeros(0, np.intp), np.zeros((0, 0)), np.zeros(self.block.X.n)
        for places, etas, first, second in self.runs():
            gradients = (first * (self.block.weight_or_ones * self.factor)) @ columns.T
            steps, reaches = np.zeros(gradients.shape), np.empty(etas.shape)
            for index, place in enumerate(places):
                free = self.free[place]
                if not fixed:
                    order = np.flatnonzero(free)
                    root = self._root(place, order, second[index])
                    reach = self._squares(root, order, 0)
                elif len(kept := order[free[order]]) < len(order) or len(kept) < free.sum():
                    if len(kept) < len(order):
                        order = np.concatenate([kept, order[~free[order]]])
                        reach = reach - self._squares(self._root(place, order, None), order, len(kept))
                    order = np.concatenate([kept, np.setdiff1d(np.flatnonzero(free), kept, True)])
                    root = self._root(place, order, None)
                    reach = reach + self._squares(root, order, len(kept))
                reaches[index] = reach
                if len(order):
                    steps[index, order] = lapack.dpotrs(root, gradients[index, order])[0]
            yield etas, first, second, reaches, steps @ columns

    def _squares(self, root: Array, order: Array, start: int) -> Array:
        """What the variables from `start` on add to each row's x' S^-1 x."""
        half = np.zeros((len(order) - start, len(self.columns)))
        half[:, order] = _tail(root, start)
        rows = half @ self.columns if 2 * len(order) > len(self.columns) else half[:, order] @ self.columns[order]
        return np.einsum("ij,ij->j", rows, rows)


def _tail(root: Array, start: int) -> Array:
    """The columns of a factor's inverse from `start` on, as rows."""
    wanted = np.eye(len(root))[start:]
    return lapack.dtrtrs(root, wanted.T)[0].T if len(wanted) else wanted
