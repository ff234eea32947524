"""Weights and the size of a sample: a row is one observation, unless `frequency_weights` makes its weight a count."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

MOST_COUNTED = 10**9
"""NumPy draws without replacement from fewer items than this."""


def are_counts(frequency_weights: Any) -> bool:
    """Check the argument `frequency_weights`."""
    if not isinstance(frequency_weights, bool | np.bool_):
        raise InputError(
            f"frequency_weights is {brief(frequency_weights)}, but must be True or False. "
            "Give the counts themselves as sample_weight."
        )
    return bool(frequency_weights)


def whole_counts(weight: Array) -> Array:
    """The weights as integers, for a method that takes single observations out of a row."""
    counts = np.rint(weight)
    # Trials times a proportion that was printed with seven digits are still a count.
    if (broken := ~np.isclose(weight, counts, rtol=1e-6, atol=1e-6)).any():
        raise InputError(
            f"frequency_weights=True needs whole numbers here, but a row stands for {weight[broken][0]:g} "
            "observations. Round sample_weight, or leave frequency_weights out."
        )
    return counts.astype(np.int64)


def draw_counts(counts: Array, size: int, rng: np.random.Generator) -> Array:
    """How many of each row's observations are among `size` that are drawn without replacement."""
    if counts.sum() >= MOST_COUNTED:
        raise InputError(
            f"The weights count {counts.sum():.3g} observations, too many to split. "
            "Leave frequency_weights out, which keeps each row whole."
        )
    return rng.multivariate_hypergeometric(counts, size)


def by_outcome(block: Block) -> Block:
    """Rows of proportions as rows of successes followed by rows of failures, which share out the weights."""
    n = block.X.n
    weight = np.concatenate([block.y, 1 - block.y]) * np.tile(block.weight_or_ones, 2)
    return replace(block.take(np.tile(np.arange(n), 2)), y=np.repeat([1.0, 0.0], n), weight=weight)
