"""Penalties on differences between neighbouring coefficients."""

from dataclasses import dataclass
from datetime import date
from math import prod
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.forms.form import Form
from cvxreg.forms.maps import Differences
from cvxreg.forms.reading.entrywise import ABS
from cvxreg.forms.stencil import difference_matrix
from cvxreg.parts.penalties.base import Penalty
from cvxreg.support.arguments import numbers, whole_number
from cvxreg.support.arrays import Array, Matrix, Shape


@dataclass(frozen=True, eq=False, repr=False)
class TotalVariation(Penalty):
    """The sum of absolute differences of the given `order`: 1 fuses neighbours, 2 is linear trend filtering.

    Neighbours are consecutive columns, or the pairs of column indices or names in `edges`. On a graph, higher
    orders apply the incidence matrix and its transpose in turn (Wang, Sharpnack, Smola and Tibshirani, 2016).
    `x` gives the columns' positions, in order, where they are unevenly spaced; dates count in days. Each difference
    but the last is then divided by the mean gap that it spans (Tibshirani, 2014), so order 2 sums changes of slope.
    """

    order: int = 1
    edges: Any = None
    x: Any = None

    nonnegative = True

    def __post_init__(self) -> None:
        whole_number(self.order, "order", 1)
        if self.edges is not None:
            self._set(edges=self.edges.copy() if isinstance(self.edges, np.ndarray) else list(self.edges))
        if self.x is not None:
            if self.edges is not None:
                raise InputError("Give edges or x, not both: x holds positions along a chain.")
            self._set(x=_positions(self.x))

    def bind(self, columns: Columns) -> Self:
        if self.x is not None and len(self.x) != columns.count:
            raise InputError(f"x has {len(self.x)} positions for {columns.count} coefficients. Give one for each.")
        if self.edges is None:
            return self
        if not len(self.edges) or any(np.shape(edge) != (2,) for edge in self.edges[:: len(self.edges) // 100 + 1]):
            raise InputError("edges must be a non-empty list of pairs of columns, such as [(0, 1), (1, 2)].")
        if columns.names is None and (pairs := np.asarray(self.edges)).dtype.kind in "iu":
            columns.locate([pairs.min(), pairs.max()], "edges")
            return self._with(edges=pairs.astype(np.intp))
        ends = self.edges.ravel().tolist() if isinstance(self.edges, np.ndarray) else [e for p in self.edges for e in p]
        return self._with(edges=columns.locate(ends, "edges").reshape(-1, 2))

    def differences(self, p: int) -> Matrix:
        """The matrix D of the penalty |Db|_1."""
        if self.edges is None:
            if p <= self.order:
                return sp.csr_array((1, p))
            return difference_matrix(np.ones(p - 1) if self.x is None else np.abs(np.diff(self.x)), self.order)
        count = len(self.edges)
        entries = (np.tile([-1.0, 1.0], count), (np.arange(count).repeat(2), self.edges.ravel()))
        D = incidence = sp.csr_array(entries, shape=(count, p))
        for step in range(1, self.order):
            D = (incidence.T if step % 2 else incidence) @ D
        return D

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.sum(cp.abs(sp.csr_array(self.differences(b.shape[0])) @ b))

    def form(self, shape: Shape) -> Form:
        """Along a chain the term is given directly, since building the expression takes longer than solving."""
        if self.order > 1 or self.edges is not None or shape[0] < 2:
            return super().form(shape)
        return Form.of(ABS, Differences(prod(shape), prod(shape[1:])))

    def latex(self, b: str) -> str:
        return rf"\lVert \Delta{f'^{{{self.order}}}' if self.order > 1 else ''} {b} \rVert_1"


def _positions(x: Any) -> Array:
    """Numbers, or dates and durations in days, that rise or fall throughout."""
    own = getattr(x, "array", x)
    values = np.asarray(own.to_timestamp() if hasattr(own, "to_timestamp") else x)  # pandas' periods
    if values.dtype.kind == "O" and values.size and isinstance(values.flat[0], date):
        values = np.array([each - values.flat[0] for each in values.flat], "m8[us]")
    if values.dtype.kind in "mM" and values.size:
        values = values.astype(np.promote_types(values.dtype, f"{values.dtype.kind}8[D]"))
        values = (values - values.flat[0]) / np.timedelta64(1, "D")
    values = numbers(values[:, 0] if values.shape[1:] == (1,) else values, "x")
    if values.ndim != 1:
        raise InputError(f"x has shape {values.shape}. Give one position for each coefficient.")
    gaps = np.diff(values)
    if (wrong := gaps * np.sign(gaps.sum()) <= 0).any():
        place = int(wrong.argmax()) + 1
        if not gaps[place - 1]:
            raise InputError(
                f"x repeats a position at row {place}. Average those rows, and give their count as sample_weight."
            )
        raise InputError(f"x is out of order at row {place}. Sort the data by x.")
    return values
