"""Accelerated proximal gradient descent, for any form that has a prox."""

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.errors import InputError
from cvxreg.forms.atoms.given import Given
from cvxreg.forms.prox import Prox
from cvxreg.solve.engines.base import Penalized, Trail
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.support.arrays import Array

MOST_STEPS = 20_000


class ByProx(Penalized):
    """An engine that knows the form by its prox."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.prox = Prox(self.form)
        self.unchecked = [term for term in self.form.others if isinstance(term.atom, Given)]

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        return super().refusal(problem) or (None if Prox(problem.regularizer.form).exists else "a penalty with a prox")

    @classmethod
    def selects(cls, problem: Problem) -> bool:
        return False

    def compare(self, v: Array, step: float) -> None:
        """Test each user's prox against its expression. The certificate rests on it, so nothing else would notice."""
        while self.unchecked:
            atom, argument, _, _ = self.unchecked.pop()
            if not atom.matches(argument(v), min(step * atom.weights[0], 1e50) or 1.0):
                raise InputError(f"The prox of {atom.owner} does not match its expression. Correct it or remove it.")

    def with_duals(self, v: Array, step: float, strengths: Array) -> Array:
        """The prox, followed by the duals."""
        duals: list[Array] = []
        return np.concatenate([self.prox(v, step, strengths, duals), *duals])


class Proximal(ByProx):
    """FISTA with the gradient restart of O'Donoghue and Candes, and a step that follows the local curvature."""

    name = "proximal gradient"
    by_prox = True
    step = 0.0
    trail = Trail()

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        if not self.step:
            v = model.scale * np.random.default_rng(0).standard_normal(len(model.scale))
            bend = v @ model.curvature.dot(v)
            self.step = float(v @ v / bend) if bend > 0 else 1.0
        return np.array([self._descend(model, each) for each in strengths])

    def _descend(self, model: QuadraticModel, strengths: Array) -> Array:
        form, allowance = self.form, self.form.lift(model.allowance)
        guess = None if model.centre.any() else self.trail.guess(strengths)
        x, step = self.x if guess is None else guess, self.step
        slope = form.lift(model.gradient_at(form.coefs(x)))
        self.compare(x - step * slope, step * strengths[1:].max())
        y, slope_at_y, momentum = x, slope, 1.0
        for _ in range(MOST_STEPS):
            new = self.prox(y - step * slope_at_y, step, strengths)
            new_slope, move = form.lift(model.gradient_at(form.coefs(new))), new - y
            change = new_slope - slope_at_y
            if (np.abs(change - move / step) <= allowance).all():
                self.x, self.trail = new, self.trail.after(strengths, new)
                return self.with_duals(y - step * slope_at_y, step, strengths)
            bend, length = step * (move @ change), move @ move
            if not bend <= 1.001 * length:
                step *= max(0.1, 0.7 * length / bend)
                self.step = min(self.step, step)
                continue
            step *= 1.05 if bend < 0.5 * length else 1.0
            if move @ (new - x) < 0:
                momentum = 1.0
            momentum, previous = (1 + (1 + 4 * momentum**2) ** 0.5) / 2, momentum
            ahead = (previous - 1) / momentum
            y, slope_at_y = new + ahead * (new - x), new_slope + ahead * (new_slope - slope)
            x, slope = new, new_slope
        raise Unsolved("Proximal gradient descent did not converge")
