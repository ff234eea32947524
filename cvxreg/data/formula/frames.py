"""The table that a formula reads, as columns of a few plain types."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from cvxreg.data import inputs
from cvxreg.data.streaming import chunked
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief

EXACT_INTEGERS = 2**53
"""Floats hold whole numbers up to this size. Larger ones are identifiers, and must stay distinct."""


@dataclass(frozen=True)
class Table:
    """Columns with no missing value. Each is an array, or a pandas array of categories or times."""

    values: dict[str, Any]
    n: int

    def take(self, rows: Any, names: Iterable[str]) -> "Table":
        """The rows at these positions of some of the columns."""
        return Table({name: self.values[name][rows] for name in names}, len(rows))


class Kind(NamedTuple):
    """What a column held when it was fitted, which decides how new values are read."""

    dtype: Any
    text: bool

    @classmethod
    def of(cls, values: Any) -> "Kind":
        """The kind of a plain column."""
        return cls(values.dtype, infer_dtype(getattr(values, "categories", values)) == "string")

    def read(self, values: Any, name: str) -> Any:
        """A new plain column, in the fitted type where its values allow that."""
        if Kind.of(values).text != self.text:
            raise InputError(
                f"Column {name!r} of X holds {brief(values[:1].tolist()[0])} at row 0, but it held "
                f"{'text' if self.text else 'no text'} when the model was fitted. Convert it."
            )
        if isinstance(self.dtype, pd.CategoricalDtype):
            codes = self.dtype.categories.get_indexer(np.asarray(values))
            return pd.Categorical.from_codes(codes, dtype=self.dtype) if codes.min() >= 0 else values
        if isinstance(values, pd.Categorical):
            values = plain(pd.Series(np.asarray(values)))
        if {self.dtype.kind, values.dtype.kind} == {"b", "f"} and np.isin(values, (0, 1)).all():
            return values.astype(self.dtype)
        return values


def as_pandas(data: Any, argument: str) -> pd.DataFrame:
    """A pandas or polars frame, an Arrow table, a dict of columns or a record array, as a pandas frame."""
    if isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
        one_row = isinstance(data, Mapping) and not any(map(is_list_like, data.values()))
        try:
            data = pd.DataFrame([data] if one_row else _series_of(data) if isinstance(data, Mapping) else data)
        except ValueError as error:
            raise InputError(f"The columns of {argument} do not form a table: {error}.") from None
    elif chunked.streams(data):
        raise InputError(f"{argument} is read in chunks, but a formula needs its rows in memory. Use .compute().")
    elif not isinstance(data, pd.DataFrame):
        data = pd.DataFrame({each.name: _from_narwhals(each) for each in inputs.eager(data, argument).iter_columns()})
    names = data.columns.tolist()
    if not all(isinstance(name, str) for name in names):
        data = data.set_axis(names := [str(name) for name in names], axis=1)
    inputs.require_distinct(tuple(names), argument)
    if not len(data):
        raise InputError(f"{argument} has no rows.")
    return data


def _series_of(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: as_column(values) for name, values in columns.items()}


def as_column(values: Any) -> Any:
    """A polars or Arrow series as pandas takes it, with its categories. Anything else as it is."""
    if isinstance(values, np.ndarray | list | pd.Series):
        return values
    column = nw.from_native(values, series_only=True, pass_through=True)
    return _from_narwhals(column) if isinstance(column, nw.Series) else values


def _from_narwhals(column: Any) -> Any:
    # Going through NumPy needs no pyarrow. The order of the levels, where there is one, decides the reference level.
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_numpy(), column.dtype.categories)
    if column.dtype == nw.Categorical and column.implementation.is_pyarrow():
        return column.to_native().to_pandas().array
    return column.to_numpy()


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
    return frame.assign(**{name: pd.Series(values).array for name, values in _series_of(columns).items()})


def table_of(frame: pd.DataFrame, names: Iterable[str], argument: str) -> Table:
    """The named columns, which must be there and have no missing value."""
    if absent := [name for name in names if name not in frame.columns]:
        raise InputError(f"{argument} lacks the columns {brief(absent)}, which the formula uses.")
    values = {}
    for name in names:
        column = frame[name]
        if (missing := pd.isna(column.array)).any():
            raise InputError(
                f"{argument} holds a missing value (NaN) in column {name!r}, first at row {np.argmax(missing)}. "
                "Drop those rows or fill them in."
            )
        values[name] = plain(column)
    return Table(values, len(frame))


def plain(column: pd.Series) -> Any:
    """Text as objects, categories without unused levels, and numbers as floats, whose powers do not wrap around."""
    if column.dtype.type is pd.CategoricalDtype.type:
        if isinstance(column.dtype, pd.ArrowDtype):
            column = column.array.__arrow_array__().to_pandas()
        return column.array.remove_unused_categories()
    if column.dtype.kind in "mM":
        return column.array
    held = infer_dtype(column)
    if held in ("decimal", "floating", "mixed-integer-float"):
        return column.to_numpy(float)
    if held == "integer":
        values = np.array(column.tolist()) if column.dtype.kind == "O" else column.to_numpy()
        return values.astype(float) if values.min() >= -EXACT_INTEGERS and values.max() <= EXACT_INTEGERS else values
    if held.startswith(("datetime", "timedelta")):
        return column.infer_objects().array
    return column.to_numpy(bool if held == "boolean" else object)
