"""The rows of a fit, given again by the user, since a `Fit` keeps none."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.dataset import Dataset, prepare_again
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.seen import Data
from cvxreg.results import Fit

SAME_LOSS = 1e-6
"""How closely the fit's loss must come back, as a share of itself or, for a near-perfect fit, of the predictions."""


def rows_of(fit: Fit, X: Any, y: Any, weight: Any, offset: Any, data: Any) -> Dataset:
    """The validated data on the fit's columns, or an `InputError` if it was made on others."""
    dataset = prepare_again(fit.model, fit.context.columns, X, y, weight, offset, data)
    if dataset.shape != fit.coef.shape or not _reproduces(fit, dataset):
        raise InputError("The fit was made on other data. Give the same X, y, sample_weight and offset.")
    return dataset


def _reproduces(fit: Fit, dataset: Dataset) -> bool:
    """Whether these rows have the fit's number, total weight, loss and columns' spreads.

    The loss alone would miss a change in a column whose coefficient is near 0.
    """
    loss, context = fit.model.loss, fit.context
    total, nudged = dataset.rows.total(partial(_losses, fit))
    moments = measure(dataset.rows.transform(methodcaller("weighted_only")), gram=False)
    found, nudged = (loss.finish(loss.row_weight(moments.weight) * each)[0] for each in (total, nudged))
    spreads = context.column_deviation
    return bool(
        moments.count == context.n_rows
        and np.isclose(moments.weight, context.total_weight, rtol=SAME_LOSS, atol=0)
        and np.isclose(found, fit.loss_value, rtol=SAME_LOSS, atol=abs(nudged - found))
        and (spreads is None or np.allclose(moments.deviation[: len(spreads)], spreads, rtol=SAME_LOSS, atol=0))
    )


def _losses(fit: Fit, block: Block) -> tuple[float, float]:
    """The rows' loss, and their loss after a small change of the predictions."""
    inputs.require_finite(block.X, fit.context.columns)
    block = block.weighted_only()
    if not block.X.n:
        return 0.0, 0.0
    eta = block.linear_predictor(fit.coef, fit.intercept)
    nudged = eta + SAME_LOSS * (eta - eta.mean(0) + SAME_LOSS * eta)
    loss = fit.model.loss.seeing(Data(block)).on_weighted(block.y, block.weight_or_ones)
    total, other = (block.weigh(loss.values(each)).sum() for each in (eta, nudged))
    return total, other
