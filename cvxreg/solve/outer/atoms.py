"""A loss with kinks as more atoms of the form, so that the engine for tied terms takes the whole problem."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxreg.data.design import Dense
from cvxreg.data.rows import Block
from cvxreg.forms.atoms import Norm, Table
from cvxreg.forms.form import Form, Term
from cvxreg.forms.loss import SMOOTH, Curves, Unread
from cvxreg.forms.maps import Selection, Sparse
from cvxreg.parts.losses import SquaredLoss
from cvxreg.solve.engines.tied.engine import Tied
from cvxreg.solve.objective import Squares, loss_on, preset
from cvxreg.solve.outer.method import LeastSquares
from cvxreg.solve.outer.screening.unknowns import Unknowns
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points, Solution, objects
from cvxreg.support.arrays import Matrix, on_each_output
from cvxreg.support.memory import require_memory


class LossAsAtoms:
    """The intercepts become coefficients, and the rows of X the map of one more term. No smooth loss is left."""

    route = ("loss as atoms", Tied.name)

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol = problem, tol

    @staticmethod
    def takes(problem: Problem) -> bool:
        """Whether the loss has kinks or straight pieces or joins the rows, those are in memory, and the rest suits."""
        objective, ordered = problem.objective, any(each.order for each in problem.regularizer.constraints)
        if objective.loss.is_squares:
            read = objective.loss.outer is not None
        elif isinstance(loss := objective.sample, Unread):
            read = loss.form is not None and Tied.knows(loss.form)
        else:
            read = isinstance(loss, Curves) and (loss.kind != SMOOTH or not loss.smooth)
        return read and objective.block is not None and not ordered and not Tied.refusal(problem)

    @cached_property
    def unknowns(self) -> Unknowns:
        """The coefficients and intercepts as one vector."""
        return Unknowns.of(self.problem.objective)

    def _terms(self, block: Block, rows: Matrix) -> list[Term]:
        objective = self.problem.objective
        weights = np.repeat(block.weight_or_ones * objective.row_weight, objective.predictor.width)
        if objective.loss.outer is not None:  # the root of a sum of squares
            norm = Norm(np.array([len(weights)]), np.array([objective.loss.factor]))
            return [Term(norm, Sparse(rows, -block.y.ravel()).times(np.sqrt(weights)))]
        loss = loss_on(block)
        if isinstance(loss, Unread) and loss.form is not None:
            inner = Sparse(rows, np.broadcast_to(loss.offset, loss.shape).ravel())
            terms = [Term(each.atom.times(objective.loss.factor), each.map.after(inner)) for each in loss.form.terms]
            if objective.predictor.centred and objective.ignores_shifts:  # nothing else would place the intercept
                terms.append(Term(Table.interval(0.0, 0.0), Selection.of(np.array([objective.size]), inner.width)))
            return terms
        assert isinstance(loss, Curves)
        atoms = (each.times(weights * objective.loss.factor) for each in (loss.table, *loss.smooth))
        return [Term(atom, Sparse(rows, loss.offset)) for atom in atoms]

    @cached_property
    def form(self) -> Form:
        """The regularizer's, in the unknowns and its own variables."""
        regularizer = self.problem.regularizer
        form = Form.join(regularizer.size, len(regularizer.terms), [part[1:] for part in regularizer.parts])
        return form.after(Selection.of(np.arange(regularizer.size), len(self.unknowns.scale)))

    def _restated(self) -> Problem:
        objective, regularizer = self.problem.objective, self.problem.regularizer
        block, size, form = objective.rows.collect(""), len(self.unknowns.scale), self.form
        require_memory(100.0 * objective.predictor.width * (block.X.stored + block.X.n), "The loss as a term")
        rows = sp.csr_array(on_each_output(sp.csr_array(self.unknowns.bordered(block.X)), regularizer.shape))
        rows.resize((rows.shape[0], form.width))
        whole = replace(regularizer, entries=np.arange(size))
        preset(whole, form=replace(form, terms=(*form.terms, *self._terms(block, rows))))
        zero = np.zeros(size)
        gain = np.append(np.repeat(objective.predictor.gain, objective.predictor.width), zero[regularizer.size :] + 1)
        nothing, predictor = Block(Dense(zero[None]), np.zeros(1)), Predictor((), False, zero, gain, zero)
        squares = Squares(
            SquaredLoss(), nothing, predictor, self.unknowns.scale, 1.0, 1.0, np.zeros(1), objective.spread
        )
        return replace(self.problem, objective=preset(squares, slope=objective.slope), regularizer=whole)

    def follow(self, points: Points) -> Iterator[Solution]:
        """Solutions in order."""
        problem, restated = self.problem, self._restated()
        for lam, solution in zip(
            points.lams, LeastSquares(restated, Tied(restated), self.tol).follow(points), strict=True
        ):
            coefs, intercepts = (each[None] for each in self.unknowns.split(solution.coefs[0]))
            # A part's own variables are at their best only where its role has some strength.
            best, z = lam > 0 and solution.multipliers.all(), solution.variables
            yield replace(
                solution,
                coefs=coefs,
                variables=coefs,
                intercepts=intercepts,
                losses=problem.objective.values(coefs, intercepts),
                values=self.form.values(z) if best else problem.regularizer.values(coefs),
                named=objects([self.form.named(z[0]) if best else {}]) if self.form.names else None,
            )
