"""The direct route for a signal: without X and weights, the solution is one prox of y."""

from collections.abc import Iterator
from contextlib import suppress
from math import sqrt

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.parts.penalties.base import Penalty
from cvxreg.solve.curvature import QuadraticModel
from cvxreg.solve.inner.base import Incapable
from cvxreg.solve.inner.prox import prox_of
from cvxreg.solve.inner.proximal import ByProx
from cvxreg.solve.method import LeastSquares
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import Regularizer, strengths_of
from cvxreg.support.arrays import TINY, Array


def signal_routes(problem: Problem, points: Points, solver: str, tol: float) -> Iterator["Signal"]:
    """The direct route, if the problem is an unweighted signal and its penalties have a prox."""
    model, objective, block = problem.model, problem.objective, problem.objective.block
    plain = problem.data.is_signal and not model.intercept and not model.standardize and objective.is_quadratic
    if plain and solver in ("auto", "proximal") and isinstance(objective, Squares) and block and block.weight is None:
        routes = []
        with suppress(Incapable):
            routes.append(Signal(objective, OneProx(problem.regularizer, block.y.ravel(), 1 / objective.factor), tol))
        yield from routes


class OneProx(ByProx):
    """Minimises |x - y|^2 / (2 * reach) plus the regularizer."""

    name = "direct prox"
    exact = True

    def __init__(self, regularizer: Regularizer, y: Array, reach: float) -> None:
        super().__init__(regularizer)
        self.y, self.reach = y, reach
        # The check takes a shorter step, because the full one would only repeat the solve.
        self.step = reach / 2
        self.auditor: Penalty | None = None
        self.shares = np.zeros((len(regularizer.terms), 3))
        """How much of the auditor, of |x|_1 and of |x|^2 each term holds."""
        for share, term in zip(self.shares, regularizer.terms, strict=True):
            for strength, each in term.summands() if term else ():
                if each.audit is not None and self.auditor is None:
                    self.auditor, share[0] = each, strength
                elif (
                    (form := each.structure(regularizer.shape)) and form.is_entrywise and np.isscalar(form.l1 + form.l2)
                ):
                    share[1:] += strength * form.l1, strength * form.l2
                else:
                    self.auditor = None
                    return

    def minimize(self, model: QuadraticModel | None, strengths: Array) -> Array:
        if self.auditor is None:
            self._compare(strengths[0], self.y, self.reach)
        (each,) = strengths
        return prox_of(self.regularizer, each)(self.y if self.auditor else self.y.copy(), self.reach)[None]

    def first_guess(self, model: QuadraticModel) -> float:
        spent = self.spent(self.y)
        return float(self.y.var() * len(self.y) / (self.reach * spent)) if spent > 0 else 1.0


class Signal(LeastSquares):
    """One prox for each point. It gets the usual check, unless the penalty can `audit` it in one pass."""

    inner: OneProx

    def follow(self, points: Points) -> Iterator[Found]:
        for place in range(len(points)):
            yield self.solve(points.one(place))

    def attempt(self, points: Points) -> Found:
        # A search for a budget reads only the accuracy from the quadratic model, so no Hessian is built.
        unused = np.empty(0)
        found = self.inner.solve(self.objective.model(None, unused, unused, self.tol / 100), points)  # type: ignore[arg-type]
        found.intercepts = np.zeros((1, self.objective.predictor.width))
        return found

    def solve(self, points: Points) -> Found:
        found, inner = self.attempt(points), self.inner
        if inner.auditor is None:
            evaluation = self.objective.evaluate(found.coefs, self.objective.start[None])
            self.record(found, evaluation, inner.imbalance(found, evaluation, points), points)
        else:
            self._audit(found, points, inner.auditor)
        assert found.residuals is not None
        if not found.residuals[0] <= self.tol:
            raise Unsolved(f"The {inner.name} left an optimality residual of {found.residuals[0]:.1e}")
        return found

    def _audit(self, found: Found, point: Points, auditor: Penalty) -> None:
        inner, shape = self.inner, self.inner.regularizer.shape
        x, y = found.coefs[0], inner.y
        width, l1, l2 = inner.reach * strengths_of(point, found.multipliers)[0] @ inner.shares
        miss, squares, value, size = auditor.audit(y.reshape(shape), x.reshape(shape), width, l1, l2)
        running_sum = sqrt(squares / len(y)) + min(width, sqrt(squares)) + TINY
        residual = miss / running_sum if np.isfinite(squares) else np.inf
        found.residuals = np.maximum(found.errors, residual)
        found.losses = np.array([squares / (2 * inner.reach)])
        found.values = (inner.shares @ [value, size, x @ x if inner.shares[:, 2].any() else 0.0])[None]
