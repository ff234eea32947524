"""A form's differences and norms as the flat arrays that the kernels read."""

from typing import NamedTuple

import numpy as np

from cvxreg.forms.atoms import Norm, Table
from cvxreg.forms.form import Form, Term
from cvxreg.forms.maps import Selection
from cvxreg.support.arrays import Array, Matrix


class Graph(NamedTuple):
    """Functions of z[head] - z[tail], each with one knot at 0. The node after the last variable stays at 0."""

    head: Array
    tail: Array
    sides: Array
    """For each edge, the slopes below and above the knot, which are infinite at a limit, and then the curvatures."""
    role: Array
    first: Array
    """Where each node's entries begin in `edges`."""
    edges: Array


class Groups(NamedTuple):
    """Euclidean norms of gain * z[index], over the rows from one entry of `first` to the next."""

    first: Array
    variable: Array
    gain: Array
    weight: Array
    role: Array
    rising: Array
    """The groups in order of size."""
    nested: bool
    """Whether any two are disjoint or one holds the other. One sweep from 0, in that order, then gives their duals
    (Jenatton, Mairal, Obozinski and Bach, 2011)."""


class Layout(NamedTuple):
    """The duals are those of the edges followed by those of the groups' rows."""

    graph: Graph
    groups: Groups
    order: Array
    """For each row of `Form.others`, the place of its dual."""
    gain: Array
    """And what that dual is divided by."""

    @staticmethod
    def fits(form: Form) -> bool:
        """Whether every term acts on single variables, is a norm of some, or has its knot where two are equal."""
        return form.index is None and form.width == form.size and all(map(_fits, form.others))

    @classmethod
    def of(cls, form: Form) -> "Layout":
        """The layout of a form that fits."""
        none, count = np.zeros(0, np.intp), sum(t.map.size for t in form.others if isinstance(t.atom, Table))
        edges, norms = [(none, none, np.zeros((0, 4)), none)], [(np.zeros(1, np.intp), none, 1.0 * none, none, none)]
        order, gains, starts = [none], [1.0 * none], [0, count]
        for atom, argument, role, _ in form.others:
            if is_norm := isinstance(argument, Selection) and isinstance(atom, Norm):
                norms.append((atom.sizes, argument.index, argument.gain, atom.weights, np.full(len(atom.sizes), role)))
                gains.append(np.ones(argument.size))
            else:
                head, tail, gain = _ends(argument.matrix, argument.counts)
                edges.append((head, tail, _sides(atom, gain), np.full(len(head), role)))
                gains.append(gain)
            order.append(np.arange(starts[is_norm], starts[is_norm] + argument.size))
            starts[is_norm] += argument.size
        head, tail, sides, roles = map(np.concatenate, zip(*edges, strict=True))
        sizes, *rest = map(np.concatenate, zip(*norms, strict=True))
        nodes = np.concatenate([head, tail])
        first = np.bincount(nodes + 1, minlength=form.width + 2).cumsum()
        graph = Graph(head, tail, sides, roles, first, nodes.argsort(kind="stable") % max(count, 1))
        ends, rising = sizes.cumsum(), sizes[1:].argsort(kind="stable")
        nested = not count and _is_nested(ends, rest[0], rising, form.width)
        groups = Groups(ends, rest[0], rest[1], rest[2].astype(float), rest[3], rising, nested)
        return cls(graph, groups, np.concatenate(order), np.concatenate(gains))


def _is_nested(first: Array, variable: Array, rising: Array, width: int) -> bool:
    """From the largest group down, each must lie within one that came before, or within none."""
    owner = np.full(width, -1)
    for group in rising[::-1].tolist():
        own = variable[first[group] : first[group + 1]]
        if (owner[own] != owner[own[0]]).any():
            return False
        owner[own] = group
    return True


def _fits(term: Term) -> bool:
    atom, argument = term.atom, term.map
    if argument.offset.any():
        return False
    if isinstance(atom, Norm):
        return not atom.positive and isinstance(argument, Selection) and bool(argument.gain.all())
    if not isinstance(atom, Table) or not atom.is_conic or not (argument.ties | (argument.counts < 2)).all():
        return False
    A = argument.matrix
    first = A.indptr[:-1][argument.ties]
    return bool((A.data[first] == -A.data[first + 1]).all())


def _ends(A: Matrix, counts: Array) -> tuple[Array, Array, Array]:
    """Each row as gain * (z[head] - z[tail]), with a positive gain."""
    ground, first = A.shape[1], A.indptr[:-1]
    nodes, data = np.concatenate([A.indices, [ground, ground]]), np.concatenate([A.data, [1.0]])
    one, other = np.where(counts > 0, nodes[first], ground), np.where(counts > 1, nodes[first + 1], ground)
    rising = data[first] > 0
    return np.where(rising, one, other), np.where(rising, other, one), np.abs(data[first])


def _sides(table: Table, gain: Array) -> Array:
    rows, sides = np.arange(len(table.edges)), np.empty((len(gain), 4))
    for side, count in enumerate([(table.edges < 0).sum(1), (table.edges <= 0).sum(1)]):
        piece = np.minimum(count - 1, table.pieces - 1)
        sides[:, side] = np.where(table.edges[:, -side] == 0, np.inf if side else -np.inf, table.slopes[rows, piece])
        sides[:, side] *= gain
        sides[:, 2 + side] = table.curvatures[rows, piece] * gain * gain
    return sides
