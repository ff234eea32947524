"""How a fit answers to a small change in its data: the Hessians of the loss and of the penalties along its face."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, solve_triangular

from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Design
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block, Rows
from cvxreg.errors import InputError
from cvxreg.forms.atoms.smooth import total_jet
from cvxreg.forms.form import BUDGETS
from cvxreg.forms.loss import SMOOTH, Curves, RowLoss, Unread
from cvxreg.model import Model
from cvxreg.parts.budgeted import with_budget
from cvxreg.parts.losses import Loss
from cvxreg.results import Fit
from cvxreg.selection.placement import Placement, free_directions, null_space, placements, strengths_of
from cvxreg.support.arrays import Array, Matrix, flat_index
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import EPS

NULL_PIVOT = 1e-11
"""A pivot of a Hessian with a unit diagonal is rounding below this."""
INTERPOLATED = 1e-9
"""A row lies on a knot of its loss if it is this close, relative to the spread of y."""
MOST_SHARED_COLUMNS = 3000
"""Up to this many columns in use along a path, one Hessian of squared loss serves all its points."""


@dataclass(frozen=True)
class Moves:
    """The changes `basis @ u` of the flattened coefficients, with `rows @ u` = 0, that keep a fit on its face."""

    basis: Matrix
    rows: Matrix
    curvature: Matrix
    """The Hessian in u of the penalties, and of the budgets times their multipliers."""
    is_plain: bool
    """Whether the form has no variables but the coefficients, so that the basis is independent."""

    @classmethod
    def of(cls, placement: Placement, strengths: Array) -> "Moves":
        """A budget that binds holds its penalty's value. With an infinite multiplier, it holds whatever bends that."""
        held: list[Any] = []
        for role in (BUDGETS + np.flatnonzero(strengths[BUDGETS:])).tolist():
            if np.isfinite(strengths[role]):
                held.append(placement.gradient(role)[None])
            else:
                held.append(placement.face(np.eye(len(strengths))[role]).bend.sparse())
        face = placement.face(np.where(np.isfinite(strengths), strengths, 1.0))
        basis, rows = free_directions(face, held)
        return cls(
            placement.to_coef @ basis, rows, basis.T @ face.bend.sparse() @ basis, face.form.width == face.form.size
        )


def moves_of(fits: Sequence[Fit], data: Dataset, refusal: str) -> list[Moves | None]:
    """Each fit's moves, or None if its zeros and ties are not exact, so that they are in doubt."""
    smooth = fits[0].model.loss.is_squares or read_rows(fits[0].model.loss, data.sample, refusal).kind == SMOOTH
    if with_budget(fits[0].model, data)[0] is not fits[0].model:  # the fit does not show its multiplier
        fits = [cast(Model, with_budget(fit.model, data)[0]).fit(data) for fit in fits]
    return [
        Moves.of(place, strengths_of(fit)) if fit.polished or (smooth and place.form.is_quadratic) else None
        for fit, place in zip(fits, placements(fits, data, refusal), strict=True)
    ]


def read_rows(loss: Loss, y: Array, refusal: str) -> RowLoss:
    """The loss of these rows, or an `InputError` with the text `refusal` if its second derivatives are not known."""
    if loss.outer is not None:
        raise InputError(refusal.format(f"{loss!r} is not a sum over rows"))
    found = loss.on(y, compare=False)
    if isinstance(found, Unread) and found.derivatives is None:
        raise InputError(refusal.format(f"cvxreg cannot read {found.reasons[0]}"))
    return found


@dataclass(frozen=True)
class Sensitivity:
    """Hessians in some directions, which move the intercepts and the coefficients of `columns`, less their `origin`."""

    columns: Array
    origin: Array
    directions: Any
    hessian: Array | None
    """The loss's in those intercepts and coefficients themselves."""
    loss: Array
    penalty: Array
    interpolated: int
    """How many more directions the rows that lie on a knot of the loss hold still."""
    scale: Array
    """The size of each direction, against which a pivot counts as rounding."""

    def centred(self, X: Design) -> Design:
        """Its columns of X, less their origin."""
        X, origin = X.columns(self.columns), np.nan_to_num(self.origin)
        return X.shifted(origin) if origin.any() else X

    def factor(self) -> tuple[Array, Array, Array]:
        """The independent directions, their sizes, and the Cholesky factor of the whole Hessian in those units."""
        total, scale = self.loss + self.penalty, self.scale
        if not len(total):
            return np.zeros(0, int), scale, total
        root, order, rank, _ = lapack.dpstrf(total / scale / scale[:, None], tol=NULL_PIVOT)
        kept = order[:rank] - 1
        return kept, scale[kept], root[:rank, :rank]

    def divergence(self) -> float:
        """The trace of H (H + P)^+, and one for each interpolated direction."""
        (kept, scale, root), shrunk = self.factor(), 0.0
        if len(kept) and self.penalty.any():
            half = solve_triangular(root, self.penalty[np.ix_(kept, kept)] / scale / scale[:, None], trans="T")
            shrunk = np.trace(solve_triangular(root, half.T, trans="T"))
        return self.interpolated + len(kept) - shrunk


def sensitivities(
    fits: Sequence[Fit], moves: Sequence[Moves | None], rows: Rows, refusal: str
) -> Iterator[Sensitivity | None]:
    """One for each fit whose moves are known, on the rows of positive weight."""
    model, moments, p = fits[0].model, measure(rows, gram=False), len(fits[0].coef)
    width, origin = fits[0].coef[0].size, moments.mean[:p] * moments.far[:p] * model.centres
    if model.centres and moments.constant[:p].any():
        origin = np.where(moments.constant[:p], np.nan, origin)
    used = [np.unique(each.basis.nonzero()[0] // width) if each else np.zeros(0, int) for each in moves]
    union = np.unique(np.concatenate(used))
    known = read_rows(model.loss, rows.y, refusal) if isinstance(rows, Block) and not model.loss.is_squares else None
    hessians = partial(_hessians, rows, known, origin, float(moments.deviation[p:].max()))
    shared = hessians(fits[0], union) if model.loss.is_squares and len(union) <= MOST_SHARED_COLUMNS else None
    for fit, own, columns in zip(fits, moves, used, strict=True):
        index = flat_index(np.append(0, 1 + np.searchsorted(union, columns)), width)
        found = own and (hessians(fit, columns) if shared is None else [shared[0][np.ix_(index, index)]])
        yield own and _along(fit, own, columns, origin[columns], *found)  # type: ignore[misc]


def _hessians(rows: Rows, known: RowLoss | None, origin: Array, spread: float, fit: Fit, columns: Array) -> list[Array]:
    """The loss's Hessian in the intercepts and these columns; and if it has kinks, the Gram matrix of the rows on them.

    An origin of NaN blanks a column.
    """
    loss, width = fit.model.loss, prod(fit.coef.shape[1:])
    require_memory(48.0 * (width * len(columns)) ** 2, "The Hessian on the fit's face")
    place = (fit.coef, fit.intercept, columns, np.nan_to_num(origin[columns]))
    totals = rows.total(partial(_block_hessians, loss, known, *place, spread))
    seen = np.repeat(np.append(True, ~np.isnan(origin[columns])), width)
    factor = np.outer(seen, seen) * (loss.factor * loss.row_weight(fit.context.total_weight))
    return [total.reshape(factor.shape) * factor for total in totals]


def _block_hessians(
    loss: Loss, known: Any, coef: Array, intercept: Any, columns: Array, origin: Array, spread: float, block: Block
) -> tuple[Array, ...]:
    X, width = block.X.columns(columns), prod(coef.shape[1:])
    X = X.shifted(origin) if origin.any() else X
    if loss.is_squares:
        return (cross_products(X, block.weight_or_ones, width),)
    eta, known = block.linear_predictor(coef, intercept), known or loss.on(block.y, compare=False)
    if loss.compares_rows:
        return (np.pad(loss.on_weighted(block.y, block.weight_or_ones).jet(eta)[2].between(X), (1, 0)),)
    if known.kind == SMOOTH:
        return (cross_products(X, block.weigh(known.jet(eta)[2]), width),)
    assert isinstance(known, Curves)
    u = eta.ravel() + known.offset
    noise = INTERPOLATED * spread + 1e3 * EPS * (np.abs(known.offset) + np.abs(intercept).max())
    second = known.table.face(u, 0 * u, noise + 0 * u).across + (total_jet(known.smooth, u)[2] if known.smooth else 0)
    held = (second == np.inf).reshape(eta.shape)
    return cross_products(X, block.weigh(np.where(held, 0.0, second.reshape(eta.shape))), width), cross_products(
        X, 1.0 * held, width
    )


def cross_products(X: Any, second: Array, width: int) -> Array:
    """The cross-products of a column of ones and X, given a weight for each row, output or pair of outputs."""
    products = np.zeros((X.p + 1, width, X.p + 1, width))
    for k, m in np.ndindex(width, width):
        if second.ndim == 3 or (k == m and second.any()):
            weights, part = second[(slice(None), k, m)[: second.ndim]], products[:, k, :, m]
            part[0, 0], part[1:, 1:] = weights.sum(), X.cross(X, weights)
            part[0, 1:] = part[1:, 0] = X.correlate(weights[None])[0]
    return products


def _along(fit: Fit, moves: Moves, columns: Array, origin: Array, hessian: Array, gram: Any = None) -> Sensitivity:
    """The Hessians in the directions that neither the face nor an interpolated row holds."""
    width = prod(fit.coef.shape[1:])
    parts = [fit.model.intercept * sp.eye_array(width), moves.basis[flat_index(columns, width)]]
    directions = sp.block_diag(parts, format="csr")
    H, G = (None if each is None else directions.T @ (directions.T @ each).T for each in (hessian, gram))
    assert H is not None
    P, interpolated = np.zeros(H.shape), 0
    P[width:, width:] = moves.curvature.toarray()
    if moves.rows.shape[0]:
        rows = sp.hstack([sp.csr_array((moves.rows.shape[0], width)), moves.rows])
        N = null_space(rows, _scale(H + P if G is None else H + G))
        directions, H, P, G = directions @ N, N.T @ H @ N, N.T @ P @ N, None if G is None else N.T @ G @ N
    if G is not None and len(G):
        scale = np.ones(len(G)) if moves.rows.shape[0] else _scale(G)
        values, vectors = np.linalg.eigh(G / scale / scale[:, None])
        N = vectors[:, values <= NULL_PIVOT] / scale[:, None]
        N, interpolated = N if H.any() else N[:, :0], len(G) - N.shape[1]
        directions, H, P = directions @ N, N.T @ H @ N, N.T @ P @ N
    scale = np.ones(len(H)) if moves.rows.shape[0] and G is None else _scale(H + P)
    return Sensitivity(columns, origin, directions, hessian, H, P, interpolated, scale)


def _scale(matrix: Array) -> Array:
    return np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
