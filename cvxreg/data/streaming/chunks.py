"""The user's arguments, cut into matching runs of rows that are read one at a time."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.memory import require_memory

T = TypeVar("T")
MAPPED_ENTRIES = 1 << 19
"""How many numbers of a memory map are read at a time."""


class Chunk(NamedTuple):
    """The same rows of X and of the other arguments, not yet validated."""

    arguments: dict[str, Any]
    rows: range | None
    """Where they lie in the whole data, if that is known."""

    def checked_size(self) -> int:
        """The number of rows, on which all arguments must agree."""
        size = length(self.arguments["X"]) if self.rows is None else len(self.rows)
        for name, value in self.arguments.items():
            if length(value) not in (None, size):
                raise InputError(
                    f"A chunk of {name} has {length(value)} rows where {size} were expected. Its chunks must have "
                    "their declared sizes, and be the same each time they are computed."
                )
        return size or 0


class Chunks(ABC):
    """A source of chunks."""

    sizes: Sequence[int] | None
    """The number of rows in each chunk. While it is None, the arguments' chunks are only presumed to match."""
    example: Any
    """One row with the columns and types of X, made without reading it."""

    def fold(self, function: Callable[[Chunk], T], combine: Callable[[list[T]], T]) -> T:
        """One pass. The order of combining is fixed, whichever worker computes a chunk and whenever it finishes.

        An `InputError` travels as a value: the first in row order is raised, and no worker logs a failure.
        """
        result = self._fold(partial(_attempt, function), partial(_combine_attempts, combine))
        if isinstance(result, InputError):
            raise result
        return result

    @abstractmethod
    def _fold(self, function: Callable[[Chunk], Any], combine: Callable[[list[Any]], Any]) -> Any: ...

    @abstractmethod
    def array(self, function: Callable[[Chunk], Array], shape: Shape) -> Any:
        """The function's results as one array, lazy if the chunks are. Each has the chunk's rows, then `shape`."""

    @abstractmethod
    def whole(self, purpose: str) -> Chunk:
        """All rows as one chunk, or `TooLarge`, which says that `purpose` would need them in memory."""

    def sized(self, sizes: Sequence[int] | None = None) -> "Chunks":
        """With known sizes: those given, which a pass found all arguments to have, or else counted ones."""
        return self


class MappedChunks(Chunks):
    """Views of a memory map."""

    sizes: Sequence[int]

    def __init__(self, arguments: dict[str, Any]) -> None:
        X = arguments["X"]
        self.arguments = {name: value.compute() if is_lazy(value) else value for name, value in arguments.items()}
        for name, value in self.arguments.items():
            require_length(name, length(value), len(X))
        step = _mapped_step(X)
        self.sizes, self.example = [min(step, len(X) - start) for start in range(0, len(X), step)], X[:1]

    def _fold(self, function: Callable[[Chunk], Any], combine: Callable[[list[Any]], Any]) -> Any:
        def over(runs: list[range]) -> Any:
            if len(runs) > 1:
                return combine([over(runs[: len(runs) // 2]), over(runs[len(runs) // 2 :])])
            return function(self._chunk(runs[0]))

        return over(ranges(self.sizes))

    def array(self, function: Callable[[Chunk], Array], shape: Shape) -> Array:
        result = np.empty((sum(self.sizes), *shape))
        for rows in ranges(self.sizes):
            result[rows.start : rows.stop] = function(self._chunk(rows))
        return result

    def whole(self, purpose: str) -> Chunk:
        require_memory(8.0 * self.arguments["X"].size, f"{purpose}, which reads the whole memory map at once,")
        return self._chunk(range(sum(self.sizes)))

    def _chunk(self, rows: range) -> Chunk:
        return Chunk({name: cut(value, rows) for name, value in self.arguments.items()}, rows)


def is_lazy(value: Any) -> bool:
    """Whether this is a Dask collection, which it cannot be unless the user has imported Dask."""
    return (dask := sys.modules.get("dask")) is not None and dask.is_dask_collection(value)


def is_long_map(X: Any) -> bool:
    """Whether X is a memory map of several chunks. A wide one is not: its p x p matrix would outgrow it."""
    return isinstance(X, np.memmap) and X.filename is not None and X.ndim in (1, 2) and len(X) > _mapped_step(X)


def _mapped_step(X: Array) -> int:
    columns = max(X[:1].size, 1)
    return max(MAPPED_ENTRIES // columns, columns)


def ranges(sizes: Sequence[int]) -> list[range]:
    """The rows of consecutive chunks."""
    return [range(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def length(value: Any) -> int | None:
    """The number of rows, or None for one value that stands for all rows."""
    if hasattr(value, "shape"):
        return value.shape[0] if value.shape else None
    return len(value) if isinstance(value, Sequence) and not isinstance(value, str) else None


def cut(value: Any, rows: range) -> Any:
    """Some rows by position, without a copy."""
    return value if length(value) is None else getattr(value, "iloc", value)[rows.start : rows.stop]


def require_length(name: str, found: int | None, n: int) -> None:
    """Raise unless an argument has as many rows as X."""
    if found not in (None, n):
        raise InputError(f"{name} has {found} rows, but X has {n} rows. Give one value per row.")


@contextmanager
def numbered(rows: range | Array | None) -> Iterator[None]:
    """Make an `InputError` that points "at row i" of a chunk point at that row of the whole data."""
    try:
        yield
    except InputError as error:
        if (found := re.fullmatch(r"(.*at row )(\d+)(.*)", str(error), re.DOTALL)) is None:
            raise
        row = f"{found[2]} of one chunk" if rows is None else rows[int(found[2])]
        raise type(error)(f"{found[1]}{row}{found[3]}") from None


def _attempt(function: Callable[[Chunk], T], chunk: Chunk) -> T | InputError:
    try:
        return function(chunk)
    except InputError as error:
        return type(error)(str(error))  # without the traceback, which holds on to the chunk


def _combine_attempts(combine: Callable[[list[Any]], Any], results: list[Any]) -> Any:
    return next((each for each in results if isinstance(each, InputError)), None) or combine(results)
