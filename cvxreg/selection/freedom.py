"""Degrees of freedom: the divergence of the fitted values in y, which by Stein's lemma is unbiased for them.

Near almost every y the fit stays on the same kinks, and moves only in the directions that they leave free. With H the
loss's Hessian and P the penalty's in those directions, the divergence is the trace of H (H + P)^+. This covers the
results of Zou, Hastie and Tibshirani (lasso), Tibshirani and Taylor (generalized lasso), Vaiter and others (groups)
and Kato (constraints). For a piecewise-linear loss it is the rank of the interpolated rows (Li and Zhu).
"""

from contextlib import suppress
from math import prod
from operator import methodcaller
from typing import Any

import numpy as np

from cvxreg.data.dataset import Dataset, prepare_again
from cvxreg.data.folds import total_weight
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.budgeted import with_budget
from cvxreg.results import Fit, Path
from cvxreg.selection.placement import needs_response, nullity, plainly_scaled
from cvxreg.selection.ridge import quadratic_forms, spectra
from cvxreg.selection.sensitivity import moves_of, sensitivities
from cvxreg.selection.supports import Dependent, Supports
from cvxreg.solve.problem import regularizer_of
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

UNKNOWN = "The degrees of freedom are not known for this model: {}. Choose lambda with cross_validate instead."


def degrees_of_freedom(
    result: Fit | Path, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
) -> Any:
    """The degrees of freedom of a `Fit`, or of each point of a `Path`, not counting the intercept.

    Give the data that it was fitted to; squared loss mostly needs no y. Raises `InputError` where they are not known,
    as for a part that cannot be read. The value is NaN for a fit whose zeros could not be made exact.
    """
    blind = y is None and hasattr(X, "shape") and isinstance(result, Fit | Path) and result.model.loss.is_squares
    if blind:
        coef = result.coef if isinstance(result, Fit) else result.coefs[0]
        y = np.zeros((int(X.shape[0]), *coef.shape[1:]))
    dataset = fitted_data(result, X, y, sample_weight, offset, data)
    if blind and _needs_y(result.model, dataset):
        raise InputError(f"The degrees of freedom of {result.model!r} depend on y. Pass it too.")
    values = count_freedom(result, dataset)
    return values if isinstance(result, Path) else float(values[0])


def _needs_y(model: Any, data: Dataset) -> bool:
    return with_budget(model, data)[0] is not model or needs_response(regularizer_of(model, data, None, True).form)


def fitted_data(result: Any, X: Any, y: Any, sample_weight: Any, offset: Any, data: Any) -> Dataset:
    """The validated data, checked against what the result remembers of them."""
    if not isinstance(result, Fit | Path):
        raise InputError(f"The first argument must be a Fit or a Path, not {brief(result)}. Fit the model first.")
    model, context = result.model, result.context
    dataset = prepare_again(model, context.columns, X, y, sample_weight, offset, data)
    (weight,) = dataset.rows.total(total_weight)
    given, fitted = dataset.columns, context.columns
    renamed = given.names is not None and fitted.names is not None and given.names != fitted.names
    differences = {
        "columns": given.count != fitted.count or renamed,
        "rows or sample_weight": not np.isclose(weight, context.total_weight, rtol=1e-9, atol=0),
        "offset": dataset.has_offset != context.has_offset,
    }
    if any(differences.values()):
        found = " and ".join(name for name, differs in differences.items() if differs)
        raise InputError(f"These are not the data of the fit: they differ in their {found}. Pass the same arguments.")
    return dataset


def intercept_count(fit: Fit) -> int:
    """How many free intercepts the model has."""
    return fit.model.intercept * (prod(fit.coef.shape[1:]) - fit.model.loss.shift_invariant)


def count_freedom(result: Fit | Path, data: Dataset) -> Array:
    """The degrees of freedom at each point."""
    if (supports := Supports.of(result, data)) is not None and quadratic_forms(result.model, data) is None:
        with suppress(Dependent):
            return np.maximum(supports.divergences() - result.model.intercept, 0.0)
    fits = list(result) if isinstance(result, Path) else [result]
    fits, data = plainly_scaled(fits, data)
    model, rows = fits[0].model, data.rows.transform(methodcaller("weighted_only"))
    forms = quadratic_forms(model, data) if all(fit.model.penalty is model.penalty for fit in fits) else None
    if forms is not None and isinstance(rows, Block) and not data.is_signal:
        hats, width = spectra(model, rows, forms, np.array([fit.lam for fit in fits])), prod(data.outputs)
        return np.array([width * (hat.free.shape[1] - model.intercept + hat.kept(mu).sum()) for hat, mu in hats])
    moves = moves_of(fits, data, UNKNOWN)
    whole_signal = data.is_signal and rows is data.rows and model.loss.is_squares and not model.intercept
    if whole_signal and all(each is None or (each.is_plain and not each.curvature.count_nonzero()) for each in moves):
        return np.array([nullity(each.rows) if each else np.nan for each in moves], float)
    found = sensitivities(fits, moves, rows, UNKNOWN)
    return np.array([max(each.divergence() - intercept_count(fits[0]), 0.0) if each else np.nan for each in found])
