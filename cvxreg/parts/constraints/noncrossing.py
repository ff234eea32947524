"""The constraint that fitted quantiles rise with their level."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.validated import Dataset
from cvxreg.errors import InputError
from cvxreg.parts.constraints.base import Constraint
from cvxreg.support.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class NonCrossing(Constraint):
    """The prediction for a higher quantile level is never below that for a lower one.

    It holds at the training rows of positive weight, or at the rows of `at`, which are given like new data for
    `predict`; and so also in their convex hull. Without `at`, it also holds over the whole fitted range of each smooth
    term of `Additive` and each spline or `poly` of a formula. The levels may be listed in any order.

    Its dual has one row for each of those rows, then one for each point that bounds those ranges, and one column
    for each pair of neighbouring levels from the lowest up. It is >= 0, and positive only where two predictions touch.
    """

    at: Any = None

    def __post_init__(self) -> None:
        self._set(at=copy.deepcopy(self.at))

    def require_fit_for(self, loss: Any) -> None:
        if loss.quantile_levels is None or not loss.outputs(np.zeros(1)):
            raise InputError(
                f"NonCrossing orders the levels of a quantile loss, but the loss is {loss!r}. "
                "Use a list of levels, as in QuantileLoss([0.1, 0.5, 0.9])."
            )

    def order(self, loss: Any) -> Array:
        return np.argsort(loss.quantile_levels())

    def bind(self, columns: Columns) -> Self:
        if self.at is None:
            return self
        at = self.at if columns.encode is None else columns.encode(self.at)
        points = inputs.as_design(at, columns, "NonCrossing's at")[0]
        if (bad := points.first_bad()) is not None:
            row, column, value = bad
            raise InputError(f"NonCrossing's at holds {value} in row {row}, {columns.label(column)}. Drop that row.")
        return self._with(points=points)

    def expr(self, b: cp.Expression) -> list[cp.Constraint]:
        """Nothing on the slopes alone."""
        return []

    def __repr__(self) -> str:
        return f"NonCrossing(at=<{len(self.at)} rows>)" if hasattr(self.at, "columns") else super().__repr__()

    def latex(self, b: str) -> str:
        return r"\eta_{i\tau} \le \eta_{i\tau'} \text{ for } \tau < \tau'"


def at_training_rows(constraint: Any) -> bool:
    """Whether this is a `NonCrossing` that was given no points."""
    return isinstance(constraint, NonCrossing) and constraint.at is None and constraint.points is None


def orders_curves(constraints: Any, data: Dataset) -> bool:
    """Whether levels are to be in order at the training rows, and there are curves between those."""
    if not any(map(at_training_rows, constraints)) or data.outputs[0] < 2 or not data.columns.hulls():
        return False
    # An offset for each level is known only at the rows.
    return (offset := data.rows.collect("").offset) is None or offset.ndim == 1
