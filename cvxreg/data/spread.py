"""A spread that outliers do not inflate, with weights counted as repeats, in one pass over any rows."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array

SKETCH = 20_000
"""How many quantiles stand for a part of streamed data."""
NORMAL_IQR = 1.34


class _Sketch(NamedTuple):
    """Values with their weights, and their first three power sums."""

    values: Array
    weight: Array | None
    sums: Array

    def at(self, ranks: Array) -> Array:
        """The values at these positions, once they are sorted and repeated."""
        if self.weight is None:
            places = ranks.astype(int).clip(max=len(self.values) - 1)
            return np.partition(self.values, places.ravel())[places]
        order = self.values.argsort()
        return self.values[order.take(np.cumsum(self.weight[order]).searchsorted(ranks, side="right"), mode="clip")]

    def thinned(self) -> "_Sketch":
        """With explicit weights, and at most `SKETCH` values."""
        whole = self._replace(weight=np.ones(len(self.values))) if self.weight is None else self
        if len(self.values) <= SKETCH:
            return whole
        share = self.sums[0] / SKETCH
        return _Sketch(whole.at((np.arange(SKETCH) + 0.5) * share), np.full(SKETCH, share), self.sums)

    def spread(self) -> float:
        """The lesser of the standard deviation and the scaled interquartile range."""
        n, first, second = self.sums
        places = (n - 1) * np.array([0.25, 0.75])
        below, above = self.at(places // 1 + np.array([[0], [1]]))
        low, high = below + places % 1 * (above - below)
        return min(np.sqrt(max(second - first**2 / n, 0) / (n - 1)), (high - low) / NORMAL_IQR)


def robust_spreads(rows: Rows) -> Array:
    """Silverman's spread of each column of a matrix y that lies around 0, as residuals do."""
    return np.array([each.spread() for each in rows.reduce(partial(_sketches, not isinstance(rows, Block)), _merged)])


def _sketches(thin: bool, block: Block) -> list[_Sketch]:
    n = block.total_weight
    pairs = ((values, block.weigh(values)) for values in block.y.T)
    sketches = [_Sketch(v, block.weight, np.array([n, weighed.sum(), weighed @ v])) for v, weighed in pairs]
    return [each.thinned() for each in sketches] if thin else sketches


def _merged(parts: Sequence[list[_Sketch]]) -> list[_Sketch]:
    if len(parts) == 1:
        return parts[0]
    columns = (zip(*sketches, strict=True) for sketches in zip(*parts, strict=True))
    return [_Sketch(np.concatenate(v), np.concatenate(w), np.sum(sums, 0)).thinned() for v, w, sums in columns]
