"""`lars_path`: the lasso at every lambda where a coefficient enters or leaves."""

from typing import Any

import numpy as np

from cvxreg.data.dataset import prepare
from cvxreg.errors import InputError, SolverError
from cvxreg.recipes import lasso
from cvxreg.results import Path
from cvxreg.solve.grid import points_at
from cvxreg.solve.homotopy import knots
from cvxreg.solve.objective import Squares
from cvxreg.solve.records import Found
from cvxreg.solve.routes import TOLERANCE
from cvxreg.solve.run import report
from cvxreg.solve.setup import set_up
from cvxreg.support.arguments import number
from cvxreg.support.arrays import Array, soft_threshold
from cvxreg.support.memory import require_memory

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
    batches = [slice(start, start + BATCH) for start in range(0, len(lams), BATCH)]
    found = Found.join([_checked(objective, weights, lams[some], coefs[some]) for some in batches])
    found.values = problem.regularizer.values(coefs)
    route = "compressed rows > " * problem.compressed + "least angle regression"
    return report(problem, points_at(problem, lams), None, found, [route] * len(lams))


def _checked(objective: Squares, weights: Array, lams: Array, coefs: Array) -> Found:
    """These knots with their optimality residuals, recomputed from the rows."""
    count, limits = len(lams), lams[:, None] * weights
    intercepts = np.zeros((count, 1))
    evaluation = objective.evaluate(coefs, intercepts)
    gradients = evaluation.gradients
    imbalance = np.where(coefs == 0, soft_threshold(gradients, limits), gradients + limits * np.sign(coefs))
    residuals = objective.residuals(imbalance, evaluation)
    if not (passed := residuals <= TOLERANCE).all():
        raise SolverError(
            f"The knot at lam={lams[passed.argmin()]:g} failed the optimality check, with a residual of "
            f"{residuals[passed.argmin()]:.1e}. Stop earlier with min_ratio, or remove nearly duplicate columns."
        )
    found = Found(coefs, np.zeros((count, 0)), np.zeros(count), np.ones(count, bool), intercepts=intercepts)
    found.losses, found.residuals, found.gaps = evaluation.values, residuals, np.full(count, np.nan)
    return found
