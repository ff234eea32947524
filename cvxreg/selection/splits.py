"""Which rows each fold trains and tests on."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.dataset import Dataset
from cvxreg.data.folds import Select, positions, rows_at
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.losses.classes import class_index
from cvxreg.support.arguments import brief, whole_number
from cvxreg.support.arrays import Array


class Splits(ABC):
    """Folds that are looked up block by block, so that they serve data in memory and streamed data alike."""

    count: int
    partition: bool
    """Whether every row is tested once, and each fold trains on all the rows that it does not test."""

    @abstractmethod
    def train(self, fold: int) -> Select:
        """The rows of positive weight that a fold is fitted to."""

    @abstractmethod
    def test(self, fold: int) -> Select:
        """The rows of positive weight that a fold is scored on."""


def _count_strata(data: Dataset) -> int:
    """One for each class. Proportions have two: rows with a success, and rows without."""
    return 2 if data.proportions else 1 if data.classes is None else len(data.classes)


def _strata(classifies: bool, block: Block) -> Array:
    """Each row's class, or 0 without classes, and -1 for a row of weight 0."""
    strata = class_index(block.y) if classifies else np.zeros(block.X.n, np.intp)
    return strata if block.weight is None else np.where(block.weight > 0, strata, -1)


def _census(classifies: bool, count: int, block: Block) -> tuple[int, Array]:
    return int(positions(block)[0]), np.bincount(_strata(classifies, block) + 1, minlength=count + 1)[1:]


class Dealt(Splits):
    """Each run of `count` consecutive rows of a class is dealt to the folds in a random order.

    A row's fold depends only on its rank within its class, so it is the same however the rows are chunked.
    """

    partition = True

    def __init__(self, data: Dataset, count: int, seed: int, unweighted: bool) -> None:
        self.count, self.seed, self.classifies = count, seed, _count_strata(data) > 1
        self.before: dict[int, Array] = {}
        """By a block's first position, how many rows of each class precede it. Empty if ranks are positions."""
        if unweighted and not self.classifies and data.moments is not None:
            self.sizes = np.array([data.moments.count])
        else:
            firsts, sizes = zip(*data.rows.map(partial(_census, self.classifies, _count_strata(data))), strict=True)
            self.before = dict(zip(firsts, np.cumsum(sizes, 0) - sizes, strict=True))
            self.sizes = np.sum(sizes, 0)
        if count > self.sizes.sum():
            raise InputError(f"cv is {count}, but there are only {self.sizes.sum()} weighted rows. Use fewer folds.")
        if data.classes is not None and self.sizes.min() < 2:
            raise InputError(
                f"y has only one row of class {data.classes.tolist()[self.sizes.argmin()]!r}, so one fold could not "
                "learn that class. Merge it with another class, or drop the row."
            )

    def reshuffled(self, seed: int) -> "Dealt":
        """The same rows dealt anew, without another pass over them."""
        other = copy(self)
        other.seed = seed
        return other

    def labels(self, block: Block) -> Array:
        """Each row's fold, and -1 for a row of weight 0."""
        strata, k = _strata(self.classifies, block), self.count
        labels, start = np.full(len(strata), -1), int(positions(block)[0])
        for stratum, first in enumerate(self.before[start] if self.before else [start]):
            members = np.flatnonzero(strata == stratum)
            ranks, skipped = first + np.arange(len(members)), int(first - first % k)
            stream = np.random.Generator(np.random.PCG64([self.seed, stratum]).advance(skipped))
            shuffled = stream.random((len(members) // k + 2, k)).argsort(1).ravel()[ranks - skipped]
            # The rows beyond each class's last full run go round the folds in turn, which evens out their sizes.
            in_turn = (ranks + self.sizes[:stratum].sum()) % k
            labels[members] = np.where(ranks < self.sizes[stratum] // k * k, shuffled, in_turn)
        return labels

    def _rows(self, fold: int, inside: bool, block: Block) -> Array:
        labels = self.labels(block)
        return np.flatnonzero(((labels == fold) == inside) & (labels >= 0))

    def train(self, fold: int) -> Select:
        return partial(self._rows, fold, False)

    def test(self, fold: int) -> Select:
        return partial(self._rows, fold, True)


@dataclass
class Listed(Splits):
    """Folds given by the sorted positions of their rows."""

    trains: list[Array]
    tests: list[Array]
    live: Array
    """The positions of all rows of positive weight."""

    def __post_init__(self) -> None:
        self.count = len(self.trains)
        shares = [self.tests, *zip(self.trains, self.tests, strict=True)]
        self.partition = all(np.array_equal(np.sort(np.concatenate(each), kind="stable"), self.live) for each in shares)

    def train(self, fold: int) -> Select:
        return partial(rows_at, self.trains[fold])

    def test(self, fold: int) -> Select:
        return partial(rows_at, self.tests[fold])


def _placed_strata(classifies: bool, block: Block) -> tuple[Array, Array]:
    return positions(block), _strata(classifies, block)


def all_strata(data: Dataset) -> Array:
    """Every row's class, or 0 without classes, and -1 for a row of weight 0."""
    places, strata = map(
        np.concatenate, zip(*data.rows.map(partial(_placed_strata, _count_strata(data) > 1)), strict=True)
    )
    result = np.full(places.max() + 1, -1)
    result[places] = strata
    return result


def group_index(groups: Any, n: int, argument: str = "groups") -> Array:
    """Each row's group, as a position among the sorted labels."""
    labels = inputs.per_row(groups, argument, n, labels=True)
    if labels.ndim != 1:
        raise InputError(f"{argument} has shape {labels.shape}. Give one label per row.")
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise InputError(f"{argument} mixes labels of different types. Convert them all to strings.") from None


def make_splits(data: Dataset, cv: Any, groups: Any, seed: int, X: Any, y: Any, unweighted: bool) -> Splits:
    """The folds that the argument `cv` stands for. A splitter is shown the user's own X and y."""
    seed = whole_number(seed, "seed", 0)
    if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
        count = whole_number(cv, "cv", 2)
        if groups is None:
            return Dealt(data, count, seed, unweighted)
        strata = all_strata(data)
        return _checked(_by_group(data, strata, group_index(groups, len(strata)), count, seed), data, strata)
    strata = all_strata(data)
    if not hasattr(cv, "split"):
        if groups is not None:
            raise InputError("groups would have no effect, because cv lists the folds itself. Drop one of the two.")
        listed = cv if hasattr(cv, "shape") else list(cv)
        one_each = getattr(listed, "ndim", 1) == 1 and len(listed) and np.isscalar(next(iter(listed)))
        return _checked(_by_label(listed, strata) if one_each else list(listed), data, strata)
    if groups is not None:
        group_index(groups, len(strata))
    X = X if data.block and not isinstance(X, Dataset | dict | None) else np.empty((len(strata), 0))
    y = y if data.block and _count_strata(data) == 1 and y is not None else strata.clip(0)
    try:
        pairs = list(cv.split(X, y, groups))
    except ValueError as error:
        raise InputError(f"cv could not split the rows: {error}") from error
    return _checked(pairs, data, strata)


def _by_label(labels: Any, strata: Array) -> list[Any]:
    """A fold for each label, which tests the rows that have it."""
    if len(labels) != len(strata):
        raise InputError(f"cv has {len(labels)} fold numbers, but there are {len(strata)} rows. Give one per row.")
    index = group_index(labels, len(strata), "cv")
    if not index.any():
        raise InputError("cv puts every row in the same fold. Give at least two different fold numbers.")
    return [(np.flatnonzero(index != fold), np.flatnonzero(index == fold)) for fold in range(index.max() + 1)]


def _by_group(data: Dataset, strata: Array, groups: Array, count: int, seed: int) -> list[Any]:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    live = np.flatnonzero(strata >= 0)
    if (found := len(np.unique(groups[live]))) < count:
        raise InputError(f"cv is {count}, but groups has only {found} different labels. Use fewer folds.")
    stratify = _count_strata(data) > 1 and np.bincount(strata[live]).min() >= count
    splitter = (StratifiedGroupKFold if stratify else GroupKFold)(count, shuffle=True, random_state=seed)
    return [(live[train], live[test]) for train, test in splitter.split(live, strata[live], groups[live])]


def _checked(pairs: list[Any], data: Dataset, strata: Array) -> Listed:
    if not pairs or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise InputError(
            "cv must be a number of folds, each row's fold, a scikit-learn splitter or (train, test) positions."
        )
    trains, tests = ([_live(pair[side], strata, fold) for fold, pair in enumerate(pairs)] for side in (0, 1))
    for fold, train in enumerate(trains):
        if not len(train):
            raise InputError(f"Fold {fold} of cv has no training row of positive weight. Use other folds.")
        if data.classes is not None and not (sizes := np.bincount(strata[train], minlength=len(data.classes))).all():
            raise InputError(
                f"The training rows of fold {fold} lack the class {data.classes.tolist()[sizes.argmin()]!r}. "
                "Use stratified folds, as a whole number for cv does, or merge that class with another."
            )
    scored = [fold for fold, test in enumerate(tests) if len(test)]
    if not scored:
        raise InputError("No fold of cv has a test row of positive weight. Use other folds.")
    return Listed([trains[fold] for fold in scored], [tests[fold] for fold in scored], np.flatnonzero(strata >= 0))


def _live(given: Any, strata: Array, fold: int) -> Array:
    """The sorted positions of the given rows, without those of weight 0."""
    index = np.asarray(given)
    index = np.flatnonzero(index) if index.dtype == bool and index.shape == strata.shape else index
    if index.size and (
        index.ndim != 1 or index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= len(strata)
    ):
        raise InputError(f"Fold {fold} of cv holds {brief(index)}. Give row positions from 0 to {len(strata) - 1}.")
    index = np.sort(index).astype(np.intp)
    return index[strata[index] >= 0]
