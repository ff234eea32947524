"""The sandwich covariance of a quantile fit, measured while the rows are at hand, since a `Fit` keeps none.

It is Powell's (1991) estimate, with a Gaussian kernel and Hall and Sheather's (1988) bandwidth: `se="ker"` in R's
quantreg. The density of y may differ from row to row.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtri

from cvxreg.data.counts import with_weights_over
from cvxreg.data.moments import Moments, block_moments, merge
from cvxreg.data.rows import Block, Rows
from cvxreg.data.spread import robust_spreads
from cvxreg.inference.least_squares import with_least_squares
from cvxreg.results.fit import Fit
from cvxreg.results.inference import Sandwich
from cvxreg.support.arrays import Array

MOST_ENTRIES = 1_100_000
"""How many numbers a fit may keep for inference: about 1,000 columns at one level."""
REACH = 8.0
"""Beyond this many bandwidths the kernel is below 1e-13 of its peak, and rows are skipped."""
LEAST_CONDITION = 1e-13
FEW_BEYOND = 5


class _Unavailable(Exception):
    """Why this fit has no standard errors."""


def with_sandwich(fit: Fit, rows: Rows, moments: Callable[[], Moments], counted: bool = False) -> Fit:
    """The fit with its `inference`, if its loss estimates quantiles and nothing shrinks it; or with the reason why not.

    `rows` have positive weights and no offset. `moments` gives theirs, with the Gram matrix.
    """
    levels = fit.model.loss.quantile_levels
    if levels is None or not fit.is_free:
        return fit
    try:
        fit = replace(fit, inference=_sandwich(fit, levels(), rows, moments, counted))
        return with_least_squares(fit, rows, moments())
    except _Unavailable as reason:
        return replace(fit, notes=(f"No standard errors: {reason}.",))


def _sandwich(fit: Fit, levels: Array, rows: Rows, measure: Callable[[], Moments], counted: bool) -> Sandwich:
    p, intercept = len(fit.coef), bool(fit.model.intercept)
    n = fit.context.total_weight if counted else fit.context.n_rows
    size = p + intercept
    if len(levels) * size**2 > MOST_ENTRIES:
        raise _Unavailable("X has too many columns for a covariance matrix. Use cvxreg.bootstrap")
    if min(n, fit.context.n_rows) <= size:
        raise _Unavailable(f"{size} coefficients need more rows than that")
    if fit.rank is not None and fit.rank < size:
        raise _Unavailable("X is rank deficient, so the coefficients are not identified. Drop the redundant columns")
    moments, mass_of_meat = measure(), n
    if not counted and (not isinstance(rows, Block) or rows.weight is not None):
        rows = rows.transform(partial(with_weights_over, fit.context.total_weight / n))
        squared = rows.transform(lambda block: replace(block, weight=block.weight_or_ones**2))
        moments = squared.reduce(partial(block_moments, gram=True), merge)
        mass_of_meat = moments.weight
    assert moments.gram is not None
    mean, gram = moments.mean[:p], moments.gram[:p, :p]
    rows = rows.transform(partial(_with_residuals, fit.coef.reshape(p, -1).T, np.reshape(fit.intercept, (-1, 1))))
    spreads = robust_spreads(rows)
    if (spreads <= 1e-13 * np.hypot(moments.mean[p:], moments.deviation[p:]).max()).any():
        raise _Unavailable("most residuals are tied, so y has no density to estimate. Use cvxreg.bootstrap")
    origin = mean * moments.far[:p] * intercept
    widths = spreads * [_bandwidth(level, n) for level in levels]
    masses, sums, products = rows.total(partial(_kernel_products, widths, origin))
    root = _cholesky(gram if intercept else gram + mass_of_meat * mean * mean[:, None])
    factors = np.zeros((len(levels), size, size))
    for factor, mass, total, product in zip(factors, masses, sums, products, strict=True):
        if intercept:
            # About the density-weighted mean of the columns, H has no entries between the intercept and the slopes.
            centre = total / mass
            product = product - total * centre[:, None]
            right = np.column_stack([np.sqrt(mass_of_meat) * (mean - origin - centre), root])
            factor[1:] = lapack.dpotrs(_cholesky(product), right, lower=True)[0]
            factor[0] = -(origin + centre) @ factor[1:]
            factor[0, 0] += np.sqrt(mass_of_meat) / mass
        else:
            factor[:] = lapack.dpotrs(_cholesky(product), root, lower=True)[0]
    few = n * np.minimum(levels, 1 - levels).min() < FEW_BEYOND * size
    notes = (f"Fewer than {FEW_BEYOND} rows per coefficient lie beyond a level, so its standard errors are rough.",)
    return Sandwich(fit.parameters, intercept, n, True, notes if few else (), levels, factors)


def _with_residuals(coefs: Array, intercepts: Array, block: Block) -> Block:
    """The block with a column of residuals per level in place of y."""
    return replace(block, y=(block.y.reshape(block.X.n, -1).T - intercepts - block.X.predict(coefs)).T)


def _bandwidth(level: float, n: float) -> float:
    """Hall and Sheather's bandwidth, carried from the scale of levels to that of standard normal residuals."""
    z = ndtri(level)
    step = (ndtri(0.975) ** 2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n) ** (1 / 3)
    while step >= min(level, 1 - level):
        step /= 2
    return float(ndtri(level + step) - ndtri(level - step))


def _kernel_products(widths: Array, origin: Array, block: Block) -> tuple[Array, ...]:
    """With f each row's weighted kernel density at each level: the sums of f, f x and f x x'."""
    results = []
    for residuals, width in zip(block.y.T, widths, strict=True):
        near = np.flatnonzero(np.abs(residuals) < REACH * width)
        X = block.X.rows(near)
        X = X.shifted(origin) if origin.any() else X
        density = np.exp(-0.5 * (residuals[near] / width) ** 2) / (np.sqrt(2 * np.pi) * width)
        density = density if block.weight is None else density * block.weight[near]
        results.append((density.sum(), X.correlate(density[None])[0], X.gram(density)))
    return tuple(map(np.array, zip(*results, strict=True)))


def _cholesky(matrix: Array) -> Array:
    """The lower factor of a matrix that is safely positive definite in its own units."""
    if (matrix.diagonal() > 0).all():
        unit = np.sqrt(matrix.diagonal())
        root, failed = lapack.dpotrf(matrix / unit / unit[:, None])
        if not failed and lapack.dpocon(root, 1.0)[0] > LEAST_CONDITION:
            return root.T * unit[:, None]
    raise _Unavailable("the columns of X are nearly collinear among the rows close to the fit. Use cvxreg.bootstrap")
