"""Rows that keep the predictions for several levels in order. They involve the intercepts, unlike other constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvxreg.data.rows import Block, Rows
from cvxreg.solve.engines.interior.pieces import Kinks
from cvxreg.solve.outer.screening.unknowns import Unknowns, origin_of
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, objects
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import SOLVE_ROUNDING


@dataclass(frozen=True)
class Cuts:
    """Some of the rows of one ordering."""

    kinks: Kinks
    rows: Array
    pairs: Array
    """Which two neighbouring levels each compares."""
    count: int
    """How many rows they were chosen from."""
    crossed: int = 0

    @classmethod
    def join(cls, parts: list["Cuts"]) -> "Cuts":
        """The cuts from consecutive blocks."""
        starts = np.cumsum([0, *(part.count for part in parts)])
        rows = np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)])
        kinks, pairs = Kinks.join([part.kinks for part in parts]), np.concatenate([part.pairs for part in parts])
        return cls(kinks, rows, pairs, int(starts[-1]), sum(part.crossed for part in parts))

    def where(self, keep: Array) -> "Cuts":
        """Some of the cuts."""
        kinks = Kinks(*(each[keep] for each in self.kinks))
        return replace(self, kinks=kinks, rows=self.rows[keep], pairs=self.pairs[keep])

    def extended(self, more: "Cuts") -> "Cuts":
        """With those of `more` that are new."""
        new = ~np.isin(more.pairs * more.count + more.rows, self.pairs * more.count + self.rows)
        return replace(Cuts.join([replace(self, count=0), more.where(np.flatnonzero(new))]), crossed=more.crossed)


@dataclass(frozen=True)
class Ordering:
    """One constraint that orders the levels on some rows, whose y is what each level's prediction is measured from."""

    place: int
    """Among the regularizer's constraints."""
    rows: Rows
    unknowns: Unknowns
    order: Array

    def cuts(self, z: Array | None, most: int) -> Cuts:
        """For each pair of levels, the `most` rows where a fit comes nearest to crossing; with no fit, all rows."""
        return self.rows.reduce(partial(_cuts, self.unknowns, self.order, z, most), partial(_join_nearest, z, most))


def with_cut_duals(orderings: Sequence[Ordering], cuts: list[Cuts], candidate: Candidate, slopes: Array) -> Candidate:
    """The candidate with the multipliers of all orderings' cuts among its duals."""
    if not orderings:
        return candidate
    duals = list(candidate.constraint_duals[0])
    for ordering, own in zip(orderings, cuts, strict=True):
        duals[ordering.place] = np.zeros((own.count, len(ordering.order) - 1))
        duals[ordering.place][own.rows, own.pairs] = np.maximum(slopes[: len(own.rows)], 0.0)
        slopes = slopes[len(own.rows) :]
    return replace(candidate, constraint_duals=objects([tuple(duals)]))


def orderings_of(problem: Problem) -> list[Ordering]:
    """The problem's constraints that order two or more levels."""
    objective, regularizer, made = problem.objective, problem.regularizer, []
    for place, constraint in enumerate(regularizer.constraints):
        if constraint.order is None:
            continue
        unknowns, rows, width = Unknowns.of(objective), objective.rows, objective.predictor.width
        if (at := constraint.points) is not None:
            origin = origin_of(problem)
            rows = Block(at.shifted(origin) if origin.any() else at, np.zeros((at.n, 1)))
            # A column that is constant in the data may vary at these points.
            gain = np.ones(at.p) if regularizer.units is None else 1 / regularizer.units[::width]
            unknowns = replace(unknowns, predictor=replace(unknowns.predictor, gain=gain))
        if np.ptp(objective.level):  # offsets that differ between the levels
            rows = rows.transform(partial(_less, objective.level))
        made.append(Ordering(place, rows, unknowns, constraint.order(objective.loss)))
    return made


def _less(level: Array, block: Block) -> Block:
    return replace(block, y=block.y.reshape(block.X.n, -1) - level)


def _cuts(unknowns: Unknowns, order: Array, z: Array | None, most: int, block: Block) -> Cuts:
    n, width, size = block.X.n, len(order), len(unknowns.scale)
    knots = np.broadcast_to(block.y.reshape(n, -1), (n, width)).T[order]
    limits, chosen, crossed = -np.diff(knots, axis=0), [np.arange(n)] * (width - 1), 0
    if z is not None:
        eta = unknowns.forward(block.X, z)[order]
        overlap = -np.diff(eta, axis=0) - limits
        crossed = int(
            (overlap > 4 * SOLVE_ROUNDING * (np.abs(z) @ unknowns.scale + np.abs(eta[1:]) + np.abs(limits))).sum()
        )
        chosen = [np.argpartition(-own, min(most, n - 1))[:most] for own in overlap]
    mixes, parts = -np.diff(np.eye(width)[order], axis=0), [Kinks.none(size)]
    for rows, mix, limit in zip(chosen, mixes, limits, strict=True):
        matrix = unknowns.contrast(block.X.rows(rows), mix)
        parts.append(Kinks(matrix, limit[rows], np.zeros(len(rows)), np.full(len(rows), np.inf)))
    pairs = np.repeat(np.arange(width - 1), [len(rows) for rows in chosen])
    return Cuts(Kinks.join(parts), np.concatenate([np.zeros(0, int), *chosen]), pairs, n, crossed)


def _join_nearest(z: Array | None, most: int, parts: list[Cuts]) -> Cuts:
    cuts = Cuts.join(parts)
    if z is None or len(parts) == 1:
        return cuts
    order = np.lexsort([cuts.kinks.knot - cuts.kinks.A @ z, cuts.pairs])
    pairs = cuts.pairs[order]
    return cuts.where(order[np.arange(len(order)) - np.searchsorted(pairs, pairs) < most])
