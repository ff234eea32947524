"""Standard errors, confidence intervals and tests, whichever way the covariance was estimated."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cvxreg.errors import InputError
from cvxreg.results.labels import Labels
from cvxreg.results.paper import Estimates, single_table
from cvxreg.results.table import MAX_ROWS, Displayed, Table
from cvxreg.support.arguments import number
from cvxreg.support.arrays import Array, ReadOnlyArrays

MOST_CONTRASTS = 2000
FEW_CLUSTERS = 30
NOT_IDENTIFIED = "n.i.: not identified. Other values of these coefficients fit as well, so they have no errors."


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


def sample_notes(n: float, n_rows: int, clusters: int | None) -> list[str]:
    """What qualifies errors that rest on n observations."""
    notes = [f"The weights are counts, so the standard errors are those of {n:.10g} rows."] * (n != n_rows)
    few = clusters is not None and clusters < FEW_CLUSTERS
    return notes + [f"With fewer than {FEW_CLUSTERS} clusters, the standard errors tend to be too small."] * few


def small_sample_factor(n: float, rank: Any, clusters: int | None) -> Any:
    """What a sandwich is multiplied by: G / (G - 1) (n - 1) / (n - rank), which for single rows is HC1's."""
    units = clusters or n
    return units / (units - 1) * (n - 1) / (n - rank)


def sandwich_method(clusters: int | None) -> str:
    """The name of a sandwich with that factor."""
    return f"clustered, {clusters} clusters" if clusters else "robust (HC1)"


class Unavailable(Exception):
    """Why a fit has no standard errors."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(ReadOnlyArrays, Displayed):
    """Sampling uncertainty. Arrays have the shape of `estimate`, and hold NaN where that is not identified."""

    estimate: Array
    """A fit's intercept, if it has one, and then its coefficients: shape (q,) or (q, K)."""
    labels: Labels
    identified: Array
    """False for an estimate that others could replace with no change in the fit, as with collinear columns."""
    method: str
    """How the uncertainty was estimated."""
    n: float
    """The number of observations: the rows, or under `frequency_weights` the sum of the weights."""
    clusters: int | None
    """How many clusters there are, if the rows were not taken to be independent."""
    df: float
    """Of the t distribution: n less the rank of the columns, or the number of clusters less 1."""
    testable: bool
    """Whether p-values mean anything. They do not after a penalty or constraint."""
    notes: tuple[str, ...]
    controls: dict[Any, list[Any]] | None = None
    """From `debias`, the controls that were selected for each column of interest: by name, or else by position."""

    def _factor(self, output: int) -> Array:
        """A matrix F with a row per coefficient of one output. Two outputs covary as `_coupling` times F_k F_l'."""
        raise NotImplementedError

    def _coupling(self) -> Array:
        return np.ones((self._width, self._width))

    @property
    def _width(self) -> int:
        return self.estimate[0].size

    @property
    def intercept(self) -> bool:
        """Whether the first estimate is an intercept."""
        return self.labels.intercept

    def _marked(self, values: Array) -> Array:
        return np.where(self.identified, values, np.nan)

    def covariance(self) -> Array:
        """The covariance of `estimate.T.ravel()`: all of the first output's coefficients, then the next one's."""
        stacked = np.concatenate([self._factor(output) for output in range(self._width)])
        known = self._marked(np.ones(1)).T.ravel()
        return (
            stacked @ stacked.T * np.kron(self._coupling(), np.ones((len(self.estimate),) * 2)) * np.outer(known, known)
        )

    @property
    def standard_errors(self) -> Array:
        """The standard deviation of each estimate."""
        norms = np.transpose([np.linalg.norm(self._factor(output), axis=1) for output in range(self._width)])
        return self._marked((norms * np.sqrt(self._coupling().diagonal())).reshape(self.estimate.shape))

    def confidence_intervals(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and the upper limits."""
        half = -special.stdtrit(self.df, tail_of(level)) * self.standard_errors
        return self.estimate - half, self.estimate + half

    @property
    def p_values(self) -> Array | None:
        """Two-sided t tests that each coefficient is 0, or None for a penalized or constrained fit."""
        if not self.testable:
            return None
        errors = self.standard_errors
        return 2 * special.stdtr(self.df, -np.abs(self.estimate) / np.where(errors > 0, errors, np.nan))

    def equal_slopes(self) -> WaldTest:
        """The joint Wald test that every level has the same identified slopes (Koenker and Bassett, 1982)."""
        width, size = self._width, len(self.estimate)
        slopes = 1 + np.flatnonzero(self.identified.reshape(size, width)[1:].all(1))
        df = (width - 1) * len(slopes)
        if not self.testable or not self.intercept or not 0 < df <= MOST_CONTRASTS:
            raise InputError(
                "The test of equal slopes needs an unpenalized, unconstrained fit with an intercept, several levels, "
                f"and at most {MOST_CONTRASTS} differences between slopes."
            )
        blocks = self.covariance().reshape(width, size, width, size)[:, slopes][..., slopes]
        covariance = np.diff(np.diff(blocks, axis=0), axis=2).reshape(df, df)
        unit = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        values, vectors = np.linalg.eigh(covariance / unit / unit[:, None])
        if values[0] <= 1e-13 * values[-1]:
            raise InputError(
                "The test of equal slopes needs more rows, clusters or resamples: its covariance is singular."
            )
        statistic = float(
            ((np.diff(self.estimate[slopes].T, axis=0).ravel() / unit @ vectors) ** 2 / values).sum() / df
        )
        df_residual = self.df if self.clusters else self.n * width - df
        return WaldTest(statistic, df, df_residual, float(special.fdtrc(df, df_residual, statistic)))

    def _columns(self, level: float) -> dict[str, Array]:
        lower, upper = self.confidence_intervals(level)
        columns = {"coef": self.estimate, "std_error": self.standard_errors, "lower": lower, "upper": upper}
        return columns if (p_values := self.p_values) is None else columns | {"p_value": p_values}

    def to_frame(self, *, level: float = 0.95) -> Any:
        """A pandas DataFrame of coef, std_error, the lower and upper confidence limits, and p_value if `testable`."""
        return self.labels.frame(self._columns(level))

    def _estimates(self, *, level: float = 0.95) -> Estimates:
        labels = self.labels._replace(facts=[*self.labels.facts, ("standard errors", self.method)])
        return Estimates(labels, self._columns(level), self.notes + (NOT_IDENTIFIED,) * (not self.identified.all()))

    def to_latex(self, *, digits: int = 3, level: float = 0.95) -> str:
        """The estimates as a LaTeX table for a paper, with `digits` decimals and no packages."""
        return single_table(self._estimates(level=level), digits, level).to_latex()

    def to_html(self, *, digits: int = 3, level: float = 0.95) -> str:
        """The table of `to_latex` as HTML."""
        return single_table(self._estimates(level=level), digits, level).to_html()

    def summary(self, *, level: float = 0.95) -> Table:
        """The estimates with their errors, confidence intervals at `level` and p-values."""
        tail, (labels, columns, notes) = 100 * tail_of(level), self._estimates(level=level)
        header = ["", "coef", "std err", f"{tail:g}%", f"{100 - tail:g}%", "p-value"][: len(columns) + 1]
        values = np.column_stack([column.T.ravel() for column in columns.values()]).tolist()
        rows = [
            [name, *(row if known else [row[0], *["n.i."] * (len(row) - 1)])]
            for name, row, known in zip(self.labels.flat(), values, self.identified.T.ravel(), strict=True)
        ]
        return Table("Estimates", labels.facts, header, rows, notes, max_rows=None)

    def _shown(self) -> Table:
        return replace(self.summary(), max_rows=MAX_ROWS)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sandwich(Inference):
    """The covariance H^-1 M H^-1, of a Hessian H and the scores' outer products M."""

    factors: Array
    """For each output, its rows of H^-1 times a square root of M."""
    between: Array
    """What multiplies the covariance of two outputs: min(s, t) - s t for quantile levels that share one M."""
    least_squares: Array | None = None
    """For several quantiles, the estimates of least squares, to compare them with."""

    def _factor(self, output: int) -> Array:
        return self.factors[output]

    def _coupling(self) -> Array:
        return self.between
