"""Piecewise linear-quadratic functions, one for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxreg.forms.atoms.base import Atom, Local
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SAME


@dataclass(frozen=True)
class Table(Atom):
    """Between edges k and k + 1, a row is constant_k + slope_k u + curvature_k u^2 / 2. Beyond the ends it is infinite.

    A table of one row stands for any number of equal rows. A piece may be empty.
    """

    edges: Array
    """(rows, pieces + 1)."""
    terms: Array
    """The constants, slopes and curvatures: (3, rows, pieces)."""

    name = "piecewise linear-quadratic"

    @classmethod
    def of(cls, knots: Sequence[float] = (), *pieces: tuple[float, float, float]) -> "Table":
        """One row over the whole line. Without pieces it is 0."""
        terms = np.array(pieces or [(0, 0, 0)], float).T[:, None]
        return cls(np.array([[-np.inf, *knots, np.inf]]), np.ascontiguousarray(terms))

    @classmethod
    def line(cls, constant: Any, slope: Any) -> "Table":
        """A straight line for each row."""
        constant, slope = compact(constant), compact(slope)
        terms = np.zeros((3, max(len(constant), len(slope)), 1))
        terms[0, :, 0], terms[1, :, 0] = constant, slope
        return cls(_WHOLE_LINE.repeat(terms.shape[1], 0), terms)

    @classmethod
    def interval(cls, lower: float, upper: float) -> "Table":
        """0 between two limits."""
        return cls(np.array([[lower, upper]]), np.zeros((3, 1, 1)))

    @classmethod
    def join(cls, parts: Sequence["Table"], counts: Sequence[int]) -> "Table":
        """The rows of several tables, which have that many each."""
        first = parts[0]
        if len(parts) == 1 or all(len(part.edges) == 1 and part.equals(first) for part in parts):
            return first
        pieces = max(part.pieces for part in parts)
        edges, terms, start = np.empty((sum(counts), pieces + 1)), np.empty((3, sum(counts), pieces)), 0
        for part, count in zip(parts, counts, strict=True):
            rows, start = slice(start, start + count), start + count
            edges[rows], terms[:, rows] = part.edges[:, -1:], part.terms[..., -1:]
            edges[rows, : part.pieces], terms[:, rows, : part.pieces] = part.edges[:, :-1], part.terms
        return cls(edges, terms)

    def equals(self, other: "Table") -> bool:
        """Whether the two are the same, number by number."""
        return self is other or (np.array_equal(self.edges, other.edges) and np.array_equal(self.terms, other.terms))

    @property
    def pieces(self) -> int:
        """The number of pieces in each row."""
        return self.terms.shape[2]

    @property
    def slopes(self) -> Array:
        """Each piece's derivative at 0."""
        return self.terms[1]

    @property
    def curvatures(self) -> Array:
        """Each piece's second derivative."""
        return self.terms[2]

    @property
    def knots(self) -> Array:
        """The edges between pieces."""
        return self.edges[:, 1:-1]

    @cached_property
    def jumps(self) -> Array:
        """How much the derivative rises at each knot. It is 0 at the ends, and where that is only rounding."""
        knots, (_, slopes, curvatures) = self.knots, self.terms
        inside = (knots > self.edges[:, :1]) & (knots < self.edges[:, -1:])
        knots = np.where(inside, knots, 0.0)
        bends = curvatures[:, 1:] * knots, curvatures[:, :-1] * knots
        jumps = slopes[:, 1:] - slopes[:, :-1] + bends[0] - bends[1]
        size = np.abs(slopes[:, 1:]) + np.abs(slopes[:, :-1]) + np.abs(bends[0]) + np.abs(bends[1])
        return jumps * (inside & (np.abs(jumps) > SAME * size))

    @cached_property
    def is_bounded(self) -> bool:
        """Whether any row has a finite end."""
        edges = self.edges
        if len(edges) == 1:
            return bool(edges[0, 0] > -np.inf or edges[0, -1] < np.inf)
        return bool(edges[:, 0].max() > -np.inf or edges[:, -1].min() < np.inf)

    @property
    def domain(self) -> "Table | None":  # type: ignore[override]
        if not self.is_bounded:
            return None
        return Table(np.ascontiguousarray(self.edges[:, [0, -1]]), np.zeros((3, len(self.edges), 1)))

    @property
    def is_zero(self) -> bool:
        """Whether every row is 0 on the whole line."""
        return not self.is_bounded and not self.terms.any()

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether every row is one polynomial on the whole line."""
        return not self.is_bounded and bool((self.terms[1:] == self.terms[1:, :, :1]).all())

    @property
    def is_polyhedral_quadratic(self) -> bool:
        """Whether every row is a piecewise-linear function plus one square."""
        return bool((self.curvatures == self.curvatures[:, :1]).all())

    @property
    def is_conic(self) -> bool:
        """Whether every finite edge is at 0."""
        return not (np.isfinite(self.edges) & (self.edges != 0)).any()

    def take(self, blocks: Any) -> Self:
        return self if len(self.edges) == 1 else type(self)(self.edges[blocks], self.terms.take(blocks, 1))

    def times(self, factors: Any) -> Self:
        terms = self.terms * compact(factors)[:, None]
        return type(self)(
            self.edges if len(self.edges) == terms.shape[1] else self.edges.repeat(terms.shape[1], 0), terms
        )

    def at(self, gain: Any, shift: Any) -> "Table":
        """The function u -> f(gain * u + shift), where a gain of 0 needs a shift within a piece."""
        gain, shift = compact(gain)[:, None], compact(shift)[:, None]
        if len(gain) == len(shift) == 1 and gain[0, 0] == 1 and shift[0, 0] == 0:
            return self
        constant, slope, curvature = self.terms
        with np.errstate(divide="ignore"):
            edges = (self.edges - shift) / gain + 0.0
        terms = np.empty((3, len(edges), self.pieces))
        terms[0], terms[1] = constant + shift * (slope + curvature * shift / 2), gain * (slope + curvature * shift)
        terms[2] = curvature * gain * gain
        if (flipped := gain < 0).any():
            edges, terms = np.where(flipped, edges[:, ::-1], edges), np.where(flipped, terms[..., ::-1], terms)
        return Table(np.ascontiguousarray(edges), np.ascontiguousarray(terms))

    def jet(self, u: Array) -> Array:
        """The value and two derivatives. At a knot they are those of the piece on the right."""
        from cvxreg.forms.atoms.kernels import table_jet

        result = np.empty((3, u.size))
        table_jet(self.edges, self.terms, np.ascontiguousarray(u).reshape(-1), result)
        return result.reshape(3, *u.shape)

    def values(self, u: Array) -> Array:
        """Beyond its ends a row is continued, since rounding can put a feasible point there."""
        return self.jet(u)[0]

    def force(self) -> Array:
        return np.abs(self.jumps).sum(1)

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        from cvxreg.forms.atoms.kernels import table_prox

        result = np.empty((3, len(u)))
        table_prox(self.edges, self.terms, u, push, step, result)
        return Local(*result)

    def nearest(self, u: Array, y: Array, strengths: Array, noise: Array) -> Array:
        return nearest(self.edges, self.terms[None], strengths[:, None], u, y, noise)[0]

    def face(self, u: Array, y: Array, noise: Array) -> Local:
        across = nearest(self.edges, self.terms[None], np.ones((1, 1)), u[None], y[None], noise[None])[1][0]
        edges, held = np.broadcast_to(self.edges, (len(u), self.pieces + 1)), np.flatnonzero(across == np.inf)
        point = u.copy()
        point[held] = edges[held, np.abs(edges[held] - u[held, None]).argmin(1)]
        return Local(point, y, across)


def nearest(edges: Array, terms: Array, strengths: Array, u: Array, y: Array, noise: Array | None) -> tuple[Array, ...]:
    """`Atom.nearest` for a sum of tables with the same edges, and the curvatures, which are infinite at a kink.

    It is NaN where u lies outside the ends.
    """
    from cvxreg.forms.atoms.kernels import table_nearest

    result, across = np.empty(u.shape), np.empty(u.shape)
    u, y, strengths = np.ascontiguousarray(u), np.ascontiguousarray(y), np.ascontiguousarray(strengths)
    table_nearest(
        edges, terms, strengths, u, y, _EXACT if noise is None else np.ascontiguousarray(noise), result, across
    )
    return result, across


def compact(values: Any) -> Array:
    """One value for each row, or a single one if they are all equal."""
    if not isinstance(values, np.ndarray) or not values.ndim:
        return np.array([values], float)
    return values[:1] if len(values) > 1 and values[0] == values[-1] and (values == values[0]).all() else values


_WHOLE_LINE = np.array([[-np.inf, np.inf]])
_EXACT = np.zeros((0, 0))
