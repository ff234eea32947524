"""What a penalty can say about its algebraic form, and how that form behaves under sums, scalings and maps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.support.arrays import TINY, Array, Matrix, soft_threshold


@dataclass(frozen=True)
class Groups:
    """Weighted groups of entries: their members one group after another, and each group's size and weight."""

    members: Array
    sizes: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.sizes)

    def __add__(self, other: "Groups") -> "Groups":
        if not len(self) or not len(other):
            return self if len(self) else other
        if np.array_equal(self.sizes, other.sizes) and np.array_equal(self.members, other.members):
            return replace(self, weights=self.weights + other.weights)
        return Groups(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in ("members", "sizes", "weights")))

    def times(self, factor: float) -> "Groups":
        """With the weights multiplied."""
        return replace(self, weights=self.weights * factor) if len(self) else self

    @cached_property
    def starts(self) -> Array:
        """Where each group begins in `members`."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def overlap(self) -> bool:
        """Whether an entry is in two groups."""
        return bool(len(self)) and bool(np.bincount(self.members).max() > 1)

    def norms(self, values: Array) -> Array:
        """The Euclidean norm of each group, along the last axis."""
        return np.sqrt(np.add.reduceat(values[..., self.members] ** 2, self.starts, axis=-1))

    def spread(self, per_group: Array) -> Array:
        """A value for each group, repeated for its members."""
        return np.repeat(per_group, self.sizes, axis=-1)


NO_GROUPS = Groups(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))


@dataclass(frozen=True)
class Structure:
    """The penalty, on the coefficients x flattened row by row, as

    l1'|x| + l2'x^2 + sum of w_g |x_g| over `groups` + the latent norm of `latent` + |rows x|_1 + x' quadratic x.

    `l1` and `l2` are one number or one per entry.
    """

    size: int
    l1: Any = 0.0
    l2: Any = 0.0
    groups: Groups = NO_GROUPS
    latent: Groups = NO_GROUPS
    rows: Matrix | None = None
    quadratic: Matrix | None = None

    @property
    def is_entrywise(self) -> bool:
        """Whether it is a weighted elastic net."""
        return self.rows is None and self.quadratic is None and self.is_polyhedral_quadratic

    @property
    def is_polyhedral_quadratic(self) -> bool:
        """Whether it is `l1_matrix` and `quadratic_matrix` alone."""
        return not len(self.groups) and not len(self.latent)

    @property
    def is_quadratic(self) -> bool:
        """Whether it is `quadratic_matrix` alone."""
        return self.is_polyhedral_quadratic and self.rows is None and not np.count_nonzero(self.l1)

    def l1_matrix(self) -> Matrix:
        """D such that the absolute-value terms are |Dx|_1."""
        weights = np.broadcast_to(self.l1, self.size)
        own = sp.diags_array(weights, format="csr")[weights > 0]
        return own if self.rows is None else sp.vstack([own, self.rows], format="csr")

    def quadratic_matrix(self) -> Matrix:
        """Q such that the quadratic terms are x'Qx."""
        own = sp.diags_array(np.broadcast_to(self.l2, self.size), format="csr")
        return own if self.quadratic is None else own + self.quadratic

    def plus(self, other: "Structure") -> "Structure | None":
        """The sum. Latent norms over shared entries do not add up to one latent norm."""
        if len(self.latent) and len(other.latent) and np.isin(self.latent.members, other.latent.members).any():
            return None
        rows = [each for each in (self.rows, other.rows) if each is not None]
        quadratic = [each for each in (self.quadratic, other.quadratic) if each is not None]
        return Structure(
            self.size,
            self.l1 + other.l1,
            self.l2 + other.l2,
            self.groups + other.groups,
            self.latent + other.latent,
            sp.vstack(rows, format="csr") if len(rows) == 2 else next(iter(rows), None),
            sum(quadratic[1:], quadratic[0]) if quadratic else None,
        )

    def times(self, factor: float) -> "Structure":
        """A nonnegative multiple."""
        rows, quadratic = (None if each is None else each * factor for each in (self.rows, self.quadratic))
        groups, latent = self.groups.times(factor), self.latent.times(factor)
        return Structure(self.size, self.l1 * factor, self.l2 * factor, groups, latent, rows, quadratic)

    def embed(self, entries: Array, size: int) -> "Structure":
        """The same function of the listed entries of a longer vector."""
        l1, l2 = np.zeros(size), np.zeros(size)
        l1[entries], l2[entries] = self.l1, self.l2
        groups, latent = (replace(each, members=entries[each.members]) for each in (self.groups, self.latent))
        if self.rows is None and self.quadratic is None:
            return Structure(size, l1, l2, groups, latent)
        pick = sp.csr_array((np.ones(self.size), (np.arange(self.size), entries)), shape=(self.size, size))
        rows = None if self.rows is None else self.rows @ pick
        return Structure(
            size, l1, l2, groups, latent, rows, None if self.quadratic is None else pick.T @ self.quadratic @ pick
        )

    def compose(self, D: Matrix) -> "Structure | None":
        """The same function of Dx, where that is still a structure."""
        if not self.is_polyhedral_quadratic:
            return None
        rows, quadratic = self.l1_matrix() @ D, D.T @ self.quadratic_matrix() @ D
        return Structure(D.shape[1], rows=rows if rows.nnz else None, quadratic=quadratic if quadratic.nnz else None)

    @property
    def has_prox(self) -> bool:
        """Whether `prox` is exact."""
        blocks = not len(self.groups) or (np.ndim(self.l2) == 0 and not self.groups.overlap)
        return blocks and not len(self.latent) and self.rows is None and self.quadratic is None

    def prox(self, v: Array, step: Any) -> Array:
        """The proximal operator: soft-threshold the entries, then the groups, then shrink."""
        x = soft_threshold(v.ravel(), step * self.l1)
        if len(self.groups):
            kept = np.maximum(1 - step * self.groups.weights / (self.groups.norms(x) + np.sqrt(TINY)), 0)
            x[self.groups.members] *= self.groups.spread(kept)
        return (x / (1 + 2 * step * self.l2) if np.any(self.l2) else x).reshape(v.shape)

    def value(self, b: Array) -> float:
        """The value, without the latent norm."""
        x = b.ravel()
        total = np.sum(self.l1 * np.abs(x)) if np.any(self.l1) else 0.0
        total += np.sum(self.l2 * x * x) if np.any(self.l2) else 0.0
        total += self.groups.weights @ self.groups.norms(x) if len(self.groups) else 0.0
        total += 0.0 if self.rows is None else np.abs(self.rows @ x).sum()
        return float(total + (0.0 if self.quadratic is None else x @ (self.quadratic @ x)))


def on_each_output(D: Matrix, shape: tuple[int, ...]) -> Matrix:
    """The map that applies D to the rows of a coefficient matrix, on its flattened entries."""
    return D if len(shape) == 1 else sp.kron(D, sp.eye_array(shape[1]), format="csr")
