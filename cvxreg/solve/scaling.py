"""The change of variables between the user's coefficients and the solver's."""

from dataclasses import dataclass

import numpy as np

from cvxreg.support.arrays import Array, Shape, by_row
from cvxreg.support.tolerances import EPS


@dataclass(frozen=True)
class Scaling:
    """theta = units * coef, and the solver's intercept = intercept + centre'coef - level."""

    shape: Shape
    units: Array | None
    """One for each column, or None for 1."""
    centre: Array
    level: Array

    def to_solver(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """The inverse of `to_user`."""
        coefs = coefs.reshape(len(coefs), self.shape[0], -1)
        thetas = coefs if self.units is None else coefs * self.units[:, None]
        return thetas.reshape(len(coefs), -1), intercepts.reshape(len(coefs), -1) + self.centre @ coefs - self.level

    def to_user(self, thetas: Array, intercepts: Array, box: tuple[Array, Array] | None) -> tuple[Array, Array]:
        """Thetas and their intercepts in the user's units, exactly on any limit of the `box` that they reach."""
        coefs = thetas.reshape(len(thetas), *self.shape)
        if self.units is not None:
            coefs = coefs / by_row(self.units, coefs[0])
        if box is not None:
            lower, upper = (each.reshape(self.shape) for each in box)
            for limit in (lower, upper):
                coefs = np.where(np.abs(coefs - limit) <= 8 * EPS * np.abs(coefs), limit, coefs)
            coefs = coefs.clip(lower, upper)
        coefs += 0.0  # no negative zeros
        moved = (
            0.0
            if self.centre.strides == (0,)
            else coefs @ self.centre[:, None]
            if coefs.ndim == 2
            else self.centre @ coefs
        )
        return coefs, (intercepts + self.level - moved).reshape(len(coefs), *self.shape[1:])
