"""Keep SciPy's BLAS threads asleep.

NumPy and SciPy each ship a BLAS with its own threads, which spin for a while after use. Alternating between the two
made small solves six times slower. So products and Cholesky factors stay with NumPy, and what only SciPy offers
runs on one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_LOCK = threading.RLock()
"""The limit is global, so overlapping ones could restore each other's."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Run BLAS and LAPACK calls on the calling thread."""
    with _LOCK, _controller().limit(limits=1, user_api="blas"):
        yield
