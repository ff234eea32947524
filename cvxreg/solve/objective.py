"""The loss on the data, as a function of the solver's unknowns. This is where the chain rule lives."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from cvxreg.data.rows import Block, Rows
from cvxreg.forms.joint import Joint
from cvxreg.forms.loss import SMOOTH, Curves, RowLoss, squares
from cvxreg.parts.losses import Loss
from cvxreg.solve.curvature import Curvature, hessian_sums, scale_in_place
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Evaluation
from cvxreg.support.arrays import Array, flat_index
from cvxreg.support.tolerances import CLOSEST_FIT, CONE_TOL

T = TypeVar("T")


def preset(owner: T, **known: Any) -> T:
    """Give cached properties values that are already known, and return their owner."""
    vars(owner).update(known)
    return owner


@dataclass(frozen=True)
class LossRows(Block):
    """A block with its loss, as a function of the solver's predictions: the offset and the level are part of it."""

    _: KW_ONLY
    loss: RowLoss


def loss_on(block: Block) -> RowLoss:
    """A block's loss. One that holds none is of a sum of squares."""
    return block.loss if isinstance(block, LossRows) else squares(block.y)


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
    level: Array
    """What the rows' losses add to each output's predictions, so that the intercepts start at 0."""
    spread: float
    """The typical size of a change in the predictions."""
    sample: RowLoss | None = None
    """The loss on the rows, or on some of them if they are streamed; None for a sum of squares."""
    least_curvature: float = 0.0
    """A lower bound on the Hessian everywhere, as a multiple of its diagonal."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.predictor.size

    @property
    def kind(self) -> str:
        """Whether the loss is smooth, piecewise linear or neither."""
        return SMOOTH if self.sample is None else self.sample.kind

    @property
    def is_quadratic(self) -> bool:
        """Whether one quadratic model is exact everywhere."""
        return self.loss.is_squares and self.loss.outer is None

    @property
    def block(self) -> Block | None:
        """The rows, if they are in memory."""
        return self.rows if isinstance(self.rows, Block) else None

    @property
    def start(self) -> Array:
        """Intercepts to start from."""
        return np.zeros(self.predictor.width)

    @cached_property
    def scale(self) -> Array:
        """`column_scale` for each flattened entry."""
        return self.column_scale if self.predictor.width == 1 else np.repeat(self.column_scale, self.predictor.width)

    @cached_property
    def slope(self) -> float:
        """The size of the rows' derivatives at the start."""
        return (
            float(
                self._slopes(self.rows.total(partial(_initial_slope, self.spread, self.predictor))[0], self.loss.factor)
            )
            or 1.0
        )

    @property
    def unit(self) -> float:
        """The typical size of the loss."""
        return self.slope * self.spread

    @cached_property
    def has_tails(self) -> bool:
        """Whether the loss of some row falls for ever, as a likelihood does under separation."""
        return self.sample is not None and self.sample.margins(self.spread) is not None

    @cached_property
    def ignores_shifts(self) -> bool:
        """Whether a loss on the whole sample stays the same when all predictions move alike, as a rank loss does."""
        rows = self.sample
        if rows is None or not rows.is_whole or len(rows.shape) > 1 or self.loss.has_link:
            return False
        low, middle, high = (
            rows.values(np.full(rows.shape, self.level + by * self.spread))[0] for by in (-1e3, 0, 1e3)
        )
        return bool(abs(low - middle) + abs(high - middle) <= 1e3 * CONE_TOL * abs(middle))

    def centred_columns(self) -> Array:
        """A dense copy of the columns that theta multiplies, for rows in memory."""
        return (self.rows.collect("").X.dense() - self.predictor.centre) * self.predictor.gain

    def _slopes(self, squares: Any, outer: Any) -> Any:
        return outer * self.row_weight * np.sqrt(self.total_weight * squares)

    @cached_property
    def stiffness(self) -> float:
        """How much the rows' derivatives change with the predictions. Far from 0, slope / spread can be much less."""
        steepest = self.sample.table.curvatures.max() if isinstance(self.sample, Curves) else 0.0
        return max(self.slope / self.spread, steepest * self.loss.factor * self.row_weight * self.total_weight)

    def floored(self, slopes: Any) -> Any:
        """What a KKT residual is relative to, where the rows' derivatives have this size."""
        return np.maximum(slopes, CLOSEST_FIT * self.slope)

    def restrict(self, features: Array, held: Array | None, previous: Self | None) -> Self:
        """The loss over some columns, with the other coefficients as `held`, or 0. Those of `previous` come first."""
        block = self.rows.collect("A working set")
        X = block.X.columns(features[0 if previous is None else len(previous.column_scale) :])
        X = X if previous is None else previous.rows.collect("").X.beside(X)
        rows, predictor = replace(block, X=X), self.predictor.restrict(features)
        if held is not None:
            held = held.copy()
            held[flat_index(features, predictor.width)] = 0.0
            (eta,) = predictions(self.predictor, block, held[None], None)
            rows = (
                replace(rows, loss=rows.loss.shifted(eta))
                if isinstance(rows, LossRows)
                else replace(rows, y=rows.y - eta)
            )
        return preset(
            replace(self, rows=rows, predictor=predictor, column_scale=self.column_scale[features]), slope=self.slope
        )

    def values(self, coefs: Array, intercepts: Array) -> Array:
        """The loss alone."""
        sums = self.rows.total(partial(_values, self.predictor, coefs, intercepts))[0]
        return self.loss.finish(self.row_weight * sums)[0]

    def evaluate(self, coefs: Array, intercepts: Array) -> Evaluation:
        """The loss and its gradient, in one pass."""
        return Evaluation.join(
            [self.expand(coef, intercept, None)[0] for coef, intercept in zip(coefs, intercepts, strict=True)]
        )

    def from_derivatives(self, values: Array, derivatives: Array, slopes: Array) -> Evaluation:
        """The evaluation for these derivatives of the rows in memory, which a working set finds from fewer columns."""
        X = self.rows.collect("").X
        return Evaluation(values, *self.predictor.backward(X, derivatives.reshape(-1, X.n)), slopes, derivatives)

    def expand(self, coef: Array, intercept: Array, damping: float | None) -> tuple[Evaluation, Curvature]:
        """The loss, its gradient and its curvature at one point, in one pass.

        `damping` is the share of the secant's curvature given to rows on a straight part of the loss. With None the
        curvature of streamed rows is left out.
        """
        visit, block = partial(_pass, self.predictor, coef, intercept, damping or 0.0), self.block
        if block is None:
            value, gradient, sums, squared, *second = self.rows.total(
                partial(_summed_pass, visit, self.predictor.width, damping is not None)
            )
        else:
            value, gradient, sums, squared, first, second = visit(block)
        value, outer = self.loss.finish(self.row_weight * value)
        factor, slopes = outer * self.row_weight, np.array([self._slopes(squared, outer)])
        if block is None:
            curvature = Curvature(self.predictor, None, [each * factor for each in second])
            return Evaluation(np.array([value]), gradient * factor, sums * factor, slopes), curvature
        evaluation = Evaluation(np.array([value]), gradient * factor, sums * factor, slopes, first[None] * factor)
        return evaluation, Curvature(self.predictor, block.X, second * factor)

    @np.errstate(all="ignore")
    def expand_each(self, coefs: Array, intercepts: Array) -> tuple[Evaluation, Any]:
        """`expand` at several points, with the rows' second derivatives. For rows in memory and no outer function."""
        block, factor = self.rows.collect(""), self.loss.factor * self.row_weight
        weights = block.weight_or_ones
        etas = self.predictor.forward(block.X, coefs, intercepts).reshape(len(coefs), -1, block.X.n)
        values, firsts, seconds = loss_on(block).jets(etas, weights, factor)
        derivatives = firsts * (weights * factor)
        squared = np.vecdot(derivatives.reshape(len(coefs), -1), firsts.reshape(len(coefs), -1))
        slopes = np.sqrt(squared * (factor * self.total_weight))
        return self.from_derivatives(values, derivatives, slopes), seconds

    def residuals(self, unbalanced: Array, evaluation: Evaluation) -> Array:
        """The largest violation of stationarity at each point, free of units."""
        worst = np.maximum((np.abs(unbalanced) / self.scale).max(1), np.abs(evaluation.intercept_gradients).max(1))
        return worst / self.floored(evaluation.slopes)

    def model(
        self, curvature: Curvature, centre: Array, gradient: Array, accuracy: float, **options: Any
    ) -> QuadraticModel:
        """A quadratic model in this objective's units."""
        return QuadraticModel(curvature, centre, gradient, self.scale, self.slope, self.spread, accuracy, **options)


def predictions(predictor: Predictor, block: Block, coefs: Array, intercepts: Array | None) -> list[Array]:
    """For each point, the solver's predictions in the shape that the loss takes."""
    return [
        each.T for each in predictor.forward(block.X, coefs, intercepts).reshape(len(coefs), *predictor.outputs, -1)
    ]


def _values(predictor: Predictor, coefs: Array, intercepts: Array, block: Block) -> tuple[Array]:
    etas = predictions(predictor, block, coefs, intercepts)
    return (np.array([block.weigh(loss_on(block).values(eta)).sum() for eta in etas]),)


@np.errstate(all="ignore")  # a step that overflows is rejected by the line search
def _pass(predictor: Predictor, coef: Array, intercept: Array, damping: float, block: Block) -> tuple[Any, ...]:
    """A block's weighted sums of loss, gradients and squared derivatives, and its rows' weighted derivatives."""
    value, first, second = loss_on(block).jet(predictions(predictor, block, coef[None], intercept[None])[0], damping)
    weighted = block.weigh(first).T.reshape(predictor.width, -1)
    gradient, sums = predictor.backward(block.X, weighted)
    second = second if isinstance(second, Joint) else block.weigh(second)
    return block.weigh(value).sum(), gradient, sums, np.vdot(weighted, first.T), weighted, second


def _summed_pass(visit: Callable[[Block], Any], width: int, hessian: bool, block: Block) -> tuple[Any, ...]:
    *sums, _, second = visit(block)
    return (*sums, *(hessian_sums(block.X, second, width) if hessian else ()))


@np.errstate(all="ignore")
def _initial_slope(spread: float, predictor: Predictor, block: Block) -> tuple[float]:
    """From difference quotients where the loss has no derivative."""
    loss, eta, step = loss_on(block), np.zeros((block.X.n, *predictor.outputs)), np.zeros(predictor.outputs)
    if loss.kind == SMOOTH and (rise := np.nan_to_num(loss.jet(eta)[1], posinf=0.0, neginf=0.0)).any():
        return (np.vdot(block.weigh(rise), rise) / predictor.width,)
    if loss.is_whole:  # it may not change at all when every prediction moves alike
        apart = np.random.default_rng(0).normal(eta, spread)
        rise = np.nan_to_num((loss.values(apart) - loss.values(eta)) / spread, posinf=0.0)
        return (block.weigh(rise) @ rise,)
    step.flat[0] = 0.1 * spread
    left, middle, right = (loss.values(eta + side * step) for side in (-1, 0, 1))
    rise = np.nan_to_num(np.maximum(np.abs(right - middle), np.abs(middle - left)) / step.flat[0], posinf=0.0)
    return (block.weigh(rise) @ rise,)


@dataclass(frozen=True)
class Squares(Objective):
    """A sum of squared residuals. y is centred, so the intercept is 0 and the Hessian never changes."""

    gram: Array | None = None
    """The centred and weighted X'X on the raw columns, if it is known."""
    pull: Array | None = None
    """Likewise X'y, as (K, p)."""

    @cached_property
    def slope(self) -> float:
        squared = self.total_weight * self.spread**2
        return float(self._slopes(squared, self.loss.finish(self.row_weight * squared * self.predictor.width / 2)[1]))

    @cached_property
    def factor(self) -> float:
        """What multiplies half the weighted sum of squares, for a loss with no outer function."""
        return self.loss.factor * self.row_weight

    @cached_property
    def initial_gradient(self) -> Array:
        """The gradient at theta = 0."""
        if self.pull is None:
            return self._at(np.zeros(self.rows.collect("").y.shape)).gradients[0]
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
            preset(curvature, dense=dense if width == 1 else np.kron(dense, np.eye(width)), each_output=dense)
        return curvature

    def restrict(self, features: Array, held: Array | None, previous: Self | None) -> Self:
        smaller = preset(replace(super().restrict(features, held, previous), gram=None, pull=None), slope=self.slope)
        if held is None:
            preset(smaller, initial_gradient=self.initial_gradient[flat_index(features, self.predictor.width)])
        if previous is not None:
            preset(smaller, curvature=previous.curvature.grown(smaller.predictor, smaller.rows.collect("").X))
        return smaller

    def evaluate(self, coefs: Array, intercepts: Array | None = None) -> Evaluation:
        return self._at(self.predictor.forward(self.rows.collect("").X, coefs, None))

    def _at(self, eta: Array) -> Evaluation:
        """The evaluation at predictions of shape (L * K, n), which are overwritten."""
        block = self.rows.collect("")
        errors = eta.reshape(-1, block.y.size)
        errors -= block.y.T.ravel()
        rows = errors.reshape(len(errors), -1, block.X.n)
        weighted = rows if block.weight is None else rows * block.weight
        squared = np.einsum("ij,ij->i", weighted.reshape(errors.shape), errors)
        values, outer = self.loss.finish(self.row_weight * squared / 2)
        weighted *= np.reshape(outer * self.row_weight, (-1, 1, 1))
        gradients, sums = self.predictor.backward(block.X, weighted.reshape(-1, block.X.n))
        return Evaluation(values, gradients, 0 * sums, self._slopes(squared, outer), weighted)
