"""Quadratic penalties."""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np
import qdldl
import scipy.sparse as sp

from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Penalty
from cvxreg.parts.penalties.norms import Weighted, flatten
from cvxreg.support.arguments import matrix
from cvxreg.support.arrays import on_each_output


class L2Squared(Weighted):
    """The sum of w_j b_j^2, with no factor of one half. `weights` is as for `L1`."""

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.sum_squares(b) if self.weights is None else self.entry_weights(b.shape) @ cp.square(flatten(b))

    def latex(self, b: str) -> str:
        return rf"\lVert {b} \rVert_2^2" if self.weights is None else rf"\lVert \sqrt{{w}} \circ {b} \rVert_2^2"


@dataclass(frozen=True, eq=False, repr=False)
class Quadratic(Penalty):
    """b'Qb for a positive semidefinite Q, dense or sparse; for a matrix, summed over its columns."""

    Q: Any

    nonnegative = True

    def __post_init__(self) -> None:
        Q = matrix(self.Q, "Q")
        if Q.shape[0] != Q.shape[1]:
            raise InputError(f"Q has shape {Q.shape}, but must be square.")
        Q = (Q + Q.T) / 2
        margin = 1e-9 * np.abs(Q.diagonal()) + 1e-13 * (np.abs(Q.data).max(initial=0.0) or 1.0)
        if (qdldl.Solver(sp.csc_array(Q + sp.diags_array(margin))).factors()[1] < 0).any():
            raise InputError("Q has a negative eigenvalue, so b'Qb is not convex. Give a positive semidefinite matrix.")
        self._set(Q=Q)

    def bind(self, columns: Columns) -> Self:
        if self.Q.shape[0] != columns.count:
            raise InputError(f"Q has shape {self.Q.shape}, but the penalty acts on {columns.count} columns.")
        return self

    def expr(self, b: cp.Expression) -> cp.Expression:
        return cp.quad_form(flatten(b), cp.psd_wrap(on_each_output(self.Q, b.shape)))

    def latex(self, b: str) -> str:
        return rf"({b})^\top Q \, {b}"
