"""Show a model's penalties and constraints the rows, so that they become functions of the coefficients alone."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.inputs import require_finite
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.seen import Data
from cvxreg.parts.specification import Specification
from cvxreg.support.arrays import Array, by_row


def rows_in_memory(data: Dataset) -> Block:
    """The rows that parts see."""
    block = data.rows.collect("A part that reads `data`").weighted_only()
    require_finite(block.X, data.columns)
    return block


@dataclass(frozen=True, eq=False, repr=False)
class _Seeing:
    part: Any
    rows: Data
    design: Block | None
    """What the variable multiplies. Any rows beyond the part's columns are intercepts. None if it lacks those."""
    scale: Array | None = None
    """What the part's own coefficients are multiplied by before it sees them."""

    sees_data = is_built_in = False

    def bind(self, columns: Columns) -> Self:
        return self

    def declare(self, z: cp.Expression) -> Any:
        def predicted() -> cp.Expression:
            if self.design is None:
                raise InputError(
                    f"{self.part!r} depends on the intercept through its predictions. Only fits, paths, resampling and "
                    "the equivalence check take such a part: centre X and y, and use intercept=False."
                )
            eta = self.design.X.matrix @ z
            return eta if self.design.offset is None else eta + self.design.with_offset(np.zeros(eta.shape))

        b = z if z.shape[0] == self.rows.block.X.p else z[:-1]
        b = b if self.scale is None else cp.multiply(by_row(self.scale, b), b)
        return self.part.seeing(replace(self.rows, predicted=predicted)).declare(b)

    def __repr__(self) -> str:
        return repr(self.part)


class SeeingPenalty(_Seeing, Penalty):
    """A bound penalty with its rows."""


class SeeingConstraint(_Seeing, Constraint):
    """A bound constraint with its rows."""


def shown(model: Specification, data: Dataset, parts: list[Any], deviation: Array | None) -> list[Any]:
    """Bound parts of a model, of which those that read `data` now have it. `deviation` standardizes."""
    if not any(part is not None and part.sees_data for part in parts):
        return parts
    block, units = rows_in_memory(data), None if deviation is None else np.where(deviation > 0, deviation, 1.0)
    scaled = Data(block, units=units)
    design = block if units is None else replace(block, X=type(block.X)(scaled.X))
    if model.intercept:
        design = None  # type: ignore[assignment]

    def seeing(part: Any) -> Any:
        if isinstance(part, Penalty):
            return SeeingPenalty(part, scaled, design)
        return SeeingConstraint(part, Data(block), design and block)

    return [seeing(part) if part is not None and part.sees_data else part for part in parts]
