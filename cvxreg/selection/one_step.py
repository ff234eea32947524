"""Each row's prediction without it, by one Newton step on the fit's face (Rahnama Rad and Maleki, 2020)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense, Design
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.forms.loss import SMOOTH
from cvxreg.results import Fit, Path
from cvxreg.selection.placement import plainly_scaled
from cvxreg.selection.sensitivity import Moves, Sensitivity, cross_products, moves_of, read_rows, sensitivities
from cvxreg.selection.supports import Dependent, Supports
from cvxreg.support.arrays import Array

REFUSAL = "leave_one_out cannot take this model: {}. Use cross_validate, whose cv may be the number of rows."
LEAST_ROOM = 1e-11
"""One minus a row's leverage is rounding noise below this."""
MOST_LEVERAGE = 0.66667
"""Beyond this mean leverage a wide sparse fit changes its face for nearly every row, and the score is erratic.
It lies just above 2/3, which a lasso's can equal, so that rounding does not decide."""
CHUNK_ENTRIES = 1 << 21


def predictions_without(path: Path, data: Dataset, out: Array) -> Array:
    """For each fit, each row's linear predictor once `out` of its weight is gone; or NaN where no step can tell.

    That is for the rows of positive weight.
    """
    if (supports := Supports.of(path, data)) is not None:
        with suppress(Dependent):
            return _on_supports(supports, out)
    fits, data = plainly_scaled(list(path), data)
    return np.array(list(_fit_by_fit(fits, data, data.rows.collect("").weighted_only(), out)))


def _on_supports(supports: Supports, out: Array) -> Array:
    block, done = supports.block, 0
    result, selects = np.empty((len(supports.path), block.X.n)), supports.free[:, 1:].sum(1) < block.X.p
    for etas, first, second, reach, drift in supports.leverages():
        some, done = slice(done, done + len(etas)), done + len(etas)
        derivatives = first[..., None], second[..., None, None]
        moves = _moves(
            block, out, supports.factor, *derivatives, reach[..., None, None], drift[..., None], selects[some]
        )
        np.add(etas, moves[..., 0], out=result[some])
    return result


def _moves(
    block: Block, out: Array, factor: float, first: Array, second: Array, reach: Array, drift: Array, selects: Array
) -> Array:
    """The change in each point's predictions, (L, n, K). The loss is a mean, so the penalty also gains on it."""
    width = first.shape[2]
    times, reach = np.multiply if width == 1 else np.matmul, reach * (factor * out)[:, None, None]
    pull, taken = times(reach, first[..., None])[..., 0], times(reach, second)
    pull -= drift * (out / block.total_weight)[:, None]
    if block.X.n <= block.X.p:
        leverage = np.einsum("likk,i->l", taken, block.weight_or_ones / out) / first[0].size
        pull[selects & (leverage > MOST_LEVERAGE)] = np.nan
    return _solved(np.subtract(np.eye(width), taken, out=taken), pull)


def _fit_by_fit(fits: Sequence[Fit], data: Dataset, block: Block, out: Array) -> Iterator[Array]:
    loss = fits[0].model.loss
    if loss.compares_rows or (known := read_rows(loss, block.y, REFUSAL)).kind != SMOOTH:
        raise InputError(REFUSAL.format(f"{loss!r} is not a smooth function of each row's prediction"))
    factor, n = loss.factor * loss.row_weight(block.total_weight), block.X.n
    moves, kernels = moves_of(fits, data, REFUSAL), Kernels(block, bool(fits[0].model.intercept))
    wide = [each is not None and kernels.serve(each) for each in moves]
    narrow = sensitivities(
        fits, [None if skip else each for each, skip in zip(moves, wide, strict=True)], block, REFUSAL
    )
    leverages = Leverages(loss.is_squares)
    for fit, own, by_kernel, found in zip(fits, moves, wide, narrow, strict=True):
        eta = block.linear_predictor(fit.coef, fit.intercept)
        _, first, second = known.jet(eta)
        if own is not None and by_kernel:
            X, found = kernels.reduce(own, block.weigh(second) * factor)
        elif found is not None:
            X = found.centred(block.X)
        else:
            yield np.full(eta.shape, np.nan)
            continue
        first = first.reshape(n, -1)
        each = first, _matrices(second, first.shape[1]), *leverages.of(X, found, block.weigh(first) * factor)
        selects = own is not None and own.basis.shape[1] - own.rows.shape[0] < fit.coef.size
        first, second, reach, drift = (part[None] for part in each)
        yield eta + _moves(block, out, factor, first, second, reach, drift, np.array([selects])).reshape(eta.shape)


def _matrices(second: Any, width: int) -> Array:
    """Each row's second derivatives as a matrix."""
    if second.ndim < 3:
        return second.reshape(len(second), -1, 1) * np.eye(width)
    return np.array([[second[:, k, m] for m in range(width)] for k in range(width)]).T


def _solved(room: Array, pull: Array) -> Array:
    if room.shape[-1] == 1:
        room[room <= LEAST_ROOM] = np.nan
        return np.divide(pull, room[..., 0], out=pull)
    alone = np.linalg.det(room) <= LEAST_ROOM
    room[alone], pull[alone] = np.eye(room.shape[-1]), np.nan
    return np.linalg.solve(room, pull[..., None])[..., 0]


@dataclass
class Leverages:
    """With S the Hessian and x a row: x' S^-1 x, and x' S^-1 times the loss's gradient."""

    is_squares: bool
    earlier: tuple[Array, Array] | None = None
    """A square root of S^-1 on the last face, and its x' S^-1 x, where the next face may only add to those."""
    columns: Array = field(default_factory=lambda: np.zeros(0, int))

    def of(self, X: Design, found: Sensitivity, first: Array) -> tuple[Array, Array]:
        """Both, for these weighted first derivatives."""
        width = first.shape[1]
        kept, scale, root = found.factor()
        directions = found.directions[:, kept]
        directions = (directions.toarray() if sp.issparse(directions) else directions) / scale
        half = solve_triangular(root, directions.T, trans="T").T if len(kept) else directions
        gradient = np.vstack([first.sum(0), X.correlate(first.T).T]).ravel()
        step = (half @ (gradient @ half)).reshape(-1, width)
        return self._reach(X, found, half, width), X.predict(step[1:].T).T + step[0]

    def _reach(self, X: Design, found: Sensitivity, half: Array, width: int) -> Array:
        """Along a lasso's path few directions come and go, so the change in S^-1 has a low rank."""
        repeats = self.is_squares and found.hessian is not None and not found.penalty.any()
        if repeats and self.earlier is not None and np.isin(self.columns, found.columns).all():
            before = np.zeros((X.p + 1, width, self.earlier[0].shape[1]))
            before[np.append(0, 1 + np.searchsorted(found.columns, self.columns))] = self.earlier[0].reshape(
                len(self.columns) + 1, width, before.shape[2]
            )
            overlap = half.T @ found.hessian @ before.reshape(len(half), -1)
            if np.allclose((overlap**2).sum(0), 1, 0, LEAST_ROOM):  # the last face lies within this one
                added = np.linalg.qr(overlap, mode="complete")[0][:, overlap.shape[1] :]
                self.earlier, self.columns = (half, self.earlier[1] + _squares(X, half @ added, width)), found.columns
                return self.earlier[1]
        reach = _squares(X, half, width)
        self.earlier, self.columns = (half, reach) if repeats else None, found.columns
        return reach


def _squares(X: Design, half: Array, width: int) -> Array:
    """For each row x, after a 1 for the intercepts: x' half half' x."""
    result, count = np.zeros((X.n, width, width)), half.shape[1]
    half, step = half.reshape(X.p + 1, width * count), CHUNK_ENTRIES // max(width * count, 1) + 1
    for start in range(0, X.n if count else 0, step):
        rows = ((X.rows(slice(start, start + step)) if step < X.n else X).matrix @ half[1:] + half[0]).reshape(
            -1, width, count
        )
        result[start : start + step] = np.einsum("ikc,imc->ikm", rows, rows)
    return result


@dataclass
class Kernels:
    """Under a ridge, more columns than rows act as n columns with the same cross-products between rows."""

    block: Block
    intercept: bool
    earlier: tuple[Array, Array] | None = None
    """The columns' last variances under the ridge, as shares of the largest, and the root of their kernel."""

    def serve(self, moves: Moves) -> bool:
        """Whether each direction is one coefficient, bent alike for all outputs, and they outnumber the rows."""
        basis, curvature, p = moves.basis, moves.curvature, self.block.X.p
        count, width = basis.shape[1], basis.shape[0] // p
        if count <= width * self.block.X.n or moves.rows.shape[0] or basis.nnz > count or not moves.is_plain:
            return False
        bends, is_diagonal = self._bends(moves), curvature.count_nonzero() == np.count_nonzero(curvature.diagonal()) > 0
        return bool(is_diagonal and (bends[:, :1] == bends).all())

    def _bends(self, moves: Moves) -> Array:
        """Each coefficient's curvature, which is infinite where it is held."""
        squares = moves.basis * moves.basis
        sizes = squares.sum(1)
        bends = np.where(sizes > 0, squares @ moves.curvature.diagonal() / np.where(sizes > 0, sizes, 1.0) ** 2, np.inf)
        return bends.reshape(self.block.X.p, -1)

    def reduce(self, moves: Moves, second: Any) -> tuple[Design, Sensitivity]:
        """The unpenalized columns and those n, with the Hessians in them."""
        X, bends = self.block.X, self._bends(moves)
        width, bends = bends.shape[1], bends[:, 0]
        least, plain = bends[bends > 0].min(), np.flatnonzero(bends == 0)
        shares = least / np.where(bends > 0, bends, np.inf)
        if self.earlier is None or not np.allclose(shares, self.earlier[0], LEAST_ROOM, 0):
            used = np.flatnonzero(shares)
            scaled = self._centred(used) * np.sqrt(shares[used])
            self.earlier = shares, np.transpose(np.linalg.qr(scaled.T, mode="r"))
        X = Dense(np.hstack([self._centred(plain), self.earlier[1]]))
        penalty = np.repeat(np.r_[np.zeros(1 + len(plain)), np.full(X.p - len(plain), least)], width)
        directions = np.diag(np.repeat(np.r_[self.intercept, np.ones(X.p)], width))
        loss = directions @ cross_products(X, second, width).reshape(len(penalty), -1) @ directions
        sizes = np.sqrt(loss.diagonal() + penalty)
        scale = np.where(sizes > 0, sizes, 1.0)
        return X, Sensitivity(np.arange(X.p), np.zeros(X.p), directions, None, loss, np.diag(penalty), 0, scale)

    def _centred(self, columns: Array) -> Array:
        values = self.block.X.columns(columns).dense()
        return values - self.intercept * values.mean(0)
