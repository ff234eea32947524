"""What a model without a loss in its objective is made of: `loss <= eps`, or no loss at all."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.errors import InputError
from cvxreg.forms.loss import RowLoss, Unread
from cvxreg.parts.losses import Loss
from cvxreg.parts.penalties.base import Penalty
from cvxreg.support.arrays import Array
from cvxreg.support.latex import latex_number


@dataclass(frozen=True, eq=False, repr=False)
class LossTerm(Penalty):
    """A loss in the place of a budget's penalty. `loss <= eps` is `Budget(LossTerm(loss), eps)`."""

    loss: Loss

    @property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return self.loss.is_built_in and (self.loss.of_residual or self.loss.classifies)

    def declare(self, b: cp.Expression) -> Any:
        raise InputError(
            f"This needs the loss in the objective, not a budget on {self.loss!r}. "
            "Use model.as_penalized(lam), at the lambda that verify_equivalence reports."
        )

    def latex(self, b: str) -> str:
        return ("" if self.loss.factor == 1 else rf"{latex_number(self.loss.factor)} \cdot ") + self.loss.latex_total()

    def __repr__(self) -> str:
        return repr(self.loss)


@dataclass(frozen=True, eq=False, repr=False)
class NoLoss(Loss):
    """The loss 0, of a model that only its constraints tie to the data. It predicts y itself."""

    of_residual = True

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return cp.Constant(np.zeros(len(y)))

    def on(self, y: Array, **options: Any) -> RowLoss:
        """With no curvature for Newton's method, the model is a cone program."""
        return Unread(y.shape, lambda eta: np.zeros(len(eta)), None, ("there is no loss",))

    def encode(self, y: Array, classes: Array | None) -> Array:
        return y

    def __repr__(self) -> str:
        return "None"
