"""A face as constraints, which keep a refit on it."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxreg.forms.face import Face
from cvxreg.parts.constraints import Bounds, Constraint
from cvxreg.parts.penalties.norms import flatten
from cvxreg.selection.placement import Placement, free_directions, null_space
from cvxreg.support.arrays import Array, Matrix, Shape
from cvxreg.support.tolerances import ROUNDING, SAME


@dataclass(frozen=True, eq=False, repr=False)
class Held(Constraint):
    """A @ b = values, for b flattened row by row."""

    A: Matrix
    values: Array

    def expr(self, b: cp.Expression) -> list[cp.Constraint]:
        return [self.A @ flatten(b) == self.values]

    def latex(self, b: str) -> str:
        return f"A {b} = c"

    def __repr__(self) -> str:
        return f"Held({len(self.values)} rows)"


def holding(placement: Placement, face: Face, shape: Shape) -> list[Constraint]:
    """Constraints on the user's coefficients that keep the face's zeros, ties and other rows."""
    form, units = placement.form, placement.units
    theta = form.coefs(face.snapped(placement.z, np.ones(form.width)))
    free = np.isin(np.arange(form.size), form.places[face.free])
    rows = _own_rows(face) if form.is_anchored and form.width == form.size else _projected_rows(placement, face, free)
    limits = (np.where(free, end, theta / units).reshape(shape) for end in (-np.inf, np.inf))
    constraints: list[Constraint] = [] if free.all() else [Bounds(*limits)]
    if (rows := rows[abs(rows) @ (1.0 * free) > 0]).shape[0]:
        values = rows @ theta
        values *= np.abs(values) > ROUNDING * (abs(rows) @ (np.abs(theta) + placement.least))
        constraints.append(Held(sp.csr_array(rows @ sp.diags_array(units)), values))
    return constraints


def _own_rows(face: Face) -> Matrix:
    """Each tied variable's difference from the next in its class, and the face's other rows."""
    parts = [sp.csr_array((0, face.form.width)) if face.rows is None else sp.csr_array(face.rows)]
    if face.basis is not None:
        order = np.argsort(face.basis.indices, kind="stable")
        linked = np.diff(face.basis.indices[order]) == 0
        signed = sp.csr_array((face.basis.data, face.free, face.basis.indptr), (len(order), face.form.width))
        parts.append(signed[order[:-1][linked]] - signed[order[1:][linked]])
    return sp.vstack(parts, format="csr")


def _projected_rows(placement: Placement, face: Face, free: Array) -> Matrix:
    """What holds the free coefficients once the penalty's own variables may follow them."""
    basis, rows = free_directions(face)
    reach = (sp.diags_array(placement.units) @ placement.to_coef @ basis)[free]
    if face.basis is None and not rows.shape[0]:
        return sp.csr_array((0, len(free)))
    reach = reach @ null_space(rows, np.ones(rows.shape[1])) if rows.shape[0] else reach.toarray()
    return sp.csr_array(scipy.linalg.null_space(reach.T, SAME).T) @ sp.eye_array(len(free), format="csr")[free]
