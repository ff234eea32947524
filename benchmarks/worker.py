"""The process in which Python solvers run. It needs only NumPy, SciPy and the solver that it is asked for.

A request is one line of JSON. The replies are marked lines of JSON: one when the clock starts, one when it stops and
one when the solution is on disk; or, at any point, one with an ``error``. ``solvers/worker.R`` does the same.
"""

import json
import sys
import time
import traceback
import tracemalloc
import warnings
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.problem import Problem

MARK = "@@"


def _reply(**message: Any) -> None:
    print(f"\n{MARK}{json.dumps(message)}", flush=True)


class Clock:
    """Wraps the part of a solver that is measured."""

    def __init__(self, trace_memory: bool) -> None:
        self._trace_memory = trace_memory

    def __enter__(self) -> None:
        _reply(started=True)
        if self._trace_memory:
            tracemalloc.start()
        self._start = time.perf_counter()

    def __exit__(self, error_type: type | None, *_: object) -> None:
        seconds = time.perf_counter() - self._start
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if error_type is None:
            _reply(seconds=seconds, peak=peak)


def main() -> None:
    load = lru_cache(maxsize=1)(Problem.load)
    for line in sys.stdin:
        request = json.loads(line)
        folder = Path(request["folder"])
        module, function = request["function"].split(".")
        try:
            solve = getattr(import_module(f"benchmarks.solvers.{module}"), function)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                solution = solve(load(folder), Clock(request["trace_memory"]), **request["options"])
            if request["save"]:
                solution.save(folder)
            _reply(points=solution.points, scale=solution.scale, note=solution.note, excused=solution.excused)
        except ModuleNotFoundError as error:
            _reply(error=f"missing ({error.name})")
        except Exception as error:
            _reply(error=f"failed ({type(error).__name__})", details=traceback.format_exc())


if __name__ == "__main__":
    main()
