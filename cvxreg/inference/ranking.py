"""Harrell's concordance: how often, of two rows at risk, the one with the higher prediction has its event first."""

from typing import Any

import numpy as np

from cvxreg.data.dataset import prepare_again
from cvxreg.data.inputs import require_finite
from cvxreg.errors import InputError
from cvxreg.parts.losses import CoxLoss
from cvxreg.results import Fit
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import ROUNDING
from cvxreg.survival import kernels
from cvxreg.survival.risk_sets import EventTimes, Spells


def concordant(spells: Spells, weight: Array, etas: Array) -> tuple[Array, float]:
    """For each row of predictions, the concordant share of the pairs; and the pairs' total weight, which may be 0.

    Going back in time, each event is compared with the rows then at risk, before it and its ties join them.
    """
    times = EventTimes.of(spells)
    rows, events = np.flatnonzero(times.enter < times.leave), times.events
    who = np.concatenate([rows, events, rows])
    when = np.concatenate([times.leave[rows] - 1, times.time, times.enter[rows]])
    phase = np.concatenate([2 * spells.event[rows], np.full(len(events), 1), np.full(len(rows), 3)])
    order = np.lexsort((phase, -when))
    who, phase = who[order], phase[order]
    changes, below = np.where(phase == 3, -weight[who], weight[who]), []
    for eta in etas:
        ranks = _ranks(eta)
        below.append(kernels.ranked_below(ranks[who], changes, phase == 1, len(ranks)) @ weight[who])
    lower, not_higher, pairs = np.transpose(below)
    if pairs[0] <= ROUNDING * weight.sum() * weight[events].sum():
        return np.full(len(etas), 0.5), 0.0
    return (lower + not_higher) / (2 * pairs), float(pairs[0])


def _ranks(eta: Array) -> Array:
    """Predictions that differ only by rounding share a rank, as BLAS may sum equal rows in different orders."""
    values, places = np.unique(eta, return_inverse=True)
    return np.append(0, (np.diff(values) > ROUNDING * np.abs(values).max()).cumsum())[places]


def cox_loss_of(fit: Any) -> CoxLoss:
    """The loss of an argument that must be the fit of a Cox model."""
    if not isinstance(fit, Fit) or not isinstance(fit.model.loss, CoxLoss):
        raise InputError(f"fit must be the Fit of a model with CoxLoss, not {brief(getattr(fit, 'model', fit))}.")
    return fit.model.loss


def concordance(
    fit: Fit, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
) -> float:
    """Harrell's C of a Cox fit on these rows, which may be new ones. 0.5 is chance and 1 is perfect.

    Rows are compared within strata. Equal predictions count half, and a pair's weight is the product of its rows'.
    """
    loss, columns = cox_loss_of(fit), fit.context.columns
    dataset = prepare_again(fit.model, columns, X, y, sample_weight, offset, data)
    if dataset.shape != fit.coef.shape:
        raise InputError(f"X has {dataset.columns.count} columns, but the model was fitted on {columns.count}.")
    if fit.context.has_offset and not dataset.has_offset:
        raise InputError("The model was fitted with an offset, so concordance needs one. Pass offset=0 for none.")
    block = dataset.rows.collect("concordance")
    require_finite(block.X, columns)
    eta = block.linear_predictor(fit.coef, 0.0)
    share, pairs = concordant(loss.spells(block.y), block.weight_or_ones, eta[None])
    if not pairs:
        raise InputError("No two rows can be compared: concordance needs an event, and a row that outlasts it.")
    return float(share[0])
