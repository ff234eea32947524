"""The boundary of a convex set in the plane, from the points at which straight lines support it."""

from collections.abc import Callable
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import Units, Unsolved, solve_checked
from cvxreg.cones.compile import Declared, compile_function
from cvxreg.support.arrays import Array

ACCURACY = 1e-6
FLAT = 4e-4
"""How far the set may bulge beyond an edge of its polygon, as a share of the set's size."""
SIDES = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])


class PlaneSet:
    """The points of a box, given by its lower and upper corner, that satisfy some CVXPY constraints."""

    def __init__(self, constraints: Callable[[cp.Expression], list[cp.Constraint]], box: Array) -> None:
        def declare(x: cp.Expression) -> Declared:
            return cp.sum(x), [*constraints(x), x >= box[0], x <= box[1]]

        self.program, self.size = compile_function(declare, (2,)).program, box[1] - box[0]

    def farthest(self, direction: Array) -> Array:
        """A point that is farthest in this direction, where the box has sides of length 1."""
        cost = np.zeros(self.program.n)
        cost[:2] = -direction / self.size
        try:
            found = solve_checked(replace(self.program, q=cost), Units(self.size, 1.0), ACCURACY, draft=True).x
        except Unsolved as failure:
            # A set without interior, such as |b|^2 <= 0, has a farthest point but no multipliers to prove it.
            if failure.rough is None:
                raise
            found = failure.rough
        return found[:2] / self.size

    def extremes(self) -> Array:
        """The rightmost, highest, leftmost and lowest point."""
        return np.array([self.farthest(side) for side in SIDES]) * self.size

    def outline(self) -> Array:
        """The corners of an inscribed polygon, anticlockwise. Each edge is pushed out until the set ends there."""
        pending = list(self.extremes() / self.size)
        slack = max(FLAT * np.ptp(pending, axis=0).max(), 10 * ACCURACY)
        corners = [pending[-1]]
        while pending:
            edge = pending[0] - corners[-1]
            if (length := np.hypot(*edge)) > slack:
                outward = np.array([edge[1], -edge[0]]) / length
                point = self.farthest(outward)
                if (point - corners[-1]) @ outward > slack:
                    pending.insert(0, point)
                    continue
            corners.append(pending.pop(0))
        return np.array(corners[1:]) * self.size
