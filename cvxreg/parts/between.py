"""`NonCrossing` between the rows, as an order at finitely many points.

The levels must be in order wherever each smooth term is in its hull, and the other columns are in that of the rows.
With J hulls, the least gap between two levels is g + m_1 + ... + m_J, where g is that of the intercepts and m_j the
least over hull j. It is at least 0 exactly if there are shares u_j that sum to 0 with every g + J m_j + u_j at least 0.
That is an order at J times each hull's corners, once the u_j are coefficients of columns that are 0 in the data.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense, Design, Sparse
from cvxreg.data.hull import Hull, hulls_of
from cvxreg.data.moments import measure
from cvxreg.parts.constraints.noncrossing import at_training_rows
from cvxreg.parts.declare import pin_constant_columns
from cvxreg.parts.penalties import Budget
from cvxreg.parts.restrict import restricted
from cvxreg.parts.specification import Specification
from cvxreg.support.arrays import Array


def solve_between(model: Specification, data: Dataset, solve: Callable[[Any, Dataset], Any]) -> Any:
    """The model's `Fit` or `Path`, from what `solve` gives for the model that orders its levels at points."""
    block, columns = data.rows.collect(""), data.columns
    seen, p = block.weighted_only(), columns.count
    hulls = hulls_of(columns, seen.X)
    more = tuple(f"(share {place})" for place in range(len(hulls) - 1))
    points = _widened(seen.X, len(more), _corners(hulls))

    def placed(each: Any) -> Any:
        if getattr(each, "order", None) is None:
            return each
        own = points if at_training_rows(each) else _widened(each.bind(columns).points, len(more))
        return each._with(at=None, points=own)

    deviation = measure(seen, gram=False).deviation[:p] if model.standardize else None
    inner = model if deviation is None else _standardized(model, data, deviation)
    inner = restricted(inner.replace(constraints=list(map(placed, inner.constraints))), slice(0, p))
    wide = Columns(p + len(more), (columns.names or ()) + more, (columns.terms or ()) + more)
    rows = replace(block, X=_widened(block.X, len(more)))
    result = solve(inner, replace(data, rows=rows, columns=wide, moments=None))

    count = len(model.constraints) - len(model.budgets)
    narrow = {"columns": columns, "deviation": deviation, "column_deviation": result.context.column_deviation[:p]}
    result = replace(result, model=model, context=replace(result.context, **narrow))
    if hasattr(result, "coefs"):
        return replace(result, coefs=result.coefs[:, :p], duals=[each[:count] for each in result.duals])
    return replace(result, coef=result.coef[:p], duals=result.duals[:count])


def _corners(hulls: list[Hull]) -> Any:
    """Each hull's points times their number, with its share u_j. The last share is minus the sum of the others."""
    shares = np.vstack([np.eye(len(hulls) - 1), -np.ones(len(hulls) - 1)])
    owners = np.repeat(np.arange(len(hulls)), [hull.points.shape[0] for hull in hulls])
    apart = sp.csc_array(sp.block_diag([sp.csr_array(hull.points) for hull in hulls]))
    places = np.argsort(np.concatenate([hull.places for hull in hulls]))
    return sp.hstack([len(hulls) * apart[:, places], sp.csc_array(shares[owners])])


def _widened(X: Design, count: int, below: Any = None) -> Design:
    """X with columns of zeros beside it, and these rows below."""
    if sp.issparse(X.matrix):
        top = sp.hstack([X.matrix, sp.csc_array((X.n, count))], format="csc")
        return Sparse(top if below is None else sp.vstack([top, below], format="csc"))
    top = np.hstack([X.matrix, np.zeros((X.n, count))])
    return Dense(top if below is None else np.vstack([top, below.toarray()]))


def _standardized(model: Specification, data: Dataset, deviation: Array) -> Specification:
    """The same model without `standardize`, which would hold the shares at 0 as it does any constant column."""

    def scaled(penalty: Any) -> Any:
        return penalty and penalty.bind(data.columns).of(sp.diags_array(deviation))

    constraints = [scaled(each.penalty) <= each.t if isinstance(each, Budget) else each for each in model.constraints]
    if model.intercept and not deviation.all():
        others = [each.bind(data.columns) for each in constraints if not isinstance(each, Budget)]
        constraints.append(pin_constant_columns(deviation == 0, others, data.shape))
    return model.replace(penalty=scaled(model.penalty), constraints=constraints, standardize=False)
