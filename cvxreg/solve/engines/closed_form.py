"""Linear algebra for models whose penalties are all quadratic: least squares and ridge."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.face import Bend
from cvxreg.forms.maps import compact_matrix
from cvxreg.forms.optimality import balance
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.engines.base import OVERWHELMING, Penalized
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.system import factor
from cvxreg.solve.tidy import tidied
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import DEPENDENT

MOST_SPECTRAL = 6000
MOST_REFINEMENTS = 6


class ClosedForm(Penalized):
    """One factorization per point, with iterative refinement on the rows."""

    name = "closed form"
    exact = can_be_careful = True

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        lacking = "penalties that are all quadratic, and no constraints"
        return super().refusal(problem) or (None if problem.regularizer.form.is_quadratic else lacking)

    @classmethod
    def selects(cls, problem: Problem) -> bool:
        return False

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        if strengths.max() >= OVERWHELMING:
            raise Unsolved("A quadratic budget of 0 has no multiplier")
        z = self._solve(model, strengths)
        z = z if any(self.problem.regularizer.terms) else tidied(self.problem, z)
        if not self.form.others:
            return z
        return np.hstack([z, *balance(self.form, z, 0 * z, strengths).duals])

    def _solve(self, model: QuadraticModel, strengths: Array) -> Array:
        return np.array([self._solve_one(model, each) for each in strengths])

    def _push(self, z: Array, strengths: Array) -> Array:
        """The gradient of the penalties."""
        zero = np.zeros(z.shape)
        return balance(self.form, z, zero, strengths).residual if self.form.terms else zero

    def _solve_one(self, model: QuadraticModel, strengths: Array) -> Array:
        form, problem, z = self.form, self.problem, model.centre
        bend = Bend(np.zeros(form.width) + form.entrywise.at(strengths).curvatures[:, 0])
        for atom, argument, role, _ in form.others:
            bend = bend.plus_rows(argument.compact, np.zeros(argument.size) + strengths[role] * atom.curvatures[:, 0])
        noise = None if model.by_rows else model.allowance / 100
        if problem.objective.loss.shift_invariant and (width := problem.objective.predictor.width) > 1:
            noise = None  # taken from each class's gradient apart, it would hide or feign a force on their sum
            # The loss ignores a shift of all classes. Where no penalty decides it, the steps leave it alone.
            sums = sp.kron(sp.eye_array(form.width // width), np.ones((1, width)), "csr")
            idle = (sums @ bend.diagonal == 0) & (not form.others)
            bend = bend.plus_rows(compact_matrix(sums[idle]), problem.natural[::width][idle]) if idle.any() else bend
        system = factor(model.curvature, form.places, bend, problem.natural, careful=model.careful or None)
        gradient, before = model.gradient, np.inf
        for _ in range(MOST_REFINEMENTS):
            force = gradient + self._push(z[None], strengths[None])[0]
            step = system.solve(force, noise, null=0.0)
            if not (gain := step @ force) < before / 4:
                break
            z = z - step
            if model.by_rows is None or np.abs(step * problem.scale).max() <= 1e-8 * np.abs(z * problem.scale).max():
                break
            gradient, before = model.by_rows(z[None]).gradients[0], gain
        return z


class Spectral(ClosedForm):
    """Every strength of one ridge penalty from one eigendecomposition, in the smaller of n and p."""

    name = "spectral closed form"
    factored: tuple[Any, ...] = (None,)

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        form = problem.regularizer.form
        if lacking := super().refusal(problem):
            return lacking
        terms = form.entrywise.terms
        alone = not form.others and not terms[:, 1].any() and np.count_nonzero(terms[:, 2].any((1, 2))) == 1
        return None if alone and terms[:, 2].sum(0).all() else "one ridge penalty on every column"

    def _factor(self, curvature: Curvature, root_weight: Array) -> tuple[Array, Array, bool]:
        """Eigenvalues, rows that are the eigenvectors, and whether they span only the row space."""
        if self.factored[0] is not curvature:
            wide = curvature.row_count < curvature.size and not curvature.prefers_dense
            by_rows = wide and curvature.has_root(curvature.size) and curvature.predictor.width == 1
            most = MOST_SPECTRAL if curvature.prefers_dense or by_rows else MOST_SPECTRAL // 4
            if (curvature.row_count if by_rows else curvature.size) > most:
                raise Unsolved("The data are too large for an eigendecomposition")
            if by_rows:
                root = curvature.root()
                root = root / root_weight
                values, vectors = np.linalg.eigh(root @ root.T)
                keep = values > DEPENDENT * values[-1]
                self.factored = curvature, values[keep], (vectors[:, keep] / np.sqrt(values[keep])).T @ root, True
            else:
                values, vectors = np.linalg.eigh(curvature.dense / root_weight / root_weight[:, None])
                self.factored = curvature, np.maximum(values, 0), vectors.T, False
        return self.factored[1:]

    def _solve(self, model: QuadraticModel, strengths: Array) -> Array:
        curvatures = self.form.entrywise.terms[:, 2, :, 0]
        role = int(curvatures.any(1).argmax())
        strength, root_weight = strengths[:, role, None], np.sqrt(np.zeros(self.form.width) + curvatures[role])
        if not strength.all() or model.careful:
            return super()._solve(model, strengths)
        values, basis, partial = self._factor(model.curvature, root_weight)
        # The loss's gradient lies in the row space, so only the centre has a part outside it, which is dropped.
        centre = model.centre * root_weight
        along = centre @ basis.T
        inside = (values * along - (model.gradient / root_weight) @ basis.T) / (values + strength)
        return inside @ basis / root_weight
