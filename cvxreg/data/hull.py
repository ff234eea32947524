"""Finitely many points whose convex hull holds a smooth term's basis functions over their whole range."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import comb

from cvxreg.data.columns import Columns
from cvxreg.data.design import Design
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory

CELLS = 100
"""About how many cells a curve is cut into. The hull's excess over the curve falls with the square of their width."""


class Hull(NamedTuple):
    """Some columns of X, which lie in the convex hull of these points whatever the other columns hold."""

    places: Array
    points: Any


def hulls_of(columns: Columns, X: Design) -> list[Hull]:
    """Those of the smooth columns, and for any others that of these rows."""
    hulls = columns.hulls()
    rest = np.setdiff1d(np.arange(X.p), np.concatenate([hull.places for hull in hulls]))
    if not len(rest):
        return hulls
    rows = X.columns(rest).matrix
    return [*hulls, Hull(rest, rows if sp.issparse(rows) else np.unique(rows, axis=0))]


class Curve(NamedTuple):
    """Basis functions of one variable, which are polynomials between the breaks or as good as that."""

    basis: Callable[[Array], Array]
    breaks: Array
    degree: int

    def control_points(self, cells: int = CELLS) -> Array:
        """Those of about this many cells."""
        parts = -(-cells // max(len(self.breaks) - 1, 1)) if self.degree > 1 else 1
        return control_points(lambda at: self.basis(at[:, 0]), [divided(self.breaks, parts)], self.degree)


def divided(breaks: Array, parts: int) -> Array:
    """The breaks, with each cell cut into equal parts."""
    return np.interp(np.arange((len(breaks) - 1) * parts + 1) / parts, np.arange(len(breaks)), breaks)


def control_points(basis: Callable[[Array], Array], breaks: Sequence[Array], degree: int) -> Array:
    """The Bezier points of functions that are polynomials of this degree in each variable, on each cell of a grid.

    A polynomial is a weighted mean of its Bezier points, with Bernstein's polynomials as the weights.
    """
    nodes = [divided(own, degree) if degree else np.r_[own[0], (own[1:] + own[:-1]) / 2, own[-1]] for own in breaks]
    values = basis(np.stack(np.meshgrid(*nodes, indexing="ij"), -1).reshape(-1, len(nodes)))
    if degree < 2:
        return values
    grid, k = values.reshape(*map(len, nodes), -1).copy(), np.arange(degree + 1)
    inverse = np.linalg.inv(comb(degree, k) * (k[:, None] / degree) ** k * (1 - k[:, None] / degree) ** k[::-1])
    for axis in range(len(nodes)):
        along = np.moveaxis(grid, axis, 0)
        cells = np.arange(0, len(along) - 1, degree) + k[:, None]
        along[cells[1:-1]] = np.tensordot(inverse[1:-1], along[cells], 1)
    return grid.reshape(values.shape)


def combinations(sets: list[Array], width: int) -> list[Array]:
    """Every way to take one row of each set, for a term of `width` columns."""
    count = prod(map(len, sets))
    require_memory(32.0 * count * width, f"Ordering the levels at {count} points of an interaction of splines")
    return [each[rows] for each, rows in zip(sets, np.indices(list(map(len, sets))).reshape(-1, count), strict=True)]
