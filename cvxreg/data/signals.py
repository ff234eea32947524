"""A signal's gaps."""

from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, by_row


def without_gaps(y: Any, sample_weight: Any, labels: bool) -> tuple[Array, Any]:
    """The signal and its weights, where a missing or masked value has become another row's with the weight 0."""
    if np.ma.is_masked(y):
        y = np.where(y.mask, np.nan if y.dtype.kind in "biuf" else None, y.data)  # type: ignore[arg-type]
    y = inputs.per_row(y, "y", None, labels=labels, finite=False)
    if not (missing := inputs.is_missing(y)).any():
        return y, sample_weight
    if y.dtype.kind == "f" and np.isinf(y).any():
        row = np.argwhere(np.isinf(y))[0, 0]
        raise InputError(f"y holds an infinite value at row {row}. Correct it, or make it NaN, which marks a gap.")
    each = missing.reshape(len(y), -1)
    gaps = np.asarray(each.all(1))
    if (partly := each.any(1) & ~gaps).any():
        raise InputError(
            f"y is missing (NaN) in only some columns at row {partly.argmax()}, but a gap takes a whole row. "
            "Denoise each column by itself, or flatten an image and give its edges."
        )
    if gaps.all():
        raise InputError("y is missing (NaN) in every row. At least one must be observed.")
    weight = 1.0 if sample_weight is None else inputs.as_weights(sample_weight, len(y))
    return np.where(by_row(gaps, y), y[gaps.argmin()], y), weight * ~gaps
