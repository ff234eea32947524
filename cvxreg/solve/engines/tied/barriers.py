"""Tables and norms as pairs of primal and dual cones, for an interior-point method.

Both are the most that y'u can be over a set of duals y, whose size is proportional to the term's strength. A step
changes the duals by `Hessian @ (change in u + target + lever * change in strength)`.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from cvxreg.forms.atoms import Local, Norm, Table
from cvxreg.solve.engines.interior.mehrotra import SIDES
from cvxreg.support.arrays import Array, sum_by
from cvxreg.support.tolerances import TINY

EQUALITY = 1e10
"""An equality stands as a square with this multiple of its row's own curvature."""


class Barrier(ABC):
    """The cones of one term. Arrays of rows that come in or go out are those of that term."""

    count: int
    """The number of complementary pairs."""
    has_limits = False

    @abstractmethod
    def start(self, u: Array, mu: float, strength: float) -> None:
        """Go to a well-centred point."""

    @abstractmethod
    def duals(self) -> Array:
        """The rows' duals."""

    @abstractmethod
    def gap(self, length: float = 0.0) -> float:
        """The sum of the pairs' products, after that share of the last step."""

    @abstractmethod
    def linearize(self, u: Array) -> Local:
        """The Hessian."""

    @abstractmethod
    def aim(self, mu: float | None) -> None:
        """Aim at products of 0; or of `mu`, corrected for the curvature that the last step showed."""

    @abstractmethod
    def respond(self, change: Array, stronger: float) -> Array:
        """Take the step that goes with a change in the rows and in the strength, and give the duals' change."""

    @abstractmethod
    def spent(self) -> float:
        """After that step, the bound on the term's value at strength 1, up to a constant."""

    @abstractmethod
    def shrinkage(self) -> float:
        """The largest share of its distance from the boundary that the step takes from any cone."""

    @abstractmethod
    def advance(self, length: float) -> None:
        """Follow the step."""


class Intervals(Barrier):
    """A table's derivative is a slope plus one segment for each kink, limit and curved piece.

    A segment is the most of y (u - knot) - give y^2 / 2 for y between two ends. `room` holds the distances from y to
    the upper and the lower end, and `parts` their multipliers. An infinite end has a room of 1 and a part of 0.
    """

    def __init__(self, table: Table, typical: Array, curvature: Array, share: Any) -> None:
        """`share` is how far up its segments each row's dual starts."""
        self.size, edges = len(typical), table.edges
        left, right, bends = edges[:, :-1], edges[:, 1:], table.curvatures
        fixed, opens = edges[:, :1] == edges[:, -1:], np.isinf(left)
        with np.errstate(all="ignore"):
            anchor = np.where(opens, np.where(np.isinf(right), 0.0, right), left)
            curved = anchor, bends * (right - anchor), bends * (left - anchor), 1 / bends, (bends > 0) & (left < right)
        kinds: list[Any] = [
            (table.knots, table.jumps, 0.0, 0.0, table.jumps > 0),
            (edges[:, :1], np.where(fixed, np.inf, 0.0), -np.inf, 0.0, np.isfinite(edges[:, :1])),
            (edges[:, -1:], np.inf, 0.0, 0.0, np.isfinite(edges[:, -1:]) & ~fixed),
            curved,
        ]
        segments = []
        for *numbers, present in kinds:
            present = np.broadcast_to(present, (self.size, present.shape[1]))
            segments.append([present.nonzero()[0], *(np.broadcast_to(a, present.shape)[present] for a in numbers)])
        self.row, self.knot, high, low, self.give = map(np.concatenate, zip(*segments, strict=True))
        self.finite = np.isfinite([high, low]) * 1.0
        self.ends, self.count = np.where(self.finite, [high, low], 0.0), int(self.finite.sum())
        self.has_limits = bool((self.finite.sum(0) == 1).any())
        self.share = np.broadcast_to(share, self.size)[self.row]
        self.typical = np.where(typical > 0, typical, 1.0)[self.row]
        self.least = 1 / (EQUALITY * curvature[self.row]) * (self.give + self.finite.sum(0) == 0)

        # The slope and the constant follow from the table at any point within a piece.
        near = np.maximum(edges[:, 0], np.minimum(-typical, edges[:, -1] - typical))
        inside = near + 0.381966 * (np.minimum(edges[:, -1], near + typical) - near)
        (value, slope, _), r = table.jet(inside), inside[self.row] - self.knot
        y = np.where(r == 0, 0.0, (r / (self.give + TINY)).clip(low, high))
        self.slope = slope - sum_by(self.row, y, self.size)
        self.constant = float(value.sum() - self.slope @ inside - y @ (r - self.give * y / 2))

    def start(self, u: Array, mu: float, strength: float) -> None:
        self.strength, r, both = strength, u[self.row] - self.knot, self.finite.all(0)
        width, open_room = strength * (self.ends[0] - self.ends[1]), mu / (self.typical + np.abs(r))
        room = np.where(both, [(1 - self.share) * width, self.share * width], open_room)
        self.y = np.where(both, strength * self.ends[1] + room[1], open_room * (self.finite[1] - self.finite[0]))
        self.room = np.where(self.finite, room, 1.0)
        self.parts = self.finite * (mu / self.room + np.maximum(-SIDES * (r - self.give * self.y / strength), 0.0))
        self.widen = self.grow = 0 * self.room

    def duals(self) -> Array:
        return self.strength * self.slope + sum_by(self.row, self.y, self.size)

    def gap(self, length: float = 0.0) -> float:
        return float(np.vdot(self.room + length * self.widen, self.parts + length * self.grow))

    def linearize(self, u: Array) -> Local:
        self.u, self.ratios, soft = u, self.parts / self.room, self.give / self.strength
        self.weights = 1 / (self.ratios[0] + self.ratios[1] + soft + self.least)
        self.lever = (self.ratios * self.ends).sum(0) + soft * self.y / self.strength
        self.residual = u[self.row] - self.knot - soft * self.y
        return Local(u, u, sum_by(self.row, self.weights, self.size))

    def aim(self, mu: float | None) -> None:
        self.goal = 0 * self.room if mu is None else (mu * self.finite - self.widen * self.grow) / self.room
        self.target = self.residual - self.goal[0] + self.goal[1]

    def respond(self, change: Array, stronger: float) -> Array:
        self.change, self.stronger = change, stronger
        self.step = self.weights * (change[self.row] + self.target + self.lever * stronger)
        self.widen = self.finite * SIDES * (self.step - self.ends * stronger)
        self.grow = self.goal - self.parts - self.ratios * self.widen
        return stronger * self.slope + sum_by(self.row, self.step, self.size)

    def spent(self) -> float:
        unit = self.y / self.strength
        curved = (self.give * unit) @ (unit / 2 + (self.step - unit * self.stronger) / self.strength)
        straight = self.slope @ (self.u + self.change) - np.vdot(SIDES * self.ends, self.parts + self.grow)
        return float(self.constant + straight + curved)

    def shrinkage(self) -> float:
        return -float(
            min((self.widen / self.room).min(initial=0.0), (self.grow / (self.parts + TINY)).min(initial=0.0))
        )

    def advance(self, length: float) -> None:
        self.y, self.strength = self.y + length * self.step, self.strength + length * self.stronger
        self.room, self.parts = self.room + length * self.widen, self.parts + length * self.grow


Pair = tuple[Array, Array]
"""A point in each block's second-order cone: one head for each block, and the rows."""


class Balls(Barrier):
    """Euclidean norms, in the scaling of Nesterov and Todd. The primal cones hold (bound, u), the dual (weight, -y)."""

    def __init__(self, atom: Norm) -> None:
        self.weights, self.count = np.maximum(atom.weights, 1e-30 * (atom.weights.max() or 1.0)), len(atom.sizes)
        self.block, self.total = atom.block_of(0), atom.total

    def _dot(self, a: Pair, b: Pair, sign: float = 1.0) -> Array:
        return a[0] * b[0] + sign * self.total(a[1] * b[1])

    def _det(self, a: Pair) -> Array:
        length = np.sqrt(self.total(a[1] ** 2))
        return (a[0] - length) * (a[0] + length)

    def _scaled(self, a: Pair) -> Pair:
        """The product with the root of the scaling, which takes the dual point halfway to the primal."""
        (head, tail), along = self.middle, self.total(self.middle[1] * a[1])
        rows = a[1] + (a[0] + along / (1 + head))[self.block] * tail
        return self.ratio**0.5 * (head * a[0] + along), (self.ratio**0.5)[self.block] * rows

    def start(self, u: Array, mu: float, strength: float) -> None:
        self.primal = np.sqrt(self.total(u**2)) * 1.01 + mu / (strength * self.weights), u
        self.dual = strength * self.weights, 0 * u
        self.steps = ((0 * self.weights, 0 * u),) * 2

    def duals(self) -> Array:
        return -self.dual[1]

    def _moved(self, length: float) -> list[Pair]:
        pairs = zip((self.primal, self.dual), self.steps, strict=True)
        return [(a[0] + length * step[0], a[1] + length * step[1]) for a, step in pairs]

    def gap(self, length: float = 0.0) -> float:
        primal, dual = self._moved(length)
        return float(primal[0] @ dual[0] + primal[1] @ dual[1])

    def linearize(self, u: Array) -> Local:
        primal, dual, block = self.primal, self.dual, self.block
        self.u, self.dets = u, (self._det(primal), self._det(dual))
        p, d = np.sqrt(self.dets)
        twice = np.sqrt(2 + 2 * self._dot(primal, dual) / (p * d))
        self.ratio = p / d
        self.middle = (primal[0] / p + dual[0] / d) / twice, (primal[1] / p[block] - dual[1] / d[block]) / twice[block]
        self.squares = self.total(self.middle[1] ** 2)
        bent = self.squares > 0
        cluster = np.where(bent, bent.cumsum() - 1, -1)[block]
        along = 1 / (self.ratio * (1 + 2 * self.squares))
        return Local(u, u, (d / p)[block], cluster, self.middle[1] / np.sqrt(self.squares + TINY)[block], along[bent])

    def aim(self, mu: float | None) -> None:
        self.goal, block = (-self.primal[0], -self.primal[1]), self.block
        if mu is None:
            return
        point, dual = self._scaled(self.dual), self._scaled(self.steps[1])
        primal = -point[0] - dual[0], -point[1] - dual[1]
        product = self._dot(primal, dual), primal[0][block] * dual[1] + dual[0][block] * primal[1]
        head = self._dot(point, product, -1.0) / np.sqrt(self.dets[0] * self.dets[1])
        bend, pull = self._scaled((head, (product[1] - head[block] * point[1]) / point[0][block])), mu / self.dets[1]
        self.goal = self.goal[0] + pull * self.dual[0] - bend[0], self.goal[1] - pull[block] * self.dual[1] - bend[1]

    def respond(self, change: Array, stronger: float) -> Array:
        (head, tail), block, wider = self.middle, self.block, self.weights * stronger
        moved = self.u + change - self.primal[1]
        push = (moved - self.goal[1]) / self.ratio[block] + (2 * head * wider)[block] * tail
        along = self.total(tail * push) / (1 + 2 * self.squares)
        step = push - 2 * along[block] * tail
        rise = self.goal[0] + self.ratio * (2 * head * along - (2 * head**2 - 1) * wider)
        self.steps = (rise, moved), (wider, -step)
        return step

    def spent(self) -> float:
        return float(self.weights @ (self.primal[0] + self.steps[0][0]))

    def shrinkage(self) -> float:
        worst = 0.0
        for point, step, det in zip((self.primal, self.dual), self.steps, self.dets, strict=True):
            rate = self._dot(point, step, -1.0) / det
            worst = max(worst, (np.sqrt(np.maximum(rate**2 - self._det(step) / det, 0.0)) - rate).max())
        return float(worst)

    def advance(self, length: float) -> None:
        self.primal, self.dual = self._moved(length)
