"""Degrees of freedom: the divergence of the fitted values in y, which by Stein's lemma is unbiased for them.

Near almost every y the fit stays on the same kinks, and moves only in the directions that they leave free. With H the
loss's Hessian and P the penalty's in those directions, the divergence is the trace of H (H + P)^+. This covers the
results of Zou, Hastie and Tibshirani (lasso), Tibshirani and Taylor (generalized lasso), Vaiter and others (groups)
and Kato (constraints). For a piecewise-linear loss it is the rank of the interpolated rows (Li and Zhu).
"""

from functools import partial
from math import prod
from operator import methodcaller
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, solve_triangular

from cvxreg.data.dataset import Dataset, prepare_again
from cvxreg.data.folds import total_weight
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block, Rows
from cvxreg.errors import InputError
from cvxreg.parts.losses import Loss
from cvxreg.results import Fit, Path
from cvxreg.selection.face import UNKNOWN, Face, face_of
from cvxreg.selection.pattern import null_space, nullity, units_of
from cvxreg.selection.ridge import quadratic_forms, spectra
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array, flat_index
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import EPS

DEPENDENT = 1e-11
INTERPOLATED = 1e-9
MOST_SHARED_COLUMNS = 3000
"""Up to this many columns in use along a path, one Hessian of squared loss serves all its points."""


def degrees_of_freedom(
    result: Fit | Path, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
) -> Any:
    """The degrees of freedom of a `Fit`, or of each point of a `Path`, not counting the intercept.

    Give the data that it was fitted to; squared loss needs no y. Raises `InputError` where they are not known, as
    for a custom penalty. The value is NaN for a fit whose zeros could not be made exact.
    """
    if y is None and hasattr(X, "shape") and isinstance(result, Fit | Path) and result.model.loss.is_squares:
        coef = result.coef if isinstance(result, Fit) else result.coefs[0]
        y = np.zeros((int(X.shape[0]), *coef.shape[1:]))
    values = count_freedom(result, fitted_data(result, X, y, sample_weight, offset, data))
    return values if isinstance(result, Path) else float(values[0])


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
    fits = list(result) if isinstance(result, Path) else [result]
    model, rows = fits[0].model, data.rows.transform(methodcaller("weighted_only"))
    loss, width = model.loss, prod(data.outputs)
    if loss.outer is not None or (loss.derivatives is None and loss.kinks is None):
        raise InputError(UNKNOWN.format(repr(loss)))
    forms = quadratic_forms(model, data) if all(fit.model.penalty is model.penalty for fit in fits) else None
    if forms is not None and isinstance(rows, Block) and not data.is_signal:
        hats = spectra(model, rows, forms, np.array([fit.lam for fit in fits]))
        return np.array([width * (hat.free.shape[1] - model.intercept + hat.kept(mu).sum()) for hat, mu in hats])
    faces = [face_of(fit) for fit in fits]
    whole_signal = data.is_signal and rows is data.rows and loss.is_squares and not model.intercept
    if whole_signal and not any(face.curvature.count_nonzero() for face in faces):
        return np.array([nullity(face.rows) if face.exact else np.nan for face in faces], float)
    moments = measure(rows, gram=False)
    p = data.columns.count
    origin = moments.mean[:p] * moments.far[:p] * model.intercept
    if model.intercept and moments.constant[:p].any():
        origin = np.where(moments.constant[:p], np.nan, origin)
    spread = float(moments.deviation[p:].max())
    used = [np.unique(face.basis.nonzero()[0] // width) for face in faces]
    union = np.unique(np.concatenate(used))
    shares = loss.is_squares and len(union) <= MOST_SHARED_COLUMNS
    shared = _hessian(rows, fits[0], union, origin, spread) if shares else None
    values = []
    for fit, face, columns in zip(fits, faces, used, strict=True):
        if shared is None:
            hessian = _hessian(rows, fit, columns, origin, spread)
        else:
            index = flat_index(np.append(0, 1 + np.searchsorted(union, columns)), width)
            hessian = shared[np.ix_(index, index)]
        values.append(_divergence(fit, face, columns, hessian) if face.exact else np.nan)
    return np.array(values)


def _hessian(rows: Rows, fit: Fit, columns: Array, origin: Array, spread: float) -> Array:
    """The Hessian of the loss in the intercepts and these columns' coefficients. An origin of NaN blanks a column."""
    loss, width = fit.model.loss, prod(fit.coef.shape[1:])
    require_memory(48.0 * (width * len(columns)) ** 2, "The degrees of freedom")
    visit = partial(_block_hessian, loss, fit.coef, fit.intercept, columns, np.nan_to_num(origin[columns]), spread)
    hessian = rows.total(visit)[0].reshape(width * (len(columns) + 1), -1)
    seen = np.repeat(np.append(True, ~np.isnan(origin[columns])), width)
    return hessian * np.outer(seen, seen) * (loss.factor * loss.row_weight(fit.context.total_weight))


def _block_hessian(
    loss: Loss, coef: Array, intercept: Any, columns: Array, origin: Array, spread: float, block: Block
) -> tuple[Array]:
    eta = block.linear_predictor(coef, intercept)
    if loss.kinks is None:
        second = loss.derivatives(eta, block.y)[1]
        second = block.weigh(second if np.ndim(second) else np.full(block.X.n, second))
    else:
        knot = loss.kinks(block.y).knot
        second = 1.0 * (np.abs(eta - knot) <= INTERPOLATED * spread + 1e3 * EPS * (np.abs(knot) + np.abs(intercept)))
    X, width = block.X.columns(columns), prod(coef.shape[1:])
    X = X.shifted(origin) if origin.any() else X
    hessian = np.zeros((X.p + 1, width, X.p + 1, width))
    for k, m in np.ndindex(width, width):
        if second.ndim == 3 or k == m:
            weights, part = second[(slice(None), k, m)[: second.ndim]], hessian[:, k, :, m]
            part[0, 0], part[1:, 1:] = weights.sum(), X.cross(X, weights)
            part[0, 1:] = part[1:, 0] = X.correlate(weights[None])[0]
    return (hessian,)


def _divergence(fit: Fit, face: Face, columns: Array, hessian: Array) -> float:
    width = prod(fit.coef.shape[1:])
    entries = flat_index(columns, width)
    to_coef = sp.diags_array(1 / units_of(fit.context, fit.coef.shape)[entries]) @ face.basis[entries]
    basis = sp.block_diag([fit.model.intercept * sp.eye_array(width), to_coef], format="csr")
    H, P = basis.T @ (basis.T @ hessian).T, np.zeros((basis.shape[1],) * 2)
    if fit.model.loss.kinks is None:
        P[width:, width:] = (face.basis.T @ face.curvature @ face.basis).toarray()
    if face.rows.shape[0]:
        rows = sp.hstack([sp.csr_array((face.rows.shape[0], width)), face.rows])
        N = null_space(rows, _scale(H + P))
        H, P = N.T @ H @ N, N.T @ P @ N
        scale = np.ones(len(H))
    else:
        scale = _scale(H + P)
    if not len(H):
        return 0.0
    root, order, rank, _ = lapack.dpstrf((H + P) / scale / scale[:, None], tol=DEPENDENT)
    shrunk = 0.0
    if rank and P.any():
        kept, root = order[:rank] - 1, root[:rank, :rank]
        half = solve_triangular(root, (P / scale / scale[:, None])[np.ix_(kept, kept)], trans="T")
        shrunk = np.trace(solve_triangular(root, half.T, trans="T"))
    return max(rank - shrunk - intercept_count(fit), 0.0)


def _scale(matrix: Array) -> Array:
    return np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
