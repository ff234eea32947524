"""Constraints, as limits on the rows of a map."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from cvxreg.forms.atoms import Ordered, Table, piecewise
from cvxreg.forms.atoms.ordered import ABSOLUTE, POSITIVE, SIGNED
from cvxreg.forms.form import Source, Term
from cvxreg.forms.maps import stack
from cvxreg.forms.reading.entrywise import ABS, POSITIVE_PART, Curve, lines_of, tabled
from cvxreg.forms.reading.value import Unreadable, Value
from cvxreg.support.arrays import Array

LIMITS = {Inequality: (-np.inf, 0.0), NonNeg: (0.0, np.inf), Equality: (0.0, 0.0), Zero: (0.0, 0.0)}
_SIZES = {POSITIVE: POSITIVE_PART, ABSOLUTE: ABS}
NOT_LIMITS = "it is not a limit on each entry"


def constraint_term(constraint: Any, value: Value) -> Term:
    """A constraint of a kind in `LIMITS`, whose side has been read as this value."""
    (lower, upper), shape = LIMITS[type(constraint)], constraint.expr.shape
    sign = -1.0 if upper == np.inf else 1.0  # CVXPY gives the dual of x >= 0 as positive
    if not value.pieces:
        return Term(Table.interval(lower, upper), value.affine, source=Source(0, shape, None, sign, sign))
    if lower == upper:
        raise Unreadable(NOT_LIMITS)
    value, owner = _without_largest(value.times(sign))
    try:
        curve = Curve.of(value)
    except Unreadable:
        rows = stack(lines_of(value))  # as in |b| <= t for a variable t
        source = Source(0, shape, np.tile(owner, rows.size // value.size), 1.0, 1.0)
        return Term(Table.interval(-np.inf, 0.0), rows, source=source)
    if curve.smooth or curve.table.is_bounded or (found := piecewise.sublevel(curve.table)) is None:
        raise Unreadable(NOT_LIMITS)
    interval, down, up = found
    return Term(interval, curve.map, source=Source(0, shape, owner, 1 / down, 1 / up))


def _without_largest(value: Value) -> tuple[Value, Array]:
    """A limit on the largest of some entries is one on each. Returns those, and the entry that each stands for."""
    (atom, rows, _), owners = value.pieces[0], value.pieces[0].owners(value.size)
    if len(value.pieces) > 1 or not isinstance(atom, Ordered):
        return value, np.arange(value.size)
    if np.delete(atom.sequence, atom.starts).any() or not np.array_equal(np.sort(owners), np.arange(value.size)):
        raise Unreadable(NOT_LIMITS)
    each, owner = Value(rows) if atom.of == SIGNED else tabled(_SIZES[atom.of], Value(rows)), atom.each_row(owners)
    return each.times(atom.each_row(atom.weights * atom.sequence[atom.starts])).plus(
        Value(value.affine.take(owner))
    ), owner


def attribute_limits(variable: cp.Variable) -> Table | None:
    """What a variable's sign and bounds confine each of its entries to, if anything."""
    edges = np.tile([-np.inf, np.inf], (variable.size, 1))
    for name, setting in variable.attributes.items():
        if setting is None or setting is False:
            continue
        limits = {"nonneg": (0, np.inf), "pos": (0, np.inf), "nonpos": (-np.inf, 0), "neg": (-np.inf, 0)}.get(name)
        if name == "bounds" and all(isinstance(side, np.ndarray) for side in variable.bounds):
            limits = variable.bounds
        if limits is None:
            raise Unreadable(f"its attribute {name} is not read")
        lower, upper = (np.broadcast_to(side, variable.shape).ravel() for side in limits)
        edges[:, 0], edges[:, 1] = np.maximum(edges[:, 0], lower), np.minimum(edges[:, 1], upper)
    return Table(edges, np.zeros((3, variable.size, 1))) if np.isfinite(edges).any() else None
