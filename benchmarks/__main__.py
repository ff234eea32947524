"""The command line."""

import argparse
import fnmatch
import os
import shelve
from collections.abc import MutableMapping
from contextlib import closing, nullcontext
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import expressions, report, startup
from benchmarks.data import Inputs
from benchmarks.measure import Bench, Trial
from benchmarks.problem import Problem
from benchmarks.processes import Workers
from benchmarks.workload import Workload
from benchmarks.workloads import TABLES, WORKLOADS

Cache = MutableMapping[str, list[Trial]]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time cvxreg beside its peers.")
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        default=["*"],
        metavar="workload",
        help=f"names, patterns or tables: {', '.join(TABLES)}",
    )
    add("--list", action="store_true", help="describe the workloads and stop")
    add("--threads", choices=["1", "all"], default="1", help="threads for every solver (%(default)s)")
    add("--seed", type=int, default=Inputs.seed, help="seed of the data (%(default)s)")
    add("--size", type=float, default=Inputs.size, help="factor on the numbers of rows and columns (%(default)s)")
    add("--correlation", type=float, default=Inputs.correlation, help="of neighbouring columns (%(default)s)")
    add("--uncentred", action="store_true", help="give the columns means from 1 to 10")
    add("--order", choices=["F", "C"], default=Inputs.order, help="memory order; CSC or CSR if sparse (%(default)s)")
    spellings = sorted({name for each in expressions.PENALTIES.values() for name in each})
    add("--spelling", choices=spellings, default="array", help="of each penalty that has this spelling (%(default)s)")
    add("--limit", type=float, default=60, help="seconds after which a cvxreg call is stopped (%(default)s)")
    add("--peer-cache", type=Path, metavar="FILE", help="reuse peers' results from this file, and add new ones")
    sides = parser.add_mutually_exclusive_group()
    sides.add_argument("--no-peers", action="store_true", help="time cvxreg alone")
    sides.add_argument("--peers-only", action="store_true", help="time the peers alone")

    args = parser.parse_args()
    if args.size <= 0 or not abs(args.correlation) < 1:
        parser.error("--size must be positive, and --correlation between -1 and 1")
    names = []
    for pattern in args.workloads:
        table = [workload.name for workload in TABLES.get(pattern, [])]
        matches = table or fnmatch.filter([*WORKLOADS, startup.NAME], pattern)
        if not matches:
            parser.error(f"no workload matches {pattern!r}; see --list")
        names += matches
    args.workloads = list(dict.fromkeys(names))
    args.inputs = Inputs(**{field.name: getattr(args, field.name) for field in fields(Inputs)})
    return args


def _describe(name: str, inputs: Inputs) -> str:
    return startup.DESCRIPTION if name == startup.NAME else WORKLOADS[name].describe(inputs)


def _input_bytes(problem: Problem) -> int:
    X = problem.y if problem.X is None else problem.X
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sparse.issparse(X) else X.nbytes


def _peer_trials(workload: Workload, bench: Bench, cache: Cache, inputs: Inputs) -> list[Trial]:
    """Trials are kept, unless a peer was missing: it may be there next time."""
    key = f"{workload.describe(inputs)}; {inputs}; {workload.peers}; threads={bench.workers.threads}"
    if key in cache:
        return cache[key]
    trials = bench.peers(workload.peers)
    if not any(trial.failure.startswith("missing") for trial in trials):
        cache[key] = trials
    return trials


def _yardstick(against: Workload | float, workers: Workers, args: argparse.Namespace) -> Trial:
    if not isinstance(against, Workload):
        return Trial("a fixed time", seconds=against)
    with TemporaryDirectory() as folder:
        bench = Bench(against.build(args.inputs), Path(folder), workers)
        return bench.ours(against.solver(args.spelling), args.limit)


def _run(workload: Workload, workers: Workers, cache: Cache, args: argparse.Namespace) -> tuple[report.Row, list[str]]:
    problem, against = workload.build(args.inputs), workload.against
    with TemporaryDirectory() as folder:
        bench = Bench(problem, Path(folder), workers)
        ours = None if args.peers_only else bench.ours(workload.solver(args.spelling), args.limit)
        yardstick = _yardstick(against, workers, args) if against else None
        others = [] if args.no_peers else _peer_trials(workload, bench, cache, args.inputs)
    if isinstance(against, Workload) and against.describe(args.inputs) == workload.describe(args.inputs):
        others = [*others, yardstick]
    return report.compare(workload.name, workload.target, ours, others, yardstick, bench.null, _input_bytes(problem))


def main() -> None:
    args = _arguments()
    if args.list:
        for name in args.workloads:
            print(f"{name:36}{_describe(name, args.inputs)}")
        return
    threads = 1 if args.threads == "1" else os.cpu_count() or 1
    print(f"Threads: {threads}. {args.inputs}. Spelling: {args.spelling}.\n\n{report.HEADER}", flush=True)
    notes = []
    store = shelve.open(args.peer_cache) if args.peer_cache else nullcontext({})  # noqa: SIM115
    # This process only builds and scores. Its idle BLAS threads would spin, and take cores from the solvers.
    with threadpool_limits(1), closing(Workers(threads)) as workers, store as cache:
        for name in args.workloads:
            remarks: list[str] = []
            if name == startup.NAME:
                rows = [] if args.peers_only else startup.rows(threads)
            else:
                row, remarks = _run(WORKLOADS[name], workers, cache, args)
                rows = [row]
            for row in rows:
                print(row, flush=True)
            notes.append(f"- **{name}** ({_describe(name, args.inputs)}) {'; '.join(remarks)}".rstrip())
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
