"""Solve the saddle-point systems of equality-constrained quadratic programs, singular ones included."""

from math import sqrt
from typing import Any

import numpy as np
import qdldl
import scipy.sparse as sp

from cvxreg.cones.program import Entries
from cvxreg.support.arrays import Array, Matrix, sum_by
from cvxreg.support.interrupts import interruptible

SHIFT = 1e-7
"""Makes the matrix quasi-definite, so that it factors in any order. Its square must exceed the rounding error."""
MAX_REFINEMENTS = 25


def factored(upper: Matrix, solver: Any = None) -> tuple[Any, tuple[Any, ...]]:
    """qdldl's solver for an upper triangle, and its L, pivots and order. An earlier one of that pattern is reused.

    A zero pivot raises `RuntimeError`. qdldl's `update` would only stop there, and keep the rest of the old factor.
    """
    if solver is None:
        solver = qdldl.Solver(upper, upper=True)
    else:
        solver.update(upper, upper=True)
    if not (factors := solver.factors())[1].all():
        raise RuntimeError("The matrix has a zero pivot.")
    return solver, factors


class Saddle:
    """The system [[P, A'], [A, -diag(give)]], which may be singular.

    A shifted copy is factored, and preconditions a Krylov method on the true system. Along a null direction the
    solution stays near 0, which keeps a corrected point near the solver's well-centred one.
    """

    def __init__(self, P: Entries, A: Entries, n: int, m: int) -> None:
        """Lay out the pattern, so that factoring other values on it costs no ordering."""
        self.shift = np.concatenate([np.full(n, SHIFT), np.full(m, -SHIFT)])
        self.in_upper, size = P.row <= P.col, n + m
        rows = np.concatenate([P.row[self.in_upper], A.col, np.arange(size)])
        cols = np.concatenate([P.col[self.in_upper], A.row + n, np.arange(size)])
        keys, self.slots = np.unique(cols * size + rows, return_inverse=True)
        starts = np.searchsorted(keys, np.arange(size + 1) * size)
        self.upper = sp.csc_array((np.ones(len(keys)), keys % size, starts), shape=(size, size))
        self.lower, self.diagonal = self.upper.T, starts[1:] - 1
        self.factor: Any = None

    def set_values(self, P: Array, A: Array, give: Array) -> None:
        """Factor the system with these entries, in the order of the pattern's."""
        diagonal = self.shift.copy()
        diagonal[len(diagonal) - len(give) :] -= give
        values = sum_by(self.slots, np.concatenate([P[self.in_upper], A, diagonal]), len(self.upper.data))
        self.upper.data = self.lower.data = values
        # One factorization is a small share of the solve that `interruptible` reckons with.
        self.factor = interruptible(lambda _: factored(self.upper, self.factor), len(values) / 5)[0]
        # The shifted diagonal has served, and the two triangles share what remains.
        values[self.diagonal] = (values[self.diagonal] - self.shift) / 2

    def _times(self, v: Array) -> Array:
        return self.upper @ v + self.lower @ v

    def solve(self, rhs: Array, accuracy: float) -> Array:
        """Minimise the residual by generalized conjugate residuals, until it is below `accuracy` or stalls."""
        solution, rest = np.zeros(len(rhs)), rhs
        steps: list[tuple[Array, Array]] = []
        stalls = 0
        while len(steps) < MAX_REFINEMENTS and stalls < 2 and (before := sqrt(rest @ rest)) > accuracy:
            step = self.factor.solve(rest)
            image = self._times(step)
            for old_step, old_image in steps:
                overlap = old_image @ image
                step, image = step - overlap * old_step, image - overlap * old_image
            length = sqrt(image @ image)
            if not length > 1e-9 * before:  # the rest lies outside the range: follow it, and let the caller see
                return solution + step
            steps.append((step / length, image / length))
            amount = rest @ steps[-1][1]
            solution, rest = solution + amount * steps[-1][0], rest - amount * steps[-1][1]
            stalls += bool(sqrt(rest @ rest) > 0.9 * before)
        return solution
