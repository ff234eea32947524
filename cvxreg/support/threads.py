"""Keep SciPy's BLAS threads asleep.

NumPy and SciPy each ship a BLAS with its own threads, which spin for a while after use. Alternating between the two
made small solves six times slower. So products and Cholesky factors stay with NumPy, and what only SciPy offers
runs on one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

WORTH_THREADS = 1_500_000
"""Products with fewer entries of X gain nothing from threads, and on a busy machine take many times as long."""

_LOCK = threading.Lock()
_limits: list[Any] = []
"""One entry for each caller within `one_thread`. The limit is global, so the first sets it and the last lifts it."""


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _limit() -> list[tuple[Any, int]]:
    """Put each BLAS on one thread. Returns those that had more, and how many."""
    before = [(each, count) for each in _libraries() if (count := each.num_threads) != 1]
    for each, _ in before:
        each.set_num_threads(1)
    return before


@contextmanager
def one_thread() -> Iterator[None]:
    """Run BLAS and LAPACK calls on the calling thread."""
    with _LOCK:
        _limits.append(_limits[0] if _limits else _limit())
    try:
        yield
    finally:
        with _LOCK:
            before = _limits.pop()
            for each, count in () if _limits else before:
                each.set_num_threads(count)


def spare_threads() -> int:
    """As many as BLAS may use, which joblib and Dask limit in their processes. Within another's threads it is 1."""
    if threading.current_thread() is not threading.main_thread():
        return 1
    return max((each.num_threads for each in _libraries()), default=1)


def threads_for(entries: float) -> AbstractContextManager[None]:
    """For many products with a matrix of this size."""
    return one_thread() if entries < WORTH_THREADS else nullcontext()
