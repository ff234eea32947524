"""The base class of losses, and what a loss may state to be solved faster."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import cvxpy as cp
import numpy as np

from cvxreg.errors import InputError
from cvxreg.parts.base import Part
from cvxreg.parts.checks import checked_loss
from cvxreg.support.arguments import brief, number
from cvxreg.support.arrays import Array
from cvxreg.support.latex import latex_text


class Kinks(NamedTuple):
    """A piecewise-linear loss: slope `below` up to the `knot`, where it is 0, and slope `above` after it.

    Each broadcasts to the shape of the predictions.
    """

    knot: Array
    below: Array
    above: Array


@dataclass(frozen=True)
class Coupled:
    """Each row's K x K second derivatives in O(K) numbers: `diagonal` on the diagonal, and -left_k right_l off it."""

    diagonal: Array
    left: Array
    right: Array
    ndim = 3

    def __getitem__(self, index: tuple[slice, int, int]) -> Array:
        rows, k, m = index
        return self.diagonal[rows, k] if k == m else -self.left[rows, k] * self.right[rows, m]

    def __mul__(self, weights: Any) -> "Coupled":
        weights = np.reshape(weights, (-1, 1))
        return Coupled(self.diagonal * weights, self.left * weights, self.right)

    def times(self, moves: Array) -> Array:
        """Each row's matrix times that row of `moves`."""
        products = self.right * moves
        return self.diagonal * moves - self.left * (products.sum(1, keepdims=True) - products)


@dataclass(frozen=True, eq=False, repr=False)
class Loss(Part):
    """A convex function of the predictions. A subclass needs only `expr`.

    It may also define these methods on NumPy arrays, which select faster routes:

    - `value(prediction, y)`: the loss of each row.
    - `derivatives(prediction, y)`: its first and second derivatives in the prediction, for Newton's method.
    - `kinks(y)`: the `Kinks` of a piecewise-linear loss, for row screening.

    `reduction` is "mean" for the weighted mean over rows or "sum" for their weighted sum. `c * loss` sets `factor`.
    """

    _: KW_ONLY
    reduction: str = "mean"
    factor: float = 1.0

    _shortcuts = (
        *("value", "derivatives", "kinks", "outer", "total", "escapes"),
        *("is_squares", "of_residual", "floor", "shift_invariant", "quantile_levels", "log_normalizer"),
        *("saturated", "variance"),
    )
    __array_ufunc__ = None

    derivatives: ClassVar[Any] = None
    kinks: ClassVar[Any] = None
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
    escapes: ClassVar[Any] = None
    """`escapes(direction, y)`: margins that are all >= 0 when no row's loss ever rises along that direction."""
    is_squares: ClassVar[bool] = False
    """Whether each row's loss is half its squared residual."""
    of_residual: ClassVar[bool] = False
    """Whether the loss depends on y - prediction alone."""
    floor: ClassVar[float | None] = None
    """A lower bound on the loss of any row."""
    classifies: ClassVar[bool] = False
    binary: ClassVar[bool] = False
    """Whether it takes exactly two classes."""
    shift_invariant: ClassVar[bool] = False
    """Whether adding one number to all K predictions of a row leaves its loss unchanged."""

    def __post_init__(self) -> None:
        if self.reduction not in ("mean", "sum"):
            raise InputError(f'reduction is {self.reduction!r}, but must be "mean" or "sum".')
        if number(self.factor, "The multiple of a loss") <= 0:
            raise InputError(f"The multiple of a loss is {self.factor}, but must be positive.")

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        """The loss of each row as a CVXPY expression."""
        raise NotImplementedError(f"{type(self).__name__} must define expr(self, prediction, y).")

    def value(self, prediction: Array, y: Array) -> Array:
        """The loss of each row."""
        return np.reshape(self.expr(cp.Constant(prediction), y).value, len(y))

    def total(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        """The rows' losses, summed with the given weights."""
        return weights @ checked_loss(self, self.expr, prediction, y)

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

    def start(self, mean: Array, spread: float) -> tuple[Array, float]:
        """A rough constant prediction and the typical size of a change in it, from the mean and spread of y."""
        return (mean, spread) if self.of_residual else (np.zeros_like(mean), 1.0)

    def fitted_to(self, y: Array) -> Self:
        """This loss, with what can be learned about a user's formula from a sample of y, and checked on it."""
        if type(self).value is not Loss.value or y.ndim > 1:
            return self
        self.total(cp.Variable(len(y)), y, np.ones(len(y)))
        spread = float(y.std()) or float(np.abs(y).max()) or 1.0
        wobble = np.random.default_rng(0).uniform(-1, 1, len(y))
        with np.errstate(all="ignore"):
            near, moved = (self.value(y + spread * (wobble + by), y + spread * by) for by in (0, 1))
            of_residual = bool(np.isfinite(near).all() and np.abs(near - moved).max() <= 1e-9 * np.abs(near).max())
            if self.derivatives is not None:
                self._check_derivatives(y + spread * wobble if of_residual else wobble, y, spread if of_residual else 1)
            falling = any((self._never_rises(side, y) & self._falls(side, y)).any() for side in (1, -1))
        return self._with(of_residual=of_residual, escapes=self._margins if falling and not of_residual else None)

    def _falls(self, side: int, y: Array) -> Array:
        return self.value(np.full(len(y), 20.0 * side), y) < self.value(np.full(len(y), 10.0 * side), y)

    def _never_rises(self, side: int, y: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.value(np.full(len(y), 1e12 * side), y) <= self.value(np.full(len(y), 10.0 * side), y)

    def _margins(self, direction: cp.Expression, y: Array) -> cp.Expression:
        return cp.hstack([cp.multiply(-side * ~self._never_rises(side, y), direction) for side in (1, -1)])

    def _check_derivatives(self, at: Array, y: Array, spread: float) -> None:
        """A convex function's slope lies between its difference quotients on either side."""
        step = 1e-4 * spread
        left, middle, right = (self.value(at + by, y) for by in (-step, 0, step))
        slope = self.derivatives(at, y)[0] * step
        noise = 1e-6 * np.abs(slope) + 1e-11 * np.abs(middle) + 1e-14 * np.abs(at * slope / step)
        if (slope < middle - left - noise).any() or (slope > right - middle + noise).any():
            raise InputError(f"The derivatives of {self!r} do not match its expression. Correct them or omit them.")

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
