"""An exact solver for weighted L1 and ridge terms with bounds: a primal active-set method on a Cholesky factor."""

from typing import Self

import numpy as np
from scipy.linalg import lapack

from cvxreg.arrays import Array
from cvxreg.cones.checked import Unsolved
from cvxreg.solve.inner.base import Incapable
from cvxreg.solve.inner.separable import Separable
from cvxreg.solve.regularizer import Regularizer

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
        self.ridge = np.zeros(0)
        self.inherited: Array | None = None

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        smaller = super().restrict(entries, previous)
        if previous is not None:
            smaller.factor, smaller.free, smaller.ridge = previous.factor, previous.free, previous.ridge
            smaller.inherited = previous._hessian[1]
        return smaller

    def _refactor(self, H: Array, ridge: Array) -> None:
        """LAPACK is much faster than adding many columns one by one, which the kernel does where this fails."""
        free = self.free
        self.ridge, self.free = ridge, free[:0]
        if len(free) > WORTH_LAPACK:
            block = H.take(free, 0).take(free, 1)
            block.flat[:: len(free) + 1] += ridge[free]
            floor = 1e-10 * block.diagonal()
            lower, failed = lapack.dpotrf(block.T, lower=True, overwrite_a=True, clean=False)
            if not failed and (lower.diagonal() ** 2 > floor).all():
                self.factor[: len(free), : len(free)], self.free = lower.T, free

    def descend(
        self, H: Array, fresh: bool, gradient: Array, centre: Array, allowance: Array, strengths: Array
    ) -> Array:
        from cvxreg.solve.inner.kernels import active_set

        size, count = len(H), len(self.free)
        if len(self.factor) < size:
            old, self.factor = self.factor, np.empty((size, size))
            self.factor[:count, :count] = old[:count, :count]
            if self.inherited is not None and len(self.ridge):
                # A grown working set of a sum of squares keeps its Hessian's leading block, and so its factor.
                kept = self.inherited.diagonal()
                fresh = not np.array_equal(H.diagonal()[: len(kept)], kept)
            self.ridge = np.concatenate([self.ridge, np.zeros(size - len(self.ridge))])
        result = np.empty((len(strengths), size))
        l1, ridges = strengths @ self.l1, 2 * strengths @ self.l2
        each = 1 if self.ridged and size > WORTH_LAPACK else len(strengths)
        for start in range(0, len(strengths), each):
            if fresh or (self.ridged and not np.array_equal(ridges[start], self.ridge)):
                self._refactor(H, ridges[start].copy())
            some, order, fresh = slice(start, start + each), np.empty(size, np.intp), False
            order[: len(self.free)] = self.free
            count = active_set(
                H, gradient, centre, l1[some], ridges[some], self.lower, self.upper, allowance,
                self.x, self.factor, order, len(self.free), result[some],
            )  # fmt: skip
            if count < 0:
                raise Unsolved("The active-set method did not settle")
            self.free, self.ridge = order[:count], ridges[some][-1]
        return result
