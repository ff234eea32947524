"""Estimate from an expression tree how large its cone program will be, before CVXPY spends the memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.expressions.leaf import Leaf

from cvxreg.cones.tree import operands_first
from cvxreg.support.memory import require_memory

BYTES_PER_ENTRY = 300
"""Allowed for each nonzero of a cone program, to compile it or to solve it."""
ENTRIES_PER_NODE = 10
"""A node of the tree costs CVXPY roughly as much memory as this many nonzeros."""

_GATHERS = {"Sum", "Trace", "Hstack", "Vstack", "Concatenate", "diag_vec"}
"""Affine atoms whose entries hold, between them, each nonzero of their arguments once."""
_SIDES: dict[str, Callable[[Any], int]] = {
    "normNuc": sum,
    "sigma_max": sum,
    "log_det": sum,
    "lambda_max": max,
    "lambda_sum_largest": max,
    "MatrixFrac": sum,
    "tr_inv": max,
    "von_neumann_entr": max,
    "PSD": max,
}
"""The side of the semidefinite cone that an atom needs, from the shape of its first argument."""


@dataclass(frozen=True)
class _Node:
    nonzeros: float
    """In the affine expression that stands for the node in the cone program."""
    copies: float
    """The size of its tree, in which CVXPY visits a shared subexpression once for each use."""


def semidefinite_entries(rows: Any) -> Any:
    """An interior point method holds a dense block for a semidefinite cone. This is its cost, counted in nonzeros."""
    return rows * rows / 4


def require_compilable(roots: Sequence[Any], *, and_solvable: bool) -> None:
    """Raise `TooLarge` if these expressions and constraints cannot be compiled, or then solved, in the memory left."""
    nodes = operands_first(roots, set())
    columns = sum(_size(node) for node in nodes if isinstance(node, cp.Variable) or _is_epigraph(node))
    found: dict[int, _Node] = {}
    total, largest, culprit = 0.0, 0.0, None
    for node in nodes:
        inner = [found[id(each)] for each in node.args if id(each) in found]
        counts = [each.nonzeros for each in inner]
        nonzeros, added = _nonzeros(node, counts, columns)
        rows = _side(node) ** 2 / 2 if nonzeros or added else 0.0
        added += 2 * rows + and_solvable * semidefinite_entries(rows)
        found[id(node)] = _Node(nonzeros, min(1.0 + sum(each.copies for each in inner), 1e30))
        total += added
        if max(added, nonzeros) > 4 * largest:  # otherwise it only passes on what an operand made large
            largest, culprit = max(added, nonzeros), node
    total += sum(found[id(root)].nonzeros for root in roots)
    visits = ENTRIES_PER_NODE * sum(found[id(root)].copies for root in roots)
    if culprit is None or visits > total:
        what, cure = "A tree of this many subexpressions", "Use whole-array atoms in place of a Python loop."
    else:
        shapes = " and ".join(str(each.shape) for each in culprit.args[:2]) or culprit.shape
        name = type(culprit).__name__
        if name == "Promote":
            name, shapes = "a scalar that is spread over an array", culprit.shape
        what = f"The cone program for {name} of shape {shapes}"
        cure = "Apply it to fewer entries, or write it with variables of its own so that it stays sparse."
    require_memory(BYTES_PER_ENTRY * (total + visits), what, cure)


def _size(node: Any) -> int:
    return prod(node.shape)


def _side(node: Any) -> int:
    """The side of the semidefinite cone that a node needs, or 0."""
    if isinstance(node, cp.Variable):
        return node.shape[-1] if node.attributes["PSD"] or node.attributes["NSD"] else 0
    side = _SIDES.get(type(node).__name__)
    return side(node.args[0].shape or (1,)) if side else 0


def _is_epigraph(node: Any) -> bool:
    """Whether CVXPY puts a new variable in the node's place."""
    return isinstance(node, cp.cumsum) or (isinstance(node, cp.Expression) and not isinstance(node, AffAtom | Leaf))


def _stored(constant: cp.Expression) -> int:
    if not isinstance(constant, cp.Constant):
        return _size(constant)
    return constant.value.nnz if sp.issparse(constant.value) else int(np.count_nonzero(constant.value))


def _nonzeros(node: Any, counts: list[float], columns: int) -> tuple[float, float]:
    """The nonzeros of what stands for a node, and of the constraints that it adds, from those of its arguments."""
    if isinstance(node, cp.Variable):
        return _size(node), 0.0
    if not (given := sum(counts)):
        return 0.0, 0.0
    if not isinstance(node, cp.Expression):
        return 0.0, given
    name, size = type(node).__name__, _size(node)
    widths = [count / max(_size(each), 1) if count else 0.0 for count, each in zip(counts, node.args, strict=True)]
    if name == "dotsort":  # one row for each entry and each distinct weight
        return _size(node.args[0]), _size(node.args[0]) * len(np.unique(node.args[1].value)) * (2 + widths[0])
    if name == "QuadForm":
        return 1.0, given + _stored(node.args[1])
    if _is_epigraph(node):
        return size, given + size
    if name in _GATHERS:
        nonzeros = given
    elif name in ("MulExpression", "conv", "convolve"):  # each entry of the constant meets a line of the other factor
        depth = node.args[1].shape[0] if name == "MulExpression" and node.args[1].shape else 1
        nonzeros = _stored(node.args[bool(counts[0])]) * given / max(depth, 1)
    elif name == "kron":
        nonzeros = _stored(node.args[bool(counts[0])]) * given
    else:
        nonzeros = size * sum(widths)
    return min(nonzeros, size * columns), 0.0
