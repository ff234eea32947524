"""How time and memory grow at ten times the rows, columns, groups or classes: `python -m benchmarks.growth`."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import cvxreg as cr
from benchmarks import data
from benchmarks.expressions import custom

CUSTOM = cr.CustomPenalty(custom)


def fitting(loss: Any, penalty: Any, n: int, p: int, share: float = 0.3, classes: int = 0) -> Callable[[], Any]:
    """A fit at that share of the lasso's lambda_max."""
    rng = np.random.default_rng(0)
    X = data.design(rng, n, p, 1.0, data.Inputs())
    y = data.response(rng, X, "logistic" if loss.classifies else "squared")
    if classes:
        y = (X[:, :10] @ rng.standard_normal((10, classes)) + rng.gumbel(size=(n, classes))).argmax(1)
    model = cr.Model(loss, penalty, lam=share * cr.lasso(loss=loss).lambda_max(X, y))
    return lambda: model.fit(X, y)


def in_groups(count: int) -> Callable[[], Any]:
    """A group lasso with groups of five."""
    return fitting(cr.SquaredLoss(), cr.GroupL2(np.arange(5 * count) // 5), 500, 5 * count, 0.7)


CASES: dict[str, tuple[int, Callable[[int], Callable[[], Any]]]] = {
    "rows; squared, custom penalty, 50 columns": (100_000, lambda n: fitting(cr.SquaredLoss(), CUSTOM, n, 50)),
    "rows; logistic, custom penalty, 50 columns": (100_000, lambda n: fitting(cr.LogisticLoss(), CUSTOM, n, 50)),
    "rows; quantile, L1, 10 columns": (300_000, lambda n: fitting(cr.QuantileLoss(0.9), cr.L1(), n, 10)),
    "columns; lasso, 500 rows": (10_000, lambda p: fitting(cr.SquaredLoss(), cr.L1(), 500, p)),
    "columns; squared, custom penalty, 300 rows": (3_000, lambda p: fitting(cr.SquaredLoss(), CUSTOM, 300, p)),
    "groups; group lasso, 500 rows": (2_000, in_groups),
    "classes; multinomial lasso, 5,000 × 50": (
        5,
        lambda k: fitting(cr.MultinomialLoss(), cr.L1(), 5000, 50, classes=k),
    ),
}


def cost(call: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and peak megabytes beyond the data."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    started = time.perf_counter()
    call()
    return time.perf_counter() - started, peak / 1e6


def main() -> None:
    """Print a Markdown table."""
    threadpool_limits(1)
    for warm_up in (in_groups(10), fitting(cr.SquaredLoss(), cr.L1(), 50, 5)):
        warm_up()
    print("| What grows; model | From | Time | Memory | Time at 10× | Memory at 10× |\n|---|---|---|---|---|---|")
    for name, (size, make) in CASES.items():
        (seconds, memory), (later, more) = cost(make(size)), cost(make(10 * size))
        print(
            f"| {name} | {size:,} | {seconds:.2g} s | {memory:.1f} MB | {later / seconds:.1f}× | {more / memory:.1f}× |"
        )


if __name__ == "__main__":
    main()
