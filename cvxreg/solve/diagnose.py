"""When no route succeeds: whether the problem is infeasible or unbounded, which only the whole problem can show."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones import backends
from cvxreg.cones.checked import LOOSE, Units, Unsolved, solve_checked
from cvxreg.cones.compile import Declared
from cvxreg.cones.program import EMPTY, ZERO, Cones, Entries, Program, recession, stack
from cvxreg.cones.scaling import forced_growth
from cvxreg.data.rows import Block
from cvxreg.errors import InfeasibleError, SolverError, UnboundedError
from cvxreg.forms.atoms import Table
from cvxreg.solve.engines.conic import over_rows
from cvxreg.solve.objective import loss_on, predictions
from cvxreg.solve.predictor import Predictor
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points
from cvxreg.support.arrays import Array
from cvxreg.support.memory import TooLarge
from cvxreg.support.tolerances import CONE_TOL

WIDE_UNITS = 1e6


def cause_of(problem: Problem, point: Points, failures: dict[str, Exception], solver: str) -> Exception:
    """The error to raise after these routes have all failed at a point."""
    in_memory, errors = problem.objective.block is not None, list(failures.values())
    unsolved = [each for each in errors if isinstance(each, Unsolved)]
    if not unsolved or (in_memory and not isinstance(errors[-1], Unsolved) and problem.regularizer.form.unread):
        return errors[-1]
    with suppress(TooLarge):
        require_feasible(problem, point)
        if in_memory:
            require_no_separation(problem, point)
    if unsolved[-1].statuses == {backends.UNBOUNDED} and not _has_floor(problem):
        return UnboundedError("The objective falls without limit. Add a penalty or a constraint that bounds it.")
    reasons = ". ".join(f"[{route}] {str(error).rstrip('.')}" for route, error in failures.items())
    return SolverError(
        f"No answer passed the optimality check at lam={point.lams[0]:g}. {reasons}. {_advice(problem, solver)}."
    )


def _has_floor(problem: Problem) -> bool:
    loss = problem.objective.loss
    return (loss.of_residual or loss.classifies) and all(
        term is None or term.nonnegative for term in problem.regularizer.terms
    )


def _advice(problem: Problem, solver: str) -> str:
    scale, unread = problem.objective.column_scale, problem.regularizer.form.unread
    if solver != "auto":
        return 'Try solver="auto"'
    if scale.max() > WIDE_UNITS * scale.min():
        span = scale.max() / scale.min()
        return f"The columns' sizes span a factor of {span:.0e}: rescale them, or use standardize=True"
    if problem.least_singular_value < 1 / WIDE_UNITS:
        return "Some columns are nearly dependent: drop one of them, or add a term such as Fixed(1e-8 * L2Squared())"
    return (
        f"Only a cone solver takes {unread[0]}. Write it in another way, or give a looser tol"
        if unread
        else "Try a looser tol"
    )


def require_feasible(problem: Problem, point: Points) -> None:
    """Raise `InfeasibleError` if the constraints alone have no solution, in the data's units and in their own."""
    program, limits = problem.regularizer.program(point)
    program = replace(program, q=np.zeros(program.n), P=EMPTY)
    if not program.m:
        return
    claims: set[str] = set()
    for sizes in (problem.objective.spread / problem.objective.scale, np.full(program.shared, 1e-12)):
        try:
            x = solve_checked(program, Units(sizes * forced_growth(program, sizes), 1.0, limits), LOOSE).x
            if not problem.regularizer.overspent(x[None, : program.shared], point, 10 * CONE_TOL)[0]:
                return
        except Unsolved as error:
            claims |= error.statuses
    if backends.INFEASIBLE in claims:
        listed = ", ".join(map(repr, problem.model.with_budgets(point.budgets[0]).constraints))
        raise InfeasibleError(f"No coefficients satisfy all the constraints: {listed or 'those of the penalty'}.")


def require_no_separation(problem: Problem, point: Points) -> None:
    """Raise `UnboundedError` if the loss falls for ever along a direction that the regularizer leaves free."""
    if problem.objective.has_tails and (problem.objective.block is None or _separated(problem, point)):
        raise _separation(problem)


def require_no_escape_along(problem: Problem, coef: Array, intercept: Array) -> None:
    """The same for the part of one direction that no term sees, which takes one pass and no linear program."""
    objective, form = problem.objective, problem.regularizer.form
    if form.unread or form.width != form.size:
        return
    seen = sum(
        (term.map.absolute.adjoint(_weighted(term.atom, term.map.size)) for term in form.terms), np.zeros(form.size)
    )
    visit = partial(_margins, objective.spread, objective.predictor, coef * (seen == 0), intercept)
    least, most = np.transpose(objective.rows.map(visit))
    if least.min() >= 0 and most.max() > 0:
        raise _separation(problem)


def _weighted(atom: Any, size: int) -> Array:
    idle = isinstance(atom, Table) and not atom.is_bounded
    return np.ones(size) * (atom.terms.any((0, 2)) if idle else 1.0)


def _margins(spread: float, predictor: Predictor, coef: Array, intercept: Array, block: Block) -> tuple[float, float]:
    (direction,), margins = predictions(predictor, block, coef[None], intercept[None]), loss_on(block).margins(spread)
    values = -np.abs(direction) if margins is None else margins(cp.Constant(direction)).value
    return values.min(), values.max()


def _separation(problem: Problem) -> UnboundedError:
    what = "the classes are separated" if problem.data.classes is not None else "some rows are separated"
    what = "the partial likelihood is monotone" if problem.model.loss.compares_rows else what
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
        declare = loss_on(block).margins(objective.spread)
        each = 0 * eta if declare is None else declare(eta)
        return -cp.sum(each), [each >= 0, each <= 1]

    rows, sizes, _ = over_rows(objective, margins)
    held = np.flatnonzero(regularizer.held(point))
    pins = Entries(np.arange(len(held)), held, np.ones(len(held)))
    pinned = Program(rows.shared, np.zeros(rows.shared), A=pins, b=np.zeros(len(held)), cones=Cones.of(ZERO, len(held)))
    program = stack([rows, pinned, recession(regularizer.program(point)[0])])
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
        rise, typical = (values[1::2] - values[::2]) * (point.strengths(1 + 0 * point.budgets) > 0)
        return not (rise > 1e-6 * np.abs(typical)).any()
    return True
