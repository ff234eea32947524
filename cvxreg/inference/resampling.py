"""The bootstrap over rows, for any model."""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.data.counts import are_counts, by_outcome
from cvxreg.data.dataset import Dataset, prepare
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.errors import InputError, UnboundedError
from cvxreg.inference.clusters import cluster_index
from cvxreg.inference.observed import rows_of
from cvxreg.inference.span import span_of
from cvxreg.model import Model
from cvxreg.parts.checks import checked_loss
from cvxreg.parts.closures import require_no_closures
from cvxreg.results import Fit
from cvxreg.results.inference import Inference, sample_notes, tail_of
from cvxreg.results.prediction import linear_predictor
from cvxreg.selection.refit import Refit
from cvxreg.selection.sample import Sample, aligned_groups, generator, in_parallel
from cvxreg.smooth.additive import Additive
from cvxreg.support.arguments import whole_number
from cvxreg.support.arrays import Array, by_row
from cvxreg.support.memory import require_memory

MOST_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap(Inference):
    """A fit and its refits on resampled rows. Intervals are percentiles; p-values use the standard errors."""

    fit: Fit
    replicates: Array
    """One `estimate` per resample."""

    def _factor(self, output: int) -> Array:
        draws = self.replicates.reshape(*self.replicates.shape[:2], -1)[..., output]
        return (draws - draws.mean(0)).T / np.sqrt(len(draws) - 1)

    def confidence_intervals(self, level: float = 0.95) -> tuple[Array, Array]:
        lower, upper = _percentiles(self.replicates, level)
        return self._marked(lower), self._marked(upper)

    def band(self, X: Any, offset: Any = None, *, level: float = 0.95) -> tuple[Array, Array]:
        """Pointwise lower and upper confidence limits for `fit.predict(X)`."""
        context, draws = self.fit.context, self.replicates
        coefs, intercepts = draws[:, self.intercept :], draws[:, 0] * self.intercept
        eta = linear_predictor(context.columns, coefs, intercepts, X, offset, context.has_offset)
        return _percentiles(self.fit.model.loss.mean(eta), level)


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
    groups: Any = None,
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    data: Any = None,
    seed: Any = 0,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Fit a model, a refit or the model of a `Fit` to resamples of its rows, with lambda and any bases held fixed.

    "pairs" draws rows with replacement, or whole clusters if `groups` labels them. "exponential" gives each a random
    positive weight instead, so that rare dummies and classes are never lost. A row keeps its weight, unless
    `frequency_weights` makes that a count of observations, which are then drawn singly. `relax`, `adaptive`, `scad`
    and `mcp` select anew in each resample. The work runs through joblib, on the backend of any enclosing
    `joblib.parallel_config`, and the result depends on `seed` alone.
    """
    whole_number(n_resamples, "n_resamples", 2)
    if method not in ("pairs", "exponential"):
        raise InputError(f'method is {method!r}, but must be "pairs" or "exponential".')
    counted, groups = are_counts(frequency_weights), aligned_groups(groups, X, y, data)
    fit, dataset = _fitted(model, X, y, sample_weight, offset, data)
    block, n = dataset.rows.collect("the bootstrap"), fit.context.total_weight if counted else fit.context.n_rows
    block = replace(block, index=cluster_index(groups, dataset))
    count, counted = None if block.index is None else int(block.index.max()) + 1, counted and groups is None
    block = (by_outcome(block) if counted and dataset.proportions else block).weighted_only()
    rank = fit.rank if fit.is_free else None
    if n < 2 or (fit.is_free and n <= (rank or len(fit.parameters))):
        raise InputError(f"There are {n:g} observations for {len(fit.parameters)} coefficients: too few to resample.")
    require_memory(n_resamples * (24.0 * len(fit.parameters) + 1000), "The bootstrap", "Use a smaller n_resamples.")
    # Every task gets this one object, so that joblib's Dask backend scatters it once.
    rows = replace(dataset, rows=replace(block, index=None), moments=None, wants_errors=False)
    copies = _needs_copies(fit.model, block)
    require_no_closures(fit.model, rows, with_loss=copies)
    if copies and (method != "pairs" or counted):
        raise InputError(
            f'{fit.model!r} has a part on the whole sample. Use method="pairs", without frequency_weights.'
        )
    sample = _Resampled(rows, method, counted, block.index, copies)
    jobs = ((fit.refit or fit.model, rank, rng) for rng in generator(seed).spawn(n_resamples))
    replicates, redrawn = zip(*in_parallel(_refit, sample, jobs, n_resamples, n_jobs, "resample"), strict=True)
    notes = [f"{sum(redrawn)} resamples left a coefficient undetermined, and were drawn again."] * any(redrawn)
    if not fit.is_free:
        notes.append("Penalties and constraints bias a fit: these intervals show its variability, and test nothing.")
    identified = np.ones(len(fit.parameters), bool)
    if rank is not None and rank < len(identified):
        identified = span_of(block, measure(block, gram=True), len(fit.coef), bool(fit.model.intercept)).identified
    return Bootstrap(
        estimate=fit.normalized_parameters,
        labels=fit.described(),
        identified=np.broadcast_to(by_row(identified, fit.coef), fit.parameters.shape),
        method=f"{method} bootstrap, {n_resamples} resamples" + (f" of {count} clusters" if count else ""),
        n=n,
        clusters=count,
        df=count - 1 if count else max(n - (rank or np.count_nonzero(fit.parameters) / fit.coef[0].size), 1),
        testable=fit.is_free,
        notes=(*notes, *sample_notes(n, fit.context.n_rows, count)),
        fit=fit,
        replicates=np.array(replicates),
    )


def _needs_copies(model: Any, block: Block) -> bool:
    """Whether a row that is drawn twice must be there twice, since some part may not heed its weight."""
    loss = model.loss
    if model.sees_data or loss.is_built_in:
        return model.sees_data
    return not checked_loss(loss, loss.expr, cp.Variable((block.X.n, *loss.outputs(block.y))), block.y)[0].shape


def _fitted(model: Any, X: Any, y: Any, weight: Any, offset: Any, data: Any) -> tuple[Fit, Dataset]:
    """The fit to all rows, and those rows on its columns."""
    if isinstance(model, Fit):
        return model, rows_of(model, X, y, weight, offset, data)
    if isinstance(model, Additive):
        model, dataset = model.expand(X, y, sample_weight=weight, offset=offset, data=data)
    elif isinstance(model, Model | Refit):
        dataset = prepare(model.loss, X, y, weight, offset, data, model.intercept)
    else:
        raise InputError(f"model must be a Model, an Additive, a refit or a Fit, not {type(model).__name__}.")
    return model.fit(dataset), dataset


@dataclass(frozen=True, eq=False)
class _Resampled(Sample):
    """Rows of positive weight, and how they are drawn."""

    method: str
    counted: bool
    clusters: Array | None
    copies: bool

    def draw(self, rng: np.random.Generator) -> Dataset:
        """The rows with the weights of one resample."""
        block = self.data.rows.collect("")
        weight = block.weight_or_ones
        units = np.arange(len(weight)) if self.clusters is None else self.clusters
        sizes = weight if self.counted else np.ones(units.max() + 1)
        drawn = rng.multinomial(round(sizes.sum()), sizes / sizes.sum()) if self.method == "pairs" else rng.gamma(sizes)
        if self.copies:
            return replace(self.data, rows=block.take(np.repeat(np.arange(len(weight)), drawn[units].astype(int))))
        return replace(self.data, rows=replace(block, weight=weight * (drawn / sizes)[units]))


def _refit(sample: _Resampled, model: Any, rank: int | None, rng: np.random.Generator) -> tuple[Array, int]:
    """The estimates on one resample, and how many were discarded before it."""
    for discarded in range(MOST_DRAWS):
        try:
            fit = model.fit(sample.draw(rng))
        except UnboundedError:
            continue
        if not rank or fit.rank == rank:
            return fit.normalized_parameters, discarded
    raise InputError(
        f"{MOST_DRAWS} resamples in a row lost a rare column or class, which left coefficients undetermined. "
        'Use method="exponential", which keeps every row.'
    )
