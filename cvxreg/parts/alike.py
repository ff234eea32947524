"""A small stand-in for an expression that a Python loop has built, so that like terms are checked only once."""

from math import isfinite
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression

from cvxreg.cones.tree import HUBER

MANY = 20
"""A node with more arguments is taken for the work of a loop."""

_LINEAR = (index, special_index, AddExpression, NegExpression, DivExpression, Sum, cp.multiply, cp.reshape)
_SETTINGS: dict[type, str | None] = {
    **dict.fromkeys((*_LINEAR, cp.abs, cp.maximum, cp.minimum, cp.norm1, cp.norm_inf, cp.max, cp.quad_over_lin)),
    type(cp.square(1.0)): "p",
    type(cp.norm2([1.0, 1.0])): "p",
    HUBER: "M",
}
"""Atoms whose sign and curvature follow from their arguments' and from at most one number, with that number's name."""


def stand_in(nodes: list[Any], given: list[Any]) -> Any:
    """For the nodes of one expression, operands first: an expression to which CVXPY's rules give the same verdicts.

    Nodes are alike if they differ only in indices, and in the sizes of finite numbers that meet a variable. The first
    stands for the others. Its value means nothing. None if no loop is to be seen.
    """
    if not any(len(node.args) > MANY for node in nodes):
        return None
    first: dict[Any, Any] = {}
    chosen: dict[int, Any] = {}
    varying = {id(each) for each in given if not each.is_constant()}
    for node in nodes:
        kind, args = type(node), [chosen.get(id(each), each) for each in node.args]
        numbers = tuple(map(id, args))
        varies = kind is cp.Variable or not varying.isdisjoint(numbers)
        key = _key(node, numbers) if varies or kind is cp.Constant else id(node)
        if key not in first:
            first[key] = _with(node, args) if varies else node
            varying.update([id(first[key])] * varies)
        chosen[id(node)] = first[key]
    return chosen[id(nodes[-1])]


def _key(node: Any, arguments: tuple[int, ...]) -> Any:
    """What like nodes share."""
    kind = type(node)
    if kind is cp.Constant:
        plain = not node.shape and node.value.dtype == float and isfinite(value := float(node.value))
        return (value > 0, value < 0) if plain else id(node)
    if kind not in _SETTINGS:
        return id(node)
    setting: Any = (name := _SETTINGS[kind]) and getattr(node, name)
    if hasattr(setting, "args"):
        if type(setting) is not cp.Constant or setting.shape:
            return id(node)
        setting = float(setting.value)
    return kind, node.shape, setting, arguments


def _with(node: Any, args: list[Any]) -> Any:
    """The node on these stand-ins, where that spares work. Its own constants stay, since an atom may look at them."""
    if type(node) is AddExpression and len(args) > MANY:
        return AddExpression(list({id(each): each for each in args}.values()))
    args = [old if type(old) is cp.Constant else new for new, old in zip(args, node.args, strict=True)]
    changed = any(new is not old for new, old in zip(args, node.args, strict=True))
    return node.copy(args) if changed and (type(node) in _SETTINGS or len(args) > MANY) else node
