"""The columns of X: their names, and how arguments that refer to them are resolved."""

from collections.abc import Callable, Hashable, Iterable, Iterator, KeysView, Mapping, ValuesView
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from cvxreg.errors import InputError
from cvxreg.support.arguments import brief, numbers
from cvxreg.support.arrays import Array, Shape, by_row

PerColumn: TypeAlias = Any
"""One number, one per column, or a mapping from column names to numbers."""


@dataclass(frozen=True)
class Columns:
    """What a penalty or a fit needs to know about the columns of X."""

    count: int
    names: tuple[Hashable, ...] | None = None
    terms: tuple[str, ...] | None = None
    """The formula term that each column came from."""
    encode: Callable[[Any], Any] | None = None
    """Turns new raw data into these columns, as a formula or a basis does."""
    offset: str | Callable[[Any], Array] | None = None
    """The column of the raw data that held the offset, or a formula's function of them. `predict` takes it too."""
    raw: "Columns | None" = None
    """The columns that smooth terms turned into these."""
    index: Any = field(default=None, compare=False)
    """The index of a signal that came from pandas."""
    responses: tuple[Hashable, ...] | None = field(default=None, compare=False)
    """The names of y's columns, if it had any."""

    def hulls(self) -> list[Any]:
        """A `Hull` for each set of columns that are smooth functions of the same raw data."""
        return getattr(self.encode, "hulls", list)()

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: place for place, name in enumerate(self.names or ())}

    def label(self, place: int) -> str:
        """How a message refers to a column."""
        return f"column {place}" if self.names is None else f"column {self.names[place]!r}"

    def locate(self, wanted: Any, argument: str) -> Array:
        """The positions of columns given by index, name, formula term, slice or boolean mask."""
        places = self._select(wanted, argument)
        if not len(places):
            raise InputError(f"{argument} names no column. Give at least one.")
        return np.array(places)

    def _select(self, wanted: Any, argument: str) -> Any:
        if isinstance(wanted, slice):
            if not all(isinstance(end, Integral | None) for end in (wanted.start, wanted.stop, wanted.step)):
                raise InputError(f"{argument} is {wanted}, but a slice takes positions. Give names as a list.")
            return np.arange(self.count)[wanted]
        items = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if _is_named(wanted):
                items = [name for name, chosen in wanted.items() if chosen]
            elif len(items) == self.count:
                return np.flatnonzero(items)
            else:
                raise InputError(f"{argument} is a mask of length {len(items)}, but there are {self.count} columns.")
        return [place for item in items for place in self._find(item, argument)]

    def _find(self, item: Any, argument: str) -> list[int]:
        if isinstance(item, Integral):
            place = int(item)
            if self._positions.get(place, place) != place:
                raise InputError(
                    f"{argument} holds {place}, which is both a position and another column's name. "
                    "Give the frame string column names."
                )
            if not 0 <= place < self.count:
                raise InputError(f"{argument} holds the index {place}, out of range: use 0 to {self.count - 1}.")
            return [place]
        if isinstance(item, Hashable) and item in self._positions:
            return [self._positions[item]]
        for labels in (self.terms, self.names) if self.terms and isinstance(item, str) else ():
            # A formula's terms are respaced when it is parsed.
            if found := [place for place, each in enumerate(labels or ()) if _unspaced(each) == _unspaced(item)]:
                return found
        known = f"the columns are {brief(list(self.names))}" if self.names else "X has no names, so use integer indices"
        raise InputError(f"{argument} holds the unknown column {item!r}; {known}.")

    def by_term(self) -> dict[Any, Array]:
        """The positions of each term's columns, in the terms' order. Empty without terms."""
        terms = np.array(self.terms)
        return {term: np.flatnonzero(terms == term) for term in dict.fromkeys(self.terms or ())}

    def in_order(self, values: Any) -> Any:
        """A pandas object that is indexed by the columns' names, in their order. Anything else as it is."""
        if hasattr(values, "iloc") and self.names and set(values.index) == set(self.names):
            return values.loc[list(self.names)]
        return values

    def subset(self, places: Array) -> "Columns":
        """The columns at these positions."""
        names = self.names and tuple(self.names[place] for place in places)
        return Columns(len(places), names, self.terms and tuple(self.terms[place] for place in places))

    def spread(self, values: PerColumn, argument: str, default: float) -> Array:
        """A per-column argument as an array; a mapping gives `default` to the columns that it leaves out."""
        if isinstance(values, Mapping):
            result = np.full(self.count, default)
            for name, value in values.items():
                result[self.locate([name], argument)] = value
            return result
        if values.ndim and len(values) != self.count:
            raise InputError(f"{argument} has {len(values)} entries for {self.count} columns. Give one per column.")
        return values


def _unspaced(label: Hashable) -> str:
    return "".join(str(label).split()).replace('"', "'").replace("^", "**")


def _is_named(values: Any) -> bool:
    """Whether this is a pandas Series whose index is more than its positions."""
    return hasattr(values, "iloc") and values.ndim == 1 and list(values.index) != list(range(len(values)))


def private_columns(wanted: Any) -> Any:
    """A copy of an argument that names columns. It can be read many times, and the caller cannot change it."""
    return list(wanted) if isinstance(wanted, Iterator | KeysView | ValuesView) else copy(wanted)


def per_column(values: PerColumn, argument: str, *, least: float = -np.inf, infinite: bool = False) -> PerColumn:
    """Check a per-column argument. A pandas Series with named entries counts as a mapping."""
    if isinstance(values, Mapping) or _is_named(values):
        named = dict(values.items())
        checked = numbers(list(named.values()), argument, least=least, infinite=infinite)
        return dict(zip(named, checked.tolist(), strict=True))
    return numbers(values, argument, least=least, infinite=infinite)


def per_entry(values: Array, shape: Shape, argument: str) -> Array:
    """A resolved per-column argument, broadcast over a coefficient vector or the rows of a coefficient matrix."""
    if values.ndim > 1 and values.shape != shape:
        raise InputError(f"{argument} has shape {values.shape}, but the coefficients have shape {shape}.")
    return np.broadcast_to(by_row(values, np.empty((0,) * len(shape))) if values.ndim == 1 else values, shape)
