"""`read`: from an expression and its constraints to a `Form`, in which spelling no longer shows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from cvxreg.cones.tree import operands_first
from cvxreg.forms.atoms import Blocks, Table, piecewise
from cvxreg.forms.form import Form, Term
from cvxreg.forms.maps import Map, Selection, simplest, stack
from cvxreg.forms.reading.value import Piece, Value
from cvxreg.forms.reading.walk import Reader

LIMITS = {Inequality: (-np.inf, 0.0), NonNeg: (0.0, np.inf), Equality: (0.0, 0.0), Zero: (0.0, 0.0)}
AGREEMENT = 1e-9
"""How well a form's value must match its expression's, relative to the sizes of its terms."""
LONGEST_TEXT = 120


def read(b: cp.Variable, expression: cp.Expression, constraints: Sequence[Any] = (), *, compare: bool = True) -> Form:
    """The form of a convex scalar under some constraints. Its variables are b and then any others, row by row.

    With `compare`, it is checked against CVXPY's value at a random point, and counts as unread if they differ.
    """
    nodes = operands_first([expression, *constraints], set())
    variables = [b, *(node for node in nodes if isinstance(node, cp.Variable) and node is not b)]
    reader = Reader(variables)
    value = reader.read([expression])
    terms, constant = normal_terms(value)
    limited = [each.expr if type(each) in LIMITS else None for each in constraints]
    for place, (constraint, side) in enumerate(zip(constraints, limited, strict=True)):
        if side is None or not side.is_affine():
            reader.unread.append((constraint, "only affine constraints are read"))
        elif not (rows := reader.read([side])).partial:
            terms.append(Term(Table.interval(*LIMITS[type(constraint)]), rows.affine, source=(0, place, side.shape)))
    for variable in variables[1:]:
        terms += _attribute_terms(reader, variable)
    unread = tuple(f"{describe(node, b, 'b')}: {reason}" for node, reason in reader.unread)
    form = Form(b.size, reader.width, tuple(terms), np.array([constant]), unread)
    if compare and not unread and not _agrees(form, variables, expression, limited):
        return replace(form, terms=(), unread=("the whole expression: its form does not match its value",))
    return form


def describe(node: Any, variable: cp.Variable, name: str) -> str:
    """A subexpression in one short line."""
    if len(operands_first([node], set())) > LONGEST_TEXT:
        return f"{type(node).__name__}(...)"
    text = " ".join(str(node).replace(variable.name(), name).replace(", None, False)", ")").split())
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 30]} ... {text[-25:]}"


def _attribute_terms(reader: Reader, variable: cp.Variable) -> Iterator[Term]:
    for name, setting in variable.attributes.items():
        if name in ("nonneg", "pos", "nonpos", "neg") and setting:
            limits = (0.0, np.inf) if name in ("nonneg", "pos") else (-np.inf, 0.0)
            yield Term(Table.interval(*limits), reader.read([variable]).affine)
        elif setting is not None and setting is not False:
            reader.unread.append((variable, f"its attribute {name} is not read"))


def _agrees(form: Form, variables: list[cp.Variable], expression: cp.Expression, limited: list[Any]) -> bool:
    point = np.sin(np.arange(1.0, form.width + 1) ** 2)
    for z in (point, np.abs(point)):  # the second lies in the domain of a logarithm or a power
        for variable, part in zip(variables, np.split(z, np.cumsum([each.size for each in variables])), strict=False):
            variable.save_value(part.reshape(variable.shape))
        with np.errstate(all="ignore"):
            wanted, found = np.sum(expression.value), [term.atom.values(term.map(z)) for term in form.terms]
        if np.isfinite(wanted):
            size = sum(np.abs(each).sum() for each in found) + abs(form.constants[0])
            rows = [(term.map, limited[term.source[1]]) for term in form.terms if term.source]
            return abs(sum(map(np.sum, found)) + form.constants[0] - wanted) <= AGREEMENT * size and all(
                (np.abs(own(z) - np.ravel(side.value)) <= AGREEMENT * own.absolute(np.abs(z))).all()
                for own, side in rows
            )
    return True


def normal_terms(value: Value) -> tuple[list[Term], float]:
    """The sum of a value's entries: one table on single variables, one on other rows, and one term for each other kind."""
    constant, width = float(value.affine.offset.sum()), value.affine.width
    single: list[tuple[Table, Map]] = []
    general: list[tuple[Table, Map]] = []
    kinds: dict[Any, list[Piece]] = {}
    if value.has_slopes:
        slopes = value.affine.adjoint(np.ones(value.size))
        single.append((Table.line(0.0, slopes[slopes != 0]), Selection.of(np.flatnonzero(slopes), width)))
    for piece in value.pieces:
        atom, argument = piece.atom, piece.map
        if not isinstance(atom, Table):
            kinds.setdefault(atom.kind if isinstance(atom, Blocks) else id(piece), []).append(piece)
        elif isinstance(argument, Selection) and argument.is_plain:
            single.append((atom, argument))
        else:
            none, one, more = (
                np.flatnonzero(mask) for mask in (argument.counts == 0, argument.counts == 1, argument.counts > 1)
            )
            if len(none):
                constant += float(atom.take(none).values(argument.offset[none]).sum())
            if len(one):
                rows = argument.take(one)
                single.append((atom.take(one), simplest(rows.matrix, rows.offset)))
            if len(more):
                general.append(
                    (atom, argument) if len(more) == argument.size else (atom.take(more), argument.take(more))
                )
    terms = [term for tables in (single, general) if (term := _one_table([t for t in tables if t[1].size])) is not None]
    for pieces in kinds.values():
        atom = pieces[0].atom if len(pieces) == 1 else type(pieces[0].atom).join([piece.atom for piece in pieces])
        terms.append(Term(atom, stack([piece.map for piece in pieces])))
    return terms, constant


def _one_table(parts: list[tuple[Table, Map]]) -> Term | None:
    """The sum, with rows that are equal merged, and those that are 0 dropped."""
    if not parts:
        return None
    tables, maps = zip(*parts, strict=True)
    table, argument = Table.join(tables, [each.size for each in maps]), stack(maps)
    if not isinstance(argument, Selection) or not argument.is_identity:
        # Rows begin with 1, so equal ones give equal sums of the same hashed numbers.
        generic = 1 + np.sin(np.arange(1.0, argument.width + 1)) * 43758.5453 % 1
        key = argument.index if isinstance(argument, Selection) else _labels(argument.matrix, generic)
        table, rows = piecewise.merged(table, argument.offset, key)
        argument = argument.take(rows)
    if not table.is_bounded and not (used := table.terms.any((0, 2))).all():
        if not used.any():
            return None
        table, argument = table.take(np.flatnonzero(used)), argument.take(np.flatnonzero(used))
    return Term(table, argument)


def _labels(matrix: Any, generic: Any) -> Any:
    """For each row, the first that equals it."""
    _, first, which = np.unique(
        matrix @ generic + 1j * (matrix @ np.sqrt(generic)), return_index=True, return_inverse=True
    )
    return first[which]
