"""The logarithm of a sum of exponentials. It has no prox, so only a loss may hold it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array


@dataclass(frozen=True)
class Coupled:
    """Each row's K x K second derivatives in O(K) numbers: `diagonal` on the diagonal, and -left_k right_l off it."""

    diagonal: Array
    left: Array
    right: Array
    ndim = 3

    def __getitem__(self, index: tuple[slice, int, int]) -> Array:
        rows, k, m = index
        return self.diagonal[rows, k] if k == m else -self.left[rows, k] * self.right[rows, m]

    def __mul__(self, weights: Any) -> "Coupled":
        weights = np.reshape(weights, (-1, 1))
        return Coupled(self.diagonal * weights, self.left * weights, self.right)

    def times(self, moves: Array) -> Array:
        """Each row's matrix times that row of `moves`."""
        products = self.right * moves
        return self.diagonal * moves - self.left * (products.sum(1, keepdims=True) - products)


class LogSumExp(Blocks):
    """The sum of w_g log(sum of exp(u_g)), over blocks of one size."""

    name = "log-sum-exp"

    def values(self, u: Array) -> Array:
        return self.weights * logsumexp(u.reshape(*u.shape[:-1], len(self.sizes), -1), axis=-1)

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        raise TypeError("log-sum-exp has no prox in closed form.")


def softmax_jet(u: Array, shares: Array) -> tuple[Array, Array, Coupled]:
    """For each column of u, log(sum of exp(u)) - shares'u and its derivatives, with one row for each column.

    1 - p is taken as the sum of the other chances, which keeps its digits when it is tiny.
    """
    top = u.max(0)
    moved = u - top
    chance = np.exp(moved)
    total = chance.sum(0)
    chance /= total
    others = (1 - np.eye(len(u))) @ chance
    value = np.log(total) - np.einsum("kn,kn->n", shares, moved) + top * (1 - shares.sum(0))
    return value, np.where(shares == 1, -others, chance - shares).T, Coupled((chance * others).T, chance.T, chance.T)
