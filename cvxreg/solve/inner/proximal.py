"""Accelerated proximal gradient descent, for any penalty that has a prox."""

import numpy as np

from cvxreg.arrays import EPS, Array
from cvxreg.cones.checked import Unsolved
from cvxreg.errors import InputError
from cvxreg.penalties.base import Prox, add_up
from cvxreg.solve.curvature import Curvature, Quadratic
from cvxreg.solve.inner.base import OVERWHELMING, Incapable, Penalized
from cvxreg.solve.objective import Evaluation
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import FIXED, MOVING, Regularizer, strengths_of


def prox_of(regularizer: Regularizer, strengths: Array) -> Prox:
    """The prox of the terms at these strengths, within the bounds. Raises `Incapable` if the parts give none."""
    shape, terms = regularizer.shape, regularizer.terms
    total = add_up(float(strength) * term for term, strength in zip(terms, strengths, strict=True) if term is not None)
    prox = (lambda v, step: v) if total is None else total.proximal(shape)
    if prox is None:
        raise Incapable("a penalty with a prox")
    if not regularizer.constraints:
        return lambda v, step: np.asarray(prox(v.reshape(shape), step), float).ravel()
    structures = regularizer.structures
    if not regularizer.only_boxes or structures is None or not all(each.is_entrywise for each in structures):
        raise Incapable("no constraints, other than Bounds with an elastic net")
    return lambda v, step: prox(v.reshape(shape), step).ravel().clip(*regularizer.box)


def require_true_prox(regularizer: Regularizer, x: Array, subgradient: Array, strengths: Array) -> None:
    """Compare a prox with the declared penalty: no nearby point may lie under the tangent plane that it implies."""
    nudge = 1e-3 * (np.abs(x).max() or 1.0) * np.random.default_rng(0).standard_normal(len(x))
    moves = np.array([0 * x, 1e-3 * x, -1e-3 * x, nudge * (x != 0), -nudge * (x != 0), 1e-9 * subgradient])
    values = regularizer.values(x + moves) @ strengths
    planes = moves @ subgradient
    if (values - values[0] < planes - 1e-4 * np.abs(moves) @ np.abs(subgradient) - 1e-11 * abs(values[0])).any():
        terms = " + ".join(repr(term) for term in regularizer.terms if term is not None)
        raise InputError(f"The prox of {terms} does not match its expression. Correct the prox or remove it.")


class Proximal(Penalized):
    """FISTA with the gradient restart of O'Donoghue and Candes. It needs only products with the Hessian."""

    name = "proximal gradient"

    def __init__(self, regularizer: Regularizer, *, patient: bool = False) -> None:
        super().__init__(regularizer)
        prox_of(regularizer, np.ones(len(regularizer.terms)))
        # Past this many steps a cone program is the quicker way.
        self.most_steps = 100_000 if patient else min(300 + 10 * regularizer.size, 20_000)
        self.x = np.zeros(regularizer.size)
        self.curvature: Curvature | None = None
        self.largest = 1.0
        self.compared = bool(regularizer.constraints)

    def _measure(self, model: Quadratic) -> None:
        """Estimate the Hessian's largest eigenvalue by the power method. `_descend` raises it if it proves low."""
        self.curvature = model.curvature
        v = model.scale * np.random.default_rng(0).standard_normal(len(self.x))
        for _ in range(6):
            v = model.curvature.dot(v / (np.linalg.norm(v) or 1.0))
        self.largest = float(np.linalg.norm(v)) or 1.0

    def minimize(self, model: Quadratic, strengths: Array) -> Array:
        if strengths.max() >= OVERWHELMING:
            raise Unsolved("A budget of 0 is left to the cone solver")
        if model.curvature is not self.curvature:
            self._measure(model)
        return np.array([self._descend(model, each) for each in strengths])

    def _descend(self, model: Quadratic, strengths: Array) -> Array:
        prox, x = prox_of(self.regularizer, strengths), self.x
        slope = model.gradient_at(x)
        y, slope_at_y, momentum = x, slope, 1.0
        for _ in range(self.most_steps):
            new = prox(y - slope_at_y / self.largest, 1 / self.largest)
            new_slope, move = model.gradient_at(new), new - y
            change = new_slope - slope_at_y
            subgradient_gap = change - self.largest * move
            if (np.abs(subgradient_gap) <= model.allowance).all():
                break
            if move @ change > 1.001 * self.largest * (move @ move):
                self.largest *= 1.5
                continue
            if move @ (new - x) < 0:
                momentum = 1.0
            momentum, previous = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
            ahead = (previous - 1) / momentum
            y, slope_at_y = new + ahead * (new - x), new_slope + ahead * (new_slope - slope)
            x, slope = new, new_slope
        else:
            raise Unsolved("Proximal gradient descent did not converge")
        if not self.compared and new.any():
            require_true_prox(self.regularizer, new, subgradient_gap - new_slope, strengths)
            self.compared = True
        self.x = new
        return new

    def imbalance(self, found: Found, evaluation: Evaluation, points: Points) -> Array:
        """The move of one proximal-gradient step, plus the least move that rounding could hide."""
        rows = zip(found.coefs, evaluation.gradients, strengths_of(points, found.multipliers), strict=True)
        steps = [x - prox_of(self.regularizer, s)(x - g / self.largest, 1 / self.largest) for x, g, s in rows]
        return self.largest * (np.abs(steps) + EPS * np.abs(found.coefs))

    def dual_norms(self, gradients: Array) -> Array | None:
        regularizer, moving = self.regularizer, self.regularizer.terms[MOVING]
        if moving is None or moving.dual_norm is None or regularizer.terms[FIXED] or regularizer.budget_count:
            return None
        return np.array([moving.dual_norm(each.reshape(regularizer.shape)) for each in gradients])
