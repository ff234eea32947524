"""Norms of all the coefficients."""

from dataclasses import dataclass
from math import prod
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy.special import ndtri

from cvxreg.data.columns import Columns, PerColumn, per_column, per_entry
from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Penalty
from cvxreg.parts.penalties.structure import Groups, Structure
from cvxreg.support.arguments import numbers
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.memory import require_memory


@dataclass(frozen=True, eq=False, repr=False)
class Weighted(Penalty):
    """A sum over the entries, with a weight for each column."""

    weights: PerColumn = None

    nonnegative = True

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

    def expr(self, b: cp.Expression) -> cp.Expression:
        flat = flatten(b)
        return cp.norm1(flat) if self.weights is None else self.entry_weights(b.shape) @ cp.abs(flat)

    def structure(self, shape: Shape) -> Structure:
        return Structure(prod(shape), l1=self.entry_weights(shape))

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_1" if self.weights is None else rf"\lVert w \circ {b} \rVert_1"


class L2(Penalty):
    """The Euclidean norm, not squared; for a matrix, the Frobenius norm."""

    nonnegative = isotropic = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.norm2(flatten(b))

    def structure(self, shape: Shape) -> Structure:
        size = prod(shape)
        return Structure(size, groups=Groups(np.arange(size), np.array([size]), np.ones(1)))

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_2"


class LInf(Penalty):
    """The largest absolute coefficient."""

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.norm_inf(flatten(b))

    def value(self, b: Array) -> float:
        return float(np.abs(b).max())

    def dual_norm(self, g: Array) -> float:
        return float(np.abs(g).sum())

    def prox(self, v: Array, step: float) -> Array:
        sizes = -np.sort(-np.abs(v), axis=None)
        cap = max(((sizes.cumsum() - step) / np.arange(1, v.size + 1)).max(), 0.0)
        return v.clip(-cap, cap)

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_\infty"


@dataclass(frozen=True, eq=False, repr=False)
class SortedL1(Penalty):
    """SLOPE: the k-th of the non-increasing `weights` multiplies the k-th largest absolute coefficient.

    The default is the Benjamini-Hochberg sequence at level 0.1 (Bogdan and others, 2015).
    """

    weights: Any = None

    nonnegative = keeps_order = True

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
        require_memory(1500 * b.size * len(np.unique(self._sequence(b.size))), "SortedL1 as a cone program")
        return cp.dotsort(cp.abs(flatten(b)), self._sequence(b.size))

    def value(self, b: Array) -> float:
        return float(np.sort(np.abs(b), axis=None)[::-1] @ self._sequence(b.size))

    def dual_norm(self, g: Array) -> float:
        return float((np.sort(np.abs(g), axis=None)[::-1].cumsum() / self._sequence(g.size).cumsum()).max())

    def prox(self, v: Array, step: float) -> Array:
        from scipy.optimize import isotonic_regression  # slow to import

        sizes = np.abs(v).ravel()
        order = np.argsort(-sizes)
        sizes[order] = isotonic_regression(sizes[order] - step * self._sequence(v.size), increasing=False).x
        return np.sign(v) * np.maximum(sizes, 0).reshape(v.shape)

    def latex(self, b: str) -> str:
        return rf"\textstyle\sum_k w_k \lvert {b} \rvert_{{(k)}}"


class Nuclear(Penalty):
    """The sum of the singular values of a coefficient matrix, which favours low rank. For a vector it is `L2`."""

    nonnegative = isotropic = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.normNuc(b) if b.ndim == 2 else cp.norm2(b)

    def structure(self, shape: Shape) -> Structure | None:
        return L2().structure(shape) if len(shape) == 1 else None

    def value(self, b: Array) -> float:
        return float(np.linalg.norm(b.reshape(len(b), -1), "nuc"))

    def dual_norm(self, g: Array) -> float:
        return float(np.linalg.norm(g.reshape(len(g), -1), 2))

    def prox(self, v: Array, step: float) -> Array:
        left, values, right = np.linalg.svd(v.reshape(len(v), -1), full_matrices=False)
        return ((left * np.maximum(values - step, 0)) @ right).reshape(v.shape)

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_*"


def flatten(b: cp.Expression) -> cp.Expression:
    """The entries row by row."""
    return b if b.ndim == 1 else cp.vec(b, order="C")
