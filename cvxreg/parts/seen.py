"""What a part that has a parameter named `data` sees: the rows being fitted."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import scipy.sparse as sp

from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, Matrix, by_row, read_only


def takes_data(function: Callable[..., Any], given: Mapping[str, Any] | None = None) -> bool:
    """Whether it has a parameter `data` that has no value yet."""
    try:
        parameter = inspect.signature(function).parameters.get("data")
    except ValueError:  # a function written in C
        return False
    unset = parameter is not None and (parameter.default is parameter.empty or parameter.default is None)
    return unset and "data" not in (given or ())


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of positive weight that are being fitted."""

    block: Block
    predicted: Any = None
    """The predictions, or what makes them."""
    units: Array | None = None
    """What `standardize` divides each column by."""
    columns: Any = None
    """Those that the part acts on, if not all."""
    used: set[str] = field(default_factory=set)

    @property
    def X(self) -> Matrix:
        """The columns that b multiplies, in its units: an array, or a sparse matrix if X is one."""
        X = self.block.X.matrix
        if self.units is not None:
            X = X @ sp.diags_array(1 / self.units) if sp.issparse(X) else X / self.units
        X = X if self.columns is None else X[:, self.columns]
        return X if sp.issparse(X) else read_only(X.view())

    @property
    def y(self) -> Array:
        """The response as the loss encodes it, such as 0 and 1 for two classes."""
        return read_only(self.block.y.view())

    @property
    def weights(self) -> Array:
        """The sample weights, which are 1 if none were given."""
        self.used.add("weights")
        return read_only(self.block.weight_or_ones.view())

    @property
    def prediction(self) -> cp.Expression:
        """b0 + X b + offset, over all columns."""
        self.used.add("prediction")
        return self.predicted if isinstance(self.predicted, cp.Expression) else self.predicted()

    @property
    def residual(self) -> cp.Expression:
        """y less the prediction."""
        prediction = self.prediction
        return (by_row(self.y, prediction) if self.y.ndim == 1 else self.y) - prediction

    def __getitem__(self, name: str) -> Array:
        if self.block.extra is None:
            raise InputError(f"A part reads data[{name!r}], but the call has no data=. Give a frame or a dict there.")
        return self.block.extra[name]

    def on(self, columns: Any) -> "Data":
        """For a part on some of the columns."""
        return replace(self, columns=columns if self.columns is None else self.columns[columns])


def data_for(part: Any, prediction: cp.Expression | None = None) -> dict[str, Data]:
    """The keyword argument for a part's function, if it takes one. A loss gives its own `prediction`."""
    if not part.sees_data:
        return {}
    if part.seen is None:
        raise InputError(
            f"{part!r} reads `data`, so it has a value only within a fit. Fits, paths, cross-validation, the bootstrap "
            "and the equivalence check take such a part."
        )
    return {"data": part.seen if prediction is None else replace(part.seen, predicted=prediction)}
