"""Coefficients and intercepts as one vector z: the matrix [theta; intercepts], flattened row by row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxreg.data.design import Design
from cvxreg.solve.objective import Objective
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.problem import Problem
from cvxreg.support.arrays import Array, Matrix


def origin_of(problem: Problem) -> Array:
    """What was subtracted from the columns of the rows that the objective holds."""
    centre = problem.objective.predictor.centre
    return problem.moments.mean[: len(centre)] * problem.model.intercept - centre


@dataclass(frozen=True)
class Unknowns:
    """The map from z to predictions. As in `Predictor.link`, only columns that are stored in full are centred."""

    predictor: Predictor
    uncentred: Array
    """The part of each column's centre that the intercepts in z still contain, times its gain."""
    column_scale: Array

    @classmethod
    def of(cls, objective: Objective) -> "Unknowns":
        """Those of a loss over rows."""
        predictor, block = objective.predictor, objective.block
        full = block is not None and block.X.is_full
        centre = predictor.centre * full
        return cls(
            replace(predictor, centre=centre), (predictor.centre - centre) * predictor.gain, objective.column_scale
        )

    @cached_property
    def scale(self) -> Array:
        """The size of each variable's column."""
        predictor = self.predictor
        return np.repeat(np.append(self.column_scale, np.ones(int(predictor.centred))), predictor.width)

    def split(self, z: Array) -> tuple[Array, Array]:
        """Theta, and the intercepts on the centred columns."""
        theta, width = z[: self.predictor.size], self.predictor.width
        if not self.predictor.centred:
            return theta, np.zeros(width)
        return theta, z[-width:] + self.uncentred @ theta.reshape(-1, width)

    def forward(self, X: Design, z: Array) -> Array:
        """The predictions, one row per output."""
        size = self.predictor.size
        return self.predictor.forward(X, z[None, :size], z[None, size:])

    def backward(self, X: Design, slopes: Array) -> Array:
        """The gradient in z, from the derivatives in those predictions."""
        gradients, sums = self.predictor.backward(X, slopes)
        return np.concatenate([gradients[0], sums[0]]) if self.predictor.centred else gradients[0]

    def bordered(self, X: Design) -> Matrix:
        """The rows that map one output's share of z to its predictions."""
        predictor, p = self.predictor, X.p
        if sp.issparse(X.matrix) and not predictor.centre.any():
            ones = sp.csc_array(np.ones((X.n, int(predictor.centred))))
            return sp.hstack([X.matrix @ sp.diags_array(predictor.gain), ones], format="csr")
        rows = np.ones((X.n, p + predictor.centred))
        np.multiply(X.dense() - predictor.centre, predictor.gain, out=rows[:, :p])
        return rows

    def contrast(self, X: Design, mix: Array) -> Matrix:
        """The rows that map z to a combination of the outputs' predictions."""
        rows = self.bordered(X)
        return rows if len(mix) == 1 else sp.kron(sp.csr_array(rows), sp.csr_array(mix[None]), format="csr")
