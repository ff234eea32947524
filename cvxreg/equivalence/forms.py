"""The forms of one model on one data set, and the curve of matching (lambda, t) that they trace."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cvxreg.data.dataset import Dataset
from cvxreg.errors import CvxregError, InputError
from cvxreg.model import Model
from cvxreg.parts.constraints import Bounds
from cvxreg.results import Fit, Path
from cvxreg.solve.problem import regularizer_of
from cvxreg.support.arrays import Array

TOLERANCE = 1e-5
"""How far from the curve a pair may lie, relatively. It admits values that were rounded to six digits."""
NUDGES = TOLERANCE * np.array([-1.0, -0.1, 0.1, 1.0])
NEGLIGIBLE = 1e-11
"""A budget or a spread below this share of its natural size is what rounding leaves of 0."""


class Matches(NamedTuple):
    """The values of one coordinate of the curve that go with a given value of the other."""

    interval: tuple[float, float]
    """Those that match exactly. The ends are equal unless the curve jumps."""
    reach: tuple[float, float]
    """Those that match a value within `TOLERANCE` of the given one."""

    def distance(self, value: float, size: float) -> float:
        """From the exact matches, as a share of `size`; or from the reach, for a value that only this admits."""
        exact, near = (max(low - value, value - high, 0.0) / (size or 1.0) for low, high in self)
        return near if near <= TOLERANCE < exact else exact

    def admits(self, value: float, size: float) -> bool:
        """Whether a value is in reach, up to the tolerance as a share of `size`."""
        return self.reach[0] - TOLERANCE * size <= value <= self.reach[1] + TOLERANCE * size


@dataclass(frozen=True)
class Forms:
    """Solves either form at many points at once, so that the data are read a few times in all."""

    penalized: Model
    constrained: Model
    budget: int
    data: Dataset
    solver: str
    tol: float

    def at_lams(self, lams: Array) -> Path:
        """The penalized form, by the fastest route."""
        return self.penalized.path(self.data, lams=lams, tol=self.tol)

    def at_ts(self, ts: Array, solver: str | None = None) -> Path:
        """The constrained form, as a cone program whose dual gives the multiplier."""
        return self.constrained.path(self.data, ts=ts, budget=self.budget, solver=solver or self.solver, tol=self.tol)

    def at_epss(self, epss: Array) -> Path:
        """The penalty under a budget on the loss, as a cone program too."""
        if self.penalized.terms[1] is not None:
            raise InputError(
                f"{self.penalized!r} has a Fixed term, so no budget on the loss alone gives its solutions. "
                "Test lam and t only."
            )
        return self.penalized.as_loss_constrained(0.0).path(self.data, ts=epss, solver=self.solver, tol=self.tol)

    @cached_property
    def is_one_to_one(self) -> bool:
        """Whether no interval can occur between the ends of the curve, so that none need be looked for.

        A strictly convex loss fixes the predictions, and with them t. For a norm, lambda t is then -gradient'b.
        """
        loss, (moving, fixed) = self.penalized.loss, self.penalized.terms
        strict = loss.is_built_in and (loss.has_link or (loss.is_squares and loss.outer is None))
        if not strict or moving is None or fixed is not None or self.penalized.constraints:
            return False
        return regularizer_of(self.penalized, self.data, None, reads=True).form.is_gauge

    @cached_property
    def null_loss(self) -> float:
        """The size of the loss with all coefficients 0, which gives a unit even where the fit is perfect.

        A constant y has no unit of its own, and gets 1.
        """
        with suppress(CvxregError):
            null = self.penalized.replace(penalty=None, constraints=[Bounds(0, 0)]).fit(self.data)
            y, size = self.data.sample, abs(null.loss_value)
            return size if size > (0.0 if np.ptp(y) else NEGLIGIBLE * np.abs(y).max()) else 1.0
        return 0.0

    @cached_property
    def end(self) -> tuple[float, float]:
        """Where the curve ends: lambda_max and the least t. Without a lambda_max, infinity and 0."""
        with suppress(CvxregError):
            if (top := self.penalized.lambda_max(self.data)) < np.inf:
                if self.is_one_to_one:
                    return top, 0.0
                least = float(self.at_lams(np.array([2 * top or 1.0])).ts[0])
                return top, 0.0 if top and top * abs(least) <= NEGLIGIBLE * self.null_loss else least
        return np.inf, 0.0

    def is_tightest(self, t: float) -> bool:
        """Whether no smaller budget can be met."""
        top, least = self.end
        return abs(t - least) <= NEGLIGIBLE * (abs(least) + (self.null_loss / top if 0 < top < np.inf else 0))

    def size_of(self, t: float) -> float:
        """What a change in t is measured against: its distance from the least t, where there is one."""
        top, least = self.end
        return self.null_loss / top if self.is_tightest(t) and top else abs(t - least) + 1e-6 * abs(least)

    def lams_matching(self, ts: Array, multipliers: Array, fits: list[Fit], settled: Array) -> list[Matches]:
        """For each budget, its multipliers: the duals of the constrained form a little to either side of it.

        Where a pair is `settled`, it is known to match and to be the only one.
        """
        fixed = np.array([self.is_tightest(t) for t in ts]) | np.isinf(multipliers)
        nudged = ts[:, None] - np.array([self.size_of(t) for t in ts])[:, None] * NUDGES
        nudged[fixed | settled], centres = np.nan, np.where(fixed, 0.0, multipliers)
        found = _around(partial(self.at_ts, solver="conic"), "lams", nudged, centres, centres, fits)
        return [
            Matches((least, np.inf), (least, np.inf)) if at_end else each
            for each, least, at_end in zip(found, multipliers.tolist(), fixed, strict=True)
        ]

    def ts_matching(self, lams: Array, fits: list[Fit], settled: Array) -> list[Matches]:
        """For each lambda, its budgets: the penalty's values a little to either side of it."""
        spent = np.array([fit.penalty_value for fit in fits])
        sizes = np.array([self.size_of(t) for t in spent])
        nudged = lams[:, None] * (1 - NUDGES)
        nudged[settled] = np.nan
        for place in np.flatnonzero(lams == 0):
            nudged[place] = np.where(NUDGES < 0, -NUDGES * self.null_loss / (sizes[place] or np.inf), np.nan)
        found = _around(self.at_lams, "ts", nudged, spent, sizes, fits)
        return [
            each if lam else Matches((each.interval[0], np.inf), (each.interval[0], np.inf))
            for each, lam in zip(found, lams, strict=True)
        ]


def _around(
    solve: Callable[[Array], Path], read: str, nudged: Array, centres: Array, sizes: Array, fits: list[Fit]
) -> list[Matches]:
    """Solve at each row of `nudged`, whose results rise from left to right. NaN stands for the centre itself."""
    values = np.repeat(centres[:, None], len(NUDGES), axis=1)
    exact = np.repeat([[fit.polished] for fit in fits], len(NUDGES), axis=1)

    def fill(places: Array) -> None:
        try:
            path = solve(nudged.flat[places])
            values.flat[places], exact.flat[places] = getattr(path, read), path.polished
        except CvxregError:  # a neighbour that cannot be solved widens nothing, so it never helps a pair to hold
            for half in np.array_split(places, 2) if len(places) > 1 else ():
                fill(half)

    if np.isfinite(nudged).any():
        fill(np.flatnonzero(np.isfinite(nudged)))
    # A jump that is smaller than the curve's slope moves it on either side cannot be told from that slope.
    slopes = np.abs(values[:, [0, 3]] - values[:, [1, 2]]).max(1) / 4
    noises = np.maximum(sizes * np.where(exact.all(1), 1e-7, 1e-3), slopes)
    return [
        Matches(
            (_limit(centre, row[1], row[0], noise), _limit(centre, row[2], row[3], noise)),
            (min(centre, *row), max(centre, *row)),
        )
        for centre, row, noise in zip(centres.tolist(), values.tolist(), noises, strict=True)
    ]


def _limit(centre: float, near: float, far: float, noise: float) -> float:
    """The curve's one-sided limit. A jump is as large after the small nudge as after the large one; a slope is not."""
    jump, drift = abs(near - centre), abs(far - near)
    if not (jump > noise and drift < jump):
        return centre
    return near - (far - near) / 9 if drift < 1e-2 * jump else near
