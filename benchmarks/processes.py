"""Runs solvers in worker processes, which fixes their thread count and lets a slow one be stopped."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.worker import MARK

ROOT = Path(__file__).resolve().parent.parent
THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")]
UNTIMED_LIMIT = 300.0  # seconds for imports, loading and compiling


class RunError(Exception):
    """A solver is missing, failed or ran out of time."""


@dataclass(frozen=True)
class Solver:
    """A function in ``benchmarks/solvers`` and its settings."""

    name: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    digits: int | None = None  # the search for a tolerance starts at 10**-digits; None if there is none to set
    runtime: str = "python"


def environment(threads: int) -> dict[str, str]:
    return os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))


def _command(runtime: str) -> list[str]:
    if runtime == "R":
        command = ["Rscript", str(ROOT / "benchmarks" / "solvers" / "worker.R")]
    else:
        python = os.environ.get("ADELIE_PYTHON", sys.executable) if runtime == "adelie" else sys.executable
        command = [python, "-m", "benchmarks.worker"]
    if not shutil.which(command[0]):
        raise RunError(f"missing ({command[0]})")
    return command


class _Worker:
    def __init__(self, runtime: str, threads: int) -> None:
        self.process = subprocess.Popen(
            _command(runtime),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=environment(threads),
            text=True,
        )
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self.process.stdout or ():
            if line.startswith(MARK):
                self._replies.put(json.loads(line.removeprefix(MARK)))
        self._replies.put(None)

    def receive(self, limit: float) -> dict[str, Any]:
        try:
            reply = self._replies.get(timeout=limit)
        except queue.Empty:
            self.stop()
            raise RunError(f"stopped after {limit:.3g} s") from None
        if reply is None:
            raise RunError(f"crashed (exit status {self.process.wait()})")
        if "error" in reply:
            print(reply.get("details", ""), end="", file=sys.stderr)
            raise RunError(reply["error"])
        return reply

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Workers:
    """One worker per runtime, kept between workloads so that imports and compilation are paid for once."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._workers: dict[str, _Worker] = {}

    def run(
        self, solver: Solver, folder: Path, limit: float, *, save: bool = False, trace_memory: bool = False
    ) -> dict[str, Any]:
        """Solve the problem in ``folder`` once, and return the worker's replies as one dict."""
        worker = self._workers.get(solver.runtime)
        if worker is None or worker.process.poll() is not None:
            worker = self._workers[solver.runtime] = _Worker(solver.runtime, self.threads)
        request = {
            "function": solver.function,
            "options": solver.options,
            "folder": str(folder),
            "save": save,
            "trace_memory": trace_memory,
        }
        print(json.dumps(request), file=worker.process.stdin, flush=True)
        worker.receive(UNTIMED_LIMIT)
        return worker.receive(limit) | worker.receive(UNTIMED_LIMIT)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()
