"""A table's derivative as a sum of ramps, which is how both the cuts and the interior-point method take it."""

from typing import Any, NamedTuple

import numpy as np

from cvxreg.forms.atoms import Table
from cvxreg.support.arrays import Array


class Ramps(NamedTuple):
    """Each row's derivative at u: curvature * u + slope + the sum of clip((u - knot) / run, low, high).

    The last four have one column for each row. A run of 0 makes a jump, and with an infinite height a constraint.
    A ramp whose `low` and `high` are 0 is absent.
    """

    curvature: Array
    slope: Array
    knot: Array
    run: Array
    low: Array
    high: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, table: Table, size: int) -> "Ramps":
        """For a table of `size` rows."""
        left, right, each = table.edges[:, :-1], table.edges[:, 1:], np.arange(len(table.edges))
        used = right > left
        curvature = np.where(used | ~used.any(1, keepdims=True), table.curvatures, np.inf).min(1)
        excess = np.where(used, table.curvatures - curvature[:, None], 0.0)
        start, first = np.where(np.isfinite(left), left, np.where(np.isfinite(right), right, 0.0)), used.argmax(1)
        slope, ends = (table.slopes + excess * start)[each, first], table.edges[:, [0, -1]]
        kinds = (
            (table.knots, 0.0, 0.0, table.jumps),
            (start, 1 / excess, excess * (left - start), excess * (right - start)),
            (ends, 0.0, np.isfinite(ends) * [-np.inf, 0.0], np.isfinite(ends) * [0.0, np.inf]),
        )
        ramps = np.concatenate([np.broadcast_arrays(*kind) for kind in kinds], axis=2).transpose(0, 2, 1)
        present = ramps[3] > ramps[2]
        ramps = np.where(present, ramps, 0.0)
        if table.pieces > 1:  # a dual near 0 between -lambda and lambda keeps its digits, however large lambda is
            moved = slope * present[0]
            ramps[2:, 0] += moved
            slope = slope - moved
        parts = curvature, slope, *ramps[:, present.any(1)]
        return cls(*(np.broadcast_to(part, (*part.shape[:-1], size)) for part in parts))

    @classmethod
    def join(cls, parts: list["Ramps"]) -> "Ramps":
        """The sum of several, row by row."""
        curvature, slope, *rest = zip(*parts, strict=True)
        return cls(np.sum(curvature, axis=0), np.sum(slope, axis=0), *map(np.concatenate, rest))

    def at(self, gain: Any, shift: Any) -> "Ramps":
        """Those of u -> f(gain * u + shift), for positive gains."""
        slope, knot = gain * (self.slope + self.curvature * shift), (self.knot - shift) / gain
        return Ramps(self.curvature * gain**2, slope, knot, self.run / gain**2, self.low * gain, self.high * gain)

    def times(self, factors: Any) -> "Ramps":
        """With each row multiplied. One that is multiplied by 0 loses its limits too."""
        kept = np.asarray(factors) > 0
        positive = np.where(kept, factors, 1.0)
        low, high = (np.where(kept, each * positive, 0.0) for each in (self.low, self.high))
        return Ramps(self.curvature * factors, self.slope * factors, self.knot, self.run / positive, low, high)

    def placed(self, rows: Array, size: int) -> "Ramps":
        """As some of `size` rows. The others are 0."""
        whole = Ramps(*(np.zeros((*part.shape[:-1], size)) for part in self))
        for target, part in zip(whole, self, strict=True):
            target[..., rows] = part
        return whole
