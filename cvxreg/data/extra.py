"""The columns of `data=`, which follow the rows of X into every fold and resample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, read_only


@dataclass(frozen=True, eq=False)
class Extra:
    """Some rows of a frame or of a dict of columns. A column is looked at only when a part asks for it."""

    table: Any
    count: int
    """How many rows the table should have."""
    rows: Array | None = None

    @classmethod
    def of(cls, data: Any, count: int) -> "Extra | None":
        """All rows of the argument `data`."""
        return data if data is None or isinstance(data, Extra) else cls(data, count)

    def take(self, index: Any) -> "Extra":
        """Some of the rows."""
        return replace(self, rows=(np.arange(self.count) if self.rows is None else self.rows)[index])

    def __getitem__(self, name: str) -> Array:
        values = np.array(inputs.column_or_values(name, self.table, f"data[{name!r}]"))
        if values.shape[:1] != (self.count,):
            raise InputError(f"data[{name!r}] has shape {values.shape}, but X has {self.count} rows. Give one per row.")
        return read_only(values if self.rows is None else values[self.rows])
