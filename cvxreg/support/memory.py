"""Refuse work that cannot fit in memory before it starts."""

import sys

from cvxreg.errors import InputError

ALWAYS_FITS = 2e8


class TooLarge(InputError):
    """A route needs more memory than there is."""


def require_memory(needed: float, what: str) -> None:
    """Raise `TooLarge` if that many bytes are not available to this process."""
    if needed < ALWAYS_FITS:
        return
    import psutil

    available = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            available = min(available, limit - process.memory_info().vms)
    if needed > available:
        raise TooLarge(
            f"{what} needs an estimated {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB is available. "
            "Use fewer rows or columns, or give the loss its derivatives and the penalty its prox."
        )
