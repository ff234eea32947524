"""What losses, penalties and constraints share."""

import copy
import inspect
import re
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from cvxreg.errors import CvxregError, InputError
from cvxreg.support.arguments import brief

MOST_COMPARED = 20_000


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

    @property
    def is_built_in(self) -> bool:
        """Whether cvxreg wrote its expression, so that the tests have compared it with what is read from it."""
        return type(self).__module__.startswith("cvxreg.") and not hasattr(self, "fn")

    seen: ClassVar[Any] = None
    """The rows that `seeing` has shown it."""

    @property
    def inner(self) -> tuple["Part", ...]:
        """The parts that it is made of."""
        return ()

    @property
    def sees_data(self) -> bool:
        """Whether a function in it has a parameter `data`."""
        return any(each.sees_data for each in self.inner)

    def seeing(self, rows: Any) -> Self:
        """A bound part, with the rows being fitted."""
        return self._with(seen=rows)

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


def leaves(part: Part) -> list[Part]:
    """The parts in it that are made of no others."""
    return [leaf for each in part.inner for leaf in leaves(each)] or [part]


def fingerprint(value: Any) -> Any:
    """Equal for built-in parts, or tuples of them, with the same small arguments. Raises `TypeError` for any others."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple):
        return tuple(map(fingerprint, value))
    if isinstance(value, np.ndarray) and value.size <= MOST_COMPARED and not value.dtype.hasobject:
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, Part) and value.is_built_in:
        return type(value), fingerprint(tuple(vars(value).values()))
    if isinstance(value, dict) and len(value) <= MOST_COMPARED // 100:
        return fingerprint(tuple(value.items()))
    raise TypeError


def call_user(part: Part, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that should build CVXPY expressions, and explain its failure."""
    try:
        return function(*arguments)
    except CvxregError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        shape = arguments[0].shape
        raise InputError(
            f"{part!r} failed on a CVXPY variable of shape {shape} ({type(error).__name__}: {reason}). {_cure(error)}"
        ) from error


def _cure(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Use sparse matrices in it, or fewer columns."
    if isinstance(error, IndexError) or re.search("dimension|broadcast|shape", str(error)):
        return "Make its arrays and indices fit that shape."
    if re.search("(?i)numpy|ufunc|array element|truth value|real number|strict ineq", str(error)):
        return "Write it with CVXPY's functions, such as cp.abs and cp.maximum, in place of NumPy's or Python's."
    return "The traceback above shows the line."
