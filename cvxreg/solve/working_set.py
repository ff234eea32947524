"""Solve on the few columns that can be nonzero, and check the others afterwards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.method import Method
from cvxreg.solve.objective import Evaluation
from cvxreg.solve.records import Found, Points
from cvxreg.support.arrays import Array, flat_index

FIRST_SIZE = 40
MOST_PRUNINGS = 30
MARGIN = 1.02
"""Columns that would enter at the end of the next batch if their gradients were this much larger are let in."""


class WorkingSet:
    """Runs a method on a growing set of columns. One pass over X checks a whole batch of points."""

    def __init__(self, method: Method, most: int) -> None:
        self.method, self.most = method, most
        self.route = ("working set", *method.route)
        self.features = np.zeros(0, np.intp)
        self.smaller: Method | None = None
        self.support = self.features
        self.explored = self.prunings = 0

    def follow(self, points: Points) -> Iterator[Found]:
        """Checked solutions in order. Raises `Unsolved` if the set outgrows its limit."""
        method, inner, objective = self.method, self.method.inner, self.method.objective
        batch, done, stalls = method.batch if inner.cheap else 1, 0, 0
        self._start(points[:batch])
        while done < len(points):
            assert self.smaller is not None
            some = points[done : done + batch]
            part = self.smaller.attempt(some)
            found = inner.embed(part, self.smaller.inner, flat_index(self.features, objective.predictor.width))
            self.support = self.features[part.coefs.reshape(len(part), len(self.features), -1).any((0, 2))]
            evaluation = method.evaluate_outside(found, self.smaller, part)
            if not inner.cheap and self._explore(found, evaluation):
                continue
            imbalance = inner.test(found, evaluation, some, objective)
            passed = method.record(found, evaluation, imbalance, some)
            count = len(some) if passed.all() else int(passed.argmin())
            wanted = self._scores(imbalance[count:] / evaluation.slopes[count:, None])
            if count < len(some) and not (wanted > method.tol).any():
                # The residual lies inside the set, so the restricted solution is not accurate enough.
                stalls = 0 if count else stalls + 1
                if stalls > 4:
                    raise Unsolved("The working set's solution did not pass the check over all columns")
                self.smaller.sharpen()
            self.smaller.closeness = evaluation.slopes[-1] / objective.slope
            if count:
                yield found[:count]
                done, self.prunings = done + count, 0
            if inner.cheap and done < len(points) and len(some) > 1:
                wanted = np.maximum(wanted, self._foresee(found, evaluation, some, points[done : done + batch]))
            self._grow(wanted, max(FIRST_SIZE, len(self.features)))

    def _start(self, points: Points) -> None:
        """Rank the columns by their gradient at 0, less what the regularizer absorbs where that is cheap to know."""
        method = self.method
        evaluation, size = method.initial(), method.objective.size
        scores = 1e-9 * self._scores(evaluation.gradients / evaluation.slopes[0])
        if method.inner.cheap:
            zero = Found(np.zeros((1, size)), np.zeros_like(points.budgets[:1]), np.zeros(1), np.ones(1, bool))
            scores += self._scores(method.inner.imbalance(zero, evaluation, points[-1:]) / evaluation.slopes[0])
        self._grow(method.tol + scores + 1e-300, FIRST_SIZE if method.inner.cheap else 2 * FIRST_SIZE, everything=True)

    def _explore(self, found: Found, evaluation: Evaluation) -> bool:
        """Before an expensive test, let in the columns whose gradient beats that of one which is already nonzero."""
        width, objective = self.method.objective.predictor.width, self.method.objective
        size = np.abs(evaluation.gradients[0]).reshape(-1, width).max(1)
        used = found.coefs[0].reshape(-1, width).any(1)
        idle = ~used[self.features]
        if self.explored >= 3 or not used.any() or len(self.features) + FIRST_SIZE > self.most:
            return False
        bar = np.quantile(size[self.features][idle], 0.9) if idle.any() else 0.0
        bar = min(bar, np.median(size[used]))
        size[self.features] = 0.0
        if not (size > bar).any():
            return False
        self.explored += 1
        self._grow(
            np.where(size > 0.8 * bar, 1 + size / objective.column_scale / evaluation.slopes[0], 0), len(self.features)
        )
        return True

    def _foresee(self, found: Found, evaluation: Evaluation, some: Points, coming: Points) -> Array:
        """The imbalance at the end of the next batch, with the gradients extrapolated linearly in lambda."""
        span = some.lams[-1] - some.lams[0]
        if not span or len(found) < len(some):
            return np.zeros(1)
        first, last = evaluation.gradients[0], evaluation.gradients[-1]
        gradient = MARGIN * (last + (coming.lams[-1] - some.lams[-1]) / span * (last - first))
        guess = replace(evaluation[-1:], gradients=gradient[None])
        return self._scores(self.method.inner.imbalance(found[-1:], guess, coming[-1:]) / guess.slopes[0])

    def _scores(self, imbalance: Array) -> Array:
        """For each column outside the set, its largest imbalance, free of units."""
        objective = self.method.objective
        scores = np.abs(imbalance).max(0, initial=0.0).reshape(-1, objective.predictor.width).max(1)
        scores /= objective.column_scale
        scores[self.features] = 0.0
        return scores

    def _grow(self, scores: Array, count: int, *, everything: bool = False) -> None:
        new = np.arange(len(scores)) if everything else np.flatnonzero(scores > self.method.tol)
        if len(new) > count:
            best = new[np.argpartition(-scores[new], count)[:count]]
            new = np.union1d(best, np.flatnonzero(np.isinf(scores)))
        if len(new):
            new = np.setdiff1d(self.method.inner.companions(new, self.method.objective.predictor.width), self.features)
            if len(self.features) + len(new) > self.most:
                self._prune()
                new = new[np.argsort(-scores[new], kind="stable")[: self.most - len(self.features)]]
            self.features = np.concatenate([self.features, new])
            self.smaller = self.method.restrict(self.features, self.smaller)

    def _prune(self) -> None:
        """Make room by dropping the columns that are 0. The last solution stays feasible, so none gets worse."""
        self.prunings += 1
        if len(self.support) > 0.7 * self.most or self.prunings > MOST_PRUNINGS:
            raise Unsolved("The solution is not sparse enough for a working set")
        self.features, self.smaller = self.support, None
