"""Solve in a better basis of the columns, where the regularizer cannot tell the difference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.columns import Columns
from cvxreg.data.design import Dense
from cvxreg.errors import SolverError
from cvxreg.forms.atoms import Blocks
from cvxreg.forms.form import Form
from cvxreg.forms.maps import Selection
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points, Solution
from cvxreg.solve.regularizer import Regularizer
from cvxreg.solve.setup import set_up
from cvxreg.solve.tidy import tidied
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEPENDENT

Solve = Callable[[Problem, Points], Iterator[tuple[Solution, str]]]
WIDEST_UNITS = 1e4
"""A rotation mixes the columns, and would drown those that are this much smaller than others."""
NEARLY_DEPENDENT = 1e-5


class Rebased(ABC):
    """Solves and certifies the same model on other columns. Its KKT conditions are X's, in their basis."""

    name: str

    def __init__(self, problem: Problem, solve: Solve) -> None:
        self.problem, self.solve = problem, solve
        self.route: tuple[str, ...] = (self.name,)

    @staticmethod
    @abstractmethod
    def pays(problem: Problem) -> bool:
        """Whether this basis is valid, and smaller, simpler or better conditioned."""

    @abstractmethod
    def _columns(self) -> Array:
        """The new columns."""

    @abstractmethod
    def _regularizer(self, columns: int) -> Regularizer:
        """The regularizer on that many of them."""

    @abstractmethod
    def _coefs(self, thetas: Array) -> Array:
        """The problem's own coefficients, from those of the new columns."""

    def _noise(self) -> Array:
        """The length of each centred column's rounding error."""
        objective = self.problem.objective
        return objective.column_scale * objective.predictor.noise * np.sqrt(self.problem.moments.count)

    def follow(self, points: Points) -> Iterator[Solution]:
        """Solutions in order."""
        problem, rows = self.problem, replace(self.problem.rows.collect(""), X=Dense(self._columns()))
        data = replace(
            problem.data, rows=rows, columns=Columns(rows.X.p), moments=None, has_offset=rows.offset is not None
        )
        model = problem.model.replace(standardize=False, penalty=None, constraints=(), loss=problem.objective.loss)
        inner = set_up(model, data, many=True, reads=problem.regularizer.reads)
        inner = replace(inner, regularizer=self._regularizer(rows.X.p))
        try:
            for solution, route in self.solve(inner, points):
                self.route = (self.name, route)
                intercepts = solution.intercepts + inner.scaling.level - problem.scaling.level
                intercepts = intercepts - inner.scaling.centre @ solution.coefs.reshape(len(solution), rows.X.p, -1)
                coefs = self._coefs(solution.coefs)
                yield replace(solution, coefs=coefs, variables=coefs, intercepts=intercepts)
        except SolverError as error:
            raise Unsolved(str(error)) from None


class Rotated(Rebased):
    """The row space of a wide X, or orthogonal columns, where the regularizer cannot tell the difference."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return "row space" if any(self.problem.regularizer.terms) else "orthogonal columns"

    @staticmethod
    def pays(problem: Problem) -> bool:
        objective, regularizer, block = problem.objective, problem.regularizer, problem.objective.block
        if block is None or problem.compressed or regularizer.constraints or not block.X.is_full:
            return False
        if not any(regularizer.terms):
            closed = objective.is_quadratic and regularizer.reads
            return not closed and block.X.p < block.X.n and problem.least_singular_value < NEARLY_DEPENDENT
        scale, form = objective.column_scale, regularizer.form
        if block.X.p < 2 * block.X.n or scale.max() > WIDEST_UNITS * scale.min():
            return False
        return _is_isotropic(form, objective.predictor.width) and not (
            objective.is_quadratic and not problem.data.outputs and form.is_quadratic
        )

    def _columns(self) -> Array:
        objective = self.problem.objective
        if any(self.problem.regularizer.terms):
            # A penalty that ignores rotations has its solution in the row space, so n columns can stand for p.
            self.basis, R = np.linalg.qr(objective.centred_columns().T)
            R[np.abs(R).max(1) < DEPENDENT * np.abs(R).max()] = 0.0  # centring leaves a direction of pure rounding
            return R.T
        # Predictions from nearly dependent columns cancel, and their rounding would stall any method.
        unit = self._noise()
        left, values, right = np.linalg.svd(objective.centred_columns() / unit, full_matrices=False)
        kept = values > min(1.0, values[0] / 2)
        self.basis = (right[kept] / unit).T / values[kept]
        return left[:, kept]

    def _regularizer(self, columns: int) -> Regularizer:
        return self.problem.regularizer.rotated(columns)

    def _coefs(self, thetas: Array) -> Array:
        coefs = (self.basis @ thetas.reshape(len(thetas), self.basis.shape[1], -1)).reshape(len(thetas), -1)
        return coefs if any(self.problem.regularizer.terms) else tidied(self.problem, coefs)


def _is_isotropic(form: Form, width: int) -> bool:
    """Whether rotating the columns of X leaves the form unchanged."""
    table = form.entrywise
    if (
        form.unread
        or form.index is not None
        or table.edges.shape != (1, 2)
        or np.isfinite(table.edges).any()
        or table.terms[:, :2].any()
    ):
        return False
    return form.width == form.size and all(
        isinstance(atom, Blocks) and atom.isotropic and len(atom.sizes) == 1
        and getattr(atom, "columns", width) == width
        and isinstance(argument, Selection) and argument.is_identity and not argument.offset.any()
        for atom, argument, _, _ in form.others
    )  # fmt: skip
