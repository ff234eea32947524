"""`Model`: a declared problem, and what can be done with it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvxreg.data.counts import are_counts
from cvxreg.data.dataset import Dataset, prepare
from cvxreg.errors import InputError
from cvxreg.inference.deferred import lend, with_inference
from cvxreg.parts.between import solve_between
from cvxreg.parts.budgeted import with_budget
from cvxreg.parts.constraints.noncrossing import orders_curves
from cvxreg.parts.declare import Declaration, declare, drop_constant_columns
from cvxreg.parts.intercept import Widened
from cvxreg.parts.orthonormal import Orthonormal, without_groups
from cvxreg.parts.specification import GROUPS, Specification
from cvxreg.results import Fit, Path
from cvxreg.solve.explain import explanation
from cvxreg.solve.grid import top_of_grid
from cvxreg.solve.loss_budget.path import solve_within
from cvxreg.solve.path import budget_grid, solve_automatic, solve_path
from cvxreg.solve.plan import READING_SOLVERS
from cvxreg.solve.problem import Problem
from cvxreg.solve.run import points_at
from cvxreg.solve.setup import set_up
from cvxreg.support.arguments import number, numbers, whole_number
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory


class Model(Specification):
    """minimize loss(y, b0 + X b + offset) + lam * penalty(b), subject to the constraints.

    A model is immutable and holds no data. The intercept b0 is never penalized. With `standardize`, penalties and
    budgets act on each coefficient times its column's weighted standard deviation; other constraints and the
    reported coefficients stay in the original units. `standardize="groups"` also makes the columns of each of the
    penalty's groups orthonormal, so that a factor's coding changes nothing.

    With `loss=None` the objective is the penalty alone. A budget `loss <= eps` among the constraints then ties it to
    the data, as in basis pursuit.

    X is an array, a SciPy sparse matrix, a data frame, a memory map, or a Dask array or frame. `X=None` stands for the
    identity matrix, as in `denoise`.

    X may also be a formula over the columns of `data`, which `sample_weight` and `offset` may then name too. A formula
    with `- 1` is fitted without an intercept, as any formula is under `intercept=False`. With any X, a part that has
    a parameter `data` can read those columns.
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        frequency_weights: bool = False,
        offset: Any = None,
        data: Any = None,
        solver: str = "auto",
        tol: float | None = None,
    ) -> Fit:
        """Solve the model and check the answer.

        `solver` is "auto", one of cvxreg's own such as "cd", or the name of an installed CVXPY solver. `tol` is the
        largest optimality residual accepted, 1e-8 by default. Raises `SolverError` rather than return a doubtful fit.
        Standard errors take a row as one observation, unless `frequency_weights` says that the weights count rows.
        """
        counted, unshared = are_counts(frequency_weights), object()
        lent = lend(unshared, X, y, sample_weight, offset)
        model, dataset = self._meet(X, y, sample_weight, offset, data)
        if model.standardize == GROUPS:
            inner = Orthonormal.of(model, dataset)
            fit = inner.restored(inner.model.fit(replace(inner.data, wants_errors=False), solver=solver, tol=tol))
            return with_inference(fit, dataset, inner.moments, counted, lent)
        if wide := Widened.of(model, dataset):
            return wide.restored(wide.model._at_lam(wide.data, solver, tol)[0])[0]
        if orders_curves(model.constraints, dataset):
            return solve_between(model, dataset, partial(Model.fit, solver=solver, tol=tol))
        path, problem = model._at_lam(dataset, solver, tol)
        return path[0] if problem is None else with_inference(path[0], problem.data, problem.moments, counted, lent)

    def _at_lam(self, data: Dataset, solver: str, tol: float | None) -> tuple[Path, Problem | None]:
        """The path of one point, and its problem if the loss is in the objective."""
        lams = np.array([self.lam])
        if self.loss_budget is not None:
            return solve_within(self, data, None, lams, solver, _tolerance(tol)), None
        problem, restored = _problem(self, data, solver, many=False)
        return restored(solve_path(problem, points_at(problem, lams), None, solver, _tolerance(tol))), problem

    def path(
        self,
        X: Any,
        y: Any = None,
        *,
        lams: Any = None,
        ts: Any = None,
        n_lams: int = 100,
        min_ratio: float | None = None,
        budget: int | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        data: Any = None,
        solver: str = "auto",
        tol: float | None = None,
    ) -> Path:
        """Solve the model at each of `lams`, or each budget in `ts`, in the order given. Every point is checked.

        With neither, `n_lams` values run from lambda_max down to `min_ratio` of it. By default that is 1e-3, or
        1e-2 if p > n, or as much less as it takes until little is left to gain. A model with a budget and no penalty
        runs over the matching range of t. `budget` says which of several budgets moves. Either form of a model takes
        either argument.
        """
        if lams is not None and ts is not None:
            raise InputError("Give lams or ts, not both: a path moves one of them.")
        whole_number(n_lams, "n_lams", 1)
        if min_ratio is not None and not 0 < number(min_ratio, "min_ratio") < 1:
            raise InputError(f"min_ratio is {min_ratio}, but must lie strictly between 0 and 1.")
        model, budget = self.moving_form(lams, ts, budget)
        model, dataset = model._meet(X, y, sample_weight, offset, data)
        _require_room(dataset, n_lams if lams is ts is None else np.size(ts if lams is None else lams))
        options = {"lams": lams, "ts": ts, "n_lams": n_lams, "min_ratio": min_ratio, "solver": solver, "tol": tol}
        if model.standardize == GROUPS:
            inner = Orthonormal.of(model, dataset)
            return inner.restored(inner.model.path(inner.data, budget=budget, **options))
        if wide := Widened.of(model, dataset):
            return wide.restored(wide.model.path(wide.data, budget=budget, **options))
        if orders_curves(model.constraints, dataset):
            return solve_between(model, dataset, partial(Model.path, budget=budget, **options))
        if model.loss_budget is not None:
            values = model._beside_loss_budget(dataset, lams, ts, budget, n_lams, min_ratio)
            return solve_within(model, dataset, budget, values, solver, _tolerance(tol))
        problem, restored = _problem(model, dataset, solver, many=True)
        if budget is None and lams is None:
            return restored(solve_automatic(problem, n_lams, min_ratio, solver, _tolerance(tol)))
        if budget is None:
            points = points_at(problem, _grid(lams, "lams", 0.0))
        else:
            least = 0.0 if model.budgets[budget].penalty.nonnegative else -np.inf
            grid = budget_grid(problem, budget, n_lams, min_ratio) if ts is None else _grid(ts, "ts", least)
            points = points_at(problem, np.full(len(grid), model.lam))
            points.budgets[:, budget] = grid
        return restored(solve_path(problem, points, budget, solver, _tolerance(tol)))

    def explain(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
    ) -> None:
        """Print what each part was read as, which subexpression needs the cone solver, and the routes of `fit`."""
        model = self if self.loss_budget is None else self.as_penalized(1.0, self.loss_budget)
        if model is not self:
            print("If the loss is smooth, its budget is met by a search on lambda in this model; else by cones.")
        print(explanation(_problem(*model._meet(X, y, sample_weight, offset, data), "auto", many=False)[0]))

    def _beside_loss_budget(
        self, data: Dataset, lams: Any, ts: Any, budget: int | None, count: int, ratio: float | None
    ) -> Array:
        """The values that move in a model with a budget on its loss. By default, the penalized path's losses."""
        if lams is ts is None:
            if budget != self.loss_budget:
                raise InputError("Beside a budget on the loss, another has no automatic grid. Give its values.")
            return self.as_penalized(1.0, budget).path(data, n_lams=count, min_ratio=ratio).loss_values
        if budget is None:
            return _grid(lams, "lams", 0.0)
        return _grid(ts, "ts", 0.0 if self.budgets[budget].penalty.nonnegative else -np.inf)

    def moving_form(self, lams: Any, ts: Any, budget: int | None) -> tuple["Model", int | None]:
        """The form of this model that `path` solves for these arguments, and which budget moves, if one does."""
        # Without a loss, lambda only scales the objective.
        budget = self.loss_budget if budget is None else budget
        penalized = (
            self.terms[0] is not None
            and budget is None
            and (self.minimises_loss or not self.budgets or lams is not None)
        )
        if not penalized and not self.budgets:
            raise InputError(f"{self!r} has no penalty that lam scales and no budget, so nothing can move.")
        if ts is not None and not self.budgets:
            return self.as_constrained(0.0), 0
        if ts is None and penalized:
            return self, None
        return (self, self.budget_index(budget)) if lams is None else (self.as_penalized(1.0, budget), None)

    def lambda_max(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
    ) -> float:
        """The least lambda beyond which the fit no longer changes, or infinity if there is none, as for ridge."""
        model = self.moving_form((), None, None)[0]
        top = top_of_grid(_problem(*model._meet(X, y, sample_weight, offset, data), "auto", many=False)[0])
        return top.lam if top.exact else np.inf

    def to_cvxpy(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
    ) -> Declaration:
        """The model as a plain, unreduced `cvxpy.Problem`, with its variables and parameters."""
        model, dataset = self._meet(X, y, sample_weight, offset, data)
        return declare(Orthonormal.of(model, dataset).explicit if model.standardize == GROUPS else model, dataset)

    def _meet(self, X: Any, y: Any, sample_weight: Any, offset: Any, data: Any) -> tuple["Model", Dataset]:
        """The validated data, and this model without its intercept if a formula removes it."""
        dataset = prepare(self.loss, X, y, sample_weight, offset, data, self.intercept)
        model = self.replace(intercept=False) if self.intercept and not dataset.intercept else self
        return drop_constant_columns(model, dataset), dataset


def _problem(model: Model, data: Dataset, solver: str, *, many: bool) -> tuple[Problem, Callable[[Path], Path]]:
    """The problem to solve, and what turns its path into the model's."""
    model, data = without_groups(model, data)
    reads = solver in READING_SOLVERS
    model, data = (wide.model, wide.data) if (wide := Widened.of(model, data)) else (model, data)
    inner, restored = with_budget(model, data) if reads and model.constraints else (model, lambda path: path)
    return set_up(inner, data, many=many, reads=reads), restored


def _require_room(data: Dataset, points: int) -> None:
    """A path holds its coefficients about three times while it is solved, and a record for each point."""
    size = int(np.prod(data.shape))
    what = f"A path of {points:,} points with {size:,} coefficients each"
    require_memory(points * (24.0 * size + 1000), what, "Use a smaller n_lams, or fewer lams or ts.")


def _tolerance(tol: float | None) -> float | None:
    if tol is not None and not 0 < number(tol, "tol") < 1:
        raise InputError(f"tol is {tol}, but must lie strictly between 0 and 1.")
    return tol


def _grid(values: Any, name: str, least: float) -> Array:
    grid = np.atleast_1d(numbers(values, name, least=least))
    if grid.ndim != 1 or not len(grid):
        raise InputError(f"{name} must be a list of at least one number.")
    return grid
