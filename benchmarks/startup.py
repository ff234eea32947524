"""The start-up budget, timed over whole Python processes."""

import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.processes import ROOT, environment
from benchmarks.report import Row, duration, verdict

NAME = "startup"
DESCRIPTION = "import; a 100 × 10 lasso with an empty Numba cache; the same in a later process"
IMPORT_MARGIN = 0.3  # seconds beyond `import cvxpy`
FIRST_FIT_BUDGET = 5.0
LATER_FIT_BUDGET = 1.5

_FIT = """
import numpy as np
import cvxreg as cr

rng = np.random.default_rng(0)
X = rng.standard_normal((100, 10))
cr.lasso(0.1).fit(X, X[:, 0] + rng.standard_normal(100))
"""


def rows(threads: int) -> list[Row]:
    with TemporaryDirectory() as bytecode, TemporaryDirectory() as numba_cache:
        # pip compiles every module when it installs. One run does so here, even if the environment forbids it.
        env = environment(threads) | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        try:
            _seconds(_FIT, env | {"NUMBA_CACHE_DIR": bytecode}, repeats=1)
            env["NUMBA_CACHE_DIR"] = numba_cache
            cvxpy, cvxreg = (_seconds(f"import {package}", env) for package in ("cvxpy", "cvxreg"))
            first, later = _seconds(_FIT, env, repeats=1), _seconds(_FIT, env)
        except subprocess.CalledProcessError:
            return [Row(NAME, "failed", met=verdict(False))]
    return [
        _row("import", cvxreg, cvxpy + IMPORT_MARGIN, peer="import cvxpy", peer_time=duration(cvxpy)),
        _row("first lasso", first, FIRST_FIT_BUDGET),
        _row("later lasso", later, LATER_FIT_BUDGET),
    ]


def _row(step: str, seconds: float, budget: float, **cells: str) -> Row:
    return Row(
        f"{NAME}: {step}", duration(seconds), target=f"≤ {duration(budget)}", met=verdict(seconds <= budget), **cells
    )


def _seconds(code: str, env: dict[str, str], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, check=True)
        times.append(time.perf_counter() - start)
    return min(times)
