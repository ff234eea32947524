"""A form's rows, one term after another: first the variables themselves, and then those of `Form.others`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cvxreg.forms.atoms import Local, Nuclear
from cvxreg.forms.face import Bend, rotated_rows
from cvxreg.forms.form import Form, Term
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.problem import Problem
from cvxreg.solve.structured import Triangle
from cvxreg.solve.system import System, factor
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.tolerances import EPS


class FormRows:
    """Each term keeps its own matrix, so that a dense one stays dense."""

    def __init__(self, problem: Problem, form: Form, triangle: Triangle) -> None:
        self.problem, self.form, self.triangle = problem, form, triangle
        self.matrices = [term.map.compact for term in form.others]
        self.transposes, self.sizes = [A.T for A in self.matrices], [term.map.absolute.compact for term in form.others]
        self.transposed_sizes = [A.T for A in self.sizes]
        self.shares: dict[int, Array] = {}
        """For the places of some tables: about how far from their least toward their greatest the duals lie."""
        ends = np.cumsum([0, form.width, *(term.map.size for term in form.others)]).tolist()
        self.spans = [slice(*pair) for pair in zip(ends, ends[1:], strict=False)]
        self.offset = np.concatenate([np.zeros(form.width), *(term.map.offset for term in form.others)])
        pairs = zip(form.others, self.spans[1:], strict=True)
        self.mixed = [(term.atom, span) for term, span in pairs if isinstance(term.atom, Nuclear)]
        """The terms whose prox spreads each row's rounding over its whole block."""

    def with_term(self, term: Term) -> "FormRows":
        """With one more term, whose rows come last."""
        form = replace(self.form, terms=(*self.form.terms, term))
        vars(form)["entrywise"] = self.form.entrywise
        longer = FormRows(self.problem, form, self.triangle)
        longer.shares = self.shares
        return longer

    @cached_property
    def curvature(self) -> Array:
        """What the loss opposes to a change in each row."""
        give = 1 / self.problem.natural
        give = np.concatenate([give, *((A * A) @ give for A in self.matrices)])
        for atom, span in self.mixed:
            give[span] = atom.largest(give[span])
        return 1 / np.where(give > 0, give, 1.0)

    @cached_property
    def typical(self) -> Array:
        """The `extent` for variables of their typical sizes."""
        return self.extent(self.problem.objective.spread / self.problem.scale)

    def __call__(self, z: Array) -> Array:
        return self.linear(z) + self.offset

    def linear(self, z: Array) -> Array:
        """The rows' change for a change in the variables."""
        return np.concatenate([z, *(A @ z for A in self.matrices)])

    def adjoint(self, y: Array) -> Array:
        """The gradient in the variables, for these duals."""
        return self._summed(self.transposes, y)

    def noise(self, slope: float, y: Array) -> Array:
        """The rounding of the whole gradient, where the loss's rows have derivatives of that size."""
        return EPS * (slope * self.problem.scale + self._summed(self.transposed_sizes, np.abs(y)))

    def _summed(self, transposes: list[Matrix], y: Array) -> Array:
        return sum((A @ y[span] for A, span in zip(transposes, self.spans[1:], strict=True)), y[self.spans[0]])

    def extent(self, z: Array) -> Array:
        """The size of the terms that each row sums, for variables of these sizes."""
        extent = np.concatenate([z, *(A @ z for A in self.sizes)]) + np.abs(self.offset)
        for atom, span in self.mixed:
            extent[span] = atom.each_row(atom.total(extent[span]))
        return extent

    def factor(self, curvature: Curvature, diagonal: Array, others: Sequence[Local], careful: bool) -> System:
        """Newton's equations, where the variables' table and each other term have these finite Hessians."""
        parts = tuple((rotated_rows(A, local), local) for A, local in zip(self.matrices, others, strict=True))
        return factor(
            curvature, self.form.places, Bend(diagonal, parts), self.problem.natural, None, careful, self.triangle
        )
