"""A penalty given as a function."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cvxpy as cp

from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Penalty
from cvxreg.parts.seen import data_for, takes_data
from cvxreg.support.arguments import brief
from cvxreg.support.latex import latex_text

_NOT_GIVEN: Any = object()


class CustomPenalty(Penalty):
    """The penalty `fn(b, **params)`, a convex scalar CVXPY expression of the coefficients.

    `fn` may make its own variables, over which the penalty is minimised, and return `(expression, constraints)`.
    A parameter `data` that is not among `params` gets the rows being fitted.
    The class also works as a decorator, bare or as `@CustomPenalty(**params)`.
    """

    def __new__(cls, fn: Callable[..., Any] = _NOT_GIVEN, **params: Any) -> Any:
        return partial(cls, **params) if fn is _NOT_GIVEN else super().__new__(cls)

    def __init__(self, fn: Callable[..., Any] = _NOT_GIVEN, **params: Any) -> None:
        if not callable(fn) or isinstance(fn, cp.Expression):
            raise InputError(f"CustomPenalty takes a function of b, such as lambda b: cp.norm1(b), not {brief(fn)}.")
        self.fn, self.params = fn, params

    @cached_property
    def sees_data(self) -> bool:  # type: ignore[override]
        return takes_data(self.fn, self.params)

    def __getnewargs__(self) -> tuple[Any]:
        return (self.fn,)

    def expr(self, b: cp.Expression) -> Any:
        return self.fn(b, **self.params, **data_for(self))

    def latex(self, b: str) -> str:
        return rf"{latex_text(brief(self.fn))}({b})"

    def __repr__(self) -> str:
        return f"CustomPenalty({', '.join([brief(self.fn), *(f'{k}={brief(v)}' for k, v in self.params.items())])})"
