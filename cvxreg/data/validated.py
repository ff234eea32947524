"""Observations that have passed the door."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from cvxreg.data.columns import Columns
from cvxreg.data.design import Identity
from cvxreg.data.moments import Moments
from cvxreg.data.rows import Block, Rows
from cvxreg.support.arrays import Array

SAMPLE = 500


def thinned(y: Array) -> Array:
    """A copy of at most `SAMPLE` evenly spaced rows of y."""
    return y[:: len(y) // SAMPLE + 1].copy()


class Response(Protocol):
    """What the door needs from a loss."""

    @property
    def classifies(self) -> bool: ...

    @property
    def binary(self) -> bool: ...

    @property
    def is_squares(self) -> bool: ...

    @property
    def of_residual(self) -> bool: ...

    @property
    def compares_rows(self) -> bool: ...

    @property
    def columns(self) -> tuple[str, ...]: ...

    def gather(self, X: Any, y: Any, data: Any) -> tuple[Any, Any]: ...

    def as_numbers(self, y: Any) -> Any: ...

    def find_classes(self, labels: Array, levels: list[Any] | None = None) -> Array | None: ...

    def encode(self, y: Array, classes: Array | None) -> Array: ...

    def outputs(self, y: Array) -> tuple[int, ...]: ...


class Unbuilt(ABC):
    """Rows that have yet to be turned into the columns of X. A fit to some of them can predict at any others."""

    @property
    @abstractmethod
    def frame(self) -> Any:
        """The raw rows, as a data frame."""

    @property
    @abstractmethod
    def learns(self) -> bool:
        """Whether the columns depend on which rows they are built from."""

    @abstractmethod
    def take(self, rows: Any) -> "Unbuilt":
        """Some of the rows."""

    @abstractmethod
    def build(self) -> tuple[Any, Columns, bool]:
        """The matrix, its columns, and whether they were coded to go with an intercept."""


@dataclass(frozen=True)
class Dataset:
    """Validated observations. `Model.fit` and `Model.path` take one in place of X, so that it is validated once.

    Only the finiteness of X is left to the first pass over it, which finds a bad value at no extra cost.
    """

    rows: Rows
    columns: Columns
    outputs: tuple[int, ...]
    """The shape of one row's prediction: () or (K,)."""
    sample: Array
    """Some of the encoded y."""
    has_offset: bool
    classes: Array | None = None
    moments: Moments | None = None
    """The moments of the rows with any offset subtracted from y, if they are already known."""
    intercept: bool = True
    """False if the columns come from a formula that was coded to go without an intercept."""
    proportions: bool = False
    """Whether y holds shares of successes, where the loss could also have taken classes."""
    wants_errors: bool = True
    """False where a fit is only a step in some other computation, as a resample's is."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the coefficients."""
        return (self.columns.count, *self.outputs)

    @property
    def block(self) -> Block | None:
        """The rows, if they are in memory."""
        return self.rows if isinstance(self.rows, Block) else None

    @property
    def is_signal(self) -> bool:
        """Whether there is no X, and one coefficient per row."""
        return self.block is not None and isinstance(self.block.X, Identity)
