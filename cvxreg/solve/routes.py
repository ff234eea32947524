"""Choose routes from what the parts say they can do, and try them in order."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Protocol

from cvxreg.cones import backends
from cvxreg.cones.checked import Unsolved
from cvxreg.cones.program import stack
from cvxreg.errors import InputError, SolverError
from cvxreg.solve import diagnose
from cvxreg.solve.basis import rebased_routes
from cvxreg.solve.inner.active_set import ActiveSet
from cvxreg.solve.inner.base import Incapable, Inner
from cvxreg.solve.inner.closed_form import ClosedForm, Spectral
from cvxreg.solve.inner.conic import Conic, regularizer_program
from cvxreg.solve.inner.descent import CoordinateDescent
from cvxreg.solve.inner.proximal import Proximal
from cvxreg.solve.kinked import kinked_routes
from cvxreg.solve.method import LeastSquares, Method
from cvxreg.solve.newton import Newton
from cvxreg.solve.objective import Squares
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.signal import signal_routes
from cvxreg.solve.whole import Whole
from cvxreg.solve.working_set import WorkingSet
from cvxreg.support.memory import TooLarge


class Route(Protocol):
    """One way to solve a problem."""

    @property
    def route(self) -> tuple[str, ...]:
        """Its steps, for `Fit.route`."""

    def follow(self, points: Points) -> Iterator[Found]:
        """Checked solutions in order. Raises `Unsolved` where it gives up."""


OWN_SOLVERS = ("auto", "closed_form", "active_set", "cd", "proximal", "interior_point", "conic")
TOLERANCE, LARGE_PATH_TOLERANCE = 1e-8, 1e-4
"""The default optimality residual, and that of iterative methods on a long path over large data."""
LARGE = 500_000
FEW_COLUMNS = 250
BEYOND_CACHE = 1_000_000


def solve_points(problem: Problem, points: Points, solver: str, tol: float | None) -> Iterator[tuple[Found, str]]:
    """Checked solutions in order, each batch with its route. A route that fails hands the rest to the next."""
    failures: dict[str, Exception] = {}
    for route in _routes(problem, points, solver, tol):
        try:
            for found in route.follow(points):
                if found.values is None:
                    diagnose.require_trustworthy(problem, found, points)
                points = points[len(found) :]
                yield found, " > ".join(("compressed rows",) * problem.compressed + route.route)
            return
        except (Unsolved, TooLarge) as error:
            failures[" > ".join(route.route)] = error
    in_memory = problem.objective.block is not None
    errors = list(failures.values())
    last = next((each for each in reversed(errors) if in_memory or isinstance(each, Unsolved)), errors[-1])
    if not isinstance(last, Unsolved):
        raise last
    diagnose.require_feasible(problem, points.one(0))
    if in_memory:
        diagnose.require_no_separation(problem, points.one(0))
    diagnose.require_bounded(problem, last)
    reasons = ". ".join(f"[{route}] {str(error).rstrip('.')}" for route, error in failures.items())
    advice = "Try standardize=True or a looser tol" if solver == "auto" else 'Try solver="auto"'
    raise SolverError(f"No answer passed the optimality check at lam={points.lams[0]:g}. {reasons}. {advice}.")


def _routes(problem: Problem, points: Points, solver: str, asked: float | None) -> Iterator[Route]:
    objective, tol = problem.objective, asked or TOLERANCE
    yield from rebased_routes(problem, partial(solve_points, solver=solver, tol=asked))
    if solver not in OWN_SOLVERS:
        yield _named(problem, points, solver, tol)
        return
    if problem.data.is_signal:
        yield from signal_routes(problem, points, solver, tol)
    if objective.loss.kinks is not None:
        yield from kinked_routes(problem, points, solver, tol)
    elif objective.loss.derivatives is not None:
        large = len(points) > 10 and problem.moments.count * objective.size > LARGE
        yield from _smooth_routes(problem, points, solver, tol, LARGE_PATH_TOLERANCE if large and not asked else tol)
    elif solver not in ("auto", "conic"):
        raise InputError(f'solver="{solver}" needs a loss with derivatives, and {objective.loss!r} has none.')
    if solver in ("auto", "conic"):
        if problem.may_escape(points) and objective.block is not None:
            diagnose.require_no_separation(problem, points[-1:])
        yield Whole.of(problem, tol)


def _inner_solvers(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[Callable[[], Inner]]:
    """Constructors in order of preference. Each raises `Incapable` unless the parts have what it needs."""
    regularizer, block = problem.regularizer, problem.objective.block
    if solver == "closed_form" or (solver == "auto" and regularizer.is_quadratic):
        reused = regularizer.budget_count or (len(points) > 3 and isinstance(problem.objective, Squares))
        if reused or (block is not None and block.X.n < block.X.p):
            yield partial(Spectral, regularizer)
        yield partial(ClosedForm, regularizer)
    if solver in ("auto", "active_set"):
        yield partial(ActiveSet, regularizer)
    if solver in ("auto", "cd"):
        yield partial(CoordinateDescent, regularizer)
    # Searching for a multiplier repeats every proximal solve, while a small cone program takes the budget directly.
    if solver == "proximal" or (
        solver == "auto" and (not regularizer.budget_count or regularizer.size > FEW_COLUMNS // 2)
    ):
        yield partial(Proximal, regularizer, patient=solver != "auto")
    if solver in ("auto", "conic"):
        yield partial(Conic, regularizer, tol)


def _smooth_routes(problem: Problem, points: Points, solver: str, tol: float, lenient: float) -> Iterator[Route]:
    objective = problem.objective
    capable, lacking = False, "a loss with kinks"
    for make in _inner_solvers(problem, points, solver, tol):
        try:
            inner = make()
        except Incapable as error:
            lacking = str(error)
            continue
        capable, p, most = True, len(objective.column_scale), inner.most_columns(objective)
        if most and _working_set_pays(problem, inner):
            yield WorkingSet(_method(problem, points, inner, tol, lenient), most if inner.cheap else p // 2)
            inner = make()
        # The rows themselves serve a cone solver better than an ill-conditioned Gram matrix or several Newton steps.
        by_rows = isinstance(objective, Squares) and (objective.delicate or not objective.is_quadratic)
        if (p <= most or solver != "auto") and (inner.cheap or not by_rows):
            yield _method(problem, points, inner, tol, lenient)
    if not capable:
        raise InputError(f'solver="{solver}" needs {lacking}. Use solver="auto".')


def _method(problem: Problem, points: Points, inner: Inner, tol: float, lenient: float) -> Method:
    objective, lenient = problem.objective, lenient if inner.cheap else tol
    if objective.is_quadratic:
        return LeastSquares(objective, inner, tol if inner.exact else lenient)
    newton = Newton(objective, inner, max(tol, lenient / objective.predictor.width))
    if problem.may_escape(points):
        newton.on_flat_tail = cache(partial(diagnose.require_no_separation, problem, points[-1:]))
        newton.on_close_fit = partial(diagnose.require_no_escape_along, problem, points[-1:])
    return newton


def _working_set_pays(problem: Problem, inner: Inner) -> bool:
    block, size = problem.objective.block, problem.objective.size
    if block is None or not inner.selects or problem.data.is_signal:
        return False
    if not inner.cheap:
        return size > FEW_COLUMNS
    if isinstance(problem.objective, Squares) and problem.objective.gram is not None:
        return False
    return size > FEW_COLUMNS or (block.X.p > FEW_COLUMNS // 3 and block.X.stored > BEYOND_CACHE)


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
    if problem.may_escape(points):
        diagnose.require_no_separation(problem, points[-1:])
    return whole
