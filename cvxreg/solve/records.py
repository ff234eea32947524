"""What passes between the stages of a solve. Everything is a batch, with one row per point of a path."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cvxreg.forms.form import BUDGETS, MOVING
from cvxreg.support.arrays import Array


class Batch:
    """A dataclass whose fields all have one row per point, or are None."""

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(None if value is None else value[index] for value in vars(self).values()))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def one(self, index: int) -> Self:
        """A batch of that point alone."""
        return self if len(self) == 1 else self[index : index + 1]

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """The batches one after another."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if any(v is None for v in column) else np.concatenate(column) for column in columns))


@dataclass(frozen=True)
class Points(Batch):
    """Where to solve: lambda, and each budget's t."""

    lams: Array
    budgets: Array

    def strengths(self, multipliers: Array) -> Array:
        """The factor on each role in the Lagrangian."""
        strengths = np.ones((len(self.lams), BUDGETS + multipliers.shape[1]))
        strengths[:, MOVING], strengths[:, BUDGETS:] = self.lams, multipliers
        return strengths


@dataclass(frozen=True)
class Evaluation(Batch):
    """The loss and its derivatives."""

    values: Array
    gradients: Array
    intercept_gradients: Array
    slopes: Array
    """The size of the rows' derivatives, which bounds gradient / scale."""
    derivatives: Any = None
    """Those derivatives, (K, n) for each point, if the rows are in memory. They give the gradient in other columns."""

    @classmethod
    def of_values(cls, values: Array) -> "Evaluation":
        """For a method that has tested stationarity itself."""
        none = np.zeros((len(values), 0))
        return cls(values, none, none, np.ones(len(values)))


@dataclass(frozen=True)
class Candidate(Batch):
    """What an engine offers: a point and its duals."""

    variables: Array
    """Those of the form; or with a `kkt`, the coefficients."""
    multipliers: Array
    duals: Any = None
    """Those of `Form.others`, side by side. A separable form needs none."""
    intercepts: Any = None
    """On the centred columns."""
    kkt: Any = None
    """For a method that does not go by the form: the KKT residual, recomputed on its own statement of the problem."""
    subgradients: Any = None
    """With a `kkt` for only a model of the loss: what balanced the model's gradient."""
    constraint_duals: Any = None
    """With a `kkt`: for each point, the tuple that `Fit.duals` shows."""
    snapped: Any = None
    """With a `kkt`: whether the kinks that the method knows of were made exact."""
    values: Any = None
    """Each role's value, if the pass that gave the `kkt` found them too."""
    units: Any = None
    """With a `kkt` from a cone program: the size of objective that it is relative to."""


@dataclass(frozen=True)
class Solution(Batch):
    """Candidates after `certify`, which alone makes these. Only those that `passed` become fits."""

    coefs: Array
    """Flattened row by row, in the units that the penalties see."""
    variables: Any
    """Those of the candidate."""
    intercepts: Array
    multipliers: Array
    losses: Array
    values: Array
    """Each role's value."""
    residuals: Array
    gaps: Array
    polished: Array
    passed: Array
    slopes: Array
    constraint_duals: Any = None
    derivatives: Any = None
    """As in `Evaluation`, but after the Newton step, which removes the rounding of the coefficients from them."""
    named: Any = None
    """For each point, the values of the parts' named variables, where `variables` showed them."""


def objects(items: list[Any]) -> Array:
    """A one-dimensional array of arbitrary objects."""
    return np.fromiter(items, object, len(items))
