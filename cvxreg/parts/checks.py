"""Call a part's `expr`, and refuse a result that does not declare a convex problem in finite numbers.

Each function takes the part, the method to call and its arguments. The CVXPY expressions among the arguments are
cvxreg's own: they are not examined, and theirs are the only variables that the part need not make for itself.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero
from cvxpy.lin_ops.lin_utils import ID_COUNTER

from cvxreg.cones.compile import Declared
from cvxreg.cones.tree import operands_first
from cvxreg.errors import InfeasibleError, InputError
from cvxreg.parts.alike import stand_in
from cvxreg.parts.base import Part, call_user
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

SHALLOW = 100
"""CVXPY's own recursion fits on Python's stack in any tree of this many nodes."""
NOT_CONVEX = ("integer", "boolean")
NOT_REAL = ("complex", "imag", "hermitian")


def checked_penalty(part: Part, expr: Callable[..., Any], *arguments: Any) -> Declared:
    """A convex scalar, and the constraints on the variables that the part made."""
    call = _Call(part, expr, arguments, "b")
    result = call.result
    expression, constraints = result if isinstance(result, tuple) and len(result) == 2 else (result, [])
    if not isinstance(expression, cp.Expression):
        raise InputError(
            f"{part!r} returned {type(expression).__name__}, not a CVXPY expression. "
            "Write it with CVXPY's functions in place of NumPy's."
        )
    if expression.shape and expression.size != 1:
        raise InputError(f"{part!r} is not scalar: its shape is {expression.shape}. Wrap it in cp.sum.")
    expression = call.convex(expression)
    return cp.sum(expression) if expression.shape else expression, call.constraints(constraints)


def checked_loss(part: Part, expr: Callable[..., Any], prediction: cp.Expression, y: Any) -> Declared:
    """A convex expression with one entry per row or a scalar, and the constraints on the variables that it made."""
    call = _Call(part, expr, (prediction, y), "prediction")
    result = call.result
    rows, constraints = result if isinstance(result, tuple) and len(result) == 2 else (result, [])
    if not isinstance(rows, cp.Expression) or (rows.shape != (len(y),) and rows.size != 1):
        found = f"shape {rows.shape}" if isinstance(rows, cp.Expression) else type(rows).__name__
        raise InputError(f"{part!r} must return a CVXPY expression with one entry per row, or a scalar, not {found}.")
    rows = call.convex(rows)
    return rows if rows.shape in ((), (len(y),)) else cp.sum(rows), call.constraints(constraints)


def checked_constraints(part: Part, expr: Callable[..., Any], *arguments: Any) -> list[cp.Constraint]:
    """One convex constraint for each that was declared, of the same shape. An infinite limit becomes 0 <= 1."""
    call = _Call(part, expr, arguments, "b")
    return call.constraints(call.result)


class _Call:
    """One call of a part's `expr`, and the checks of what it returned."""

    def __init__(self, part: Part, expr: Callable[..., Any], arguments: Sequence[Any], name: str) -> None:
        self.part, self.name = part, name
        self.given = [each for each in arguments if isinstance(each, cp.Expression)]
        first = ID_COUNTER.count
        self.result = call_user(part, expr, *arguments)
        self.fresh = range(first, ID_COUNTER.count)
        if part.seen is not None and part.seen.predicted is not None and "prediction" in part.seen.used:
            self.given.append(part.seen.prediction)

    def convex(self, expression: cp.Expression) -> cp.Expression:
        """The expression, which must be real, convex and finite but for open limits."""
        if self.part.is_built_in:
            return expression
        nodes = self._own_nodes([expression])
        if len(nodes) > SHALLOW and self._passes(stand_in(nodes, self.given)):
            return expression
        if self._examine([expression], nodes) is not None:
            expression = _without_open_hinges(expression)
            self._require_finite(self._examine([expression]))
        if expression.is_complex():
            raise InputError(f"{self.part!r} is complex. Wrap it in cp.abs or cp.real.")
        if not expression.is_convex():
            raise InputError(f"{self.part!r} is not convex by CVXPY's rules (DCP): {self._blame(expression, 1)}")
        return expression

    def constraints(self, declared: Any) -> list[cp.Constraint]:
        """A constraint or several, as a list of finite and convex ones."""
        listed = list(declared) if isinstance(declared, list | tuple | Iterator) else [declared]
        for each in listed:
            if not isinstance(each, cp.Constraint):
                raise InputError(f"{self.part!r} returned {brief(each)} where a CVXPY constraint belongs.")
        if listed and self._examine(listed) is not None:
            listed = [self._without_open_limits(_without_open_hinges(each), place) for place, each in enumerate(listed)]
            self._require_finite(self._examine(listed))
        for place, each in enumerate(listed):
            if not each.is_dcp():
                wanted = {Inequality: (1, -1), NonNeg: (-1,)}.get(type(each), (0,) * len(each.args))
                side = next(pair for pair in zip(each.args, wanted, strict=True) if not _curved(*pair))
                raise InputError(
                    f"Constraint {place} of {self.part!r} is not convex by CVXPY's rules (DCP): {self._blame(*side)}"
                )
        return listed

    def _own_nodes(self, roots: list[Any]) -> list[Any]:
        seen: set[int] = set()
        operands_first(self.given, seen)
        return operands_first(roots, seen)

    def _passes(self, small: cp.Expression | None) -> bool:
        """Whether a stand-in has no fault. A fault is then named in the expression itself, as its author wrote it."""
        if small is None or _depth([small]) > SHALLOW // 2:
            return False
        with suppress(InputError):
            return self._examine([small]) is None and not small.is_complex() and small.is_convex()
        return False

    def _examine(self, roots: list[Any], nodes: list[Any] | None = None) -> cp.Expression | None:
        """Raise at any node that means nothing. Return a constant that holds an infinity, if there is one."""
        infinite, nodes = None, nodes or self._own_nodes(roots)
        deep = len(nodes) > SHALLOW and _depth(roots) > SHALLOW // 2
        for node in nodes:
            kind = type(node)
            if kind is cp.Variable:
                self._require_own_and_real(node)
            elif kind is cp.FiniteSet:
                raise InputError(
                    f"{self.part!r} holds a FiniteSet, which is not convex. Fit one model for each of its values."
                )
            elif isinstance(node, cp.Expression):
                if deep:  # CVXPY caches these, so asked from the leaves up they never recurse
                    node.is_nonneg(), node.is_nonpos(), node.is_convex(), node.is_concave()
                if kind is DivExpression and node.args[1].is_constant() and not np.all(_dense(node.args[1].value)):
                    raise InputError(f"{self.part!r} divides by zero in {self._text(node)}.")
                if not isinstance(node, AffAtom) and node.is_constant() and not self._is_finite(node):
                    infinite = node
        return infinite

    def _require_own_and_real(self, variable: cp.Variable) -> None:
        for attribute in NOT_CONVEX + NOT_REAL:
            if variable.attributes[attribute] is not False:
                why = "it is not convex. Use a continuous one" if attribute in NOT_CONVEX else "use two real ones"
                raise InputError(f"{self.part!r} has a variable with {attribute}=True, so {why}.")
        if variable.id not in self.fresh:
            raise InputError(
                f"{self.part!r} uses the variable {variable.name()}, which was made outside its function. Make it "
                "inside. Terms and constraints that share a variable belong in one CustomPenalty, whose function "
                "returns (expression, constraints)."
            )

    def _is_finite(self, constant: cp.Expression) -> bool:
        with np.errstate(all="ignore"):
            value = constant.value
        if value is None:
            raise InputError(f"{self.part!r} uses the Parameter {constant.name()}, which has no value. Set its .value.")
        value = value.data if sp.issparse(value) else value
        if np.isfinite(value).all():
            return True
        if np.isnan(value).any():
            dense = constant.shape and constant.shape == value.shape
            place = f" at index {np.argwhere(np.isnan(value))[0].tolist()}" if dense else ""
            raise InputError(f"{self.part!r} holds NaN{place} in {self._text(constant)}. Replace it with a number.")
        return False

    def _require_finite(self, infinite: cp.Expression | None) -> None:
        if infinite is not None:
            raise InputError(
                f"{self.part!r} holds an infinity in {self._text(infinite)}. Only a limit may be infinite, as in "
                "b <= upper or cp.pos(b - upper). Leave those entries out, or hold a coefficient at 0 with Bounds."
            )

    def _without_open_limits(self, constraint: cp.Constraint, place: int) -> cp.Constraint:
        if not isinstance(constraint, Inequality | NonNeg | Equality | Zero):
            return constraint
        varying, constant = split_constant(-constraint.expr if isinstance(constraint, NonNeg) else constraint.expr)
        limit = -constant
        if not np.isinf(limit).any():
            return constraint
        if isinstance(constraint, Equality | Zero) or (limit == -np.inf).any():
            raise InfeasibleError(f"Constraint {place} of {self.part!r} has an infinite limit that no value can meet.")
        closed = limit != np.inf
        return cp.multiply(closed.astype(float), varying) <= np.where(closed, limit, 1.0)

    def _blame(self, node: cp.Expression, wanted: int) -> str:
        """Name the smallest subexpression that keeps `node` from being convex (1), concave (-1) or affine (0)."""
        while True:
            inner = [each for each in node.args if not each.is_dcp()]
            if not inner and isinstance(node, AffAtom) and node.is_atom_affine():
                inner = [each for i, each in enumerate(node.args) if not _curved(each, wanted) and node.is_incr(i)]
            if not inner:
                break
            node = inner[0]
        if node.is_dcp():
            found, needed = "convex" if node.is_convex() else "concave", ("affine", "convex", "concave")[wanted]
            return f"{self._text(node)} is {found}, where only what is {needed} may stand."
        return f"they give no curvature to {self._text(node)}. Rewrite it with convex atoms."

    def _text(self, node: cp.Expression) -> str:
        if len(operands_first([node], set())) > SHALLOW:
            return f"{type(node).__name__}(...)"
        text = node.name()
        for each in self.given[:1]:
            text = text.replace(each.name(), self.name)
        text = " ".join(text.replace(", None, False)", ")").split())  # the default axis and keepdims
        return text if len(text) <= 160 else f"{text[:100]} ... {text[-50:]}"


def _depth(nodes: list[Any]) -> int:
    depth = 0
    while nodes := list({id(each): each for node in nodes for each in node.args}.values()):
        if (depth := depth + 1) > SHALLOW:
            break
    return depth


def _curved(expression: cp.Expression, wanted: int) -> bool:
    return (wanted < 0 or expression.is_convex()) and (wanted > 0 or expression.is_concave())


def _dense(value: Any) -> Any:
    return value.toarray() if sp.issparse(value) else value


def split_constant(expression: cp.Expression) -> tuple[cp.Expression, Array]:
    """A sum's terms that vary, and the value of the others."""
    varying, constant = cp.Constant(np.zeros(expression.shape)), np.zeros(expression.shape)
    pending = [(expression, 1)]
    while pending:
        node, sign = pending.pop()
        if isinstance(node, AddExpression | NegExpression):
            pending += [(each, -sign if isinstance(node, NegExpression) else sign) for each in node.args]
        elif node.is_constant():
            with np.errstate(all="ignore"):
                constant = constant + sign * _dense(node.value)
        else:
            varying = varying + node if sign > 0 else varying - node
    return varying, constant


def _without_open_hinges(root: Any) -> Any:
    """A copy in which an entry of -inf in a maximum, or inf in a minimum, repeats a finite argument instead."""
    changed: dict[int, Any] = {}
    for node in operands_first([root], set()):
        args = [changed.get(id(each), each) for each in node.args]
        if isinstance(node, cp.maximum | cp.minimum):
            idle, parts = -np.inf if isinstance(node, cp.maximum) else np.inf, [split_constant(each) for each in args]
            finite = [each for each, (_, constant) in zip(args, parts, strict=True) if np.isfinite(constant).all()]
            for place, (varying, constant) in enumerate(parts):
                if finite and (is_open := constant == idle).any():
                    kept = cp.multiply(1.0 - is_open, varying) + np.where(is_open, 0.0, constant)
                    args[place] = kept + cp.multiply(1.0 * is_open, finite[0])
        if any(new is not old for new, old in zip(args, node.args, strict=True)):
            changed[id(node)] = node.copy(args)
    return changed.get(id(root), root)
