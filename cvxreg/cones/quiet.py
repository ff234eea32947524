"""Keep CVXPY and its solvers silent, without taking output or warnings from other threads."""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_ADVICE = re.compile(r".*(contains too many subexpressions|is being approximated|backend for canonicalization)")


@contextmanager
def without_advice() -> Iterator[None]:
    """Ignore CVXPY's advice on compiling, and no other warning.

    `warnings.catch_warnings` would also undo whatever filters another thread sets in the meantime.
    """
    entry = ("ignore", _ADVICE, UserWarning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)


class _Sieve:
    """Stands in for `sys.stdout`, and passes on everything but what one thread writes."""

    stream: Any = None
    muted: int | None = None

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.muted else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


_SIEVE = _Sieve()
"""It is never freed, because `print` in another thread may hold it without a reference."""
_LOCK = threading.Lock()


@contextmanager
def without_printing() -> Iterator[None]:
    """Drop what this thread writes to `sys.stdout`. SCS writes its warnings there even with `verbose=False`."""
    with _LOCK:
        if sys.stdout is not _SIEVE and sys.stdout is not None:
            _SIEVE.stream, sys.stdout = sys.stdout, _SIEVE
        _SIEVE.muted = threading.get_ident()
        try:
            yield
        finally:
            _SIEVE.muted = None
            if sys.stdout is _SIEVE:
                sys.stdout = _SIEVE.stream
