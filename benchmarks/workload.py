"""What a workload is, and how its problem is built."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from scipy import sparse

from benchmarks import data
from benchmarks.datasets import STUDIES
from benchmarks.objective import lam_max
from benchmarks.problem import Problem
from benchmarks.processes import Solver

ANY = "any"  # the spelling that --spelling chooses


def cvxreg(function: str = "solve", **spellings: str) -> Solver:
    """A call in ``solvers/ours.py``."""
    return Solver("cvxreg", f"ours.{function}", spellings)


@dataclass(frozen=True)
class Workload:
    """A problem to time.

    ``target`` is the least ratio of the fastest accurate peer's time to cvxreg's. With ``against``, which is another
    workload or a number of seconds, it is the most that cvxreg may take as a multiple of that, and peers only check
    the answer.
    """

    name: str
    loss: str
    penalty: str
    shape: tuple[int, ...]  # (n, p), or (n,) for a signal or a network
    lams: tuple[float, float, int]  # a geometric grid (first, last, count), in units of `lam_max` where there is an X
    target: float
    peers: tuple[Solver, ...]  # the likely fastest first: it sets the others' time limit
    _: KW_ONLY
    against: "Workload | float | None" = None
    ours: Solver = cvxreg()
    tau: float = 0.5
    density: float = 1.0
    uncentred: bool = False
    n_outputs: int = 1
    n_folds: int = 0
    gaps: float = 0.0
    study: str = ""  # real data, in place of simulated

    def beside(self, name: str, **changes: object) -> "Workload":
        """This workload, timed against cvxreg's built-in parts on the same data, after ``changes``."""
        other = replace(self, **{"ours": cvxreg(), **changes})
        return replace(self, against=replace(other, ours=replace(other.ours, name=name)))

    def solver(self, spelling: str) -> Solver:
        """cvxreg's call, in that spelling if the workload leaves it open."""
        is_open = self.ours.options.get("spelling") == ANY
        return replace(self.ours, options=self.ours.options | {"spelling": spelling}) if is_open else self.ours

    def build(self, inputs: data.Inputs) -> Problem:
        if self.study:
            return self._of_study()
        rng = np.random.default_rng(inputs.seed)
        n, *columns = inputs.scaled(self.shape)
        X = edges = None
        if columns:
            inputs = replace(inputs, uncentred=inputs.uncentred or self.uncentred)
            X = data.design(rng, n, columns[0], self.density, inputs)
            y = data.response(rng, X, self.loss) if self.n_outputs == 1 else data.responses(rng, X, self.n_outputs)
            edges = data.random_edges(rng, columns[0]) if self.penalty == "graph" else None
        elif self.penalty == "network":
            X, y, edges = data.network(rng, n)
        elif self.penalty == "image":
            y, edges = data.image(rng, n)
        else:
            y = data.steps(rng, n) if self.penalty == "tv" else data.trend(rng, n, self.gaps)
        problem = Problem(X, y, self.loss, self.penalty, np.geomspace(*self.lams), self.tau, self.n_folds, edges)
        return problem if X is None else replace(problem, lams=problem.lams * lam_max(problem))

    def _of_study(self) -> Problem:
        study = STUDIES[self.study]
        X = sparse.csc_matrix(study.X) if self.density < 1 else np.asfortranarray(study.X / study.X.std(0))
        offset = study.offset and study.frame[study.offset].to_numpy()
        lams = np.geomspace(*self.lams)
        problem = Problem(X, study.y, self.loss, self.penalty, lams, self.tau, self.n_folds, None, offset, self.study)
        return replace(problem, lams=lams * lam_max(problem))

    def describe(self, inputs: data.Inputs) -> str:
        """The problem in words. Workloads with the same description have the same problem."""
        first, last, count = self.lams
        unit = " λmax" if len(self.shape) == 2 or self.penalty == "network" else ""
        parts = [
            self.study,
            self.loss + (f" at {self.tau:g}" if self.loss in ("quantile", "expectile") else ""),
            f"penalty {self.penalty}",
            " × ".join(f"{size:,}" for size in (self.shape if self.study else inputs.scaled(self.shape))),
            f"density {self.density:.1%}" if self.density < 1 else "",
            "uncentred" if self.uncentred else "",
            f"{self.n_outputs} responses" if self.n_outputs > 1 else "",
            f"{self.n_folds} folds" if self.n_folds else "",
            f"{self.gaps:.0%} gaps" if self.gaps else "",
        ]
        if self.penalty != "none":
            parts.append(f"λ = {first:g}{unit}" if count == 1 else f"{count} λ from {first:g} to {last:g}{unit}")
        return ", ".join(filter(None, parts))
