"""Prediction intervals from two quantile fits, calibrated as in Romano, Patterson and Candes (2019, Theorem 2)."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.counts import are_counts, draw_counts, whole_counts
from cvxreg.data.dataset import prepare, resolve_for, table_and_response
from cvxreg.data.extra import Extra
from cvxreg.data.streaming.chunks import is_lazy
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.parts.base import leaves
from cvxreg.parts.closures import require_no_closures
from cvxreg.parts.losses import QuantileLoss
from cvxreg.results import Fit
from cvxreg.results.inference import tail_of
from cvxreg.results.table import Displayed, Table
from cvxreg.selection.sample import generator, take_rows
from cvxreg.support.arguments import brief, number
from cvxreg.support.arrays import Array

HELD_OUT = 0.25
RANK_SLACK = 1e-9
"""Keeps a rank that is a whole number but for rounding from being raised to the next."""


@dataclass(frozen=True, eq=False, repr=False)
class PredictionInterval(Displayed):
    """Limits for a new y. It holds no rows."""

    fit: Fit
    """The quantile fit, on the rows that were not held out."""
    tails: tuple[float, float]
    """The probabilities of a new y below the interval, and above it."""
    shifts: tuple[float, float]
    """What calibration adds to the lower and to the upper quantile."""
    n_calibration: int
    """How many observations were held out: 0 for a raw interval."""

    @property
    def coverage(self) -> float:
        """The probability aimed at."""
        return 1 - sum(self.tails)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The limits, with shape (n, 2). The first column is never above the second."""
        return np.sort(_outer(self.fit, X, offset) + self.shifts, axis=1)

    def covers(self, X: Any, y: Any, offset: Any = None) -> Array:
        """Whether each y lies in its interval."""
        inputs.require_aligned(X=X, y=y)
        lower, upper = self.predict(X, offset).T
        y = inputs.per_row(y, "y", len(lower))
        return (lower <= y) & (y <= upper)

    def summary(self) -> Table:
        """The tails and their calibration."""
        method = f"conformal, on {self.n_calibration} held-out rows" if self.n_calibration else "raw quantiles"
        rows = list(zip(("lower", "upper"), self.tails, self.shifts, strict=True))
        facts = [("model", repr(self.fit.model)), ("method", method)]
        return Table(f"{100 * self.coverage:g}% prediction interval", facts, ["", "tail", "shift"], rows)


def _outer(fit: Fit, X: Any, offset: Any) -> Array:
    """The least and the greatest of each row's predicted quantiles, which undoes any crossing."""
    return np.sort(fit.predict(X, offset), axis=1)[:, [0, -1]]


def prediction_interval(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    coverage: float | None = None,
    method: str = "conformal",
    calibration: Any = None,
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    data: Any = None,
    seed: Any = 0,
) -> PredictionInterval:
    """An interval between the lowest and highest levels of a quantile model, such as `quantile([0.02, 0.92])`.

    `coverage=0.9` instead refits the model at the two levels with equal tails. "conformal" fits on some rows and moves
    each end by what the others show, so that for exchangeable rows neither tail is exceeded on average. "raw" uses the
    quantiles of a fit to all rows. `calibration` is the fraction to hold out at random, by default a quarter or as
    many as the tails need up to half; or the positions or mask of those rows. With `frequency_weights`, the fraction
    is one of the observations that the rows stand for.
    """
    if method not in ("conformal", "raw"):
        raise InputError(f'method is {method!r}, but must be "conformal" or "raw".')
    model, tails = _two_levels(model, coverage)
    counted = {"frequency_weights": True} if are_counts(frequency_weights) else {}
    given = {"sample_weight": sample_weight, "offset": offset} | counted | ({} if data is None else {"data": data})
    if method == "raw":
        if calibration is not None:
            raise InputError('calibration is given, but method="raw" holds out no rows. Remove one of them.')
        return PredictionInterval(model.fit(X, y, **given), tails, (0.0, 0.0), 0)

    if is_lazy(X):
        raise InputError('Conformal calibration needs X in memory. Call X.compute() first, or use method="raw".')
    table, values, weight, shift = resolve_for(model, X, y, sample_weight, offset, data)
    raw = table.frame if isinstance(X, str) else table
    inputs.require_aligned(X=raw, y=values, sample_weight=weight, offset=shift)
    values = inputs.per_row(values, "y", raw.shape[0] if getattr(raw, "shape", ()) else None)
    weight = None if weight is None else inputs.as_weights(weight, len(values))
    shift = None if shift is None else inputs.as_offset(shift, len(values))
    counts = np.ones(len(values), int) if weight is None else whole_counts(weight) if counted else 1 * (weight > 0)
    out = _held_out(counts, calibration, min(tails), seed)
    train, held = np.flatnonzero(counts - out), np.flatnonzero(out)
    each = np.ones(len(values)) if weight is None else weight / counts.clip(1)
    rest = {
        "sample_weight": None if weight is None else (each * (counts - out))[train],
        "offset": take_rows(shift, train),
    }
    if isinstance(model, Model) and not all(each.is_built_in for each in leaves(model)):
        require_no_closures(model, prepare(model.loss, X, y, sample_weight, offset, data, model.intercept))
    if getattr(model, "sees_data", False):
        rest["data"] = take_rows(Extra.of(table_and_response(X, y, data)[0], len(values)), train)
    try:
        fit = model.fit(take_rows(table, train), values[train], **rest, **counted)
        lower, upper = _outer(fit, take_rows(raw, held), take_rows(shift, held)).T
    except InputError:
        # All rows fail in the same way, and then the message counts rows as the caller does.
        model.fit(X, y, **given)
        raise
    margin = partial(_margin, (each * out)[held], int(out.sum()))
    shifts = -margin(lower - values[held], tails[0]), margin(values[held] - upper, tails[1])
    return PredictionInterval(fit, tails, shifts, int(out.sum()))


def _two_levels(model: Any, coverage: float | None) -> tuple[Any, tuple[float, float]]:
    levels = getattr(getattr(model, "loss", None), "quantile_levels", None)
    if levels is None:
        raise InputError(f"model must be a quantile model, such as quantile([0.05, 0.95]), not {brief(model)}.")
    if coverage is not None:
        tail = round(tail_of(coverage, "coverage"), 15)
        loss = QuantileLoss([tail, 1 - tail], reduction=model.loss.reduction, factor=model.loss.factor)
        return model.replace(loss=loss), (tail, tail)
    if len(levels()) < 2:
        raise InputError("model has one level. Give it two, as in quantile([0.05, 0.95]), or pass coverage=0.9.")
    return model, (float(levels().min()), round(1 - float(levels().max()), 15))


def _held_out(counts: Array, calibration: Any, tail: float, seed: Any) -> Array:
    """How many of each row's observations to hold out."""
    n, needed, out = int(counts.sum()), ceil(1 / tail - 1 - RANK_SLACK), np.zeros_like(counts)
    if np.ndim(calibration):
        try:
            out[np.asarray(calibration)] = counts[np.asarray(calibration)]
        except IndexError:
            raise InputError(f"calibration must be positions among the {len(counts)} rows, or a mask.") from None
    else:
        if calibration is not None and not 0 < number(calibration, "calibration") < 1:
            raise InputError(f"calibration is {calibration}, but a fraction must lie strictly between 0 and 1.")
        size = round(n * (calibration or HELD_OUT))
        size = size if calibration else max(size, min(needed, n // 2))
        if counts.max() > 1:
            out = draw_counts(counts, size, generator(seed))
        else:
            out[generator(seed).permutation(np.flatnonzero(counts))[:size]] = 1
    if not needed <= out.sum() < n:
        raise InputError(
            f"A tail of {tail:g} needs {needed} calibration rows and others to fit, but {out.sum()} of {n} "
            'are held out. Change calibration, ask for less coverage, or use method="raw".'
        )
    return out


def _margin(weight: Array, n: int, excess: Array, tail: float) -> float:
    """What a new row's excess passes with probability at most `tail`. It counts as the mean of the n observations."""
    order = excess.argsort()
    rank = np.cumsum(weight[order] / (weight.sum() / n)).searchsorted((n + 1) * (1 - tail) - RANK_SLACK)
    return float(excess[order.take(rank, mode="clip")])
