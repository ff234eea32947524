"""Piecewise-linear losses."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.errors import InputError
from cvxreg.forms.atoms import Table
from cvxreg.forms.loss import Curves, RowLoss
from cvxreg.parts.losses.base import Loss, TwoClassLoss, level
from cvxreg.support.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class QuantileLoss(Loss):
    """The check loss r (tau - 1[r < 0]). A list of levels gives (p, K) coefficients, and their losses add."""

    tau: Any = 0.5

    of_residual = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(tau=level(self.tau) if np.ndim(self.tau) == 0 else tuple(map(level, self.tau)))
        if np.ndim(self.tau) and not 0 < len(self.tau) == len(set(self.tau)):
            raise InputError(f"tau is {list(self.tau)}, but must hold at least one level, and none twice.")

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        tau = np.broadcast_to(self.tau, prediction.shape) if np.ndim(self.tau) else self.tau
        past = prediction - (np.broadcast_to(y.reshape(len(y), -1), prediction.shape) if np.ndim(self.tau) else y)
        each = cp.pos(past) - cp.multiply(tau, past)
        return each if each.ndim == 1 else cp.sum(each, axis=1)

    def on(self, y: Array, **options: bool) -> RowLoss:
        """One level's table is given directly, since reading it takes a fifth of a small fit's time."""
        if np.ndim(self.tau) or y.ndim > 1 or not self.is_built_in:
            return super().on(y, **options)
        return Curves(y.shape, 0.0 - y, Table.of([0.0], (0, -self.tau, 0), (0, 1 - self.tau, 0)))

    def quantile_levels(self) -> Array:
        return np.atleast_1d(self.tau)

    def outputs(self, y: Array) -> tuple[int, ...]:
        return np.shape(self.tau)

    def output_names(self, count: int) -> list[Any]:
        return list(self.tau)

    def latex(self) -> str:
        if np.ndim(self.tau):
            return rf"\sum_{{\tau \in \{{{', '.join(f'{t:g}' for t in self.tau)}\}}}} \rho_\tau(y_i - \eta_{{i\tau}})"
        return rf"\rho_{{{self.tau:g}}}(y_i - \eta_i)"


@dataclass(frozen=True, eq=False, repr=False)
class HingeLoss(TwoClassLoss):
    """max(0, 1 - y eta), with y = 1 for the second of two classes and -1 for the first.

    `predict` returns the score eta, whose sign gives the class.
    """

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return cp.pos(1 - cp.multiply(y, prediction))

    def encode(self, y: Array, classes: Array | None) -> Array:
        return 2 * super().encode(y, classes) - 1

    def latex(self) -> str:
        return r"\max(0, 1 - y_i \eta_i)"
