"""Subsets of the rows, for cross-validation and subsampling, that are gathered only when a pass reaches them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from cvxreg.data.rows import Block, Rows, chain, combine_some
from cvxreg.support.arrays import Array

T = TypeVar("T")
Select = Callable[[Block], Array]
"""Gives the positions within a block of the rows that are wanted."""


@dataclass(frozen=True)
class Subset(Rows):
    """The rows that `select` picks from each block."""

    rows: Rows
    select: Select
    changes: tuple[Callable[[Block], Block], ...] = ()

    def map(self, function: Callable[[Block], T]) -> list[T]:
        return chain(self.rows.map(partial(_visit, self.select, self.changes, function)))

    def reduce(self, function: Callable[[Block], T], combine: Callable[[list[T]], T]) -> T:
        visit = partial(_visit, self.select, self.changes, function)
        return combine(self.rows.reduce(visit, partial(combine_some, combine)))

    def transform(self, function: Callable[[Block], Block]) -> "Subset":
        return replace(self, changes=(*self.changes, function))

    def collect(self, purpose: str) -> Block:
        return _gather(self.select, self.changes, self.rows.collect(purpose))


def _gather(select: Select, changes: tuple[Callable[[Block], Block], ...], block: Block) -> Block:
    block = block.take(select(block))
    for change in changes:
        block = change(block) if block.X.n else block
    return block


def _visit(
    select: Select,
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


def total_weight(block: Block) -> tuple[float]:
    """The sum of the rows' weights, in the form that `Rows.total` takes."""
    return (block.total_weight,)
