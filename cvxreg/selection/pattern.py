"""Where a fit sits on the kinks of its penalty: its zeros, its fused neighbours and the directions left free."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxreg.errors import InputError
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.penalties.structure import Structure
from cvxreg.results.fit import Context
from cvxreg.support.arrays import Array, Matrix, by_row
from cvxreg.support.memory import require_memory

ON_KINK = 1e-9
"""A linear form is 0 when it is this small beside the terms that cancel in it."""


def units_of(context: Context, shape: tuple[int, ...]) -> Array:
    """What multiplies each flattened coefficient before a penalty sees it."""
    deviation = np.ones(shape[0]) if context.deviation is None else context.deviation
    return np.broadcast_to(by_row(np.where(deviation > 0, deviation, 1.0), np.empty(shape)), shape).ravel()


def structure_of(penalty: Penalty, context: Context, shape: tuple[int, ...], refusal: str) -> Structure:
    """The penalty's algebraic form, or an `InputError` with the text `refusal`, in which {} stands for the penalty."""
    form = penalty.bind(context.columns).structure(shape)
    if form is None or len(form.latent):
        raise InputError(refusal.format(repr(penalty)))
    return form


def reaches(rows: Matrix, x: Array, limit: Any = 0.0) -> Array:
    """Which entries of `rows @ x` equal the limit."""
    return np.abs(rows @ x - limit) <= ON_KINK * (abs(rows) @ np.abs(x))


class Sizes(NamedTuple):
    """The size of each absolute value and norm in a `Structure`. Those at their kink are exactly 0."""

    entries: Array
    groups: Array
    rows: Array

    @classmethod
    def of(cls, form: Structure, theta: Array) -> "Sizes":
        """The sizes at these flattened coefficients, without the penalty's weights."""
        groups = form.groups.norms(theta) if len(form.groups) else np.zeros(0)
        rows = np.zeros(0) if form.rows is None else np.abs(form.rows @ theta) * ~reaches(form.rows, theta)
        return cls(np.abs(theta), groups, rows)

    def held(self, form: Structure) -> tuple[Array, Matrix]:
        """The entries that the penalty holds at 0, and the rows of its linear map that it holds at 0."""
        zero = (self.entries == 0) & (form.l1 > 0)
        zero[form.groups.members[form.groups.spread((self.groups == 0) & (form.groups.weights > 0))]] = True
        return zero, sp.csr_array((0, form.size)) if form.rows is None else sp.csr_array(form.rows)[self.rows == 0]


def merge_ties(zero: Array, rows: Matrix) -> tuple[Matrix, Matrix]:
    """A sparse basis of the x that are 0 on `zero` and obey the rows that say x_i = 0 or x_i = x_j; and the other rows.

    Entries that such rows link form one connected component, and so one basis vector.
    """
    size, rows = len(zero), sp.csr_array(rows, copy=True)
    rows.eliminate_zeros()
    counts, first = np.diff(rows.indptr), rows.indptr[:-1]
    pairs = (counts == 2) & (rows.sum(1) == 0)
    zero = zero.copy()
    zero[rows.indices[first[counts == 1]]] = True
    links = (rows.indices[first[pairs]], rows.indices[first[pairs] + 1])
    labels = connected_components(sp.coo_array((np.ones(pairs.sum()), links), shape=(size, size)), directed=False)[1]
    free = np.flatnonzero(~np.isin(labels, labels[zero]))
    kept, place = np.unique(labels[free], return_inverse=True)
    basis = sp.csr_array((np.ones(len(free)), (free, place)), shape=(size, len(kept)))
    rest = sp.csr_array(rows[(counts > 1) & ~pairs] @ basis)
    rest.eliminate_zeros()
    return basis, rest[np.diff(rest.indptr) > 0]


def null_space(rows: Matrix, scale: Array) -> Array:
    """A basis of the x with `rows @ x` = 0, orthonormal once each entry is multiplied by its `scale`."""
    require_memory(40.0 * max(rows.shape) ** 2, "Finding the directions that the fit leaves free")
    dense = rows.toarray() / scale
    return scipy.linalg.null_space(dense / np.linalg.norm(dense, axis=1, keepdims=True)) / scale[:, None]


def nullity(rows: Matrix) -> int:
    """The dimension of the null space. Rows that each start in a different column are independent."""
    rows = rows.sorted_indices()
    if len(np.unique(rows.indices[rows.indptr[:-1]])) == rows.shape[0]:
        return int(rows.shape[1] - rows.shape[0])
    return null_space(rows, np.ones(rows.shape[1])).shape[1]
