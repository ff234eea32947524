"""Norms of all the coefficients."""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy.special import ndtri

from cvxreg.data.columns import Columns, PerColumn, per_column, per_entry
from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Penalty
from cvxreg.support.arguments import numbers
from cvxreg.support.arrays import Array, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Weighted(Penalty):
    """A sum over the entries, with a weight for each column."""

    weights: PerColumn = None

    def __post_init__(self) -> None:
        if self.weights is not None:
            self._set(weights=per_column(self.weights, f"{type(self).__name__}'s weights", least=0))

    def bind(self, columns: Columns) -> Self:
        if self.weights is None:
            return self
        return self._with(weights=columns.spread(self.weights, f"{type(self).__name__}'s weights", 1.0))

    def entry_weights(self, shape: Shape) -> Any:
        """One weight for all entries, or one for each of the flattened entries."""
        return 1.0 if self.weights is None else per_entry(self.weights, shape, "weights").ravel()


class L1(Weighted):
    """The sum of w_j |b_j|. `weights` holds one per column, or maps names to weights; the default is 1."""

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        flat = flatten(b)
        return cp.norm1(flat) if self.weights is None else self.entry_weights(b.shape) @ cp.abs(flat)

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_1" if self.weights is None else rf"\lVert w \circ {b} \rVert_1"


class L2(Penalty):
    """The Euclidean norm, not squared; for a matrix, the Frobenius norm."""

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.norm2(flatten(b))

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_2"


class LInf(Penalty):
    """The largest absolute coefficient."""

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.norm_inf(flatten(b))

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_\infty"


@dataclass(frozen=True, eq=False, repr=False)
class SortedL1(Penalty):
    """SLOPE: the k-th of the non-increasing `weights` multiplies the k-th largest absolute coefficient.

    The default is the Benjamini-Hochberg sequence at level 0.1 (Bogdan and others, 2015).
    """

    weights: Any = None

    nonnegative = True

    def __post_init__(self) -> None:
        if self.weights is not None:
            self._set(weights=numbers(self.weights, "SortedL1's weights", least=0))
            if self.weights.ndim != 1 or (np.diff(self.weights) > 0).any() or not self.weights.any():
                raise InputError("SortedL1's weights must be a list that starts above 0 and never increases.")

    def _sequence(self, size: int) -> Array:
        if self.weights is None:
            return -ndtri(0.05 * np.arange(1, size + 1) / size)
        if len(self.weights) != size:
            raise InputError(f"SortedL1 has {len(self.weights)} weights for {size} coefficients. Give one for each.")
        return self.weights

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.dotsort(cp.abs(flatten(b)), self._sequence(b.size))

    def latex(self, b: str) -> str:
        return rf"\textstyle\sum_k w_k \lvert {b} \rvert_{{(k)}}"


class Nuclear(Penalty):
    """The sum of the singular values of a coefficient matrix, which favours low rank. For a vector it is `L2`."""

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.normNuc(b) if b.ndim == 2 else cp.norm2(b)

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_*"


def flatten(b: cp.Expression) -> cp.Expression:
    """The entries row by row."""
    return b if b.ndim == 1 else cp.vec(b, order="C")
