"""Predictions from fitted coefficients."""

from typing import Any

import numpy as np

from cvxreg.arrays import Array
from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.errors import InputError


def linear_predictor(columns: Columns, coefs: Array, intercepts: Array, X: Any, offset: Any, needs_offset: bool) -> Any:
    """b0 + X b + offset for each of several fits: shape (fits, n) or (fits, n, K)."""
    if needs_offset and offset is None:
        raise InputError("The model was fitted with an offset, so predict needs one. Pass offset=0 for none.")
    inputs.require_aligned(X=X, offset=offset)
    design, _ = inputs.as_design(X if columns.encode is None else columns.encode(X), columns)
    stacked = np.moveaxis(coefs, 1, -1)
    with np.errstate(invalid="ignore"):
        # A row of ones finds NaN and infinity in the same pass, even in columns whose coefficients are 0.
        products = design.predict(np.concatenate([np.ones((1, columns.count)), stacked.reshape(-1, columns.count)]))
    if not np.isfinite(products[0]).all():
        inputs.require_finite(design, columns)
    eta = products[1:].reshape(*stacked.shape[:-1], design.n) + intercepts[..., None]
    if offset is not None:
        offset = inputs.as_offset(offset, design.n)
        if offset.shape[1:] not in ((), coefs.shape[2:]):
            raise InputError(f"offset has shape {offset.shape}, which does not match the predictions.")
        eta += offset.T
    return np.moveaxis(eta, -1, 1)
