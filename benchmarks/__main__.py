"""The command line."""

import argparse
import fnmatch
import os
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import peers, report, startup
from benchmarks.cache import PeerCache
from benchmarks.data import Inputs
from benchmarks.measure import Bench, Trial
from benchmarks.problem import Problem
from benchmarks.processes import Workers
from benchmarks.workloads import WORKLOADS, Workload


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time cvxreg beside its peers.")
    add = parser.add_argument
    add("workloads", nargs="*", default=["*"], metavar="workload", help="names or patterns such as 'tiny-*' (all)")
    add("--list", action="store_true", help="describe the workloads and stop")
    add("--threads", choices=["1", "all"], default="1", help="threads for every solver (%(default)s)")
    add("--seed", type=int, default=Inputs.seed, help="seed of the data (%(default)s)")
    add("--size", type=float, default=Inputs.size, help="factor on the numbers of rows and columns (%(default)s)")
    add("--correlation", type=float, default=Inputs.correlation, help="of neighbouring columns (%(default)s)")
    add("--uncentred", action="store_true", help="give the columns means from 1 to 10")
    add("--order", choices=["F", "C"], default=Inputs.order, help="memory order; CSC or CSR if sparse (%(default)s)")
    add("--peer-cache", type=Path, metavar="FILE", help="reuse peers' results from this JSON file, and add new ones")
    sides = parser.add_mutually_exclusive_group()
    sides.add_argument("--no-peers", action="store_true", help="time cvxreg alone")
    sides.add_argument("--peers-only", action="store_true", help="time the peers alone")

    args = parser.parse_args()
    if args.size <= 0 or not abs(args.correlation) < 1:
        parser.error("--size must be positive, and --correlation between -1 and 1")
    names = []
    for pattern in args.workloads:
        matches = fnmatch.filter([*WORKLOADS, startup.NAME], pattern)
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


def _peer_trials(workload: Workload, bench: Bench, args: argparse.Namespace) -> list[Trial]:
    if args.no_peers:
        return []
    if peers.PENALIZED in workload.peers:  # cvxreg against itself, which a cache would leave out of date
        return [] if args.peers_only else [bench.ours(peers.PENALIZED)]
    cache = PeerCache(args.peer_cache)
    key = f"{workload.name}: {workload.describe(args.inputs)}; {args.inputs}; threads={bench.workers.threads}"
    if not (trials := cache.get(key)):
        trials = bench.peers(workload.peers)
        cache.put(key, trials)
    return trials


def _run(workload: Workload, workers: Workers, args: argparse.Namespace) -> tuple[report.Row, list[str]]:
    problem = workload.build(args.inputs)
    with TemporaryDirectory() as folder:
        bench = Bench(problem, Path(folder), workers)
        ours = None if args.peers_only else bench.ours(workload.ours)
        trials = _peer_trials(workload, bench, args)
    return report.compare(workload.name, workload.target, ours, trials, bench.null, _input_bytes(problem))


def main() -> None:
    args = _arguments()
    if args.list:
        for name in args.workloads:
            print(f"{name:24}{_describe(name, args.inputs)}")
        return
    threads = 1 if args.threads == "1" else os.cpu_count() or 1
    print(f"Threads: {threads}. {args.inputs}.\n\n{report.HEADER}", flush=True)
    notes = []
    # This process only builds and scores. Its idle BLAS threads would spin, and take cores from the solvers.
    with threadpool_limits(1), closing(Workers(threads)) as workers:
        for name in args.workloads:
            remarks: list[str] = []
            if name == startup.NAME:
                rows = [] if args.peers_only else startup.rows(threads)
            else:
                row, remarks = _run(WORKLOADS[name], workers, args)
                rows = [row]
            for row in rows:
                print(row, flush=True)
            notes.append(f"- **{name}** ({_describe(name, args.inputs)}) {'; '.join(remarks)}".rstrip())
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
