"""Predictions from fitted coefficients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.streaming import chunked
from cvxreg.data.streaming.chunks import Chunk, is_lazy, numbered
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array


def linear_predictor(columns: Columns, coefs: Array, intercepts: Array, X: Any, offset: Any, needs_offset: bool) -> Any:
    """b0 + X b + offset for each of several fits: shape (fits, n) or (fits, n, K). It is lazy if X is."""
    offset = columns.offset if offset is None else offset
    if needs_offset and offset is None:
        raise InputError("The model was fitted with an offset, so predict needs one. Pass offset=0 for none.")
    if not chunked.streams(X):
        return _in_memory(columns, coefs, intercepts, X, offset)
    chunks = chunked.open_chunks(X=X, offset=offset)
    if columns.encode is None:
        inputs.as_design(chunks.example, columns)
    chunks = chunks.sized() if is_lazy(offset) else chunks
    eta = chunks.array(partial(_of_chunk, columns, coefs, intercepts), intercepts.shape)
    return eta.swapaxes(0, 1)


def on_response_scale(mean: Callable[[Array], Array], eta: Any) -> Any:
    """A loss's `mean` of a linear predictor, which stays lazy if it is."""
    return eta.map_blocks(mean, meta=np.empty((0,) * eta.ndim)) if is_lazy(eta) else mean(eta)


def _of_chunk(columns: Columns, coefs: Array, intercepts: Array, chunk: Chunk) -> Array:
    """The linear predictors of one chunk, with its rows first."""
    if not chunk.checked_size():
        return np.empty((0, *intercepts.shape))
    with numbered(chunk.rows):
        return _in_memory(columns, coefs, intercepts, **chunk.arguments).swapaxes(0, 1)


def _in_memory(columns: Columns, coefs: Array, intercepts: Array, X: Any, offset: Any) -> Array:
    offset = inputs.offset_at(X, offset)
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
