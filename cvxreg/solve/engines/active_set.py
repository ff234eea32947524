"""An exact engine for any table on single variables: a primal active-set method on a Cholesky factor."""

from typing import Any, Self

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Smooth
from cvxreg.forms.atoms.smooth import total_jet
from cvxreg.solve.engines.base import Penalized
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Solution
from cvxreg.support.arrays import Array, cholesky
from cvxreg.support.tolerances import ROUNDING

WORTH_LAPACK = 120
"""From this many free variables on, LAPACK forms a factor faster than the kernel adds their columns."""
MOST_DENSE = 4000
"""The most coefficients for which a dense Hessian is factored or swept."""
MOST_ROUNDS = 60


class ActiveSet(Penalized):
    """Keeps the factor of the free variables' Hessian from one solve to the next.

    Smooth terms enter as quadratic models, which are renewed for a whole batch of points at once.
    """

    name = "active set"
    exact = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.x = self.x.copy()
        self.factor, self.free, self.ridge = np.zeros((0, 0)), np.zeros(0, np.intp), np.zeros(0)
        """The factor, its variables, and the table's curvature that it holds for each."""
        self.lineage: object = None

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        form = problem.regularizer.form
        if lacking := super().refusal(problem):
            return lacking
        if not form.is_separable or not all(isinstance(term.atom, Smooth) for term in form.others):
            return "penalties and constraints that act entry by entry"
        with np.errstate(all="ignore"):
            finite = all(
                np.isfinite(t.atom.jet(t.map(problem.regularizer.form.resting) + by)[1]).all()
                for t in form.others
                for by in (0, -1e-9)
            )
        return None if finite else "penalties whose slopes are finite around 0"

    @classmethod
    def most_columns(cls, problem: Problem) -> int:
        return MOST_DENSE // problem.objective.predictor.width

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        if previous is not None:
            smaller.factor, smaller.free, smaller.ridge = previous.factor, previous.free, previous.ridge
            smaller.lineage = previous.lineage
        return smaller

    def restart(self, solution: Solution) -> None:
        super().restart(solution)
        self.lineage = None

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        table = self.form.entrywise
        terms = np.empty((len(strengths), 2, self.form.width, table.terms.shape[3]))
        terms[:] = (strengths @ table.terms[:, 1:].reshape(len(table.terms), -1)).reshape(
            len(strengths), 2, *table.terms.shape[2:]
        )
        return self._with_smooth_terms(model, strengths, terms) if self.form.others else self._solve(model, terms)

    def _solve(self, model: QuadraticModel, terms: Array) -> Array:
        """The minimum for each point's slopes and curvatures."""
        from cvxreg.solve.engines.active_set_kernel import active_set

        form, size, count = self.form, len(self.x), len(self.free)
        H = model.curvature.dense if form.index is None else model.curvature.block(form.index)
        edges = np.ascontiguousarray(np.broadcast_to(form.entrywise.edges, (size, terms.shape[3] + 1)))
        if len(self.factor) < size:
            old, self.factor = self.factor, np.empty((size + size // 2, size + size // 2))
            self.factor[:count, :count] = old[:count, :count]
        order, ridge, result = np.empty(size, np.intp), np.empty(size), np.empty((len(terms), size))
        order[:count], ridge[:count] = self.free, self.ridge if self.lineage is model.curvature.lineage else np.nan
        gradient, centre = form.lift(model.gradient), model.centre
        if form.index is not None:
            gradient, centre = form.lift(model.gradient_at(form.coefs(self.x))), self.x.copy()
        allowance, done = form.lift(model.allowance), 0
        for _ in range(2 * len(terms) + 1):
            count, solved = active_set(
                H,
                gradient,
                centre,
                edges,
                terms[done:],
                allowance,
                self.x,
                self.factor,
                order,
                ridge,
                count,
                WORTH_LAPACK,
                result[done:],
            )
            if count < 0:
                raise Unsolved("The active-set method did not settle")
            if (done := done + solved) == len(terms):
                break
            block = H.take(order[:count], 0).take(order[:count], 1)
            block.flat[:: count + 1] += ridge[:count]
            root = cholesky(block)
            if root is not None and (root.diagonal() ** 2 > 1e-10 * block.diagonal()).all():
                self.factor[:count, :count] = root
            else:
                count = 0
        self.free, self.ridge, self.lineage = order[:count], ridge[:count], model.curvature.lineage
        return result

    def _jet(self, z: Array, strengths: Array) -> Array:
        """The smooth terms' value and two derivatives in each variable."""
        total = np.zeros((3, *z.shape))
        for atom, argument, role, _ in self.form.others:
            value, first, second = (each * strengths[:, role, None] for each in total_jet([atom], argument(z)))
            sizes: Any = argument.absolute
            total += (
                sizes.adjoint(value / sizes.gain),
                argument.adjoint(first),
                sizes.adjoint(np.nan_to_num(second, posinf=np.inf) * sizes.gain),
            )
        return total

    @np.errstate(all="ignore")
    def _with_smooth_terms(self, model: QuadraticModel, strengths: Array, terms: Array) -> Array:
        """Proximal Newton steps. Where a second derivative is infinite, as that of |x|^1.5 at 0, a secant stands in."""
        form, natural = self.form, self.problem.natural
        z, start = np.tile(self.x, (len(strengths), 1)), self.x.copy()
        result, pending, allowance = z.copy(), np.arange(len(z)), 100 * form.lift(model.allowance)
        for _ in range(MOST_ROUNDS):
            s = strengths[pending]
            _, first, second = self._jet(z, s)
            gradient = form.lift(model.gradient + (form.coefs(z) - model.centre) @ model.curvature.dense)
            if not (sharp := np.isfinite(second)).all():
                pull = -(gradient + first) - form.entrywise.nearest(z, -(gradient + first), s)[0]
                secant = np.zeros(z.shape)
                for _ in range(4):
                    step = pull / (natural + secant)
                    secant = np.nan_to_num((self._jet(z + step * ~sharp, s)[1] - first) / step, posinf=0.0, neginf=0.0)
                second = np.where(sharp, second, secant)
            own = terms[pending]
            own[:, 0] += (first - second * z)[..., None]
            own[:, 1] += second[..., None]
            self.x[:] = start if len(z) > 1 and pending[0] == 0 else z[0]
            target = self._solve(model, own)
            step, resolution = target - z, self.problem.resolution(target)
            # Only the smooth terms can make a full step too long: their rise is compared with the model's.
            bent = np.vecdot(form.coefs(step) @ model.curvature.dense, form.coefs(step)) + np.vecdot(
                step * second, step
            )
            lengths = np.ones(len(z))
            for _ in range(30):
                rise = np.vecdot(self._jet(z + lengths[:, None] * step, s)[1] - first, step)
                if not (
                    long := ~(rise <= bent * (2 - lengths) * 0.9 + 1e-13 * np.vecdot(np.abs(first), np.abs(step)))
                ).any():
                    break
                lengths[long] /= 2
            z = np.where(lengths[:, None] == 1, target, z + lengths[:, None] * step)
            missed = np.abs(self._jet(z, s)[1] - first - second * step)
            settled = (np.abs(step) <= 1e-5 * resolution) & (missed <= allowance + ROUNDING * np.abs(first))
            result[pending], unsettled = z, ~settled.all(1)
            pending, z = pending[unsettled], z[unsettled]
            if not len(pending):
                self.x[:] = result[-1]
                return result
        raise Unsolved("The smooth terms did not settle")
