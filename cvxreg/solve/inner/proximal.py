"""Accelerated proximal gradient descent, for any penalty that has a prox."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import Curvature, QuadraticModel
from cvxreg.solve.inner.base import Penalized
from cvxreg.solve.inner.prox import prox_of, require_true_prox
from cvxreg.solve.objective import Evaluation
from cvxreg.solve.records import Found, Points, objects
from cvxreg.solve.regularizer import FIXED, MOVING, Regularizer, strengths_of
from cvxreg.support.arrays import EPS, Array, flat_index, soft_threshold

FIRST_JUMP = 10.0
MOST_JUMPING = 2500
"""The most nonzero coefficients whose Hessian is formed for a jump."""


class ByProx(Penalized):
    """A solver that knows the regularizer by its prox, and checks an answer by one proximal-gradient step."""

    def __init__(self, regularizer: Regularizer) -> None:
        super().__init__(regularizer)
        prox_of(regularizer, np.ones(len(regularizer.terms)))
        self.step = 0.0
        """The step of the check."""
        self.trusted = False

    def _compare(self, strengths: Array, v: Array, step: float) -> None:
        """Test the prox against the declaration, until that has been done with every term switched on."""
        if not self.trusted:
            require_true_prox(self.regularizer, strengths, v, step)
            terms = zip(self.regularizer.terms, strengths, strict=True)
            self.trusted = all(term is None or strength > 0 for term, strength in terms)

    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        """The move of one proximal-gradient step, plus the least move that rounding could hide."""
        step, strengths = self.step, strengths_of(points, found.multipliers)
        rows = list(zip(found.coefs, evaluation.gradients, strengths, strict=True))
        if self.regularizer.constraints:
            found.duals = objects([self._box_duals(*row) for row in rows])
        moves = [x - prox_of(self.regularizer, each)(x - step * gradient, step) for x, gradient, each in rows]
        return (np.abs(moves) + EPS * np.abs(found.coefs)) / step

    def _box_duals(self, x: Array, gradient: Array, strengths: Array) -> tuple[Array, ...]:
        """At a bound, the part of the gradient that the elastic net does not absorb."""
        regularizer = self.regularizer
        terms = list(zip(strengths, regularizer.structures or (), strict=True))
        l1, l2 = sum(s * form.l1 for s, form in terms), sum(s * form.l2 for s, form in terms)
        force = -gradient - 2 * l2 * x
        force = np.where(x == 0, soft_threshold(force, l1), force - l1 * np.sign(x))
        return regularizer.box_duals(force * (x == np.where(force > 0, *regularizer.box[::-1])))

    def dual_norms(self, gradients: Array) -> Array | None:
        regularizer, moving = self.regularizer, self.regularizer.terms[MOVING]
        if moving is None or moving.dual_norm is None or regularizer.terms[FIXED] or regularizer.budget_count:
            return None
        return np.array([moving.dual_norm(each.reshape(regularizer.shape)) for each in gradients])


class Proximal(ByProx):
    """FISTA with the gradient restart of O'Donoghue and Candes, and a step that follows the local curvature.

    A prox finds the zeros and ties of the solution long before the values settle. So now and then the solver jumps
    to the minimum among coefficients with the same zeros and ties, which for a piecewise-linear penalty is exact.
    """

    name = "proximal gradient"

    def __init__(self, regularizer: Regularizer, *, patient: bool = False) -> None:
        super().__init__(regularizer)
        # Past this many steps a cone program is the quicker way.
        self.most_steps = 100_000 if patient else min(300 + 20 * regularizer.size, 20_000)
        self.x = np.zeros(regularizer.size)

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        if not self.step:
            v = model.scale * np.random.default_rng(0).standard_normal(len(self.x))
            bend = v @ model.curvature.dot(v)
            self.step = float(v @ v / bend) if bend > 0 else 1.0
        return np.array([self._descend(model, each) for each in strengths])

    def _descend(self, model: QuadraticModel, strengths: Array) -> Array:
        prox, x, step = prox_of(self.regularizer, strengths), self.x, self.step
        slope = model.gradient_at(x)
        self._compare(strengths, x - step * slope, step)
        y, slope_at_y, momentum = x, slope, 1.0
        wait = jump_at = FIRST_JUMP
        for count in range(self.most_steps):
            new = prox(y - step * slope_at_y, step)
            new_slope, move = model.gradient_at(new), new - y
            change = new_slope - slope_at_y
            unbalanced = change - move / step
            if (np.abs(unbalanced) <= model.allowance).all():
                self.x = new
                return new
            bend, length = step * (move @ change), move @ move
            if not bend <= 1.001 * length:
                step *= max(0.1, 0.7 * length / bend)
                self.step = min(self.step, step)
                continue
            step *= 1.05 if bend < 0.5 * length else 1.0
            if count >= jump_at:
                landed, effort = self._jump(model, strengths, new, new_slope, unbalanced)
                wait = max(effort, FIRST_JUMP if landed is not None else 1.5 * wait)
                jump_at = count + wait
                if landed is not None:
                    x = y = landed
                    slope = slope_at_y = model.gradient_at(x)
                    momentum = 1.0
                    continue
            if move @ (new - x) < 0:
                momentum = 1.0
            momentum, previous = (1 + (1 + 4 * momentum**2) ** 0.5) / 2, momentum
            ahead = (previous - 1) / momentum
            y, slope_at_y = new + ahead * (new - x), new_slope + ahead * (new_slope - slope)
            x, slope = new, new_slope
        raise Unsolved("Proximal gradient descent did not converge")

    def _jump(
        self, model: QuadraticModel, strengths: Array, x: Array, slope: Array, unbalanced: Array
    ) -> tuple[Array | None, float]:
        """A better point along Newton's step within the pattern of x, if there is one; and its cost in steps."""
        curvature, support = model.curvature, np.flatnonzero(x)
        levels, level = np.unique(np.abs(x[support]), return_inverse=True)
        rows = len(x) if curvature.X is None else curvature.X.n * curvature.predictor.width
        if self.regularizer.constraints or not 0 < len(levels) <= rows or len(support) > MOST_JUMPING:
            return None, 0.0
        pattern = sp.csr_array((np.sign(x[support]), (level, np.arange(len(support)))))
        H = pattern @ (pattern @ _hessian_on(curvature, support)).T
        _, values, failed = lapack.dposv(H, pattern @ -unbalanced[support])
        work = len(levels) ** 3 / 3 + (300 if curvature.prefers_dense else 300 + rows) * len(support) ** 2
        effort = work / (1e6 + 5 * len(x) * min(2 * rows, len(x)))
        if failed:
            return None, effort
        direction = np.zeros(len(x))
        direction[support] = pattern.T @ values
        along, bend = slope @ direction, direction @ curvature.dot(direction)
        before = self.regularizer.values(x[None])[0] @ strengths
        for length in (1.0, 0.5, 0.2, 0.05):
            trial = x + length * direction
            gain = before - self.regularizer.values(trial[None])[0] @ strengths - length * (along + length * bend / 2)
            if gain > 0.1 * length * bend - 10 * EPS * abs(before):
                return trial, effort
        return None, effort


def _hessian_on(curvature: Curvature, entries: Array) -> Array:
    """The Hessian's block for some entries, from their columns alone where the whole would be too large."""
    if curvature.X is None or curvature.prefers_dense:
        return curvature.dense[np.ix_(entries, entries)]
    width = curvature.predictor.width
    features = np.unique(entries // width)
    within = np.searchsorted(flat_index(features, width), entries)
    block = Curvature(curvature.predictor.restrict(features), curvature.X.columns(features), curvature.second).dense
    return block[np.ix_(within, within)]
