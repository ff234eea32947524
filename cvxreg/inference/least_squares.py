"""The least-squares fit that quantile slopes are compared with, from moments that are already at hand."""

from dataclasses import replace

import numpy as np

from cvxreg.data.factor import factor, uncentre
from cvxreg.data.moments import Moments
from cvxreg.data.rows import Rows
from cvxreg.results.fit import Fit


def with_least_squares(fit: Fit, rows: Rows, moments: Moments) -> Fit:
    """The fit with its `least_squares`, if it has several levels. X has full rank, and the rows have no offset."""
    if fit.coef.ndim == 1 or fit.model.loss.quantile_levels is None:
        return fit
    p, intercept = len(fit.coef), bool(fit.model.intercept)
    root = uncentre(factor(moments, rows)[0], moments, intercept)
    sizes = np.linalg.norm(root[:, :p], axis=0)
    coef = np.linalg.lstsq(root[:, :p] / sizes, root[:, p])[0] / sizes
    return replace(fit, least_squares=np.r_[moments.mean[p] - moments.mean[:p] @ coef, coef] if intercept else coef)
