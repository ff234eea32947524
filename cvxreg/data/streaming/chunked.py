"""Rows that are never in memory together: those of a Dask array or frame, or of a memory map."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.rows import Block, Rows, chain, combine_some
from cvxreg.data.streaming.chunks import Chunk, Chunks, MappedChunks, is_lazy, is_long_map, numbered
from cvxreg.data.streaming.survey import Survey, merge_surveys, read_block, survey_chunk, with_classes
from cvxreg.data.validated import Dataset, Response
from cvxreg.errors import InputError
from cvxreg.support.memory import require_memory

T = TypeVar("T")


@dataclass(frozen=True)
class ChunkedRows(Rows):
    """Blocks that are read, changed and visited where their chunks are, and dropped again."""

    chunks: Chunks
    read: Callable[[Chunk], Block | None]
    changes: tuple[Callable[[Block], Block], ...] = ()

    def map(self, function: Callable[[Block], T]) -> list[T]:
        return self.chunks.fold(partial(_visit, self.read, self.changes, function), chain)

    def reduce(self, function: Callable[[Block], T], combine: Callable[[list[T]], T]) -> T:
        found = self.chunks.fold(partial(_visit, self.read, self.changes, function), partial(combine_some, combine))
        return combine(found)

    def transform(self, function: Callable[[Block], Block]) -> "ChunkedRows":
        return replace(self, changes=(*self.changes, function))

    def collect(self, purpose: str) -> Block:
        (block,) = _visit(self.read, self.changes, lambda block: block, self.chunks.whole(purpose))
        return block


def _visit(
    read: Callable[[Chunk], Block | None],
    changes: tuple[Callable[[Block], Block], ...],
    function: Callable[[Block], T],
    chunk: Chunk,
) -> list[T]:
    """The function's result on the chunk's block, or nothing if no rows are left in it."""
    if (block := read(chunk)) is None:
        return []
    for change in changes:
        if not (block := change(block)).X.n:
            return []
    with numbered(block.index):
        return [function(block)]


def streams(X: Any) -> bool:
    """Whether X is read in chunks."""
    return is_lazy(X) or is_long_map(X)


def open_chunks(**arguments: Any) -> Chunks:
    """The chunks of an X that `streams`, each with the same rows of the other arguments."""
    if not is_lazy(arguments["X"]):
        return MappedChunks(arguments)
    from cvxreg.data.streaming.dask_chunks import DaskChunks

    return DaskChunks(arguments)


def prepare(loss: Response, X: Any, y: Any, sample_weight: Any, offset: Any) -> Dataset:
    """Validate and measure chunked data in one pass, which for squared loss is the only one."""
    if y is None:
        inputs.per_row(y, "y", None)
    inputs.require_aligned(y=y, sample_weight=sample_weight, offset=offset)
    chunks = open_chunks(X=X, y=y, sample_weight=sample_weight, offset=offset)
    columns = inputs.as_design(chunks.example)[1]
    require_memory(
        48.0 * columns.count**2,
        f"The {columns.count} x {columns.count} matrix of a fit on chunked data",
        "Use fewer columns.",
    )
    chunks, survey = _first_pass(loss, columns, chunks)
    if not survey.sample:
        raise InputError(f"X has no rows: its shape is {0, columns.count}.")
    if not survey.moments:
        raise InputError("sample_weight is zero in every chunk. At least one weight must be positive.")
    (sample,), (moments,), classes = survey.sample, survey.moments, None
    if loss.classifies:
        classes, moments = with_classes(loss, moments, *survey.tallies)
        sample = loss.encode(sample, classes)
    rows = ChunkedRows(chunks, partial(read_block, loss, partial(loss.encode, classes=classes)))
    known = moments if offset is None or loss.of_residual else None
    outputs, proportions = loss.outputs(sample), loss.classifies and classes is None
    return Dataset(rows, columns, outputs, sample, offset is not None, classes, known, proportions=proportions)


def _first_pass(loss: Response, columns: Columns, chunks: Chunks) -> tuple[Chunks, Survey]:
    """Chunks of unknown size nearly always match, so they are only counted if presuming that fails.

    The repeated pass then either succeeds, or knows which row of the whole data is at fault.
    """
    try:
        survey = chunks.fold(partial(survey_chunk, loss, columns), partial(merge_surveys, loss))
        return chunks.sized(survey.sizes), survey
    except InputError:
        if chunks.sizes is not None:
            raise
    return _first_pass(loss, columns, chunks.sized())
