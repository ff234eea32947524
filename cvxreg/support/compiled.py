"""How the Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk for later processes."""
    options = {"nogil": True, "error_model": "numpy", "forceinline": True, "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found nowhere to write: a read-only install with a read-only home
        return numba.njit(**options)(function)
