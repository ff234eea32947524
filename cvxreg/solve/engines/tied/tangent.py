"""Meet a budget from nearby, by holding its tangent at the limit: sequential quadratic programming.

A search for the multiplier cannot do so in a linear program, where the amount spent jumps past the limit.
"""

import numpy as np
import scipy.sparse as sp

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Table
from cvxreg.forms.face import rounding_of
from cvxreg.forms.form import BUDGETS, Term
from cvxreg.forms.maps import Sparse
from cvxreg.solve.engines.tied.lagrangian import Lagrangian, Start
from cvxreg.solve.engines.tied.rows import FormRows
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.support.arrays import Array

MOST_TANGENTS = 6


def along_tangents(model: QuadraticModel, start: Start, t: float, careful: bool) -> Start:
    """The solution that spends t, with its multiplier among the strengths."""
    rows, strengths, z, y = start[:4]
    form, close, only = rows.form, model.budget_accuracy, np.arange(len(strengths)) == BUDGETS
    for _ in range(MOST_TANGENTS):
        z = z.clip(form.entrywise.edges[:, 0], form.entrywise.edges[:, -1])
        unit = _subgradients(rows, z, y / strengths[BUDGETS])
        slope, spent = rows.adjoint(unit), form.values(z[None])[0, BUDGETS]
        tangent = Term(Table.interval(0.0, 0.0), Sparse(sp.csr_array(slope[None]), np.array([spent - slope @ z - t])))
        held = start._replace(rows=rows.with_term(tangent), strengths=strengths, z=z, y=np.append(y, 0.0))
        z, y = Lagrangian(model, held).solve(careful)[2:4]
        y, change = y[:-1] + y[-1] * unit, y[-1]
        if not (strengths := strengths + change * only)[BUDGETS] > 0:
            break
        missed = abs(form.values(z[None])[0, BUDGETS] - t)
        if missed <= close * abs(t) and abs(change) <= close**0.75 * strengths[BUDGETS]:
            return Start(rows, strengths, z, y)
    raise Unsolved("The budget's multiplier did not settle")


def _subgradients(rows: FormRows, z: Array, guess: Array) -> Array:
    """Those of the budget's terms that are nearest to a guess, on all rows."""
    form, unit, only = rows.form, np.zeros(len(guess)), np.eye(len(rows.form.constants))[BUDGETS, None]
    if form.entrywise.terms[BUDGETS].any():
        unit[: len(z)] = form.entrywise.nearest(z[None], guess[None, : len(z)], only)[0][0]
    for (atom, argument, role, source), span in zip(form.others, rows.spans[1:], strict=True):
        if role == BUDGETS and source is None:
            unit[span] = atom.nearest(argument(z[None]), guess[None, span], np.ones(1), rounding_of(argument, z[None]))
    return np.nan_to_num(unit)
