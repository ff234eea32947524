"""Penalties on differences between neighbouring coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Penalty, Prox
from cvxreg.parts.penalties.structure import Structure, on_each_output
from cvxreg.support.arguments import whole_number
from cvxreg.support.arrays import Array, Matrix, Shape, read_only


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
            stencil = np.diff(np.eye(self.order + 1), self.order, axis=0)[0]
            if p <= self.order:
                return sp.csr_array((1, p))
            return sp.diags_array(list(stencil), offsets=range(self.order + 1), shape=(p - self.order, p))
        count = len(self.edges)
        entries = (np.tile([-1.0, 1.0], count), (np.arange(count).repeat(2), self.edges.ravel()))
        D = incidence = sp.csr_array(entries, shape=(count, p))
        for step in range(1, self.order):
            D = (incidence.T if step % 2 else incidence) @ D
        return D

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.sum(cp.abs(sp.csr_array(self.differences(b.shape[0])) @ b))

    def structure(self, shape: Shape) -> Structure:
        return Structure(prod(shape), rows=on_each_output(self.differences(shape[0]), shape))

    @property
    def is_chain(self) -> bool:
        """Whether it fuses consecutive columns, the case that has a direct prox."""
        return self.order == 1 and self.edges is None

    keeps_order = is_chain  # type: ignore[assignment]

    def proximal(self, shape: Shape) -> Prox | None:
        return self.prox or (_fuse if self.is_chain else None)

    @property
    def audit(self) -> Callable[..., Array] | None:  # type: ignore[override]
        """A one-pass test of the prox, chained with an elastic net: see `taut_string.audit`."""
        own = self.prox is None and type(self).proximal is TotalVariation.proximal
        return _audit if self.is_chain and own else None

    def value(self, b: Array) -> float:
        steps = np.diff(b, self.order, axis=0) if self.edges is None else self.differences(len(b)) @ b
        return float(np.abs(steps, out=steps).sum())

    def latex(self, b: str) -> str:
        return rf"\lVert \Delta{f'^{{{self.order}}}' if self.order > 1 else ''} {b} \rVert_1"


def _fuse(v: Array, step: float) -> Array:
    """The prox along a chain, for each output."""
    from cvxreg.parts.penalties.taut_string import pull_taut, scan

    signals = _signals(v)
    if step == 0:
        return v.astype(float)
    result = np.empty(signals.shape)
    for signal, fused in zip(signals, result, strict=True):
        done, carry = scan(signal, float(step), fused)
        if done < len(signal):
            pull_taut(signal, float(step), fused, done, carry)
    return result.T.reshape(v.shape)


def _audit(v: Array, b: Array, *strengths: float) -> Array:
    from cvxreg.parts.penalties.taut_string import audit

    return np.sum([audit(*pair, *strengths) for pair in zip(_signals(v), _signals(b), strict=True)], axis=0)


def _signals(values: Array) -> Array:
    """One contiguous row for each output. The view is read-only, so that each kernel compiles for one type."""
    return read_only(np.ascontiguousarray(values.reshape(len(values), -1).T, float).view())
