"""Solve on the few columns that can leave their kinks, and check the others afterwards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Blocks
from cvxreg.forms.maps import Selection
from cvxreg.solve.certify import violations_outside
from cvxreg.solve.outer.method import Method
from cvxreg.solve.records import Evaluation, Points, Solution
from cvxreg.support.arrays import Array

FIRST_SIZE = 40
MOST_PRUNINGS = 100
LARGEST_COMPANY = 100
"""The columns of a block enter together, unless it has more than this."""
LARGE_SET = 400
"""Beyond this size, tied columns are so costly to solve on twice that batches are halved."""
MARGIN = 1.02
"""Columns that would enter at the end of the next batch if their gradients were this much larger are let in."""


class WorkingSet:
    """Runs a method on a growing set of columns. One pass over X checks a whole batch of points."""

    def __init__(self, method: Method, most: int) -> None:
        self.method, self.most, self.form = method, most, method.problem.regularizer.form
        self.route = ("working set", *method.route)
        self.features = self.support = np.zeros(0, np.intp)
        self.smaller: Method | None = None
        self.explored = self.prunings = 0

    def follow(self, points: Points) -> Iterator[Solution]:
        """Solutions in order. Raises `Unsolved` if the set outgrows its limit."""
        method, engine, objective = self.method, self.method.engine, self.method.objective
        batch, done = method.batch if engine.cheap else 1, 0
        self.held = self.last = method.problem.regularizer.form.resting
        self._start(points[:batch])
        while done < len(points):
            assert self.smaller is not None
            some = points[done : done + batch]
            part = self.smaller.solve(some)
            evaluation = objective.from_derivatives(part.losses, part.derivatives, part.slopes)
            if not engine.cheap and self._explore(part, evaluation):
                continue
            whole, residuals = engine.outside(part, self.smaller.engine, self.held, evaluation, some)
            self.last, violations = (
                whole.variables[-1],
                violations_outside(objective, residuals, evaluation, self.features),
            )
            passed = ~violations.any(1)
            count = len(some) if passed.all() else int(passed.argmin())
            wanted = violations[count:].max(0, initial=0.0)
            if count:
                yield whole if count == len(some) else whole[:count]
                done, self.prunings = done + count, 0
            if done < len(points):
                if count < len(some) and len(self.features) > LARGE_SET and not self.form.is_separable:
                    batch = min(batch, (method.batch + 1) // 2)
                if len(some) > 1:
                    wanted = np.maximum(wanted, self._foresee(whole, evaluation, some, points[done : done + batch]))
                self._grow(wanted, max(FIRST_SIZE, len(self.features) // (1 if engine.cheap else 2)))

    def _excess(self, z: Array, evaluation: Evaluation, strengths: Array) -> Array:
        """For each column outside the set, how much of its gradient the form leaves over."""
        residuals = self.method.engine.excess(z, evaluation, strengths)
        return violations_outside(self.method.objective, residuals, evaluation, self.features)[0]

    def _start(self, points: Points) -> None:
        """Rank the columns by their gradient at the start, less what the form absorbs where that is cheap to know."""
        method, objective = self.method, self.method.objective
        evaluation = method.initial(self.form.coefs(self.held))
        scores = np.abs(evaluation.gradients[0] / objective.scale).reshape(-1, objective.predictor.width).max(1)
        scores = 1e-9 * scores / objective.floored(evaluation.slopes[0]) + 1e-300
        if method.engine.cheap:
            scores += self._excess(self.held, evaluation, points[-1:].strengths(0 * points.budgets[:1]))
        if (likely := method.problem.likely) is not None and len(likely) < self.most // 2:
            scores[likely] = np.inf
        self._grow(scores, FIRST_SIZE if method.engine.cheap else 2 * FIRST_SIZE)

    def _explore(self, part: Solution, evaluation: Evaluation) -> bool:
        """Before an expensive test, let in the columns whose gradient beats that of one which is already nonzero."""
        width, objective = self.method.objective.predictor.width, self.method.objective
        size = np.abs(evaluation.gradients[0]).reshape(-1, width).max(1)
        inside, used = size[self.features], part.coefs[0].reshape(-1, width).any(1)
        if self.explored >= 3 or not used.any() or len(self.features) + FIRST_SIZE > self.most:
            return False
        bar = min(0.0 if used.all() else np.quantile(inside[~used], 0.9), np.median(inside[used]))
        size[self.features] = 0.0
        if not (size > bar).any():
            return False
        self.explored += 1
        self._grow(np.where(size > 0.8 * bar, size / objective.column_scale, 0.0), len(self.features))
        return True

    def _foresee(self, whole: Solution, evaluation: Evaluation, some: Points, coming: Points) -> Array:
        """The excess at the end of the next batch, with the gradients extrapolated linearly in lambda."""
        if not (span := some.lams[-1] - some.lams[0]):
            return np.zeros(1)
        first, last = evaluation.gradients[0], evaluation.gradients[-1]
        gradient = MARGIN * (last + (coming.lams[-1] - some.lams[-1]) / span * (last - first))
        guess = replace(evaluation[-1:], gradients=gradient[None])
        return self._excess(self.last, guess, coming[-1:].strengths(whole.multipliers[-1:]))

    def _with_companions(self, features: Array) -> Array:
        """These columns, with the rest of their small blocks, unless blocks overlap and an L1 term thins them."""
        width, chosen = (
            self.method.objective.predictor.width,
            np.zeros(len(self.method.objective.column_scale) + 1, bool),
        )
        chosen[features] = True
        more = [self.method.engine.companions(width)]
        singly = not self.form.is_separable and self.form.entrywise.terms[:, 1].any()
        for atom, argument, _, _ in () if singly else self.form.others:
            if isinstance(atom, Blocks) and isinstance(argument, Selection) and atom.enters_whole:
                column = self.form.places[argument.index] // width
                joined = (atom.total(chosen[column] * 1.0) > 0) & (atom.sizes <= LARGEST_COMPANY * width)
                more.append(column[atom.each_row(joined)])
        chosen[np.concatenate(more)] = True
        chosen[self.features] = False
        return np.flatnonzero(chosen[:-1])

    @property
    def _room(self) -> int:
        """The size from which the set is pruned. Norms on several outputs need a dense Hessian in all its entries."""
        width = self.method.objective.predictor.width if self.form.others else 1
        share = 3 if self.form.is_separable and width == 1 else 1.5
        return min(self.most, max(8 // width, 1) * FIRST_SIZE + int(share * len(self.support)))

    def _grow(self, scores: Array, count: int) -> None:
        new = np.flatnonzero(scores > 0)
        if len(new) > count:
            new = np.union1d(new[np.argpartition(-scores[new], count)[:count]], np.flatnonzero(np.isinf(scores)))
        if not len(new):
            return
        new = self._with_companions(new)
        if len(self.features) + len(new) > self._room:
            self._prune(len(new))
            new = new[np.argsort(-scores[new], kind="stable")[: self.most - len(self.features)]]
        self.features = np.concatenate([self.features, new])
        self.smaller = self.method.restrict(self.features, self.held if self.held.any() else None, self.smaller)

    def _prune(self, coming: int) -> None:
        """Drop the columns that stand at a kink, if they are many. The last solution stays feasible."""
        form, moving = self.form, self.last != self.held
        if not form.others and not form.unread:
            moving &= ~(form.entrywise.edges == self.last[:, None]).any(1)
        self.support = np.unique(form.places[moving & (form.places >= 0)] // self.method.objective.predictor.width)
        if len(self.features) + coming <= self._room or not len(self.features):
            return
        self.prunings += 1
        if len(self.support) > 0.7 * self.most or self.prunings > MOST_PRUNINGS:
            raise Unsolved("The solution is not sparse enough for a working set")
        self.features, self.smaller, self.held = self.support, None, np.where(moving, self.held, self.last)
