"""The routes for a signal: one prox of y, or an engine that takes the loss of each point as it is."""

from collections.abc import Iterator
from dataclasses import replace
from math import sqrt

import numpy as np

from cvxreg.forms.atoms import Table
from cvxreg.forms.form import MOVING
from cvxreg.forms.prox import frozen
from cvxreg.solve.certify import certify
from cvxreg.solve.engines.proximal import ByProx
from cvxreg.solve.engines.signal.base import SignalEngine
from cvxreg.solve.engines.signal.cuts import GraphCuts
from cvxreg.solve.engines.signal.trend import Trend
from cvxreg.solve.outer.method import EXACT, LeastSquares, Method
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.records import Evaluation, Points, Solution
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import TINY


class OneProx(ByProx):
    """Minimises |x - y|^2 / (2 * step) plus the form."""

    name = "direct prox"
    exact = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.y, self.step = (
            problem.rows.collect("").y.ravel(),
            1 / (problem.objective.loss.factor * problem.objective.row_weight),
        )
        table = self.form.entrywise
        plain = (
            len(table.edges) == 1
            and not table.terms[:, 0].any()
            and not (table.terms[:, 1, 0, 0] + table.terms[:, 1, 0, -1]).any()
        )
        shape = Table(table.edges, table.terms[0])
        chains = (
            self.prox.chains[0]
            if len(self.prox.chains) == 1 and plain and shape.is_conic and not shape.is_bounded
            else None
        )
        self.chains = chains if chains and all(isinstance(path, slice) for path in chains.paths) else None
        """Those of a form that is total variation plus an elastic net, whose KKT conditions one pass can test."""

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        model, block = problem.model, problem.objective.block
        plain = (
            problem.data.is_signal and not model.intercept and not model.standardize and problem.objective.is_quadratic
        )
        return super().refusal(problem) if plain and block and block.weight is None else "a signal without weights"

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        (each,) = strengths
        self.compare(self.y, self.step * each[1:].max())
        return (self.prox(self.y, self.step, each) if self.chains else self.with_duals(self.y, self.step, each))[None]

    def first_guess(self, model: QuadraticModel) -> float:
        spent = self.spent(self.y)
        return float(self.y.var() * len(self.y) / (self.step * spent)) if spent > 0 else 1.0


class Signal(LeastSquares):
    """One prox for each point."""

    engine: OneProx

    def follow(self, points: Points) -> Iterator[Solution]:
        return (self.solve(points.one(place)) for place in range(len(points)))

    def solve(self, points: Points) -> Solution:
        from cvxreg.forms.atoms.taut_string import kkt_residual

        engine, form, unused = self.engine, self.engine.form, np.empty(0)
        if engine.chains is None:
            return super().solve(points)
        # A search for a budget reads only the accuracy from the quadratic model, so no Hessian is built.
        candidate = engine.solve(self.objective.model(None, unused, unused, EXACT), points)  # type: ignore[arg-type]
        x, y, role = candidate.variables[0], engine.y, form.others[0].role
        shares = np.column_stack([np.arange(len(form.constants)) == role, form.entrywise.terms[:, 1:, 0, -1]]) * [
            engine.chains.weight,
            1,
            0.5,
        ]
        width, l1, l2 = engine.step * points.strengths(candidate.multipliers)[0] @ shares
        each = [kkt_residual(frozen(y[path]), frozen(x[path]), width, l1, l2) for path in engine.chains.paths]
        miss, squares, variation, size = np.sum(each, axis=0)
        kkt = np.array([miss / (sqrt(squares / len(y)) + min(width, sqrt(squares)) + TINY)])
        values = shares @ [variation, size, x @ x if shares[:, 2].any() else 0.0] + form.constants
        none = np.zeros((1, self.objective.predictor.width))
        candidate = replace(candidate, intercepts=none, kkt=kkt, snapped=np.ones(1, bool), values=values[None])
        evaluation = Evaluation.of_values(np.array([squares / (2 * engine.step)]))
        return self.require(certify(self.problem, points, candidate, evaluation, None, self.tol))


class Pointwise(Method):
    """A loss that is a table needs no quadratic model, so the engine solves each point at once."""

    engine: SignalEngine

    def solve(self, points: Points) -> Solution:
        objective, zero = self.objective, np.zeros(self.objective.size)
        # A search for a budget reads only the accuracy from the quadratic model.
        candidate = self.engine.solve(objective.model(None, zero, zero, 10 * self.tol), points)  # type: ignore[arg-type]
        evaluation = Evaluation.of_values(objective.values(candidate.variables, candidate.intercepts))
        return self.require(certify(self.problem, points, candidate, evaluation, None, self.tol))


def signal_engine(problem: Problem) -> type[SignalEngine] | None:
    """The engine for differences that takes this problem, if one does."""
    return next((engine for engine in (GraphCuts, Trend) if not engine.refusal(problem)), None)


def signal_lambda_max(problem: Problem) -> float | None:
    """From the duals of the flat or polynomial fit, where squared loss and absolute differences are all there is."""
    form = problem.regularizer.form
    if len(form.terms) != 1 or problem.regularizer.budget_count or not problem.objective.is_quadratic:
        return None
    table, _, role, _ = form.terms[0]
    if (engine := signal_engine(problem)) is None or role != MOVING or table.pieces != 2 or not table.is_conic:
        return None
    if table.curvatures.any() or table.is_bounded or not (table.slopes * [-1, 1] > 0).all():
        return None
    return (engine if Trend.refusal(problem) else Trend)(problem).lambda_max()
