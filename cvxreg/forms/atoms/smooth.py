"""Smooth functions, one for each row, with their derivatives by the chain rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cvxreg.forms.atoms import piecewise
from cvxreg.forms.atoms.base import Atom, Local
from cvxreg.forms.atoms.table import Table, compact
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS, TINY

Jet = Any
"""A function's value and first two derivatives."""
MOST_STEPS = 200


def exp(x: Array) -> Jet:
    """e^x."""
    value = np.exp(x)
    return value, value, value


def logistic(x: Array) -> Jet:
    """log(1 + e^x). Neither probability is taken as 1 less the other, so each keeps its digits when it is tiny."""
    odds = np.exp(np.minimum(x, 700.0))
    failure = 1 / (1 + odds)
    success = odds * failure
    return np.maximum(np.log1p(odds), x), success, success * failure


def log(x: Array) -> Jet:
    """log(x), which is -infinity up to 0."""
    x = np.maximum(x, 0.0) + 0.0
    return np.log(x), 1 / x, -1 / x**2


def entropy(x: Array) -> Jet:
    """-x log(x)."""
    inside = np.maximum(x, TINY)
    logs = np.log(inside)
    return np.where(x < 0, -np.inf, -x * logs), np.where(x < 0, np.inf, -1 - logs), -1 / inside


def power(p: float, x: Array) -> Jet:
    """x^p for x >= 0. Below 0 it is mirrored if p > 1, and otherwise outside its domain."""
    size = np.abs(x) if p > 1 else np.maximum(x, 0.0) + 0.0
    lower = size ** (p - 1)
    if p > 1:
        return lower * size, p * np.copysign(lower, x), p * (p - 1) * size ** (p - 2)
    return np.where(x < 0, -np.inf if p > 0 else np.inf, size**p), p * lower, p * (p - 1) * size ** (p - 2)


@dataclass(frozen=True)
class Smooth(Atom):
    """weight * outer(inner(gain * u + shift)), less a table that holds any kinks. `inner` is a sum, or the identity.

    An array of one number stands for all rows.
    """

    outer: Callable[[Array], Jet]
    weight: Array
    gain: Array
    shift: Array
    inner: tuple["Table | Smooth", ...] = ()
    kinks: Table | None = None
    confined: bool = False
    """Whether the argument of `outer` can leave its domain, which ends at 0."""

    name = "smooth"

    @property
    def domain(self) -> Table | None:  # type: ignore[override]
        limits = [own for each in self.inner if (own := each.domain) is not None]
        limits += [Table.interval(0.0, np.inf)] * self.confined
        return piecewise.add(limits).at(self.gain, self.shift) if limits else None

    def take(self, blocks: Any) -> Self:
        weight, gain, shift = (a if len(a) == 1 else a[blocks] for a in (self.weight, self.gain, self.shift))
        inner, kinks = tuple(each.take(blocks) for each in self.inner), self.kinks and self.kinks.take(blocks)
        return type(self)(self.outer, weight, gain, shift, inner, kinks, self.confined)

    def times(self, factors: Any) -> Self:
        weight = self.weight * compact(factors)
        return type(self)(self.outer, weight, self.gain, self.shift, self.inner, self.kinks, self.confined)

    def at(self, gain: Any, shift: Any) -> Self:
        """The function u -> f(gain * u + shift)."""
        return replace(self, gain=self.gain * compact(gain), shift=self.shift + self.gain * compact(shift))

    @np.errstate(all="ignore")
    def jet(self, u: Array) -> Jet:
        """The value and two derivatives. Outside the domain the value is not finite."""
        gain, weight = self.gain, self.weight
        x = u if _is(gain, 1) else gain * u
        x = x if _is(self.shift, 0) else x + self.shift
        if self.inner:
            inside, rate, bend = total_jet(self.inner, x)
            value, first, second = self.outer(inside)
            first, second = first * rate, np.where(rate == 0, 0.0, second * rate**2) + first * bend
        else:
            value, first, second = self.outer(x)
        if self.kinks is not None:
            lines = self.kinks.jet(x)
            value, first = value - lines[0], first - lines[1]
        if not _is(weight, 1):
            value, first, second = value * weight, first * weight, second * weight
            if np.isnan(value).any():  # a row of weight 0 stays 0 where `outer` overflows
                value, first, second = (np.where(weight == 0, 0.0, each) for each in (value, first, second))
        return (value, first, second) if _is(gain, 1) else (value, first * gain, second * (gain * gain))

    def values(self, u: Array) -> Array:
        return self.jet(u)[0]

    def force(self) -> float:
        return 0.0

    @np.errstate(all="ignore")
    def prox(self, u: Array, push: Array, step: Array) -> Local:
        """Newton's method within a bracket, halved in the order of the floats so that tiny roots come quickly."""
        v = u + push
        x, low, high, moved = u.copy(), np.full(len(v), -1e300), np.full(len(v), 1e300), np.full(len(v), np.inf)
        for _ in range(MOST_STEPS):
            _, first, second = np.nan_to_num(self.jet(x), posinf=np.inf, neginf=-np.inf)
            miss = x - v + step * first
            low, high = (
                np.where(miss < 0, x, np.maximum(low, x - miss)),
                np.where(miss > 0, x, np.minimum(high, x - miss)),
            )
            middle = _midway(low, high)
            settled = (np.abs(miss) <= 4 * EPS * (np.abs(x) + np.abs(v))) | (middle == low) | (middle == high)
            if settled.all():
                break
            newton = x - miss / (1 + step * second)
            trusted = (low <= newton) & (newton <= high) & (newton != x) & (np.abs(newton - x) < 0.6 * moved)
            new = np.where(settled, x, np.where(trusted, newton, middle))
            x, moved = new, np.where(trusted, np.abs(new - x), np.inf)
        return Local(x, np.where(step * second < 1, first, (v - x) / step), np.maximum(second, 0.0))

    def nearest(self, u: Array, y: Array, strengths: Array, noise: Array) -> Array:
        """Between the slopes on either side, which differ much where the second derivative is unbounded."""
        noise = noise + TINY
        with np.errstate(invalid="ignore"):
            low, high = (
                np.where(strengths[:, None] > 0, strengths[:, None] * self.jet(u + s * noise)[1], 0.0) for s in (-1, 1)
            )
        return y.clip(low, high)

    def face(self, u: Array, y: Array, noise: Array) -> Local:
        return Local(u, y, np.maximum(np.nan_to_num(self.jet(u)[2], posinf=1e200), 0.0))


def total_jet(curves: Sequence[Table | Smooth], u: Array) -> Jet:
    """The jet of a sum."""
    total = curves[0].jet(u)
    for each in curves[1:]:
        total = [a + b for a, b in zip(total, each.jet(u), strict=True)]
    return total


def _is(values: Array, number: float) -> bool:
    return len(values) == 1 and values[0] == number


def _midway(low: Array, high: Array) -> Array:
    """The float with as many others between it and either end."""
    ranks = [np.sign(each).astype(np.int64) * np.abs(each).view(np.int64) for each in (low, high)]
    middle = ranks[0] // 2 + ranks[1] // 2
    return np.sign(middle) * np.abs(middle).view(float)
