"""The face of a point: which zeros, ties and pieces are active there, and how the form bends along the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxreg.forms.atoms import Local
from cvxreg.forms.form import Form
from cvxreg.forms.maps import SMALL, Map, Selection
from cvxreg.support.arrays import Array, Matrix, max_by, sum_by
from cvxreg.support.tolerances import ROUNDING

Squared = tuple[Matrix, Array]
"""Rows, and the weight of each one's square."""


def scale_rows(factors: Array, matrix: Matrix) -> Matrix:
    """Each row of a dense matrix, or of one in compressed rows, times its factor."""
    if not sp.issparse(matrix):
        return factors[:, None] * matrix
    return sp.csr_array(
        (matrix.data * factors.repeat(np.diff(matrix.indptr)), matrix.indices, matrix.indptr), matrix.shape
    )


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    """Matrices one above another. The result is sparse if any of them is."""
    parts = [part for part in parts if part.shape[0]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if any(map(sp.issparse, parts)):
        return sp.vstack([sp.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


@dataclass(frozen=True)
class Bend:
    """A Hessian in the variables: a diagonal, plus the finite Hessians of some atoms on their rows."""

    diagonal: Array
    parts: tuple[tuple[Matrix, Local], ...] = ()

    def on(self, variables: Array) -> "Bend":
        """Its block for some variables."""
        return Bend(self.diagonal[variables], tuple((A[:, variables], local) for A, local in self.parts))

    def within(self, basis: Matrix) -> "Bend":
        """In one variable for each set of tied ones."""
        diagonal = sum_by(basis.indices, self.diagonal, basis.shape[1])
        return Bend(diagonal, tuple((A @ basis, local) for A, local in self.parts))

    def plus_rows(self, A: Matrix, curvatures: Array) -> "Bend":
        """With a square of each of these rows."""
        return Bend(self.diagonal, (*self.parts, (A, Local(curvatures, curvatures, curvatures))))

    @cached_property
    def _clusters(self) -> list[tuple[Matrix, Matrix, Array] | None]:
        """Each part's cluster directions, on the rows and in the variables, and the curvature across them."""
        result: list[tuple[Matrix, Matrix, Array] | None] = []
        for A, local in self.parts:
            if local.cluster is None or not len(local.along):
                result.append(None)
                continue
            rows, count = np.flatnonzero(local.cluster >= 0), len(local.along)
            directions = np.zeros((count, A.shape[0])) if count * A.shape[0] <= SMALL and not sp.issparse(A) else None
            if directions is None:
                directions = sp.csr_array((local.direction[rows], (local.cluster[rows], rows)), (count, A.shape[0]))
            else:
                directions[local.cluster[rows], rows] = local.direction[rows]
            result.append((directions, directions @ A, max_by(local.cluster[rows], local.across[rows], count)))
        return result

    def products(self) -> list[Squared]:
        """Rows and weights, some of them negative, whose weighted squares add up to the parts."""
        result = []
        for (A, local), clusters in zip(self.parts, self._clusters, strict=True):
            if (used := local.across > 0).any():
                result.append((A, local.across) if sp.issparse(A) or used.all() else (A[used], local.across[used]))
            if clusters is not None:
                result.append((clusters[1], local.along - clusters[2]))
        return result

    def sparse(self) -> Matrix:
        """The matrix."""
        return sum(
            (sp.csr_array(A.T @ scale_rows(w, A)) for A, w in self.products()),
            sp.diags_array(self.diagonal, format="csr"),
        )

    def add_to(self, matrix: Array) -> None:
        """Add it to a dense matrix, in place."""
        matrix.flat[:: len(matrix) + 1] += self.diagonal
        for A, weights in self.products():
            if sp.issparse(A) and np.diff(A.indptr) ** 2.0 @ (weights != 0) < len(weights) * matrix.size / 30:
                from cvxreg.support.sparse_kernels import add_to_dense

                add_to_dense(A.indptr, A.indices, A.data, weights, matrix)
            elif (weights >= 0).all():
                A = scale_rows(np.sqrt(weights), A.toarray() if sp.issparse(A) else A)
                matrix += A.T @ A
            else:
                A = A.toarray() if sp.issparse(A) else A
                matrix += A.T @ (weights[:, None] * A)

    def root(self) -> Array:
        """Dense rows whose cross-products are the matrix, formed without cancellation."""
        rows = [np.diag(np.sqrt(self.diagonal))[self.diagonal > 0]]
        for (A, local), clusters in zip(self.parts, self._clusters, strict=True):
            if clusters is not None:
                rows.append(scale_rows(np.sqrt(local.along), clusters[1])[local.along > 0])
                A = A - clusters[0].T @ clusters[1]
            rows.append(scale_rows(np.sqrt(local.across), sp.csr_array(A) if sp.issparse(A) else A)[local.across > 0])
        return np.vstack([each if isinstance(each, np.ndarray) else each.toarray() for each in rows])

    def dot(self, v: Array) -> Array:
        """The product with a vector."""
        total = self.diagonal * v
        for A, local in self.parts:
            u = A @ v
            force = local.across * u
            if local.cluster is not None and len(local.along):
                direction, count = local.direction * (local.cluster >= 0), len(local.along) + 1
                along = sum_by(local.cluster + 1, direction * u, count)[local.cluster + 1]
                force += (local.along[local.cluster] - local.across) * along * direction
            total = total + A.T @ force
        return total


def rounding_of(argument: Map, z: Array, least: float = 0.0) -> Array:
    """How far rounding can put each row from its kink. A zero or a tie can be exact, and is allowed none."""
    if isinstance(argument, Selection) and not argument.offset.any():
        return np.zeros((*z.shape[:-1], argument.size))
    noise = ROUNDING * argument.absolute(np.abs(z) + least)
    # A difference may also have a kink that is not at 0.
    return np.where(argument.ties, np.minimum(noise, np.abs(argument(z)) / 2), noise) if argument.ties.any() else noise


@dataclass(frozen=True)
class Face:
    """What holds a point in place, from the `Local` of the entrywise table and of each other term."""

    form: Form
    entries: Local
    others: tuple[Local | None, ...]
    """None for a term of strength 0."""

    @classmethod
    def of(
        cls,
        form: Form,
        z: Array,
        strengths: Array,
        duals: Sequence[Array] | None = None,
        *,
        exact: bool = True,
        least: float = 0.0,
    ) -> "Face":
        """The face of z. Unless it is `exact`, zeros and ties may have been rounded, as by a change of units."""
        entries = form.entrywise.at(strengths).face(z, 0 * z, 0 * z if exact else ROUNDING * np.abs(z))
        others: list[Local | None] = []
        for place, (atom, argument, role, _) in enumerate(form.others):
            if strengths[role] or getattr(atom, "is_bounded", False):
                u, noise = (
                    argument(z),
                    rounding_of(argument, z, least) if exact else ROUNDING * argument.absolute(np.abs(z) + least),
                )
                others.append(atom.times(strengths[role]).face(u, 0 * u if duals is None else duals[place], noise))
            else:
                others.append(None)
        return cls(form, entries, tuple(others))

    def _active(self) -> list[tuple[Map, Local]]:
        return [
            (term.map, local) for term, local in zip(self.form.others, self.others, strict=True) if local is not None
        ]

    @cached_property
    def _held(self) -> tuple[Array, Array, list[tuple[Matrix, Array, Array]]]:
        """The fixed variables and their values; and other fixed rows, with their values and which are ties."""
        fixed, values, pins = self.entries.across == np.inf, self.entries.point.copy(), []
        for argument, local in self._active():
            if not (held := local.across == np.inf).any():
                continue
            target = local.point - argument.offset
            if local.rotation is not None:
                turned, values_held = ((local.rotation @ each)[held] for each in (argument.compact, target))
                pins.append((turned, values_held, np.zeros(len(turned), bool)))
                continue
            pooled = held & (local.cluster >= 0) if local.cluster is not None else np.zeros(len(held), bool)
            single = held & ~pooled & (argument.counts == 1)
            if single.any():
                one: Any = argument.take(np.flatnonzero(single))
                index, gain = (
                    (one.index, one.gain) if isinstance(one, Selection) else (one.matrix.indices, one.matrix.data)
                )
                new = ~fixed[index]
                fixed[index], values[index[new]] = True, (target[single] / gain)[new] + 0.0
            if (rest := held & ~pooled & (argument.counts > 1)).any():
                pins.append((argument.matrix[rest], target[rest], argument.ties[rest] & (target[rest] == 0)))
            if pooled.any():
                assert local.cluster is not None
                rows = np.flatnonzero(pooled)
                rows = rows[np.argsort(local.cluster[rows], kind="stable")]
                linked = local.cluster[rows[1:]] == local.cluster[rows[:-1]]
                a, b = (
                    argument.take(each).times(np.sign(local.direction[each]))
                    for each in (rows[1:][linked], rows[:-1][linked])
                )
                gaps = a.plus(b.times(-1.0))
                pins.append((gaps.matrix, -gaps.offset, gaps.ties))
        return fixed, values, pins

    @cached_property
    def _classes(self) -> tuple[Array, Array, Array]:
        """Each variable's class of ties, and its sign in that class; and which classes move."""
        fixed, _, pins = self._held
        width = len(fixed)
        ties = [A[mask] for A, _, mask in pins if mask.any()]
        if not ties:
            return np.arange(width), np.ones(width), ~fixed
        A = stack_rows(ties)
        first, second, opposite = A.indices[::2], A.indices[1::2], (A.data[::2] == A.data[1::2]) * width
        # Each variable and its negative are two nodes, so that a cycle which flips a sign shows as a class at 0.
        links = (np.append(first, first + width), np.append(second + opposite, second + width - opposite))
        own, negated = connected_components(
            sp.coo_array((np.ones(len(links[0])), links), (2 * width,) * 2), directed=False
        )[1].reshape(2, -1)
        label, signs = np.minimum(own, negated), np.sign(negated - own) * 1.0
        return label, signs, sum_by(label, 1.0 * (fixed | (signs == 0)), label.max() + 1) == 0

    @cached_property
    def free(self) -> Array:
        """The variables that can move."""
        label, _, moving = self._classes
        return np.flatnonzero(moving[label])

    @cached_property
    def basis(self) -> Matrix | None:
        """The directions of the free variables that keep their ties, as columns. None stands for the identity."""
        label, signs, moving = self._classes
        count = np.count_nonzero(moving & (np.bincount(label, minlength=len(moving)) > 0))
        if count == len(self.free):
            return None
        column = np.unique(label[self.free], return_inverse=True)[1]
        return sp.csr_array((signs[self.free], column, np.arange(len(column) + 1)), (len(column), count))

    @cached_property
    def rows(self) -> Matrix | None:
        """What else must not change, as rows over all variables."""
        rest = [A[~mask] for A, _, mask in self._held[2] if not mask.all()]
        return stack_rows(rest) if rest else None

    @cached_property
    def bend(self) -> Bend:
        """The Hessian of the terms along the face, in all variables."""
        parts = []
        for argument, local in self._active():
            local = local._replace(across=np.where(local.across == np.inf, 0.0, local.across))
            if local.across.any() or (local.cluster is not None and local.along.any()):
                parts.append((rotated_rows(argument.compact, local), local))
        return Bend(np.where(self.entries.across == np.inf, 0.0, self.entries.across), tuple(parts))

    def snapped(self, z: Array, weights: Array) -> Array:
        """The point with its zeros, bounds and ties made exact. Tied variables take their weighted mean."""
        (fixed, values, _), (label, signs, moving) = self._held, self._classes
        if len(moving) == len(z) and (label == np.arange(len(z))).all():
            return np.where(fixed, values, z)
        weights = weights / max_by(label, weights, len(moving))[label]
        level = sum_by(label, weights * signs * z, len(moving)) / np.maximum(sum_by(label, weights, len(moving)), 1.0)
        level[label[fixed]] = (signs * values)[fixed]
        return np.where(fixed, values, signs * level[label] + 0.0)


def rotated_rows(A: Matrix, local: Local) -> Matrix:
    """The rows that an atom's Hessian speaks of."""
    return A if local.rotation is None else local.rotation @ A
