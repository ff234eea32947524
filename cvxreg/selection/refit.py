"""What the refits share: they wrap a convex model, and solve changed copies of it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset, prepare
from cvxreg.errors import InputError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts.base import Part
from cvxreg.parts.constraints import Bounds, LinearConstraint
from cvxreg.parts.losses import Loss
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.penalties.groups import sum_of_norms
from cvxreg.parts.penalties.norms import flatten
from cvxreg.parts.penalties.structure import Groups, Structure
from cvxreg.results import Fit, Path
from cvxreg.results.fit import GAP, Context
from cvxreg.results.table import Table
from cvxreg.selection.pattern import Sizes, structure_of, units_of
from cvxreg.solve.setup import set_up
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.progress import Progress

SETTINGS: tuple[str, ...] = ("solver", "tol")
NOT_WEIGHTED = "{} cannot be reweighted. Use a penalty made of L1, group norms and total variation."


def reweightable(model: Any, context: Context, shape: Shape) -> Structure:
    """The algebraic form of the penalty that lambda scales, which must have an absolute value or a norm."""
    form = structure_of(model.terms[0], context, shape, NOT_WEIGHTED)
    if form.is_quadratic:
        raise InputError(NOT_WEIGHTED.format(repr(model.terms[0])))
    return form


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
        if self.loss.is_squares and dataset.moments is None:
            dataset = replace(dataset, moments=set_up(self.model, dataset, many=True).moments)
        return replace(self._path(dataset, options), refit=self)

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
        with Progress(len(first), self.name) as progress:
            for place in np.argsort(-first.lams):
                start = first[place]
                note = f"The last convex fit of {self.replace(lam=start.lam)!r}."
                try:
                    fits[place] = replace(self._refit(start, data, settings), rank=None, notes=(note,))
                except UnboundedError as error:
                    if options.get("lams") is None and fits:
                        break
                    raise Unfinished(
                        f"At lam={start.lam:g}, {self.name} leaves the selected columns unpenalized. {error} "
                        "A larger lambda, or a term such as Fixed(1e-3 * L2Squared()), avoids this.",
                        first.lams[sorted(fits)],
                    ) from error
                progress.advance()
        places = sorted(fits)
        return RefitPath.of(first, places, [fits[place] for place in places], repr(self))

    @abstractmethod
    def _refit(self, start: Fit, data: Dataset, settings: dict[str, Any]) -> Fit: ...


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
        return replace(self.fits[index], pending=None, refit=self.refit.replace(lam=self.strengths[index]))

    def summary(self) -> Table:
        return replace(super().summary(), title=f"Path of {self.title}")


@dataclass(frozen=True, eq=False, repr=False)
class Reweighted(Penalty):
    """A penalty with a multiple for each of its absolute values and norms. Its quadratic part is unchanged."""

    penalty: Penalty
    form: Structure

    nonnegative = True

    @classmethod
    def of_multiples(cls, penalty: Penalty, form: Structure, by: Sizes) -> "Reweighted":
        """The penalty, whose algebraic form is `form`, with these multiples."""
        weights = form.groups.weights * by.groups
        kept = weights > 0
        groups = Groups(form.groups.members[form.groups.spread(kept)], form.groups.sizes[kept], weights[kept])
        rows = sp.csr_array(sp.diags_array(by.rows) @ form.rows)[by.rows > 0] if by.rows.any() else None
        return cls(penalty, replace(form, l1=form.l1 * by.entries, groups=groups, rows=rows))

    def expr(self, b: cp.Expression) -> cp.Expression:
        x, form = flatten(b), self.form
        total = form.l1 @ cp.abs(x)
        total += 0 if form.rows is None else cp.norm1(form.rows @ x)
        total += sum_of_norms(x, form.groups) if len(form.groups) else 0
        Q = form.quadratic_matrix()
        return total + cp.quad_form(x, cp.psd_wrap(Q)) if Q.count_nonzero() else total

    def structure(self, shape: Shape) -> Structure:
        return self.form

    def latex(self, b: str) -> str:
        return rf"\left[{self.penalty.latex(b)}\right]_{{\mathrm{{reweighted}}}}"

    def __repr__(self) -> str:
        return f"Reweighted({self.penalty!r})"


def holding(zero: Array, ties: Any, context: Context, shape: Shape) -> list[Any]:
    """Constraints that keep these flattened entries at 0, and these linear forms of the penalty's argument too."""
    room = np.where(zero, 0.0, np.inf).reshape(shape)
    constraints: list[Any] = [Bounds(-room, room)] if zero.any() else []
    if ties.shape[0]:
        A, width = sp.csr_array(ties @ sp.diags_array(units_of(context, shape))), len(zero) // shape[0]
        output = A.indices[A.indptr[:-1].clip(max=max(A.nnz - 1, 0))] % width if A.nnz else np.zeros(A.shape[0], int)
        room = np.where(output[:, None] == np.arange(width), 0.0, np.inf).reshape(-1, *shape[1:])
        constraints.append(LinearConstraint(sum(A[:, k::width] for k in range(width)), -room, room))
    return constraints
