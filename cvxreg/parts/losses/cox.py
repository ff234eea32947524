"""Cox's proportional hazards."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np
from cvxpy.transforms import indicator

from cvxreg.errors import InputError
from cvxreg.parts.losses.base import Loss
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.survival import response
from cvxreg.survival.risk_sets import Spells

if TYPE_CHECKING:
    from cvxreg.survival.likelihood import PartialLikelihood


@dataclass(frozen=True, eq=False, repr=False)
class CoxLoss(Loss):
    """The negative log partial likelihood over n, for y with the columns (time, event) or (start, stop, event).

    `ties` is "efron" or "breslow". `strata` names a column of `data`, X or y, each of whose values has its own
    baseline hazard. The model has no intercept, and `predict` gives the relative hazard exp(eta).
    """

    ties: str = "efron"
    strata: str | None = None

    compares_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.ties, str) or self.ties not in ("efron", "breslow"):
            raise InputError(f'ties is {brief(self.ties)}, but must be "efron" or "breslow".')
        if not isinstance(self.strata, str | None):
            raise InputError(
                f"strata is {brief(self.strata)}, but must name one column. A loss holds no rows: give the labels in "
                'data=, as in CoxLoss(strata="site") with fit(X, y, data={"site": labels}).'
            )

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.strata is None else (self.strata,)

    def gather(self, X: Any, y: Any, data: Any) -> tuple[Any, Any]:
        return response.gathered(X, y, data, self.strata)

    def as_numbers(self, y: Any) -> Any:
        return response.numbered(y, self.strata)[0]

    def encode(self, y: Array, classes: Array | None) -> Array:
        response.require_spells(y, self.strata is not None)
        return y

    def outputs(self, y: Array) -> tuple[int, ...]:
        return ()

    def spells(self, y: Array) -> Spells:
        """The columns of an encoded y."""
        return response.spells_of(y, self.strata is not None)

    def on(self, y: Array, *, reads: bool = True, compare: bool = True) -> "PartialLikelihood":
        return self.on_weighted(y, np.ones(len(y)))

    def on_weighted(self, y: Array, weights: Array) -> "PartialLikelihood":
        from cvxreg.survival.likelihood import PartialLikelihood  # it loads Numba

        if not (spells := self.spells(y)).event.any():
            raise InputError("y has no event among the weighted rows: all are censored. At least one is needed.")
        return PartialLikelihood.of(spells, weights, self.ties == "efron")

    def total(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        expression, constraints = self.on_weighted(y, weights).declare(prediction)
        return expression + indicator(constraints) if constraints else expression

    def declare(self, prediction: cp.Expression, y: Array, weights: Array) -> cp.Expression:
        return self.factor * self.row_weight(weights.sum()) * self.total(prediction, y, weights)

    def mean(self, prediction: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(prediction)

    def latex(self) -> str:
        share = r"c_{ij} " if self.ties == "efron" else ""
        return rf"\delta_i \left[\log \textstyle\sum_{{j \in R_i}} {share}e^{{\eta_j}} - \eta_i\right]"
