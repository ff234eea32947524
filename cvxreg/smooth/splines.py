"""Spline terms, on SciPy's B-splines."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from cvxreg.data.hull import Curve
from cvxreg.errors import InputError
from cvxreg.parts.penalties import L1, L2Squared
from cvxreg.smooth.terms import Basis, Smooth, absolute_strength, quadratic_strength, quantiles
from cvxreg.support.arguments import brief, numbers, whole_number
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory

PENALTIES = ("roughness", "tv", None)


@dataclass(frozen=True, eq=False, repr=False)
class Spline(Smooth):
    """A piecewise polynomial f of one column, which continues as a straight line beyond the fitted range.

    `knots` is the number of inner knots, placed at quantiles, or their positions. `penalty` is "roughness", the
    integral of f''^2; "tv", the total variation of the highest derivative, which drops knots; or None. Both are taken
    in the column's own units. `degree` is 3 by default, and 1 with "tv". `strength` multiplies the penalty, and by
    default is set from the data so that `lam=1` smooths moderately in any units. `shape` is "increasing",
    "decreasing", "convex", "concave", or a pair of these, and holds everywhere.
    """

    _: KW_ONLY
    knots: Any = 20
    degree: int | None = None
    penalty: str | None = "roughness"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.penalty, str | None) or self.penalty not in PENALTIES:
            raise InputError(f'penalty is {brief(self.penalty)}, but must be "roughness", "tv" or None.')
        self._set(knots=numbers(self.knots, "knots") if np.ndim(self.knots) else whole_number(self.knots, "knots", 0))
        if self.degree is not None:
            whole_number(self.degree, "degree", 0)
        if self.penalty == "roughness" and self._degree < 2:
            raise InputError(f'A spline of degree {self.degree} has no second derivative. Use penalty="tv".')
        if self._degree == 0 and {"convex", "concave"} & set(self.shapes):
            raise InputError("A step function cannot be convex or concave. Use degree=1 or more.")

    @property
    def is_quadratic(self) -> bool:
        """Whether the term's penalty is a sum of squares."""
        return self.penalty == "roughness"

    @property
    def _degree(self) -> int:
        return self.degree if self.degree is not None else 1 if self.penalty == "tv" else 3

    def learn(self, values: Array, weight: Array) -> Basis:
        if values.shape[1] != 1:
            raise InputError(f"{self!r} names {values.shape[1]} columns. Give each its own Spline, or use Kernel.")
        x, degree = values[:, 0], self._degree
        low, high = float(x.min()), float(x.max())
        width = high - low
        inner = (self._inner_knots(x, weight, low, high) - low) / width
        if degree == 0 and not len(inner):
            inner = np.array([0.5])
        size = len(inner) + degree + 1.0
        require_memory(16 * size * (len(x) + (degree + 2) * size), f"{self!r}", "Use fewer knots or a lower degree.")
        knots = np.r_[np.zeros(degree + 1), inner, np.ones(degree + 1)]
        # The first B-spline is left out, because together they would repeat the intercept.
        spline = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)
        expand, derivative = partial(_expand, spline, low, width), partial(_derivative, spline)
        hull = Curve(spline, np.unique(knots), degree).control_points
        if self.penalty == "roughness":
            root = _roughness_root(spline) / width**1.5
            return Basis(expand, L2Squared().of(root), derivative, partial(quadratic_strength, root, 1), hull)
        jumps = derivative(degree + 1) / width**degree
        penalty = L1().of(jumps) if self.penalty == "tv" and len(jumps) else None
        return Basis(expand, penalty, derivative, partial(absolute_strength, jumps), hull)

    def _inner_knots(self, x: Array, weight: Array, low: float, high: float) -> Array:
        if np.ndim(self.knots):
            knots = np.unique(self.knots)
        elif len(distinct := np.unique(x)) <= self.knots + 2:
            knots = distinct
        else:
            knots = np.unique(quantiles(x, np.arange(1, self.knots + 1) / (self.knots + 1), weight))
        knots = knots[(knots > low) & (knots < high)]
        # Knots that differ only by rounding would give the penalty entries without bound.
        apart = 1e-9 * (high - low)
        return knots[(np.diff(knots, prepend=low) > apart) & (high - knots > apart)]


def _expand(spline: BSpline, low: float, width: float, values: Array) -> Array:
    at = (values[:, 0] - low) / width
    inside = at.clip(0.0, 1.0)
    result, beyond = spline(inside), at != inside
    if spline.k and beyond.any():
        result[beyond] += (at - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return result


def _derivative(spline: BSpline, order: int) -> Array:
    """The map to that derivative's B-spline coefficients; one order past the degree, to the last one's jumps."""
    if order > spline.k:
        return np.diff(_derivative(spline, spline.k), axis=0)
    derived = spline.derivative(order) if order else spline
    return derived.c[: len(derived.t) - derived.k - 1]


def _roughness_root(spline: BSpline) -> Array:
    """A banded R with |R b|^2 the integral of f''^2 over [0, 1]. Gauss-Legendre quadrature is exact for it."""
    second = spline.derivative(2)
    edges = np.unique(spline.t)
    nodes, weights = np.polynomial.legendre.leggauss(second.k + 1)
    half = np.diff(edges)[:, None] / 2
    basis = BSpline.design_matrix((edges[:-1, None] + half * (1 + nodes)).ravel(), second.t, second.k).toarray()
    products = basis.T @ (basis * (half * weights).reshape(-1, 1))
    return np.linalg.cholesky(products).T @ _derivative(spline, 2)
