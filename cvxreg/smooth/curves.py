"""A user's function f(X, b), with its results checked and its Jacobian."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import scipy.sparse as sp

from cvxreg.errors import InputError, SolverError
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS

MOST_CHANGE = 1e-2
"""The share of the spread of y by which a finite difference may move the predictions."""


@dataclass(frozen=True, repr=False)
class Curve:
    """The functions, and the names of the columns that they were first given. It pickles even if they are lambdas."""

    f: Callable[[Any, Array], Any]
    jacobian: Callable[[Any, Array], Any] | None
    names: tuple[Hashable, ...] | None

    def __post_init__(self) -> None:
        if not callable(self.f) or not (self.jacobian is None or callable(self.jacobian)):
            raise InputError("f, and any jacobian, must be functions such as lambda X, b: b[0] * np.exp(b[1] * X).")

    def table(self, X: Any) -> Any:
        """X as the functions take it: a frame has the fitted columns in the fitted order, and a list is an array."""
        if not hasattr(X, "columns"):
            return X if sp.issparse(X) else np.asarray(X)
        if missing := [name for name in self.names or () if name not in X.columns]:
            raise InputError(f"X lacks the columns {brief(missing)}, on which the model was fitted.")
        return X if self.names is None else X[list(self.names)]

    def values(self, X: Any, b: Array) -> Array:
        """f(X, b), which need not be finite."""
        return _checked(self.f, "f", X, b, ())

    def finite(self, X: Any, b: Array, cure: str = "") -> Array:
        """f(X, b), or an error that names the first row at which it is not finite."""
        values = self.values(X, b)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            raise InputError(f"f(X, b) is {values[row]} at row {row} for b = {brief(b)}. Check that row of X{cure}.")
        return values

    def slopes(self, X: Any, b: Array, typical: Array, spread: float) -> Array:
        """The (n, len(b)) Jacobian. `typical` holds the sizes of the parameters, for those that pass near 0."""
        if self.jacobian is not None:
            result = _checked(self.jacobian, "jacobian", X, b, b.shape)
        else:
            middle, steps = self.values(X, b), np.diag(EPS ** (1 / 3) * np.maximum(np.abs(b), typical))
            result = np.column_stack([self._difference(X, b, middle, step, spread) for step in steps])
        if not np.isfinite(result).all():
            raise SolverError(f"The derivatives of f are not finite at b = {brief(b)}. Add Bounds, or move the start.")
        return result

    def _difference(self, X: Any, b: Array, middle: Array, step: Array, spread: float) -> Array:
        """A central difference, one-sided at the edge of f's domain, over a step short enough for f to be straight."""
        place = int(step.argmax())
        for _ in range(10):
            ends = [(at, self.values(X, at)) for at in (b - step, b + step)]
            (low, left), (high, right) = (end if np.isfinite(end[1]).all() else (b, middle) for end in ends)
            change = np.abs([left - middle, right - middle]).max()
            short = high is not low and change <= MOST_CHANGE * max(spread, 1e-2 * np.abs(middle).max())
            if short or step[place] < 1e4 * EPS * abs(b[place]):
                break
            step = step / 30
        with np.errstate(all="ignore"):
            return (right - left) / (high - low)[place]

    def __repr__(self) -> str:
        return brief(self.f)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (cloudpickle.dumps(vars(self)),)


def sizes(start: Array) -> Array:
    """What a start says about the size of each parameter."""
    return np.where(start != 0, np.abs(start), 1.0)


def _restore(fields: bytes) -> Curve:
    return Curve(**cloudpickle.loads(fields))


def _checked(function: Callable[[Any, Array], Any], name: str, X: Any, b: Array, tail: tuple[int, ...]) -> Array:
    with np.errstate(all="ignore"):
        result = np.array(function(X, b.copy()), dtype=float)
    shape = (X.shape[0], *tail)
    if result.shape not in (shape, (*shape, 1)) and (result.shape, tail) != (shape[:1], (1,)):
        raise InputError(f"{name}(X, b) returned shape {result.shape}, but must return {shape}: one row per row of X.")
    return result.reshape(shape)
