"""A 20-point path of each model in docs/gallery.md, beside a CVXPY loop: `python -m benchmarks.gallery [names]`.

The models come from the page's own code. Both get the same strengths, and the loop solves `to_cvxpy`'s problem by
setting its `Parameter`. The data are generated, at sizes of the order of each paper's experiments.
"""

import argparse
import multiprocessing
import re
import time
from collections.abc import Callable
from functools import cache
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import cvxreg as cr
from benchmarks import data
from benchmarks.problem import NODE_SIZE

POINTS, MIN_RATIO = 20, 0.05
GROUP, MODIFIERS, RESPONSES = 10, 4, 30
REPEAT_UNDER = 3.0  # seconds; a quicker run is repeated, and the better time counts
WARM_UP_LIMIT = 300.0  # seconds for imports and compiling
SEMIDEFINITE = ("trace", "low_rank_sparse")

# Rows and variables. Interactions and a network's nodes multiply the columns.
SIZES = {
    "dantzig": (72, 256),
    "basis_pursuit": (256, 1024),
    "exclusive": (200, 1000),
    "cooperative": (180, 90),
    "berhu": (442, 10),
    "trace": (64, 32),  # far below the paper's 256 × 1024, which is out of a cone solver's reach
    "pliable": (100, 50),
    "hiernet": (100, 30),
    "network": (785, 4),  # the housing example
    "tree": (256, 151),
    "lava": (100, 200),
    "low_rank_sparse": (100, 50),
    "concomitant_huber": (442, 10),
    "composite_quantile": (100, 8),
    "wilcoxon": (100, 400),
    "cvar": (1000, 20),
    "fair": (10_000, 50),
}


class Case(NamedTuple):
    model: cr.Model
    X: Any
    y: np.ndarray
    extra: dict[str, np.ndarray] | None


@cache
def declarations() -> dict[str, Any]:
    """What the page's entries define."""
    page = (Path(__file__).parent.parent / "docs" / "gallery.md").read_text(encoding="utf-8")
    names: dict[str, Any] = {}
    for block in re.findall(r"^```python\n(.*?)^```", page.partition("\n## Using them")[0], re.S | re.M):
        exec(block, names)
    return names


def make(name: str, size: float) -> Case:
    """The page's model of that name, with data that suit it."""
    rng, page = np.random.default_rng(0), declarations()
    n, p = (max(least, round(count * size)) for count, least in zip(SIZES[name], (30, 6), strict=True))
    X = data.design(rng, n, p, 1.0, data.Inputs())
    y = data.response(rng, X, "logistic" if name == "fair" else "squared")
    model, extra = page[name], None
    match name:
        case "exclusive" | "cooperative":
            model = model(np.split(np.arange(p), range(GROUP, p, GROUP)))
        case "pliable":
            Z = rng.standard_normal((n, MODIFIERS))
            model, X, y = model(p, MODIFIERS), page["with_modifiers"](X, Z), y + X[:, 0] * (1 + Z[:, 0])
        case "hiernet":
            model, X, y = model(p), page["with_pairs"](X), y + X[:, 0] * (1 + X[:, 1])
        case "network":
            X, y, edges = data.network(rng, n)
            model = model(edges, NODE_SIZE)
        case "tree":
            model = model([(j - 1) // 3 for j in range(p)])
        case "low_rank_sparse":
            y = data.responses(rng, X, max(3, round(RESPONSES * size)))
            y[:, :3] += 2 * X[:, :3]
        case "fair":
            extra = {"sensitive": y + rng.standard_normal(n) > 0.5}
    return Case(model, X, y, extra)


def grid_of(case: Case) -> np.ndarray:
    """The strengths of cvxreg's own grid."""
    path = case.model.path(case.X, case.y, data=case.extra, n_lams=POINTS, min_ratio=MIN_RATIO)
    return path.lams if case.model.minimises_loss else path.ts


def by_path(case: Case, strengths: np.ndarray) -> tuple[np.ndarray, str]:
    """The objectives and the routes taken."""
    grid = {"lams" if case.model.minimises_loss else "ts": strengths}
    path = case.model.path(case.X, case.y, data=case.extra, **grid)
    return path.objectives, "; ".join(dict.fromkeys(path.routes))


def by_loop(case: Case, strengths: np.ndarray, solver: str) -> np.ndarray:
    """The objectives, at the solver's default accuracy."""
    declared = case.model.to_cvxpy(case.X, case.y, data=case.extra)
    parameter = declared.lam if case.model.minimises_loss else declared.budgets[0]
    objectives = []
    for parameter.value in strengths:
        objectives.append(declared.problem.solve(solver=solver, warm_start=True))
    return np.array(objectives)


def timed(call: Callable[..., Any], name: str, size: float, *arguments: Any) -> tuple[float, Any]:
    """CPU seconds on one thread, and the result."""
    case = make(name, size)
    with threadpool_limits(1):
        started = time.process_time()
        result = call(case, *arguments)
        return time.process_time() - started, result


def best(pool: Pool, limit: float, *job: Any) -> tuple[float, Any]:
    """`timed` in the worker. Raises `multiprocessing.TimeoutError` after `limit` seconds."""
    seconds, result = pool.apply_async(timed, job).get(limit)
    if seconds < min(REPEAT_UNDER, limit / 2):
        seconds = min(seconds, pool.apply_async(timed, job).get(limit)[0])
    return seconds, result


def compare(name: str, size: float, limit: float, solver: str) -> list[str]:
    """A row's cells, as far as it got. Leaving the pool stops its worker."""
    cells: list[str] = []
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            pool.apply_async(timed, (grid_of, name, 0.0)).get(WARM_UP_LIMIT)
            whole, strengths = best(pool, limit, grid_of, name, size)
            ours, (objectives, routes) = best(pool, limit, by_path, name, size, strengths)
            cells += [f"{ours:.3g} s", f"{whole:.3g} s", routes]
            theirs, reference = best(pool, limit, by_loop, name, size, strengths, solver)
        except multiprocessing.TimeoutError:
            return [*cells, f"over {limit:g} s", *([f"over {limit / ours:.3g}×"] if cells else [])]
        except Exception as error:
            return [*cells, f"{type(error).__name__}: {error}"]
    excess = (objectives - reference) / np.abs(objectives).max()
    return [*cells, f"{theirs:.3g} s, {solver}", f"{theirs / ours:.3g}×", f"{excess.min():.0e} to {excess.max():.0e}"]


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(SIZES)}")
    parser.add_argument("--size", type=float, default=1.0, help="a factor on the numbers of rows and variables")
    parser.add_argument("--limit", type=float, default=60.0, help="seconds after which a path or a loop is stopped")
    parser.add_argument("--solver", help="CVXPY's solver; by default CLARABEL, or SCS for a nuclear norm")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SIZES]:
        parser.error(f"unknown names {unknown}; choose from {', '.join(SIZES)}")
    print("| Model | X | cvxreg | Finding the grid too | Routes | CVXPY loop | Speed-up | Excess in the objective |")
    print("|---" * 8 + "|")
    for name in options.names or SIZES:
        solver = options.solver or ("SCS" if name in SEMIDEFINITE else "CLARABEL")
        n, p = make(name, options.size).X.shape
        cells = [name, f"{n:,} × {p:,}", *compare(name, options.size, options.limit, solver)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
