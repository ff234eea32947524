"""Folds of counted observations. Under `frequency_weights`, those that share a row may fall in different folds."""

from dataclasses import dataclass, replace

import numpy as np

from cvxreg.data.counts import by_outcome, draw_counts, whole_counts
from cvxreg.data.folds import Select
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.selection.sample import RawSample, Sample, take_rows
from cvxreg.selection.splits import Splits, all_strata
from cvxreg.support.arrays import Array

PURPOSE = "Splitting rows by their frequency_weights"


@dataclass(frozen=True, eq=False)
class Counted:
    """Selects this many of each row's observations."""

    counts: Array

    def __call__(self, block: Block) -> Array:
        return np.flatnonzero(self.counts)


def narrowed(sample: Sample, select: Select) -> Sample:
    """The sample, weighted by how many of each row's observations are selected."""
    if not isinstance(select, Counted):
        return sample
    weight = select.counts.astype(float)
    data = replace(sample.data, rows=replace(sample.data.rows.collect(PURPOSE), weight=weight), moments=None)
    if isinstance(sample, RawSample):
        return replace(sample, data=data, divisible=sample.divisible | {"sample_weight": weight})
    return replace(sample, data=data)


def with_single_outcomes(sample: Sample) -> Sample:
    """The sample with successes and failures in rows of their own, so that a row's observations are all alike."""
    if not sample.data.proportions:
        return sample
    rows = by_outcome(sample.data.rows.collect(PURPOSE))
    data = replace(sample.data, rows=rows, moments=None)
    twice = np.tile(np.arange(rows.X.n // 2), 2)
    if not isinstance(sample, RawSample):
        return replace(sample, data=data, raw=take_rows(sample.raw, twice))
    divisible = {name: take_rows(value, twice) for name, value in sample.divisible.items()}
    return replace(sample, data=data, divisible=divisible | {"y": rows.y, "sample_weight": rows.weight})


class CountedFolds(Splits):
    """Every observation goes to a random fold. The folds are even, in all and within each class."""

    partition = False

    def __init__(self, sample: Sample, count: int, rng: np.random.Generator) -> None:
        self.count, self.counts = count, whole_counts(sample.data.rows.collect(PURPOSE).weight_or_ones)
        if count > self.counts.sum():
            raise InputError(f"cv is {count}, but the weights count {self.counts.sum()} rows. Use fewer folds.")
        strata, dealt = all_strata(sample.data), 0
        self.tests = np.zeros((count, len(strata)), np.int64)
        for stratum in range(strata.max() + 1):
            left = self.counts * (strata == stratum)
            size = int(left.sum())
            if size < 2:
                raise InputError(
                    "A class of y has only one observation, so one fold could not learn it. "
                    "Merge it with another class, or drop the row."
                )
            for turn in range(count):
                drawn = draw_counts(left, (size + count - 1 - turn) // count, rng)
                self.tests[(dealt + turn) % count] += drawn
                left -= drawn
            dealt += size

    def train(self, fold: int) -> Select:
        return Counted(self.counts - self.tests[fold])

    def test(self, fold: int) -> Select:
        return Counted(self.tests[fold])
