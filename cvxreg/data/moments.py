"""Weighted means and centred sums of squares of X and y, from one pass and without cancellation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS

FAR = 1e3
"""A column whose squared mean is this many times its variance is moved to its own origin before any squaring."""


@dataclass(frozen=True)
class Moments:
    """Moments of the columns of X, followed by those of y and of any offset."""

    count: int
    weight: float
    mean: Array
    squares: Array
    gram: Array | None
    """All centred cross-products, where they were asked for."""
    lightest: float = 1.0
    """The least positive weight of a row."""

    @property
    def constant(self) -> Array:
        """Which columns vary by no more than their rounding."""
        return self.squares <= self.weight * (4 * EPS * self.mean) ** 2

    @property
    def far(self) -> Array:
        """Which columns lie so far from 0 that squaring them uncentred would cancel digits."""
        return self.weight * self.mean**2 > FAR * self.squares

    @property
    def deviation(self) -> Array:
        """Standard deviations with divisor n; exactly 0 for constant columns."""
        return np.where(self.constant, 0.0, np.sqrt(np.abs(self.squares) / self.weight))


def responses(block: Block) -> Array:
    """The columns that follow X in `Moments`, as rows."""
    y = block.y.reshape(block.X.n, -1).T
    return y if block.offset is None else np.vstack([y, block.offset.reshape(block.X.n, -1).T])


def measure(rows: Rows, *, gram: bool) -> Moments:
    """The moments of all rows."""
    return rows.reduce(partial(block_moments, gram=gram), merge)


def block_moments(block: Block, *, gram: bool) -> Moments:
    """The moments of one block. They are not finite if X is not."""
    X, origin = block.X, None
    with np.errstate(all="ignore"):
        if X.n * X.p > 100_000 and X.n > 1000 and X.stored > X.n * X.p // 2:
            sample = X.rows(slice(None, None, X.n // 64)).dense()
            origin = _origin(block, sample.mean(0) ** 2 > FAR / 2 * sample.var(0))
        moments = _moments_about(block, origin, gram)
        moved = moments.mean[: X.p] if origin is None else moments.mean[: X.p] - origin
        if (far := moments.weight * moved**2 > FAR * moments.squares[: X.p]).any():
            moments = _moments_about(block, _origin(block, far if origin is None else far | (origin != 0)), gram)
    return moments


def _origin(block: Block, far: Array) -> Array | None:
    """The heaviest row's values in the far columns. Subtracting them leaves a constant column exactly 0."""
    heaviest = 0 if block.weight is None else int(block.weight.argmax())
    return np.where(far, block.X.rows(slice(heaviest, heaviest + 1)).dense()[0], 0.0) if far.any() else None


def _moments_about(block: Block, origin: Array | None, gram: bool) -> Moments:
    X, p = block.X if origin is None else block.X.shifted(origin), block.X.p
    w = block.weight_or_ones
    weight, Y = float(w.sum()), responses(block)
    first = Y[:, :1]
    Y = Y - first
    y_mean = Y @ w / weight
    Y -= y_mean[:, None]
    weighted = Y if block.weight is None else Y * w
    products = None
    if gram:
        sums = X.correlate(np.concatenate([w[None], weighted]))
        mean = sums[0] / weight
        products = np.empty((p + len(Y),) * 2)
        products[:p, :p] = X.gram(block.weight) - sums[0] * mean[:, None]
        products[p:, :p] = sums[1:] - weighted.sum(1)[:, None] * mean
        products[:p, p:], products[p:, p:] = products[p:, :p].T, weighted @ Y.T
        squares = products.diagonal()
    else:
        mean = X.correlate(w[None])[0] / weight
        squares = np.concatenate([X.squares(block.weight) - weight * mean**2, (weighted * Y).sum(1)])
    mean = np.concatenate([mean if origin is None else mean + origin, y_mean + first[:, 0]])
    return Moments(X.n, weight, mean, squares, products, float(w.min(initial=np.inf, where=w > 0)))


@np.errstate(all="ignore")  # the caller reports moments that are not finite
def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of the union, by the update of Chan, Golub and LeVeque. Parts of weight 0 are left out."""
    parts = [part for part in parts if part.weight > 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    weights = np.array([part.weight for part in parts])
    moves = np.array([part.mean for part in parts]) - parts[0].mean
    move = weights @ moves / weights.sum()
    apart = (moves - move) * np.sqrt(weights)[:, None]
    squares = sum((part.squares for part in parts), (apart * apart).sum(0))
    grams = [part.gram for part in parts if part.gram is not None]
    gram = sum(grams, apart.T @ apart) if len(grams) == len(parts) else None
    count, lightest = sum(part.count for part in parts), min(part.lightest for part in parts)
    return Moments(count, float(weights.sum()), parts[0].mean + move, squares, gram, lightest)
