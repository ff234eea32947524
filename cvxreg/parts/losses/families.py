"""Likelihoods with a log link, for costs and overdispersed counts."""

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy.special import betaln, gammaln, logsumexp, xlogy

from cvxreg.errors import InputError
from cvxreg.parts.losses.likelihood import LogLinkLoss
from cvxreg.support.arguments import number
from cvxreg.support.arrays import Array
from cvxreg.support.latex import latex_number

SERIES_TERMS = 40
"""Terms on each side of the largest in Tweedie's series. They span at least ten of its standard deviations."""


class _PowerVariance(LogLinkLoss):
    """A Tweedie distribution, whose variance is the dispersion times mean ** power."""

    power: float

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        up, down = 2 - self.power, self.power - 1
        rising = cp.exp(up * prediction) / up if up else prediction
        return rising + cp.multiply(y, cp.exp(-down * prediction) / down if down else -prediction)

    def encode(self, y: Array, classes: Array | None) -> Array:
        if not super().encode(y, classes).all() and self.power == 2:
            raise InputError(
                f"y is 0 at row {int((y == 0).argmax())}, but {self!r} needs y > 0. Use TweedieLoss(1.5), which "
                "takes zeros, or fit the rows with y > 0."
            )
        return y

    def saturated(self, y: Array) -> Array:
        up, down = 2 - self.power, self.power - 1
        return y - xlogy(y, y) if not down else 1 + np.log(y) if not up else y**up / (up * down)

    def variance(self, mean: Array) -> Array:
        return mean**self.power

    def log_normalizer(self, y: Array, dispersion: float = 1.0) -> Array:
        if self.power == 1:  # y / dispersion is a Poisson count
            return gammaln(y / dispersion + 1) + y / dispersion * np.log(dispersion)
        if self.power == 2:
            return gammaln(1 / dispersion) + np.log(y) - np.log(y / dispersion) / dispersion
        result = np.zeros(len(y))
        result[y > 0] = np.log(y[y > 0]) - _log_series(y[y > 0, None], self.power, dispersion)
        return result

    def latex(self) -> str:
        up, down = latex_number(2 - self.power), latex_number(self.power - 1)
        rising = r"\eta_i" if self.power == 2 else rf"\frac{{e^{{{up} \eta_i}}}}{{{up}}}"
        falling = r"- y_i \eta_i" if self.power == 1 else rf"+ \frac{{y_i e^{{-{down} \eta_i}}}}{{{down}}}"
        return rf"\left[{rising} {falling}\right]"


def _log_series(y: Array, power: float, dispersion: float) -> Array:
    """The logarithm of the sum over j, the number of gamma terms in y, in Tweedie's density (Dunn and Smyth, 2005).

    The terms form a smooth bell, so where it is wide, evenly spaced ones give the sum to full accuracy.
    """
    shape = (2 - power) / (power - 1)
    log_z = shape * np.log(y / (power - 1)) - (1 + shape) * np.log(dispersion) - np.log(2 - power)
    peak = np.ceil(y ** (2 - power) / (dispersion * (2 - power)))
    stride = np.maximum(np.sqrt(peak / (1 + shape)) // 2, 1)
    j = np.maximum(peak - SERIES_TERMS * stride, 1) + stride * np.arange(2 * SERIES_TERMS + 1)
    return logsumexp(j * log_z - gammaln(j + 1) - gammaln(j * shape), axis=1) + np.log(stride[:, 0])


@dataclass(frozen=True, eq=False, repr=False)
class GammaLoss(_PowerVariance):
    """eta + y exp(-eta), for amounts y > 0 whose spread is in proportion to their mean exp(eta)."""

    power: ClassVar[float] = 2.0  # type: ignore[misc]

    def latex(self) -> str:
        return r"\left[\eta_i + y_i e^{-\eta_i}\right]"


@dataclass(frozen=True, eq=False, repr=False)
class TweedieLoss(_PowerVariance):
    """mu^(2 - power) / (2 - power) + y mu^(1 - power) / (power - 1) with mu = exp(eta), for amounts that may be 0.

    The variance is in proportion to mu^power. `power` runs from 1, the Poisson loss, to 2, the gamma loss.
    """

    power: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= number(self.power, "power") <= 2:
            raise InputError(
                f"power is {self.power}, but must lie between 1 and 2: elsewhere the loss is not convex under a log "
                "link. For power 0, use SquaredLoss."
            )
        self._set(power=float(self.power))


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomialLoss(LogLinkLoss):
    """y log(1 + theta / mu) + theta log(1 + mu / theta) with mu = exp(eta), for counts of variance mu + mu^2 / theta.

    `theta` is given, as in MASS's `negative.binomial(theta)`. It is 1 / alpha in statsmodels.
    """

    theta: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if number(self.theta, "theta") <= 0:
            raise InputError(f"theta is {self.theta}, but must be positive.")
        self._set(theta=float(self.theta))

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        excess = prediction - np.log(self.theta)
        return cp.multiply(y, cp.logistic(-excess)) + self.theta * cp.logistic(excess)

    def saturated(self, y: Array) -> Array:
        return xlogy(y, y + self.theta) - xlogy(y, y) + self.theta * np.log1p(y / self.theta)

    def log_normalizer(self, y: Array) -> Array:
        return np.log(y + self.theta) + betaln(self.theta, y + 1)

    def latex(self) -> str:
        theta = latex_number(self.theta)
        return rf"\left[y_i \log(1 + {theta} e^{{-\eta_i}}) + {theta} \log(1 + e^{{\eta_i}} / {theta})\right]"
