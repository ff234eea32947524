"""The quadratic model of the loss that an engine minimises."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxreg.solve.curvature import Curvature
from cvxreg.solve.records import Evaluation
from cvxreg.support.arrays import Array


@dataclass(frozen=True)
class QuadraticModel:
    """A model of the loss: gradient'(x - centre) + (x - centre)'H(x - centre) / 2."""

    curvature: Curvature
    centre: Array
    gradient: Array
    scale: Array
    """The size of each entry's column, so that gradient / scale does not depend on its units."""
    slope: float
    """The typical size of gradient / scale."""
    spread: float
    """The typical size of x * scale."""
    accuracy: float
    """The relative optimality residual that an iterative solver should reach."""
    provisional: bool = False
    """Whether another model is sure to follow, so that exact kinks are wasted on this one."""
    left: float = 1.0
    """The share of the null fit's loss that is left, where that is so small as to set the scale."""
    careful: bool = False
    """Whether an earlier solution did not pass, so that the accuracy of QR is called for."""
    by_rows: Callable[[Array], Evaluation] | None = None
    """Where the model is the loss itself: its evaluation on the rows, which is more accurate than by the Hessian."""

    @cached_property
    def allowance(self) -> Array:
        """That accuracy, in the units of each entry's gradient."""
        return self.scale * (self.accuracy * self.slope)

    @property
    def budget_accuracy(self) -> float:
        """By what share of itself a budget may be missed."""
        return 1e-2 if self.provisional else max(1e-13, 0.1 * self.accuracy)

    def gradient_at(self, x: Array) -> Array:
        """The model's gradient."""
        return self.gradient + self.curvature.dot(x - self.centre)


class Expansion:
    """The model's gradient at a moving point.

    A `careful` one moves the rows' derivatives, so that its rounding lies in the row space, where a step can absorb it.
    """

    def __init__(self, model: QuadraticModel, x: Array, careful: bool) -> None:
        self.curvature, self.slope = model.curvature, model.slope
        self.rows: Array | None = None
        if not careful or model.curvature.X is None:
            self.base = model.gradient if x is model.centre else model.gradient_at(x)
        elif model.by_rows is None:
            self.base, self.rows = model.gradient, model.curvature.bent(x - model.centre)
        else:
            self.base, self.rows = np.zeros(len(x)), model.by_rows(x[None]).derivatives[0]

    def gradient(self) -> Array:
        """At the current point. `slope` is then the size of the terms that it sums, for columns of size 1."""
        if self.rows is None:
            return self.base
        assert self.curvature.X is not None
        weights = self.curvature.second if self.curvature.second.ndim == 1 else np.ones(self.curvature.X.n)
        self.slope = float(np.sqrt(weights.sum() * (self.rows**2 / np.where(weights > 0, weights, np.inf)).sum()))
        return self.base + self.curvature.predictor.backward(self.curvature.X, self.rows)[0][0]

    def bend(self, direction: Array) -> float:
        """The curvature along a direction, which `advance` then follows."""
        if self.rows is None:
            self.change = self.curvature.dot(direction)
            return max(float(direction @ self.change), 0.0)
        eta = self.curvature.predict(direction)
        self.change = self.curvature.bent(direction, eta)
        return float(np.vdot(self.change, eta.T))

    def advance(self, length: float) -> None:
        """Move along the last direction."""
        if self.rows is None:
            self.base = self.base + length * self.change
        else:
            self.rows = self.rows + length * self.change
