"""Check arguments, and show them in messages."""

import inspect
import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, Matrix, read_only


def brief(value: Any) -> str:
    """A one-line form of an argument, with long arrays reduced to their shape."""
    if inspect.isfunction(value):
        return value.__name__
    if isinstance(value, float):
        return f"{value:g}"
    if sp.issparse(value) or (isinstance(value, np.ndarray) and value.size > 8):
        return f"<{' x '.join(map(str, value.shape))} array>"
    text = repr(value.tolist() if isinstance(value, np.ndarray) else value)
    return text if len(text) <= 60 or hasattr(value, "latex") else f"{text[:56]} ..."


def number(value: Any, name: str, *, least: float = -math.inf) -> float:
    """Check that an argument is one finite number, at least `least`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be one finite number, not {brief(value)}.")
    if float(value) < least:
        raise InputError(f"{name} is {value}, but must be at least {least:g}.")
    return float(value)


def whole_number(value: Any, name: str, least: int) -> int:
    """Check that an argument is a whole number, at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {brief(value)}, but must be a whole number of at least {least}.")
    return int(value)


def share(value: Any, name: str) -> float:
    """Check that an argument lies between 0 and 1, ends included."""
    if not 0 <= number(value, name) <= 1:
        raise InputError(f"{name} is {value}, but must lie between 0 and 1.")
    return float(value)


def numbers(value: Any, name: str, *, least: float = -math.inf, infinite: bool = False) -> Array:
    """A private, read-only float copy of an array argument."""
    try:
        values = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, not {brief(value)}.") from None
    bad = (np.isnan(values) if infinite else ~np.isfinite(values)) | (values < least)
    if bad.any():
        floor = f" and at least {least:g}" if least > -math.inf else ""
        place = int(np.flatnonzero(bad)[0])
        raise InputError(f"{name} holds {values.flat[place]} at position {place}; each must be a real number{floor}.")
    return read_only(values)


def matrix(value: Any, name: str) -> Matrix:
    """A private sparse copy of a matrix argument. A vector counts as one row."""
    values = value if sp.issparse(value) else np.atleast_2d(numbers(value, name))
    if values.ndim != 2:
        raise InputError(f"{name} must be a matrix, but has shape {values.shape}.")
    result = sp.csr_array(values, dtype=float, copy=True)
    numbers(result.data, name)
    return result
