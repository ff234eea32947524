"""Choose routes from what the parts say they can do, and try them in order."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from cvxreg.cones import backends
from cvxreg.cones.checked import Unsolved
from cvxreg.cones.program import stack
from cvxreg.errors import InputError, SolverError
from cvxreg.memory import TooLarge
from cvxreg.solve import diagnose
from cvxreg.solve.inner.active_set import ActiveSet
from cvxreg.solve.inner.base import Incapable, Inner
from cvxreg.solve.inner.closed_form import ClosedForm, Spectral
from cvxreg.solve.inner.conic import Conic, regularizer_program
from cvxreg.solve.inner.descent import CoordinateDescent
from cvxreg.solve.inner.proximal import Proximal
from cvxreg.solve.inner.separable import Separable
from cvxreg.solve.kinked import kinked_routes
from cvxreg.solve.method import LeastSquares, Method
from cvxreg.solve.newton import Newton
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.signal import signal_routes
from cvxreg.solve.whole import Whole
from cvxreg.solve.working_set import WorkingSet

Route = Method | WorkingSet
OWN_SOLVERS = ("auto", "closed_form", "active_set", "cd", "proximal", "interior_point", "conic")
MOST_DENSE = 4000
"""The most coefficients for which a dense Hessian is factored or swept."""
FEW_COLUMNS = 250
BEYOND_CACHE = 1_000_000


def solve_points(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[tuple[Found, str]]:
    """Checked solutions in order, each batch with its route. A route that fails hands the rest to the next."""
    failures: list[Exception] = []
    for route in _routes(problem, points, solver, tol):
        name = " > ".join(("compressed rows",) * problem.compressed + route.route)
        try:
            for found in route.follow(points):
                points = points[len(found) :]
                yield found, name
            return
        except (Unsolved, TooLarge) as error:
            failures.append(error)
    last = failures[-1]
    if not isinstance(last, Unsolved):
        raise last
    diagnose.require_feasible(problem, points.one(0))
    if problem.objective.block is not None:
        diagnose.require_no_separation(problem, points.one(0))
    diagnose.require_bounded(problem, last)
    reasons = ". ".join(dict.fromkeys(str(error).rstrip(".") for error in failures))
    advice = "Try a looser tol, or remove nearly duplicate columns" if solver == "auto" else 'Try solver="auto"'
    raise SolverError(f"No answer passed the optimality check at lam={points.lams[0]:g}. {reasons}. {advice}.")


def _routes(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[Route]:
    objective, regularizer = problem.objective, problem.regularizer
    if solver not in OWN_SOLVERS:
        yield _named(problem, points, solver, tol)
        return
    yield from signal_routes(problem, points, solver, tol)
    if objective.loss.kinks is not None:
        yield from kinked_routes(problem, points, solver, tol)
    elif objective.loss.derivatives is not None:
        yield from _smooth_routes(problem, points, solver, tol)
    elif solver not in ("auto", "conic"):
        raise InputError(f'solver="{solver}" needs a loss with derivatives, and {objective.loss!r} has none.')
    if solver in ("auto", "conic"):
        if not regularizer.held(points).all() and objective.block is not None:
            diagnose.require_no_separation(problem, points[-1:])
        yield Whole.of(problem, tol)


def _inner_solvers(problem: Problem, points: Points, solver: str, tol: float) -> list[Callable[[], Inner]]:
    """Constructors in order of preference. Each raises `Incapable` unless the parts have what it needs."""
    regularizer, block = problem.regularizer, problem.objective.block
    reused = len(points) > 3 or regularizer.budget_count or (block is not None and block.X.n < block.X.p)
    wide = block is not None and block.X.n < block.X.p
    spectral = [Spectral] if wide or (reused and isinstance(problem.objective, Squares)) else []
    kinds: dict[str, list[Callable[..., Inner]]] = {
        "closed_form": [*spectral, ClosedForm],
        "active_set": [ActiveSet],
        "cd": [CoordinateDescent],
        "proximal": [partial(Proximal, patient=solver != "auto")],
        "conic": [partial(Conic, tol=tol)],
    }
    return [partial(kind, regularizer) for name in kinds if solver in ("auto", name) for kind in kinds[name]]


def _smooth_routes(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[Route]:
    objective, block = problem.objective, problem.objective.block
    exact_model = isinstance(objective, Squares) and objective.loss.outer is None

    @cache
    def check_separation() -> None:
        diagnose.require_no_separation(problem, points[-1:])

    def method(inner: Inner) -> Method:
        if exact_model:
            return LeastSquares(objective, inner, tol)
        newton = Newton(objective, inner, tol)
        if objective.loss.escapes is not None and not problem.regularizer.held(points).all():
            newton.on_flat_tail = check_separation
        return newton

    capable, lacking = False, ""
    for make in _inner_solvers(problem, points, solver, tol):
        try:
            inner = make()
        except Incapable as error:
            lacking = str(error)
            continue
        capable, width = True, objective.predictor.width
        by_rows = not inner.needs_matrix and block is not None and width == 1 and block.X.is_full
        most = objective.size if by_rows else MOST_DENSE
        dense = isinstance(inner, Separable) and (objective.size > most or problem.data.is_signal)
        if block is not None and inner.selects and not problem.data.is_signal and not problem.compressed:
            n, p = block.X.n, block.X.p
            many = p * width > FEW_COLUMNS or (p > FEW_COLUMNS // 3 and block.X.stored > BEYOND_CACHE)
            if inner.cheap and many and getattr(objective, "gram", None) is None:
                yield WorkingSet(method(inner), most // width)
                inner, dense = make(), dense and (solver == "auto" or objective.size > MOST_DENSE)
            elif not inner.cheap and p * width > FEW_COLUMNS and (p > n or p * width > 4 * FEW_COLUMNS):
                yield WorkingSet(method(inner), min(p // 2, 2 * n + 100))
                inner = make()
        if dense and solver == "auto":
            continue
        # The rows themselves serve a cone solver better than an ill-conditioned Gram matrix or several Newton steps.
        if inner.cheap or not (isinstance(objective, Squares) and (objective.delicate or not exact_model)):
            yield method(inner)
    if not capable:
        raise InputError(f'solver="{solver}" needs {lacking}. Use solver="auto".')


def _named(problem: Problem, points: Points, solver: str, tol: float) -> Whole:
    """The whole problem through CVXPY to one solver."""
    installed = backends.installed_solvers()
    name = solver.upper() if isinstance(solver, str) else solver
    whole = Whole.of(problem, tol, name)
    program = stack([whole.loss_program[0], regularizer_program(problem.regularizer, points[-1:])[0]])
    if name not in installed or not backends.accepts(name, program):
        able = ", ".join(each for each in installed if backends.accepts(each, program))
        why = "cannot take this problem's cones" if name in installed else "is not installed"
        raise InputError(f'The solver {solver!r} {why}. These can: {able}, or solver="auto".')
    if not np.all(problem.regularizer.held(points)):
        diagnose.require_no_separation(problem, points[-1:])
    return whole
