"""The problem that is left after screening: a few kinks, plus a quadratic, in the coefficients and intercepts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxreg.cones.program import EMPTY, NO_CONES, NONNEG, Cones, Entries, Program
from cvxreg.data.design import Dense, Design, Sparse
from cvxreg.forms.face import stack_rows
from cvxreg.solve.records import Candidate
from cvxreg.support.arrays import Array, Matrix


def design_of(matrix: Matrix) -> Design:
    """A dense or sparse matrix behind the operations of a design."""
    return Sparse(sp.csc_array(matrix)) if sp.issparse(matrix) else Dense(matrix)


class Kinks(NamedTuple):
    """The function sum of max(below * r, above * r) over r = A z - knot. An infinite slope is a constraint."""

    A: Matrix
    knot: Array
    below: Array
    above: Array

    @classmethod
    def none(cls, size: int) -> "Kinks":
        """No rows."""
        return cls(np.zeros((0, size)), *np.zeros((3, 0)))

    @classmethod
    def join(cls, parts: list["Kinks"]) -> "Kinks":
        """The sum of several."""
        matrices, *rest = zip(*parts, strict=True)
        return cls(stack_rows(list(matrices)), *map(np.concatenate, rest))

    def program(self, shared: int) -> Program:
        """As a cone program over [z, one excess for each finite slope]. A row's dual is its slope less `below`."""
        count, size = self.A.shape
        soft = np.flatnonzero(np.isfinite(self.above))
        excess, minus = size + np.arange(len(soft)), -np.ones(len(soft))
        A = [Entries.of(self.A), Entries(soft, excess, minus), Entries.diagonal(minus, count, size)]
        q = np.concatenate([self.below @ self.A, (self.above - self.below)[soft]])
        b = np.concatenate([self.knot, np.zeros(len(soft))])
        return Program(shared, q, EMPTY, Entries.join(A), b, Cones.of(NONNEG, len(b)) if count else NO_CONES)


@dataclass(frozen=True)
class Subproblem:
    """kinks(z) + linear'z + z' quadratic z / 2."""

    kinks: Kinks
    linear: Array
    quadratic: Array | None
    scale: Array
    """The size of each variable's column, so that z * scale is in the units of the predictions."""
    slope: float
    """The size of gradient / scale that the kinks can produce."""
    move: float
    """About how far the predictions have yet to move."""

    def program(self, shared: int) -> Program:
        """As a cone program whose first `shared` variables are the coefficients."""
        program = self.kinks.program(shared)
        program.q[: len(self.linear)] += self.linear
        return program if self.quadratic is None else replace(program, P=Entries.of(self.quadratic))


class Minimum(NamedTuple):
    """A minimiser of some pieces plus the regularizer."""

    z: Array
    slopes: Array
    """The derivative that each kink takes."""
    candidate: Candidate
