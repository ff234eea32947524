"""The map from the solver's unknowns to the linear predictor. X is centred and standardized only implicitly."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from cvxreg.cones.checked import BYTES_PER_ENTRY
from cvxreg.cones.program import ZERO, Cones, Entries, Program
from cvxreg.data.design import Design
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import DEPENDENT, EPS


@dataclass(frozen=True)
class Predictor:
    """eta = intercept + (X - centre) (gain * theta)."""

    outputs: Shape
    centred: bool
    """Whether there is an intercept. Without one, `centre` is 0."""
    centre: Array
    gain: Array
    """Undoes `standardize`, and is 0 for a column that the intercept makes redundant."""
    distance: Array
    """Each column's mean over its deviation, if it is centred."""

    @cached_property
    def width(self) -> int:
        """The number of outputs, K."""
        return prod(self.outputs)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.gain) * self.width

    @property
    def noise(self) -> Array:
        """Each centred column's relative error. One that lay far from 0 has lost digits."""
        return np.maximum(DEPENDENT, 4 * EPS * np.abs(self.distance))

    def restrict(self, features: Array) -> "Predictor":
        """The map for some columns."""
        return replace(self, centre=self.centre[features], gain=self.gain[features], distance=self.distance[features])

    def raw_slopes(self, coefs: Array) -> Array:
        """Flattened thetas (L, d) as slopes on the raw columns, one row per point and output: (L * K, p)."""
        if self.width > 1:
            coefs = coefs.reshape(len(coefs), -1, self.width).transpose(0, 2, 1).reshape(-1, len(self.gain))
        return coefs * self.gain

    def forward(self, X: Design, coefs: Array, intercepts: Array | None) -> Array:
        """The predictions, one row per point and output: (L * K, n)."""
        slopes = self.raw_slopes(coefs)
        eta = X.predict(slopes)
        if self.centred:
            eta -= (slopes @ self.centre if intercepts is None else slopes @ self.centre - intercepts.ravel())[:, None]
        return eta

    def backward(self, X: Design, derivatives: Array) -> tuple[Array, Array]:
        """From derivatives in eta, (L * K, n), those in theta, (L, d), and in the intercepts, (L, K)."""
        sums = derivatives.sum(1) * self.centred
        raw = X.correlate(derivatives)
        if self.centred:
            raw -= sums[:, None] * self.centre
        raw *= self.gain
        if self.width > 1:
            raw = raw.reshape(-1, self.width, X.p).transpose(0, 2, 1).reshape(-1, self.size)
        return raw, sums.reshape(-1, self.width)

    def link(self, X: Design) -> Program:
        """The rows that define the predictions, over the variables [theta, intercepts, predictions].

        A sparse X stays uncentred here, and `link_intercepts` accounts for that.
        """
        K, d = self.width, self.size
        require_memory(BYTES_PER_ENTRY * K * (X.stored + 10.0 * X.n), "A cone program over all rows")
        raw = Entries.of(X.dense() - self.centre if X.is_full else X.matrix)
        raw = raw._replace(val=raw.val * self.gain[raw.col]).where(self.gain[raw.col] != 0)
        rows, first = np.arange(X.n * K), d + K * self.centred
        parts = [Entries(raw.row * K + k, raw.col * K + k, raw.val) for k in range(K)]
        parts += [Entries(rows, d + rows % K, np.ones(len(rows)))] * self.centred
        parts += [Entries.diagonal(-np.ones(len(rows)), 0, first)]
        zeros = np.zeros(len(rows))
        return Program(d, np.zeros(first + len(rows)), A=Entries.join(parts), b=zeros, cones=Cones.of(ZERO, len(rows)))

    def link_intercepts(self, X: Design, x: Array) -> Array:
        """The intercepts on the centred columns, from the variables of `link`."""
        if not self.centred:
            return np.zeros(self.width)
        own = x[self.size : self.size + self.width]
        return own if X.is_full else own + self.raw_slopes(x[None, : self.size]) @ self.centre
