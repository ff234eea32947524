"""Walk a CVXPY expression without recursion, since a Python loop can build a very deep one."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cvxpy as cp
from cvxpy.atoms.elementwise.power import Power

_DONE = object()

HUBER = type(cp.huber(0.0))
"""Its name differs between versions of CVXPY."""


def operands_first(roots: Sequence[Any], seen: set[int]) -> list[Any]:
    """Each node under the roots once, after all its operands. Those whose `id` is in `seen` are skipped."""
    order, pending = [], list(roots)[::-1]
    while pending:
        node = pending.pop()
        if node is _DONE:
            order.append(pending.pop())
        elif id(node) not in seen:
            seen.add(id(node))
            if operands := node.args if _has_only_args(node.__class__) else _operands(node):
                pending += (node, _DONE, *operands[::-1])
            else:
                order.append(node)
    return order


def is_named(variable: cp.Variable) -> bool:
    """Whether its author gave it a name."""
    return variable.name() != f"var{variable.id}"


@cache
def _has_only_args(kind: Any) -> bool:
    return not issubclass(kind, HUBER | Power | cp.Problem)


def _operands(node: Any) -> list[Any]:
    """A node's arguments, with the expressions that CVXPY keeps beside them."""
    kind = type(node)
    if issubclass(kind, HUBER):
        return [*node.args, node.M]
    if issubclass(kind, Power):
        return [*node.args, node.p]
    return [node.objective, *node.constraints]
