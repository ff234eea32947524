"""The base class of losses."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
from cvxpy.transforms import indicator

from cvxreg.cones.compile import Declared, in_cvxpy
from cvxreg.errors import InputError
from cvxreg.forms.loss import RowLoss, Unread, read_loss
from cvxreg.forms.read import read
from cvxreg.parts.base import Part
from cvxreg.parts.checks import checked_loss
from cvxreg.parts.variables import evaluator
from cvxreg.support.arguments import brief, number
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.latex import latex_text


@dataclass(frozen=True, eq=False, repr=False)
class Loss(Part):
    """A convex function of the predictions. A subclass needs only `expr`.

    cvxreg reads the expression, and takes derivatives and knots from it. For an expression that it cannot read, a
    subclass may add `derivatives(prediction, y)`: the first and second derivatives in the prediction, in NumPy.

    `reduction` is "mean" for the weighted mean over rows or "sum" for their weighted sum. `c * loss` sets `factor`.
    """

    _: KW_ONLY
    reduction: str = "mean"
    factor: float = 1.0

    _shortcuts = (
        *("derivatives", "value", "on", "outer", "total"),
        *("is_squares", "of_residual", "shift_invariant", "quantile_levels", "log_normalizer"),
        *("saturated", "variance"),
    )
    __array_ufunc__ = None

    derivatives: ClassVar[Any] = None
    link: ClassVar[Any] = None
    """`link(mean)`: the inverse of `mean`, for a generalized linear model."""
    quantile_levels: ClassVar[Any] = None
    """`quantile_levels()`: the level that each output estimates, which gives standard errors and intervals."""
    log_normalizer: ClassVar[Any] = None
    """`log_normalizer(y)`: what each row's loss lacks to be its negative log-likelihood, if it is one."""
    saturated: ClassVar[Any] = None
    """`saturated(y)`: the least loss that each row can have, from which its deviance is measured."""
    variance: ClassVar[Any] = None
    """`variance(mean)`: that of y over its dispersion, if it has one, which `log_normalizer` then takes too."""
    outer: ClassVar[Any] = None
    """`outer(m)`: the value and slope of an increasing function that is applied to the reduced loss m."""
    is_squares: ClassVar[bool] = False
    """Whether each row's loss is half its squared residual."""
    of_residual: ClassVar[bool] = False
    """Whether the loss depends on y - prediction alone."""
    classifies: ClassVar[bool] = False
    binary: ClassVar[bool] = False
    """Whether it takes exactly two classes."""
    shift_invariant: ClassVar[bool] = False
    """Whether adding one number to all K predictions of a row leaves its loss unchanged."""
    compares_rows: ClassVar[bool] = False
    """Whether it depends only on differences between rows' predictions. It then has no intercept, and `on_weighted`."""

    def __post_init__(self) -> None:
        if self.reduction not in ("mean", "sum"):
            raise InputError(f'reduction is {self.reduction!r}, but must be "mean" or "sum".')
        if number(self.factor, "The multiple of a loss") <= 0:
            raise InputError(f"The multiple of a loss is {self.factor}, but must be positive.")

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        """The loss of each row as a CVXPY expression, or a scalar; or `(expression, constraints)`."""
        raise NotImplementedError(f"{type(self).__name__} must define expr(self, prediction, y).")

    def on(self, y: Array, *, reads: bool = True, compare: bool = True) -> RowLoss:
        """The loss of these rows as a function of their predictions. Unless it `reads`, a user's is left to CVXPY."""
        with in_cvxpy():
            prediction = cp.Variable((len(y), *self.outputs(y)))
            rows, constraints = checked_loss(self, self.expr, prediction, y)
            found: Any = ("all of it, as this solver does not read",)
            if constraints:
                found = ("the loss: it has constraints of its own",)
            elif reads or self.is_built_in:
                shares = None if rows.shape else self._shares(y, rows)
                found = read_loss(prediction, rows, shares, compare=compare and not self.is_built_in)
            form = None
            if reads and not (isinstance(found, RowLoss) or constraints or rows.shape) and len(rows.variables()) == 1:
                form = read(prediction, rows, compare=compare)
        if isinstance(found, RowLoss):
            return found
        if constraints or not rows.shape or any(each is not prediction for each in rows.variables()):
            whole = self._as_whole(prediction.shape, y, self._shares(y, rows), found)
            return whole if form is None or form.unread or form.width != form.size else replace(whole, form=form)

        def values(eta: Array) -> Array:
            prediction.save_value(eta)
            return np.reshape(rows.value, len(y))

        return Unread(prediction.shape, values, self.derivatives and (lambda eta: self.derivatives(eta, y)), found)

    def on_weighted(self, y: Array, weights: Array) -> RowLoss:
        """`on`, for a loss whose rows depend on the others' weights. It is still per unit of a row's own."""
        return self.on(y, compare=False)

    def _shares(self, y: Array, rows: cp.Expression) -> Array:
        """What multiplies each row's loss in the objective."""
        weights = np.ones(len(y)) if self.seen is None else self.seen.block.weight_or_ones
        self._require_weighed(rows, weights)
        return weights * self.row_weight(weights.sum())

    def _require_weighed(self, rows: cp.Expression, weights: Array) -> None:
        if not rows.shape and np.ptp(weights) and "weights" not in (self.seen.used if self.seen else ()):
            raise InputError(
                f"{self!r} returns one scalar, so cvxreg cannot weigh its rows. Give its function a parameter named "
                "data and use data.weights there, or return one entry per row."
            )

    def _as_whole(self, shape: Shape, y: Array, shares: Array, reasons: tuple[str, ...]) -> Unread:
        """Every row gets the same value, with any variables of the loss at their best."""

        def declare(prediction: cp.Expression) -> Declared:
            rows, constraints = checked_loss(self, self.expr, prediction, y)
            return shares @ rows if rows.shape else rows, constraints

        evaluate = cache(partial(evaluator, declare, shape, strict=True))
        return Unread(shape, lambda eta: np.full(len(y), evaluate()(eta) / shares.sum()), None, reasons, is_whole=True)

    def value(self, prediction: Array, y: Array) -> Array:
        """The loss of each row. For many predictions, call `on` once."""
        return self.on(y, compare=False).values(prediction)

    def slopes(self, prediction: Array, y: Array) -> tuple[Array, Any]:
        """The first and second derivatives of each row's loss, if it is smooth."""
        return self.on(y, compare=False).jet(prediction)[1:]

    def total(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        """The rows' losses, summed with the given weights."""
        rows, constraints = checked_loss(self, self.expr, prediction, y)
        self._require_weighed(rows, weights)
        total = weights @ rows if rows.shape else rows
        return total + indicator(constraints) if constraints else total

    def declare(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        """The whole loss term of the objective, given the user's sample weights."""
        total = self.total(prediction, y, weights * self.row_weight(weights.sum()))
        return total if self.factor == 1 else self.factor * total

    def row_weight(self, total_weight: float) -> float:
        """What turns the weighted sum over rows into the reduction asked for."""
        return 1 / total_weight if self.reduction == "mean" else 1.0

    def finish(self, reduced: Any) -> tuple[Any, Any]:
        """The loss term of the objective and its slope, given the mean or sum of the rows' losses."""
        value, slope = (reduced, 1.0) if self.outer is None else self.outer(reduced)
        return self.factor * value, self.factor * slope

    def mean(self, prediction: Array) -> Array:
        """The linear predictor on the scale of the response."""
        return prediction

    @property
    def has_link(self) -> bool:
        """Whether `mean` changes the scale. A classification loss then gives probabilities."""
        return type(self).mean is not Loss.mean

    def averaged(self) -> Self:
        """This loss as a mean over the rows."""
        return self._with(reduction="mean")

    def plain(self) -> Self:
        """This loss as a mean over the rows, and without its multiple."""
        return self._with(reduction="mean", factor=1.0)

    def find_classes(self, labels: Array, levels: list[Any] | None = None) -> Array | None:
        """The classes among the labels: in the order of a categorical's `levels`, or else sorted.

        None if the loss reads these labels as proportions.
        """
        if labels.ndim != 1:
            raise InputError(f"y has shape {labels.shape}, but {type(self).__name__} needs one class label per row.")
        try:
            classes = np.unique(labels)
        except TypeError:
            raise InputError("y mixes labels of different types. Convert them all to strings.") from None
        if len(classes) < 2:
            raise InputError(
                f"y has only one class, {brief(classes)}, among the weighted rows. At least two are needed."
            )
        if self.binary and len(classes) > 2:
            raise InputError(
                f"y has {len(classes)} classes, but {type(self).__name__} takes two. Use MultinomialLoss for more."
            )
        return classes if levels is None else classes[np.argsort([levels.index(label) for label in classes])]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the user's data that the loss reads besides y."""
        return ()

    def gather(self, X: Any, y: Any, data: Any) -> tuple[Any, Any]:
        """X without those columns and y with them, so that they follow its rows. A second call changes nothing."""
        return X, y

    def as_numbers(self, y: Any) -> Any:
        """A gathered y, with any labels among those columns as numbers."""
        return y

    def encode(self, y: Array, classes: Array | None) -> Array:
        """y as the numbers that `expr` takes."""
        if y.ndim != 1:
            raise InputError(f"y has shape {y.shape}, but {type(self).__name__} takes one value per row.")
        return y

    def outputs(self, y: Array) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return y.shape[1:]

    def output_names(self, count: int) -> list[Any]:
        """Labels for the columns of a coefficient matrix."""
        return [f"y{place}" for place in range(count)]

    def latex(self) -> str:
        """One row's loss, in terms of y_i and eta_i."""
        return rf"{latex_text(type(self).__name__)}(\eta_i, y_i)"

    def latex_total(self) -> str:
        """The whole loss term."""
        return (r"\frac{1}{n}" if self.reduction == "mean" else "") + rf"\sum_i {self.latex()}"

    def __mul__(self, factor: float) -> Self:
        scaled = self._with(factor=self.factor * number(factor, "The multiple of a loss"))
        Loss.__post_init__(scaled)
        return scaled

    __rmul__ = __mul__

    def __le__(self, eps: float) -> Any:
        from cvxreg.parts.loss_budget import LossTerm

        return LossTerm(self) <= eps

    def __ge__(self, eps: float) -> Any:
        raise InputError("A lower limit on a loss is not a convex constraint. Only `loss <= eps` is.")

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)

    def __repr__(self) -> str:
        plain = Part.__repr__(self._with(factor=1.0))
        return plain if self.factor == 1 else f"{self.factor:g} * {plain}"


class TwoClassLoss(Loss):
    """A loss for two classes, of which the second is the positive one."""

    classifies = binary = True

    def encode(self, y: Array, classes: Array | None) -> Array:
        assert classes is not None
        return (y == classes[1]).astype(float)


def level(tau: Any) -> float:
    """Check a quantile or expectile level."""
    if not 0 < number(tau, "tau") < 1:
        raise InputError(f"tau is {tau}, but must lie strictly between 0 and 1.")
    return float(tau)
