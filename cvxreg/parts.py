"""What losses, penalties and constraints share: copying, printing and checking their arguments."""

import copy
import inspect
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from cvxreg.arrays import Array, Matrix, read_only
from cvxreg.errors import CvxregError, InputError

_LATEX_ESCAPES = str.maketrans(
    {c: "\\" + c for c in "#$%&_{} "}
    | {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "<": r"{<}", ">": r"{>}", "'": r"\text{'}"},
)


class Part:
    """A mathematical object that holds only its own arguments: no data and no CVXPY variables."""

    _shortcuts: ClassVar[tuple[str, ...]] = ()
    """Optional attributes that restate `expr` in a faster form."""

    def __init_subclass__(cls) -> None:
        # A subclass that changes the formula must not inherit shortcuts that describe its parent's formula.
        if "expr" in vars(cls):
            for name in set(cls._shortcuts) - set(vars(cls)):
                setattr(cls, name, vars(cls._family())[name])

    @classmethod
    def _family(cls) -> type:
        return next(base for base in cls.__mro__ if "_shortcuts" in vars(base))

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _with(self, **values: Any) -> Self:
        changed = copy.copy(self)
        changed._set(**values)
        return changed

    def __repr__(self) -> str:
        shown = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name, parameter.default)
            if value is not parameter.default and brief(value) != brief(parameter.default):
                shown.append(brief(value) if parameter.default is parameter.empty else f"{name}={brief(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


def brief(value: Any) -> str:
    """A one-line form of an argument, with long arrays reduced to their shape."""
    if inspect.isfunction(value):
        return value.__name__
    if isinstance(value, float):
        return f"{value:g}"
    if sp.issparse(value) or (isinstance(value, np.ndarray) and value.size > 8):
        return f"<{' x '.join(map(str, value.shape))} array>"
    text = repr(value.tolist() if isinstance(value, np.ndarray) else value)
    return text if len(text) <= 60 or isinstance(value, Part) else f"{text[:56]} ..."


def latex_text(text: str) -> str:
    """LaTeX that shows `text` upright and literally."""
    return rf"\mathrm{{{text.translate(_LATEX_ESCAPES)}}}"


def latex_number(value: float) -> str:
    """A number for a formula, in which 1e-05 would read as a subtraction."""
    digits, _, power = f"{value:g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits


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


def call_user(part: Part, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that should build CVXPY expressions, and explain its failure."""
    try:
        return function(*arguments)
    except CvxregError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"{part!r} failed on a CVXPY variable ({type(error).__name__}: {reason}). Write it with CVXPY's functions, "
            "such as cp.abs and cp.sum, in place of NumPy's."
        ) from error
