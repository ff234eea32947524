"""Solve in a better basis of the columns, where the regularizer cannot tell the difference."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.columns import Columns
from cvxreg.data.design import Dense
from cvxreg.errors import SolverError
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.setup import set_up
from cvxreg.support.arrays import RANK_TOLERANCE, Array

Solve = Callable[[Problem, Points], Iterator[tuple[Found, str]]]
WIDEST_UNITS = 1e4
"""A rotation mixes the columns, and would drown those that are this much smaller than others."""
NEARLY_DEPENDENT = 1e-5


class Rebased:
    """Solves and checks the same model on the columns X @ basis. Its optimality conditions are X's, in that basis."""

    def __init__(self, problem: Problem, name: str, columns: Array, basis: Array, solve: Solve) -> None:
        model, data = problem.model.replace(standardize=False), problem.data
        model = model if any(problem.regularizer.terms) else model.replace(penalty=None)
        rows = replace(problem.rows.collect(""), X=Dense(columns))
        self.problem = set_up(model, replace(data, rows=rows, columns=Columns(rows.X.p), moments=None), many=True)
        self.basis, self.solve = basis, solve
        self.route: tuple[str, ...] = (name,)

    def follow(self, points: Points) -> Iterator[Found]:
        """Checked solutions in order."""
        try:
            for found, route in self.solve(self.problem, points):
                self.route = (self.route[0], route)
                count = len(found)
                found.coefs = (self.basis @ found.coefs.reshape(count, self.basis.shape[1], -1)).reshape(count, -1)
                yield found
        except SolverError as error:
            raise Unsolved(str(error)) from None


def rebased_routes(problem: Problem, solve: Solve) -> Iterator[Rebased]:
    """The route in another basis, if one is valid and pays."""
    objective, regularizer, block = problem.objective, problem.regularizer, problem.objective.block
    if block is None or problem.compressed or regularizer.constraints:
        return
    terms, scale = [term for term in regularizer.terms if term is not None], objective.column_scale
    if not all(term.isotropic for term in terms) or not block.X.is_full or _has_closed_form(problem):
        return
    if terms and block.X.p >= 2 * block.X.n and scale.max() < WIDEST_UNITS * scale.min():
        # A penalty that ignores rotations has its solution in the row space, so n columns can stand for p.
        Q, R = np.linalg.qr(objective.centred_columns().T)
        R[np.abs(R).max(1) < 1e-13 * np.abs(R).max()] = 0.0  # centring leaves a direction of pure rounding
        yield Rebased(problem, "row space", R.T, Q, solve)
    elif not terms and block.X.p < block.X.n and problem.least_singular_value < NEARLY_DEPENDENT:
        # Along a nearly flat direction no gradient is small enough to show optimality, so make them all steep.
        left, values, right = np.linalg.svd(objective.centred_columns() / scale, full_matrices=False)
        kept = values > RANK_TOLERANCE * values[0]
        yield Rebased(problem, "orthogonal columns", left[:, kept], (right[kept] / scale).T / values[kept], solve)


def _has_closed_form(problem: Problem) -> bool:
    return problem.objective.is_quadratic and not problem.data.outputs and problem.regularizer.is_quadratic
