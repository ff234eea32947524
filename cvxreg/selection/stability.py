"""Stability selection: keep the columns that most half-samples select."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cvxreg.data.counts import are_counts
from cvxreg.data.folds import Select, rows_at
from cvxreg.errors import InputError
from cvxreg.results.table import Displayed, Table
from cvxreg.selection.counted import CountedFolds, with_single_outcomes
from cvxreg.selection.folds import fit_subset
from cvxreg.selection.sample import Sample, aligned_groups, in_parallel, observe
from cvxreg.selection.splits import Dealt, all_strata, group_index
from cvxreg.support.arguments import number, whole_number
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Displayed):
    """How often each column was selected."""

    model: Any
    names: list[Any]
    lams: Array
    frequencies: Array
    """The share of subsamples that select each column, with one row per lambda."""
    threshold: float
    n_subsamples: int
    mean_selected: float
    """How many candidate columns a subsample selects anywhere on the grid, on average."""
    candidates: int
    """The number of columns, apart from those that the penalty never removes."""

    @property
    def scores(self) -> Array:
        """Each column's highest frequency over the grid."""
        return self.frequencies.max(0)

    @property
    def selected(self) -> Array:
        """The positions of the columns whose score reaches the threshold."""
        return np.flatnonzero(self.scores >= self.threshold)

    @property
    def selected_names(self) -> list[Any]:
        """The names of those columns."""
        return [self.names[place] for place in self.selected]

    @property
    def expected_false(self) -> float:
        """Meinshausen and Buhlmann's bound on the mean number of false selections, for exchangeable idle columns."""
        return self.mean_selected**2 / ((2 * self.threshold - 1) * self.candidates)

    def to_frame(self) -> Any:
        """The frequencies as a pandas DataFrame, with one row per lambda."""
        import pandas as pd

        return pd.DataFrame(self.frequencies, pd.Index(self.lams, name="lam"), self.names)

    def summary(self) -> Table:
        """The selected columns, and the five that came nearest."""
        scores = self.scores
        shown = np.argsort(-scores, kind="stable")[: len(self.selected) + 5]
        rows = [[str(self.names[j]), float(scores[j]), "yes" if scores[j] >= self.threshold else "no"] for j in shown]
        facts = [
            ("subsamples", self.n_subsamples),
            ("lambda", f"{self.lams.max():.4g} to {self.lams.min():.4g}"),
            ("selected", f"{len(self.selected)} of {len(scores)}, at threshold {self.threshold:g}"),
            ("expected false selections", f"at most {self.expected_false:.3g}"),
        ]
        return Table(f"Stability selection of {self.model!r}", facts, ["", "score", "selected"], rows)


def stability_selection(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    lams: Any = None,
    n_subsamples: int = 100,
    threshold: float = 0.75,
    expected_false: float = 1.0,
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    data: Any = None,
    seed: int = 0,
    **options: Any,
) -> Stability:
    """Fit the path to halves of the rows, and select the columns that a share `threshold` of them keep at some lambda.

    This is Meinshausen and Buhlmann's method, with Shah and Samworth's complementary halves, which are stratified for
    classes or keep each of `groups` whole. Without `lams`, the grid ends where the bound on the expected number of
    false selections would pass `expected_false`. With `frequency_weights`, the halves share out the observations that
    each row stands for. Other `options` are those of `Model.path`.
    """
    if not 0.5 < number(threshold, "threshold") <= 1:
        raise InputError(f"threshold is {threshold}, but must lie above 0.5 and be at most 1.")
    if number(expected_false, "expected_false") <= 0:
        raise InputError(f"expected_false is {expected_false}, but must be positive.")
    if "ts" in options:
        raise InputError("stability_selection moves along lambda only. Give lams in place of ts.")
    count = whole_number(n_subsamples, "n_subsamples", 2)
    groups = aligned_groups(groups, X, y, data)
    sample = observe(model, X, y, sample_weight, offset, data)
    splits_rows = are_counts(frequency_weights) and sample_weight is not None and groups is None
    sample = with_single_outcomes(sample) if splits_rows else sample
    path = model.path(**sample.arguments(), lams=lams, **options)
    support, grid = _support(path), path.lams
    candidates = np.ones(support.shape[1], bool)
    if lams is None:
        candidates = ~support[0]
        if not candidates.any():
            raise InputError(f"{model!r} sets no coefficient to 0, so it selects nothing. Use a penalty such as L1().")
        most = np.sqrt(expected_false * (2 * threshold - 1) * candidates.sum())
        # Half the rows select more at a given lambda than all do, so the grid need not go much further than this.
        grid = grid[: np.searchsorted(np.maximum.accumulate(support[:, candidates].sum(1)), 2 * most, "right") + 1]
        grid = np.concatenate([grid[0] * np.geomspace(2, 1, 10, endpoint=False), grid])
    settings = {name: value for name, value in options.items() if name not in ("n_lams", "min_ratio")} | {"lams": grid}
    require_memory(count * (support.size + 1000.0), "Stability selection", "Use a smaller n_subsamples.")
    halves = _halves(sample, count, groups, splits_rows, whole_number(seed, "seed", 0))
    jobs = [(model, select, settings) for select in halves]
    times, unions = np.zeros((len(grid), len(candidates))), np.zeros(len(grid))
    for chosen in in_parallel(_selected, sample, jobs, count, n_jobs, "subsample"):
        times += chosen
        unions += np.logical_or.accumulate(chosen[:, candidates]).sum(1) / count
    end = len(grid) if lams is not None else max(int(np.searchsorted(unions, most, "right")), 1)
    return Stability(
        model,
        names=path[0].labels()[0],
        lams=grid[:end],
        frequencies=times[:end] / count,
        threshold=float(threshold),
        n_subsamples=count,
        mean_selected=float(unions[end - 1]),
        candidates=int(candidates.sum()),
    )


def _support(path: Any) -> Array:
    return path.coefs.reshape(*path.coefs.shape[:2], -1).any(2)


def _selected(sample: Sample, model: Any, select: Select, settings: dict[str, Any]) -> Array:
    return _support(fit_subset(sample, model, select, settings))


def _halves(sample: Sample, count: int, groups: Any, splits_rows: bool, seed: int) -> Sequence[Select]:
    rng = np.random.default_rng(seed)
    if splits_rows:
        shared = [CountedFolds(sample, 2, rng) for _ in range((count + 1) // 2)]
        return [pair.test(side) for pair in shared for side in (0, 1)][:count]
    if groups is None:
        dealt = Dealt(sample.data, 2, seed, sample.unweighted)
        pairs = [dealt.reshuffled(int(each)) for each in rng.integers(1 << 62, size=(count + 1) // 2)]
        return [pair.test(side) for pair in pairs for side in (0, 1)][:count]
    index = group_index(groups, len(all_strata(sample.data)))
    if not index.any():
        raise InputError("groups has only one label, so it cannot be halved. Give at least two.")
    sides = [(rng.permutation(index.max() + 1) % 2)[index] for _ in range((count + 1) // 2)]
    return [partial(rows_at, np.flatnonzero(pair == side)) for pair in sides for side in (0, 1)][:count]
