"""Leave-one-out cross-validation without refitting: exact for ridge regression, and otherwise approximate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxreg.data.counts import are_counts, whole_counts
from cvxreg.data.dataset import Dataset
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.selection.counted import Counted, with_single_outcomes
from cvxreg.selection.folds import fit_subset
from cvxreg.selection.one_step import LEAST_ROOM, REFUSAL, predictions_without
from cvxreg.selection.results import CrossValidation
from cvxreg.selection.ridge import Spectrum, quadratic_forms, spectra
from cvxreg.selection.sample import RawSample, Sample, observe
from cvxreg.selection.scoring import Scoring, make_scoring
from cvxreg.selection.tuning import tune
from cvxreg.support.arrays import Array, Matrix

PURPOSE = "leave_one_out"
MOST_REFITS = 50


def leave_one_out(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    lams: Any = None,
    scoring: Any = None,
    refit: str | None = "min",
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    data: Any = None,
    **options: Any,
) -> CrossValidation:
    """What `cross_validate` gives with one fold per row, without refitting.

    It is exact for squared loss with a quadratic penalty. For any other smooth loss or readable penalty it takes one
    Newton step from the fit to all rows, with the same zeros and ties, and `notes` says that it is approximate.
    The scales of `standardize` and the bases of a formula, which do not depend on y, are learned once from all rows.
    `scoring` must be a mean over rows: a loss, "deviance", "mse", "mae" or "misclassification". With
    `frequency_weights`, one of a row's observations is left out at a time. Other `options` are those of `Model.path`.
    """
    sample = observe(model, X, y, sample_weight, offset, data)
    if not isinstance(model, Model):
        raise InputError(REFUSAL.format(f"{model!r} is more than one convex fit to given columns"))
    if model.loss.compares_rows or any(getattr(each, "order", None) for each in model.constraints):
        raise InputError(REFUSAL.format(f"{model!r} does not treat the rows one by one"))
    if are_counts(frequency_weights) and sample_weight is not None:
        sample = with_single_outcomes(sample)
    score = make_scoring(scoring, model.loss, None, sample.data.outputs)
    if score.per_row is None:
        raise InputError(f'scoring={score.name} cannot score a single row. Use a loss, "mse" or "mae".')
    learned = bool(model.standardize) or isinstance(sample, RawSample)
    counted, weight = are_counts(frequency_weights), sample.data.rows.collect(PURPOSE).weight_or_ones
    n_folds = int(whole_counts(weight).sum() if counted else np.count_nonzero(weight))
    return tune(model, _OneRow(sample, n_folds, learned, counted), score, refit, {"lams": lams, **options}, counted)


@dataclass
class _OneRow:
    sample: Sample
    n_folds: int
    learned: bool
    counted: bool
    approximate: bool = False

    def scores(self, model: Any, scoring: Scoring, options: dict[str, Any], path: Any) -> tuple[Array, Array]:
        data = self.sample.data
        everything = data.rows.collect(PURPOSE)
        block, forms = everything.weighted_only(), quadratic_forms(model, data) if "lams" in options else None
        weight, out = block.weight_or_ones, np.ones(block.X.n) if self.counted else block.weight_or_ones
        if forms is None:
            self.approximate = True
            etas = predictions_without(path or model.path(data, **options), data, out)
            _refit_lone_rows(model, replace(data, rows=block), options, out, etas)
        else:
            model = model if data.intercept else model.replace(intercept=False)
            etas = np.array(list(_exact(model, block, forms, options["lams"], out)))
            if (alone := _unknown(etas).all(0)).any():
                raise InputError(
                    f"Row {np.flatnonzero(everything.weight_or_ones)[alone.argmax()]} alone determines a coefficient, "
                    "so the other rows cannot predict it. Penalize every column, with lambda above 0, or drop that row."
                )
        assert scoring.per_row is not None
        per_row, least = scoring.per_row(block.y), 0.0 if scoring.least is None else scoring.least(block.y)
        with np.errstate(all="ignore"):
            scores = scoring.finish(per_row(etas) - least)
        scores[_unknown(etas) | np.isnan(scores)] = np.inf
        if np.isinf(scores).any(1).all() and path is not None:
            raise InputError(REFUSAL.format("at every point it comes too near to interpolating the rows"))
        return scores.T, weight

    def notes(self) -> list[str]:
        step = "The scores are approximate: each row's fit is one Newton step from the fit to all rows."
        return [step] * self.approximate + ["The columns' scales and bases were learned from all rows."] * self.learned


def _unknown(etas: Array) -> Array:
    """For each point and row, whether it lacks a prediction."""
    return np.isnan(etas if etas.ndim == 2 else etas.sum(2))


def _refit_lone_rows(model: Model, data: Dataset, options: dict[str, Any], out: Array, etas: Array) -> None:
    """A row that alone holds up a coefficient takes it along when it leaves. Where such rows are few, fill them in."""
    block, unknown, over = data.rows.collect(PURPOSE), _unknown(etas), "lams" if "lams" in options else "ts"
    unknown &= unknown.sum(1, keepdims=True) <= min(MOST_REFITS, block.X.n / 2)
    for row in np.flatnonzero(unknown.any(0)):
        rest = Counted(block.weight_or_ones - out * (np.arange(block.X.n) == row))
        path = fit_subset(Sample(data), model, rest, options | {over: options[over][unknown[:, row]]})
        etas[unknown[:, row], row] = [block.take([row]).linear_predictor(fit.coef, fit.intercept)[0] for fit in path]


def _exact(model: Model, block: Block, forms: list[Matrix], lams: Array, out: Array) -> Iterator[Array]:
    """For each lambda, each row's prediction without it, or NaN if the others cannot give one."""
    weight, target = block.weight_or_ones, block.offset_removed().y.reshape(block.X.n, -1)
    target = target - model.intercept * np.average(target, 0, weight)
    for spectrum, mu in spectra(model, block, forms, lams):
        yield block.y - _errors(spectrum, mu, target, weight, out).reshape(block.y.shape)


def _errors(spectrum: Spectrum, mu: float, target: Array, weight: Array, out: Array) -> Array:
    """Each row's residual over one minus its leverage, or NaN where that is lost in rounding.

    `out` is how much of each row's weight is left out. The loss is a mean, so that changes the penalty's relative
    strength: each row has its own mu.
    """
    free, U, root = spectrum.free, spectrum.U, np.sqrt(weight)[:, None]
    z, left = target * root, 1 - out[:, None] / weight.sum()
    own = mu * (left[:1] if np.ptp(out) == 0 else left)
    lost, along = U * (own / (spectrum.squares + own)), U.T @ z
    residual, room = lost @ along, np.einsum("ij,ij->i", lost, U)
    if free.shape[1] + U.shape[1] < len(z):
        residual += z - free @ (free.T @ z) - U @ along
        room += 1 - np.einsum("ij,ij->i", free, free) - np.einsum("ij,ij->i", U, U)
        room *= room > LEAST_ROOM
    else:
        room *= np.einsum("ij,ij->i", U, U) > LEAST_ROOM
    room = (1 - out / weight) + out / weight * room
    return residual / root / np.where(room > 0, room, np.nan)[:, None]
