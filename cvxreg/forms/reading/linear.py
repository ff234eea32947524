"""The nodes that are linear in their arguments. Each function reads a batch of nodes with the same shape of tree."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from cvxreg.forms.maps import Selection
from cvxreg.forms.reading.value import MOST_ENTRIES, Unreadable, Value
from cvxreg.support.arrays import Array, Matrix

if TYPE_CHECKING:
    from cvxreg.forms.reading.walk import Reader

Nodes = list[Any]
FEW = 4
"""Up to this many summands are read one by one, and more are sorted into batches."""


def real_value(node: Any) -> Any:
    """A constant node's value."""
    if np.iscomplexobj(value := node.value):
        raise Unreadable("it holds complex numbers")
    return value


def constant_of(node: Any) -> Any:
    """A constant node's entries as a dense array, or as one number that stands for all."""
    if type(node).__name__ == "Promote":
        return float(np.sum(real_value(node.args[0])))
    value = real_value(node)
    return np.asarray(value.toarray() if sp.issparse(value) else value, float)


def constants(nodes: Nodes, place: int) -> Any:
    """One constant argument, with an entry for each of the nodes' entries, or as one number."""
    values, shape = [constant_of(node.args[place]) for node in nodes], nodes[0].shape
    if len(nodes) == 1 and np.size(values[0]) == 1:
        return float(np.sum(values[0]))
    stacked = np.array(values)
    stacked = stacked.reshape(len(nodes), *[1] * (len(shape) + 1 - stacked.ndim), *stacked.shape[1:])
    return np.broadcast_to(stacked, (len(nodes), *shape)).ravel()


def blocks_of(nodes: Nodes) -> Array:
    """For nodes that reduce their first argument along an axis: its entries that make up each of theirs, in rows."""
    node, shape = nodes[0], nodes[0].args[0].shape
    grid = np.arange(len(nodes) * node.args[0].size)
    if (axis := getattr(node, "axis", None)) is not None and shape:
        axes = [each % len(shape) + 1 for each in np.atleast_1d(axis)]
        grid = np.moveaxis(grid.reshape(len(nodes), *shape), axes, range(-len(axes), 0))
    return grid.reshape(len(nodes) * node.size, -1)


def summed(value: Value, nodes: Nodes) -> Value:
    """The sum along the nodes' axis."""
    if nodes[0].size == 1:
        size = nodes[0].args[0].size
        return value if size == 1 else value.summed(np.arange(len(nodes)).repeat(size), len(nodes))
    blocks = blocks_of(nodes)
    target = np.empty(blocks.size, np.intp)
    target[blocks] = np.arange(len(blocks))[:, None]
    return value if blocks.shape[1] == 1 else value.summed(target, len(blocks))


def total(reader: "Reader", nodes: Nodes) -> Value:
    """cp.sum."""
    return summed(reader.first(nodes), nodes)


def add(reader: "Reader", nodes: Nodes) -> Value:
    """A sum of any number of terms, as a Python loop builds it."""
    node = nodes[0]
    if len(nodes) > 1 or len(node.args) <= FEW or any(each.shape != node.shape for each in node.args):
        terms = [reader.operand(nodes, place) for place in range(len(node.args))]
    else:
        own = np.arange(node.size)
        terms = [reader.read(batch).summed(np.tile(own, len(batch)), node.size) for batch in reader.batches(node.args)]
    result = terms[0]
    for term in terms[1:]:
        result = result.plus(term)
    return result


def negative(reader: "Reader", nodes: Nodes) -> Value:
    """A minus sign."""
    return reader.first(nodes).times(-1.0)


def same(reader: "Reader", nodes: Nodes) -> Value:
    """A node that only tells CVXPY something."""
    return reader.first(nodes)


def multiply(reader: "Reader", nodes: Nodes) -> Value:
    """A product with a constant, entry by entry."""
    known = int(nodes[0].args[1].is_constant())
    return reader.operand(nodes, 1 - known).times(constants(nodes, known))


def divide(reader: "Reader", nodes: Nodes) -> Value:
    """A quotient by a constant."""
    return reader.operand(nodes, 0).times(1 / constants(nodes, 1))


def matmul(reader: "Reader", nodes: Nodes) -> Value:
    """A product with a constant matrix, on either side."""
    known, (left, right) = int(nodes[0].args[1].is_constant()), nodes[0].args
    if not 0 < left.ndim <= 2 or not 0 < right.ndim <= 2:
        raise Unreadable("it is a product of arrays that are not vectors or matrices")
    value = reader.read([node.args[1 - known] for node in nodes])
    if left.ndim == right.ndim == 1:
        factors = np.concatenate([np.broadcast_to(constant_of(node.args[known]), left.shape) for node in nodes])
        return value.times(factors).summed(np.arange(len(nodes)).repeat(left.size), len(nodes))
    matrices = []
    for node in nodes:
        matrix = real_value(node.args[known])
        matrix = sp.csr_array(matrix.reshape(1, -1) if matrix.ndim == 1 else matrix.T if known else matrix, dtype=float)
        copies = (left.shape[:-1] if known else right.shape[1:]) or (1,)
        pair = sp.eye_array(copies[0]), matrix
        matrices.append(matrix if copies == (1,) else sp.kron(*(pair if known else pair[::-1]), format="csr"))
    return value.mixed(_block_diagonal(matrices))


def _block_diagonal(matrices: list[Matrix]) -> Matrix:
    return matrices[0] if len(matrices) == 1 else sp.block_diag(matrices, format="csr")


def rearrange(reader: "Reader", nodes: Nodes) -> Value:
    """A node that only moves entries: CVXPY itself moves their positions, with 0 for an entry that it fills in."""
    distinct = list({id(each): each for node in nodes for each in node.args}.values())
    batches, start = reader.batches(distinct), 1
    grids: dict[int, Array] = {}
    for batch in batches:
        positions = np.arange(start, start + len(batch) * batch[0].size).reshape(len(batch), *batch[0].shape)
        grids.update(zip(map(id, batch), positions, strict=True))
        start += positions.size
    moved = [node.numeric([np.asarray(grids[id(each)]) for each in node.args]) for node in nodes]
    entries = np.array([each.toarray() for each in moved] if sp.issparse(moved[0]) else moved, np.intp).ravel() - 1
    values = [reader.read(batch) for batch in batches]
    if entries.min() < 0:
        values.append(Value(Selection.constant(np.zeros(1), reader.width)))
    return Value.join(values).take(entries)


def any_linear(reader: "Reader", nodes: Nodes) -> Value:
    """Any other linear node, such as a running sum or a convolution, from what it does to each entry."""
    varying = [place for place, each in enumerate(nodes[0].args) if not each.is_constant()]
    argument = nodes[0].args[varying[0]]
    if len(varying) > 1 or len(nodes) * argument.size * nodes[0].size > MOST_ENTRIES:
        raise Unreadable("its matrix is too large to write out")
    matrices = []
    for node in nodes:
        given = [None if place in varying else real_value(each) for place, each in enumerate(node.args)]
        units = (np.eye(1, argument.size, entry).reshape(argument.shape) for entry in range(argument.size))
        images = (node.numeric([unit if each is None else each for each in given]) for unit in units)
        matrices.append(sp.csr_array(np.array([np.ravel(m.toarray() if sp.issparse(m) else m) for m in images]).T))
    return reader.read([node.args[varying[0]] for node in nodes]).mixed(_block_diagonal(matrices))
