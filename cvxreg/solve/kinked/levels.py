"""Outputs that nothing couples are solved one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.program import Entries
from cvxreg.parts.constraints import Bounds
from cvxreg.parts.losses.base import Kinks, Loss
from cvxreg.parts.penalties.base import Penalty
from cvxreg.parts.penalties.structure import Structure
from cvxreg.solve.objective import Objective
from cvxreg.solve.records import Found, Points, objects
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import Array, Matrix, Shape


@dataclass(frozen=True, eq=False, repr=False)
class OneOutput(Loss):
    """The kinks of one output of a loss."""

    whole: Loss
    place: int

    def kinks(self, y: Array) -> Kinks:
        shape = (len(y), *self.whole.outputs(y))
        return Kinks(*(np.broadcast_to(each, shape)[:, self.place] for each in self.whole.kinks(y)))

    def value(self, prediction: Array, y: Array) -> Array:
        knot, below, above = self.kinks(y)
        return np.where(prediction > knot, above, below) * (prediction - knot)

    def outputs(self, y: Array) -> Shape:
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Stated(Penalty):
    """The penalty that a structure of absolute values and squares describes."""

    form: Structure

    def structure(self, shape: Shape) -> Structure:
        return self.form

    def expr(self, b: cp.Expression) -> cp.Expression:
        D, Q = self.form.l1_matrix(), self.form.quadratic_matrix()
        total = cp.norm1(D @ b) if D.nnz else 0 * cp.sum(b)
        return total + cp.quad_form(b, cp.psd_wrap(Q)) if Q.nnz else total


def separate(objective: Objective, regularizer: Regularizer) -> list[tuple[Objective, Regularizer]] | None:
    """Each output's own problem, if the penalties and constraints let them be solved apart."""
    width, forms = objective.predictor.width, regularizer.structures
    if width == 1 or not objective.loss.of_residual or regularizer.budget_count or not regularizer.only_boxes:
        return None
    if forms is None or not all(form.is_polyhedral_quadratic and _apart(form, width) for form in forms):
        return None
    predictor, problems = replace(objective.predictor, outputs=()), []
    for k in range(width):
        loss = OneOutput(objective.loss, k, factor=objective.loss.factor)
        terms = tuple(
            term and Stated(_share(form, k, width)) for term, form in zip(regularizer.terms, forms, strict=True)
        )
        boxes = tuple(
            Bounds(*(end[k::width] for end in each.box(regularizer.shape))) for each in regularizer.constraints
        )
        units = None if regularizer.units is None else regularizer.units[k::width]
        own = replace(objective, loss=loss, predictor=predictor, start=objective.start[k : k + 1])
        problems.append((own, Regularizer(regularizer.shape[:1], terms, boxes, units)))
    return problems


def _apart(form: Structure, width: int) -> bool:
    """Whether no row and no product involves two outputs."""
    if form.quadratic is not None and ((Q := Entries.of(form.quadratic)).row % width != Q.col % width).any():
        return False
    if form.rows is None:
        return True
    D = Entries.of(form.rows)
    return len(np.unique(D.row * width + D.col % width)) == len(np.unique(D.row))


def _share(form: Structure, k: int, width: int) -> Structure:
    own = slice(k, None, width)
    l1, l2 = (each[own] if np.ndim(each) else each for each in (form.l1, form.l2))
    rows: Matrix = None if form.rows is None else sp.csr_array(form.rows)[:, own]
    quadratic = None if form.quadratic is None else sp.csr_array(form.quadratic)[own, own]
    rows = None if rows is None else rows[np.diff(rows.indptr) > 0]
    return Structure(form.size // width, l1, l2, rows=rows, quadratic=quadratic)


class Levels:
    """Runs one route for each output in step, and puts their solutions side by side."""

    def __init__(self, routes: tuple[Any, ...]) -> None:
        self.routes, self.route = routes, ("level by level", *routes[0].route)

    def follow(self, points: Points) -> Iterator[Found]:
        """Checked solutions, one point at a time."""
        for parts in zip(*(route.follow(points) for route in self.routes), strict=True):
            errors = np.max([part.residuals for part in parts], axis=0)
            coefs = np.stack([part.coefs for part in parts], axis=-1).reshape(1, -1)
            found = Found(coefs, parts[0].multipliers, errors, np.all([part.polished for part in parts], axis=0))
            found.intercepts = np.hstack([part.intercepts for part in parts])
            found.losses, found.residuals = np.sum([part.losses for part in parts], axis=0), errors
            if parts[0].duals is not None:
                each = zip(*(part.duals[0] for part in parts), strict=True)
                found.duals = objects([tuple(np.stack(duals, axis=-1) for duals in each)])
            yield found
