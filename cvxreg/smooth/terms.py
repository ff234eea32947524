"""What smooth terms share: their arguments, the basis that they learn, and a default strength."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.base import Part
from cvxreg.parts.losses import Loss
from cvxreg.parts.penalties import Penalty
from cvxreg.solve.losses import null_prediction
from cvxreg.support.arguments import brief, number
from cvxreg.support.arrays import Array

NORMAL_IQR = 1.34

SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
"""For each shape, which derivative keeps which sign."""


class LossScale(NamedTuple):
    """Rough sizes of a loss on some data, which carry the units of y."""

    spread: float
    """A typical change in the prediction."""
    curvature: float
    """The loss term's second derivative in a common shift of all predictions, over that distance."""


class Basis(NamedTuple):
    """A smooth term on its training rows."""

    expand: Callable[[Array], Array]
    """From the term's raw columns to its basis functions. It pickles, and holds no rows."""
    penalty: Penalty | None
    derivative: Callable[[int], Array]
    """For order 1 or 2, a matrix A such that A b >= 0 keeps that derivative nonnegative."""
    rule: Callable[[Array, float, LossScale], float]
    """The default strength, from the covariance of the basis functions, the number of rows and the loss."""
    hull: Callable[[], Array]
    """Points whose convex hull holds the basis functions over the fitted range. It pickles, and holds no rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Smooth(Part):
    """A smooth function of some columns, as a term of `Additive`."""

    columns: Any = 0
    _: KW_ONLY
    strength: float | None = None
    shape: Any = None

    def __post_init__(self) -> None:
        if self.strength is not None:
            number(self.strength, "strength", least=0)
        if not all(isinstance(each, str) and each in SHAPES for each in self.shapes):
            raise InputError(f"shape is {brief(self.shape)}, but must be one of {', '.join(SHAPES)}, or a pair.")
        if len({SHAPES[each][0] for each in self.shapes}) < len(self.shapes):
            raise InputError(f"shape is {brief(self.shape)}. Give at most one direction and one curvature.")

    @property
    def shapes(self) -> tuple[str, ...]:
        """The shapes asked for."""
        if self.shape is None:
            return ()
        return tuple(self.shape) if isinstance(self.shape, list | tuple) else (self.shape,)

    @property
    def is_quadratic(self) -> bool:
        """Whether the term's penalty is a sum of squares."""
        return True

    def learn(self, values: Array, weight: Array) -> Basis:
        """The basis for these values of the term's columns, none of them constant, and these positive weights."""
        raise NotImplementedError

    def shape_rows(self, basis: Basis) -> Array:
        """The rows A of the constraint A b >= 0 that gives the term its shape."""
        rows = np.vstack([sign * basis.derivative(order) for order, sign in map(SHAPES.__getitem__, self.shapes)])
        size = np.abs(rows).max(1, initial=0.0)
        return rows[size > 0] / size[size > 0, None]


def quantiles(values: Array, levels: Any, weight: Array) -> Array:
    """Quantiles along the first axis, with weights counted as repeats."""
    return np.quantile(values, levels, axis=0, weights=weight, method="inverted_cdf")


def sample_size(values: Array, y: Array, weight: Array) -> float:
    """The total weight, in units of that of a light row. Equal rows count as one with the sum of their weights.

    So a whole weight is the same as repeating its row, and yet the weights' scale changes nothing.
    """
    merged = np.bincount(np.unique(np.column_stack([values, y]), axis=0, return_inverse=True)[1].ravel(), weight)
    return float(weight.sum() / np.quantile(merged, 0.1, method="lower"))


def loss_scale(loss: Loss, rows: Block) -> LossScale:
    """Measure a loss around a constant prediction, on rows of positive weight."""
    y, weight = (rows.offset_removed() if loss.of_residual else rows).y, rows.weight_or_ones
    low, middle, high = quantiles(y, [0.25, 0.5, 0.75], weight)
    spread = (
        np.mean(high - low) / NORMAL_IQR or np.average(np.abs(y - middle), 0, weight).mean() or np.abs(y).max() or 1.0
    )
    start, spread = np.atleast_1d(middle), float(spread)
    if not loss.of_residual:
        start, spread = null_prediction(loss, loss.on(y), np.atleast_1d(np.average(y, 0, weight)), spread, True)
    outputs = loss.outputs(y)
    constant, step = np.broadcast_to(start, (len(y), *outputs)), np.zeros(outputs)
    step.flat[0] = spread
    left, centre, right = (loss_term(loss, constant + side * step, y, weight) for side in (-1, 0, 1))
    # A loss that is linear over this range, as the hinge is, still has a size.
    bend = left + right - 2 * centre
    return LossScale(spread, (bend if bend > 1e-6 * abs(centre) else abs(centre) or 1.0) / spread**2)


def loss_term(loss: Loss, prediction: Array, y: Array, weight: Array) -> float:
    """The loss term of the objective."""
    return float(
        loss.finish(loss.row_weight(weight.sum()) * (weight @ loss.on_weighted(y, weight).values(prediction)))[0]
    )


def quadratic_strength(root: Array, dimensions: int, covariance: Array, n: float, scale: LossScale) -> float:
    """The multiple of |root b|^2 that leaves about 3 n^(d / (d + 4)) degrees of freedom, and at most n / 3."""
    inverse = np.linalg.pinv(root)
    values = np.linalg.eigvalsh(inverse.T @ covariance @ inverse)
    logs = np.log(values[values > 1e-14 * values[-1]])
    wanted = min(3 * n ** (dimensions / (dimensions + 4)), n / 3, 0.8 * len(logs))
    cut = brentq(lambda cut: expit(logs - cut).sum() - wanted, logs[0] - 40, logs[-1] + 40)
    return float(scale.curvature * np.exp(cut) / 2)


def absolute_strength(rows: Array, covariance: Array, n: float, scale: LossScale) -> float:
    """The multiple of |rows b|_1 that is a fraction of the pull that pure noise has on one of its kinks."""
    inverse = np.linalg.pinv(rows)
    idle = np.linalg.svd(rows)[2][len(rows) :].T
    shared = covariance @ idle
    rest = covariance - shared @ np.linalg.pinv(idle.T @ shared) @ shared.T
    pull = np.sqrt(np.median(np.abs(np.diag(inverse.T @ rest @ inverse))) / n)
    return float(0.2 * scale.curvature * scale.spread * pull)
