"""One estimate of the noise for a whole path: the variance under squared loss, and otherwise the dispersion."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from cvxreg.data.dataset import Dataset
from cvxreg.data.rows import Block
from cvxreg.errors import InputError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts.losses import SquaredLoss
from cvxreg.parts.penalties import L1
from cvxreg.results import Fit
from cvxreg.selection.freedom import count_freedom, intercept_count
from cvxreg.selection.validation import cross_validate

LEAST_RESIDUAL_ROWS = 10


def estimate_dispersion(fit: Fit, data: Dataset, n: float) -> tuple[float, str]:
    """The estimate for n observations, and its source."""
    width, unit = fit.coef[0].size, fit.context.total_weight / n
    if data.is_signal and fit.model.loss.is_squares:
        block = data.rows.collect("").weighted_only().offset_removed()
        weight = block.weight_or_ones / unit
        steps = np.diff(block.y, axis=0).T / np.sqrt(1 / weight[1:] + 1 / weight[:-1])
        estimate = (np.median(np.abs(steps - np.median(steps))) / ndtri(0.75)) ** 2
        source = "the median absolute deviation of the signal's differences"
    else:
        pilot, source = _pilot(fit, replace(data, wants_errors=False), n)
        used = width * pilot.rank if pilot.rank else count_freedom(pilot, data)[0] + intercept_count(pilot)
        squared = fit.model.loss.is_squares
        total = 2 * n * pilot.loss_value if squared else data.rows.total(partial(_pearson, pilot))[0] / unit
        estimate = total / (n * width - used) if n * width > used else 0.0
    if not estimate > 0:
        raise InputError(f"The noise variance cannot be estimated from {source}. Give noise_variance.")
    return float(estimate), source


def _pilot(fit: Fit, data: Dataset, n: float) -> tuple[Fit, str]:
    """A fit whose residuals are nearly all noise."""
    loss, p = fit.model.loss, len(fit.coef)
    model = Model(SquaredLoss() if loss.is_squares else loss.plain(), intercept=fit.model.intercept)
    try:
        if min(n, fit.context.n_rows) > p + min(LEAST_RESIDUAL_ROWS, p):
            return model.fit(data), "the residuals of the unpenalized fit"
    except UnboundedError:
        pass  # A level whose y are all 0 has a lasso fit all the same.
    # Reid, Tibshirani and Friedman's estimate, at the simpler of the two choices so that residuals remain.
    lasso = model.replace(penalty=L1(), standardize=bool(fit.model.standardize))
    chosen = cross_validate(lasso, data, cv=min(10, fit.context.n_rows), refit="1se").fit
    return chosen, "the residuals of a cross-validated lasso"


def _pearson(fit: Fit, block: Block) -> tuple[float]:
    loss = fit.model.loss
    mean = loss.mean(block.linear_predictor(fit.coef, fit.intercept))
    return (block.weigh((block.y - mean) ** 2 / loss.variance(mean)).sum(),)
