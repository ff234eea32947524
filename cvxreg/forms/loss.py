"""A loss on some rows, as a function of their predictions. It is read on the user's own y, and only then shifted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from cvxreg.forms.atoms import Smooth, Table, piecewise
from cvxreg.forms.atoms.smooth import Jet, total_jet
from cvxreg.forms.atoms.softmax import LogSumExp, softmax_jet
from cvxreg.forms.form import Form
from cvxreg.forms.joint import Joint
from cvxreg.forms.maps import Selection
from cvxreg.forms.read import AGREEMENT, MISMATCH, describe
from cvxreg.forms.reading.value import Piece, Unreadable, Value
from cvxreg.forms.reading.walk import Reader
from cvxreg.support.arrays import Array, Shape, by_row, sum_by
from cvxreg.support.tolerances import TINY

SMOOTH, PIECEWISE_LINEAR, OTHER = "smooth", "piecewise linear", "neither smooth nor piecewise linear"
FAR = 1e12
"""How many typical steps away a prediction stands for infinity."""
CACHED_ENTRIES = 12_000


class Knots(NamedTuple):
    """A piecewise-linear loss, up to a constant: for each of its knots, max(below * r, above * r) at r = eta - knot."""

    knot: Array
    below: Array
    above: Array


class RowLoss(ABC):
    """Each row's loss. Predictions have the shape (n,) or (n, K)."""

    kind: str
    shape: Shape
    is_whole = False
    """Whether only the rows' weighted sum has a meaning."""

    @abstractmethod
    def values(self, eta: Array) -> Array:
        """The loss of each row."""

    def values_at_each(self, etas: Array) -> Array:
        """`values` at several predictions."""
        return np.array([self.values(eta) for eta in etas])

    def jet(self, eta: Array, damping: float = 0.0) -> Jet:
        """Those with two derivatives. Rows on a straight part get the share `damping` of their secant's curvature."""
        raise TypeError("Only a smooth loss has derivatives.")

    def jets(self, etas: Array, weights: Array, factor: float) -> tuple[Array, Array, Array]:
        """`jet` at predictions (L, K, n). The values, summed, and the second derivatives are weighted and scaled."""
        totals, firsts, seconds = np.empty(len(etas)), np.empty(etas.shape), np.empty(len(etas), object)
        for place, eta in enumerate(etas):
            values, first, second = self.jet(eta.T.reshape(self.shape))
            totals[place], firsts[place] = values @ weights * factor, first.T
            seconds[place] = second * (factor if isinstance(second, Joint) else by_row(weights * factor, second))
        return totals, firsts, np.stack(list(seconds)) if isinstance(second, np.ndarray) else seconds

    @abstractmethod
    def shifted(self, by: Any) -> Self:
        """The loss at eta + by."""

    def margins(self, spread: float) -> Callable[[Any], Any] | None:
        """If the loss has tails that fall for ever: expressions of a direction that are all >= 0 when no row rises."""
        if len(self.shape) > 1:
            return None
        with np.errstate(all="ignore"):
            near, further, far = (
                [self.values(np.full(self.shape, side * at)) for side in (1, -1)]
                for at in (10.0, 20.0, FAR * max(spread, 1))
            )
        rises = ~(np.array(far) <= near)
        if not (~rises & (np.array(further) < near)).any():
            return None
        if (rises[0] != rises[1]).all():
            return lambda direction: cp.multiply(1.0 * rises[1] - rises[0], direction)
        return lambda direction: cp.hstack(
            [cp.multiply(-1.0 * rises[0], direction), cp.multiply(1.0 * rises[1], direction)]
        )


@dataclass(frozen=True)
class Curves(RowLoss):
    """A sum of functions of single predictions, each of u = eta + offset, flattened row by row."""

    shape: Shape
    offset: Array
    table: Table
    smooth: tuple[Smooth, ...] = ()

    @property
    def kind(self) -> str:  # type: ignore[override]
        if self.table.is_bounded:
            return OTHER
        if not self.table.jumps.any():
            return SMOOTH
        return OTHER if self.smooth or self.table.curvatures.any() else PIECEWISE_LINEAR

    def _jet(self, u: Array) -> Jet:
        return total_jet(self.smooth if self.smooth and self.table is NOTHING else (self.table, *self.smooth), u)

    def _by_row(self, values: Array) -> Array:
        return values if len(self.shape) == 1 else values.reshape(self.shape).sum(1)

    def values(self, eta: Array) -> Array:
        return self._by_row(self._jet(eta.ravel() + self.offset)[0])

    def jet(self, eta: Array, damping: float = 0.0) -> Jet:
        u = eta.ravel() + self.offset
        value, first, second = self._jet(u)
        if damping and not second.all():
            second = np.where(second == 0, damping * np.abs(first) / (np.abs(u) + TINY), second)
        return self._by_row(value), first.reshape(self.shape), second.reshape(self.shape)

    def jets(self, etas: Array, weights: Array, factor: float) -> tuple[Array, Array, Array]:
        if len(self.shape) > 1:
            return super().jets(etas, weights, factor)
        totals, firsts, seconds = np.empty(len(etas)), np.empty(etas.shape), np.empty(etas.shape[::2])
        for some in _cached_runs(etas):
            values, firsts[some, 0], second = self._jet(etas[some, 0] + self.offset)
            totals[some] = values @ weights * factor
            np.multiply(second, weights * factor, out=seconds[some])
        return totals, firsts, seconds

    def values_at_each(self, etas: Array) -> Array:
        values = np.empty((len(etas), len(self.offset)))
        for some in _cached_runs(etas):
            values[some] = self._jet(etas[some].reshape(-1, len(self.offset)) + self.offset)[0]
        return values if len(self.shape) == 1 else values.reshape(etas.shape).sum(2)

    def shifted(self, by: Any) -> Self:
        return replace(self, offset=(self.offset.reshape(self.shape) + by).ravel())

    def margins(self, spread: float) -> Callable[[Any], Any] | None:
        return super().margins(spread) if self.smooth else None

    @property
    def centres(self) -> Array:
        """About where each entry's loss bends."""
        knots = self.table.knots
        finite = np.isfinite(knots)
        return np.where(finite, knots, 0.0).sum(1) / np.maximum(finite.sum(1), 1) - self.offset

    def knots(self) -> Knots:
        """Arrays of shape (knots, *shape). The first knot carries the slope on the far left."""
        table = self.table
        count = max(table.pieces - 1, 1)
        knot, below, above = np.zeros((3, len(table.edges), count))
        knot[:, : table.pieces - 1], above[:, : table.pieces - 1] = (
            np.where(table.jumps != 0, table.knots, 0.0),
            table.jumps,
        )
        # Half of each later jump goes to either side, so that a row held at its knot pulls neither way.
        below[:, 1:] = -above[:, 1:] / 2
        below[:, 0] = table.slopes[:, 0] - below[:, 1:].sum(1)
        each = (knot.T - self.offset, below.T, (below + above).T)
        return Knots(*(np.broadcast_to(a, (count, len(self.offset))).reshape(count, *self.shape) for a in each))


@dataclass(frozen=True)
class Softmax(RowLoss):
    """factor * (log(sum of exp(u)) - shares'u) + constant, for u = eta + offset. Each array has a row per output."""

    shape: Shape
    offset: Any
    shares: Array
    factor: Any
    constant: Any

    kind = SMOOTH

    def values(self, eta: Array) -> Array:
        return self.jet(eta)[0]

    def jet(self, eta: Array, damping: float = 0.0) -> Jet:
        value, first, second = softmax_jet(eta.T + self.offset, self.shares)
        if np.ndim(self.factor) or self.factor != 1:
            value, first, second = value * self.factor, first * np.reshape(self.factor, (-1, 1)), second * self.factor
        return value + self.constant, first, second

    def shifted(self, by: Any) -> Self:
        by = np.atleast_2d(by).T
        return replace(self, offset=self.offset + by)

    def margins(self, spread: float) -> Callable[[Any], Any] | None:
        output, row = np.nonzero(self.shares > 0)
        width = len(self.shares)
        return lambda direction: (
            direction[row.repeat(width), output.repeat(width)]
            - direction[row.repeat(width), np.tile(np.arange(width), len(row))]
        )


@dataclass(frozen=True)
class Unread(RowLoss):
    """A loss that only CVXPY can evaluate, perhaps with derivatives that its author gave."""

    shape: Shape
    function: Callable[[Array], Array]
    derivatives: Callable[[Array], Any] | None
    reasons: tuple[str, ...]
    offset: Any = 0.0
    is_whole: bool = False
    form: Form | None = None
    """For a loss on the whole sample: its terms in all the predictions, if they can be read."""

    def margins(self, spread: float) -> Callable[[Any], Any] | None:
        return None if self.is_whole else super().margins(spread)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return OTHER if self.derivatives is None else SMOOTH

    def values(self, eta: Array) -> Array:
        return self.function(eta + self.offset)

    def jet(self, eta: Array, damping: float = 0.0) -> Jet:
        assert self.derivatives is not None
        first, second = self.derivatives(eta + self.offset)
        second = np.full(len(eta), float(second)) if np.ndim(second) == 0 else second
        if damping and second.shape == eta.shape and not second.all():
            second = np.where(second == 0, damping * np.abs(first) / (np.abs(eta).max() + 1), second)
        return self.values(eta), first, second

    def shifted(self, by: Any) -> Self:
        return replace(self, offset=self.offset + by)

    def derivatives_match(self, at: Array, step: float) -> bool:
        """A convex function's slope lies between its difference quotients on either side."""
        with np.errstate(all="ignore"):
            left, middle, right = (self.values(at + by) for by in (-step, 0, step))
            slope = self.jet(at)[1].reshape(len(at), -1).sum(1) * step
        noise = (
            1e-6 * np.abs(slope)
            + 1e-11 * np.abs(middle)
            + 1e-14 * np.abs(at + self.offset).max() * np.abs(slope / step)
        )
        return not ((slope < middle - left - noise).any() or (slope > right - middle + noise).any())


def _cached_runs(etas: Array) -> list[slice]:
    """Runs of predictions that are short enough for a chain of array operations to stay in the cache."""
    step = max(CACHED_ENTRIES // etas[0].size, 1)
    return [slice(start, start + step) for start in range(0, len(etas), step)]


NOTHING = Table.of()
HALF_SQUARE = Table.of([], (0, 0, 1))


def squares(y: Array) -> Curves:
    """Half the squared residual."""
    return Curves(y.shape, -y.ravel(), HALF_SQUARE)


def read_loss(
    prediction: cp.Variable, rows: cp.Expression, shares: Array | None = None, *, compare: bool = True
) -> RowLoss | tuple[str, ...]:
    """The form of an expression with one entry per row, or the reasons why it has none.

    With `shares` it is a scalar, which is read if it is a sum over the rows, as that of their losses times these.
    """
    reader = Reader([prediction], by_row=True)
    try:
        value = reader.read([rows])
    except Unreadable as reason:
        return (f"the loss: {reason}",)
    if reader.unread:
        return tuple(f"{describe(node, prediction, 'prediction')}: {reason}" for node, reason in reader.unread)
    try:
        loss = _row_loss(value if shares is None else _by_row(value, len(shares)).times(1 / shares), prediction.shape)
    except Unreadable as reason:
        return (f"the loss: {reason}",)
    if compare:
        # Offsets hold y, so these points lie where the loss bends.
        centres = loss.centres.reshape(loss.shape) if isinstance(loss, Curves) else np.zeros(loss.shape)
        at = centres + (centres.std() or 1.0) * np.abs(np.sin(np.arange(1.0, centres.size + 1))).reshape(loss.shape) * 2
        prediction.save_value(at)
        with np.errstate(all="ignore"):
            wanted, found = np.reshape(rows.value, -1), loss.values(at)
            found = found if shares is None else np.array([found @ shares])
            inside = np.isfinite(found) & np.isfinite(wanted)  # beyond a domain CVXPY's values mean nothing
            size = np.abs(wanted[inside])
            if (np.abs(found - wanted)[inside] > AGREEMENT * (size + size.sum() / len(at))).any():
                return (MISMATCH,)
    return loss


def _by_row(total: Value, n: int) -> Value:
    """A scalar as the sum of n entries, each of which holds the terms on one row's predictions."""
    size = total.affine.width
    pieces = []
    for piece in total.pieces:
        if not isinstance(piece.map, Selection) or not isinstance(piece.atom, Table | Smooth | LogSumExp):
            raise Unreadable("it is not a sum over the rows")
        pieces.append(piece._replace(owner=piece.map.index[getattr(piece.atom, "starts", slice(None))] // (size // n)))
    slopes = Selection(np.arange(size), total.affine.adjoint(np.ones(1)), np.zeros(size), size)
    affine = Value(slopes).summed(np.arange(size) // (size // n), n).shifted(total.affine.offset / n).affine
    return Value(affine, tuple(pieces))


def _row_loss(value: Value, shape: Shape) -> RowLoss:
    n, size = shape[0], value.affine.width
    width, slopes = size // n, np.zeros(1)
    if value.has_slopes:
        if isinstance(value.affine, Selection):
            used = value.affine.gain != 0
            _require_own_row(value.affine.index[used], np.flatnonzero(used), width)
        else:
            _require_own_row(value.affine.matrix.indices, np.arange(n).repeat(value.affine.counts), width)
        slopes = value.affine.adjoint(np.ones(n))
    pieces = [_in_order(piece, n, width) for piece in value.pieces]
    if any(isinstance(piece.atom, LogSumExp) for piece in pieces):
        (atom, argument, _), *more = pieces
        if more or not atom.weights.all():
            raise Unreadable("it joins log_sum_exp with other terms")
        factor = float(atom.weights[0]) if (atom.weights == atom.weights[0]).all() else atom.weights
        shares = np.ascontiguousarray(-np.broadcast_to(slopes, size).reshape(shape).T / factor)
        offset = argument.offset.reshape(shape).T if argument.offset.any() else 0.0
        return Softmax(shape, offset, shares, factor, value.affine.offset + factor * (shares * offset).sum(0))
    offset = pieces[0].map.offset if pieces else np.zeros(size)
    atoms = [piece.atom.at(1, piece.map.offset - offset) if place else piece.atom for place, piece in enumerate(pieces)]
    tables = [atom for atom in atoms if isinstance(atom, Table)]
    if slopes.any() or value.affine.offset.any():
        tables.append(Table.line(np.repeat(value.affine.offset / width, width) - slopes * offset, slopes))
    smooth = tuple(atom for atom in atoms if isinstance(atom, Smooth))
    return Curves(shape, offset, piecewise.add(tables) if tables else NOTHING, smooth)


def _require_own_row(entries: Array, rows: Array, width: int) -> None:
    if (entries // width != rows).any():
        raise Unreadable("a row's loss depends on another row's prediction")


def _in_order(piece: Piece, n: int, width: int) -> Piece:
    """A piece whose rows are the predictions, each once and in order."""
    atom, argument, _ = piece
    if not isinstance(argument, Selection) or not isinstance(atom, Table | Smooth | LogSumExp) or not argument.is_plain:
        raise Unreadable("it is not a sum of functions of single predictions")
    if piece.owner is not None or width > 1 or not argument.is_identity:
        _require_own_row(argument.index, piece.owners(n)[atom.block_of(argument.size)], width)
    if argument.is_identity and (not isinstance(atom, LogSumExp) or len(atom.sizes) == n):
        return piece
    if isinstance(atom, Table):
        others = np.flatnonzero(np.bincount(argument.index, minlength=argument.width) == 0)
        key, offset = np.append(argument.index, others), np.append(argument.offset, np.zeros(len(others)))
        table, rows = piecewise.merged(Table.join([atom, NOTHING], [argument.size, len(others)]), offset, key)
        return Piece(table, Selection.of(np.arange(argument.width), argument.width).with_offset(offset[rows]))
    if isinstance(atom, Smooth) and (sum_by(argument.index, argument.gain, argument.width) == 1).all():
        return piece.take(np.argsort(argument.index), None)
    raise Unreadable("it treats the rows in several different ways")


def offset_like(offset: Array, shape: Shape) -> Array:
    """An offset that broadcasts against predictions of this shape."""
    return by_row(offset, np.empty((0,) * len(shape))) if offset.ndim == 1 else offset
