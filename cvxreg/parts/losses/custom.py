"""A loss given as a function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp

from cvxreg.errors import InputError
from cvxreg.parts.losses.base import Loss
from cvxreg.parts.seen import data_for, takes_data
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.latex import latex_text


@dataclass(frozen=True, repr=False)
class Identity:
    """The inverse link of a loss that predicts y itself."""

    def __call__(self, prediction: Array) -> Array:
        return prediction

    def __repr__(self) -> str:
        return "identity"


IDENTITY = Identity()


class CustomLoss(Loss):
    """`fn(prediction, y)` returns a convex CVXPY expression: one entry per row, or one scalar for the whole sample.

    It may make its own variables and return `(expression, constraints)`. As `fn(prediction, y, data)` it also gets the
    rows being fitted. `mean` is the inverse link, a NumPy function that `predict` and the scores apply.

    `derivatives(prediction, y)`, on NumPy arrays, returns each row's first and second derivatives in the prediction.
    They are needed only where cvxreg cannot read `fn`, and are then compared with it before each fit.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        derivatives: Callable[[Array, Array], tuple[Any, Any]] | None = None,
        *,
        mean: Callable[[Array], Array] | None = IDENTITY,
        reduction: str = "mean",
        factor: float = 1.0,
    ) -> None:
        if not callable(fn):
            raise InputError(f"CustomLoss takes a function fn(prediction, y), not {brief(fn)}.")
        if mean is not None and not callable(mean):
            raise InputError(f"mean is {brief(mean)}, but must be a function of the predictions, such as np.exp.")
        super().__init__(reduction=reduction, factor=factor)
        self.fn = fn
        self._set(derivatives=derivatives, mean=mean or IDENTITY)

    @property
    def has_link(self) -> bool:
        return not isinstance(self.mean, Identity)

    @cached_property
    def sees_data(self) -> bool:  # type: ignore[override]
        return takes_data(self.fn)

    def expr(self, prediction: cp.Expression, y: Array) -> Any:
        return self.fn(prediction, y, **data_for(self, prediction))

    def latex(self) -> str:
        return rf"{latex_text(brief(self.fn))}(\eta_i, y_i)"
