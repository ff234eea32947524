"""Time sampled cases beside plain CVXPY and print them worst first: `python -m benchmarks.sweep`."""

import argparse
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

import cvxreg as cr
from benchmarks.sweep.cases import LARGE, Case, Large, sample

ENOUGH = 12
"""Plain CVXPY is stopped once it has taken this many times cvxreg's time."""


class Row(NamedTuple):
    """One case's result."""

    ratio: float
    text: str


def in_child(work: Callable[[Callable[[Any], None]], None], limits: list[float]) -> list[Any]:
    """What `work` sends from a forked process, each message within its own limit in seconds."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=work, args=(theirs.send,))
    child.start()
    received = []
    while len(received) < len(limits) and ours.poll(limits[len(received)]):
        received.append(ours.recv())
        if isinstance(received[-1], Exception):
            break
    child.kill()
    child.join()
    return received


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Processor seconds and result. A short call is repeated, so that caches are warm."""
    for _ in range(2):
        started = time.process_time()
        result = call()
        if (seconds := time.process_time() - started) > 0.3:
            break
    return seconds, result


def measure(case: Case | Large, limit: float) -> Row:
    """Time cvxreg, and then plain CVXPY for no longer than the verdict needs."""

    def ours(send: Callable[[Any], None]) -> None:
        try:
            job = case.prepare()
            send(None)
            seconds, result = timed(job.call)
            send((seconds, getattr(result, "route", ""), job.solves, (job.model, job.X, job.y)))
        except cr.CvxregError as error:
            send(RuntimeError(f"{type(error).__name__}: {error}"[:150]))

    received = in_child(ours, [limit, limit])
    if len(received) < 2 or isinstance(received[-1], Exception):
        why = received[-1] if received and received[-1] else f"stopped after {limit:g} s"
        return Row(0.0, f"| {case} | {why} | | |")
    seconds, route, solves, (model, X, y) = received[-1]

    def plain(send: Callable[[Any], None]) -> None:
        try:
            send(timed(lambda: model.to_cvxpy(X, y).problem.solve())[0])
        except Exception as error:
            send(RuntimeError(type(error).__name__))

    patience = min(max(ENOUGH * seconds / solves, 0.7), limit)
    (theirs,) = in_child(plain, [patience]) or [None]
    if isinstance(theirs, Exception):
        return Row(float("inf"), f"| {case} | {seconds:.3g} s | CVXPY failed | {route} |")
    ratio = (theirs or patience) * solves / seconds
    return Row(ratio, f"| {case} | {seconds:.3g} s | {'' if theirs else 'over '}{ratio:.3g}× | {route} |")


def main() -> None:
    """Run the sweep."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as huber/tv/budget/path/wide or image-256; a sample by default")
    parser.add_argument("--count", type=int, default=144, help="the size of the sample")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=40, help="seconds allowed for one call")
    options = parser.parse_args()
    named = [Case(*name.split("/")) if "/" in name else Large(name) for name in options.cases]
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    for penalty in ("l1", "group", "fused"):  # load the kernels and the lazy modules before forking
        Case("squared", penalty, "penalty", "estimator", "tiny").prepare().call()
    rows: dict[bool, list[Row]] = {False: [], True: []}
    for case in named or [*LARGE, *sample(options.count, options.seed)]:
        rows[case.shape == "tiny"].append(row := measure(case, options.limit))
        print(row.text, file=sys.stderr, flush=True)
    for tiny, goal in ((False, 10), (True, 0.5)):
        met = sum(row.ratio >= goal for row in rows[tiny])
        print(f"\n{'Tiny' if tiny else 'Large'} inputs: {met} of {len(rows[tiny])} are at least {goal}× plain CVXPY.\n")
        print("| Case | cvxreg | Against plain CVXPY | Route |\n|---|---|---|---|")
        print("\n".join(row.text for row in sorted(rows[tiny])))


if __name__ == "__main__":
    main()
