"""What a sandwich needs from a loss: each row's score, and the Hessian that the scores' sum has in expectation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from cvxreg.data.rows import Block, Rows
from cvxreg.forms.loss import SMOOTH
from cvxreg.inference.span import cross, gram, scaled_rows
from cvxreg.parts.losses import Loss
from cvxreg.results.inference import Unavailable
from cvxreg.support.arrays import Array, Matrix

SMOOTHING = 2.0
"""A difference's half-width over the loss's own scale and n^(-1/3). At the median it is Hall and Sheather's."""
ROUNDS = 8


@dataclass(frozen=True)
class Slice:
    """Consecutive rows, with their linear predictor in `eta` and their well-conditioned columns in `Z`."""

    Z: Matrix
    y: Array
    eta: Array
    weight: Array


class Scores(Protocol):
    """An estimating equation. Coefficients are ordered output by output."""

    def scores(self, rows: Slice, times: Array) -> Matrix:
        """The gradient of each row's loss in the coefficients, as a row, with `times` in place of its weight."""

    def hessians(self, rows: Slice) -> Array:
        """The diagonal blocks of the weighted Hessian, which is 0 outside them."""


def chained(first: Array, times: Array, Z: Matrix) -> Matrix:
    """Each row's score, from the derivatives of its loss in the linear predictors."""
    parts = [scaled_rows(Z, each * times) for each in first.reshape(len(first), -1).T]
    return parts[0] if len(parts) == 1 else sp.hstack(parts, format="csr") if sp.issparse(Z) else np.hstack(parts)


@dataclass(frozen=True)
class RowScores:
    """The scores of a loss that is a sum over rows, from `derivatives(eta, y)`."""

    derivatives: Callable[[Array, Array], tuple[Array, Any]]

    def scores(self, rows: Slice, times: Array) -> Matrix:
        return chained(self.derivatives(rows.eta, rows.y)[0], times, rows.Z)

    def hessians(self, rows: Slice) -> Array:
        second, width, Z = self.derivatives(rows.eta, rows.y)[1], rows.eta[0].size, rows.Z
        if np.ndim(second) < 2:
            return np.repeat(gram(Z, rows.weight * second)[None], width, axis=0)
        if second.ndim == 2:
            return np.array([gram(Z, rows.weight * each) for each in second.T])
        upper = {
            (k, m): cross(Z, scaled_rows(Z, rows.weight * second[:, k, m]))
            for k, m in combinations_with_replacement(range(width), 2)
        }
        return np.block([[upper[min(k, m), max(k, m)] for m in range(width)] for k in range(width)])[None]


@dataclass(frozen=True)
class RiskSetScores:
    """Those of the partial likelihood, where a row counts in others' risk sets too. It takes all rows at once."""

    loss: Any

    def scores(self, rows: Slice, times: Array) -> Matrix:
        likelihood, Z = self.loss.on_weighted(rows.y, rows.weight), rows.Z
        return scaled_rows(likelihood.scores(rows.eta, Z.toarray() if sp.issparse(Z) else Z), times)

    def hessians(self, rows: Slice) -> Array:
        second = self.loss.on_weighted(rows.y, rows.weight).jet(rows.eta)[2]
        return gram(second.root(rows.Z.toarray() if sp.issparse(rows.Z) else rows.Z), None)[None]


def row_scores(loss: Loss, sample: Array, rows: Rows, n: float) -> Scores:
    """The scores of a loss on rows whose `offset` holds the whole linear predictor. `sample` is some of their y.

    A loss with kinks has no useful second derivative. Its expectation has one, which a wide difference estimates.
    """
    if loss.compares_rows:
        return RiskSetScores(loss)
    if loss.sees_data or (known := loss.on(sample)).is_whole:
        raise Unavailable("each row's loss must depend on its prediction and y alone. Use cvxreg.bootstrap")
    if known.kind == SMOOTH:
        return RowScores(loss.slopes)
    width = 1.0
    for _ in range(ROUNDS):
        weight, squares, curvature = rows.total(partial(_size, loss, width))
        if not (0 < squares < np.inf and curvature < np.inf):
            raise Unavailable("the loss has no curvature to estimate at this fit. Use cvxreg.bootstrap")
        # The root mean square score over the mean curvature is the residuals' spread, for any loss.
        width = SMOOTHING * n ** (-1 / 3) * np.sqrt(squares * weight) / curvature if curvature else 100 * width
    return RowScores(partial(_differences, loss, width))


def _size(loss: Loss, width: float, block: Block) -> tuple[float, float, float]:
    assert block.offset is not None
    first, second = _differences(loss, width, block.offset, block.y)
    return block.total_weight, block.weigh(first**2).sum(), block.weigh(second).sum()


@np.errstate(all="ignore")
def _differences(loss: Loss, width: float, eta: Array, y: Array) -> tuple[Array, Array]:
    """The slope at each prediction, and the second difference over `width`, which is a triangular kernel."""
    values = loss.on(y, compare=False).values
    far_left, left, middle, right, far_right = (values(eta + by * width) for by in (-1, -1e-4, 0, 1e-4, 1))
    return (right - left) / (2e-4 * width), np.maximum(far_left + far_right - 2 * middle, 0) / width**2


def with_predictor(coef: Array, intercept: Any, block: Block) -> Block:
    """The block with the whole linear predictor as its offset."""
    return replace(block, offset=block.linear_predictor(coef, intercept))
