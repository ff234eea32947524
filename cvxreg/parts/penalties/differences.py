"""Penalties on differences between neighbouring coefficients."""

from dataclasses import dataclass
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
from cvxreg.parts.penalties.base import Penalty
from cvxreg.support.arguments import whole_number
from cvxreg.support.arrays import Matrix, Shape


@dataclass(frozen=True, eq=False, repr=False)
class TotalVariation(Penalty):
    """The sum of absolute differences of the given `order`: 1 fuses neighbours, 2 is linear trend filtering.

    Neighbours are consecutive columns, or the pairs of column indices or names in `edges`. On a graph, higher
    orders apply the incidence matrix and its transpose in turn (Wang, Sharpnack, Smola and Tibshirani, 2016).
    """

    order: int = 1
    edges: Any = None

    nonnegative = True

    def __post_init__(self) -> None:
        whole_number(self.order, "order", 1)
        if self.edges is not None:
            self._set(edges=self.edges.copy() if isinstance(self.edges, np.ndarray) else list(self.edges))

    def bind(self, columns: Columns) -> Self:
        if self.edges is None:
            return self
        if not len(self.edges) or any(np.shape(edge) != (2,) for edge in self.edges[:: len(self.edges) // 100 + 1]):
            raise InputError("edges must be a non-empty list of pairs of columns, such as [(0, 1), (1, 2)].")
        ends = self.edges.ravel().tolist() if isinstance(self.edges, np.ndarray) else [e for p in self.edges for e in p]
        return self._with(edges=columns.locate(ends, "edges").reshape(-1, 2))

    def differences(self, p: int) -> Matrix:
        """The matrix D of the penalty |Db|_1."""
        if self.edges is None:
            if p <= self.order:
                return sp.csr_array((1, p))
            stencil = np.diff(np.eye(self.order + 1), self.order, axis=0)[0]
            return sp.diags_array(list(stencil), offsets=range(self.order + 1), shape=(p - self.order, p))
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
