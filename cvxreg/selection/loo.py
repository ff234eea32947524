"""Exact leave-one-out cross-validation of ridge regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxreg.data.counts import are_counts, whole_counts
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.selection.results import CrossValidation
from cvxreg.selection.ridge import Spectrum, quadratic_forms, spectra
from cvxreg.selection.sample import RawSample, Sample, observe
from cvxreg.selection.scoring import Scoring, make_scoring
from cvxreg.selection.tuning import tune
from cvxreg.support.arrays import Array

PURPOSE = "Exact leave-one-out"
LEAST_ROOM = 1e-11
"""One minus a row's leverage is rounding noise below this."""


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
    """What `cross_validate` gives with one fold per row, for squared loss and a quadratic penalty, without refitting.

    The scales of `standardize` and the bases of a formula, which do not depend on y, are learned once from all rows.
    `scoring` must be a mean over rows: a loss, "mse" or "mae". With `frequency_weights`, one of a row's observations
    is left out at a time. Other `options` are those of `Model.path`.
    """
    sample = observe(model, X, y, sample_weight, offset, data)
    if not isinstance(model, Model) or "ts" in options or quadratic_forms(model, sample.data) is None:
        raise InputError(
            f"leave_one_out needs squared loss, a quadratic penalty over lambda and no constraint, not {model!r}. "
            "Use cross_validate, whose cv may be the number of rows."
        )
    score = make_scoring(scoring, model.loss, None, sample.data.outputs)
    if score.per_row is None:
        raise InputError(f'scoring={score.name} cannot score a single row. Use a loss, "mse" or "mae".')
    learned = model.standardize or isinstance(sample, RawSample)
    counted, weight = are_counts(frequency_weights), sample.data.rows.collect(PURPOSE).weight_or_ones
    n_folds = int(whole_counts(weight).sum() if counted else np.count_nonzero(weight))
    return tune(model, _OneRow(sample, n_folds, learned, counted), score, refit, {"lams": lams, **options}, counted)


@dataclass
class _OneRow:
    sample: Sample
    n_folds: int
    learned: bool
    counted: bool

    def scores(self, model: Any, scoring: Scoring, options: dict[str, Any]) -> tuple[Array, Array]:
        data = self.sample.data
        everything = data.rows.collect(PURPOSE)
        block, forms = everything.weighted_only(), quadratic_forms(model, data)
        assert forms is not None and scoring.per_row is not None
        weight = block.weight_or_ones
        target = block.offset_removed().y.reshape(block.X.n, -1)
        model = model if data.intercept else model.replace(intercept=False)
        target = target - model.intercept * np.average(target, 0, weight)
        scores = []
        for spectrum, mu in spectra(model, block, forms, options["lams"]):
            errors, room = _errors(spectrum, mu, target, weight, np.ones_like(weight) if self.counted else weight)
            if not room.all():
                place = room.argmin() if everything.weight is None else np.flatnonzero(everything.weight)[room.argmin()]
                raise InputError(
                    f"Row {place} alone determines a coefficient, so the other rows cannot predict it. "
                    "Penalize every column, with lambda above 0, or drop that row."
                )
            scores.append(scoring.finish(scoring.per_row(block.y - errors.reshape(block.y.shape), block.y)))
        return np.transpose(scores), weight

    def notes(self) -> list[str]:
        return ["The columns' scales and bases were learned from all rows."] * self.learned


def _errors(spectrum: Spectrum, mu: float, target: Array, weight: Array, out: Array) -> tuple[Array, Array]:
    """Each row's residual over one minus its leverage; and that divisor, or 0 where it is lost in rounding.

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
    return residual / root / np.where(room > 0, room, 1.0)[:, None], room
