"""What the refits share: they wrap a convex model, and solve changed copies of it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from cvxreg.data.dataset import Dataset, prepare
from cvxreg.errors import InputError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts.base import Part
from cvxreg.parts.budgeted import with_budget
from cvxreg.parts.constraints.noncrossing import orders_curves
from cvxreg.parts.losses import Loss
from cvxreg.parts.orthonormal import Orthonormal
from cvxreg.parts.specification import GROUPS
from cvxreg.results import Fit, Path
from cvxreg.results.fit import GAP
from cvxreg.results.table import Table
from cvxreg.solve.path import solve_path
from cvxreg.solve.plan import READING_SOLVERS
from cvxreg.solve.run import points_at
from cvxreg.solve.setup import set_up
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.support.progress import Progress

SETTINGS: tuple[str, ...] = ("solver", "tol")
REMEMBERED = 10
"""For how many further fits a column that was in use starts in the working set."""


class Solver:
    """Fits variants of a model, with other penalties and constraints, from one set-up of the data."""

    def __init__(self, model: Any, data: Dataset, settings: dict[str, Any]) -> None:
        self.data, self.settings, self.used = data, settings, np.zeros(data.columns.count, int)
        self.solver, self.tol = settings.get("solver", "auto"), settings.get("tol")
        restated = orders_curves(model.constraints, data) or with_budget(model, data)[0] is not model
        self.problem = None if restated else set_up(model, data, many=True, reads=self.solver in READING_SOLVERS)

    def __call__(self, variant: Model, near: Fit) -> Fit:
        """The variant's fit, found from one that is near it."""
        if self.problem is None:
            return variant.fit(self.data, **self.settings)
        used = self.used
        used[used > 0] -= 1
        used[near.coef.reshape(len(used), -1).any(1)] = REMEMBERED
        thetas, intercepts = self.problem.scaling.to_solver(near.coef[None], np.array([near.intercept]))
        start = thetas[0], intercepts[0] * variant.centres
        changed = replace(self.problem.with_model(variant), likely=np.flatnonzero(used), near=start)
        found = solve_path(changed, points_at(changed, np.array([variant.lam])), None, self.solver, self.tol)[0]
        used[found.coef.reshape(len(used), -1).any(1)] = REMEMBERED
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Refit(Part, ABC):
    """An estimator made of several convex fits. Like a model, it holds no data and can be cross-validated."""

    model: Model
    name: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            found = type(self.model).__name__
            raise InputError(f"{self.name} takes a model, as in {self.name}(lasso(0.1)).fit(X, y), not a {found}.")
        if self.model.terms[0] is None:
            raise InputError(f"{self.name} needs a penalty that lam scales, and {self.model!r} has none.")
        if not self.model.minimises_loss:
            raise InputError(f"{self.name} needs the loss in the objective. Use model.as_penalized(lam).")

    @property
    def loss(self) -> Loss:
        """The model's loss."""
        return self.model.loss

    @property
    def lam(self) -> float:
        """The model's lambda."""
        return self.model.lam

    @property
    def intercept(self) -> bool:
        """Whether the model has an intercept."""
        return self.model.intercept

    @property
    def inner(self) -> tuple[Part, ...]:
        return (self.model,)

    def replace(self, **changes: Any) -> Self:
        """A copy with some of its own arguments, or of the model's, changed."""
        own = {field.name: changes.pop(field.name) for field in dataclasses.fields(self) if field.name in changes}
        return replace(self, **own | {"model": own.get("model", self.model).replace(**changes)})

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None, **options: Any
    ) -> Fit:
        """The last of the convex fits, whose `model` holds the final weights. The arguments are as for `Model.fit`."""
        options.pop("frequency_weights", None)  # only standard errors depend on it, and a refit has none
        return self.path(X, y, sample_weight=sample_weight, offset=offset, data=data, lams=[self.lam], **options)[0]

    def path(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None, **options: Any
    ) -> Path:
        """The fit at each lambda. The arguments are as for `Model.path`, without `ts`."""
        if options.get("ts") is not None or options.get("budget") is not None:
            raise InputError(f"{self.name} moves along lambda only. Give lams in place of ts.")
        dataset = prepare(self.loss, X, y, sample_weight, offset, data, self.intercept)
        if self.model.standardize == GROUPS:
            inner = Orthonormal.of(self.model.replace(intercept=self.intercept and dataset.intercept), dataset)
            path = self._within(inner).path(inner.data, **options)
            if isinstance(path, RefitPath):
                path = replace(path, fits=[inner.restored(fit, own=False) for fit in path.fits], title=repr(self))
            return replace(inner.restored(path, own=False), refit=self)
        if self.loss.is_squares and dataset.moments is None:
            dataset = replace(dataset, moments=set_up(self.model, dataset, many=True).moments)
        return replace(self._path(dataset, options), refit=self)

    def _within(self, inner: Orthonormal) -> Self:
        """The same refit of the model on orthonormal groups."""
        return replace(self, model=inner.model)

    @abstractmethod
    def _path(self, data: Dataset, options: dict[str, Any]) -> Path: ...

    def __repr__(self) -> str:
        own = (f", {field.name}={brief(getattr(self, field.name))}" for field in dataclasses.fields(self)[1:])
        return f"{self.name}({self.model!r}{''.join(own)})"


class Unfinished(UnboundedError):
    """A refit has no minimum at some of the lambdas asked for. `lams` are the larger ones, at which it has one."""

    def __init__(self, message: str, lams: Any = ()) -> None:
        super().__init__(message)
        self.lams = lams


class PointwiseRefit(Refit):
    """A refit that starts from the model's own fit at the same lambda."""

    def _path(self, data: Dataset, options: dict[str, Any]) -> Path:
        """An automatic grid ends where the refit first has no minimum, as when it separates the classes."""
        first, fits = self.model.path(data, **options), {}
        settings = {name: value for name, value in options.items() if name in SETTINGS}
        order = np.argsort(-first.lams)
        refits = self._refits(first, order, data, Solver(first.model, data, settings))
        with Progress(len(first), self.name) as progress:
            for place in order:
                try:
                    fits[place] = next(refits)
                except UnboundedError as error:
                    if options.get("lams") is None and fits:
                        break
                    raise Unfinished(
                        f"At lam={first.lams[place]:g}, {self.name} leaves the selected columns unpenalized. {error} "
                        "A larger lambda, or a term such as Fixed(1e-3 * L2Squared()), avoids this.",
                        first.lams[sorted(fits)],
                    ) from error
                progress.advance()
        places = sorted(fits)
        return RefitPath.of(first, places, [fits[place] for place in places], repr(self))

    @abstractmethod
    def _refits(self, first: Path, order: Array, data: Dataset, solve: Solver) -> Iterator[Fit]:
        """The refits at these places of the model's own path."""


@dataclass(frozen=True, eq=False, repr=False)
class RefitPath(Path):
    """A path on which each point solves its own convex model. `lams` are those of the first fits."""

    fits: Sequence[Fit] = ()
    title: str = ""

    @classmethod
    def of(cls, first: Path, places: list[int], fits: Sequence[Fit], title: str) -> "RefitPath":
        """The points of `first` at these places, each replaced by a fit."""
        fields: dict[str, Any] = {
            f"{name}s": np.array([getattr(fit, name) for fit in fits])
            for name in ("coef", "intercept", "objective", "loss_value", "penalty_value")
        }
        fields |= {n: np.array([getattr(fit, n) for fit in fits]) for n in ("budget_values", "multipliers", "polished")}
        errors = np.array([fit.certificate.value for fit in fits])
        gaps = np.where([fit.certificate.kind == GAP for fit in fits], errors, np.nan)
        fields |= {"duals": [fit.duals for fit in fits], "routes": [fit.route for fit in fits]}
        fields |= {"strengths": first.strengths[places], "budgets": first.budgets[places]}
        fields |= {"residuals": errors, "gaps": gaps, "fits": fits, "title": title}
        return cls(**vars(first) | fields)

    def __getitem__(self, index: int) -> Fit:
        refit = self.refit.replace(lam=float(self.strengths[index]))
        notes = (f"The last convex fit of {refit!r}.",)
        return replace(self.fits[index], pending=None, refit=refit, design_rank=None, notes=notes)

    def summary(self) -> Table:
        return replace(super().summary(), title=f"Path of {self.title}")
