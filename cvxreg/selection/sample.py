"""The observations that a study fits again and again, on all rows or on some."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed
from joblib.parallel import LokyBackend, get_active_backend

from cvxreg.data import inputs
from cvxreg.data.dataset import Dataset, prepare, resolve_for, table_and_response
from cvxreg.data.extra import Extra
from cvxreg.data.folds import Select, Subset
from cvxreg.data.moments import Moments
from cvxreg.data.rows import Block
from cvxreg.data.streaming.chunks import is_lazy
from cvxreg.data.validated import Unbuilt
from cvxreg.errors import CvxregError, InputError
from cvxreg.model import Model
from cvxreg.parts.closures import require_no_closures
from cvxreg.selection.refit import Refit
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.progress import Progress
from cvxreg.support.threads import one_thread, spare_threads

THREADED, MOST_THREADS = (3e5, 1e7), 4
"""Unless told otherwise, jobs on this many entries of X run in threads. Smaller ones would wait for Python's lock, and
larger ones keep BLAS's own threads busy with one copy of the rows."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Validated observations whose columns are the same for every subset of the rows."""

    data: Dataset
    _: KW_ONLY
    unweighted: bool = False
    """True if the rows are known to have no weights."""
    raw: Unbuilt | None = None
    """The rows that a formula made the columns from."""

    def arguments(self, select: Select | None = None, moments: Moments | None = None) -> dict[str, Any]:
        """What `fit` and `path` take for the selected rows. Rows whose `moments` are known are not gathered."""
        if select is None:
            return {"X": self.data}
        rows = Subset(self.data.rows, select)
        gather = self.data.block is not None and moments is None
        return {"X": replace(self.data, rows=rows.collect("") if gather else rows, moments=moments)}

    def predictions(self, path: Any, select: Select, reduce: Callable[[Block, Array], Any]) -> list[Any]:
        """`reduce(block, etas)` for each block of the selected rows, with a linear predictor per point of the path."""
        return Subset(self.data.rows, select).map(partial(_predicted, path.coefs, path.intercepts, reduce))

    def for_workers(self) -> "Sample":
        """Without what only a fit to all rows needs."""
        return self

    def __sizeof__(self) -> int:
        # joblib's Dask backend sends an argument once, and not with every task, only if it reports a large size.
        return max(8 * self.data.block.X.stored if self.data.block else 0, 1 << 20)


def _predicted(coefs: Array, intercepts: Array, reduce: Callable[[Block, Array], Any], block: Block) -> Any:
    stacked = np.moveaxis(coefs, 1, -1)
    products = block.X.predict(stacked.reshape(-1, block.X.p)).reshape(*stacked.shape[:-1], block.X.n)
    products += intercepts[..., None]
    return reduce(block, block.with_offset(np.moveaxis(products, -1, 1), each=True))


@dataclass(frozen=True, eq=False)
class RawSample(Sample):
    """Observations as the user gave them, for models that learn their columns from the rows they are fitted to."""

    given: dict[str, Any]
    """The arguments for a fit to all rows."""
    divisible: dict[str, Any]
    """The same, with a formula and column names resolved to things that have rows."""

    def arguments(self, select: Select | None = None, moments: Moments | None = None) -> dict[str, Any]:
        if select is None:
            return self.given
        index = select(self.data.rows.collect("Learning columns inside each fold"))
        return {name: take_rows(value, index) for name, value in self.divisible.items()}

    def predictions(self, path: Any, select: Select, reduce: Callable[[Block, Array], Any]) -> list[Any]:
        held = self.arguments(select)
        etas = path.linear_predictor(held["X"], offset=held["offset"])
        return [reduce(Subset(self.data.rows, select).collect(""), etas)]

    def for_workers(self) -> Sample:
        return replace(self, given={})


def take_rows(values: Any, index: Array) -> Any:
    """Some rows of an argument, in the form in which the user holds it."""
    if values is None or np.isscalar(values):
        return values
    if isinstance(values, Unbuilt | Extra):
        return values.take(index)
    if hasattr(values, "iloc"):
        return values.iloc[index]
    if (levels := inputs.levels(values)) is not None and not hasattr(values, "columns"):
        import pandas as pd

        return pd.Categorical(np.asarray(values)[index], levels)
    if hasattr(values, "columns"):
        import narwhals as nw

        return nw.from_native(values, eager_only=True)[index].to_native()
    return (values.tocsr() if sp.issparse(values) else np.asarray(values))[index]


def observe(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, data: Any) -> Sample:
    """Validate the observations for a `Model`, or for any object with its `loss`, `fit`, `path` and `replace`."""
    if not all(hasattr(model, name) for name in ("loss", "fit", "path", "replace")):
        raise InputError(f"model must be a model such as lasso(), not {brief(model)}.")
    sample = _observed(model, X, y, sample_weight, offset, data)
    require_no_closures(model, sample.data)
    return sample


def _observed(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, data: Any) -> Sample:
    given = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
    divisible = dict(zip(given, resolve_for(model, X, y, sample_weight, offset, data), strict=True))
    if (table := table_and_response(X, y, data)[0]) is not None and getattr(model, "sees_data", False):
        divisible["data"] = Extra.of(table, len(divisible["y"]))
    if isinstance(X, str):
        # A formula may use the caller's variables, so it is read here, and never in a worker.
        whole = prepare(model.loss, **divisible)
        if isinstance(model, Model | Refit) and not divisible["X"].learns:
            return Sample(whole, unweighted=divisible["sample_weight"] is None, raw=divisible["X"])
        return RawSample(whole, {"X": whole}, divisible)
    given, y = divisible, divisible["y"]
    if not isinstance(model, Model | Refit):
        if is_lazy(X):
            raise InputError(f"{type(model).__name__} learns its columns from rows in memory. Load X first.")
        inputs.require_aligned(**given)
        inputs.per_row(
            model.loss.as_numbers(y), "y", X.shape[0] if hasattr(X, "shape") else len(X), labels=model.loss.classifies
        )
        return RawSample(prepare(model.loss, None, y, sample_weight, offset, given.get("data")), given, divisible)
    return Sample(prepare(model.loss, **given), unweighted=sample_weight is None and not isinstance(X, Dataset))


def aligned_groups(groups: Any, X: Any, y: Any, data: Any) -> Any:
    """The argument `groups`, which with a formula may name a column."""
    groups = inputs.column_or_values(groups, y if data is None and isinstance(X, str) else data, "groups")
    inputs.require_aligned(X=X, data=data, y=y, groups=groups)
    return groups


def generator(seed: Any) -> np.random.Generator:
    """The random numbers that the argument `seed` stands for."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed is {brief(seed)}, but must be a whole number of at least 0, or a Generator.") from None


def in_parallel(
    task: Callable[..., Any],
    sample: Sample,
    jobs: Iterable[tuple[Any, ...]],
    count: int,
    n_jobs: int | None,
    label: str,
) -> Iterator[Any]:
    """`task(sample, *job)` for each job, in order. Streamed rows take one job at a time, as each pass is parallel."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs is {brief(n_jobs)}. Give a number of processes, or -1 for one per core.")
    shared = sample.for_workers()
    calls = (delayed(_named)(f"{label} {place}", task, shared, *job) for place, job in enumerate(jobs))
    backend, configured = get_active_backend()
    block, returned = sample.data.block, "generator" if getattr(backend, "supports_return_generator", False) else "list"
    unasked = n_jobs is configured is None and isinstance(backend, LokyBackend)
    free = unasked and block is not None and THREADED[0] <= block.X.stored <= THREADED[1]
    if threaded := free and (threads := min(spare_threads(), MOST_THREADS)) > 1:
        parallel = Parallel(threads, backend="threading", return_as="generator")
    else:
        parallel = Parallel(n_jobs if block else 1, return_as=returned)
    with Progress(count, f"{label}s") as progress, one_thread() if threaded else nullcontext():
        for result in parallel(calls):
            progress.advance()
            yield result


def _named(name: str, task: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return task(*arguments)
    except CvxregError as error:
        raise type(error)(f"In {name}: {error}") from error
