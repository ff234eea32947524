"""`read`: from an expression and its constraints to a `Form`."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones.tree import is_named, operands_first
from cvxreg.forms.form import Form, Named, Term
from cvxreg.forms.reading.limits import LIMITS, attribute_limits, constraint_term
from cvxreg.forms.reading.normal import normal_terms
from cvxreg.forms.reading.value import Piece, Unreadable, Value
from cvxreg.forms.reading.walk import Reader
from cvxreg.support.arrays import Array

AGREEMENT = 1e-9
"""How well a form's value must match its expression's, relative to the sizes of its terms."""
MISMATCH = "the whole expression: its form does not match its value"
LONGEST_TEXT = 120


def read(b: cp.Variable, expression: cp.Expression, constraints: Sequence[Any] = (), *, compare: bool = True) -> Form:
    """The form of a convex scalar under some constraints. Its variables are b and then any others, row by row.

    With `compare`, it is checked against CVXPY's value at a generic point, and counts as unread if they differ.
    """
    nodes = operands_first([expression, *constraints], set())
    variables = [b, *(node for node in nodes if type(node) is cp.Variable and node is not b)]
    reader = Reader(variables)
    terms, constant = normal_terms(reader.read([expression]))
    whole = tuple(Piece(term.atom, term.map) for term in terms)
    sides = []
    for each in [*constraints, *variables[1:]]:
        try:
            if isinstance(each, cp.Variable):
                if (limits := attribute_limits(each)) is not None:
                    terms.append(Term(limits, reader.read([each]).affine))
            elif type(each) not in LIMITS:
                raise Unreadable("no atom stands for its cone")
            elif not (value := reader.read([each.expr])).partial:
                terms.append(constraint_term(each, value))
                sides.append((each.expr, value))
        except Unreadable as reason:
            reader.unread.append((each, str(reason)))
    unread = tuple(f"{describe(node, b, 'b')}: {reason}" for node, reason in reader.unread)
    if compare and not unread and not _agrees(variables, expression, whole, constant, sides):
        terms, unread = [], (MISMATCH,)
    names = tuple(Named(v.name(), v.shape, reader.starts[id(v)] - b.size) for v in variables[1:] if is_named(v))
    return Form(b.size, reader.width, tuple(terms), np.array([constant]), unread, names=names)


def describe(node: Any, variable: cp.Variable, name: str) -> str:
    """A subexpression in one short line."""
    if len(operands_first([node], set())) > LONGEST_TEXT:
        return f"{type(node).__name__}(...)"
    text = " ".join(str(node).replace(variable.name(), name).replace(", None, False)", ")").split())
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 30]} ... {text[-25:]}"


@np.errstate(all="ignore")
def _agrees(
    variables: list[cp.Variable],
    expression: cp.Expression,
    pieces: tuple[Piece, ...],
    constant: float,
    sides: list[tuple[cp.Expression, Value]],
) -> bool:
    """Beyond an atom's domain CVXPY's values mean nothing, so the point is the first of a few that lies within."""
    point = np.sin(np.arange(1.0, sum(each.size for each in variables) + 1) ** 2)
    for z in (point, np.abs(point), np.abs(point) / 100, np.abs(point) * 10 + 10):
        found = [piece.values(z) for piece in pieces]
        if np.isfinite(size := sum(np.abs(each).sum() for each in found) + abs(constant)):
            start = 0
            for variable in variables:
                variable.save_value(z[start : start + variable.size].reshape(variable.shape))
                start += variable.size
            error = abs(sum(each.sum() for each in found) + constant - np.sum(expression.value))
            return error <= AGREEMENT * size and all(_entries_agree(*side, z) for side in sides)
    return True


def _entries_agree(expression: cp.Expression, value: Value, z: Array) -> bool:
    found, size = value.affine(z), value.affine.absolute(np.abs(z))
    for piece in value.pieces:
        own = np.bincount(piece.owners(value.size), piece.values(z), value.size)
        found, size = found + own, size + np.abs(own)
    return bool((np.abs(found - np.ravel(expression.value)) <= AGREEMENT * size).all())
