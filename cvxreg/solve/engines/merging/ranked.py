"""The engine for SLOPE, and for any other weighted sum of all the coefficients in order of size."""

from contextlib import suppress

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Ordered
from cvxreg.forms.maps import Selection
from cvxreg.solve.engines.tied.engine import Tied
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.support.arrays import Array


class Ranked(Tied):
    """As `Merging`, with sets of coefficients that are tied in absolute value."""

    name = "active set with ranks"
    cheap = exact = True

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        form = problem.regularizer.form
        if lacking := super().refusal(problem):
            return lacking
        if len(form.terms) == 1 and form.is_separable and form.index is None and not problem.data.is_signal:
            atom, rows, _, _ = form.terms[0]
            whole = isinstance(rows, Selection) and rows.size == form.width and rows.is_plain and not rows.offset.any()
            if whole and isinstance(atom, Ordered) and atom.is_coercive and len(atom.sizes) == 1:
                return None
        return "one sorted sum of all coefficients"

    def _solve(self, model: QuadraticModel, strengths: Array) -> Array:
        if not model.careful:
            with suppress(Unsolved):
                self.x = self._pursue(model, strengths)
                return self.x
        return super()._solve(model, strengths)[: self.form.width]

    def _pursue(self, model: QuadraticModel, strengths: Array) -> Array:
        from cvxreg.solve.engines.merging import pursuit, ranks

        (atom, _, role, _), z = self.form.terms[0], self.x.copy()
        weights, label, ends = strengths[role] * atom.weights[0] * atom.sequence, *np.empty((2, len(z)), np.intp)
        sums, count, idle = np.append(0.0, weights.cumsum()), 0, 0
        for _ in range(pursuit.MOST_ROUNDS):
            gradient, allowance = pursuit.gradient_at(model, z)
            signs = np.copysign(1.0, np.where(z != 0, z, -gradient))
            order = np.lexsort((signs * gradient, -np.abs(z)))
            sizes, pulls = np.abs(z[order]), -(signs * gradient)[order] - weights
            # A solution has no more sets than X has rows.
            most = max(pursuit.FEW_SETS, min(count // 2, model.curvature.row_count - count))
            count, new, worst = ranks.split_runs(sizes, pulls, allowance[order], most, ends)
            if not new and (worst <= 1 or idle >= pursuit.REFINEMENTS):
                return z
            first = np.append(0, ends[: count - 1])
            counts, free, x = ends[:count] - first, order[: ends[count - 1]], sizes[first]
            label[:] = -1
            label[free] = np.arange(count).repeat(counts)
            M = pursuit.merged_hessian(self.problem, model, label, signs, count)
            natural = np.add.reduceat(self.problem.natural[free], first)
            if 2 * count > model.curvature.row_count:  # a long step on a face that is still wrong merges far too many
                M.ravel()[:: count + 1] += (new / count) ** 2 * natural
            root = pursuit.damped_root(M, natural)
            met = ranks.descend_in_order(root, np.add.reduceat(pulls[: len(free)], first), counts, sums, x)
            z[free], idle = signs[free] * x[label[free]] + 0.0, 0 if met or new else idle + 1
        raise Unsolved("The active-set method did not settle")
