"""Outputs that nothing couples are solved one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.data.rows import Block
from cvxreg.forms.atoms import Table
from cvxreg.forms.form import Form
from cvxreg.forms.loss import Curves
from cvxreg.parts.constraints import Bounds
from cvxreg.parts.penalties import Penalty
from cvxreg.solve.certify import certify
from cvxreg.solve.objective import LossRows
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Candidate, Evaluation, Points, Solution, objects
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import Shape


@dataclass(frozen=True, eq=False, repr=False)
class OneOutput(Penalty):
    """A penalty on one column of the coefficients, with the others at 0."""

    whole: Penalty
    place: int
    width: int

    def expr(self, b: cp.Expression) -> Any:
        return self.whole.declare(cp.outer(b, np.eye(self.width)[self.place]))

    def form(self, shape: Shape) -> Form:
        entries = self.place + self.width * np.arange(shape[0])
        return self.whole.form((*shape, self.width)).on(entries, None)[0]


def separate(problem: Problem) -> list[Problem] | None:
    """Each output's own problem, if the penalties let them be solved apart."""
    objective, regularizer, form = problem.objective, problem.regularizer, problem.regularizer.form
    width = objective.predictor.width
    if width == 1 or regularizer.budget_count or form.unread or form.width != form.size:
        return None
    if not all(each.box for each in regularizer.constraints):
        return None
    for atom, argument, _, _ in form.others:
        outputs, starts = argument.matrix.indices % width, argument.matrix.indptr[:-1]
        if not isinstance(atom, Table) or (outputs != outputs[starts.repeat(argument.counts)]).any():
            return None
    predictor, problems = replace(objective.predictor, outputs=()), []
    for k in range(width):
        own = replace(
            objective,
            rows=objective.rows.transform(partial(_one_output, k)),
            predictor=predictor,
            level=objective.level[k : k + 1],
        )
        shape, units = regularizer.shape, None if regularizer.units is None else regularizer.units[k::width]
        terms = tuple(term and OneOutput(term, k, width) for term in regularizer.terms)
        boxes = tuple(Bounds(*(end[k::width] for end in each.box(shape))) for each in regularizer.constraints)
        apart = Regularizer(shape[:1], terms, boxes, units)
        problems.append(replace(problem, objective=own, regularizer=apart, whole=problem))
    return problems


def _one_output(k: int, block: Block) -> Block:
    assert isinstance(block, LossRows) and isinstance(block.loss, Curves)
    loss, entries = block.loss, np.arange(k, len(block.loss.offset), block.loss.shape[1])
    return replace(block, loss=Curves(loss.shape[:1], loss.offset[entries], loss.table.take(entries)))


class LevelByLevel:
    """Runs one route for each output in step, and puts their solutions side by side."""

    def __init__(self, problem: Problem, routes: tuple[Any, ...], tol: float) -> None:
        self.problem, self.routes, self.tol, self.route = problem, routes, tol, ("level by level", *routes[0].route)

    def follow(self, points: Points) -> Iterator[Solution]:
        """Solutions, one point at a time."""
        for place, parts in enumerate(zip(*(route.follow(points) for route in self.routes), strict=True)):
            duals = None
            if parts[0].constraint_duals is not None:
                each = zip(*(part.constraint_duals[0] for part in parts), strict=True)
                duals = objects([tuple(np.stack(own, axis=-1) for own in each)])
            candidate = Candidate(
                np.stack([part.coefs for part in parts], axis=-1).reshape(1, -1),
                parts[0].multipliers,
                intercepts=np.hstack([part.intercepts for part in parts]),
                kkt=np.max([part.residuals for part in parts], axis=0),
                constraint_duals=duals,
                snapped=np.all([part.polished for part in parts], axis=0),
            )
            evaluation = Evaluation.of_values(np.sum([part.losses for part in parts], axis=0))
            solution = certify(self.problem, points.one(place), candidate, evaluation, None, self.tol)
            if not solution.passed.all():
                raise Unsolved("The levels did not pass together")
            yield solution
