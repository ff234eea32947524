"""The observations, as one block in memory or as many blocks that are visited in turn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from cvxreg.data.design import Design
from cvxreg.support.arrays import Array, by_row

T = TypeVar("T")


class Rows(ABC):
    """Observations that solvers reach only by mapping a function over their blocks. Each `map` is one pass."""

    @abstractmethod
    def map(self, function: Callable[["Block"], T]) -> list[T]:
        """The function's result on each block that has rows, in order."""

    @abstractmethod
    def transform(self, function: Callable[["Block"], "Block"]) -> "Rows":
        """The rows with each block changed. This is not a pass."""

    @abstractmethod
    def collect(self, purpose: str) -> "Block":
        """All rows as one block, or an `InputError` which says that `purpose` would need them in memory."""

    def reduce(self, function: Callable[["Block"], T], combine: Callable[[list[T]], T]) -> T:
        """The function's results, combined in order. `combine` may be applied in stages, next to the data."""
        return combine(self.map(function))

    def total(self, function: Callable[["Block"], tuple[Any, ...]]) -> tuple[Any, ...]:
        """The function's results, summed over the blocks term by term."""
        return self.reduce(function, _sum_terms)


def chain(results: Iterable[list[T]]) -> list[T]:
    """The lists, one after another."""
    return [item for items in results for item in items]


def combine_some(combine: Callable[[list[T]], T], results: list[list[T]]) -> list[T]:
    """`combine` for results that are each a list of one, or empty where a block had no rows."""
    return [combine(found)] if (found := chain(results)) else []


def _sum_terms(results: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(sum(terms[1:], terms[0]) for terms in zip(*results, strict=True))


@dataclass(frozen=True)
class Block(Rows):
    """Observations in memory. `y` is encoded for the loss, and `weight` is as the user gave it."""

    X: Design
    y: Array
    weight: Array | None = None
    offset: Array | None = None
    index: Array | None = None
    """The positions of these rows in the whole data; None for data in memory."""
    extra: Any = None
    """The columns of `data=`, as an `Extra`."""

    @property
    def weight_or_ones(self) -> Array:
        """Each row's weight, which is 1 if none were given."""
        return np.ones(self.X.n) if self.weight is None else self.weight

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights."""
        return float(self.X.n if self.weight is None else self.weight.sum())

    def map(self, function: Callable[["Block"], T]) -> list[T]:
        return [function(self)]

    def transform(self, function: Callable[["Block"], "Block"]) -> "Block":
        return function(self)

    def collect(self, purpose: str) -> "Block":
        return self

    def take(self, index: Any) -> "Block":
        """Some of the rows."""
        weight, offset, places = (None if a is None else a[index] for a in (self.weight, self.offset, self.index))
        return Block(self.X.rows(index), self.y[index], weight, offset, places, self.extra and self.extra.take(index))

    def weighted_only(self) -> "Block":
        """Without the rows of weight 0."""
        return self if self.weight is None or self.weight.all() else self.take(self.weight > 0)

    def offset_removed(self) -> "Block":
        """With the offset subtracted from y, which changes nothing for a loss of the residual."""
        if self.offset is None:
            return self
        y, offset = (by_row(a, b) if a.ndim < b.ndim else a for a, b in ((self.y, self.offset), (self.offset, self.y)))
        return replace(self, y=y - offset, offset=None)

    def with_offset(self, eta: Array, *, each: bool = False) -> Array:
        """A linear predictor of shape (n,) or (n, K), or `each` of several, plus the offset."""
        if self.offset is None:
            return eta
        return eta + (by_row(self.offset, eta[0] if each else eta) if self.offset.ndim == 1 else self.offset)

    def linear_predictor(self, coef: Array, intercept: Any) -> Array:
        """b0 + X b + offset, for one fit in the user's units."""
        return self.with_offset(self.X.predict(coef.T).T + intercept)

    def weigh(self, values: Array) -> Array:
        """Each row's values times its weight."""
        return values if self.weight is None else values * by_row(self.weight, values)
