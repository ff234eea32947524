"""What passes between the stages of a solve. Everything is a batch, with one row per point of a path."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from cvxreg.support.arrays import Array


class Batch:
    """A dataclass whose fields all have one row per point, or are None."""

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(None if value is None else value[index] for value in vars(self).values()))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """The batches one after another."""
        if len(parts) == 1:
            return parts[0]
        columns = [[getattr(part, each.name) for part in parts] for each in fields(cls)]  # type: ignore[arg-type]
        return cls(*(None if any(v is None for v in column) else np.concatenate(column) for column in columns))


@dataclass
class Points(Batch):
    """Where to solve: lambda, and each budget's t."""

    lams: Array
    budgets: Array

    def one(self, index: int) -> "Points":
        """A batch of that point alone."""
        return self[index : index + 1]


@dataclass
class Found(Batch):
    """Solutions, in the units that the penalties see, with what their solver can tell about them.

    The fields from `values` on are arrays that later stages fill in.
    """

    coefs: Array
    """Flattened row by row."""
    multipliers: Array
    errors: Array
    """The relative error in the conditions that only the inner solver can check, such as feasibility."""
    polished: Array
    subgradients: Array | None = None
    """An element of the subdifferential of the penalties and constraints."""
    variables: Array | None = None
    """The inner solver's own variables, if they are not the coefficients."""
    values: Any = None
    """The values of the fixed penalty, the moving penalty and each budget's penalty."""
    duals: Any = None
    """For each point, the tuple of the other constraints' duals."""
    intercepts: Any = None
    """On the centred columns."""
    slopes: Array | None = None
    """For a loss with kinks, the derivative that each row takes at the optimum."""
    losses: Any = None
    residuals: Any = None
    gaps: Any = None


def objects(items: list[Any]) -> Array:
    """A one-dimensional array of arbitrary objects."""
    return np.fromiter(items, object, len(items))
