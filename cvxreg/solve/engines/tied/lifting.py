"""Sorted sums as tables with more variables, so that the central path can start them too.

The sum of the k largest entries of u is the least k t + sum(max(u - t, 0)) over t, and a sorted sum
has one such for each step down in its weights.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxreg.forms.atoms import Norm, Ordered, Table
from cvxreg.forms.atoms.ordered import ABSOLUTE, SIGNED
from cvxreg.forms.form import Form, Term
from cvxreg.forms.maps import Selection, Sparse
from cvxreg.solve.engines.tied.rows import FormRows
from cvxreg.solve.objective import preset
from cvxreg.solve.structured import Triangle
from cvxreg.support.arrays import Array

MOST_ENTRIES = 20_000
"""Beyond a few times its own, the entries that a sorted sum's rows may grow to."""
EXCESS = Table.of([0.0], (0, 0, 0), (0, 1, 0))


def _drops(atom: Ordered) -> Array:
    """How far the weights fall after each place of a block, and after the last to 0."""
    weights = atom.each_row(atom.weights) * atom.sequence
    following = np.append(weights[1:], 0.0)
    following[atom.starts + atom.sizes - 1] = 0.0
    return weights - following


def has_central_path(form: Form) -> bool:
    """Whether every term is a table, a Euclidean norm, or a sorted sum with few steps."""
    for atom, argument, _, _ in form.others:
        if isinstance(atom, Ordered):
            entries = atom.total(argument.counts)
            if atom.total(1.0 * (_drops(atom) != 0)) @ entries > 3 * entries.sum() + MOST_ENTRIES:
                return False
        elif not isinstance(atom, Table) and not (isinstance(atom, Norm) and not atom.positive):
            return False
    return True


class Lifted:
    """A form's rows without sorted sums, and the way back to its own duals."""

    def __init__(self, rows: FormRows) -> None:
        form = rows.form
        ordered = [term.atom for term in form.others if isinstance(term.atom, Ordered)]
        width, start = form.width + sum(int(np.count_nonzero(_drops(atom))) for atom in ordered), form.width
        self.rows, self.back, self.width, shares = rows, None, form.width, {}
        if not ordered:
            return
        widen, identity = Selection.of(np.arange(form.width), width), sp.eye_array(len(rows.offset), format="csr")
        terms, back = [term._replace(map=term.map.after(widen)) for term in form.terms if term.is_entrywise], []
        for term, span in zip(form.others, rows.spans[1:], strict=True):
            atom, argument, source = term.atom, term.map.after(widen), identity[span]
            if not isinstance(atom, Ordered):
                terms.append(term._replace(map=Sparse(argument.matrix, argument.offset)))
                back.append(source)
                continue
            steps = np.flatnonzero(drops := _drops(atom))
            blocks, levels, start = atom.block_of(0)[steps], start + np.arange(len(steps)), start + len(steps)
            counts, drops = steps - atom.starts[blocks] + 1, drops[steps]
            # The sum of all entries is linear, and its weight may be negative. Its level is then only held at 0.
            linear = (counts == atom.sizes[blocks]) & (atom.of == SIGNED)
            which, step = atom.rows(blocks), np.arange(len(steps)).repeat(atom.sizes[blocks])
            costs = Table.line(0.0, drops * counts)
            edges = np.column_stack(
                [np.where(linear | (atom.of != SIGNED), 0.0, -np.inf), np.where(linear, 0.0, np.inf)]
            )
            costs = Table(edges, np.ascontiguousarray(np.broadcast_to(costs.terms, (3, len(steps), 1))))
            terms.append(Term(costs, Selection.of(levels, width), term.role))
            excess = Table(EXCESS.edges.repeat(len(step), 0), EXCESS.terms * drops[step, None])
            excess.terms[1, linear[step], 0] = drops[step][linear[step]]
            for sign in (1.0, -1.0)[: 1 + (atom.of == ABSOLUTE)]:
                A = sign * argument.matrix[which] - Selection.of(levels[step], width).matrix
                terms.append(Term(excess, Sparse(A, sign * argument.offset[which]), term.role))
                back.append(sign * source[which])
                shares[len(back)] = (counts / (2 * atom.sizes[blocks]))[step]
        index = np.append(form.places, np.full(width - form.width, -1))
        lifted = Form(form.size, width, tuple(terms), form.constants, index=index)
        problem = replace(rows.problem, regularizer=preset(replace(rows.problem.regularizer), form=lifted))
        self.rows = FormRows(problem, lifted, Triangle())
        self.rows.shares = shares
        self.back = sp.vstack(
            [sp.eye_array(form.width, len(rows.offset)), sp.csr_array((width - form.width, len(rows.offset))), *back]
        )

    def widened(self, z: Array) -> Array:
        """A start with the levels at 0."""
        return np.append(z, np.zeros(self.rows.form.width - len(z)))

    def lowered(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The form's own variables and duals."""
        return (z, y) if self.back is None else (z[: self.width], y @ self.back)
