"""The first pass over chunked data, which validates it, finds its classes and measures its moments at once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.design import Dense
from cvxreg.data.moments import Moments, block_moments, merge
from cvxreg.data.rows import Block, chain
from cvxreg.data.streaming.chunks import Chunk, numbered
from cvxreg.data.validated import Response, thinned
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, sum_by

MOST_CLASSES = 1000
"""With more distinct labels than this in one chunk, the loss is asked at once whether they can be classes."""


class Tally(NamedTuple):
    """The distinct labels of the weighted rows, with the number and the total weight of the rows of each."""

    labels: Array
    counts: Array
    weights: Array


class Survey(NamedTuple):
    """What the first pass learns from some chunks. Each list is empty if they have nothing to tell."""

    sizes: list[int]
    sample: list[Array]
    moments: list[Moments]
    """For a loss that classifies, y is 0 here: its encoding depends on classes that other chunks may hold."""
    tallies: list[Tally]


def read_block(loss: Response, classes: Array | None, chunk: Chunk) -> Block | None:
    """The chunk as a validated block, or None if it has no rows. Labels stay raw until the classes are known."""
    if not (n := chunk.checked_size()):
        return None
    X, y, weight, offset = (chunk.arguments[name] for name in ("X", "y", "sample_weight", "offset"))
    inputs.require_aligned(X=X, y=y, sample_weight=weight, offset=offset)
    with numbered(chunk.rows):
        design, y = inputs.as_design(X)[0], inputs.per_row(y, "y", n, labels=loss.classifies)
        weight = None if weight is None else inputs.as_weights(weight, n)
        offset = None if offset is None else inputs.as_offset(offset, n)
        if classes is not None or not loss.classifies:
            y = loss.encode(y, classes)
            if offset is not None and offset.shape[1:] not in ((), loss.outputs(y)):
                raise InputError(f"offset has {offset.shape[1]} columns, which does not match the predictions.")
    return Block(design, y, weight, offset, None if chunk.rows is None else np.arange(n) + chunk.rows.start)


def survey_chunk(loss: Response, columns: Columns, chunk: Chunk) -> Survey:
    """Validate and measure one chunk."""
    if (block := read_block(loss, None, chunk)) is None:
        return Survey([0], [], [], [])
    survey, kept = Survey([block.X.n], [thinned(block.y)], [], []), block.weighted_only()
    if kept.X.n:
        if loss.classifies:
            survey.tallies.append(_tally(loss, kept))
            kept = replace(kept, y=np.zeros(kept.X.n), offset=None)
        survey.moments.append(block_moments(kept.offset_removed(), gram=loss.is_squares))
    if kept.X.n < block.X.n or not np.isfinite(survey.moments[0].squares).all():
        with numbered(chunk.rows):
            inputs.require_finite(block.X, columns)
    return survey


def merge_surveys(parts: list[Survey]) -> Survey:
    """The survey of consecutive chunks together."""
    sizes, samples, moments, tallies = map(chain, zip(*parts, strict=True))
    return Survey(
        sizes,
        samples and [thinned(np.concatenate(samples))],
        moments and [merge(moments)],
        tallies and [_distinct(*map(np.concatenate, zip(*tallies, strict=True)))],
    )


def with_classes(loss: Response, moments: Moments, tally: Tally) -> tuple[Array, Moments]:
    """The classes, and the moments with those of the encoded labels in place of y's."""
    # Repeats tell classes from a continuous y, whose values occur once each.
    classes = loss.find_classes(np.repeat(tally.labels, np.minimum(tally.counts, 3).astype(int)))
    encoded = Block(Dense(np.zeros((len(classes), 0))), loss.encode(tally.labels, classes), tally.weights)
    y = block_moments(encoded, gram=False)
    return classes, replace(
        moments, mean=np.append(moments.mean[:-1], y.mean), squares=np.append(moments.squares[:-1], y.squares)
    )


def _tally(loss: Response, block: Block) -> Tally:
    if block.y.ndim > 1:
        loss.find_classes(block.y)
    tally = _distinct(block.y, np.ones(block.X.n), block.weight_or_ones)
    if len(tally.labels) > MOST_CLASSES:
        loss.find_classes(block.y)
    return tally


def _distinct(labels: Array, counts: Array, weights: Array) -> Tally:
    try:
        labels, which = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("y holds labels of several types, which cannot be sorted. Convert them to strings.") from None
    return Tally(labels, sum_by(which, counts, len(labels)), sum_by(which, weights, len(labels)))
