"""Smooth losses of the residual."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.errors import InputError
from cvxreg.forms.loss import RowLoss, squares
from cvxreg.parts.losses.base import Loss, level
from cvxreg.support.arguments import number
from cvxreg.support.arrays import Array, by_row
from cvxreg.support.latex import latex_number
from cvxreg.support.tolerances import TINY


@dataclass(frozen=True, eq=False, repr=False)
class SquaredLoss(Loss):
    """Half the squared residual, so RSS / (2n) in all. A y with K columns gives (p, K) coefficients."""

    is_squares = of_residual = True

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        each = cp.square(y - prediction) / 2
        return each if y.ndim == 1 else cp.sum(each, axis=1)

    def total(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        return cp.sum_squares(cp.multiply(by_row(np.sqrt(weights), y), y - prediction)) / 2

    def on(self, y: Array, **options: Any) -> RowLoss:
        """Given directly, since building the expression takes as long as a small fit."""
        return squares(y)

    def encode(self, y: Array, classes: Array | None) -> Array:
        return y

    def latex(self) -> str:
        return r"\tfrac12 (y_i - \eta_i)^2"


@dataclass(frozen=True, eq=False, repr=False)
class SqrtLoss(SquaredLoss):
    """The root mean squared residual, sqrt(RSS / n), of the square-root lasso."""

    def total(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        return cp.norm2(cp.vec(cp.multiply(by_row(np.sqrt(weights), y), y - prediction), order="C"))

    def outer(self, reduced: Array) -> tuple[Array, Array]:
        root = np.sqrt(2 * reduced)
        return root, 1 / np.maximum(root, np.sqrt(TINY))

    def latex_total(self) -> str:
        return rf"\sqrt{{{super().latex_total()}}}"

    def latex(self) -> str:
        return r"(y_i - \eta_i)^2"


@dataclass(frozen=True, eq=False, repr=False)
class HuberLoss(Loss):
    """r^2 / 2 for a residual r within `delta` of 0, and delta (|r| - delta / 2) beyond. `delta` is in y's units."""

    delta: float = 1.345

    of_residual = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if number(self.delta, "delta") <= 0:
            raise InputError(f"delta is {self.delta}, but must be positive.")

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return cp.huber(y - prediction, self.delta) / 2

    def latex(self) -> str:
        return rf"H_{{{latex_number(self.delta)}}}(y_i - \eta_i)"


@dataclass(frozen=True, eq=False, repr=False)
class ExpectileLoss(Loss):
    """|tau - 1[r < 0]| r^2 for the residual r. At tau = 0.5 this is `SquaredLoss`."""

    tau: float = 0.5

    of_residual = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(tau=level(self.tau))

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return self.tau * cp.square(cp.pos(y - prediction)) + (1 - self.tau) * cp.square(cp.neg(y - prediction))

    def latex(self) -> str:
        return rf"\lvert {self.tau:g} - 1[y_i < \eta_i] \rvert \, (y_i - \eta_i)^2"
