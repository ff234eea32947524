"""The nodes that act on blocks of entries: norms, sorted sums and quadratic forms."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.forms.atoms import Exclusive, Norm, Nuclear, Ordered, Table
from cvxreg.forms.atoms.ordered import ABSOLUTE, POSITIVE, SIGNED
from cvxreg.forms.atoms.smooth import logistic
from cvxreg.forms.atoms.softmax import LogSumExp
from cvxreg.forms.maps import Map, stack
from cvxreg.forms.reading import entrywise
from cvxreg.forms.reading.linear import FEW, Nodes, blocks_of, constant_of, constants, real_value, summed
from cvxreg.forms.reading.value import Piece, Unreadable, Value
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.tolerances import DEPENDENT, ROUNDING

if TYPE_CHECKING:
    from cvxreg.forms.reading.walk import Reader

MOST_DENSE_ROOT = 3000
POSITIVE_SQUARE = Table.of([0.0], (0, 0, 0), (0, 0, 2))


def _sizes_of(value: Value) -> tuple[Map, int]:
    """A map, and whether the entries are its rows, their positive parts or their absolute values."""
    if not value.pieces:
        return value.affine, SIGNED
    argument, table, smooth = entrywise.Curve.of(value)
    if not smooth and table.pieces == 2 and not table.is_bounded:
        knots = np.where(np.isfinite(table.knots[:, 0]), table.knots[:, 0], 0.0)
        table, argument = table.at(1, knots), argument.with_offset(argument.offset - knots)
        down, up = -table.slopes[:, 0], table.slopes[:, 1]
        level = np.where(down + up == 0, table.terms[0, :, 0], 0.0)  # of the entries that are constant
        vanishes = (np.abs(table.terms[0] - level[:, None]).max(1) <= ROUNDING * np.abs(knots) * (down + up)).all()
        rises = vanishes and not table.curvatures.any() and min(down.min(), up.min(), level.min()) >= 0
        if rises and ((even := (down == up).all()) or not (down * up).any()):
            rows = argument.times(up if even else up - down)
            return rows.with_offset(rows.offset + level), ABSOLUTE if even else POSITIVE
    raise Unreadable("its entries are not affine, nor the absolute values or positive parts of such")


def _block_value(make: Any, argument: Map, blocks: Array, *more: Any) -> Value:
    atom = make(np.full(len(blocks), blocks.shape[1]), np.ones(len(blocks)), *more)
    return Value.of(len(blocks), Piece(atom, argument.take(blocks.ravel())))


def norm1(reader: "Reader", nodes: Nodes) -> Value:
    """cp.norm1."""
    return summed(entrywise.absolute(reader, nodes), nodes)


def pnorm(reader: "Reader", nodes: Nodes) -> Value:
    """cp.norm2."""
    if nodes[0].p != 2:
        raise Unreadable(f"no atom stands for the {nodes[0].p}-norm")
    if (blocks := blocks_of(nodes)).shape[1] == 1:
        return entrywise.absolute(reader, nodes)
    argument, of = _sizes_of(reader.whole(nodes))
    return _block_value(Norm, argument, blocks, of == POSITIVE)


def _ordered(value: Value, blocks: Array, sequence: Array, least: int = SIGNED) -> Value:
    argument, of = _sizes_of(value)
    return _block_value(Ordered, argument, blocks, np.broadcast_to(sequence, blocks.shape).ravel(), of or least)


def largest(sign: float, least: int, reader: "Reader", nodes: Nodes) -> Value:
    """cp.max, cp.min, cp.norm_inf and cp.sum_largest."""
    blocks, value = blocks_of(nodes), reader.whole(nodes).times(sign)
    counts = np.repeat([float(getattr(node, "k", 1.0)) for node in nodes], nodes[0].size)
    sequence = (counts[:, None] - np.arange(blocks.shape[1])).clip(0.0, 1.0)
    return _ordered(value, blocks, sequence, least).times(sign)


def dotsort(reader: "Reader", nodes: Nodes) -> Value:
    """cp.dotsort, whose weights are padded with zeros."""
    blocks = blocks_of(nodes)
    weights = np.array([np.broadcast_to(constant_of(node.args[1]), node.args[1].shape).ravel() for node in nodes])
    padded = np.pad(weights, ((0, 0), (0, blocks.shape[1] - weights.shape[1])))
    return _ordered(reader.whole(nodes), blocks, -np.sort(-padded))


def extreme(sign: float, reader: "Reader", nodes: Nodes) -> Value:
    """cp.maximum and cp.minimum: of one argument a table, and of several a block for each entry."""
    node = nodes[0]
    if len(nodes) == node.size == 1 and len(node.args) > FEW and len(reader.batches(node.args)) == 1:
        with suppress(Unreadable):  # a Python loop over the coefficients
            value, count = reader.read(node.args).times(sign), len(node.args)
            if len(np.unique(_sizes_of(value)[0].matrix.indices)) >= count:
                return (
                    _ordered(value, np.arange(count)[None], np.eye(1, count))
                    ._replace(partial=value.partial)
                    .times(sign)
                )
    values = [reader.whole(nodes, place) for place in range(len(nodes[0].args))]
    values = values if sign > 0 else [value.times(sign) for value in values]
    try:
        result = entrywise.greatest(values)
    except Unreadable:
        try:
            maps, kinds = zip(*map(_sizes_of, values), strict=True)
        except Unreadable:
            kinds = ()
        if len(set(kinds)) != 1:
            maps, kinds = tuple(line for value in values for line in entrywise.lines_of(value)), (SIGNED,)
        blocks = np.arange(len(maps) * values[0].size).reshape(len(maps), -1).T
        result = _block_value(Ordered, stack(maps), blocks, np.tile(np.eye(1, len(maps))[0], len(blocks)), kinds[0])
    return result if sign > 0 else result.times(sign)


def nuclear(reader: "Reader", nodes: Nodes) -> Value:
    """cp.normNuc."""
    shape, (argument, of) = nodes[0].args[0].shape, _sizes_of(reader.whole(nodes))
    if of != SIGNED:
        raise Unreadable("its entries are not affine")
    if len(shape) < 2 or min(shape) == 1:
        return _block_value(Norm, argument, blocks_of(nodes))
    return _block_value(Nuclear, argument, blocks_of(nodes), shape[1])


def log_sum_exp(reader: "Reader", nodes: Nodes) -> Value:
    """cp.log_sum_exp, which only a loss may hold, unless it is a logistic function."""
    value, blocks = reader.whole(nodes), blocks_of(nodes)
    if blocks.shape[1] == 2 and not value.pieces:
        base, other = sorted((value.take(each) for each in blocks.T), key=lambda each: each.has_slopes)
        if not base.has_slopes:
            return entrywise.bent(logistic, other.shifted(-base.affine.offset)).plus(base)
    if value.pieces or not reader.by_row:
        raise Unreadable("it has no prox")
    return _block_value(LogSumExp, value.affine, blocks)


def _squared(value: Value, nodes: Nodes) -> Value:
    """Each entry's square, which may be that of a norm."""
    if value.pieces and not value.has_slopes and not value.affine.offset.any():
        (atom, argument, _), *more = value.pieces
        owners = value.pieces[0].owners(value.size)
        counts = np.bincount(owners)
        if isinstance(atom, Norm) and not more and counts.max() == 1:
            table = (POSITIVE_SQUARE if atom.positive else entrywise.SQUARE).times(atom.each_row(atom.weights**2))
            unit, factors = argument.normalized()
            return Value.of(value.size, Piece(table.at(factors, 0.0), unit, atom.each_row(owners)))
        if counts.max() > 1 and all(np.array_equal(piece.owners(value.size), owners) for piece in more):
            argument, of = _sizes_of(Value.of(len(owners), *(piece._replace(owner=None) for piece in value.pieces)))
            if of == ABSOLUTE:
                used = np.flatnonzero(counts)
                exclusive = Exclusive(counts[used], np.ones(len(used)))
                return Value.of(value.size, Piece(exclusive, argument.take(np.argsort(owners, kind="stable")), used))
    return entrywise.raised(value, 2.0, nodes)


def power(reader: "Reader", nodes: Nodes) -> Value:
    """cp.power, cp.square, cp.sqrt and cp.inv_pos."""
    p, value = float(nodes[0].p_used), reader.whole(nodes)
    return _squared(value, nodes) if p == 2 else entrywise.raised(value, p, nodes)


def sum_squares(reader: "Reader", nodes: Nodes) -> Value:
    """cp.quad_over_lin with a constant divisor."""
    if not nodes[0].args[1].is_constant() or np.min(divisors := constants(nodes, 1)) <= 0:
        raise Unreadable("its divisor is not a positive constant")
    return summed(_squared(reader.whole(nodes), nodes), nodes).times(1 / divisors)


def quad_form(reader: "Reader", nodes: Nodes) -> Value:
    """cp.quad_form, as the sum of squares of a root of its matrix."""
    if not nodes[0].args[1].is_constant():
        raise Unreadable("its matrix is not constant")
    parts = []
    for node in nodes:
        matrix, sign = node.args[1], 1.0 if node.is_convex() else -1.0
        while type(matrix).__name__.endswith("_wrap"):
            matrix = matrix.args[0]
        root = _root(sign * sp.csr_array(real_value(matrix) if matrix.ndim else [[real_value(matrix)]], dtype=float))
        squares = entrywise.tabled(entrywise.SQUARE, reader.read([node.args[0]]).mixed(root))
        parts.append(squares.summed(np.zeros(squares.size, np.intp), 1).times(sign))
    return Value.join(parts)


def _root(Q: Matrix) -> Matrix:
    """R with R'R = Q, in which a null direction of Q has no row."""
    unit = np.sqrt(np.abs(Q.diagonal()))
    if Q.count_nonzero() == np.count_nonzero(unit):
        return sp.diags_array(unit, format="csr")
    inverse = sp.diags_array(1 / np.where(unit > 0, unit, 1.0))
    scaled = inverse @ Q @ inverse
    if len(unit) <= MOST_DENSE_ROOT:
        factor, order, rank, _ = lapack.dpstrf(scaled.toarray(), tol=DEPENDENT)
        return sp.csr_array(np.triu(factor)[:rank, np.argsort(order)] * unit)
    lower, pivots, order = qdldl.Solver(sp.csc_array(scaled + ROUNDING * sp.eye_array(len(unit)))).factors()
    kept = pivots > 4 * ROUNDING * len(unit)
    upper = sp.csr_array(lower.T + sp.eye_array(len(unit)))[kept][:, np.argsort(order)]
    return sp.csr_array(sp.diags_array(np.sqrt(pivots[kept])) @ upper @ sp.diags_array(unit))
