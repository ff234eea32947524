"""Solve a cone program and prove it: rescale, solve, polish, check, and try again differently if need be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones import backends
from cvxreg.cones.backends import Attempt
from cvxreg.cones.kinks import snap
from cvxreg.cones.polish import SLACK, TIGHT, Point, Polisher, dual_sizes, guess_states
from cvxreg.cones.program import NONNEG, SOC, ZERO, Cones, Entries, Program, stack
from cvxreg.cones.residual import residual
from cvxreg.cones.scaling import ScaledProgram, affordable_sizes, natural_sizes, rescale, sizes_near
from cvxreg.cones.size import BYTES_PER_ENTRY
from cvxreg.errors import SolverError
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import EXACT_KKT, POLISHED

LOOSE, TIGHT_ACCURACY = 1e-8, 1e-12
LARGE_PROGRAM = 20_000
POLISH_ROUNDS = 12
SIMPLEX = "simplex"
FALLBACKS = (cp.ECOS, cp.HIGHS, cp.SCS)


class Unsolved(SolverError):
    """No attempt passed the check. `statuses` holds what the solvers claimed, and `rough` their best point."""

    def __init__(self, message: str, statuses: frozenset[str] = frozenset(), rough: Array | None = None) -> None:
        super().__init__(message)
        self.statuses, self.rough = statuses, rough


@dataclass(frozen=True)
class Answer:
    """A checked primal and dual solution, in the program's own units."""

    x: Array
    y: Array
    value: float
    error: float
    polished: bool
    solver: str
    polisher: Polisher | None
    """Kept for a neighbouring program, which usually has the same pattern."""
    basis: Any = None
    """Likewise the simplex method's; or False once that has failed on such a program."""


@dataclass(frozen=True)
class Units:
    """What is known about a program's scale."""

    sizes: Array
    """Typical sizes of the first variables: the coefficients, and perhaps more."""
    objective: float
    limits: Array = field(default_factory=lambda: np.zeros(0, int))
    """The rows that are budgets."""
    plain_rows: int = 0
    """How many leading rows put no kink on the coefficients."""
    rejects: Callable[[Array], bool] | None = None
    """A test of a solution on a scale that only the caller knows."""


def solve_checked(
    program: Program,
    units: Units,
    tol: float,
    *,
    solver: str | None = None,
    start: Answer | None = None,
    draft: bool = False,
) -> Answer:
    """A solution whose recomputed optimality residual is at most `tol`; raises `Unsolved` otherwise.

    `solver` names one of CVXPY's solvers to use alone. `start` is the answer to a neighbouring program.
    A `draft` is the first point within `tol`, with no effort spent on exact kinks.
    """
    require_memory(BYTES_PER_ENTRY * program.entries, "The cone program")
    search = _Search(program, units, tol, draft, None if start is None else start.polisher)
    if start is None and solver is None and not program.cones.kind.any():  # one linear system, with nothing to guess
        start = Answer(np.zeros(program.n), np.zeros(program.m), np.inf, np.inf, False, cp.CLARABEL, None)
    basis = None
    if start is not None and (len(start.x), len(start.y)) == (program.n, program.m):
        scaled, basis = search.first, start.basis
        if solver is None and not draft and basis is not False and backends.suits_simplex(program):
            attempt = backends.run_simplex(scaled.program, basis)
            search.consider(scaled, attempt, SIMPLEX, cold=True)
            basis = attempt.basis if search.finished else False
        else:
            y = start.y / (scaled.unit * scaled.rows.val)
            search.consider(scaled, Attempt(backends.ENDED, start.x / scaled.size, y), start.solver, cold=False)
        if search.finished:
            return replace(search.result(solver), basis=basis)
        search.best, search.rough = None, None
    for scaled, name, accuracy in search.attempts(solver):
        if name is None:
            attempt = backends.run_clarabel(scaled.program, accuracy)
        elif name == cp.SCS and backends.suits_scs(program):
            attempt = backends.run_scs(scaled.program, accuracy)
        else:
            attempt = backends.run_cvxpy(scaled.program, accuracy, name)
        # Where only epigraph variables have a cost, a claim of unboundedness is far more likely a scaling artefact.
        plausible = attempt.status != backends.UNBOUNDED or program.q.min() < 0 or program.q[: len(units.sizes)].any()
        search.statuses.add(attempt.status if plausible else backends.ENDED)
        if attempt.status == backends.ENDED:
            search.consider(scaled, attempt, name or cp.CLARABEL, cold=True)
        if search.finished or (search.best is not None and accuracy == TIGHT_ACCURACY):
            break
    return replace(search.result(solver), basis=basis)


def minimize_auxiliary(function: Program, coef: Array) -> Array:
    """The variables that attain a compiled function's value when the first ones equal `coef`."""
    d, count = function.shared, len(coef)
    held = Program(d, np.zeros(d), A=Entries.diagonal(np.ones(count)), b=coef, cones=Cones.of(ZERO, count))
    largest = np.abs(coef).max() or 1.0
    program = stack([function, held])
    if not program.b.any():  # a homogeneous function is 0 at 0, and no scale is known that would excuse rounding
        return np.zeros(program.n)
    return solve_checked(program, Units(np.full(d, largest), np.inf), LOOSE).x


class _Search:
    """The attempts at one program, and the best answer so far."""

    def __init__(self, program: Program, units: Units, tol: float, draft: bool, polisher: Polisher | None) -> None:
        self.program, self.units, self.tol, self.draft, self.polisher = program, units, tol, draft, polisher
        self.natural = natural_sizes(program, units.sizes, units.limits)
        sizes = affordable_sizes(program, self.natural, units.objective, units.limits)
        self.first = rescale(program, sizes, units.objective)
        self.best: Answer | None = None
        self.rough: Array | None = None
        self.least = np.inf
        self.finished = False
        self.statuses: set[str] = set()

    def attempts(self, solver: str | None) -> Iterator[tuple[ScaledProgram, str | None, float]]:
        """Tighter tolerances, then other units, then other solvers."""
        program, unit = self.program, self.units.objective
        if solver is None and backends.suits_scs(program):
            yield self.first, cp.SCS, TIGHT_ACCURACY
        if not (program.cones.kind > SOC).any():
            yield self.first, solver, LOOSE
        yield self.first, solver, TIGHT_ACCURACY
        if (self.first.size != self.natural.size).any():
            yield rescale(program, self.natural.size, unit), solver, TIGHT_ACCURACY
        size = self.first.size
        for _ in range(4):
            if self.rough is not None and np.abs(self.rough / size).max() < 1e50:
                size = sizes_near(program, self.natural, np.maximum(np.abs(self.rough), 1e-4 * size), self.units.limits)
                yield rescale(program, size, unit, self.rough), solver, TIGHT_ACCURACY
        if solver is None and backends.ENDED in self.statuses and not self.draft and program.m <= LARGE_PROGRAM:
            for name in FALLBACKS:
                if name in backends.installed_solvers():
                    yield self.first, name, TIGHT_ACCURACY

    @np.errstate(all="ignore")  # a wild point overflows, and then fails the check
    def consider(self, scaled: ScaledProgram, attempt: Attempt, solver: str, *, cold: bool) -> None:
        """Polish and check a point, and keep it if it passes. A `cold` one is a solver's, and not a neighbour's."""
        if not (np.isfinite(attempt.x).all() and np.isfinite(attempt.y).all()):
            return
        program = scaled.program
        shrunk = np.minimum(1.0, scaled.size / self.natural.size * (self.units.objective / scaled.unit))
        point = self._improved(program, attempt, shrunk, cold)
        exact = point.error <= min(POLISHED, self.tol)
        self.rough = point.x * scaled.size
        x, polished = self.rough, False
        if point.error < 1e-4 and not self.draft:
            on_kinks, snapped = self._snap(scaled, point, shrunk, 1e-10 if exact else 1e-5)
            if snapped.error <= self.tol:
                x, point, polished = on_kinks, snapped, True
        self.least = min(self.least, point.error)
        if point.error <= self.tol and not self.draft and self.units.rejects and self.units.rejects(x):
            return
        rank = (not polished, point.error)
        if point.error <= self.tol and (self.best is None or rank < (not self.best.polished, self.best.error)):
            y, value = scaled.restore_duals(point.y), self.program.value(x)
            self.best = Answer(x, y, value, point.error, polished, solver, self.polisher)
            self.finished = self.draft or (exact and polished)

    def _improved(self, program: Program, attempt: Attempt, shrunk: Array, cold: bool) -> Point:
        """The better of a solver's point and its polished form."""
        raw = Point(attempt.x, attempt.y, residual(program, attempt.x, attempt.y, shrunk) if cold else np.inf)
        hopeless = cold and raw.error > 1e-5 and program.m > LARGE_PROGRAM
        if (
            hopeless
            or raw.error <= (self.tol if self.draft else POLISHED * (attempt.basis is not None))
            or (program.cones.kind > SOC).any()
        ):
            return raw
        if self.polisher is None or not self.polisher.fits(program):
            self.polisher = Polisher(program)
        point = self.polisher.polish(
            program, raw.x, raw.y, shrunk, POLISH_ROUNDS, self.tol if self.draft else EXACT_KKT
        )
        return point if point.error <= max(raw.error, POLISHED) else raw

    def _snap(self, scaled: ScaledProgram, point: Point, shrunk: Array, noise: float) -> tuple[Array, Point]:
        """The variables with their kinks made exact, in the original units and as a scaled point."""
        program, cones = scaled.program, scaled.program.cones
        slack = program.slack(point.x)
        state = guess_states(program, slack, point.y, dual_sizes(program))
        touching = (cones.kind[cones.starts] <= SOC) & (cones.total(np.abs(slack)) < POLISHED)
        room = noise * (scaled.size * np.maximum(1.0, np.abs(point.x)))[: program.shared]
        active = ((state == TIGHT) | touching)[cones.index]
        active[: self.units.plain_rows] = False
        x = snap(self.program, point.x * scaled.size, active, room) if active.any() else point.x * scaled.size
        y = np.where((state[cones.index] == SLACK) & (cones.kind == NONNEG), 0.0, point.y)
        return x, Point(x / scaled.size, y, residual(program, x / scaled.size, y, shrunk))

    def result(self, solver: str | None) -> Answer:
        """The best answer that passed."""
        if self.best is None:
            found = f"its best optimality residual was {self.least:.1e}" if self.least < np.inf else "it gave no point"
            message = f"{solver or 'The cone solver'} did not reach the tolerance {self.tol:g}: {found}"
            raise Unsolved(message, frozenset(self.statuses), self.rough)
        return self.best
