"""Every risk set as a union of two smaller sets, so that one pass gives the sums over all of them.

No sum is ever found by subtraction, which would lose the digits of a small risk set after a large hazard has left it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxreg.support.arrays import Array, ranges, sum_by


class Spells(NamedTuple):
    """Each row's time at risk, (start, stop], whether it ends in an event, and its stratum's number."""

    start: Array
    stop: Array
    event: Array
    stratum: Array


class Unions(NamedTuple):
    """Sets 0 to n - 1 are the rows. Set n + k is the earlier set `left[k]` with `gain[k]` times `right[k]`."""

    left: Array
    right: Array
    gain: Array


class _Builder:
    def __init__(self, n: int) -> None:
        self.count = n
        self.made: list[Unions] = []

    def join(self, left: Array, right: Array, gain: Array) -> Array:
        """New sets, one for each pair."""
        self.made.append(Unions(left, right, gain))
        self.count += len(left)
        return np.arange(self.count - len(left), self.count)

    def accumulate(self, sets: Array, keys: Array) -> Array:
        """For each set, its union with those before it that have its key. Equal keys are adjacent."""
        later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        unions = sets.copy()
        unions[later] = self.count + np.arange(len(later))
        self.join(unions[later - 1], sets[later], np.ones(len(later)))
        return unions

    def by_time(self, sets: Array, times: Array, count: int) -> Array:
        """For each of `count` times, the union of the sets that belong to it, or -1."""
        order = np.argsort(times, kind="stable")
        result, last = np.full(count, -1), _is_last(times[order])
        result[times[order][last]] = self.accumulate(sets[order], times[order])[last]
        return result

    def nested(self, rows: Array, pivots: Array, reach: Array) -> tuple[Array, Array, Array]:
        """For rows that reach some times away from a pivot: the set at each distance from each pivot, and those two."""
        order = np.lexsort((-reach, pivots))
        order = order[reach[order] > 0]
        pivots, reach = pivots[order], reach[order]
        counts = reach - np.where(_is_last(pivots), 0, np.roll(reach, -1))
        owners = np.arange(len(counts)).repeat(counts)
        return self.accumulate(rows[order], pivots)[owners], pivots[owners], ranges(reach - counts, counts)


def _is_last(keys: Array) -> Array:
    return np.append(keys[1:] != keys[:-1], True)[: len(keys)]


@dataclass(frozen=True)
class EventTimes:
    """The distinct event times, numbered stratum by stratum. A row is at risk at those from `enter` up to `leave`."""

    enter: Array
    leave: Array
    events: Array
    """The rows that end in an event, in order of time."""

    @classmethod
    def of(cls, spells: Spells) -> "EventTimes":
        """Sort the rows."""
        times = np.unique(spells.stop[spells.event])
        base = spells.stratum * (len(times) + 1)
        start, stop = (base + np.searchsorted(times, each, "right") for each in (spells.start, spells.stop))
        keys, events = np.unique(stop[spells.event]), np.flatnonzero(spells.event)
        enter, leave = (np.searchsorted(keys, each, "right") for each in (start, stop))
        return cls(enter, leave, events[np.argsort(leave[events], kind="stable")])

    @cached_property
    def time(self) -> Array:
        """The number of each event's time."""
        return self.leave[self.events] - 1

    @cached_property
    def ties(self) -> Array:
        """How many events each time has."""
        return np.bincount(self.time)

    @cached_property
    def firsts(self) -> Array:
        """The place in `events` of each time's first."""
        return self.ties.cumsum() - self.ties

    def total(self, values: Array) -> Array:
        """For each event, the sum of the values of those tied with it."""
        return sum_by(self.time, values, len(self.ties))[self.time]

    def comparisons(self) -> tuple[Array, Array]:
        """Pairs of an event and a row at risk then. If the event's hazard is no lower in these, it is in none."""
        leader = self.events[self.firsts]
        rows = np.flatnonzero(self.enter < self.leave)
        # While each leader is at risk at the time before its own, a row's last comparison implies its others.
        breaks = np.flatnonzero(self.enter[leader[1:]] > np.arange(len(leader) - 1))
        low, high = np.searchsorted(breaks, self.enter[rows]), np.searchsorted(breaks, self.leave[rows] - 1)
        higher = [leader[self.leave[rows] - 1], leader[breaks[ranges(low, high - low)]], self.events]
        lower = [rows, rows.repeat(high - low), leader[self.time]]
        return np.concatenate(higher), np.concatenate(lower)


def risk_sets(times: EventTimes, stratum: Array, efron: bool) -> tuple[Unions, Array, Array]:
    """The unions; and for each event, the set and the factor whose product is the denominator of its likelihood.

    Rows that enter together form nested sets. Any other row is cut in two at the roundest number among its times, so
    that its halves join nested sets too, of which a time meets at most one for each binary digit.
    """
    n, count, time = len(stratum), len(times.ties), times.time
    builder, enter, leave = _Builder(n), times.enter, times.leave.copy()
    tied = (times.ties[time] > 1) & efron
    leave[times.events[tied]] -= 1
    rows = np.flatnonzero(enter < leave)
    enter, last = enter[rows], leave[rows] - 1
    opening = np.searchsorted(stratum[times.events[times.firsts]], stratum[rows])
    digits = np.maximum(np.frexp(enter ^ last)[1] - 1, 0)
    pivots = np.where(enter == opening, enter, last >> digits << digits)
    after, since, ahead = builder.nested(rows, pivots, last + 1 - pivots)
    before, until, back = builder.nested(rows, pivots, pivots - enter)
    sets = builder.by_time(np.append(after, before), np.append(since + ahead, until - 1 - back), count)[time]

    # Efron counts the tied rows with a falling share: others + share * tied = share * (tied + others / share).
    shares = np.where(tied, 1 - (np.arange(len(time)) - times.firsts[time]) / times.ties[time], 1.0)
    together, joined = builder.by_time(times.events[tied], time[tied], count)[time], tied & (sets >= 0)
    together[joined] = builder.join(together[joined], sets[joined], 1 / shares[joined])
    unions = Unions(*map(np.concatenate, zip(*builder.made, strict=True)))
    return unions, np.where(tied, together, sets), shares
