"""Ramps on a signal and its k-th differences, and the exact minimiser once it is known where on them it lies."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxreg.solve.engines.signal.ramps import Ramps
from cvxreg.support.arrays import Array, sum_by
from cvxreg.support.tolerances import DUAL_SLACK, ROUNDING, SAME, TINY

RIGID = 1e100
"""A weight that holds its row exactly."""
TALLEST = 1e40
"""No dual comes near this, so a taller ramp is cut to it."""
MOST_PASSES, MOST_EXCHANGES = 4, 400


class Standing(NamedTuple):
    """A face, with a point and duals near those of its solution."""

    sides: Array
    """For each ramp -1 at its foot, 1 at its top, and 0 on the way."""
    point: Array
    duals: Array
    firmness: Array
    """How the ramps share a force that any of them could take."""


@dataclass(frozen=True)
class Chain:
    """A point holds the signal and then its differences, of which the last k lie past the end and are held at 0."""

    spacings: Array
    curvature: Array
    slope: Array
    place: Array
    """The entry of the point that each ramp takes."""
    knot: Array
    run: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, spacings: Array, points: Ramps, differences: Ramps) -> "Chain":
        """With only the ramps that are present."""
        (n, order), parts = spacings.shape, []
        for first, ramps in ((0, points), (n, differences)):
            present = ramps.high > ramps.low
            parts.append([first + np.nonzero(present)[1], *(each[present] for each in ramps[2:])])
        place, knot, run, *limits = map(np.concatenate, zip(*parts, strict=True))
        curvature, slope = (np.append(a, b) for a, b in zip(points[:2], differences[:2], strict=True))
        curvature[2 * n - order :] = RIGID
        low, high = (np.where(np.isinf(each), each, each.clip(-TALLEST, TALLEST)) for each in limits)
        return cls(spacings, curvature, slope, place, knot, run, low, high)

    @property
    def is_curved(self) -> bool:
        """Whether the signal itself has curvature."""
        return bool(self.curvature[: len(self.spacings)].any())

    @property
    def is_linear(self) -> bool:
        """Whether this is a linear program."""
        return not (self.curvature[: -self.spacings.shape[1]].any() or self.run.any())

    def total(self, values: Array) -> Array:
        """The sum over each entry's ramps."""
        return sum_by(self.place, values, len(self.slope))

    def derivatives(self, point: Array, duals: Array) -> Array:
        """Those of each entry's function."""
        return self.curvature * point + self.slope + self.total(duals)

    def on_signal(self, force: Array) -> Array:
        """The same force, moved from the differences to the signal.

        Duals near lambda cancel here without error, as neighbours do, where `solve` would round each by itself.
        """
        n, order = self.spacings.shape
        moved = force[n : 2 * n - order]
        for spacing in self.spacings.T[::-1]:
            moved = -np.diff(moved / spacing[: len(moved)], prepend=0.0, append=0.0)
        return np.append(force[:n] + moved, np.zeros(n))

    @cached_property
    def _factor(self) -> Array:
        return np.empty((len(self.spacings), 3 * self.spacings.shape[1] + 2))

    def factorize(self, weights: Array) -> Array:
        """Prepare `solve` for these weights on the ramps. It is to be given the result."""
        from cvxreg.solve.engines.signal.trend_kernel import factorize

        return factorize(self.spacings, self.curvature + self.total(weights), self._factor)

    def solve(self, squares: Array, force: Array, pulls: bool = False) -> tuple[Array, Array]:
        """The step that a force causes, and with `pulls` the force that each entry then passes on."""
        from cvxreg.solve.engines.signal.trend_kernel import solve

        step, passed = np.empty(len(force)), np.empty(len(force) * pulls)
        solve(self.spacings, self._factor, squares, force, step, passed)
        return step, passed

    def at_knots(self) -> Standing:
        """The face on which all differences are at a knot, and the signal is about 0."""
        sides = np.where(self.place < len(self.spacings), np.sign(-self.knot), 0.0)
        sides[np.isinf(np.where(sides > 0, self.high, self.low))] = 0.0
        return Standing(sides, np.zeros(len(self.slope)), np.zeros(len(sides)), np.ones(len(sides)))

    def _largest(self, values: Array) -> Array:
        """For each ramp, the largest of these values among the signal's ramps, or among the differences'."""
        first = int(np.searchsorted(self.place >= len(self.spacings), True))
        return np.repeat([each.max(initial=0.0) for each in np.split(values, [first])], [first, len(values) - first])

    def on_face(self, guess: Standing) -> tuple[Array, Array, float]:
        """The minimiser on a face, its duals, and the last refinement's length.

        Where a gap or a straight loss leaves the face level, a faint spring keeps the point near the guess.
        """
        n, place, on = len(self.spacings), self.place, guess.sides == 0
        held, sloped = on & (self.run == 0), on & (self.run > 0)
        duals = np.where(on, guess.duals.clip(self.low, self.high), np.where(guess.sides > 0, self.high, self.low))
        weights = np.where(held, RIGID * guess.firmness, np.where(sloped, 1 / self.run, 0.0))
        if not self.curvature[:n].all():
            distance = self._largest(np.abs(guess.point[place] - self.knot))
            weights[~on] = (SAME * self._largest(np.abs(duals)) / np.where(distance > 0, distance, 1.0))[~on]
        squares, rigid = self.factorize(weights), self.total(weights * held)
        force = np.where(on, weights * self.knot, weights * guess.point[place] - duals)
        point, curved = (
            self.solve(squares, self.total(force) - self.slope)[0],
            (self.curvature + self.total(sloped))[:n] > 0,
        )
        for _ in range(MOST_PASSES):
            if rigid[:n].any():  # apart from the other forces, since rounding times RIGID would swamp the duals
                point += self.solve(squares, self.total(weights * held * (self.knot - point[place])))[0]
            duals = np.where(sloped, (point[place] - self.knot) * weights, duals)
            force = -self.on_signal(self.derivatives(point, duals))
            step, pulls = self.solve(squares, force, True)
            point += step
            taken = (pulls + force - (self.curvature + self.total(weights * ~held)) * step) / (rigid + TINY)
            duals = duals + weights * np.where(held, taken[place], step[place] * sloped)
            length = float(np.abs(step[:n]).max(initial=0.0, where=curved))
            if length <= SAME:
                break
        springs = np.abs(weights * step[place] * ~on) <= DUAL_SLACK * self._largest(np.abs(duals))
        return point, duals, length if springs.all() else np.inf

    def settle(self, guess: Standing, chances: int = 2) -> tuple[Standing, float] | None:
        """The optimum and its last refinement's length, by exchanges from a guess, of which `chances` may fail to gain.

        A ramp whose point is on the wrong side is held. Of a run of duals past their limits, the worst is freed.
        """
        n, fewest = len(self.spacings), np.inf
        for _ in range(MOST_EXCHANGES):
            point, duals, length = self.on_face(guess)
            sides, past = guess.sides, point[self.place] - self.knot
            noise = ROUNDING * (np.abs(point[:n]).max() + 1)
            past = past - np.where(self.run > 0, self.run * duals, 0.0)
            crossed = (sides * past < -noise * (self.place < n)) | (
                (sides == 0) & (np.abs(past) > noise) & (self.run == 0)
            )
            limits = duals.clip(self.low, self.high)
            over = np.abs(duals - limits) - DUAL_SLACK * np.abs(limits) - ROUNDING * self._largest(np.abs(duals))
            worst = (over > 0) & (over >= np.append(over[1:], 0.0)) & (over >= np.append(0.0, over[:-1]))
            worst |= (over > 0) & ((self.place < n) | (self.run > 0))
            count = int(np.count_nonzero(crossed | worst))
            if not count:
                exact = (self.run == 0) & ((sides == 0) | ((np.abs(past) <= noise) & (self.place < n)))
                point[self.place[exact]] = self.knot[exact]
                return (Standing(sides, point, limits, guess.firmness), length) if length < np.inf else None
            chances, fewest = chances - (count >= fewest and worst.any()), min(count, fewest)
            if not chances or not np.isfinite(point).all() or count > 20 + np.count_nonzero(sides) // 10:
                return None
            moved = np.where(worst, np.sign(duals - limits), np.where(crossed, (sides == 0) * np.sign(past), sides))
            moved[np.isinf(np.where(moved > 0, self.high, self.low))] = 0.0
            guess = Standing(moved, guess.point, limits, guess.firmness)
        return None
