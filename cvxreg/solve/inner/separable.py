"""Block-separable penalties: weighted L1 and ridge terms, disjoint or latent groups, and bounds."""

import copy
from typing import Self

import numpy as np

from cvxreg.errors import InfeasibleError
from cvxreg.parts.penalties.structure import NO_GROUPS, Groups, Structure
from cvxreg.solve.inner.base import Incapable, Penalized
from cvxreg.solve.objective import Evaluation, Objective
from cvxreg.solve.records import Found, Points, objects
from cvxreg.solve.regularizer import BUDGETS, MOVING, Regularizer, strengths_of
from cvxreg.support.arrays import TINY, Array, max_by, soft_threshold, sum_by

NEEDS = "penalties that separate into blocks (L1, ridge, disjoint or latent groups), and no constraints but Bounds"
MOST_DENSE = 4000
"""The most coefficients for which a dense Hessian is factored or swept."""


class Separable(Penalized):
    """The regularizer over variables in disjoint blocks, with one row of weights per term.

    The variables are the coefficients, except that a column has one for each latent group that holds it. X is not
    copied for that: `index` leads from each variable to its column.
    """

    def __init__(self, regularizer: Regularizer) -> None:
        super().__init__(regularizer)
        structures = regularizer.structures
        if structures is None or not regularizer.only_boxes:
            raise Incapable(NEEDS)
        self.size = regularizer.size
        self.l1, self.l2 = np.empty((2, len(structures), self.size))
        for place, each in enumerate(structures):
            if each.rows is not None or each.quadratic is not None:
                raise Incapable(NEEDS)
            self.l1[place], self.l2[place] = each.l1, each.l2
        self.lower, self.upper = regularizer.box
        self.bounded, self.lassoed, self.ridged = (
            bool(regularizer.constraints),
            bool(self.l1.any()),
            bool(self.l2.any()),
        )
        if self.bounded and (self.lower > self.upper).any():
            raise InfeasibleError("The bounds contradict each other: a lower one is above an upper one.")
        self.index: Array | None = None
        """Each variable's coefficient, if there are latent groups."""
        self.groups, self.group_weights = _shared_groups([each.groups for each in structures])
        if any(len(each.latent) for each in structures):
            self._add_latent(structures)
        self.selects = self.lassoed or len(self.groups) > 1 or (self.bounded and not self.lower.all())
        self.x = np.zeros(self.l1.shape[1]).clip(self.lower, self.upper)

    def _add_latent(self, structures: list[Structure]) -> None:
        (place, latent), *more = [(place, each.latent) for place, each in enumerate(structures) if len(each.latent)]
        touched = self.l1.any(0) | self.l2.any(0) | np.isfinite(self.lower) | np.isfinite(self.upper)
        touched[self.groups.members] = True
        if more or touched[latent.members].any():
            raise Incapable(NEEDS)
        plain = np.setdiff1d(np.arange(self.size), latent.members)
        self.index = np.concatenate([plain, latent.members])
        self._take(self.index)
        members = [np.searchsorted(plain, self.groups.members), len(plain) + np.arange(len(latent.members))]
        weights = np.zeros((len(structures), len(latent)))
        weights[place] = latent.weights
        self.group_weights = np.hstack([self.group_weights, weights])
        self.groups = Groups(np.concatenate(members), np.concatenate([self.groups.sizes, latent.sizes]), weights[0, :0])

    def _take(self, variables: Array) -> None:
        self.l1, self.l2 = self.l1.take(variables, 1), self.l2.take(variables, 1)
        self.lower, self.upper = self.lower[variables], self.upper[variables]

    def most_columns(self, objective: Objective) -> int:
        return MOST_DENSE // objective.predictor.width

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        smaller = copy.copy(self)
        smaller.size, smaller.kept = len(entries), entries
        if self.index is not None:
            place = np.full(self.size, -1)
            place[entries] = np.arange(len(entries))
            order = np.argsort(place[self.index], kind="stable")
            smaller.kept = order[place[self.index[order]] >= 0]
            smaller.index = place[self.index[smaller.kept]]
        smaller._take(smaller.kept)
        if len(self.groups):
            place = np.full(len(self.x), -1)
            place[smaller.kept] = np.arange(len(smaller.kept))
            members = place[self.groups.members]
            sizes = np.add.reduceat(members >= 0, self.groups.starts, dtype=np.intp)
            smaller.groups = Groups(members[members >= 0], sizes[sizes > 0], self.groups.weights)
            smaller.group_weights = self.group_weights[:, sizes > 0]
        smaller.x = self.x[smaller.kept]
        if previous is not None:
            smaller.x[: len(previous.x)], smaller.multiplier = previous.x, previous.multiplier
        return smaller

    kept: Array
    """In a restricted solver, which of the full solver's variables it has."""

    def companions(self, features: Array, width: int) -> Array:
        if not len(self.groups):
            return features
        column = self._per_variable(np.arange(self.size) // width)[self.groups.members]
        chosen = np.logical_or.reduceat(np.isin(column, features), self.groups.starts) & (
            self.groups.sizes <= 100 * width
        )
        return np.union1d(features, column[self.groups.spread(chosen)])

    def embed(self, found: Found, smaller: Self, entries: Array) -> Found:
        whole = super().embed(found, smaller, entries)
        if self.index is not None:
            whole.variables = np.zeros((len(found), len(self.x)))
            whole.variables[:, smaller.kept] = found.variables
        return whole

    def _per_variable(self, values: Array) -> Array:
        return values if self.index is None else values[..., self.index]

    def _coefs(self, variables: Array) -> Array:
        return variables if self.index is None else np.array([sum_by(self.index, v, self.size) for v in variables])

    def values(self, variables: Array) -> Array:
        """Each term's value at each row of variables."""
        values = np.abs(variables) @ self.l1.T
        if self.ridged:
            values += (variables * variables) @ self.l2.T
        return values + self.groups.norms(variables) @ self.group_weights.T if len(self.groups) else values

    def spent(self, variables: Array) -> float:
        variables = variables if len(variables) == len(self.x) else self._per_variable(variables)
        return float(self.values(variables[None])[0, BUDGETS])

    def describe(self, variables: Array, multipliers: Array, errors: Array) -> Found:
        found = super().describe(self._coefs(variables), multipliers, errors)
        found.variables, found.values = None if self.index is None else variables, self.values(variables)
        return found

    def _unbalanced(self, x: Array, gradients: Array, strengths: Array) -> tuple[Array, Array | None]:
        """The distance from -gradient to the subdifferential, for each variable; and the bounds' multipliers."""
        rest, l1, groups = self._per_variable(gradients), strengths @ self.l1, self.groups
        if self.ridged:
            rest = rest + 2 * (strengths @ self.l2) * x
        if len(groups):
            weights, norms = strengths @ self.group_weights, groups.norms(x)
            push = np.zeros_like(x)
            push[:, groups.members] = groups.spread(np.divide(weights, norms, out=0 * norms, where=norms > 0))
            rest = rest + push * x
        moved = x != 0
        off_kink = rest[moved] + np.copysign(l1[moved], x[moved])
        rest = soft_threshold(rest, l1) if self.lassoed else rest.copy()
        rest[moved] = off_kink
        duals = None
        if self.bounded:
            duals = np.where(x >= self.upper, np.maximum(-rest, 0), 0) + np.where(
                x <= self.lower, np.minimum(-rest, 0), 0
            )
            rest = np.where((x < self.lower) | (x > self.upper), np.inf, rest + duals)
        if len(groups):
            with np.errstate(invalid="ignore"):
                left = np.where(norms > 0, 1.0, np.maximum(1 - weights / (groups.norms(rest) + np.sqrt(TINY)), 0))
            rest[:, groups.members] *= groups.spread(left)
        return rest, duals

    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        x = self._per_variable(found.coefs) if found.variables is None else found.variables
        rest, duals = self._unbalanced(x, evaluation.gradients, strengths_of(points, found.multipliers))
        if duals is not None and self.size == self.regularizer.size:
            found.duals = objects([self.regularizer.box_duals(each) for each in self._coefs(duals)])
        return rest if self.index is None else np.array([max_by(self.index, np.abs(r), self.size) for r in rest])

    def _threshold(self, gradients: Array) -> Array:
        """For each row, the least multiple of the moving term's kinks that absorbs it where they have weight."""
        size, l1, groups = np.abs(gradients), self.l1[MOVING], self.groups
        ratio = size * np.divide(1.0, l1, out=np.zeros_like(l1), where=l1 > 0)
        if not len(groups):
            return ratio.max(1)
        weights = self.group_weights[MOVING]
        ratio[:, groups.members[groups.spread(weights) > 0]] = 0.0
        high = groups.norms(size) * np.divide(1.0, weights, out=np.zeros_like(weights), where=weights > 0)
        if l1[groups.members].any():
            # |soft(g, lam * l1)| - lam * w is convex and falling, so Newton's method climbs to its root from 0.
            size, l1, high = size[:, groups.members], l1[groups.members], 0 * high
            for _ in range(60):
                left = np.maximum(size - groups.spread(high) * l1, 0)
                norm = np.sqrt(np.add.reduceat(left * left, groups.starts, axis=1))
                fall = weights + np.add.reduceat(left * l1, groups.starts, axis=1) / (norm + TINY)
                step = np.divide(norm - high * weights, fall, out=0 * high, where=weights > 0)
                high += step
                if step.max() <= 1e-15 * high.max():
                    break
        return np.maximum(ratio.max(1), high.max(1))

    def kinked(self) -> Array:
        """Which variables a large enough lambda holds at exactly 0."""
        kinked = self.l1[MOVING] > 0
        if len(self.groups):
            kinked[self.groups.members[self.groups.spread(self.group_weights[MOVING]) > 0]] = True
        return kinked

    @property
    def knows_lambda_max(self) -> bool:
        """Whether the null fit's gradient gives lambda_max."""
        kinked = self.kinked()
        if (
            self.regularizer.budget_count
            or self.group_weights[0].any()
            or (self.ridged and self.l2[MOVING][~kinked].any())
        ):
            return False
        return not (self.bounded and (np.clip(0, self.lower, self.upper)[kinked].any()))

    def lambda_max(self, coef: Array, gradient: Array) -> float:
        """The least lambda at which the null fit, with this gradient, is optimal."""
        x = self._per_variable(coef[None]) * ~self.kinked()
        return float(self._threshold(self._unbalanced(x, gradient[None], np.array([[1.0, 0.0]]))[0])[0])

    def dual_norms(self, gradients: Array) -> Array | None:
        mixed = len(self.groups) and self.lassoed
        if mixed or self.bounded or self.ridged or self.regularizer.terms[0] or len(self.l1) > BUDGETS:
            return None
        return self._threshold(self._per_variable(gradients)) if self.kinked().all() else None


def _shared_groups(each: list[Groups]) -> tuple[Groups, Array]:
    """One set of disjoint groups for all terms, and each term's weights on them."""
    if not any(map(len, each)):
        return NO_GROUPS, np.zeros((len(each), 0))
    totals = [
        sum((g.times(float(place == term)) for place, g in enumerate(each)), NO_GROUPS) for term in range(len(each))
    ]
    if totals[0].overlap:
        raise Incapable(NEEDS)
    return totals[0], np.array([total.weights for total in totals])
