"""Judge the full problem: whether an answer can be trusted, and whether a failure means that there is none."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from cvxreg.cones import backends
from cvxreg.cones.checked import LOOSE, Units, Unsolved, solve_checked
from cvxreg.cones.compile import Declared
from cvxreg.cones.program import EMPTY, ZERO, Cones, Entries, Program, recession, stack
from cvxreg.cones.scaling import forced_growth
from cvxreg.data.rows import Block
from cvxreg.errors import InfeasibleError, SolverError, UnboundedError
from cvxreg.parts.losses import Loss
from cvxreg.solve.inner.conic import regularizer_program
from cvxreg.solve.objective import predictions
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import BUDGETS, strengths_of
from cvxreg.solve.whole import over_rows
from cvxreg.support.arrays import Array

NEGLIGIBLE = 1e-5


def require_trustworthy(problem: Problem, found: Found, points: Points) -> None:
    """Raise `Unsolved` where residuals that are small in the data's units are not evidence enough.

    A budget may be tiny in those units. And where columns are nearly dependent and little is spent on the penalty,
    the optimum can lie so far away that a slight slope toward it adds up.
    """
    regularizer, objective = problem.regularizer, problem.objective
    if regularizer.overspent(found.coefs, points):
        raise Unsolved("The solution exceeds a budget")
    if found.multipliers.any():
        unspent = points.budgets[: len(found)] - regularizer.values(found.coefs)[:, BUDGETS:]
        waste = found.multipliers * (unspent - 1e-7 * np.abs(points.budgets[: len(found)]))
        if (waste > 1e-8 * np.abs(found.losses[:, None])).any():
            raise Unsolved("The solution leaves part of a binding budget unspent")
    if regularizer.constraints and np.isfinite(regularizer.box).all():
        return
    for place in np.flatnonzero(found.errors > 1e-13).tolist():
        one = found[place : place + 1]
        cost = abs(regularizer.values(one.coefs)[0] @ strengths_of(points.one(place), one.multipliers)[0])
        size = max(np.abs(one.coefs * objective.scale).max() / objective.spread, 1.0)
        if not one.coefs.any() or one.errors[0] * size * abs(one.losses[0]) <= NEGLIGIBLE * cost:
            continue
        if one.errors[0] > NEGLIGIBLE * problem.least_singular_value:
            raise Unsolved("The columns are too nearly dependent for the cone solver's accuracy")


def require_feasible(problem: Problem, point: Points) -> None:
    """Raise `InfeasibleError` if the constraints alone have no solution, in the data's units and in their own."""
    program, limits = regularizer_program(problem.regularizer, point)
    program = replace(program, q=np.zeros(program.n), P=EMPTY)
    if not program.m:
        return
    claims: set[str] = set()
    for sizes in (problem.objective.spread / problem.objective.scale, np.full(program.shared, 1e-12)):
        try:
            x = solve_checked(program, Units(sizes * forced_growth(program, sizes), 1.0, limits), LOOSE).x
            if not problem.regularizer.overspent(x[None, : program.shared], point):
                return
        except Unsolved as error:
            claims |= error.statuses
    if backends.INFEASIBLE in claims:
        listed = ", ".join(map(repr, problem.model.with_budgets(point.budgets[0]).constraints))
        raise InfeasibleError(f"No coefficients satisfy all the constraints: {listed or 'those of the penalty'}.")


def require_no_separation(problem: Problem, point: Points) -> None:
    """Raise `UnboundedError` if the loss falls for ever along a direction that the regularizer leaves free."""
    if problem.objective.loss.escapes is not None and (problem.objective.block is None or _separated(problem, point)):
        raise _separation(problem)


def require_no_escape_along(problem: Problem, point: Points, coef: Array, intercept: Array) -> None:
    """The same for the free part of one direction, which takes one pass and no linear program."""
    objective, regularizer = problem.objective, problem.regularizer
    forms = regularizer.structures
    if regularizer.constraints or forms is None or any(f.rows is not None or f.quadratic is not None for f in forms):
        return
    free = ~regularizer.held(point)
    least, most = np.transpose(
        objective.rows.map(partial(_margins, objective.loss, objective.predictor, coef * free, intercept))
    )
    if least.min() >= 0 and most.max() > 0:
        raise _separation(problem)


def _margins(loss: Loss, predictor: Predictor, coef: Array, intercept: Array, block: Block) -> tuple[float, float]:
    (direction,) = predictions(predictor, replace(block, offset=None), coef[None], intercept[None])
    margins = loss.escapes(cp.Constant(direction), block.y).value
    return margins.min(), margins.max()


def _separation(problem: Problem) -> UnboundedError:
    what = "the classes are separated" if problem.data.classes is not None else "some rows are separated"
    penalized = any(problem.regularizer.terms)
    how = "Penalize or bound every column" if penalized else "Add a penalty such as L2Squared() or L1()"
    return UnboundedError(
        f"The loss has no minimum because {what}: under perfect or quasi-complete separation it keeps falling "
        f"as some coefficients grow without limit. {how}, or drop the separating column."
    )


def _separated(problem: Problem, point: Points) -> bool:
    """Maximise the rows' margins, each between 0 and 1, over the directions that cost the regularizer nothing."""
    objective, regularizer = problem.objective, problem.regularizer

    def margins(eta: cp.Expression, block: Block) -> Declared:
        each = objective.loss.escapes(eta, block.y)
        return -cp.sum(each), [each >= 0, each <= 1]

    rows, sizes = over_rows(objective, margins)
    held = np.flatnonzero(regularizer.held(point))
    pins = Entries(np.arange(len(held)), held, np.ones(len(held)))
    pinned = Program(rows.shared, np.zeros(rows.shared), A=pins, b=np.zeros(len(held)), cones=Cones.of(ZERO, len(held)))
    program = stack([rows, pinned, recession(regularizer_program(regularizer, point)[0])])
    try:
        x = solve_checked(program, Units(sizes, 1.0), 1e-6).x
    except Unsolved:
        return False
    return program.value(x) < -0.5 and _costs_nothing(problem, point, x[: program.shared])


def _costs_nothing(problem: Problem, point: Points, direction: Array) -> bool:
    """Whether the penalties stay level far along a direction. The linear program takes a very faint one for none."""
    scale, regularizer = problem.objective.scale, problem.regularizer
    if not direction.any():
        return True
    far = direction * (1e3 * problem.objective.spread / scale.min() / np.abs(direction).max())
    scrambled = far * np.random.default_rng(0).uniform(-1, 1, len(far))
    with suppress(SolverError), np.errstate(all="ignore"):
        values = regularizer.values(np.array([far, 2 * far, scrambled, 2 * scrambled]))
        rise, typical = (values[1::2] - values[::2]) * (strengths_of(point, 1 + 0 * point.budgets) > 0)
        return not (rise > 1e-6 * np.abs(typical)).any()
    return True


def require_bounded(problem: Problem, failure: Unsolved) -> None:
    """Raise `UnboundedError` if every attempt at the whole problem found a direction of endless descent."""
    floors = all(term is None or term.nonnegative for term in problem.regularizer.terms)
    if failure.statuses == {backends.UNBOUNDED} and not (floors and problem.objective.loss.floor is not None):
        raise UnboundedError("The objective falls without limit. Add a penalty or a constraint that bounds it.")
