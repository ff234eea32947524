"""An exact solver for weighted L1 and ridge terms with bounds: a primal active-set method on a Cholesky factor."""

from typing import Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import QuadraticModel
from cvxreg.solve.inner.base import Incapable
from cvxreg.solve.inner.separable import Separable
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import Array, cholesky

WORTH_LAPACK = 40


class ActiveSet(Separable):
    """Keeps the factor of the free variables' Hessian from one solve to the next."""

    name = "active set"
    exact = True

    def __init__(self, regularizer: Regularizer) -> None:
        super().__init__(regularizer)
        if len(self.groups):
            raise Incapable("penalties without groups")
        self.factor = np.zeros((0, 0))
        self.free = np.zeros(0, np.intp)
        self.factored: tuple[object, Array] = None, self.x
        """The Hessian's lineage and the free variables' ridge weights that `factor` belongs to."""

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        smaller = super().restrict(entries, previous)
        if previous is not None:
            smaller.factor, smaller.free, smaller.factored = previous.factor, previous.free, previous.factored
        return smaller

    def _refactor(self, H: Array, ridge: Array) -> None:
        """LAPACK is much faster than adding many columns one by one, which the kernel does where this fails."""
        free, self.free = self.free, self.free[:0]
        if len(free) > WORTH_LAPACK:
            block = H.take(free, 0).take(free, 1)
            block.flat[:: len(free) + 1] += ridge[free]
            root = cholesky(block)
            if root is not None and (root.diagonal() ** 2 > 1e-10 * block.diagonal()).all():
                self.factor[: len(free), : len(free)], self.free = root, free

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        from cvxreg.solve.inner.active_set_kernel import active_set

        H, lineage, size, count = model.curvature.dense, model.curvature.lineage, len(self.x), len(self.free)
        if len(self.factor) < size:
            old, self.factor = self.factor, np.empty((size + size // 2, size + size // 2))
            self.factor[:count, :count] = old[:count, :count]
        result = np.empty((len(strengths), size))
        l1, ridges = strengths @ self.l1, 2 * strengths @ self.l2
        each = 1 if self.ridged and size > WORTH_LAPACK else len(strengths)
        for start in range(0, len(strengths), each):
            if self.factored[0] is not lineage or (
                self.ridged and (ridges[start, self.free] != self.factored[1]).any()
            ):
                self._refactor(H, ridges[start])
            some, order = slice(start, start + each), np.empty(size, np.intp)
            order[: len(self.free)] = self.free
            count = active_set(
                H, model.gradient, model.centre, l1[some], ridges[some], self.lower, self.upper, model.allowance,
                self.x, self.factor, order, len(self.free), result[some],
            )  # fmt: skip
            if count < 0:
                raise Unsolved("The active-set method did not settle")
            self.free = order[:count]
            self.factored = lineage, ridges[some][-1, self.free]
        return result
