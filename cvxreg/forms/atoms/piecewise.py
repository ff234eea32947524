"""Sums, maxima and compositions of tables."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from cvxreg.forms.atoms.table import Table
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SAME

T = TypeVar("T")


def _remembered(operation: Callable[..., T]) -> Callable[..., T]:
    """Keep the results for tables of one row. They recur in every fit, and NumPy's overhead is all that they cost."""

    @lru_cache(256)
    def on_bytes(*keys: tuple[bytes, bytes]) -> T:
        arrays = ((np.frombuffer(edges).copy(), np.frombuffer(terms).copy()) for edges, terms in keys)
        return operation(*(Table(edges[None], terms.reshape(3, 1, -1)) for edges, terms in arrays))

    @wraps(operation)
    def on_tables(*tables: Table) -> T:
        if any(len(table.edges) > 1 for table in tables):
            return operation(*tables)
        return on_bytes(*((table.edges.tobytes(), table.terms.tobytes()) for table in tables))

    return on_tables


def aligned(tables: Sequence[Table], cuts: Array | None = None) -> tuple[Array, list[Array]]:
    """Edges that hold all the knots and any `cuts`, within the common domain; and each table's terms there."""
    knots = [table.knots for table in tables] + ([] if cuts is None else [cuts])
    edges = np.empty((max(map(len, knots)), 2 + sum(each.shape[1] for each in knots)))
    edges[:, 0], edges[:, -1], start = -np.inf, np.inf, 1
    for each in knots:
        edges[:, start : start + each.shape[1]], start = each, start + each.shape[1]
    edges.sort(1)
    for table in tables:
        if table.is_bounded:
            edges[:, 0], edges[:, -1] = (
                np.maximum(edges[:, 0], table.edges[:, 0]),
                np.minimum(edges[:, -1], table.edges[:, -1]),
            )
            edges[:, 1:-1] = np.minimum(np.maximum(edges[:, 1:-1], edges[:, :1]), edges[:, -1:])
    wide: Any = (edges[:, 1:] > edges[:, :-1]).any(0)
    if not wide.all():
        wide[0] |= not wide.any()
        edges = edges[:, np.append(wide, True)]
    inside = _inside(edges)
    return np.ascontiguousarray(edges), [_terms_at(table, inside) for table in tables]


def _inside(edges: Array) -> Array:
    """A point within each piece. An empty piece takes that of a neighbour, so that it is one of the row's pieces."""
    low, high = edges[:, :-1], edges[:, 1:]
    with np.errstate(invalid="ignore"):
        inside = np.where(high == np.inf, low + np.abs(low) + 1, (low + high) / 2)
        inside = np.where(low == -np.inf, np.where(high == np.inf, 0.0, high - np.abs(high) - 1), inside)
    if (empty := low >= high).any():
        count = inside.shape[1]
        source = np.maximum(np.maximum.accumulate(np.where(empty, -1, np.arange(count)), 1), empty.argmin(1)[:, None])
        inside = np.take_along_axis(inside, source, 1)
    return inside


def _terms_at(table: Table, points: Array) -> Array:
    piece = (table.knots[:, None] < points[..., None]).sum(2)
    return table.terms[:, np.arange(len(table.edges))[:, None], piece]


def _tidy(edges: Array, terms: Array) -> Table:
    """Without the knots at which nothing changes, and as one row if all are equal."""
    changes = (terms[..., 1:] != terms[..., :-1]).any((0, 1))
    if not changes.all():
        edges, terms = edges[:, np.concatenate([[True], changes, [True]])], terms[..., np.append(True, changes)]
    if len(edges) > 1 and (terms == terms[:, :1]).all() and (edges == edges[0]).all():
        edges, terms = edges[:1], terms[:, :1]
    return Table(np.ascontiguousarray(edges), np.ascontiguousarray(terms))


def add(tables: Sequence[Table]) -> Table:
    """The sum."""
    return tables[0] if len(tables) == 1 else _sum(*tables)


@_remembered
def _sum(*tables: Table) -> Table:
    if all(np.array_equal(table.edges, tables[0].edges) for table in tables[1:]):
        return _tidy(tables[0].edges, sum((table.terms for table in tables[1:]), tables[0].terms))
    edges, terms = aligned(tables)
    return _tidy(edges, sum(terms[1:], terms[0]))


def is_line(table: Table) -> bool:
    """Whether every row is a straight line without ends."""
    return table.pieces == 1 and not table.is_bounded and not table.curvatures.any()


def merged(table: Table, offset: Array, key: Array) -> tuple[Table, Array]:
    """The sum over rows with the same key, which differ only in their offsets; and the rows that stand for it."""
    rows = np.argsort(key, kind="stable")
    table = table.take(rows)
    while (repeated := np.append(False, key[rows[1:]] == key[rows[:-1]])).any():
        place = np.arange(len(rows))
        odd = (place - np.maximum.accumulate(place * ~repeated)) % 2 == 1
        kept = np.flatnonzero(~odd)
        partner = kept + np.append(odd[1:], False)[kept]
        second = table.take(partner).times(1.0 * (partner > kept)).at(1, offset[rows[partner]] - offset[rows[kept]])
        table, rows = add([table.take(kept), second]), rows[kept]
    return _tidy(table.edges, table.terms), rows


def _roots(edges: Array, terms: Array) -> Array:
    """Where each piece crosses 0, or its upper edge where it does not. Touching 0 is not crossing it."""
    c, b, a = terms[0], terms[1], terms[2] / 2
    with np.errstate(all="ignore"):
        square = b * b - 4 * a * c
        q = -(b + np.copysign(np.sqrt(np.where(square > SAME * b * b, square, np.nan)), b)) / 2
        roots = np.array([c / q, q / a] if a.any() else [-c / b]) + 0.0
        low, high = edges[:, :-1], edges[:, 1:]
        margin = SAME * np.abs(roots)
        return np.hstack(list(np.where((roots - margin > low) & (roots + margin < high), roots, high)))


def _at(terms: Array, u: Array) -> Array:
    return terms[0] + u * (terms[1] + u * terms[2] / 2)


@_remembered
def maximum(one: Table, other: Table) -> Table:
    """The greater of two."""
    if is_line(one) and is_line(other) and (rise := one.slopes - other.slopes).all():
        edges = np.empty((len(rise), 3))
        edges[:, 0], edges[:, 1:2], edges[:, 2] = -np.inf, (other.terms[0] - one.terms[0]) / rise + 0.0, np.inf
        sides = np.where(rise > 0, other.terms, one.terms), np.where(rise > 0, one.terms, other.terms)
        return Table(edges, np.concatenate(sides, 2))
    edges, (a, b) = aligned([one, other])
    edges, (a, b) = aligned([one, other], _roots(edges, a - b))
    inside = _inside(edges)
    # A difference that only touches 0 there has the sign of its curvature.
    lead = _at(a - b, inside)
    return _tidy(edges, np.where(np.where(lead == 0, a[2] - b[2], lead) >= 0, a, b))


@_remembered
def compose(outer: Table, inner: Table) -> Table | None:
    """outer(inner(u)) for an outer table of one row without ends, unless that has a degree above 2."""
    levels = np.array([1.0, 0.0, 0.0])[:, None, None]
    cuts = [_roots(inner.edges, inner.terms - knot * levels) for knot in outer.knots[0]]
    edges, (terms,) = aligned([inner], np.hstack(cuts) if cuts else None)
    (c, b, a), (constant, slope, curvature) = terms, _terms_at(outer, _at(terms, _inside(edges)))
    if (a * curvature).any():
        return None
    rate = slope + curvature * c
    return _tidy(edges, np.array([constant + c * (slope + curvature * c / 2), b * rate, a * rate + curvature * b * b]))


def sublevel(table: Table) -> tuple[Table, Array, Array] | None:
    """The interval on which each convex row is at most 0, and the slopes just beyond its ends.

    None if a row is never negative and has no kink where it is 0, so that its constraint has no multiplier.
    """
    (c, b, a), edges = table.terms, table.edges
    with np.errstate(all="ignore"):
        q = -(b + np.copysign(np.sqrt(b * b - 2 * a * c), b)) / 2
        near = np.where(q == 0, 0.0, c / q)
        roots = np.sort([near, np.where(a == 0, np.copysign(np.inf, q), 2 * q / a)], 0) + 0.0
    flat = (a == 0) & (b == 0)
    low = np.maximum(np.where(flat, np.where(c <= 0, -np.inf, np.nan), roots[0]), edges[:, :-1])
    high = np.minimum(np.where(flat, np.inf, roots[1]), edges[:, 1:])
    met = (low <= high) & (low < np.inf) & (high > -np.inf)
    if not met.any(1).all():
        return None
    ends = np.array([np.where(met, low, np.inf).min(1), np.where(met, high, -np.inf).max(1)])
    outward, finite = np.array([[-np.inf], [np.inf]]) + np.zeros(ends.shape), np.isfinite(ends)
    at = np.where(finite, ends, 0.0)
    slopes = np.where(finite, table.nearest(at, outward, np.ones(2), 0 * at), outward)
    if not slopes.all():
        return None
    return Table(np.ascontiguousarray(ends.T), np.zeros((3, len(edges), 1))), slopes[0], slopes[1]


def kinks(knots: Array, jumps: Array) -> Table:
    """The sum of jump * max(u - knot, 0) over each row's sorted knots."""
    terms = np.zeros((3, len(knots), knots.shape[1] + 1))
    terms[0, :, 1:], terms[1, :, 1:] = -(jumps * np.where(jumps != 0, knots, 0.0)).cumsum(1), jumps.cumsum(1)
    return _tidy(np.pad(knots, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)), terms)
