"""Array types and the few array helpers that every layer uses."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Matrix: TypeAlias = Any
"""A NumPy array or a SciPy sparse array."""


def by_row(values: Array, like: Any) -> Array:
    """Reshape one value per row so that it broadcasts against `like`, a vector or a matrix."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def flat_index(rows: Array, width: int) -> Array:
    """Positions of the given rows' entries in a row-major flattened matrix that has `width` columns."""
    return rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()


def on_each_output(D: Matrix, shape: Shape) -> Matrix:
    """The map that applies D to the rows of a coefficient matrix, on its flattened entries."""
    return D if len(shape) == 1 else sp.kron(D, sp.eye_array(shape[1]), format="csr")


def max_by(index: Array, values: Array, size: int) -> Array:
    """The largest of the nonnegative `values` for each index, and 0 where an index does not occur."""
    result = np.zeros(size)
    np.maximum.at(result, index, values)
    return result


def sum_by(index: Array, values: Array, size: int) -> Array:
    """The sum of `values` for each index."""
    return np.bincount(index, values, size).astype(float, copy=False)


def ranges(starts: Array, sizes: Array) -> Array:
    """The runs of consecutive integers with these starts and sizes, one after another."""
    ends = np.cumsum(sizes)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + sizes, sizes)


def quotient(top: Any, bottom: Array, by_zero: float = 0.0) -> Array:
    """top / bottom for a bottom >= 0. Where that is 0 it is `by_zero`, and 0 if the top is 0 too."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1.0), np.where(top != 0, by_zero, 0.0))


def soft_threshold(values: Array, threshold: Array | float) -> Array:
    """Move each value toward 0 by `threshold`, stopping at 0."""
    size = np.abs(values)
    size -= threshold
    return np.copysign(np.maximum(size, 0.0, out=size), values, out=size)


def lagrange(knots: Sequence[float], at: Any) -> list[Any]:
    """The share of each knot's value in the polynomial through them, at one place or at an array of them."""
    return [prod((at - b) / (a - b) for b in knots if b != a) for a in knots]


def extrapolate(knots: Sequence[float], values: Sequence[Array], at: float) -> Array | None:
    """The polynomial through two or three values, or None if there are fewer or `at` is not just beyond them."""
    if len(knots) < 2 or len(set(knots)) < len(knots) or not 0 < (at - knots[-1]) / (knots[-1] - knots[-2]) < 2.5:
        return None
    shares = lagrange(knots, at)
    return sum((share * value for share, value in zip(shares[1:], values[1:], strict=True)), shares[0] * values[0])


def cholesky(matrix: Array) -> Array | None:
    """The upper factor in LAPACK's layout, or None if the matrix is not positive definite. See `threads`."""
    try:
        return np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None


def read_only(values: Array) -> Array:
    """The same array, protected against writes."""
    values.flags.writeable = False
    return values


class ReadOnlyArrays:
    """A dataclass whose array fields cannot be written to, also after unpickling."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                read_only(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()
