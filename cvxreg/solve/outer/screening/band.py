"""Which kinks the exact problem keeps, and the slopes that all others are held to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cvxreg.solve.engines.interior.equations import cholesky_solver
from cvxreg.solve.engines.interior.pieces import design_of
from cvxreg.solve.outer.screening.rows import KnotRows
from cvxreg.solve.outer.screening.unknowns import Unknowns
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SOLVE_ROUNDING


class Screened(NamedTuple):
    """The kinks that are kept, and the gradient of all others."""

    rows: KnotRows
    linear: Array


def join_screened(parts: list[Screened]) -> Screened:
    """The screened parts of several blocks as one."""
    return Screened(KnotRows.join([part.rows for part in parts]), np.sum([part.linear for part in parts], axis=0))


def beyond_rounding(unknowns: Unknowns, z: Array, block: KnotRows, residuals: Array, where: tuple[Array, ...]) -> Array:
    """Whether each of the listed residuals of a fit is really not 0."""
    size = np.abs(block.knot[where]) + np.abs(z) @ unknowns.scale * np.sqrt(block.leverage[where[1]])
    return np.abs(residuals[where]) > SOLVE_ROUNDING * size


def tied_kinks(unknowns: Unknowns, z: Array, block: KnotRows, residuals: Array) -> Array:
    """Which kinks a fit passes through."""
    tied = block.above > block.below
    tied[tied] = ~beyond_rounding(unknowns, z, block, residuals, np.nonzero(tied))
    return tied


class Ties(NamedTuple):
    """How to treat a multitude of kinks that all lie on the fit, as with discrete y.

    Any slope between its limits is right for such a kink. So a random few are kept, and the rest take the slopes
    that balanced the sample, as predicted by a logistic regression on their rows.
    """

    z: Array
    chance: float

    @classmethod
    def of(cls, unknowns: Unknowns, gram: Array, block: KnotRows, tied: Array, slopes: Array, chance: float) -> "Ties":
        """From the slopes that the tied kinks of a sample take."""
        fits = np.zeros((len(gram), len(tied)))
        for fit, own, slope, below, above in zip(fits.T, tied, slopes, block.below, block.above, strict=True):
            X, steps = design_of(unknowns.bordered(block.X.rows(np.flatnonzero(own)))), (above - below)[own]
            for _ in range(8 * own.any()):
                shares = expit(X.matrix @ fit)
                hessian = X.gram(steps * shares * (1 - shares)) + 1e-6 * steps.sum() * gram
                solve = cholesky_solver(hessian)
                fit += 0.0 if solve is None else solve(((slope - below)[own] - steps * shares) @ X.matrix)
        return cls(fits.ravel(), chance)


@dataclass(frozen=True)
class Band:
    """Keeps the kinks within `width * stretch(leverage)` of one fit, and those that `later` fits cross."""

    unknowns: Unknowns
    centre: Array
    width: Array
    stretch: Callable[[Array], Array]
    ties: Ties | None = None
    later: tuple[Array, ...] = ()

    def widened(self, factor: float) -> "Band":
        """A band that keeps about that many times more kinks."""
        ties = self.ties and self.ties._replace(chance=factor * self.ties.chance)
        return replace(self, width=factor * self.width, ties=ties)

    def sides(self, block: KnotRows) -> tuple[Array, Array]:
        """Which kinks are kept, and where the others' slopes lie: from 0 for `below` to 1 for `above`."""
        residuals = block.residuals(self.unknowns, self.centre)
        near, shares = np.abs(residuals) <= self.width * self.stretch(block.leverage), residuals > 0
        if self.ties is not None:
            tied = tied_kinks(self.unknowns, self.centre, block, residuals)
            near = np.where(tied, np.random.default_rng(1).random(block.X.n) < self.ties.chance * block.leverage, near)
            shares = np.where(tied, expit(self.unknowns.forward(block.X, self.ties.z)), shares)
        for z in self.later:
            near[self._wrong(z, block, block.residuals(self.unknowns, z), near, shares)] = True
        return near & (block.above > block.below), shares

    def _wrong(self, z: Array, block: KnotRows, residuals: Array, near: Array, shares: Array) -> tuple[Array, ...]:
        where = np.nonzero(((residuals > 0) != shares) & ~near & (block.above > block.below))
        real = beyond_rounding(self.unknowns, z, block, residuals, where)
        return tuple(index[real] for index in where)

    def fixed_slopes(self, block: KnotRows) -> tuple[Array, Array]:
        """Which kinks are kept, and the slopes that the others are held to."""
        near, shares = self.sides(block)
        return near, (block.below + (block.above - block.below) * shares) * ~near

    def count(self, block: KnotRows) -> tuple[int]:
        """How many numbers of X `select` would take."""
        return (int(self.sides(block)[0].any(0).mean() * block.X.stored),)

    def select(self, block: KnotRows) -> Screened:
        """The block's part of the screened problem."""
        near, slopes = self.fixed_slopes(block)
        rows = np.flatnonzero(near.any(0))
        return Screened(block.some(rows, near[:, rows]), self.unknowns.backward(block.X, slopes))

    def check(self, z: Array, block: KnotRows) -> tuple[int, float]:
        """How many of the held slopes are wrong for a fit, and its loss."""
        residuals = block.residuals(self.unknowns, z)
        return len(self._wrong(z, block, residuals, *self.sides(block))[0]), block.value(residuals)
