"""An exact engine for any table on single variables: a primal active-set method on a Cholesky factor."""

from typing import Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Smooth
from cvxreg.solve.engines.base import Penalized
from cvxreg.solve.engines.smooth_terms import with_smooth_terms
from cvxreg.solve.hessians import WORTH_LAPACK, Hessians
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Solution
from cvxreg.solve.tables import Tables, each_row
from cvxreg.support.arrays import Array, cholesky

MOST_DENSE = 4000
"""The most coefficients for which a dense Hessian is factored or swept."""


class ActiveSet(Penalized):
    """Keeps the factor of the free variables' Hessian from one solve to the next.

    Smooth terms enter as quadratic models, which are renewed for a whole batch of points at once.
    """

    name = "active set"
    exact = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.x = self.x.copy()
        self.factor, self.free, self.ridge = np.zeros((0, 0)), np.zeros(0, np.intp), np.zeros(0)
        """The factor, its variables, and the table's curvature that it holds for each."""
        self.lineage: object = None

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        form = problem.regularizer.form
        if lacking := super().refusal(problem):
            return lacking
        if not form.is_separable or not all(isinstance(term.atom, Smooth) for term in form.others):
            return "penalties and constraints that act entry by entry"
        with np.errstate(all="ignore"):
            finite = all(
                np.isfinite(t.atom.jet(t.map(problem.regularizer.form.resting) + by)[1]).all()
                for t in form.others
                for by in (0, -1e-9)
            )
        return None if finite else "penalties whose slopes are finite around 0"

    @classmethod
    def most_columns(cls, problem: Problem) -> int:
        return MOST_DENSE // problem.objective.predictor.width

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        if previous is not None:
            smaller.factor, smaller.free, smaller.ridge = previous.factor, previous.free, previous.ridge
            smaller.lineage = previous.lineage
        return smaller

    def restart(self, solution: Solution) -> None:
        super().restart(solution)
        self.lineage = None

    def begin_at(self, x: Array) -> None:
        """Start the next solve here, with a new factor."""
        self.x, self.lineage = x.copy(), None

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        terms = Tables(self.form.entrywise, strengths).terms(self.form.width)
        return self._with_smooth_terms(model, strengths, terms) if self.form.others else self._solve(model, terms)

    def minimize_each(
        self, hessians: Hessians, centres: Array, gradients: Array, tables: Tables, allowance: Array, back: bool
    ) -> Array:
        """`minimize` for a table on the coefficients, where each point may have a quadratic of its own.

        Variables that the Hessians leave out stay as they are. `back` takes the points from the last to the first.
        """
        order, entries, size = slice(None, None, -1 if back else 1), hessians.entries, hessians.dense.shape[2]
        tables, own = (tables, slice(None)) if entries is None else (tables.take(entries), entries)
        quadratics = hessians.dense[order].reshape(-1, size), gradients[order, own].copy(), centres[order, own].copy()
        given = (
            quadratics,
            hessians.lineage,
            each_row(tables.table.edges, size),
            tables[order].terms(size),
            allowance[own],
        )
        if len(hessians.dense) > 1:
            self.lineage = None  # the factor is that of another point
        if entries is None:
            return self._run(*given)[order]
        x, result = self.x, np.tile(self.x, (len(tables), 1))
        self.x, self.free = x[entries], np.searchsorted(entries, self.free)
        try:
            result[order, entries] = self._run(*given)
        finally:
            x[entries] = self.x
            self.x, self.free = x, entries[self.free]
        return result

    def _solve(self, model: QuadraticModel, terms: Array) -> Array:
        """The minimum for each point's slopes and curvatures."""
        form, curvature = self.form, model.curvature
        H = curvature.dense if form.index is None else curvature.block(form.index)
        gradient, centre = form.lift(model.gradient), model.centre
        if form.index is not None:
            gradient, centre = form.lift(model.gradient_at(form.coefs(self.x))), self.x.copy()
        edges = each_row(form.entrywise.edges, form.width)
        return self._run((H, gradient[None], centre[None]), curvature.lineage, edges, terms, form.lift(model.allowance))

    def _run(
        self, quadratics: tuple[Array, ...], lineage: object, edges: Array, terms: Array, allowance: Array
    ) -> Array:
        """Call the kernel, and form its large factors. Those only occur where all points share a Hessian."""
        from cvxreg.solve.engines.active_set_kernel import active_set

        (H, gradients, centres), size, count, done = quadratics, len(self.x), len(self.free), 0
        if len(self.factor) < size:
            old, self.factor = self.factor, np.empty((size + size // 2, size + size // 2))
            self.factor[:count, :count] = old[:count, :count]
        order, ridge, result = np.empty(size, np.intp), np.empty(size), np.empty((len(terms), size))
        order[:count], ridge[:count] = self.free, self.ridge if self.lineage is lineage else np.nan
        for _ in range(2 * len(terms) + 1):
            own = slice(min(done, len(centres) - 1), None)
            count, solved = active_set(
                H, gradients[own], centres[own], edges, terms[done:], allowance, self.x,
                self.factor, order, ridge, count, WORTH_LAPACK, result[done:],
            )  # fmt: skip
            if count < 0:
                raise Unsolved("The active-set method did not settle")
            if (done := done + solved) == len(terms):
                break
            block = H.take(order[:count], 0).take(order[:count], 1)
            block.flat[:: count + 1] += ridge[:count]
            root = cholesky(block)
            if root is not None and (root.diagonal() ** 2 > 1e-10 * block.diagonal()).all():
                self.factor[:count, :count] = root
            else:
                count = 0
        self.free, self.ridge, self.lineage = order[:count], ridge[:count], lineage
        return result

    def _with_smooth_terms(self, model: QuadraticModel, strengths: Array, terms: Array) -> Array:
        z = np.tile(self.x, (len(strengths), 1))

        def solve(pending: Array, slopes: Array, curvatures: Array) -> Array:
            self.x[:] = z[pending[0]]
            z[pending] = self._solve(model, terms[pending] + np.stack([slopes, curvatures], 1)[..., None])
            return z[pending]

        result = with_smooth_terms(self.problem, model, strengths, z.copy(), solve)
        self.x[:] = result[-1]
        return result
