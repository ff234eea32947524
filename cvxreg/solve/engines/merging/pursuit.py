"""One minimisation by the active-set method: split where the duals run out, then step on the new face."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.engines.merging import duals, steps
from cvxreg.solve.engines.merging.layout import Layout
from cvxreg.solve.outer.method import EXACT
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.system import merged_block
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DAMPING, EPS, ROUNDING

MOST_ROUNDS, MOST_SETS, FEW_SETS = 150, 2500, 20
"""At least `FEW_SETS` may leave their face at once, or else half as many as there are."""
REFINEMENTS, RESET, TINY_GROUP = 3, 12, 1e-7
MOST_UNDONE = 8
"""Exactly where overlapping groups leave 0, sweeps converge too slowly to tell, and each step undoes their split."""
WORTH_DENSE = 2000


def gradient_at(model: QuadraticModel, z: Array) -> tuple[Array, Array]:
    """The model's gradient, and how much of it may be left over, which is no less than its rounding."""
    gradient, reach = model.gradient_at(z), np.abs(z - model.centre) @ model.scale * model.slope / model.spread
    return gradient, (min(model.accuracy, EXACT) * model.slope + EPS * reach) * model.scale + ROUNDING * np.abs(
        gradient
    )


def damped_root(M: Array, natural: Array) -> Array:
    """The Cholesky factor, damped so that a step along a null direction runs until it meets a knot."""
    lift = M.diagonal() + natural
    for share in (DAMPING, 1e-9, 1e-6):
        damped = M.copy()
        damped.ravel()[:: len(M) + 1] += share * lift
        root, failed = lapack.dpotrf(damped.T, 1, 0, 1)
        if not failed:
            return root.T
    raise Unsolved("The Newton matrix is singular")


def merged_hessian(problem: Problem, model: QuadraticModel, label: Array, signs: Array, count: int) -> Array:
    """The loss's Hessian in one variable for each label. A working set's whole Hessian is kept as the set grows."""
    curvature = model.curvature
    if count > MOST_SETS:
        raise Unsolved("The face is too large for a dense factor")
    if "dense" in vars(curvature) or curvature.prefers_dense or (problem.whole and curvature.size <= WORTH_DENSE):
        M = np.empty((count, count))
        steps.merge_hessian(curvature.dense, label, signs, M)
        return M
    free = np.flatnonzero(label >= 0)
    return merged_block(curvature, free, sp.csr_array((signs[free], label[free], np.arange(len(free) + 1))))


class Pursuit:
    """Holds the point, with a last variable that stays at 0, and the duals."""

    def __init__(self, problem: Problem, layout: Layout) -> None:
        self.problem, self.table = problem, problem.regularizer.form.entrywise
        self.graph, self.groups = layout.graph, layout.groups
        width, edges = problem.regularizer.form.width, len(self.graph.head)
        self.z, self.y, self.left = np.zeros(width + 1), np.zeros(len(layout.order)), np.zeros(width + 1)
        self.local, self.limits = np.zeros((5, width + 1)), np.zeros((3, edges))
        self.lengths, self.label = np.zeros(len(self.groups.weight)), np.zeros(width + 1, np.intp)
        self.pairs, self.ones = np.zeros((edges + 1, 2), np.intp), np.ones(width)
        self.step, self.gain = np.zeros((2, width))
        self.count = 0

    def place(self, z: Array, strengths: Array) -> None:
        """Go to a point, at these strengths."""
        self.z[:-1], self.strengths, self.weights = z, strengths, self.groups.weight * strengths[self.groups.role]
        self._locate()

    def _locate(self) -> None:
        where = self.local, self.limits, self.lengths
        duals.locate(self.z, self.table.edges, self.table.terms, self.graph, self.groups, self.strengths, *where)

    def test(self, gradient: Array, allowance: Array, patience: int = 1) -> tuple[float, float]:
        """Find the duals, and in `step` and `gain` the sets that should leave their face.

        Returns what else is left over, as multiples of the allowance: on sets that are free, and within norms at 0.
        """
        z, graph, y, left, local, limits = self.z, self.graph, self.y, self.left, self.local, self.limits
        groups, bends = (self.groups, self.weights), self.problem.natural.copy()
        duals.leave(z, gradient, graph, *groups, limits, self.lengths, y, left, bends)
        if not abs(left.sum()) < np.inf:
            raise Unsolved("A step left the constraints")
        found, zeros, unswept = (y, left, np.arange(len(z)), np.zeros(len(z))), True, 0.0
        if np.count_nonzero(self.lengths) < len(self.lengths):
            zeros = False
            unswept = duals.sweep(z, graph, *groups, local, limits, self.lengths, allowance, patience, *found)
        duals.flow(z, graph, local, limits, allowance, zeros, *found)
        self.sets_of = found[2][:-1]
        return duals.gather(z, graph, local, limits, bends, allowance, zeros, *found[2:], self.step, self.gain), unswept

    def solve(self, model: QuadraticModel) -> None:
        """Go on to the minimum. Rounding may end it short of the allowance, which is for `certify` to judge."""
        z, idle, undone, best = self.z[:-1], 0, 0, np.inf
        for count in range(MOST_ROUNDS):
            if count % RESET == RESET - 1:
                self._drop_tiny_groups()
            gradient, allowance = gradient_at(model, z)
            worst, unswept = self.test(gradient, allowance, 1 + count)
            known, leaving = z.copy(), np.count_nonzero(self.step)
            if not leaving and unswept <= 1 and (worst <= 1 or idle >= REFINEMENTS):
                return
            if leaving:
                z += self._chosen() if leaving > FEW_SETS else self.step
                self._locate()
            met = self._descend(model, known, gradient)
            if (undone := undone + bool(leaving and (z == known).all())) > MOST_UNDONE:
                break
            idle, best = (0, np.inf) if met or leaving else (idle + (worst > best / 2), min(worst, best))
        raise Unsolved("The active-set method did not settle")

    def _drop_tiny_groups(self) -> None:
        """Overlapping groups can take turns to shrink for ever. At 0 the sweeps see all of them at once."""
        tiny = self.lengths < TINY_GROUP * self.lengths.max(initial=0.0)
        self.z[self.groups.variable[tiny.repeat(np.diff(self.groups.first))]] = 0.0
        self._locate()

    def _chosen(self) -> Array:
        """The steps of the sets that gain most. Those within norms at 0 only gain together."""
        gains, most = self.gain[self.sets_of == np.arange(len(self.gain))], max(FEW_SETS, self.count // 2)
        if np.count_nonzero(gains) <= most:
            return self.step
        together = (self.z[:-1] == 0) & (np.count_nonzero(self.lengths) < len(self.lengths))
        return self.step * (together | (self.gain >= np.partition(gains, -most)[-most]))

    def _descend(self, model: QuadraticModel, known: Array, gradient: Array) -> bool:
        """One Newton step, from the loss's gradient at a point of the same face. Returns whether it was cut short."""
        z, graph, groups, label, natural = self.z, self.graph, self.groups, self.label, self.problem.natural
        self.count = count = steps.label_sets(z, graph, groups, self.weights, self.local, self.lengths, label)
        if not count:
            return False
        M, sets = merged_hessian(self.problem, model, label, self.ones, count), np.empty((5, count))
        pairs = self.pairs[
            : steps.expand(z, known, gradient, graph, self.local, self.limits, natural, label, M, sets, self.pairs)
        ]
        whole, slope, x, lengths = M, sets[1], np.empty(count), self.lengths.copy()
        if curved := np.count_nonzero(lengths):
            whole, slope = M.copy(), slope.copy()
            steps.add_norms(z, groups, self.weights, lengths, label, whole, slope)
        root, start, free = damped_root(whole, sets[2]), z.copy(), label >= 0
        # Only the norms differ from their model. A step that does not descend is taken again without closing any.
        for closing, tries in ((lengths, 1), (0 * lengths, 30)):
            met = steps.descend(root, sets, slope, pairs, start, groups, closing, label, x)
            for halvings in range(tries):
                np.copyto(z, x[label], where=free)
                self._locate()
                if not curved:
                    return met > 0
                move = x - sets[0]
                rise = move @ (sets[1] + M @ move / 2) + self.weights @ (self.lengths - lengths)
                if rise <= ROUNDING * (self.weights @ lengths):
                    return met + halvings > 0
                x -= move / 2
        raise Unsolved("The line search failed")
