"""A rough fit, from Newton steps on a loss whose kinks are rounded off over a shrinking band."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import itemgetter

import numpy as np

from cvxreg.data.moments import Moments
from cvxreg.data.rows import Rows
from cvxreg.solve.engines.interior.pieces import design_of
from cvxreg.solve.outer.screening.rows import KnotRows, with_leverage
from cvxreg.solve.outer.screening.unknowns import Unknowns
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEPENDENT, TINY

DIRECTIONS = 4
MOST_STEPS = 25
FIRST_SHARE = 0.3
HESSIAN_ROWS = 60
"""Rows per column that are enough for a Hessian."""
MARGIN = 1.3
"""The band that is kept is this much wider than the part of it that is rounded."""

Step = Callable[[Array, Array, Array, float], Array]
"""`step(linear, quadratic, z, move)` roughly minimises a quadratic plus the regularizer, from z."""


@dataclass(frozen=True)
class Summary:
    """What the Gram matrix tells about the columns."""

    rows: Rows
    """With their leverage."""
    count: int
    gram: Array
    """The mean cross-products of one output's columns."""
    least_squares: Array

    @classmethod
    def of(cls, rows: Rows, unknowns: Unknowns, moments: Moments) -> "Summary":
        """From rows that know their kinks, and the moments of their columns and of y."""
        predictor, width = unknowns.predictor, unknowns.predictor.width
        assert moments.gram is not None
        p, scale = len(predictor.gain), unknowns.scale[::width]
        gain = np.append(predictor.gain, np.ones(len(scale) - p))
        mean = np.append(moments.mean[:p] - predictor.centre, np.ones(len(scale) - p)) * gain
        gram, pull = mean * mean[:, None], mean * moments.mean[p]
        gram[:p, :p] += moments.gram[:p, :p] * gain[:p] * gain[:p, None] / moments.weight
        pull[:p] += moments.gram[:p, p] * gain[:p] / moments.weight
        values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
        kept = values > DEPENDENT * values[-1]
        white = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
        few = white
        if white.shape[1] > DIRECTIONS:
            few = white @ _random_directions(white.shape[1])
        few = few.T * gain * np.sqrt(moments.count / moments.weight / max(few.shape[1], 1))
        leverage = partial(with_leverage, few[:, :p], few[:, p:].sum(1) - few[:, :p] @ predictor.centre)
        gram += np.diag(1e-12 * scale**2)
        return cls(rows.transform(leverage), moments.count, gram, np.repeat(white @ (pull @ white), width))


@lru_cache(16)
def _random_directions(size: int) -> Array:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((size, DIRECTIONS)))[0]


def first_fit(rows: KnotRows, unknowns: Unknowns, least_squares: Array) -> Array:
    """Least squares, or no slopes at all if outliers have spoiled those, with intercepts that suit the loss."""
    few = rows.some(np.arange(0, rows.X.n, rows.X.n // 400 + 1), np.ones(1))
    width, fits = len(few.knot), []
    shares = few.above.sum(1) / (few.above - few.below).sum(1)
    for z, handicap in ((least_squares.copy(), 1), (np.zeros(len(least_squares)), 3)):
        residuals = np.sort(few.residuals(unknowns, z))
        shift = residuals[np.arange(width), (shares * (few.X.n - 1)).astype(int)] * unknowns.predictor.centred
        z[-width:] -= shift
        fits.append((handicap * np.sort(np.abs(residuals - shift[:, None]))[:, few.X.n // 2].sum(), z))
    return min(fits, key=itemgetter(0))[1]


def smooth(
    rows: KnotRows, linear: Array, unknowns: Unknowns, gram: Array, z: Array, target: float, step: Step
) -> tuple[Array, Array | None]:
    """A fit, and for each output the half-width of a band around it that holds about `target` kinks.

    The slopes of the rounded loss balance at that fit, so the exact problem on the band has a solution. There is
    no such band if the fit passes through a multitude of tied kinks.
    """
    width, alive = len(rows.knot), rows.above > rows.below
    stiffness = np.maximum(-rows.below, rows.above) * (MARGIN / rows.leverage)
    nearness = np.where(alive, 1 / rows.leverage, np.nan)
    residuals = rows.residuals(unknowns, z)
    band = _first_band(np.abs(residuals) * nearness, alive, target)
    widest, first = band, FIRST_SHARE * _count(alive)
    for _ in range(MOST_STEPS):
        bend = stiffness / band
        unclipped = bend * residuals
        slopes = np.minimum(np.maximum(unclipped, rows.below), rows.above)
        inside = (slopes == unclipped) & alive
        hessian = np.zeros((len(z), len(z)))
        for k in range(width):
            hessian[k::width, k::width] = _hessian(rows, unknowns, gram, bend[k], np.flatnonzero(inside[k]))
        gradient = linear + unknowns.backward(rows.X, slopes)
        change = step(gradient - hessian @ z, hessian, z, float(band.mean())) - z
        if not np.isfinite(change).all():
            break
        moved = unknowns.forward(rows.X, change)
        length = _search(rows, unclipped, slopes, bend * moved, moved, change @ hessian @ change)
        z, residuals = z + length * change, residuals + length * moved
        away = np.abs(residuals) * nearness
        counts = _count(away <= band)
        each = change.reshape(-1, width)
        distance = np.sqrt(np.abs(((gram @ each) * each).sum(0)))[:, None] / band
        if distance.max() < 0.35 and (counts <= 1.3 * target).all():
            break
        crowded = _count(away <= band / 30) > np.maximum(counts / 2, target)
        narrowed = (band < widest / 3) & (counts > np.maximum(first, 2 * target))
        if length < 0.01 or (crowded | narrowed | (band < 1e-9 * widest) | (counts == 0)).any():
            return z, None
        band = band * np.maximum(target / (counts + 1), 1.2 * distance).clip(0.25, 1.0)
        band *= np.where(counts < target / 2, 1.5, 1.0)
    return z, band


def _count(mask: Array) -> Array:
    return np.array([[np.count_nonzero(each)] for each in mask])


def _first_band(distances: Array, alive: Array, target: float) -> Array:
    """Wide enough for a good share of the kinks."""
    bands = []
    for own, mask in zip(distances, alive, strict=True):
        own = own[mask]
        some = np.sort(own[:: len(own) // 500 + 1])
        share = min(max(FIRST_SHARE, target / (len(own) + 1)), 0.99)
        bands.append((some[int(share * len(some))] or some.mean() or 1.0) if len(some) else 1.0)
    return np.array(bands)[:, None]


def _hessian(rows: KnotRows, unknowns: Unknowns, gram: Array, bend: Array, inside: Array) -> Array:
    """One output's Hessian, with a little of what it would be on average, since few rows may define it."""
    count, weights = len(inside), bend[inside]
    if not count:
        return gram * (bend.max() + TINY)
    some = slice(None, None, count // (HESSIAN_ROWS * len(gram)) + 1)
    own = design_of(unknowns.bordered(rows.X.rows(inside[some]))).gram(weights[some] * some.step)
    return own + gram * (weights.sum() * 0.5 * len(gram) / (count / some.step + len(gram)))


def _search(rows: KnotRows, unclipped: Array, slopes: Array, rate: Array, moved: Array, expected: float) -> float:
    """A step length at which the slope along the step has risen by little more than the model expects of a full one.

    By the optimality of the step, the objective then falls. This needs no value of the penalty.
    """
    length = 1.0
    for _ in range(20):
        after = np.minimum(np.maximum(unclipped + length * rate, rows.below), rows.above)
        rise = np.vdot(after - slopes, moved)
        if not rise > 1.3 * expected:
            break
        length *= max(expected / rise, 0.2)
    return length
