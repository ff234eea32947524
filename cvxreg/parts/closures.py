"""Refuse to resample a part that holds the rows as constants, since it would carry them into every fold."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.compile import in_cvxpy
from cvxreg.cones.tree import operands_first
from cvxreg.data.dataset import Dataset
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.base import leaves
from cvxreg.parts.checks import checked_loss
from cvxreg.parts.seen import Data
from cvxreg.parts.specification import Specification
from cvxreg.parts.variables import declaring
from cvxreg.support.arrays import Array, quotient

CURE = (
    "Give its function a parameter named data, and use data.X, data.y, data.residual or data['name'] there, which "
    "hold the rows of each fold or resample."
)
FEWEST = 5
"""Fewer numbers than this are too easily correlated by chance."""
COPY = 1 - 1e-10
"""A vector with this correlation is a copy, perhaps centred or rescaled."""


def require_no_closures(model: Any, data: Dataset, *, with_loss: bool = True) -> None:
    """Declare each of a user's parts on all rows but one. What is then as long as X was not taken from `data`."""
    model, block = getattr(model, "model", model), data.block
    if not isinstance(model, Specification) or block is None or block.X.n < FEWEST:
        return
    parts = [part for part in model.parts_on_coefficients if not all(each.is_built_in for each in leaves(part))]
    parts += [model.loss] * (with_loss and not model.loss.is_built_in)
    for part in parts:
        fewer = block.take(np.arange(1, block.X.n))
        try:
            roots = _declared(part, data, fewer, model.loss)
        except InputError as error:
            _declared(part, data, block, model.loss)  # a part that also fails on all rows has another fault
            raise InputError(f"{part!r} fits only all the rows, so it cannot be resampled. {CURE}") from error
        constants = (node.value for node in operands_first(roots, set()) if type(node) in (cp.Constant, cp.Parameter))
        if any(_holds_rows(each, block, data.is_signal) for each in constants):
            raise InputError(
                f"{part!r} holds X or y as constants, so held-out rows would take part in every fit. {CURE}"
            )


def _declared(part: Any, data: Dataset, block: Block, loss: Any) -> list[Any]:
    with in_cvxpy():
        b = cp.Variable(data.shape)
        if part is loss:
            seeing, prediction = loss.seeing(Data(block)), cp.Variable((block.X.n, *data.outputs))
            expression, constraints = checked_loss(seeing, seeing.expr, prediction, block.y)
        else:
            seeing = part.bind(data.columns).seeing(Data(block, lambda: block.X.matrix @ b))
            expression, constraints = declaring(seeing)(b)
    return [expression, *constraints]


def _holds_rows(constant: Any, block: Block, is_signal: bool) -> bool:
    """Whether one of its vectors is y, a column of X, or X'y. Of a matrix, the first, middle and last are tried."""
    X, y = block.X, block.y.reshape(block.X.n, -1)
    for axis, length in enumerate(constant.shape if constant.ndim < 3 else ()):
        if length != X.n and (length != X.p or constant.size > y.shape[1] * X.p or X.p < FEWEST):
            continue
        matrix = constant.reshape(length, -1) if constant.ndim == 1 else constant.T if axis else constant
        places = [0, matrix.shape[1] // 2, -1]
        vectors = sp.csc_array(matrix)[:, places].toarray() if sp.issparse(matrix) else matrix[:, places]
        if length == X.n:
            known = [y] if is_signal else [y, X.matrix]
        else:
            known = [X.matrix.T @ y, X.matrix.T @ (y - y.mean(0))]
        if any(_correlations(vectors, each).max() > COPY for each in known):
            return True
    return False


def _correlations(vectors: Array, columns: Any) -> Array:
    """Their absolute values, which are 0 for what is constant."""
    if sp.issparse(columns):
        squares = (columns * columns).sum(0) - columns.sum(0) ** 2 / columns.shape[0]
    else:
        columns = _centred(columns)
        squares = (columns * columns).sum(0)
    vectors = _centred(vectors)
    return quotient(np.abs(columns.T @ vectors), np.sqrt(np.outer(np.maximum(squares, 0), (vectors**2).sum(0))))


def _centred(columns: Array) -> Array:
    return (columns - columns.mean(0)) * (np.ptp(columns, axis=0) > 0)
