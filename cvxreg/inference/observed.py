"""The rows of a fit, given again by the user, since a `Fit` keeps none."""

from functools import partial
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.dataset import Dataset, prepare_again
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.results import Fit
from cvxreg.selection.splits import group_index
from cvxreg.support.arrays import Array

SAME_LOSS = 1e-6
"""How closely the fit's loss must come back, as a share of itself or, for a near-perfect fit, of the predictions."""


def rows_of(fit: Fit, X: Any, y: Any, weight: Any, offset: Any, data: Any) -> Dataset:
    """The validated data on the fit's columns, or an `InputError` if it was made on others."""
    dataset = prepare_again(fit.model, fit.context.columns, X, y, weight, offset, data)
    if dataset.shape != fit.coef.shape or not _reproduces(fit, dataset):
        raise InputError("The fit was made on other data. Give the same X, y, sample_weight and offset.")
    return dataset


def cluster_index(groups: Any, live: Array) -> Array:
    """Each row's cluster, numbered among those that hold a `live` row. Other rows get 0."""
    index = np.zeros(len(live), np.intp)
    index[live] = np.unique(group_index(groups, len(live))[live], return_inverse=True)[1]
    if not index.any():
        raise InputError("groups has only one label, but clustered errors need several clusters, and preferably 30.")
    return index


def _reproduces(fit: Fit, dataset: Dataset) -> bool:
    """Whether the fit has its own number of rows, total weight and loss on these rows."""
    loss, context = fit.model.loss, fit.context
    count, weight, total, nudged = dataset.rows.total(partial(_losses, fit))
    found, nudged = (loss.finish(loss.row_weight(weight) * each)[0] for each in (total, nudged))
    return bool(
        count == context.n_rows
        and np.isclose(weight, context.total_weight, rtol=SAME_LOSS, atol=0)
        and np.isclose(found, fit.loss_value, rtol=SAME_LOSS, atol=abs(nudged - found))
    )


def _losses(fit: Fit, block: Block) -> tuple[int, float, float, float]:
    """The rows, their weight, their loss, and their loss after a small change of the predictions."""
    inputs.require_finite(block.X, fit.context.columns)
    block = block.weighted_only()
    if not block.X.n:
        return 0, 0.0, 0.0, 0.0
    eta = block.linear_predictor(fit.coef, fit.intercept)
    nudged = eta + SAME_LOSS * (eta - eta.mean(0) + SAME_LOSS * eta)
    total, other = (block.weigh(fit.model.loss.value(each, block.y)).sum() for each in (eta, nudged))
    return block.X.n, block.total_weight, total, other
