"""The bootstrap over rows, for any model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.dataset import Dataset, prepare
from cvxreg.errors import InputError, UnboundedError
from cvxreg.model import Model
from cvxreg.results import Fit
from cvxreg.results.inference import Inference, tail_of
from cvxreg.results.prediction import linear_predictor
from cvxreg.results.table import Displayed, Table
from cvxreg.selection.sample import Sample, generator, in_parallel
from cvxreg.smooth.additive import Additive
from cvxreg.smooth.terms import loss_scale, loss_term
from cvxreg.support.arguments import whole_number
from cvxreg.support.arrays import Array

MOST_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Displayed, Inference):
    """A fit and its refits on resampled rows. Intervals are percentiles; p-values use the standard errors."""

    fit: Fit
    replicates: Array
    """One `estimate` per resample."""
    scheme: str

    @property
    def method(self) -> str:
        return f"{self.scheme} bootstrap, {len(self.replicates)} resamples"

    def factor(self, output: int) -> Array:
        draws = self.replicates.reshape(*self.replicates.shape[:2], -1)[..., output]
        return (draws - draws.mean(0)).T / np.sqrt(len(draws) - 1)

    def confidence_intervals(self, level: float = 0.95) -> tuple[Array, Array]:
        return _percentiles(self.replicates, level)

    def band(self, X: Any, offset: Any = None, *, level: float = 0.95) -> tuple[Array, Array]:
        """Pointwise lower and upper confidence limits for `fit.predict(X)`."""
        context, draws = self.fit.context, self.replicates
        coefs, intercepts = draws[:, self.intercept :], draws[:, 0] * self.intercept
        eta = linear_predictor(context.columns, coefs, intercepts, X, offset, context.has_offset)
        return _percentiles(self.fit.model.loss.mean(eta), level)

    def summary(self, *, level: float = 0.95) -> Table:
        """The fit's summary with these standard errors and intervals."""
        return self.fit.summary(self, level=level)


def _percentiles(draws: Array, level: float) -> tuple[Array, Array]:
    lower, upper = np.quantile(draws, [tail_of(level), 1 - tail_of(level)], axis=0)
    return lower, upper


def bootstrap(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    n_resamples: int = 200,
    method: str = "pairs",
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    seed: Any = 0,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Refit a `Model`, an `Additive` or a `Fit` on resamples of its rows, with lambda and any bases held fixed.

    "pairs" draws rows with replacement. "exponential" gives every row a random positive weight instead, so that rare
    dummies and classes are never lost. Sample weights count as repeats. The work runs through joblib, on the backend
    of any enclosing `joblib.parallel_config`, and the result depends on `seed` alone.
    """
    whole_number(n_resamples, "n_resamples", 2)
    if method not in ("pairs", "exponential"):
        raise InputError(f'method is {method!r}, but must be "pairs" or "exponential".')
    fit, dataset = _fitted(model, X, y, sample_weight, offset, data)
    block, n = dataset.rows.collect("the bootstrap").weighted_only(), fit.context.total_weight
    if n < 2 or (fit.is_free and n <= len(fit.parameters)):
        raise InputError(f"There are {n:g} rows, with sample_weight counted as repeats: too few to resample.")
    if fit.is_free and fit.rank is not None and fit.rank < len(fit.parameters):
        raise InputError("X is rank deficient, so its coefficients have no standard errors. Drop redundant columns.")
    # Every task gets this one object, so that joblib's Dask backend scatters it once.
    sample = Sample(replace(dataset, rows=block, moments=None))
    jobs = ((fit.model, method, fit.is_free and fit.rank, rng) for rng in generator(seed).spawn(n_resamples))
    results = in_parallel(_refit, sample, jobs, n_resamples, n_jobs, "resample")
    replicates, redrawn = zip(*results, strict=True)
    notes = [f"{sum(redrawn)} resamples left a coefficient undetermined, and were drawn again."] * any(redrawn)
    if not fit.is_free:
        notes.append("Penalties and constraints bias a fit: these intervals show its variability, and test nothing.")
    intercept = bool(fit.model.intercept)
    return Bootstrap(fit.parameters, intercept, n, fit.is_free, tuple(notes), fit, np.array(replicates), method)


def _fitted(model: Any, X: Any, y: Any, weight: Any, offset: Any, data: Any) -> tuple[Fit, Dataset]:
    """The fit to all rows, and those rows on its columns."""
    if isinstance(model, Additive):
        model, dataset = model.expand(X, y, sample_weight=weight, offset=offset)
        return model.fit(dataset), dataset
    if isinstance(model, Model):
        dataset = prepare(model.loss, X, y, weight, offset, data, model.intercept)
        return model.fit(dataset), dataset
    if not isinstance(model, Fit):
        raise InputError(f"model must be a Model, an Additive or a Fit, not {type(model).__name__}.")
    fit, columns = model, model.context.columns
    if columns.encode is not None and not isinstance(X, str):
        inputs.require_aligned(X=X, y=y, sample_weight=weight, offset=offset)
        dataset = replace(prepare(fit.model.loss, columns.encode(X), y, weight, offset), columns=columns)
    else:
        if columns.names and set(getattr(X, "columns", ())) >= set(columns.names):
            X = X[list(columns.names)]
        dataset = prepare(fit.model.loss, X, y, weight, offset, data, fit.model.intercept)
    if not _reproduces(fit, dataset):
        raise InputError("The fit was made on other data. Give the same X, y, sample_weight and offset.")
    return fit, dataset


def _reproduces(fit: Fit, dataset: Dataset) -> bool:
    """Whether the fit has its own loss on these rows."""
    block, loss = dataset.rows.collect("the bootstrap").weighted_only(), fit.model.loss
    if dataset.shape != fit.coef.shape:
        return False
    inputs.require_finite(block.X, dataset.columns)
    eta = block.linear_predictor(fit.coef, fit.intercept)
    spread, curvature = loss_scale(loss, block)
    found = loss_term(loss, eta, block.y, block.weight_or_ones)
    return bool(np.isclose(found, fit.loss_value, rtol=1e-6, atol=1e-6 * curvature * spread**2))


def _refit(sample: Sample, model: Model, method: str, rank: int | None, rng: np.random.Generator) -> tuple[Array, int]:
    """The estimates on one resample, and how many were discarded before it."""
    block = sample.data.rows.collect("")
    weight = block.weight_or_ones
    for discarded in range(MOST_DRAWS):
        if method == "pairs":
            counts = rng.multinomial(round(weight.sum()), weight / weight.sum()).astype(float)
        else:
            counts = rng.gamma(weight)
        try:
            fit = model.fit(replace(sample.data, rows=replace(block, weight=counts)))
        except UnboundedError:
            continue
        if not rank or fit.rank == rank:
            return fit.parameters, discarded
    raise InputError(
        f"{MOST_DRAWS} resamples in a row lost a rare column or class, which left coefficients undetermined. "
        'Use method="exponential", which keeps every row.'
    )
