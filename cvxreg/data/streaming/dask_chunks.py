"""Chunks of Dask arrays and data frames. Only this file imports Dask, and it is loaded when a user passes one."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from cvxreg.data.streaming.chunks import Chunk, Chunks, cut, is_lazy, length, ranges, require_length
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.memory import TooLarge

FAN_IN = 8


class Pieces(NamedTuple):
    """One argument as a task graph with a key for each run of rows."""

    graph: dict[Any, Any]
    keys: list[Any]
    sizes: Sequence[int] | None


class DaskChunks(Chunks):
    """Each pass is one task graph, run by whichever Dask scheduler is current. The chunks of X are never recut."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.lazy = {name: _whole_rows(name, value) for name, value in arguments.items() if is_lazy(value)}
        if all(map(_keeps_order, self.lazy.values())):
            self.lazy = {name: _projected(value) for name, value in self.lazy.items()}
        self.local = {name: value for name, value in arguments.items() if name not in self.lazy}
        self.pieces = {name: _pieces(value) for name, value in self.lazy.items()}
        self.example, self.sizes = _example(self.lazy["X"]), None
        matching = len({len(each.keys) for each in self.pieces.values()}) == 1
        known = all(each.sizes is not None for each in self.pieces.values())
        if known or not matching or any(length(value) is not None for value in self.local.values()):
            self._align()

    def sized(self, sizes: Sequence[int] | None = None) -> "DaskChunks":
        result = copy(self)
        if sizes is not None:
            result.sizes = sizes
        elif self.sizes is None:
            result._align()
        return result

    def whole(self, purpose: str) -> Chunk:
        raise TooLarge(
            f"{purpose} needs all rows in memory at once, but X is a Dask collection, which is only read in chunks. "
            'If X fits in memory, pass X.compute(). Fits run in chunks with solver="auto" and a loss that is '
            "a sum over the rows, and is read or states its derivatives."
        )

    def _align(self) -> None:
        """Count any chunks of unknown size, and cut the other arguments where X is cut."""
        unknown = {name: _lengths(self.lazy[name]) for name, each in self.pieces.items() if each.sizes is None}
        counted = dask.compute(unknown)[0]
        sizes = {name: list(map(int, counted.get(name, each.sizes))) for name, each in self.pieces.items()}
        self.sizes, local = sizes["X"], {name: v for name, v in self.local.items() if length(v) is not None}
        for name, found in ({k: sum(v) for k, v in sizes.items()} | {k: length(v) for k, v in local.items()}).items():
            require_length(name, found, sum(self.sizes))
        self.pieces = {name: _recut(each, sizes[name], self.sizes) for name, each in self.pieces.items()}
        self.pieces |= {name: _sent(value, self.sizes) for name, value in local.items()}
        self.local = {name: value for name, value in self.local.items() if name not in local}

    def _graph(self, function: Callable[[Chunk], Any], keys: list[Any]) -> dict[Any, Any]:
        """The graph in which each key is the function's result on one chunk."""
        graph = {key: task for each in self.pieces.values() for key, task in each.graph.items()}
        visit = partial(_visit, function, self.local, tuple(self.pieces))
        runs = [None] * len(keys) if self.sizes is None else ranges(self.sizes)
        for key, rows, *needed in zip(keys, runs, *(each.keys for each in self.pieces.values()), strict=True):
            graph[key] = Task(key, visit, rows, *map(TaskRef, needed))
        return graph

    def _fold(self, function: Callable[[Chunk], Any], combine: Callable[[list[Any]], Any]) -> Any:
        keys = _new_keys("pass", len(self.pieces["X"].keys))
        graph = self._graph(function, keys)
        while len(keys) > 1:
            groups = [keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN)]
            keys = _new_keys("combine", len(groups))
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, combine, List(*map(TaskRef, group)))
        return Delayed(keys[0], graph).compute()

    def array(self, function: Callable[[Chunk], Array], shape: Shape) -> Any:
        keys = [(*key, *[0] * len(shape)) for key in _new_keys("predict", len(self.pieces["X"].keys))]
        chunks = (tuple(self.sizes or [np.nan] * len(keys)), *((size,) for size in shape))
        return da.Array(self._graph(function, keys), keys[0][0], chunks, meta=np.empty((0,) * len(chunks)))


def _new_keys(name: str, count: int) -> list[tuple[str, int]]:
    name = f"cvxreg-{name}-{uuid4().hex}"
    return [(name, place) for place in range(count)]


def _visit(
    function: Callable[[Chunk], Any], local: dict[str, Any], names: tuple[str, ...], rows: range | None, *values: Any
) -> Any:
    return function(Chunk(dict(zip(names, values, strict=True)) | local, rows))


def _whole_rows(name: str, value: Any) -> Any:
    """The collection with no row split between chunks."""
    if not isinstance(value, da.Array):
        if not hasattr(type(value), "memory_usage"):
            raise InputError(f"{name} is a lazy {type(value).__name__}. Pass a Dask array or data frame instead.")
        return value
    if value.ndim not in (1, 2):
        raise InputError(f"{name} has shape {value.shape}, but must have one row per observation.")
    if np.isnan(value.shape[1:]).any():
        value = value.copy().compute_chunk_sizes()
    return value.rechunk({1: -1}) if value.ndim == 2 else value


def _keeps_order(value: Any) -> bool:
    """Whether the rows come in the same order whichever columns are read. After a shuffle or join they need not."""
    if isinstance(value, da.Array):
        return True
    from dask.dataframe.dask_expr._expr import Blockwise
    from dask.dataframe.dask_expr.io import IO

    return all(isinstance(step, Blockwise | IO) for step in value.expr.walk())


def _projected(value: Any) -> Any:
    """A frame that reads only its own columns from the source. Full optimization would also move its partitions."""
    return value if isinstance(value, da.Array) else value.simplify()


def _example(X: Any) -> Any:
    if isinstance(X, da.Array) or X.ndim == 1:
        return np.zeros((1, *X.shape[1:]))
    # A missing value would make these types look like text. Objects are judged by their values, in each chunk.
    numbers = {name: float for name, kind in X.dtypes.items() if kind in (bool, object)}
    return X._meta.astype(numbers).reset_index(drop=True).reindex([0])


def _pieces(value: Any) -> Pieces:
    """The graph is left unfused, so that a chunk from which both X and y derive is computed once."""
    if isinstance(value, da.Array):
        parts, sizes = value.to_delayed(optimize_graph=False).ravel(), value.chunks[0]
    else:
        parts, sizes = value.to_delayed(optimize_graph=False), np.nan
    return Pieces(dict(parts[0].dask), [part.key for part in parts], None if np.isnan(sizes).any() else sizes)


def _lengths(value: Any) -> Delayed:
    """The lazy length of each chunk. One column of a frame is enough for that."""
    if not isinstance(value, da.Array) and value.ndim == 2 and _keeps_order(value):
        value = _projected(value[list(value.columns[:1])])
    graph, parts, _ = _pieces(value)
    *keys, whole = _new_keys("count", len(parts) + 1)
    graph |= {key: Task(key, length, TaskRef(part)) for key, part in zip(keys, parts, strict=True)}
    return Delayed(whole, graph | {whole: Task(whole, list, List(*map(TaskRef, keys)))})


def _recut(pieces: Pieces, old: Sequence[int], new: Sequence[int]) -> Pieces:
    """The same rows in chunks of the new sizes."""
    if old == new:
        return pieces
    graph, keys, runs = dict(pieces.graph), _new_keys("recut", len(new)), ranges(old)
    stops = [run.stop for run in runs]
    for key, rows in zip(keys, ranges(new), strict=True):
        last = bisect_left(stops, rows.stop)
        places = [place for place in range(bisect_right(stops, rows.start), last) if runs[place]] + [last]
        cuts = [range(max(rows.start - runs[place].start, 0), rows.stop - runs[place].start) for place in places]
        graph[key] = Task(key, partial(_join, cuts), *(TaskRef(pieces.keys[place]) for place in places))
    return Pieces(graph, keys, new)


def _join(cuts: list[range], *values: Any) -> Any:
    parts = [cut(value, rows) for value, rows in zip(values, cuts, strict=True)]
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts)
    return np.ma.concatenate(parts) if any(map(np.ma.is_masked, parts)) else np.concatenate(parts)


def _sent(value: Any, sizes: Sequence[int]) -> Pieces:
    """An argument in memory, sent to the workers once. Unlike scattered data, it outlives the worker that holds it."""
    # Dask's advice against large graphs is to scatter. Its settings must not be touched before they are loaded.
    quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"} if "distributed" in sys.modules else {}
    with dask.config.set(quiet):
        parts = dask.persist(*(dask.delayed(cut(value, rows), traverse=False) for rows in ranges(sizes)))
    return Pieces({key: task for part in parts for key, task in part.dask.items()}, [p.key for p in parts], sizes)
