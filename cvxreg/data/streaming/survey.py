"""The first pass over chunked data, which validates it, finds its classes and measures its moments at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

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
"""With more distinct labels than this, the loss is asked at once whether they can be classes."""


class Tally(NamedTuple):
    """The distinct labels of the weighted rows, with the number and the total weight of the rows of each."""

    labels: Array
    counts: Array
    weights: Array
    levels: list[Any] | None
    """Their order, if every chunk is a categorical that states the same one."""


class Survey(NamedTuple):
    """What the first pass learns from some chunks. Each list is empty if they have nothing to tell."""

    sizes: list[int]
    sample: list[Array]
    moments: list[Moments]
    """For a loss that classifies, y is 0 here unless it holds numbers: a label's encoding depends on classes
    that other chunks may hold."""
    tallies: list[Tally]


def read_block(loss: Response, encode: Callable[[Array], Array] | None, chunk: Chunk) -> Block | None:
    """The chunk as a validated block, or None if it has no rows. Without `encode`, labels stay raw."""
    if not (n := chunk.checked_size()):
        return None
    X, y, weight, offset = (chunk.arguments[name] for name in ("X", "y", "sample_weight", "offset"))
    inputs.require_aligned(X=X, y=y, sample_weight=weight, offset=offset)
    with numbered(chunk.rows):
        design, y = inputs.as_design(X)[0], inputs.per_row(y, "y", n, labels=loss.classifies)
        weight = None if weight is None else inputs.as_weights(weight, n)
        offset = None if offset is None else inputs.as_offset(offset, n)
        if encode is not None:
            y = encode(y)
            if offset is not None and offset.shape[1:] not in ((), loss.outputs(y)):
                raise InputError(f"offset has {offset.shape[1]} columns, which does not match the predictions.")
    return Block(design, y, weight, offset, None if chunk.rows is None else np.arange(n) + chunk.rows.start)


def survey_chunk(loss: Response, columns: Columns, chunk: Chunk) -> Survey:
    """Validate and measure one chunk."""
    if (block := read_block(loss, None if loss.classifies else partial(loss.encode, classes=None), chunk)) is None:
        return Survey([0], [], [], [])
    survey, kept = Survey([block.X.n], [thinned(block.y)], [], []), block.weighted_only()
    if kept.X.n:
        if loss.classifies:
            survey.tallies.append(_tally(loss, kept, inputs.levels(chunk.arguments["y"])))
            y = kept.y.astype(float) if inputs.holds_numbers(kept.y) else np.zeros(kept.X.n)
            kept = replace(kept, y=y, offset=None)
        survey.moments.append(block_moments(kept.offset_removed(), gram=loss.is_squares))
    if kept.X.n < block.X.n or not np.isfinite(survey.moments[0].squares).all():
        with numbered(chunk.rows):
            inputs.require_finite(block.X, columns)
    return survey


def merge_surveys(loss: Response, parts: list[Survey]) -> Survey:
    """The survey of consecutive chunks together."""
    sizes, samples, moments, tallies = map(chain, zip(*parts, strict=True))
    return Survey(
        sizes,
        samples and [thinned(np.concatenate(samples))],
        moments and [merge(moments)],
        tallies and [_merge_tallies(loss, tallies)],
    )


def with_classes(loss: Response, moments: Moments, tally: Tally) -> tuple[Array | None, Moments]:
    """The classes, and the moments with those of the encoded labels in place of y's."""
    if (classes := _classes(loss, tally)) is None:
        return None, moments
    encoded = Block(Dense(np.zeros((len(classes), 0))), loss.encode(tally.labels, classes), tally.weights)
    y = block_moments(encoded, gram=False)
    return classes, replace(
        moments, mean=np.append(moments.mean[:-1], y.mean), squares=np.append(moments.squares[:-1], y.squares)
    )


def _classes(loss: Response, tally: Tally) -> Array | None:
    # Repeats tell classes from a continuous y, whose values occur once each.
    return loss.find_classes(np.repeat(tally.labels, np.minimum(tally.counts, 3).astype(int)), tally.levels)


def _tally(loss: Response, block: Block, levels: list[Any] | None) -> Tally:
    if block.y.ndim > 1:
        loss.find_classes(block.y)
    return _distinct(loss, block.y, np.ones(block.X.n), block.weight_or_ones, levels)


def _merge_tallies(loss: Response, tallies: list[Tally]) -> Tally:
    labels, counts, weights, orders = zip(*tallies, strict=True)
    levels = orders[0] if all(order == orders[0] for order in orders) else None
    return _distinct(loss, np.concatenate(labels), np.concatenate(counts), np.concatenate(weights), levels)


def _distinct(loss: Response, labels: Array, counts: Array, weights: Array, levels: list[Any] | None) -> Tally:
    try:
        labels, which = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("y holds labels of several types, which cannot be sorted. Convert them to strings.") from None
    tally = Tally(labels, sum_by(which, counts, len(labels)), sum_by(which, weights, len(labels)), levels)
    if len(labels) > MOST_CLASSES and _classes(loss, tally) is None:
        # Proportions may all differ. The two ends and one between them show what they are.
        kept = [0, 1, -1]
        return Tally(labels[kept], tally.counts[kept], tally.weights[kept], levels)
    return tally
