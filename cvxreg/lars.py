"""`lars_path`: the lasso at every lambda where a coefficient enters or leaves."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvxreg.data.dataset import prepare
from cvxreg.errors import InputError, SolverError
from cvxreg.recipes import lasso
from cvxreg.results import Path
from cvxreg.solve.certify import certify
from cvxreg.solve.engines.lars import knots
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, Points, Solution
from cvxreg.solve.run import points_at, report
from cvxreg.solve.setup import set_up
from cvxreg.support.arguments import number
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import DEFAULT_TOL

BATCH = 32


def lars_path(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    min_ratio: float = 0.0,
) -> Path:
    """The exact knots of the lasso path, by least angle regression. The path is linear in lambda between them.

    They run from lambda_max to 0, or to `min_ratio` of lambda_max, and each is checked. Lambda is that of `lasso`.
    Columns that enter together share a knot. Of several identical columns, only the first is used.
    """
    if not 0 <= number(min_ratio, "min_ratio") < 1:
        raise InputError(f"min_ratio is {min_ratio}, but must be at least 0 and below 1.")
    model = lasso(intercept=intercept, standardize=standardize)
    dataset = prepare(model.loss, X, y, sample_weight, offset, data, intercept)
    if dataset.outputs:
        raise InputError(f"y has {dataset.outputs[0]} columns, but lars_path takes one. Use lasso().path for more.")
    problem = set_up(model.replace(intercept=intercept and dataset.intercept), dataset, many=True)
    objective, p = problem.objective, dataset.columns.count
    assert isinstance(objective, Squares)
    if not min_ratio:
        require_memory(
            32.0 * p * min(p, problem.moments.count),
            "A lars_path to lambda = 0, with no min_ratio,",
            "Give a min_ratio.",
        )
    # Under `standardize` the penalty sees each coefficient times its column's deviation, which may be 0.
    weights = np.sign(problem.moments.deviation[:p]) if standardize else np.ones(p)
    lams, coefs = map(np.array, zip(*knots(objective, weights, min_ratio), strict=True))
    points, route = points_at(problem, lams), "compressed rows > " * problem.compressed + "least angle regression"
    batches = [slice(start, start + BATCH) for start in range(0, len(lams), BATCH)]
    solution = Solution.join([_certified(problem, points[some], coefs[some]) for some in batches])
    return report(problem, points, None, solution, [route] * len(lams))


def _certified(problem: Problem, points: Points, coefs: Array) -> Solution:
    objective = problem.objective
    assert isinstance(objective, Squares)
    candidate = Candidate(coefs, points.budgets, intercepts=np.zeros((len(coefs), 1)))
    solution = certify(problem, points, candidate, objective.evaluate(coefs), objective.curvature, DEFAULT_TOL)
    if not solution.passed.all():
        raise SolverError(
            f"The knot at lam={points.lams[solution.passed.argmin()]:g} failed the optimality check. "
            "Stop earlier with min_ratio, or remove nearly duplicate columns."
        )
    return replace(solution, derivatives=None)
