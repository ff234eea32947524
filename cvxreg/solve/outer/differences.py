"""A penalty on higher differences alone, as one on the coefficients of hinges: the falling factorial basis.

Differences of a high order over many columns are too ill-conditioned for Newton's equations, while a solution has few
knots and so suits a working set.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Table
from cvxreg.forms.form import Form
from cvxreg.forms.loss import SMOOTH
from cvxreg.forms.maps import Selection
from cvxreg.forms.stencil import Stencil, stencil_of
from cvxreg.parts.penalties import CustomPenalty, Penalty
from cvxreg.solve.objective import preset
from cvxreg.solve.outer.basis import Rebased
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points, Solution
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import DEFAULT_TOL, SAME

SHORT_CHAIN, MOST_ORDER = 250, 3


def _stencil(problem: Problem) -> Stencil | None:
    """The differences, if the form is one table with a kink on all those of one order."""
    form, p = problem.regularizer.form, problem.data.columns.count
    if form.unread or form.width != p or len(form.terms) != 1 or problem.regularizer.constraints:
        return None
    atom, argument, _, _ = form.terms[0]
    if not isinstance(atom, Table) or not atom.jumps.any() or not 1 < (order := p - argument.size) <= MOST_ORDER:
        return None
    stencil = stencil_of(argument)
    whole = stencil and stencil.spacings.shape[1] == order and (stencil.chain == np.arange(p)).all()
    return stencil if stencil and whole and stencil.mismatch <= SAME else None


def _summed(library: Any, spacings: Array, theta: Any) -> Any:
    """The coefficients, in NumPy or CVXPY, from the first difference of each lower order and then the highest ones."""
    values = theta[spacings.shape[1] :]
    for level in reversed(range(spacings.shape[1])):
        steps = library.multiply(spacings[: values.shape[0], level], values)
        values = library.cumsum(library.hstack([theta[level : level + 1], steps]))
    return values


def _running_sums(columns: Array, spacings: Array) -> Array:
    """The columns that the arguments of `_summed` multiply. Those given are overwritten."""
    for level in range(spacings.shape[1]):
        rest = columns[:, level:]
        np.cumsum(rest[:, ::-1], 1, out=rest[:, ::-1])
        rest[:, 1:] *= spacings[: rest.shape[1] - 1, level]
    return columns


def _on_differences(theta: cp.Expression, term: Penalty, spacings: Array) -> Any:
    return term.declare(_summed(cp, spacings, theta))


class Differenced(Rebased):
    """The first few new columns span the polynomials, which are free. The others are made orthogonal to those."""

    name = "differences as coefficients"

    @staticmethod
    def pays(problem: Problem) -> bool:
        objective = problem.objective
        in_memory = objective.block is not None and not problem.compressed and not problem.data.is_signal
        # On tall data it would fill X, which costs a sum of squares or an interior-point method more than it saves.
        by_newton = objective.kind == SMOOTH and not objective.loss.is_squares
        large = objective.size > (SHORT_CHAIN if by_newton else max(SHORT_CHAIN, problem.moments.count))
        return in_memory and large and objective.predictor.width == 1 and bool(_stencil(problem))

    @cached_property
    def stencil(self) -> Stencil:
        """The differences."""
        stencil = _stencil(self.problem)
        assert stencil is not None
        return stencil

    def _columns(self) -> Array:
        objective, spacings = self.problem.objective, self.stencil.spacings
        require_memory(32.0 * self.problem.moments.count * objective.size, "The columns' running sums")
        columns, order = _running_sums(objective.centred_columns(), spacings), spacings.shape[1]
        # A sum can cancel to its rounding, as when every row has the same total. That is no column to fit.
        noise = _running_sums(self._noise()[None], np.abs(spacings))[0]
        columns[:, np.linalg.norm(columns, axis=0) <= noise] = 0.0
        left, values, right = np.linalg.svd(columns[:, :order] / noise[:order], full_matrices=False)
        kept = np.flatnonzero(values > 1.0)
        self.polynomials, columns[:, :order] = np.zeros((order, order)), 0.0
        self.polynomials[kept], columns[:, kept] = right[kept] / noise[:order] / values[kept, None], left[:, kept]
        self.shares = columns[:, :order].T @ columns[:, order:]
        columns[:, order:] -= columns[:, :order] @ self.shares
        return columns

    def follow(self, points: Points) -> Iterator[Solution]:
        """The new columns are sums that may cancel, so each solution must also give its loss on X itself."""
        objective = self.problem.objective
        for solution in super().follow(points):
            errors = np.abs(objective.values(solution.coefs, solution.intercepts) - solution.losses)
            if not (errors <= DEFAULT_TOL * (np.abs(solution.losses) + objective.unit)).all():
                raise Unsolved("The running sums of the columns lost too many digits")
            yield solution

    def _regularizer(self, columns: int) -> Regularizer:
        whole, stencil, order = self.problem.regularizer, self.stencil, len(self.shares)
        (term,) = whole.form.terms
        rows = Selection(stencil.starts + order, stencil.gains, term.map.offset, columns)
        form = Form(columns, columns, (term._replace(map=rows),), whole.form.constants)
        of = partial(CustomPenalty, _on_differences, spacings=stencil.spacings)
        return preset(
            replace(whole, terms=tuple(each and of(term=each) for each in whole.terms), units=None), form=form
        )

    def _coefs(self, thetas: Array) -> Array:
        thetas, order = thetas.copy(), len(self.shares)
        thetas[:, :order] = (thetas[:, :order] - thetas[:, order:] @ self.shares.T) @ self.polynomials
        return np.array([_summed(np, self.stencil.spacings, each) for each in thetas])
