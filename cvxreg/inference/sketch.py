"""Weighted quantiles, in one pass over any rows: exact in memory, and from a thinned sample where they are streamed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array

SIZE = 20_000
"""How many quantiles stand for a part of streamed data."""


class Sketch(NamedTuple):
    """Values with their weights."""

    values: Array
    weight: Array | None

    def share_below(self, limit: float) -> float:
        """The share of the weight that lies below a value."""
        return float(np.average(self.values < limit, weights=self.weight))

    def quantiles(self, levels: Array) -> Array:
        """The least value at or below which more than each share of the weight lies."""
        if self.weight is None:
            places = (levels * len(self.values)).astype(int).clip(max=len(self.values) - 1)
            return np.sort(self.values)[places]
        order = self.values.argsort()
        sums = np.cumsum(self.weight[order])
        return self.values[order.take(sums.searchsorted(levels * sums[-1], side="right"), mode="clip")]

    def thinned(self) -> "Sketch":
        """With explicit weights, and at most `SIZE` values."""
        weight = np.ones(len(self.values)) if self.weight is None else self.weight
        if len(self.values) <= SIZE:
            return Sketch(self.values, weight)
        return Sketch(self.quantiles((np.arange(SIZE) + 0.5) / SIZE), np.full(SIZE, weight.sum() / SIZE))


def sketches(rows: Rows, measure: Callable[[Block], list[Sketch]]) -> list[Sketch]:
    """The sketches that `measure` makes of a block, for all rows."""
    return measure(rows) if isinstance(rows, Block) else rows.reduce(partial(_thinned, measure), _merged)


def _thinned(measure: Callable[[Block], list[Sketch]], block: Block) -> list[Sketch]:
    return [each.thinned() for each in measure(block)]


def _merged(parts: Sequence[list[Sketch]]) -> list[Sketch]:
    return [Sketch(*map(np.concatenate, zip(*same, strict=True))).thinned() for same in zip(*parts, strict=True)]
