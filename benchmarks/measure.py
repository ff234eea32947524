"""Timing at equal accuracy: the search for each peer's loosest accurate tolerance."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.objective import null_objective, objectives
from benchmarks.problem import Problem, Solution
from benchmarks.processes import RunError, Solver, Workers

OBJECTIVE_ACCURACY = 1e-6  # the largest excess that counts as solved, over the null objective
COEF_ACCURACY = 1e-3  # the largest error in a coefficient, over the largest coefficient
DIGITS = range(1, 19)  # tolerances from 1e-1 to 1e-18: those of glmnet and adelie bound a squared change
REFERENCE_DIGITS = 2  # how much tighter than accurate the reference run is, at least
TIME_LIMIT = 120.0
SHORTEST_LIMIT = 2.0
PATIENCE = 1.2  # a peer is stopped at this multiple of the fastest accurate time so far
TRACING_COST = 5  # how many times slower a call may be under tracemalloc
REPEAT_SECONDS = 1.0
MAX_REPEATS = 30


@dataclass
class Trial:
    """One solver at one tolerance."""

    solver: str
    digits: int | None = None
    seconds: float = np.inf
    scale: float = 1.0
    objectives: list[float] = field(default_factory=list)
    coefs: dict[int, sparse.csr_array] = field(default_factory=dict)  # by point
    excused: float = 0.0
    peak: int = 0
    note: str = ""
    failure: str = ""

    @property
    def time(self) -> float:
        """The time of the whole job, which is an estimate when ``scale`` is not 1."""
        return self.seconds * self.scale


class Errors(NamedTuple):
    """The worst errors over all points, relative to the null objective and to the largest coefficient."""

    objective: float
    coef: float

    @property
    def accurate(self) -> bool:
        return self.objective < OBJECTIVE_ACCURACY and self.coef < COEF_ACCURACY

    def __str__(self) -> str:
        return f"{self.objective:.0e}, {self.coef:.0e}"


def errors(trial: Trial, trials: Iterable[Trial], null: float) -> Errors:
    """The errors of ``trial``. At each point, the truth is taken to be the trial with the lowest objective."""
    if trial.failure:
        return Errors(np.inf, np.inf)
    solved = [other for other in (trial, *trials) if not other.failure]
    table = np.array([other.objectives for other in solved])
    best = {point: solved[np.nanargmin(table[:, point])] for point in trial.coefs}
    excess = max(trial.objectives[point] - other.objectives[point] for point, other in best.items())
    distance = max(abs(trial.coefs[point] - other.coefs[point]).max() for point, other in best.items())
    largest = max(abs(other.coefs[point]).max() for point, other in best.items())
    return Errors(excess / null, distance / (largest or 1.0))


class Bench:
    """One problem, saved in ``folder``, and the workers that solve it."""

    def __init__(self, problem: Problem, folder: Path, workers: Workers) -> None:
        self.problem, self.folder, self.workers = problem, folder, workers
        self.null = null_objective(problem)
        self._ours: list[Trial] = []  # peers are judged against cvxreg's solution too, where that is the better one
        problem.save(folder)

    def ours(self, solver: Solver, limit: float) -> Trial:
        """Time a cvxreg call at its defaults. The first run compiles, and the last is traced for memory."""
        trial = self._run(solver, None, limit)
        if not trial.failure:
            try:
                self._repeat(solver, trial)
                trial.peak = self.workers.run(solver, self.folder, TRACING_COST * limit, trace_memory=True)["peak"]
            except RunError as failure:
                trial.failure = str(failure)
        self._ours.append(trial)
        return trial

    def peers(self, solvers: Sequence[Solver]) -> list[Trial]:
        """Every trial of every peer. The first that runs gives the reference objective, and sets the pace."""
        trials: list[Trial] = []
        fastest = np.inf
        for solver in solvers:
            limit = float(np.clip(PATIENCE * fastest, SHORTEST_LIMIT, TIME_LIMIT))
            trial = self._loosest(solver, trials, limit, is_reference=fastest == np.inf)
            if trial is None:
                continue
            if trial.seconds < REPEAT_SECONDS:
                self._repeat(solver, trial)
            fastest = min(fastest, trial.seconds)
        return trials

    def _loosest(self, solver: Solver, trials: list[Trial], limit: float, is_reference: bool) -> Trial | None:
        """Add runs to ``trials`` a decade of tolerance apart, and return the loosest accurate one."""
        tried: dict[int | None, Trial] = {}

        def accurate(digits: int | None) -> bool:
            if digits not in tried:
                tried[digits] = self._run(solver, digits, limit)
                trials.append(tried[digits])
            return errors(tried[digits], [*trials, *self._ours], self.null).accurate

        if solver.digits is None:
            return tried[None] if accurate(None) else None
        digits = solver.digits
        while True:
            if is_reference:
                accurate(min(digits + REFERENCE_DIGITS, DIGITS[-1]))
            if accurate(digits):
                break
            if tried[digits].failure or digits + 1 not in DIGITS:
                return None
            digits += 1
        while digits - 1 in DIGITS and accurate(digits - 1):
            digits -= 1
        return tried[digits]

    def _run(self, solver: Solver, digits: int | None, limit: float) -> Trial:
        try:
            reply = self.workers.run(_at(solver, digits), self.folder, limit, save=True)
        except RunError as failure:
            return Trial(solver.name, digits, failure=str(failure))
        solution = Solution.load(self.folder, self.problem, points=reply.get("points") or range(len(self.problem.lams)))
        values = objectives(self.problem, solution)
        if np.isinf(values).any():
            return Trial(solver.name, digits, failure="failed (no finite solution)")
        compared = self.problem.determined
        rows = (sparse.csr_array(coef[compared].reshape(1, -1)) for coef in solution.coefs)
        coefs = dict(zip(solution.points, rows, strict=True))
        details = {name: reply[name] for name in ("seconds", "scale", "note", "excused")}
        return Trial(solver.name, digits, objectives=values.tolist(), coefs=coefs, **details)

    def _repeat(self, solver: Solver, trial: Trial) -> None:
        """Run again for about a second, and keep the best time."""
        deadline = time.perf_counter() + REPEAT_SECONDS
        for _ in range(MAX_REPEATS):
            reply = self.workers.run(_at(solver, trial.digits), self.folder, TIME_LIMIT)
            if reply["seconds"] < trial.seconds:
                trial.seconds, trial.scale, trial.excused = reply["seconds"], reply["scale"], reply["excused"]
            if time.perf_counter() > deadline:
                break


def _at(solver: Solver, digits: int | None) -> Solver:
    return solver if digits is None else replace(solver, options=solver.options | {"tol": 10.0**-digits})
