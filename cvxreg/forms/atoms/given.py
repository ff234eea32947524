"""A function that cannot be read, but comes with its prox."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cvxreg.forms.atoms.base import Blocks, Local
from cvxreg.support.arrays import Array, quotient
from cvxreg.support.tolerances import TINY

PROBE = 1e-4
"""The length of the moves that compare a prox with its function, relative to the point."""


@dataclass(frozen=True)
class Given(Blocks):
    """One block. Its face is not known, so its zeros count as held, and the rest as bent like a Euclidean norm."""

    function: Callable[[Array], float]
    operator: Callable[[Array, float], Array]
    owner: str
    """How a message refers to it."""

    name = "function with its own prox"

    def values(self, u: Array) -> Array:
        return self.weights * np.apply_along_axis(self.function, -1, u)[..., None]

    def without_zeros(self, zero: Array) -> tuple[Self, Array]:
        return self, np.arange(len(zero))

    def prox(self, u: Array, push: Array, step: Array) -> Local:
        v = u + push
        point = self.operator(v.copy(), float(step[0] * self.weights[0])) if self.weights[0] else v
        dual = (v - point) / step
        return Local(point, dual, np.where(point == 0, np.inf, quotient(np.abs(dual).max(), np.abs(point).max())))

    def matches(self, v: Array, step: float) -> bool:
        """Whether the prox belongs to the function, at this argument and at ones where it shrinks only somewhat."""
        rng = np.random.default_rng(0)
        typical = (np.abs(v).max() or 1.0) * rng.standard_normal(len(v)) / 3
        rise = (self.function(typical) + self.function(-typical)) / 2 - self.function(0 * typical)
        other = 0.5 * (typical @ typical) / rise if 0 < rise < np.inf else step / 100
        return self._is_minimum(v, step, rng) and self._is_minimum(typical, float(other), rng)

    def _is_minimum(self, v: Array, step: float, rng: np.random.Generator) -> bool:
        """No point near prox(v) may lie under the tangent plane that it implies.

        Random moves would cross kinks and so prove little. These keep zeros and ties, or follow the prox itself.
        """
        x = self.operator(v.copy(), step)
        if not (np.isfinite(x).all() and np.isfinite(base := self.function(x))):
            return False
        slope, size = (v - x) / step, max(np.abs(x).max(), np.abs(v).max())
        levels, level = np.unique(np.abs(x), return_inverse=True)
        tied, idle = np.sign(x) * rng.standard_normal(len(levels))[level], slope * (x == 0)
        strongest = idle * (np.abs(idle) == np.abs(idle).max())
        others = [self.operator(v.copy(), step * factor) - x for factor in (0.5, 0.95, 2.0)]
        for direction in (x, -x, tied, -tied, slope, idle, strongest, *others):
            move = direction / (np.abs(direction).max() + TINY) * (PROBE * size)
            allowed = PROBE * np.abs(move) @ np.abs(slope) + 1e-9 * abs(base) + 1e-14 * size * np.abs(move).sum() / step
            if move.any() and self.function(x + move) - base < move @ slope - allowed:
                return False
        return True
