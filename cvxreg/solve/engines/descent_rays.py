"""Newton's method on the lengths of all round blocks at once, between sweeps.

A norm is curved across its block's direction and flat along it. So what sweeps are slowest to settle on wide data is
how the blocks' lengths trade against each other, and that is a system with only one unknown for each block.
"""

from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.support.arrays import Array, cholesky
from cvxreg.support.tolerances import TINY

if TYPE_CHECKING:
    from cvxreg.solve.engines.descent import Arrangement

MOST_RAYS = 400
"""Beyond this multiple of the blocks' mean size, their factor costs more than the sweeps that it saves."""
RIDGE = 1e-3
"""The share of its diagonal that is added to the rays' Hessian, since they may be dependent."""
STRIDE = 1.3
"""The blocks' turning makes the lengths softer than their Hessian shows, so the step is longer. Under 2 it descends."""


class Rays:
    """The directions that some blocks have at one state. They serve one Hessian and one set of strengths."""

    left = 36
    """How many more steps they serve, since the blocks turn away from them."""

    def __init__(self, layout: "Arrangement", chosen: Array, weights: Array, state: Array) -> None:
        sizes = np.diff(layout.starts)
        inside = chosen.repeat(sizes)
        self.sizes, self.weights, self.members = sizes[chosen], weights[chosen], layout.members[inside]
        self.gains, self.starts = layout.gains[inside], self.sizes.cumsum() - self.sizes
        x = state[self.members]
        self.directions = x / np.sqrt(self._sums((x * self.gains) ** 2)).repeat(self.sizes)
        rays = self.directions, layout.rows[inside].astype(np.intp), np.append(self.starts, len(x))
        self.root = sp.csr_array(rays, (len(self.sizes), len(layout.M))) @ layout.M
        hessian = self.root @ self.root.T
        hessian.flat[:: len(hessian) + 1] *= 1 + RIDGE
        self.factor = cholesky(hessian)

    @classmethod
    def of(cls, layout: "Arrangement", weights: Array, state: Array) -> "Rays | None":
        """Those of the round blocks that are not 0, unless they are too many to pay."""
        chosen = layout.round & np.logical_or.reduceat(state[layout.members] ** 2 > 0, layout.starts[:-1])
        count, members = np.count_nonzero(chosen), np.diff(layout.starts) @ chosen
        pays = 1 < count < layout.curvature.row_count and count**2 <= MOST_RAYS * members
        return cls(layout, chosen, weights, state) if pays else None

    def _sums(self, entries: Array) -> Array:
        return np.add.reduceat(entries, self.starts)

    def step(self, state: Array, base: Array) -> None:
        """Move along the rays, at most to 0, if that lowers the objective. `base` is the gradient at the centre."""
        self.left -= 1
        if self.factor is None:
            return
        x, r = state[self.members], state[len(state) - self.root.shape[1] :]
        u = x * self.gains
        norms, along = np.sqrt(self._sums(u * u)), self._sums(u * self.directions * self.gains)
        slopes = self._sums(self.directions * base[self.members]) + self.root @ r
        gradient = (slopes + self.weights * along / (norms + TINY)) * (norms > 0)
        moves = np.maximum(-STRIDE * lapack.dpotrs(self.factor, gradient)[0], -norms) * (norms > 0)
        change, squares = moves @ self.root, moves * (2 * along + moves)
        growth = squares / (np.sqrt(np.maximum(norms**2 + squares, 0.0)) + norms + TINY)
        if slopes @ moves + change @ change / 2 + self.weights @ growth < 0:
            state[self.members] = x + moves.repeat(self.sizes) * self.directions
            r += change
        else:
            self.left -= 5  # a step that fails shows that they have turned
