"""Standard errors, confidence intervals and tests, whichever way the covariance was estimated."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cvxreg.errors import InputError
from cvxreg.support.arguments import number
from cvxreg.support.arrays import Array, ReadOnlyArrays

MOST_CONTRASTS = 2000


class WaldTest(NamedTuple):
    """A Wald statistic divided by its `df`, and its p-value on the F distribution."""

    statistic: float
    df: int
    df_residual: float
    p_value: float

    def __str__(self) -> str:
        return f"F = {self.statistic:.4g} on {self.df} and {self.df_residual:.10g} df, p = {self.p_value:.3g}"


def tail_of(level: float, argument: str = "level") -> float:
    """The probability on each side of a central interval."""
    if not 0 < number(level, argument) < 1:
        raise InputError(f"{argument} is {level}, but must lie strictly between 0 and 1, such as 0.95.")
    return (1 - level) / 2


@dataclass(frozen=True, eq=False, repr=False)
class Inference(ReadOnlyArrays):
    """The sampling uncertainty of a fit. Arrays have the shape of `estimate`."""

    estimate: Array
    """The intercept, if there is one, and then the coefficients: shape (q,) or (q, K)."""
    intercept: bool
    n: float
    """The number of observations: the rows, or under `frequency_weights` the sum of the weights."""
    testable: bool
    """Whether p-values mean anything. They do not after a penalty or constraint."""
    notes: tuple[str, ...]

    @property
    def method(self) -> str:
        """How the uncertainty was estimated."""
        raise NotImplementedError

    def factor(self, output: int) -> Array:
        """A matrix F with a row per coefficient of one output. Two outputs covary as `coupling` times F_k F_l'."""
        raise NotImplementedError

    def coupling(self) -> Array:
        """A (K, K) matrix: see `factor`."""
        return np.ones((self._width, self._width))

    @property
    def _width(self) -> int:
        return self.estimate[0].size

    def covariance(self) -> Array:
        """The covariance of `estimate.T.ravel()`: all of the first output's coefficients, then the next one's."""
        stacked = np.concatenate([self.factor(output) for output in range(self._width)])
        return stacked @ stacked.T * np.kron(self.coupling(), np.ones((len(self.estimate),) * 2))

    @property
    def standard_errors(self) -> Array:
        """The standard deviation of each estimate."""
        norms = np.transpose([np.linalg.norm(self.factor(output), axis=1) for output in range(self._width)])
        return (norms * np.sqrt(self.coupling().diagonal())).reshape(self.estimate.shape)

    def confidence_intervals(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and the upper limits."""
        half = -special.stdtrit(self.n - len(self.estimate), tail_of(level)) * self.standard_errors
        return self.estimate - half, self.estimate + half

    @property
    def p_values(self) -> Array | None:
        """Two-sided t tests that each coefficient is 0, or None for a penalized or constrained fit."""
        if not self.testable:
            return None
        errors = self.standard_errors
        ratio = np.abs(self.estimate) / np.where(errors > 0, errors, np.nan)
        return 2 * special.stdtr(self.n - len(self.estimate), -ratio)

    def equal_slopes(self) -> WaldTest:
        """The joint Wald test that every level has the same slopes (Koenker and Bassett, 1982)."""
        width, size = self._width, len(self.estimate)
        df = (width - 1) * (size - self.intercept)
        if not self.testable or not self.intercept or not 0 < df <= MOST_CONTRASTS:
            raise InputError(
                "The test of equal slopes needs an unpenalized, unconstrained fit with an intercept, several levels, "
                f"and at most {MOST_CONTRASTS} differences between slopes."
            )
        blocks = self.covariance().reshape(width, size, width, size)[:, 1:, :, 1:]
        covariance = np.diff(np.diff(blocks, axis=0), axis=2).reshape(df, df)
        unit = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        values, vectors = np.linalg.eigh(covariance / unit / unit[:, None])
        if values[0] <= 1e-13 * values[-1]:
            raise InputError("The test of equal slopes needs more rows or resamples: its covariance is singular.")
        statistic = float(((np.diff(self.estimate[1:].T, axis=0).ravel() / unit @ vectors) ** 2 / values).sum() / df)
        df_residual = self.n * width - df
        return WaldTest(statistic, df, df_residual, float(special.fdtrc(df, df_residual, statistic)))

    def grid(self, names: list[str], outputs: list[Any], level: float) -> tuple[list[str], list[list[Any]]]:
        """A table's header and rows, with one row per coefficient and output."""
        tail = 100 * tail_of(level)
        header = ["", "coef", "std err", f"{tail:g}%", f"{100 - tail:g}%"]
        columns = [self.estimate, self.standard_errors, *self.confidence_intervals(level)]
        if (p_values := self.p_values) is not None:
            header, columns = [*header, "p-value"], [*columns, p_values]
        if self.estimate.ndim == 2:
            names = [f"{name} [{output}]" for output in outputs for name in names]
        values = np.column_stack([column.T.ravel() for column in columns]).tolist()
        return header, [[name, *row] for name, row in zip(names, values, strict=True)]

    def __repr__(self) -> str:
        return f"<{self.method}: standard_errors, confidence_intervals(), p_values, covariance(), equal_slopes()>"


@dataclass(frozen=True, eq=False, repr=False)
class Sandwich(Inference):
    """The covariance (min(s, t) - s t) H_s^-1 X'X H_t^-1 between levels s and t."""

    levels: Array
    factors: Array
    """For each level, H^-1 times a square root of X'X."""

    @property
    def method(self) -> str:
        return "kernel sandwich"

    def factor(self, output: int) -> Array:
        return self.factors[output]

    def coupling(self) -> Array:
        return np.minimum.outer(self.levels, self.levels) - np.outer(self.levels, self.levels)
