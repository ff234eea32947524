"""Solve the saddle-point systems of equality-constrained quadratic programs, singular ones included."""

import numpy as np
import qdldl

from cvxreg.arrays import Array
from cvxreg.cones.program import Entries

SHIFT = 1e-7
"""Makes the matrix quasi-definite, so that it factors in any order. Its square must exceed the rounding error."""
MAX_REFINEMENTS = 25


class Saddle:
    """The system [[P, A'], [A, -diag(give)]], which may be singular.

    A shifted copy is factored, and preconditions a Krylov method on the true system. Along a null direction the
    solution stays near 0, which keeps a corrected point near the solver's well-centred one.
    """

    def __init__(self, P: Entries, A: Entries, n: int, give: Array) -> None:
        size = n + len(give)
        self.shift = np.concatenate([np.full(n, SHIFT), np.full(len(give), -SHIFT)])
        diagonal = Entries.diagonal(self.shift - np.concatenate([np.zeros(n), give]))
        upper = Entries.join([P.where(P.row <= P.col), Entries(A.col, A.row + n, A.val), diagonal])
        self.factor = qdldl.Solver(upper.csc(size, size), upper=True)
        self.upper, self.lower = upper, upper.where(upper.row != upper.col).transposed()

    def _times(self, v: Array) -> Array:
        return self.upper.dot(v, len(v)) + self.lower.dot(v, len(v)) - self.shift * v

    def solve(self, rhs: Array, accuracy: float) -> Array:
        """Minimise the residual by generalized conjugate residuals, until it is below `accuracy` or stalls."""
        solution, rest = np.zeros(len(rhs)), rhs
        steps: list[tuple[Array, Array]] = []
        stalls = 0
        while len(steps) < MAX_REFINEMENTS and stalls < 2 and (before := np.linalg.norm(rest)) > accuracy:
            step = self.factor.solve(rest)
            image = self._times(step)
            for old_step, old_image in steps:
                overlap = old_image @ image
                step, image = step - overlap * old_step, image - overlap * old_image
            length = np.linalg.norm(image)
            if not length > 1e-9 * before:  # the rest lies outside the range: follow it, and let the caller see
                return solution + step
            steps.append((step / length, image / length))
            amount = rest @ steps[-1][1]
            solution, rest = solution + amount * steps[-1][0], rest - amount * steps[-1][1]
            stalls += bool(np.linalg.norm(rest) > 0.9 * before)
        return solution
