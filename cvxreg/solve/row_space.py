"""On wide data, a penalty that ignores rotations has its solution in X's row space, so n columns can stand for p."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.columns import Columns
from cvxreg.data.design import Dense
from cvxreg.errors import SolverError
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem, set_up
from cvxreg.solve.records import Found, Points

WIDEST_UNITS = 1e4
"""A rotation mixes the columns, and would drown those that are this much smaller than others."""


def applies(problem: Problem) -> bool:
    """Whether the reduction is valid and pays. Ridge with squared loss has a quicker closed form."""
    objective, regularizer, block = problem.objective, problem.regularizer, problem.objective.block
    if block is None or problem.compressed or block.X.p < 2 * block.X.n or regularizer.constraints:
        return False
    terms, scale = [term for term in regularizer.terms if term is not None], objective.column_scale
    if not (terms and all(term.isotropic for term in terms) and block.X.is_full):
        return False
    quadratic = regularizer.structures is not None and all(form.is_quadratic for form in regularizer.structures)
    closed = quadratic and isinstance(objective, Squares) and objective.loss.outer is None and not problem.data.outputs
    return not closed and scale.max() < WIDEST_UNITS * scale.min()


class RowSpace:
    """With X' = QR, solves and checks the same model on R', whose optimality conditions are X's rotated by Q."""

    def __init__(self, problem: Problem, solve: Callable[[Problem, Points], Iterator[tuple[Found, str]]]) -> None:
        self.problem, self.solve = problem, solve
        self.route: tuple[str, ...] = ()

    def follow(self, points: Points) -> Iterator[Found]:
        """Checked solutions in order."""
        problem, predictor = self.problem, self.problem.objective.predictor
        X = problem.objective.rows.collect("").X.dense()
        Q, R = np.linalg.qr(((X - predictor.centre) * predictor.gain).T)
        R[np.abs(R).max(1) < 1e-13 * np.abs(R).max()] = 0.0  # centring leaves a direction of pure rounding
        rows = replace(problem.rows.collect(""), X=Dense(R.T))
        data = replace(problem.data, rows=rows, columns=Columns(len(R)), moments=None)
        try:
            for found, route in self.solve(set_up(problem.model.replace(standardize=False), data, many=True), points):
                self.route = ("row space", route)
                found.coefs = (Q @ found.coefs.reshape(len(found), len(R), -1)).reshape(len(found), -1)
                yield found
        except SolverError as error:
            raise Unsolved(str(error)) from None
