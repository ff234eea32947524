"""The loss on the data, as a function of the solver's unknowns. This is where the chain rule lives."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from cvxreg.data.rows import Block, Rows
from cvxreg.parts.losses import Loss
from cvxreg.solve.curvature import Curvature, QuadraticModel, hessian_sums, scale_in_place
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.records import Batch
from cvxreg.support.arrays import TINY, Array, flat_index

T = TypeVar("T")
CLOSEST_FIT = 1e-4
"""Residuals are judged against the size of the loss's derivatives, but never less than this share of the initial."""


def preset(owner: T, **known: Any) -> T:
    """Give cached properties values that are already known, and return their owner."""
    vars(owner).update(known)
    return owner


@dataclass
class Evaluation(Batch):
    """The loss and its derivatives at some points."""

    values: Array
    gradients: Array
    intercept_gradients: Array
    slopes: Array
    """The size of the rows' derivatives, which bounds gradient / scale."""


@dataclass(frozen=True)
class Objective:
    """A loss over rows."""

    loss: Loss
    rows: Rows
    predictor: Predictor
    column_scale: Array
    """The root mean square of each column, centred if there is an intercept, in the units of theta."""
    row_weight: float
    """What multiplies the weighted sum over rows."""
    total_weight: float
    start: Array
    """Intercepts to start from."""
    spread: float
    """The typical size of a change in the predictions."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.predictor.size

    @property
    def is_quadratic(self) -> bool:
        """Whether one quadratic model is exact everywhere."""
        return self.loss.is_squares and self.loss.outer is None

    @property
    def block(self) -> Block | None:
        """The rows, if they are in memory."""
        return self.rows if isinstance(self.rows, Block) else None

    @cached_property
    def scale(self) -> Array:
        """`column_scale` for each flattened entry."""
        return self.column_scale if self.predictor.width == 1 else np.repeat(self.column_scale, self.predictor.width)

    @cached_property
    def slope(self) -> float:
        """The size of the rows' derivatives at the start, from difference quotients so that any loss has one."""
        squares, value = self.rows.total(partial(_initial_slope, self.loss, self.start, self.spread, self.predictor))
        return float(self._slopes(squares, self.loss.finish(self.row_weight * value)[1])) or 1.0

    @property
    def unit(self) -> float:
        """The typical size of the loss."""
        return self.slope * self.spread

    def centred_columns(self) -> Array:
        """A dense copy of the columns that theta multiplies, for rows in memory."""
        return (self.rows.collect("").X.dense() - self.predictor.centre) * self.predictor.gain

    def _slopes(self, squares: Any, outer: Any) -> Any:
        return outer * self.row_weight * np.sqrt(self.total_weight * squares)

    def restrict(self, features: Array, previous: Self | None) -> Self:
        """The loss over some columns. Those of `previous` come first among them."""
        block = self.rows.collect("A working set")
        X = block.X.columns(features[0 if previous is None else len(previous.column_scale) :])
        X = X if previous is None else previous.rows.collect("").X.beside(X)
        predictor, scale = self.predictor.restrict(features), self.column_scale[features]
        smaller = replace(self, rows=replace(block, X=X), predictor=predictor, column_scale=scale)
        return preset(smaller, slope=self.slope)

    def values(self, coefs: Array, intercepts: Array) -> Array:
        """The loss alone."""
        sums = self.rows.total(partial(_values, self.loss, self.predictor, coefs, intercepts))[0]
        return self.loss.finish(self.row_weight * sums)[0]

    def evaluate(self, coefs: Array, intercepts: Array) -> Evaluation:
        """The loss and its gradient, in one pass."""
        return self._finish(*self.rows.total(partial(_pass, self.loss, self.predictor, coefs, intercepts, None)))[0]

    def evaluate_predictions(self, etas: list[Array]) -> Evaluation:
        """The same from `predictions` of rows in memory, which a working set gets from fewer columns."""
        return self._finish(*_derivatives(self.loss, self.predictor, etas, None, self.rows.collect("")))[0]

    def expand(self, coef: Array, intercept: Array, damping: float) -> tuple[Evaluation, Curvature]:
        """The loss, its gradient and its curvature at one point, in one pass.

        `damping` is the share of the secant's curvature given to rows on a straight part of the loss.
        """
        visit = partial(_pass, self.loss, self.predictor, coef[None], intercept[None], damping)
        block = self.block
        if block is None:
            sums = self.rows.total(partial(_summed_pass, visit, self.predictor.width))
            evaluation, factor = self._finish(*sums[:4])
            return evaluation, Curvature(self.predictor, None, [each * factor for each in sums[4:]])
        *first_order, second = visit(block)
        evaluation, factor = self._finish(*first_order)
        return evaluation, Curvature(self.predictor, block.X, second * factor)

    def _finish(self, values: Array, gradients: Array, sums: Array, squares: Array) -> tuple[Evaluation, Any]:
        values, outer = self.loss.finish(self.row_weight * values)
        factor = np.reshape(outer * self.row_weight, (-1, 1))
        gradients *= factor
        slopes = np.maximum(self._slopes(squares, outer), CLOSEST_FIT * self.slope)
        return Evaluation(values, gradients, sums * factor, slopes), factor[0, 0]

    def residuals(self, imbalance: Array, evaluation: Evaluation) -> Array:
        """The largest violation of stationarity at each point, free of units."""
        worst = np.maximum((np.abs(imbalance) / self.scale).max(1), np.abs(evaluation.intercept_gradients).max(1))
        return worst / evaluation.slopes

    def model(
        self, curvature: Curvature, centre: Array, gradient: Array, accuracy: float, provisional: bool = False
    ) -> QuadraticModel:
        """A quadratic model in this objective's units."""
        return QuadraticModel(curvature, centre, gradient, self.scale, self.slope, self.spread, accuracy, provisional)


def predictions(predictor: Predictor, block: Block, coefs: Array, intercepts: Array) -> list[Array]:
    """For each point, the linear predictor with the offset, in the shape that the loss takes."""
    eta = predictor.forward(block.X, coefs, intercepts).reshape(len(coefs), *predictor.outputs, -1)
    return [block.with_offset(each.T) for each in eta]


def _values(loss: Loss, predictor: Predictor, coefs: Array, intercepts: Array, block: Block) -> tuple[Array]:
    etas = predictions(predictor, block, coefs, intercepts)
    return (np.array([block.weigh(loss.value(eta, block.y)).sum() for eta in etas]),)


def _pass(
    loss: Loss, predictor: Predictor, coefs: Array, intercepts: Array, damping: float | None, block: Block
) -> tuple[Any, ...]:
    return _derivatives(loss, predictor, predictions(predictor, block, coefs, intercepts), damping, block)


def _derivatives(
    loss: Loss, predictor: Predictor, etas: list[Array], damping: float | None, block: Block
) -> tuple[Any, ...]:
    """A block's weighted sums of loss, gradients and squared derivatives, and with `damping` its second derivatives."""
    values, squares, firsts = [], [], []
    with np.errstate(all="ignore"):  # a step that overflows is rejected by the line search
        for eta in etas:
            first, second = loss.derivatives(eta, block.y)
            firsts.append(block.weigh(first).T.reshape(predictor.width, -1))
            values.append(block.weigh(loss.value(eta, block.y)).sum())
            squares.append(np.vdot(firsts[-1], first.T))
        gradients, sums = predictor.backward(block.X, firsts[0] if len(firsts) == 1 else np.concatenate(firsts))
    if damping is None:
        return np.array(values), gradients, sums, np.array(squares)
    second = second if np.ndim(second) else np.full(block.X.n, second)
    if damping and loss.of_residual and second.shape == eta.shape:
        second = np.maximum(second, damping * np.abs(first) / (np.abs(eta.T - block.y.T).T + TINY) * (second == 0))
    return np.array(values), gradients, sums, np.array(squares), block.weigh(second)


def _summed_pass(visit: Any, width: int, block: Block) -> tuple[Any, ...]:
    *sums, second = visit(block)
    return (*sums, *hessian_sums(block.X, second, width))


def _initial_slope(loss: Loss, start: Array, spread: float, predictor: Predictor, block: Block) -> tuple[float, float]:
    eta = block.with_offset(np.tile(start, (block.X.n, 1)).reshape(-1, *predictor.outputs))
    step = np.zeros(predictor.outputs)
    step.flat[0] = 0.1 * spread
    with np.errstate(all="ignore"):
        left, middle, right = (loss.value(eta + side * step, block.y) for side in (-1, 0, 1))
        rise = np.nan_to_num(np.maximum(np.abs(right - middle), np.abs(middle - left)) / step.flat[0], posinf=0.0)
    return block.weigh(rise) @ rise, block.weigh(middle).sum()


@dataclass(frozen=True)
class Squares(Objective):
    """A sum of squared residuals. y is centred, so the intercept is 0 and the Hessian never changes."""

    gram: Array | None = None
    """The centred and weighted X'X on the raw columns, if it is known."""
    pull: Array | None = None
    """Likewise X'y, as (K, p)."""
    delicate: bool = False
    """Whether the Gram matrix is too ill-conditioned to be trusted without the rows."""

    @cached_property
    def slope(self) -> float:
        squares = self.total_weight * self.spread**2 * self.predictor.width
        return float(self._slopes(squares, self.loss.finish(self.row_weight * squares / 2)[1]))

    @cached_property
    def factor(self) -> float:
        """What multiplies half the weighted sum of squares, for a loss with no outer function."""
        return self.loss.factor * self.row_weight

    @cached_property
    def initial_gradient(self) -> Array:
        """The gradient at theta = 0."""
        if self.pull is None:
            return self.from_predictions(np.zeros(self.rows.collect("").y.shape)).gradients[0]
        return (self.pull * (self.predictor.gain * -self.factor)).T.ravel()

    @cached_property
    def curvature(self) -> Curvature:
        """The Hessian, for a loss with no outer function."""
        block = self.rows.collect("")
        second = np.full(block.X.n, self.factor) if block.weight is None else self.factor * block.weight
        curvature = Curvature(self.predictor, block.X, second)
        if self.gram is not None:
            dense, width = self.gram * self.factor, self.predictor.width
            scale_in_place(dense, self.predictor.gain)
            preset(curvature, dense=dense if width == 1 else np.kron(dense, np.eye(width)))
        return curvature

    def restrict(self, features: Array, previous: Self | None) -> Self:
        smaller = super().restrict(features, previous)
        gradient = self.initial_gradient[flat_index(features, self.predictor.width)]
        smaller = preset(replace(smaller, gram=None, pull=None), initial_gradient=gradient)
        if previous is not None:
            preset(smaller, curvature=previous.curvature.grown(smaller.predictor, smaller.rows.collect("").X))
        return smaller

    def evaluate(self, coefs: Array, intercepts: Array) -> Evaluation:
        return self.from_predictions(self.predictor.forward(self.rows.collect("").X, coefs, None))

    def from_predictions(self, eta: Array) -> Evaluation:
        """The evaluation at predictions of shape (L * K, n), which are overwritten."""
        block = self.rows.collect("")
        errors = eta.reshape(-1, block.y.size)
        errors -= block.y.T.ravel()
        rows = errors.reshape(-1, block.X.n)
        weighted = rows if block.weight is None else rows * block.weight
        squares = np.einsum("ij,ij->i", weighted.reshape(errors.shape), errors)
        gradients, sums = self.predictor.backward(block.X, weighted)
        return self._finish(squares / 2, gradients, 0 * sums, squares)[0]
