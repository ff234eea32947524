"""The nodes that act entry by entry, where each entry is a function of one affine argument."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxreg.forms.atoms import Smooth, Table, piecewise, smooth
from cvxreg.forms.atoms.table import compact
from cvxreg.forms.maps import Map, Selection
from cvxreg.forms.reading.linear import Nodes, constant_of, constants
from cvxreg.forms.reading.value import Piece, Unreadable, Value
from cvxreg.support.tolerances import SAME

if TYPE_CHECKING:
    from cvxreg.forms.reading.walk import Reader

ABS = Table.of([0.0], (0, -1, 0), (0, 1, 0))
POSITIVE_PART = Table.of([0.0], (0, 0, 0), (0, 1, 0))
SQUARE = Table.of([], (0, 0, 2))
MIXED = "its entries are not each a function of one affine argument"
_ONE, _ZERO = np.ones(1), np.zeros(1)


class Curve(NamedTuple):
    """A table plus some smooth functions, all of one map."""

    map: Map
    table: Table
    smooth: tuple[Smooth, ...] = ()

    @classmethod
    def of(cls, value: Value, argument: Map | None = None) -> "Curve":
        """A value in this form, on the given map if there is one."""
        tables: list[Any] = []
        curves: list[Any] = []
        for piece in value.pieces:
            if not isinstance(piece.atom, Table | Smooth):
                raise Unreadable(MIXED)
            if piece.owner is not None:
                if len(piece.owner) != value.size or np.bincount(piece.owner).max() > 1:
                    raise Unreadable(MIXED)
                piece = piece.take(np.argsort(piece.owner), None)
            argument = argument or piece.map
            _require_parallel(argument, piece.map, None)
            atom = piece.atom if piece.map is argument else piece.atom.at(1, piece.map.offset - argument.offset)
            (tables if isinstance(atom, Table) else curves).append(atom)
        affine, slopes = value.affine, _ZERO
        if value.has_slopes:
            unit, slopes = _unit(affine)
            argument = argument or unit
            _require_parallel(argument, unit, slopes == 0)
            # The constant is found as a difference of offsets, so that it is exactly 0 where they agree.
            constant = np.where(slopes != 0, slopes * (unit.offset - argument.offset), affine.offset)
            tables.append(Table.line(constant, slopes))
        elif affine.offset.any() or not tables:
            tables.append(Table.line(affine.offset, 0.0))
        return cls(argument or affine, piecewise.add(tables), tuple(curves))

    @property
    def is_line(self) -> bool:
        """Whether it is affine."""
        return not self.smooth and piecewise.is_line(self.table)


def _unit(affine: Map) -> tuple[Map, Any]:
    """Rows that begin with 1 and their factors, which are 0 for the rows that are constant."""
    unit, factors = affine.normalized()
    if (used := affine.counts > 0).all():
        return unit, factors
    if isinstance(unit, Selection):
        return Selection(unit.index, np.ones(unit.size), unit.offset * used, unit.width), factors * used
    return unit.with_offset(unit.offset * used), factors * used


def _require_parallel(one: Map, other: Map, idle: Any) -> None:
    """Raise unless the two have the same matrix, apart from the `idle` rows."""
    if one is other:
        return
    if isinstance(one, Selection) and isinstance(other, Selection):
        differ = (one.gain != other.gain) | ((one.index != other.index) & (one.gain != 0))
    else:
        differ = (abs(one.matrix - other.matrix) > SAME * abs(one.matrix)).sum(1) > 0
    if (differ if idle is None else differ & ~idle).any():
        raise Unreadable(MIXED)


def tabled(outer: Table, value: Value) -> Value:
    """A table of one row, applied to each entry."""
    if not value.pieces and value.affine.counts.all():
        unit, factors = value.affine.normalized()
        return Value.of(value.size, Piece(outer.at(factors, 0.0), unit))
    curve = Curve.of(value)
    if curve.is_line and curve.table.slopes.all():
        table: Table | None = outer.at(curve.table.slopes[:, 0], curve.table.terms[0, :, 0])
    else:
        table = None if curve.smooth else piecewise.compose(outer, curve.table)
    if table is None:
        raise Unreadable("it is not piecewise linear-quadratic")
    return Value.of(value.size, Piece(table, curve.map))


def bent(outer: Callable[..., Any], value: Value, *, safe: bool = True, cut: bool = False) -> Value:
    """A smooth function of each entry. Unless that is `safe`, an entry may leave its domain, which ends at 0.

    With `cut` the function's slope is finite there, so that a table has to keep the entry inside.
    """
    if not value.pieces and safe and value.affine.counts.all():
        unit, factors = value.affine.normalized()
        return Value.of(value.size, Piece(Smooth(outer, _ONE, compact(factors), _ZERO), unit))
    curve, table = Curve.of(value), None
    gain, shift = curve.table.slopes[:, 0] + 0.0, curve.table.terms[0, :, 0]
    if curve.is_line and (safe or ((gain != 0) | (shift > 0)).all()):
        atom = Smooth(outer, _ONE, gain, shift, confined=not safe and not cut)
        table = Table.interval(0.0, np.inf).at(gain, shift) if cut and not safe else None
    elif not safe or curve.table.is_bounded:
        raise Unreadable("its domain is not an interval that is known")
    else:
        inner: Any = curve.smooth if curve.table.is_zero else (curve.table, *curve.smooth)
        atom = Smooth(outer, _ONE, _ONE, _ZERO, inner)
        if curve.table.jumps.any():
            knots = np.broadcast_to(curve.table.knots, (value.size, curve.table.pieces - 1))
            with np.errstate(all="ignore"):
                rates = np.transpose([outer(smooth.total_jet(inner, np.nan_to_num(each))[0])[1] for each in knots.T])
                jumps = np.where(curve.table.jumps != 0, rates * curve.table.jumps, 0.0)
            if not np.isfinite(jumps).all():
                raise Unreadable("its slope is infinite at a knot")
            if jumps.any():
                table = piecewise.kinks(knots, jumps)
                atom = replace(atom, kinks=table)
    return Value.of(value.size, *(Piece(each, curve.map) for each in (atom, table) if each is not None))


def absolute(reader: "Reader", nodes: Nodes) -> Value:
    """cp.abs."""
    value, arguments = reader.whole(nodes), [node.args[0] for node in nodes]
    if value.pieces and all(each.is_nonneg() for each in arguments):
        return value
    return value.times(-1.0) if value.pieces and all(each.is_nonpos() for each in arguments) else tabled(ABS, value)


def huber(reader: "Reader", nodes: Nodes) -> Value:
    """cp.huber, which is twice the textbook's."""
    M = float(constant_of(nodes[0].M))
    return tabled(Table.of([-M, M], (-M * M, -2 * M, 0), (0, 0, 2), (-M * M, 2 * M, 0)), reader.whole(nodes))


def greatest(values: list[Value]) -> Value:
    """The greatest of several functions of one argument; or of two affine ones, as the second plus a positive part."""
    values = sorted(values, key=lambda value: (not value.pieces, not value.has_slopes))
    if len(values) == 2 and not values[0].pieces and not values[1].has_slopes and not values[1].affine.offset.any():
        return tabled(POSITIVE_PART, values[0])
    first = Curve.of(values[0])
    try:
        curves = [first, *(Curve.of(value, first.map) for value in values[1:])]
    except Unreadable:
        if len(values) > 2 or values[0].pieces:
            raise
        lead = values[0].plus(values[1].times(-1.0))
        return tabled(POSITIVE_PART, lead).plus(values[1])
    if any(curve.smooth for curve in curves):
        raise Unreadable("it is the greatest of functions that are not piecewise linear-quadratic")
    return Value.of(values[0].size, Piece(reduce(piecewise.maximum, (curve.table for curve in curves)), first.map))


def lines_of(value: Value) -> list[Map]:
    """Affine maps of which a convex value is the greatest, if it is a piecewise-linear table plus any affine part."""
    if not value.pieces:
        return [value.affine]
    argument, table, curves = Curve.of(Value.of(value.size, *value.pieces))
    if curves or table.is_bounded or table.curvatures.any():
        raise Unreadable("it is not piecewise linear")
    lines = (Value(argument.times(slope)).shifted(constant) for constant, slope in table.terms[:2].transpose(2, 0, 1))
    return [line.affine.plus(value.affine) for line in lines]


def smooth_node(outer: Callable[..., Any], reader: "Reader", nodes: Nodes) -> Value:
    """cp.exp and cp.logistic, which have no domain."""
    return bent(outer, reader.whole(nodes))


def _is_safe(nodes: Nodes) -> bool:
    return all(node.args[0].is_nonneg() for node in nodes)


def positive_node(outer: Callable[..., Any], shift: float, reader: "Reader", nodes: Nodes) -> Value:
    """cp.log, cp.log1p and cp.entr."""
    return bent(outer, reader.whole(nodes).shifted(shift), safe=_is_safe(nodes))


def raised(value: Value, p: float, nodes: Nodes) -> Value:
    """A power. CVXPY confines the argument to x >= 0, unless p is a power of 2."""
    if p == 1:
        return value
    if p == 2:
        try:
            return tabled(SQUARE, value)
        except Unreadable:
            return bent(partial(smooth.power, p), value)
    safe = (p > 1 and np.log2(p).is_integer()) or _is_safe(nodes)
    numerator = getattr(nodes[0].p_used, "numerator", p)
    if (
        p > 1
        and not safe
        and (np.log2(numerator).is_integer() if type(nodes[0]).__name__ == "PowerApprox" else p % 2 == 0)
    ):
        raise Unreadable(
            "CVXPY's cones for this power do not keep to its documented domain; wrap the argument in cp.abs"
        )
    return bent(partial(smooth.power, p), value, safe=safe, cut=p > 1)


def divergence(balanced: bool, reader: "Reader", nodes: Nodes) -> Value:
    """cp.rel_entr(x, y), and if `balanced` cp.kl_div, where x or y is constant."""
    x, y = nodes[0].args
    if not x.is_constant() and not y.is_constant():
        raise Unreadable(MIXED)
    known = int(y.is_constant())
    value, fixed = reader.whole(nodes, 1 - known), constants(nodes, known)
    if np.min(fixed) < 0 or (known and np.min(fixed) == 0):
        raise Unreadable("its constant is not positive")
    if known:
        result = bent(smooth.entropy, value, safe=False).times(-1.0).plus(value.times(-np.log(fixed) - balanced))
        return result.shifted(fixed * balanced)
    result = bent(smooth.log, value, safe=False).times(-fixed).plus(value.times(float(balanced)))
    return result.shifted(fixed * (np.log(np.where(fixed > 0, fixed, 1.0)) - balanced))
