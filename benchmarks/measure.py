"""Timing at equal accuracy: the search for each peer's loosest accurate tolerance."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from benchmarks.objective import null_objective, objectives
from benchmarks.problem import Problem, Solution
from benchmarks.processes import RunError, Solver, Workers

ACCURACY = 1e-6  # the largest objective excess that counts as solved, over the null objective
DIGITS = range(1, 15)  # tolerances from 1e-1 to 1e-14
REFERENCE_DIGITS = 2  # how much tighter than accurate the reference run is, at least
TIME_LIMIT = 120.0
SHORTEST_LIMIT = 2.0
PATIENCE = 1.2  # a peer is stopped at this multiple of the fastest accurate time so far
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
    nonzeros: int = 0  # at the last point
    peak: int = 0
    note: str = ""
    failure: str = ""

    @property
    def time(self) -> float:
        """The time of the whole job, which is an estimate when ``scale`` is not 1."""
        return self.seconds * self.scale


def error(trial: Trial, trials: Iterable[Trial], null: float) -> float:
    """The worst excess of ``trial`` over the lowest objective of any trial, relative to the null objective."""
    if trial.failure:
        return np.inf
    lowest = np.fmin.reduce([other.objectives for other in (trial, *trials) if not other.failure])
    return float(np.nanmax(trial.objectives - lowest)) / null


class Bench:
    """One problem, saved in ``folder``, and the workers that solve it."""

    def __init__(self, problem: Problem, folder: Path, workers: Workers) -> None:
        self.problem, self.folder, self.workers = problem, folder, workers
        self.null = null_objective(problem)
        problem.save(folder)

    def ours(self, solver: Solver) -> Trial:
        """Time a cvxreg call at its defaults. The first run compiles, and the last is traced for memory."""
        trial = self._run(solver, None, TIME_LIMIT)
        if not trial.failure:
            try:
                self._repeat(solver, trial)
                trial.peak = self.workers.run(solver, self.folder, TIME_LIMIT, trace_memory=True)["peak"]
            except RunError as failure:
                trial.failure = str(failure)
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
            return error(tried[digits], trials, self.null) < ACCURACY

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
        solution = Solution.load(self.folder, self.problem, first=reply["first"])
        values = objectives(self.problem, solution)
        if np.isinf(values).any():
            return Trial(solver.name, digits, failure="failed (no finite solution)")
        nonzeros = int(np.count_nonzero(solution.coefs[-1]))
        return Trial(solver.name, digits, reply["seconds"], reply["scale"], values.tolist(), nonzeros, 0, reply["note"])

    def _repeat(self, solver: Solver, trial: Trial) -> None:
        """Run again for about a second, and keep the best time."""
        deadline = time.perf_counter() + REPEAT_SECONDS
        for _ in range(MAX_REPEATS):
            reply = self.workers.run(_at(solver, trial.digits), self.folder, TIME_LIMIT)
            if reply["seconds"] < trial.seconds:
                trial.seconds, trial.scale = reply["seconds"], reply["scale"]
            if time.perf_counter() > deadline:
                break


def _at(solver: Solver, digits: int | None) -> Solver:
    return solver if digits is None else replace(solver, options=solver.options | {"tol": 10.0**-digits})
