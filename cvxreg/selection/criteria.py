"""AIC, BIC and the extended BIC along a path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.special import gammaln

from cvxreg.data.counts import are_counts
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.losses import CoxLoss
from cvxreg.results import Fit, Path
from cvxreg.results.table import Displayed, Table
from cvxreg.selection.dispersion import estimate_dispersion
from cvxreg.selection.freedom import count_freedom, fitted_data, intercept_count
from cvxreg.support.arguments import brief, number
from cvxreg.support.arrays import Array

NAMES = ("aic", "bic", "ebic")


@dataclass(frozen=True, eq=False, repr=False)
class Criteria(Displayed):
    """Information criteria, one value per point. Lower is better, and a point that cannot be judged has NaN."""

    fits: Any
    """The `Path`, or a list of the one `Fit`."""
    lams: Array
    df: Array
    """The degrees of freedom without the intercept, which the criteria count as well."""
    log_likelihood: Array
    aic: Array
    bic: Array
    ebic: Array
    noise_variance: float | None
    notes: tuple[str, ...]

    def index(self, criterion: str = "bic") -> int:
        """The position at which "aic", "bic" or "ebic" is least."""
        if criterion not in NAMES:
            raise InputError(f'criterion is {brief(criterion)}, but must be "aic", "bic" or "ebic".')
        return int(np.nanargmin(getattr(self, criterion)))

    def best(self, criterion: str = "bic") -> Fit:
        """The fit at which that criterion is least."""
        return self.fits[self.index(criterion)]

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row per point."""
        import pandas as pd

        return pd.DataFrame({"lam": self.lams} | {n: getattr(self, n) for n in ("df", "log_likelihood", *NAMES)})

    def summary(self) -> Table:
        """The point that each criterion chooses."""
        rows = [
            [name.upper(), *(float(column[self.index(name)]) for column in (self.lams, self.df, getattr(self, name)))]
            for name in NAMES
        ]
        facts = [("points", len(self.lams)), *[("noise variance", self.noise_variance)] * bool(self.noise_variance)]
        return Table("Information criteria", facts, ["", "lambda", "df", "value"], rows, self.notes)


def information_criteria(
    result: Fit | Path,
    X: Any,
    y: Any = None,
    *,
    noise_variance: float | None = None,
    gamma: float = 1.0,
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    data: Any = None,
) -> Criteria:
    """AIC, BIC and Chen and Chen's extended BIC of a `Path` or `Fit`, given the data that it was fitted to.

    With k degrees of freedom, they add 2k, k log n, and k log n + 2 `gamma` log C(p, df) to -2 log-likelihood.
    A row is one observation, unless `frequency_weights` makes the weights counts. `noise_variance` is that of
    squared loss, or the dispersion of gamma or Tweedie loss. It is estimated from residuals unless it is given.
    """
    dataset = fitted_data(result, X, y, sample_weight, offset, data)
    fits: Any = result if isinstance(result, Path) else [result]
    loss, size, counted = result.model.loss, fits[0].coef.size, are_counts(frequency_weights)
    weight = result.context.total_weight
    n = weight if counted else result.context.n_rows
    number(gamma, "gamma", least=0)
    if not (loss.is_squares or loss.log_normalizer or loss.quantile_levels or loss.compares_rows):
        raise InputError(f"{loss!r} is not a log-likelihood, so it has no AIC. Choose lambda with cross_validate.")
    dispersed = loss.is_squares or loss.variance is not None
    if noise_variance is not None and (not dispersed or number(noise_variance, "noise_variance") <= 0):
        raise InputError(
            f"noise_variance is {noise_variance}, but must be positive, and is for squared, gamma or Tweedie loss only."
        )
    if n < 3:
        raise InputError(f"There are {n:g} observations, but information criteria need at least 3.")
    df, width = count_freedom(result, dataset), size // dataset.columns.count
    # The weights of proportions are trials, which belong to a row's likelihood. Any others are scaled to sum to n.
    unit = 1.0 if dataset.proportions else weight / n
    losses = result.loss_values if isinstance(result, Path) else np.array([result.loss_value])
    total = losses / (loss.factor * loss.row_weight(weight) * unit)
    notes = [f"The weights are counts, so n is {n:.10g}."] * (n != result.context.n_rows)
    judged = ~np.isnan(df)
    if dispersed and noise_variance is None:
        noise_variance, source = estimate_dispersion(fits[0], dataset, n)
        notes.append(f"The noise variance comes from {source}.")
    if loss.is_squares and noise_variance:
        deviance = 2 * total / noise_variance + n * width * np.log(2 * np.pi * noise_variance)
    elif loss.compares_rows:
        # As in R's survival package, the sample size is the number of events (Volinsky and Raftery, 2000).
        block = dataset.rows.collect("").weighted_only()
        events = block.weight_or_ones[cast(CoxLoss, loss).spells(block.y).event]
        deviance, n = 2 * (total - events.sum() / unit * np.log(unit)), events.sum() if counted else len(events)
    elif loss.log_normalizer:
        each = partial(loss.log_normalizer, dispersion=noise_variance) if dispersed else loss.log_normalizer
        normalizer = _orderings if dataset.proportions and not counted else partial(_normalizer, each)
        deviance = 2 * (total / (noise_variance or 1) + dataset.rows.total(normalizer)[0] / unit)
    else:
        # The asymmetric Laplace likelihood at its best scale, which grows without limit as the fit interpolates.
        levels, judged = np.atleast_1d(loss.quantile_levels()), judged & (df <= n * width / 2) & (total > 0)
        scale = np.where(judged, total, np.nan) / (n * width)
        deviance = 2 * n * (width * (np.log(scale) + 1) - np.log(levels * (1 - levels)).sum())
    why = "their zeros are not exact, or a quantile fit interpolates more than half the rows"
    if not judged.any():
        raise InputError(f"No point can be judged: {why}. Use larger lambdas, or cross_validate.")
    notes += [f"{(~judged).sum()} points are left out: {why}."] * (not judged.all())
    k = df + intercept_count(fits[0])
    bic = deviance + np.log(n) * k
    ebic = bic + 2 * gamma * (gammaln(size + 1) - gammaln(df + 1) - gammaln(size - df + 1))
    lams = result.lams if isinstance(result, Path) else np.array([result.lam])
    return Criteria(fits, lams, df, -deviance / 2, deviance + 2 * k, bic, ebic, noise_variance, tuple(notes))


def _normalizer(each: Callable[[Array], Array], block: Block) -> tuple[float]:
    return (block.weigh(each(block.y)).sum(),)


def _orderings(block: Block) -> tuple[float]:
    """Minus the logarithm of the binomial coefficients, which a row's successes have and single trials lack."""
    trials, y = block.weight_or_ones, block.y
    return ((gammaln(trials * y + 1) + gammaln(trials * (1 - y) + 1) - gammaln(trials + 1)).sum(),)
