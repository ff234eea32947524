"""The loss's Hessians at a batch of points, with the intercepts minimised out."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from cvxreg.forms.loss import Softmax
from cvxreg.solve.curvature import Curvature, pseudo_inverse
from cvxreg.solve.objective import Objective
from cvxreg.support.arrays import Array

FEW_COLUMNS = 45
"""Beyond this, a Hessian for each point mostly costs more than the steps that it saves."""
WORTH_LAPACK = 120
"""From this many free variables on, LAPACK forms a factor faster than the active-set kernel adds their columns."""
MOST_ENTRIES = 1_500_000


class Hessians(NamedTuple):
    """As in `Curvature`, on some entries. Each array has one row for each point, or a single one that all share."""

    entries: Array | None
    """None stands for all."""
    dense: Array
    cross: Array
    corner_inverse: Array
    lineage: object

    @classmethod
    def shared(cls, curvature: Curvature, entries: Array | None) -> "Hessians":
        """One for all points."""
        dense = curvature.dense if entries is None else curvature.block(entries)
        return cls(entries, dense[None], curvature.cross[None], curvature.corner_inverse[None], curvature.lineage)

    def of(self, points: Array) -> "Hessians":
        """Those of some points."""
        if len(self.dense) == 1:
            return self
        return Hessians(self.entries, self.dense[points], self.cross[points], self.corner_inverse[points], object())


class Products:
    """The columns, after one of ones, which give each point a Hessian of its own.

    Where they are few, each row's products of two are kept. One matrix product then gives the Hessians at all points.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective, self.width = objective, objective.predictor.width
        X = objective.rows.collect("").X
        self.are_few = X.p <= FEW_COLUMNS and X.n * X.p * X.p <= 2 * MOST_ENTRIES

    @classmethod
    def of(cls, objective: Objective) -> "Products | None":
        """None unless the rows are independent, and the problem is small."""
        products, X = cls(objective), objective.rows.collect("").X
        if objective.loss.compares_rows or objective.size > WORTH_LAPACK or X.n * X.p > MOST_ENTRIES:
            return None
        coupled = isinstance(objective.sample, Softmax) and products.are_few
        return products if coupled or not objective.predictor.outputs else None

    @cached_property
    def _columns(self) -> Array:
        centred = self.objective.centred_columns()
        columns = np.ones((centred.shape[1] + 1, len(centred)))
        columns[1:] = centred.T
        return columns

    @cached_property
    def _pairs(self) -> Array:
        columns, places = self._columns, _places(len(self._columns))
        pairs = np.empty((places[-1, -1] + 1, columns.shape[1]))
        for k, start in enumerate(places[0].tolist()):
            np.multiply(columns[: k + 1], columns[k], out=pairs[start : start + k + 1])
        return pairs

    def _whole(self, seconds: Array) -> Array:
        """With the intercepts first."""
        count, width = len(self._columns), self.width
        if width > 1:
            high, low = _triangle(width)
            weights = np.array([each.left.T[low] * -each.right.T[high] for each in seconds])
            weights[:, low == high] = [each.diagonal.T for each in seconds]
            sums = weights.reshape(-1, weights.shape[2]) @ self._pairs.T
            return sums.reshape(len(seconds), -1).take(_places(count, width), 1)
        if self.are_few and len(seconds) > 1:
            return (seconds @ self._pairs.T).take(_places(count), 1)
        return np.array([(root := self._columns * each) @ root.T for each in np.sqrt(seconds)])

    def hessians(self, seconds: Array) -> Hessians:
        """For each point's second derivatives of the rows."""
        whole, width = self._whole(seconds), self.width
        cross, corner = whole[:, width:, :width], whole[:, :width, :width]
        inverse = pseudo_inverse(corner) * self.objective.predictor.centred
        taken = cross * (inverse * cross.mT) if width == 1 else cross @ inverse @ cross.mT
        return Hessians(None, np.subtract(whole[:, width:, width:], taken, out=taken), cross, inverse, object())


_triangle = cache(np.tril_indices)


@cache
def _places(count: int, width: int = 1) -> Array:
    """Where each entry of a symmetric matrix stands in its packed triangle. With several outputs each pair has one."""
    order = np.arange(count)
    high = np.maximum.outer(order, order)
    places = high * (high + 1) // 2 + np.minimum.outer(order, order)
    if width == 1:
        return places
    return (places[:, None, :, None] + _places(width)[:, None] * (places[-1, -1] + 1)).reshape(count * width, -1)
