"""Convert what users hold into arrays, and refuse bad input with a message that names the cause."""

import sys
from collections.abc import Mapping
from numbers import Number, Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.data.columns import Columns
from cvxreg.data.design import Dense, Design, Sparse
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

_NOT_NUMBERS = (str, bytes, np.datetime64, np.timedelta64)
"""What NumPy would turn into floats all the same."""


def as_design(X: Any, like: Columns | None = None, argument: str = "X") -> tuple[Design, Columns]:
    """X as a design matrix. With `like`, the columns of a fitted model, a frame is matched to them by name."""
    names = None
    if sp.issparse(X):
        _refuse_complex(X, argument)
        matrix = sp.csc_array(X.reshape(-1, 1) if X.ndim == 1 else X, dtype=float)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        design: Design = Sparse(matrix)
    elif hasattr(type(X), "columns"):
        design, names = _frame(X, like, argument)
    else:
        values = _real(_array(X, argument), argument)
        if values.ndim not in (1, 2):
            raise InputError(f"{argument} has shape {values.shape}, but must be a matrix with one row per observation.")
        values = values[:, None] if values.ndim == 1 else values
        design = Dense(values if values.flags.forc else np.ascontiguousarray(values))
    if design.n == 0 or design.p == 0:
        raise InputError(f"{argument} has no {'columns' if design.n else 'rows'}: its shape is {design.n, design.p}.")
    if like is not None and design.p != like.count:
        hint = " Pass a single row as a matrix of shape (1, p)." if design.p == 1 and design.n == like.count else ""
        raise InputError(f"{argument} has {design.p} columns, but the model was fitted on {like.count}.{hint}")
    return design, Columns(design.p, names)


def _frame(X: Any, like: Columns | None, argument: str) -> tuple[Design, tuple[Any, ...]]:
    if not hasattr(X, "iloc"):
        X = eager(X, argument)
    names = tuple(X.columns)
    require_distinct(names, argument)
    if like is not None and like.names is not None and names != like.names:
        if missing := sorted(set(like.names) - set(names), key=like.names.index):
            raise InputError(f"{argument} lacks the columns {brief(missing)}, on which the model was fitted.")
        names = like.names
        X = X[list(names)]
    if names and hasattr(X, "iloc") and all(kind.kind in "biuf" for kind in set(X.dtypes)):
        if all(getattr(kind, "fill_value", None) == 0 for kind in set(X.dtypes)):
            return as_design(X.sparse.to_coo())[0], names
        return as_design(X.to_numpy(dtype=float, na_value=np.nan))[0], names
    frame = eager(X, argument)
    columns = [_numeric(column, argument) for column in frame.iter_columns()]
    return Dense(np.array(columns).T if columns else np.zeros((len(frame), 0))), names


def eager(table: Any, argument: str) -> Any:
    """Any library's in-memory data frame, behind Narwhals' one interface."""
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError(f"{argument} is a lazy frame. Bring it into memory first, with .collect().")
    if not isinstance(frame, nw.DataFrame):
        raise InputError(f"{argument} has type {type(table).__name__}. Give a data frame, with named columns.")
    return frame


def _numeric(column: Any, argument: str) -> Array:
    import narwhals as nw

    kind, place = column.dtype, f"Column {column.name!r} of {argument}"
    if not (kind.is_numeric() or kind in (nw.Boolean, nw.Object, nw.Unknown)):
        raise InputError(
            f"{place} holds {kind} values, not numbers. Convert or drop it, "
            "or fit with a formula, which encodes text and categories."
        )
    return _real(column.to_numpy(), place)


def require_distinct(names: tuple[Any, ...], argument: str) -> None:
    """Raise if two columns share a name."""
    if len(set(names)) < len(names):
        twice = next(name for place, name in enumerate(names) if name in names[:place])
        raise InputError(f"{argument} has two columns named {twice!r}. Rename or drop one.")


def column_or_values(values: Any, data: Any, argument: str) -> Any:
    """The column of `data` that a string names. Anything else is returned as it is."""
    if not isinstance(values, str):
        return values
    names = list(data if isinstance(data, Mapping) else getattr(data, "columns", ()))
    if values not in names:
        raise InputError(f"{argument} names {values!r}, which is not among the data's columns, {brief(names)}.")
    return data[values]


def offset_at(data: Any, offset: Any) -> Any:
    """The offset's values for these rows, if it is a column's name or a formula's function."""
    return offset(data) if callable(offset) else column_or_values(offset, data, "offset")


def _array(values: Any, argument: str) -> Array:
    if np.ma.is_masked(values):
        raise InputError(f"{argument} has masked entries. Drop those rows or fill them in.")
    try:
        result = np.asarray(values)
    except ValueError:
        raise InputError(f"{argument} is ragged: all its rows must have the same length.") from None
    if result.dtype.kind in "biuf":
        return result
    if isinstance(values, str):
        raise InputError(f"{argument} is the text {brief(values)}. Give its values, or fit a formula with data=.")
    if result.dtype.names or (result.dtype.kind == "O" and not result.ndim):
        kind = "record array" if result.dtype.names else type(values).__name__
        raise InputError(f"{argument} is a {kind}. Give an array, a list or a data frame.")
    if result.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy turns a number or a NaN beside a string into text, which would hide it.
        objects = np.array(values, dtype=object)
        return result if all(isinstance(value, str) for value in objects.flat) else objects
    return result


def _refuse_complex(values: Any, argument: str) -> None:
    if values.dtype.kind == "c":
        raise InputError(f"{argument} holds complex numbers. Only real ones can be fitted.")


def _real(values: Array, argument: str) -> Array:
    """The values as floats, with missing ones as NaN."""
    _refuse_complex(values, argument)
    if values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    if values.dtype.kind == "O" and not any(issubclass(kind, _NOT_NUMBERS) for kind in set(map(type, values.flat))):
        try:
            return np.where(is_missing(values), np.nan, values).astype(float)
        except (TypeError, ValueError):
            pass
    others = ((place, value) for place, value in np.ndenumerate(values) if not _reads_as_number(value))
    place, example = next(others, ((0,) * values.ndim, values.flat[0] if values.size else ""))
    where = f"row {place[0]}, column {place[1]}" if len(place) == 2 else f"row {place[0] if place else 0}"
    raise InputError(
        f"{argument} holds text, dates or other non-numbers: {brief(str(example))} at {where}. Convert them."
    )


def _reads_as_number(value: Any) -> bool:
    """Numerals kept as text pass, so that a message shows the entry that made a reader keep them so."""
    try:
        float(0 if value is None else value)
    except (TypeError, ValueError):
        return False
    return True


def holds_numbers(values: Array) -> bool:
    """Whether every entry is a number, whatever the array's type."""
    kind = values.dtype.kind
    return kind in "biuf" or (kind == "O" and all(isinstance(value, Number) for value in values.flat))


def is_missing(values: Array) -> Array:
    """Which entries are NaN, infinite, None or a pandas missing value."""
    if values.dtype.kind == "O":
        import pandas as pd

        return pd.isna(values)
    return ~np.isfinite(values) if values.dtype.kind in "fmM" else np.zeros(values.shape, bool)


def per_row(values: Any, argument: str, n: int | None, *, labels: bool = False, finite: bool = True) -> Array:
    """One finite number, row of numbers or class label per observation. A single column counts as a vector."""
    if values is None:
        raise InputError(f"{argument} is missing. Give one value per row.")
    result = _array(values.toarray() if sp.issparse(values) else values, argument)
    result = result if labels else _real(result, argument)
    if result.ndim == 2 and result.shape[1] == 1:
        result = result[:, 0]
    if result.ndim not in (1, 2) or (n is not None and len(result) != n):
        rows = "" if n is None else f", but X has {n} rows"
        raise InputError(f"{argument} has shape {result.shape}{rows}. Give one value per row.")
    if result.size == 0:
        raise InputError(f"{argument} has no rows.")
    if finite and (bad := is_missing(result)).any():
        place = tuple(np.argwhere(bad)[0])
        raise InputError(f"{argument} holds {_name(result[place])} at row {place[0]}. Drop that row or fill it in.")
    return result


def levels(values: Any) -> list[Any] | None:
    """The levels of a categorical vector or one-column frame, in their order. None if it states no order."""
    arrow = (
        getattr(values, "array", values).__arrow_array__()
        if hasattr(getattr(values, "dtype", None), "pyarrow_dtype")
        else values
    )
    if hasattr(getattr(arrow, "type", None), "ordered"):
        values = arrow.to_pandas()
    kinds = (
        list(getattr(values, "dtypes", ())) if hasattr(type(values), "columns") else [getattr(values, "dtype", None)]
    )
    # pandas' categoricals and polars' enums list their levels. Those of a polars Categorical have no order.
    categories: Any = getattr(kinds[0], "categories", None) if len(kinds) == 1 else None
    return categories.to_list() if hasattr(categories, "to_list") else None


def _name(value: Any) -> str:
    return "an infinite value" if isinstance(value, float) and np.isinf(value) else "a missing value (NaN)"


def _spread(values: Any, n: int) -> Any:
    return np.full(n, values) if isinstance(values, Real) else values


def as_weights(values: Any, n: int) -> Array:
    """Nonnegative sample weights."""
    weight = per_row(_spread(values, n), "sample_weight", n)
    if weight.ndim != 1:
        raise InputError(f"sample_weight has shape {weight.shape}. Give one weight per row.")
    if (weight < 0).any():
        row = int((weight < 0).argmax())
        raise InputError(f"sample_weight is negative at row {row} ({weight[row]:g}). Weights must be at least 0.")
    if (largest := weight.max()) and not 1e-100 < largest < 1e100:
        raise InputError(f"The largest sample_weight is {largest:g}, which is too extreme. Divide all weights by it.")
    return weight


def as_offset(values: Any, n: int) -> Array:
    """An offset for each row."""
    return per_row(_spread(values, n), "offset", n)


def require_finite(X: Design, columns: Columns, argument: str = "X") -> None:
    """Raise if X holds NaN or infinity, naming the first."""
    if (bad := X.first_bad()) is not None:
        row, column, value = bad
        place = f"in {columns.label(column)}, first at row {row}"
        raise InputError(f"{argument} holds {_name(value)} {place}. Drop those rows or fill them in.")


def require_aligned(**arguments: Any) -> None:
    """Raise if two pandas arguments have different indexes."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    indexed = [(name, v.index) for name, v in arguments.items() if isinstance(v, pandas.Series | pandas.DataFrame)]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            first = indexed[0][0]
            raise InputError(
                f"The index of {name} differs from that of {first}, so their rows may not match. "
                f"Use {name}.loc[{first}.index] to align them, or {name}.to_numpy() to pair them by position."
            )
