"""The table that a formula reads, as a pandas frame with plain column types."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from cvxreg.data import inputs
from cvxreg.data.streaming import chunked
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief

EXACT_INTEGERS = 2**53
"""Floats hold whole numbers up to this size. Larger ones are identifiers, and must stay distinct."""


def as_pandas(data: Any, argument: str) -> pd.DataFrame:
    """A pandas or polars frame, an Arrow table, a dict of columns or a record array, as a pandas frame."""
    if isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
        one_row = isinstance(data, Mapping) and not any(map(is_list_like, data.values()))
        try:
            data = pd.DataFrame([data] if one_row else data)
        except ValueError as error:
            raise InputError(f"The columns of {argument} do not form a table: {error}.") from None
    elif chunked.streams(data):
        raise InputError(f"{argument} is read in chunks, but a formula needs its rows in memory. Use .compute().")
    elif not isinstance(data, pd.DataFrame):
        data = pd.DataFrame({each.name: _from_narwhals(each) for each in inputs.eager(data, argument).iter_columns()})
    data = data.set_axis([str(name) for name in data.columns], axis=1)
    inputs.require_distinct(tuple(data.columns), argument)
    if not len(data):
        raise InputError(f"{argument} has no rows.")
    return data


def _from_narwhals(column: Any) -> Any:
    # Going through NumPy needs no pyarrow. An Enum's order decides the reference level.
    values = column.to_numpy()
    return pd.Categorical(values, column.dtype.categories) if isinstance(column.dtype, nw.Enum) else values


def count_rows(value: Any) -> int | None:
    """The length of a list, array or frame, and None for anything else."""
    shape = (len(value),) if isinstance(value, list | tuple | range) else getattr(value, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape else None


def with_columns(frame: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """The frame with more columns, which are paired with its rows by position."""
    inputs.require_aligned(data=frame, **{f"the variable {name}": values for name, values in columns.items()})
    for name, values in columns.items():
        if np.ndim(values) != 1:
            raise InputError(f"The formula uses {name}, which has several columns. Put them in data and name each.")
    return frame.assign(**{name: pd.Series(values).array for name, values in columns.items()})


def complete(frame: pd.DataFrame, names: tuple[str, ...], argument: str) -> pd.DataFrame:
    """The named columns, which must be there and have no missing value."""
    if absent := [name for name in names if name not in frame.columns]:
        raise InputError(f"{argument} lacks the columns {brief(absent)}, which the formula uses.")
    for name in names:
        if len(missing := np.flatnonzero(frame[name].isna())):
            raise InputError(
                f"{argument} holds a missing value (NaN) in column {name!r}, first at row {missing[0]}. "
                "Drop those rows or fill them in."
            )
    return pd.DataFrame({name: _plain(frame[name]) for name in names}, index=frame.index)


def _plain(column: pd.Series) -> Any:
    """Text as objects, categories without unused levels, and numbers as floats, whose powers do not wrap around."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.remove_unused_categories()
    if pd.api.types.infer_dtype(column) in ("decimal", "floating", "mixed-integer-float"):
        return column.to_numpy(float)
    column = column.infer_objects()
    if column.dtype.kind == "b":
        return column.to_numpy(bool)
    if column.dtype.kind in "iu":
        exact = column.min() >= -EXACT_INTEGERS and column.max() <= EXACT_INTEGERS
        return column.to_numpy(float if exact else None)
    return column.array if column.dtype.kind in "mM" else column.to_numpy(object)
