"""A loss given as a function."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp

from cvxreg.errors import InputError
from cvxreg.parts.losses.base import Loss
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.latex import latex_text


class CustomLoss(Loss):
    """`fn(prediction, y)` returns a convex CVXPY expression with one entry per row.

    `derivatives(prediction, y)`, on NumPy arrays, returns its first and second derivatives in the prediction.
    They are needed only where cvxreg cannot read `fn`, and are then compared with it before each fit.
    """

    def __init__(
        self,
        fn: Callable[[cp.Expression, Array], cp.Expression],
        derivatives: Callable[[Array, Array], tuple[Any, Any]] | None = None,
        *,
        reduction: str = "mean",
        factor: float = 1.0,
    ) -> None:
        if not callable(fn):
            raise InputError(f"CustomLoss takes a function fn(prediction, y), not {brief(fn)}.")
        super().__init__(reduction=reduction, factor=factor)
        self.fn = fn
        self._set(derivatives=derivatives)

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return self.fn(prediction, y)

    def latex(self) -> str:
        return rf"{latex_text(brief(self.fn))}(\eta_i, y_i)"
