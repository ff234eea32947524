"""The negative log partial likelihood as a function of the predictions (Cox, 1972; Breslow, 1974; Efron, 1977)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxreg.forms.joint import Joint
from cvxreg.forms.loss import SMOOTH, RowLoss
from cvxreg.support.arrays import Array, Shape, sum_by
from cvxreg.survival import kernels
from cvxreg.survival.risk_sets import EventTimes, Spells, Unions, risk_sets


@dataclass(frozen=True)
class Covariances(Joint):
    """The sum over events of the covariance within the risk set: a multiple of each union's squared gap in means."""

    unions: Unions
    shares: Array
    flow: Array
    """For each union, the weight of events that its rows are expected to have, at the times when it is at risk."""

    @property
    def root_rows(self) -> int:
        return len(self.flow)

    def __mul__(self, factor: float) -> Self:
        return replace(self, flow=self.flow * factor)

    @cached_property
    def _multiples(self) -> Array:
        return (self.flow * self.shares[:, 0] * self.shares[:, 1])[:, None]

    def contrasts(self, columns: Array) -> tuple[Array, Array]:
        """The hazard-weighted mean of the columns in each set, and the gap within each union."""
        means, gaps = (np.empty((extra + self.root_rows, columns.shape[1])) for extra in (len(columns), 0))
        means[: len(columns)] = columns
        kernels.contrasts(*self.unions[:2], self.shares, means, gaps)
        return means, gaps

    def times(self, columns: Array) -> Array:
        sums, gaps = self.contrasts(columns)
        sums[:] = 0.0
        gaps *= self._multiples
        kernels.contrasts_transposed(*self.unions[:2], self.shares, sums, gaps)
        return sums[: len(columns)]

    def root(self, columns: Array) -> Array:
        gaps = self.contrasts(columns)[1]
        gaps *= np.sqrt(self._multiples)
        return gaps


@dataclass(frozen=True)
class PartialLikelihood(RowLoss):
    """An event's loss is the logarithm of its risk set's hazard over its own, and a censored row's is 0.

    Values and first derivatives are per unit of a row's weight, like those of any loss. Under Efron's rule tied events
    share their weights equally, as in R's survival package.
    """

    shape: Shape
    times: EventTimes
    unions: Unions
    sets: Array
    log_shares: Array
    """With `sets`, each event's denominator."""
    weight: Array
    counts: Array
    """The weight of each event's denominator."""
    offset: Any = 0.0

    kind = SMOOTH

    @classmethod
    def of(cls, spells: Spells, weight: Array, efron: bool) -> Self:
        """For rows of positive weight."""
        times = EventTimes.of(spells)
        unions, sets, shares = risk_sets(times, spells.stratum, efron)
        counts = times.total(weight[times.events]) / times.ties[times.time]
        return cls(weight.shape, times, unions, sets, np.log(shares), weight, counts)

    def _hazards(self, eta: Array) -> tuple[Array, Array, Array, Covariances]:
        """Each event's denominator as exp(top + rest); each row's expected events times its weight; and the Hessian."""
        n, size = len(eta), len(eta) + len(self.unions.gain)
        top, mass, shares = np.empty(size), np.empty(size), np.empty((size - n, 2))
        top[:n], mass[:n], flow = eta + self.offset, self.weight, sum_by(self.sets, self.counts, size)
        kernels.hazards(*self.unions, top, mass, flow, shares)
        rest = np.log(mass[self.sets]) + self.log_shares
        return top[self.sets], rest, flow[:n], Covariances(self.unions, shares, flow[n:])

    def _shared(self, values: Array) -> Array:
        """For each event, the mean over those tied with it."""
        times = self.times
        return values if len(times.ties) == len(values) else times.total(values) / times.ties[times.time]

    def values(self, eta: Array) -> Array:
        return self.jet(eta)[0]

    def jet(self, eta: Array, damping: float = 0.0) -> tuple[Array, Array, Any]:
        top, rest, expected, second = self._hazards(eta)
        events, values, first = self.times.events, np.zeros(len(eta)), expected / self.weight
        values[events] = top - (eta + self.offset)[events] + self._shared(rest)
        first[events] -= 1
        return values, first, second

    def shifted(self, by: Any) -> Self:
        return replace(self, offset=self.offset + by)

    def margins(self, spread: float) -> Callable[[Any], Any]:
        def differences(direction: Any) -> Any:
            higher, lower = self.times.comparisons()
            return direction[higher] - direction[lower]

        return differences

    def references(self) -> Array:
        """For each row, one fixed row among those that overlapping risk sets link it with."""
        enter, leave, count = self.times.enter, self.times.leave, len(self.times.ties)
        rows, result = np.flatnonzero(enter < leave), np.arange(len(enter))
        spanning = (np.bincount(enter[rows] + 1, None, count + 1) - np.bincount(leave[rows], None, count + 1)).cumsum()
        opening = np.maximum.accumulate(np.arange(count) * (spanning[:count] == 0))
        result[rows] = self.times.events[self.times.firsts[opening[enter[rows]]]]
        return result

    def least(self) -> float:
        """The weighted total where each time's events have all the hazard of its risk set."""
        return float(self.counts @ (np.log(self.times.total(self.counts)) + self.log_shares))

    def log_hazards(self, eta: Array) -> Array:
        """The logarithm of each event's step in the cumulative hazard of a row whose prediction is 0."""
        top, rest, *_ = self._hazards(eta)
        return np.log(self.counts) - top - rest

    def scores(self, eta: Array, columns: Array) -> Array:
        """Each row's part in the gradient, per unit of weight, by its event and risk sets (Lin and Wei, 1989)."""
        second, events = self.jet(eta)[2], self.times.events
        result = second.times(columns) / self.weight[:, None]
        means = np.add.reduceat(second.contrasts(columns)[0][self.sets], self.times.firsts) / self.times.ties[:, None]
        result[events] -= columns[events] - means[self.times.time]
        return result

    def declare(self, prediction: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The weighted total, with a variable that bounds the logarithm of each union's mean hazard."""
        n, (left, right, gain) = len(self.weight), self.unions
        sizes, shares = np.concatenate([self.weight, np.empty(len(gain))]), np.empty((len(gain), 2))
        kernels.hazards(left, right, gain, np.zeros(len(sizes)), sizes, np.zeros(len(sizes)), shares)
        levels, constraints = prediction, []
        if len(gain):
            levels = cp.hstack([prediction, cp.Variable(len(gain))])
            sides = (cp.exp(levels[each] - levels[n:]) for each in (left, right))
            constraints = [sum(map(cp.multiply, shares.T, sides)) <= 1]
        denominators = self.counts @ (levels[self.sets] + np.log(sizes[self.sets]) + self.log_shares)
        return denominators - self.weight[self.times.events] @ prediction[self.times.events], constraints
