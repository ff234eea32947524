"""Kernel terms, by the Nystrom method (Williams and Seeger, 2001)."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from cvxreg.data.hull import CELLS, control_points
from cvxreg.errors import InputError
from cvxreg.parts.penalties import L2Squared
from cvxreg.smooth.terms import Basis, Smooth, quadratic_strength, quantiles
from cvxreg.support.arguments import brief, numbers, whole_number
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory

KERNELS: dict[str, Callable[[Array], Array]] = {
    "gaussian": lambda r: np.exp(-r * r / 2),
    "matern": lambda r: (1 + 5**0.5 * r + 5 / 3 * r * r) * np.exp(-(5**0.5) * r),
    "laplace": lambda r: np.exp(-r),
}
LEAST_EIGENVALUE = 1e-10
SHAPE_POINTS = 200
HULL_POINTS, CELLS_PER_BANDWIDTH = 10_000, 20


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Smooth):
    """A function of one or more columns in a kernel's Hilbert space, penalized by its squared norm there.

    `kernel` is "gaussian", exp(-r^2 / 2), "matern" (5/2) or "laplace", of the distance r between rows after each
    column is divided by its `bandwidth`. The default bandwidths are proportional to the columns' deviations.
    `centres` is how many points span the function, spread like the data without being rows of it; or the points
    themselves, so that `centres=X` is the exact kernel method. `strength` is as for `Spline`. For one column, `shape`
    is imposed at 200 points across the fitted range.
    """

    _: KW_ONLY
    kernel: str = "gaussian"
    bandwidth: Any = None
    centres: Any = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
            raise InputError(f"kernel is {brief(self.kernel)}, but must be one of {', '.join(KERNELS)}.")
        centres = (
            numbers(self.centres, "centres") if np.ndim(self.centres) else whole_number(self.centres, "centres", 2)
        )
        self._set(centres=centres)
        if self.bandwidth is not None:
            self._set(bandwidth=numbers(self.bandwidth, "bandwidth"))
            if (self.bandwidth <= 0).any():
                raise InputError(f"bandwidth is {brief(self.bandwidth)}, but must be positive.")

    def learn(self, values: Array, weight: Array) -> Basis:
        count = values.shape[1]
        if self.shapes and count > 1:
            raise InputError(f"{self!r} has a shape and {count} columns. A shape needs a term of one column.")
        if np.shape(self.bandwidth) not in ((), (count,)):
            raise InputError(f"bandwidth must be one number, or one for each of the term's {count} columns.")
        size = len(self.centres) if np.ndim(self.centres) else self.centres
        require_memory(32.0 * size * (len(values) + size), "The kernel matrix", "Use fewer centres.")
        mean = np.average(values, 0, weight)
        covariance = np.atleast_2d(np.cov(values.T, aweights=weight, ddof=0))
        deviation = np.sqrt(covariance.diagonal())
        if np.ndim(self.centres):
            centres = self.centres.reshape(len(self.centres), -1)
            if centres.shape[1] != count:
                raise InputError(f"centres has {centres.shape[1]} columns, but the term has {count}.")
        else:
            centres = _spread_like(values, weight, covariance / deviation / deviation[:, None], self.centres)
        centres = np.unique(centres, axis=0)
        bandwidth = self.bandwidth
        if bandwidth is None:
            # The median distance between rows suits many columns. Few columns can afford finer detail.
            typical = np.median(pdist(centres / deviation)) if len(centres) > 1 else 1.0
            bandwidth = deviation * typical * (count + 1) / (count + 3)
        centres = (centres - mean) / bandwidth
        eigenvalues, vectors = np.linalg.eigh(KERNELS[self.kernel](cdist(centres, centres)))
        kept = np.flatnonzero(eigenvalues > LEAST_EIGENVALUE * eigenvalues[-1])[::-1]
        expand = partial(_expand, self.kernel, mean, bandwidth, centres, vectors[:, kept] / np.sqrt(eigenvalues[kept]))
        grid = np.linspace(values.min(0), values.max(0), SHAPE_POINTS)
        hull = partial(_hull, expand, grid[0], grid[-1], mean + centres * bandwidth, bandwidth)
        rule = partial(quadratic_strength, np.eye(len(kept)), count)
        return Basis(expand, L2Squared(), lambda order: np.diff(expand(grid), order, axis=0), rule, hull)


def _hull(expand: Callable[[Array], Array], low: Array, high: Array, centres: Array, bandwidth: Array) -> Array:
    """The control points of polynomials that follow the basis across a box.

    A kernel may have a cusp at a centre, so those are points too, and in one column they end cells. Many columns have
    too large a box for a grid of cubics. They get a lower degree or no grid, and quasi-random points.
    """
    count, inside = len(low), centres[((centres > low) & (centres < high)).all(1)]
    if count == 1:
        cells = int(np.clip(CELLS_PER_BANDWIDTH * ((high - low) / bandwidth)[0], CELLS, HULL_POINTS // 3))
        return control_points(expand, [np.union1d(np.linspace(low, high, cells + 1), inside)], 3)
    steps, parts = int(HULL_POINTS ** (1 / count)) - 1, [expand(inside)]
    if degree := min(steps, 3):
        parts.append(control_points(expand, list(np.linspace(low, high, steps // degree + 1).T), degree))
    if degree < 3:
        parts.append(expand(qmc.scale(qmc.Halton(count, rng=0).random(HULL_POINTS), low, high)))
    return np.vstack(parts)


def _spread_like(values: Array, weight: Array, correlation: Array, count: int) -> Array:
    """Quasi-random points with roughly the data's margins and correlations, out to its extremes."""
    sizes, axes = np.linalg.eigh(correlation)
    root = (axes * np.sqrt(sizes.clip(0))) @ axes.T
    levels = ndtr(ndtri(qmc.Halton(len(root), rng=0).random(count)) @ root)
    marks = np.linspace(0, 1, 17)
    margins = quantiles(values, marks, weight).T
    return np.column_stack([np.interp(each, marks, margin) for each, margin in zip(levels.T, margins, strict=True)])


def _expand(kernel: str, mean: Array, bandwidth: Array, centres: Array, whiten: Array, values: Array) -> Array:
    return KERNELS[kernel](cdist((values - mean) / bandwidth, centres)) @ whiten
