"""From a value to terms in which spelling no longer shows."""

from typing import Any

import numpy as np

from cvxreg.forms.atoms import Blocks, Smooth, Table, piecewise
from cvxreg.forms.form import Term
from cvxreg.forms.maps import Map, Selection, simplest, stack
from cvxreg.forms.reading.value import Piece, Value
from cvxreg.support.arrays import Array, ranges


def normal_terms(value: Value) -> tuple[list[Term], float]:
    """The sum of a value's entries: one table on single variables, one on other rows, and a term per other kind."""
    constant, width = float(value.affine.offset.sum()), value.affine.width
    single: list[tuple[Table, Map]] = []
    general: list[tuple[Table, Map]] = []
    kinds: dict[Any, list[Piece]] = {}
    if value.has_slopes:
        slopes = value.affine.adjoint(np.ones(value.size))
        single.append((Table.line(0.0, slopes[slopes != 0]), Selection.of(np.flatnonzero(slopes), width)))
    for piece in (part for each in value.pieces for part in _weighted(each)):
        atom, argument = piece.atom, piece.map
        if not isinstance(atom, Table):
            kinds.setdefault(atom.kind if isinstance(atom, Blocks) else len(kinds), []).append(piece)
        elif isinstance(argument, Selection) and argument.is_plain:
            single.append((atom, argument))
        elif argument.counts.min() > 1:
            general.append((atom, argument))
        else:
            none, one, more = (np.flatnonzero(np.minimum(argument.counts, 2) == count) for count in range(3))
            constant += float(atom.take(none).values(argument.offset[none]).sum())
            single.append((atom.take(one), _simplest(argument.take(one))))
            general.append((atom.take(more), argument.take(more)))
    terms = [term for tables in (single, general) if (term := _one_table([t for t in tables if t[1].size])) is not None]
    for pieces in kinds.values():
        atom = pieces[0].atom if len(pieces) == 1 else type(pieces[0].atom).join([piece.atom for piece in pieces])
        term = Term(atom, _simplest(stack([piece.map for piece in pieces])))
        if not term.map.counts.all():
            term, _, idle = term.on(np.arange(width), None)
            term, constant = term._replace(map=_simplest(term.map)), constant + idle
        if term.map.size:
            terms.append(_merged(_unit_gains(term)) if isinstance(atom, Blocks) else term)
    return terms, constant


def _simplest(argument: Map) -> Map:
    return argument if isinstance(argument, Selection) else simplest(argument.matrix, argument.offset)


def _weighted(piece: Piece) -> list[Piece]:
    """Without the blocks of weight 0, of which only the domain counts."""
    atom = piece.atom
    if isinstance(atom, Table) or (weights := atom.weight if isinstance(atom, Smooth) else atom.weights).all():
        return [piece]
    used = np.broadcast_to(weights != 0, piece.map.size if isinstance(atom, Smooth) else len(weights))
    return [piece.take(np.flatnonzero(used), None)] * bool(used.any()) + piece.limits_without(np.flatnonzero(used))


def _one_table(parts: list[tuple[Table, Map]]) -> Term | None:
    """The sum, with rows that are equal merged, and those that are 0 dropped."""
    if not parts:
        return None
    tables, maps = zip(*parts, strict=True)
    if all(_is_same(each, maps[0]) for each in maps):
        table, argument = piecewise.add(tables), maps[0]
    else:
        table, argument = Table.join(tables, [each.size for each in maps]), stack(maps)
    if not isinstance(argument, Selection) or not argument.is_identity:
        key = argument.index if isinstance(argument, Selection) else _first_equal(argument)
        if (key[1:] <= key[:-1]).any():
            table, rows = piecewise.merged(table, argument.offset, key)
            argument = argument.take(rows)
    if not table.is_bounded and not (used := table.terms.any((0, 2))).all():
        if not used.any():
            return None
        table, argument = table.take(np.flatnonzero(used)), argument.take(np.flatnonzero(used))
    return Term(table, argument)


def _is_same(one: Map, other: Map) -> bool:
    """Cheaply known to be the same, where any selection is plain."""
    if one is other or not isinstance(one, Selection) or not isinstance(other, Selection):
        return one is other
    return one.index is other.index and np.array_equal(one.offset, other.offset)


def _generic(count: int) -> Array:
    """Numbers between 1 and 2, of which different combinations are all but certain to differ."""
    return 1 + np.sin(np.arange(1.0, count + 1)) * 43758.5453 % 1


def _firsts(hashes: Array) -> Array:
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    return first[which]


def _first_equal(argument: Map) -> Array:
    """For each row of the matrix, the first that equals it."""
    own, first = np.arange(argument.size), _firsts(argument.linear(_generic(argument.width)))
    if (first == own).all():
        return own
    return np.where((argument.matrix != argument.matrix[first]).sum(1) == 0, first, own)


def _unit_gains(term: Term) -> Term:
    """With each block's largest gain moved into its weight, and without signs that do not matter."""
    atom, rows = term.atom, term.map
    if not isinstance(rows, Selection) or rows.is_plain:
        return term
    sizes = atom.largest(np.abs(rows.gain))
    by = np.copysign(sizes, rows.gain) if atom.ignores_signs else sizes
    unit = Selection(rows.index, rows.gain / by, rows.offset / by + 0.0, rows.width)
    return Term(atom.times(sizes[atom.starts] ** atom.degree), unit)


def _merged(term: Term) -> Term:
    """With one block for all those that have the same rows in the same order."""
    atom, rows = term.atom, term.map
    if not isinstance(rows, Selection) or np.bincount(rows.index[atom.starts]).max() == 1:
        return term
    own, first = np.arange(len(atom.sizes)), _firsts(atom.total(_generic(rows.width)[rows.index] * rows.gain))
    first = np.where(atom.sizes[first] == atom.sizes, first, own)
    twin = rows.take(ranges(atom.starts[first], atom.sizes))
    differs = (twin.index != rows.index) | (twin.gain != rows.gain) | (twin.offset != rows.offset)
    kept, target = np.unique(np.where(np.logical_or.reduceat(differs, atom.starts), own, first), return_inverse=True)
    return term if len(kept) == len(own) else Term(atom.merged(kept, target), rows.take(atom.rows(kept)))
