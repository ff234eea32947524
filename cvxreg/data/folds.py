"""Subsets of the rows, for cross-validation and subsampling, that are gathered only when a pass reaches them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from cvxreg.arrays import Array
from cvxreg.data.rows import Block, Rows

T = TypeVar("T")


@dataclass(frozen=True)
class Subset(Rows):
    """The rows that `select` picks from each block."""

    rows: Rows
    select: Callable[[Block], Array]
    changes: tuple[Callable[[Block], Block], ...] = ()

    def map(self, function: Callable[[Block], T]) -> list[T]:
        return [
            result for each in self.rows.map(partial(_visit, self.select, self.changes, function)) for result in each
        ]

    def transform(self, function: Callable[[Block], Block]) -> "Subset":
        return replace(self, changes=(*self.changes, function))

    def collect(self, purpose: str) -> Block:
        return _gather(self.select, self.changes, self.rows.collect(purpose))


def _gather(select: Callable[[Block], Array], changes: tuple[Callable[[Block], Block], ...], block: Block) -> Block:
    block = block.take(select(block))
    for change in changes:
        block = change(block) if block.X.n else block
    return block


def _visit(
    select: Callable[[Block], Array],
    changes: tuple[Callable[[Block], Block], ...],
    function: Callable[[Block], T],
    block: Block,
) -> list[T]:
    part = _gather(select, changes, block)
    return [function(part)] if part.X.n else []


def positions(block: Block) -> Array:
    """Where the block's rows stand in the whole data."""
    return np.arange(block.X.n) if block.index is None else block.index


def rows_at(wanted: Array, block: Block) -> Array:
    """The block's rows of positive weight among the sorted positions `wanted`, each as often as it is listed."""
    own = positions(block)
    times = np.searchsorted(wanted, own, "right") - np.searchsorted(wanted, own)
    return np.repeat(np.arange(len(own)), times if block.weight is None else times * (block.weight > 0))
