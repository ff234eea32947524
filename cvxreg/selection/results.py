"""What cross-validation returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from cvxreg.results.table import Displayed, Table
from cvxreg.support.arrays import Array, read_only

TIE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """Held-out scores along a path."""

    path: Any
    """The `Path` on all rows, over the same grid."""
    scores: Array
    """One row per fold, one column per point."""
    fold_weights: Array
    """The total weight of each fold's test rows."""
    scoring: str
    greater_is_better: bool
    over: str
    """What moves along the grid: "lam" or "t"."""
    n_folds: int
    """The rows of `scores`; or for leave-one-out under `frequency_weights`, the observations that they stand for."""

    @property
    def lams(self) -> Array:
        """The grid. Over budgets, the multiplier of each t on all rows."""
        return self.path.lams

    @property
    def ts(self) -> Array:
        """The grid of budgets. Over lambda, the penalty's value on all rows."""
        return self.path.ts

    @property
    def grid(self) -> Array:
        """`lams` or `ts`, whichever moves."""
        return self.lams if self.over == "lam" else self.ts

    @cached_property
    def mean(self) -> Array:
        """The folds' mean score at each point, each fold counting by its weight."""
        return read_only(self.fold_weights @ self.scores / self.fold_weights.sum())

    @cached_property
    def se(self) -> Array:
        """The standard error of `mean`. It is NaN with a single fold."""
        return read_only(self.standard_error(self.scores))

    @property
    def error(self) -> Array:
        """`mean`, with the sign that makes lower better."""
        return -self.mean if self.greater_is_better else self.mean

    def _simplest(self, limit: float) -> int:
        within = np.flatnonzero(self.error <= limit)
        rising = self.over == "lam" or self.path.moves_misfit
        return int(within[self.grid[within].argmax() if rising else self.grid[within].argmin()])

    @property
    def index_min(self) -> int:
        """The position of the best mean score. Of equal scores, the most regularized point wins."""
        best = self.error.min()
        return self._simplest(best + TIE * abs(best))

    @property
    def index_1se(self) -> int:
        """The position of the most regularized point within one standard error of the best."""
        return self._simplest(self.error[self.index_min] + np.nan_to_num(self.se[self.index_min]))

    @property
    def lam_min(self) -> float:
        """Lambda at `index_min`."""
        return float(self.lams[self.index_min])

    @property
    def lam_1se(self) -> float:
        """Lambda at `index_1se`."""
        return float(self.lams[self.index_1se])

    @property
    def t_min(self) -> float:
        """The budget at `index_min`."""
        return float(self.ts[self.index_min])

    @property
    def t_1se(self) -> float:
        """The budget at `index_1se`."""
        return float(self.ts[self.index_1se])

    def standard_error(self, scores: Array) -> Array:
        """The standard error of the weighted mean of one score per fold."""
        shares = self.fold_weights / self.fold_weights.sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.sqrt(shares @ (scores - shares @ scores) ** 2 / (self.n_folds - 1))


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Curve, Displayed):
    """Held-out scores along a path, the points that they choose, and the model refitted there."""

    model: Any
    fit: Any
    """The `Fit` on all rows at the point that `refit` names, or None."""
    notes: tuple[str, ...] = ()

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row per point."""
        import pandas as pd

        columns = {"lam": self.lams, "t": self.ts, "mean": self.mean, "se": self.se}
        return pd.DataFrame(columns | {"n_nonzero": self.path.n_nonzero})

    def summary(self) -> Table:
        """The two chosen points."""
        facts = [
            ("folds", self.n_folds),
            ("score", f"{self.scoring}, {'higher' if self.greater_is_better else 'lower'} is better"),
            ("grid", f"{len(self.grid)} values of {self.over} from {self.grid[0]:.4g} to {self.grid[-1]:.4g}"),
        ]
        columns = (self.lams, self.ts, self.mean, self.se, self.path.n_nonzero)
        rows = [
            [rule, *(column[index].item() for column in columns)]
            for rule, index in (("min", self.index_min), ("1se", self.index_1se))
        ]
        header = ["", "lambda", "t", "mean", "se", "nonzero"]
        return Table(f"Cross-validation of {self.model!r}", facts, header, rows, self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Several models, cross-validated on the same folds. `comparison[name]` is one's `CrossValidation`."""

    results: Mapping[Hashable, CrossValidation]
    grid: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values of each argument, if the models were made from a grid. The last varies fastest in `results`."""

    def __getitem__(self, name: Hashable) -> CrossValidation:
        return self.results[name]

    @property
    def best_name(self) -> Hashable:
        """The key, or the position in the list, of the model with the best score."""
        return min(self.results, key=lambda name: self[name].error.min())

    @property
    def best(self) -> CrossValidation:
        """The result of the best model."""
        return self[self.best_name]

    @property
    def best_params(self) -> dict[str, Any]:
        """The point of the grid that made the best model."""
        return self._points()[list(self.results).index(self.best_name)] if self.grid else {}

    def _points(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    @property
    def fit(self) -> Any:
        """The best model's `Fit`."""
        return self.best.fit

    def _row(self, each: CrossValidation) -> dict[str, float]:
        best, at = self.best, each.index_min
        own = {"lam_min": each.lam_min, "mean": float(each.mean[at]), "se": float(each.se[at])}
        apart = each.scores[:, at] - best.scores[:, best.index_min]
        gap = float(each.mean[at] - best.mean[best.index_min])
        return own | {"difference": gap, "se_difference": float(each.standard_error(apart))}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each model: its name or point of the grid, and its best score."""
        import pandas as pd

        scores = pd.DataFrame(
            self._row(each) | {"n_nonzero": each.path.n_nonzero[each.index_min]} for each in self.results.values()
        )
        names = pd.DataFrame(self._points() if self.grid else {"model": list(self.results)})
        return names.rename(columns={name: f"{name} (grid)" for name in scores}).join(scores)

    def summary(self) -> Table:
        """Each model at its best point, and its distance from the best model."""
        best, rows = self.best, [[str(name), *self._row(each).values()] for name, each in self.results.items()]
        facts = [
            ("best", f"{self.best_name}: {best.model!r}"),
            ("folds", best.n_folds),
            ("score", best.scoring),
        ]
        header = ["", "lambda", "mean", "se", "difference", "se of difference"]
        return Table("Comparison on the same folds", facts, header, rows)
