"""The baseline hazard of a Cox fit, and the survival curves that follow from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxreg.data import inputs
from cvxreg.data.dataset import resolve_for
from cvxreg.errors import InputError
from cvxreg.inference.observed import rows_of
from cvxreg.inference.ranking import cox_loss_of
from cvxreg.results import Fit
from cvxreg.results.table import Displayed, Table
from cvxreg.support.arguments import brief, numbers
from cvxreg.support.arrays import Array
from cvxreg.survival.response import has_column, numbered


@dataclass(frozen=True, eq=False, repr=False)
class BaselineHazard(Displayed):
    """The cumulative hazard of a row whose linear predictor is 0, as a step function for each stratum."""

    fit: Fit
    steps: dict[Any, tuple[Array, Array]]
    """By stratum, or under None: the event times, and the logarithm of the cumulative hazard from each on."""

    def cumulative_hazard(self, X: Any, times: Any = None, *, strata: Any = None, offset: Any = None) -> pd.DataFrame:
        """A column for each row of X, and a row for each of `times`, which are the event times by default.

        The strata come from their column of X, or from `strata`: one label for all rows, or one for each.
        """
        eta = np.asarray(self.fit.linear_predictor(X, offset=offset))
        every = np.unique(np.concatenate([each for each, _ in self.steps.values()]))
        times = every if times is None else np.ravel(numbers(times, "times"))
        places, labels = pd.factorize(self._strata(X, strata, len(eta)), use_na_sentinel=False)
        curves = np.column_stack([self._logarithm(label, times) for label in labels.tolist()])
        with np.errstate(over="ignore"):
            hazards = np.exp(curves[:, places] + eta)
        return pd.DataFrame(hazards, pd.Index(times, name="time"), X.index if hasattr(X, "iloc") else None)

    def survival(self, X: Any, times: Any = None, *, strata: Any = None, offset: Any = None) -> pd.DataFrame:
        """The chance of no event up to and including each time, laid out like `cumulative_hazard`."""
        return np.exp(-self.cumulative_hazard(X, times, strata=strata, offset=offset))

    def _strata(self, X: Any, strata: Any, n: int) -> Array:
        if (name := cox_loss_of(self.fit).strata) is None:
            if strata is not None:
                raise InputError("strata is given, but the model has none. Leave it out.")
            return np.zeros(n)
        if strata is None and not has_column(X, name):
            raise InputError(
                f"Each stratum has its own curve. Give X with the column {name!r}, or its labels as strata=."
            )
        inputs.require_aligned(X=X, strata=strata)
        labels = X[name] if strata is None else [strata] * n if np.ndim(strata) == 0 else strata
        return inputs.per_row(labels, "strata", n, labels=True)

    def _logarithm(self, label: Any, times: Array) -> Array:
        if (found := self.steps.get(None if None in self.steps else label)) is None:
            raise InputError(f"The fit has no stratum {brief(label)}. It has {brief(list(self.steps))}.")
        return np.append(-np.inf, found[1])[np.searchsorted(found[0], times, "right")]

    def to_frame(self) -> pd.DataFrame:
        """A row for each event time: its stratum, if there are any, the time and the cumulative hazard."""
        with np.errstate(over="ignore"):
            parts = [
                pd.DataFrame({"stratum": label, "time": times, "cumulative_hazard": np.exp(values)})
                for label, (times, values) in self.steps.items()
            ]
        return pd.concat(parts, ignore_index=True).drop(columns=["stratum"] * (None in self.steps))

    def summary(self) -> Table:
        """The rows of `to_frame`."""
        frame = self.to_frame()
        header, rows = [name.replace("_", " ") for name in frame], frame.to_numpy(object).tolist()
        return Table(f"Baseline hazard of {self.fit.model!r}", [], header, rows, max_rows=10)


def baseline_hazard(
    fit: Fit, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
) -> BaselineHazard:
    """The baseline hazard of a Cox fit, given the data that it was fitted to. Its `survival` gives curves for new rows.

    The estimate is Breslow's, with Efron's correction for ties if the loss has it.
    """
    loss = cox_loss_of(fit)
    block = rows_of(fit, X, y, sample_weight, offset, data).rows.collect("").weighted_only()
    likelihood, spells = loss.on_weighted(block.y, block.weight_or_ones), loss.spells(block.y)
    times, steps = likelihood.times, likelihood.log_hazards(block.linear_predictor(fit.coef, 0.0))
    steps, leaders = np.logaddexp.reduceat(steps, times.firsts), times.events[times.firsts]
    labels = numbered(resolve_for(fit.model, X, y, None, None, data)[1], loss.strata)[1] or [None]
    cuts = np.searchsorted(spells.stratum[leaders], np.arange(1, len(labels)))
    each = zip(labels, np.split(spells.stop[leaders], cuts), np.split(steps, cuts), strict=True)
    return BaselineHazard(fit, {label: (at, np.logaddexp.accumulate(own)) for label, at, own in each})
