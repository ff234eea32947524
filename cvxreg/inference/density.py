"""The scores of a quantile fit, whose Hessian weighs each row by the density of y at its fitted quantile.

It is Powell's (1991) kernel estimate, changed in three ways so that intervals keep their level when spreads differ.

- Each row has its own bandwidth, in proportion to its spread. That comes from a regression of log |residual| on the
  columns, shrunk toward a constant as James and Stein do.
- The bandwidth and the mean density come from the scaled residuals' own quantiles, a Hall and Sheather (1988) step to
  either side of the fit. The mean density is then Siddiqui's difference quotient, and assumes no normal shape.
- The rows that the fit passes through say nothing about the density, and get the mean.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from cvxreg.data.rows import Block, Rows
from cvxreg.inference.scores import Slice, chained
from cvxreg.inference.sketch import Sketch, sketches
from cvxreg.inference.span import Span, gram
from cvxreg.results.inference import Unavailable
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.tolerances import EPS

ON_THE_FIT = 1e-9
"""A residual below this share of their mean size is 0."""
STEPS = np.linspace(0.5, 1, 6)
"""Quantiles at these shares of the step are averaged, since single order statistics are noisy."""
REACH = 6.0
"""Beyond this many bandwidths the kernel is below 2e-8 of its peak, and rows are skipped."""


@dataclass(frozen=True)
class QuantileScores:
    """For rows whose y holds the residuals over their spreads, and whose `eta` holds those spreads."""

    levels: Array
    bandwidths: Array
    densities: Array
    """The mean density of the scaled residuals at 0."""
    kernel_means: Array

    def scores(self, rows: Slice, times: Array) -> Matrix:
        return chained(np.where(rows.y == 0, 0.0, (rows.y < 0) - self.levels), times, rows.Z)

    def hessians(self, rows: Slice) -> Array:
        blocks = []
        for k, (scaled, spread) in enumerate(zip(rows.y.T, rows.eta.T, strict=True)):
            near = np.flatnonzero(np.abs(scaled) < REACH * self.bandwidths[k])
            relative = np.where(scaled[near] == 0, 1, _kernel(scaled[near] / self.bandwidths[k]) / self.kernel_means[k])
            blocks.append(gram(rows.Z[near], self.densities[k] * relative * rows.weight[near] / spread[near]))
        return np.array(blocks)


def quantile_scores(levels: Array, rows: Rows, span: Span, n: float, size: Array) -> tuple[QuantileScores, Rows]:
    """The scores, and the rows as they need them, from rows whose `offset` holds the fitted quantiles.

    `size` bounds the terms of a fitted value, and so its rounding.
    """
    rows = rows.transform(_with_residuals)
    weight, sizes = rows.total(_sizes)
    rows = rows.transform(partial(_with_exact_zeros, ON_THE_FIT * sizes / weight + 100 * EPS * size))
    off, *sums = rows.total(partial(_log_sums, span))
    if (off / weight <= max(1 - span.rank / n, 0) / 2).any():
        raise Unavailable("most residuals are tied, so y has no density to estimate. Use cvxreg.bootstrap")
    rows = rows.transform(partial(_with_spreads, span, _spread_model(span, n / weight, off, *sums)))
    found = np.array([_window(each, level, n) for each, level in zip(sketches(rows, _sketches), levels, strict=True)])
    return QuantileScores(levels, *found.T), rows


def _kernel(distance: Array) -> Array:
    return np.exp(-0.5 * distance**2)


def _with_residuals(block: Block) -> Block:
    assert block.offset is not None
    return replace(block, y=block.y.reshape(block.X.n, -1) - block.offset.reshape(block.X.n, -1), offset=None)


def _sizes(block: Block) -> tuple[float, Array]:
    return block.total_weight, block.weigh(np.abs(block.y)).sum(0)


def _with_exact_zeros(limit: Array, block: Block) -> Block:
    return replace(block, y=block.y * (np.abs(block.y) > limit))


def _log_sums(span: Span, block: Block) -> tuple[Array, ...]:
    """With l = log |residual| on the rows off the fit: the weighted sums of 1, l, l^2, z and z l."""
    off, logs = block.weigh(1.0 * (block.y != 0)).T, np.log(np.abs(block.y) + (block.y == 0)).T
    along = span.correlate(block, np.vstack([off, off * logs]))
    return off.sum(1), (off * logs).sum(1), (off * logs**2).sum(1), *np.split(along, 2, axis=1)


def _spread_model(span: Span, count: float, off: Array, first: Array, second: Array, z: Array, z_logs: Array) -> Array:
    """The coefficients on Z of each level's log spread. `count` is the observations per unit of weight."""
    mean = first / off
    pull = z_logs - z * mean
    coefs = span.regress(pull)
    by_chance, explained = (span.rank - span.intercept) * (second / off - mean**2), count * (coefs * pull).sum(0)
    return coefs * (1 - by_chance / np.maximum(explained, by_chance + EPS))


def _with_spreads(span: Span, coefs: Array, block: Block) -> Block:
    spreads = np.exp(span.predict(block, coefs))
    return replace(block, y=block.y / spreads, offset=spreads)


def _sketches(block: Block) -> list[Sketch]:
    return [Sketch(each[each != 0], None if block.weight is None else block.weight[each != 0]) for each in block.y.T]


def _window(residuals: Sketch, level: float, n: float) -> tuple[float, float, float]:
    """The bandwidth, the density at 0 and the kernel's mean."""
    z = ndtri(level)
    step = (ndtri(0.975) ** 2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n) ** (1 / 3)
    while step >= min(level, 1 - level):
        step /= 2
    ends = (residuals.share_below(0) + step * np.array([-STEPS, STEPS])).clip(0, 1)
    low, high = residuals.quantiles(ends.ravel()).reshape(2, -1).mean(1)
    width = max(high, 0) - min(low, 0)
    mean = np.average(_kernel(np.minimum(np.abs(residuals.values) / width, REACH)), weights=residuals.weight)
    return width, float(np.mean(ends[1] - ends[0])) / width, float(mean)
