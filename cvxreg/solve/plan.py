"""`plan`: from the loss, the form and the data's shape to the routes, in order of preference. It solves nothing."""

from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache, partial
from typing import Any, Protocol

from cvxreg.errors import InputError
from cvxreg.forms.atoms import Nuclear, Ordered
from cvxreg.forms.loss import PIECEWISE_LINEAR, SMOOTH, Unread
from cvxreg.solve import diagnose
from cvxreg.solve.engines.active_set import ActiveSet
from cvxreg.solve.engines.base import Engine
from cvxreg.solve.engines.closed_form import ClosedForm, Spectral
from cvxreg.solve.engines.conic import Conic
from cvxreg.solve.engines.descent import CoordinateDescent
from cvxreg.solve.engines.interior.engine import Cone, InteriorPoint
from cvxreg.solve.engines.merging.engine import Merging
from cvxreg.solve.engines.merging.ranked import Ranked
from cvxreg.solve.engines.proximal import Proximal
from cvxreg.solve.engines.tied.engine import Tied
from cvxreg.solve.engines.tied.lifting import has_central_path
from cvxreg.solve.hessians import Products
from cvxreg.solve.outer.abreast import Abreast
from cvxreg.solve.outer.atoms import LossAsAtoms
from cvxreg.solve.outer.basis import Rotated, Solve
from cvxreg.solve.outer.differences import Differenced
from cvxreg.solve.outer.method import LeastSquares, Method
from cvxreg.solve.outer.newton import Newton
from cvxreg.solve.outer.root import Root
from cvxreg.solve.outer.screening.levels import LevelByLevel, separate
from cvxreg.solve.outer.screening.method import Piecewise, Renewed
from cvxreg.solve.outer.signal import OneProx, Pointwise, Signal, signal_engine
from cvxreg.solve.outer.together import Together
from cvxreg.solve.outer.whole import Whole
from cvxreg.solve.outer.working_set import WorkingSet
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points, Solution

ENGINES: dict[type[Engine], str] = {
    Spectral: "closed_form",
    ClosedForm: "closed_form",
    ActiveSet: "active_set",
    CoordinateDescent: "cd",
    Merging: "tied",
    Ranked: "tied",
    Tied: "tied",
    Proximal: "proximal",
    Conic: "conic",
}
"""The engines for a smooth loss, in order of preference, each with its name as `solver=`."""
READING_SOLVERS = ("auto", "closed_form", "active_set", "cd", "tied", "proximal", "interior_point")
FEW_ROWS, FEW_COLUMNS = 500, 250
TALL, WIDE = 200, 50
"""Beyond these ratios of rows and columns, screening or a working set leaves a cone solver little to do."""
TINY_WORK, QUICK_WORK = 5e5, 1e7
"""Rows times columns squared: below which a cone solver is the quickest, and below which every route is quick."""
BEYOND_CACHE = 1_000_000


Rank = Enum("Rank", ["FIRST", "BEFORE_CONES", "LAST"])


class Route(Protocol):
    """One way to solve a problem."""

    @property
    def route(self) -> tuple[str, ...]:
        """Its steps, for `Fit.route`."""

    def follow(self, points: Points) -> Iterator[Solution]:
        """Solutions that have passed, in order. Raises `Unsolved` where it gives up."""


def plan(problem: Problem, points: Points, solver: str, tol: float, solve: Solve) -> Iterator[Route]:
    """The routes, each made only when it is asked for. `solve` serves those that restate the problem."""
    loss, kind = problem.objective.loss, problem.objective.kind
    if Rotated.pays(problem):
        yield Rotated(problem, solve)
    if solver == "auto" and Differenced.pays(problem):
        yield Differenced(problem, solve)
    if solver not in (*READING_SOLVERS, "conic"):
        yield Whole(problem, Conic(problem, tol, solver.upper() if isinstance(solver, str) else solver), tol)
        return
    if problem.data.is_signal and solver in ("auto", "proximal") and not OneProx.refusal(problem):
        yield Signal(problem, OneProx(problem), tol)
    served = solver == "auto" or (solver == "interior_point" and kind == PIECEWISE_LINEAR)
    if served and (signal := signal_engine(problem)):
        engine = signal(problem)
        yield Pointwise(problem, engine, tol) if engine.own_loss else _method(problem, points, signal, tol)
    atoms = _rank_of_atoms(problem, points, solver)
    if atoms is Rank.FIRST:
        yield LossAsAtoms(problem, tol)
    if solver == "auto" and Root.pays(problem, points):
        yield Root(problem, solve, tol)
    if kind == SMOOTH:
        yield from _smooth_routes(problem, points, solver, tol)
    elif kind == PIECEWISE_LINEAR and solver in ("auto", "interior_point", "conic") and loss.outer is None:
        if solver != "conic":
            yield from _by_level(problem, partial(_interior_routes, whole=problem, solver=solver, tol=tol), tol)
        if atoms is Rank.BEFORE_CONES:
            yield LossAsAtoms(problem, tol)
        if solver != "interior_point":
            yield from _by_level(problem, partial(_cone_routes, whole=problem, tol=tol), tol)
    elif solver not in ("auto", "conic") and atoms is not Rank.FIRST:
        other = '"interior_point" or ' * (kind == PIECEWISE_LINEAR)
        raise InputError(
            f'solver="{solver}" needs a loss with derivatives, and {loss!r} is {kind}. Use solver={other}"auto".'
        )
    if atoms is Rank.LAST:
        yield LossAsAtoms(problem, tol)
    if solver in ("auto", "conic"):
        yield problem.cone_routes.setdefault(tol, Whole(problem, Conic(problem, tol), tol))


def _rank_of_atoms(problem: Problem, points: Points, solver: str) -> Rank | None:
    """Where `LossAsAtoms` stands among the routes, if it is one."""
    if solver not in ("auto", "tied") or not LossAsAtoms.takes(problem):
        return None
    objective, form, n, size = (
        problem.objective,
        problem.regularizer.form,
        problem.moments.count,
        problem.objective.size,
    )
    if objective.kind == SMOOTH:
        return Rank.LAST
    # As a cone program, a sorted sum of residuals has an entry for each pair of rows.
    if solver == "tied" or isinstance(objective.sample, Unread):
        return Rank.FIRST
    work, central = n * size**2, has_central_path(form)
    if objective.kind != PIECEWISE_LINEAR:
        return Rank.FIRST if central or work <= QUICK_WORK else Rank.LAST
    # The other routes prove only a small residual, which says little where the objective is nearly flat.
    if work <= QUICK_WORK and problem.is_nearly_flat(points):
        return Rank.FIRST
    if not central or n > max(FEW_ROWS, TALL * size) or size > WIDE * n:
        return Rank.LAST
    epigraphs = problem.regularizer.budget_count or any(isinstance(term.atom, Ordered) for term in form.others)
    if form.width != form.size or (epigraphs and size > FEW_COLUMNS):
        return Rank.FIRST  # the others would take a variable for each term of the penalty
    return Rank.BEFORE_CONES if work > TINY_WORK else Rank.LAST


def _smooth_routes(problem: Problem, points: Points, solver: str, tol: float) -> Iterator[Route]:
    objective, block, lacking, served = problem.objective, problem.objective.block, "a piecewise-linear loss", False
    p = len(objective.column_scale)
    for engine in _engines(problem, points, solver):
        if refusal := engine.refusal(problem):
            lacking = refusal
            continue
        if engine is CoordinateDescent and served and p <= ActiveSet.most_columns(problem):
            continue  # what the active set could not solve exactly is too ill-conditioned for sweeps
        served, most = True, engine.most_columns(problem)
        if most and block is not None and _working_set_pays(problem, engine):
            yield WorkingSet(_method(problem, points, engine, tol), most if engine.cheap else p // 2)
        # The rows themselves serve a cone solver better than an ill-conditioned Gram matrix or several Newton steps.
        by_rows = (
            engine is Conic
            and objective.loss.is_squares
            and (not objective.is_quadratic or problem.least_singular_value < 1e-3)
        )
        if (p <= most or solver != "auto") and not by_rows:
            yield _method(problem, points, engine, tol)
    if not served:
        raise InputError(f'solver="{solver}" needs {lacking}. Use solver="auto".')


def _engines(problem: Problem, points: Points, solver: str) -> list[type[Engine]]:
    objective, regularizer, block = problem.objective, problem.regularizer, problem.objective.block
    engines = [engine for engine, name in ENGINES.items() if solver in ("auto", name)]
    reused = (
        regularizer.budget_count or (len(points) > 3 and objective.is_quadratic) or (block and block.X.n < block.X.p)
    )
    if Spectral in engines and (not reused or problem.data.is_signal):
        engines.remove(Spectral)
    if solver == "auto" and any(isinstance(term.atom, Nuclear) for term in regularizer.form.others):
        engines.insert(0, Proximal)  # its prox is one singular value decomposition, and its Hessian is dense
    ridge_path = regularizer.form.is_quadratic and len(points) > 3 and not objective.is_quadratic
    if solver == "auto" and ridge_path and Together.takes(problem) and Products.of(objective):
        engines.insert(0, ActiveSet)  # it takes the Newton steps of many points at once
    return list(dict.fromkeys(engines))


def _method(problem: Problem, points: Points, kind: Any, tol: float) -> Method:
    engine: Any = Conic(problem, tol) if kind is Conic else kind(problem)
    if problem.objective.is_quadratic:
        return LeastSquares(problem, engine, tol)
    newton = (Abreast if kind is ActiveSet and Together.takes(problem) else Newton)(problem, engine, tol)
    if problem.may_escape(points):
        newton.on_flat_tail = cache(partial(diagnose.require_no_separation, problem, points[-1:]))
        newton.on_close_fit = partial(diagnose.require_no_escape_along, problem)
    return newton


def _working_set_pays(problem: Problem, engine: type[Engine]) -> bool:
    objective = problem.objective
    X, measured = objective.rows.collect("").X, getattr(objective, "gram", None) is not None
    if problem.data.is_signal or (engine.cheap and measured):
        return False
    many = objective.size > FEW_COLUMNS or (engine.cheap and X.p > FEW_COLUMNS // 3 and X.stored > BEYOND_CACHE)
    return many and engine.selects(problem)


def _by_level(problem: Problem, routes: Callable[[Problem], Iterator[Route]], tol: float) -> Iterator[Route]:
    """The routes for all outputs together, or where nothing ties those, for one after another."""
    if (apart := separate(problem)) is None:
        return routes(problem)
    return (LevelByLevel(problem, each, tol) for each in zip(*map(routes, apart), strict=False))


def _interior_routes(problem: Problem, whole: Problem, solver: str, tol: float) -> Iterator[Route]:
    if not (refusal := InteriorPoint.refusal(problem)):
        engine = InteriorPoint(problem, tol)
        if engine.has_few_variables:
            yield from _piecewise_working_set(problem, engine, tol)
        if solver != "auto" or engine.beats_cones:
            yield Piecewise(problem, InteriorPoint(problem, tol) if engine.rest is None else engine, tol, whole)
    elif solver != "auto":
        raise InputError(f'solver="{solver}" needs {refusal}. Use solver="auto".')


def _cone_routes(problem: Problem, whole: Problem, tol: float) -> Iterator[Route]:
    yield from _piecewise_working_set(problem, Cone(problem, tol), tol)
    yield Piecewise(problem, Cone(problem, tol), tol, whole)


def _piecewise_working_set(problem: Problem, engine: Cone, tol: float) -> Iterator[WorkingSet]:
    """A working set, where there are many columns and a reason to expect zeros."""
    block, ordered = problem.objective.block, any(each.order for each in problem.regularizer.constraints)
    if block is None or block.X.p <= 100 or block.X.stored <= block.X.n == block.X.p or ordered:
        return
    n, p = block.X.n, block.X.p
    if (engine.cheap or p > n) and engine.selects(problem):
        most = min(p if engine.cheap else p // 2, 3 * n + 100, ActiveSet.most_columns(problem))
        yield (Renewed if engine.cheap and 2 * p > n else WorkingSet)(Piecewise(problem, engine, tol), most)
