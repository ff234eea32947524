"""What every atom provides. It needs `values` and `prox`; the rest follows from those, and may be stated for speed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cvxreg.support.arrays import Array, ranges
from cvxreg.support.tolerances import ROUNDING, TINY


class Local(NamedTuple):
    """A point, a subgradient there, and the atom's Hessian, in which infinity marks a direction that is held fixed.

    The Hessian is diagonal, except that each cluster of rows has one direction with a curvature of its own.
    """

    point: Array
    dual: Array
    across: Array
    """The curvature of each row; within a cluster, that across its direction, which is the same for all its rows."""
    cluster: Array | None = None
    """Each row's cluster, or -1."""
    direction: Any = None
    """A unit vector on the rows of each cluster."""
    along: Any = None
    """Each cluster's curvature along its direction."""
    rotation: Any = None
    """An orthogonal map, applied with @, that takes the rows to those which the Hessian speaks of."""

    def smoothed(self, step: Array) -> "Local":
        """With the Hessian of the Moreau envelope, which is finite."""
        with np.errstate(divide="ignore"):
            across = 1 / (1 / self.across + step)
            if self.cluster is None:
                return self._replace(across=across)
            steps = np.ones(len(self.along))
            steps[self.cluster[self.cluster >= 0]] = step[self.cluster >= 0]
            return self._replace(across=across, along=1 / (1 / self.along + steps))


class Atom(ABC):
    """A sum of convex functions, each of one block of consecutive rows. Their weights are part of it."""

    name: ClassVar[str]
    """How `explain` refers to it."""
    with_l1: ClassVar[str | None] = None
    """Whether soft-thresholding "before" or "after" the prox gives the prox of the sum with an L1 norm."""
    is_coercive = False
    """Whether each block of positive weight grows in every direction."""
    selects = False
    """Whether a single block holds many of its rows at 0."""
    enters_whole = False
    """Whether a block's rows leave 0 together."""
    isotropic = False
    """Whether each block is unchanged by a rotation of the columns of X."""
    domain: Any = None
    """If it is not finite everywhere: a table that is 0 within each row's limits."""

    @abstractmethod
    def values(self, u: Array) -> Array:
        """Each block's value, along the last axis."""

    @abstractmethod
    def prox(self, u: Array, push: Array, step: Array) -> Local:
        """The minimiser of step * f(x) + |x - u - push|^2 / 2. `step` is the same within a block."""

    @abstractmethod
    def take(self, blocks: Array) -> Self:
        """Some of the blocks."""

    @abstractmethod
    def times(self, factors: Any) -> Self:
        """With each block multiplied."""

    def shrink(self, u: Array, step: Array) -> Local:
        """The prox, for a caller that needs no Hessian."""
        return self.prox(u, 0 * u, step)

    def rows(self, blocks: Array) -> Array:
        """The rows of some blocks."""
        return blocks

    def block_of(self, size: int) -> Array:
        """The block of each of the `size` rows."""
        return np.arange(size)

    def largest(self, values: Array) -> Array:
        """For each row, the largest of the values in its block."""
        return values

    @abstractmethod
    def force(self) -> Any:
        """For each row, about how far the subgradients at a kink reach; 0 where there is no kink."""

    def nearest(self, u: Array, y: Array, strengths: Array, noise: Array) -> Array:
        """For each point, the subgradient of strength * f at u that is nearest to y. u is known to within `noise`."""
        each = zip(u, y, strengths, strict=True)
        return np.array([self.times(s)._near(at, dual).dual if s else 0 * dual for at, dual, s in each])

    def face(self, u: Array, y: Array, noise: Array) -> Local:
        """The Hessian at u, where y is a subgradient. A kink holds even if y is at its limit."""
        return self._near(u, y * (1 - 1e-9))

    def _near(self, u: Array, y: Array) -> Local:
        """A prox leaves u where it is if y is a subgradient. The step is short, but shows in u's digits."""
        size, force = self.largest(np.abs(u)), self.largest(np.maximum(np.abs(y), self.force())) + TINY
        step = np.where(size > 0, size, 1.0) / force * (1e-2 if y.any() else ROUNDING)
        return self.prox(u, step * y, step)

    def gauges(self, y: Array) -> Array | None:
        """For each block of a positively homogeneous atom, the least multiple that has y as a subgradient at 0."""
        return None

    def without_zeros(self, zero: Array) -> tuple[Self, Array]:
        """The same function when the rows of a mask are 0, and the rows that it still takes."""
        return self, np.arange(len(zero))


@dataclass(frozen=True)
class Blocks(Atom):
    """An atom whose blocks have sizes and weights."""

    sizes: Array
    weights: Array

    degree: ClassVar[int] = 1
    """Multiplying a block's rows by c > 0 multiplies its value by this power of c."""

    @property
    def ignores_signs(self) -> bool:
        """Whether it depends only on the rows' absolute values."""
        return False

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The blocks of several atoms of one `kind`."""
        sizes, weights = zip(*((part.sizes, part.weights) for part in parts), strict=True)
        return replace(parts[0], sizes=np.concatenate(sizes), weights=np.concatenate(weights))

    @property
    def kind(self) -> Any:
        """Equal for atoms that can be joined."""
        return type(self)

    @cached_property
    def starts(self) -> Array:
        """Each block's first row."""
        return np.cumsum(self.sizes) - self.sizes

    def total(self, values: Array) -> Array:
        """The sum over each block, along the last axis."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def each_row(self, values: Array) -> Array:
        """A value for each block, repeated for its rows."""
        return np.repeat(values, self.sizes, axis=-1)

    def take(self, blocks: Array) -> Self:
        return replace(self, sizes=self.sizes[blocks], weights=self.weights[blocks])

    def merged(self, kept: Array, target: Array) -> Self:
        """The `kept` blocks, each as the sum of those with the same rows, whose `target` it is."""
        return replace(self.take(kept), weights=np.bincount(target, self.weights))

    def times(self, factors: Any) -> Self:
        scaled = replace(self, weights=self.weights * factors)
        vars(scaled)["starts"] = self.starts
        return scaled

    def rows(self, blocks: Array) -> Array:
        return ranges(self.starts[blocks], self.sizes[blocks])

    def block_of(self, size: int) -> Array:
        return self.each_row(np.arange(len(self.sizes)))

    def largest(self, values: Array) -> Array:
        return self.each_row(np.maximum.reduceat(values, self.starts, axis=-1))

    def force(self) -> Array:
        return self.each_row(self.weights)

    def without_zeros(self, zero: Array) -> tuple[Self, Array]:
        return replace(self, sizes=self.total((~zero).astype(np.intp))), np.flatnonzero(~zero)
