"""`standardize="groups"`: penalties and budgets see each group's coefficients on an orthonormal basis of its columns.

A group's norm is then the standard deviation of its share of the predictions, as in Yuan and Lin (2006).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset
from cvxreg.data.design import Dense, Sparse
from cvxreg.data.inputs import require_finite
from cvxreg.data.moments import Moments, block_moments, merge
from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.declare import pin_constant_columns
from cvxreg.parts.loss_budget import LossTerm
from cvxreg.parts.penalties import Budget, Penalty
from cvxreg.parts.penalties.algebra import Of, On, Sum, Wrapper
from cvxreg.parts.specification import GROUPS
from cvxreg.support.arrays import Array, Matrix, Shape

LEAST_EIGENVALUE = 1e-13
"""An eigenvalue of a group's correlations is rounding below this share of the largest."""


@dataclass(frozen=True, eq=False, repr=False)
class Mapped(Constraint):
    """A constraint on `root @ b`."""

    constraint: Constraint
    root: Matrix

    def expr(self, b: cp.Expression) -> Any:
        return self.constraint.declare(self.root @ b)

    def dual(self, values: list[Any], shape: Shape) -> Any:
        return self.constraint.dual(values, shape)


@dataclass(frozen=True)
class Orthonormal:
    """A model that standardizes its groups, on its data, as two models that do not standardize."""

    outer: Any
    given: Dataset
    root: Matrix
    """What turns the coefficients into those that the penalties see."""
    inverse: Matrix
    """The way back. Where a group's columns are dependent it gives the least standardized coefficients."""
    moments: Moments

    @classmethod
    def of(cls, model: Any, data: Dataset) -> "Orthonormal":
        """Measure the groups in one pass. A column outside them all is only scaled."""
        if model.sees_data:
            raise InputError('standardize="groups" turns the columns that a part would read in `data`. Use True.')
        groups, p = _groups_of(model, data), data.columns.count
        whole, *each = data.rows.reduce(partial(_moments, data.columns, groups), _merged)
        deviation, alone = whole.deviation[:p], np.setdiff1d(np.arange(p), np.concatenate([np.zeros(0, int), *groups]))
        sizes = deviation[alone]
        roots = [(sp.diags_array(sizes), sp.diags_array((sizes > 0) / np.where(sizes > 0, sizes, 1.0)))]
        roots += [_roots(moments, deviation[group]) for group, moments in zip(groups, each, strict=True)]
        back = np.argsort(np.concatenate([alone, *groups]))
        root, inverse = (sp.csr_array(sp.block_diag(blocks))[back][:, back] for blocks in zip(*roots, strict=True))
        return cls(model, data, root, inverse, whole)

    @property
    def deviation(self) -> Array:
        """Each column's standard deviation."""
        return self.moments.deviation[: self.given.columns.count]

    @cached_property
    def explicit(self) -> Any:
        """The model on the columns as they are, with `root` written into its penalties."""
        model, columns = self._with_root(self.outer), self.given.columns
        if not model.intercept or self.deviation.all():
            return model
        others = [each.bind(columns) for each in model.constraints if not isinstance(each, Budget)]
        pin = pin_constant_columns(self.deviation == 0, others, self.given.shape)
        return model.replace(constraints=[*model.constraints, pin])

    def _with_root(self, model: Any) -> Any:
        def seen(penalty: Penalty | None) -> Any:
            if penalty is None or isinstance(penalty, LossTerm):
                return penalty
            return penalty.bind(self.given.columns).of(self.root)

        constraints = [seen(each.penalty) <= each.t if isinstance(each, Budget) else each for each in model.constraints]
        return model.replace(penalty=seen(model.penalty), constraints=constraints, standardize=False)

    @cached_property
    def rotates(self) -> bool:
        """Whether to solve on the orthonormal columns, where the penalty is separable but constraints are not."""
        model = self.outer
        complete = model.centres or bool(abs(self.root).sum(1).all())
        plain = len(model.constraints) == len(model.budgets) and not self.given.is_signal
        return complete and plain

    @property
    def model(self) -> Any:
        """The model to fit to `data`."""
        return self.outer.replace(standardize=False) if self.rotates else self.explicit

    @cached_property
    def data(self) -> Dataset:
        """The rows on the orthonormal columns if it `rotates`, and otherwise as they are."""
        if not self.rotates:
            return self.given
        return replace(self.given, rows=self.given.rows.transform(partial(_times, self.inverse)), moments=None)

    def inward(self, coef: Array) -> Array:
        """The user's coefficients as those of `model`."""
        return self.root @ coef if self.rotates else coef

    def inner_fit(self, fit: Any) -> Any:
        """A fit of the outer model, at any lambda or budget, as one of `model`."""
        model = self.model.replace(lam=fit.lam).with_budgets([each.t for each in fit.model.budgets])
        return replace(fit, model=model, coef=self.inward(fit.coef))

    def restored(self, result: Any, *, own: bool = True) -> Any:
        """A `Fit` or `Path` in the user's coefficients. One of a variant of `model` is not its `own`."""
        is_path, model = hasattr(result, "coefs"), result.model
        if own:
            model, count = self.outer, len(self.outer.constraints) - len(self.outer.budgets)
            duals = [each[:count] for each in result.duals] if is_path else result.duals[:count]
            result = replace(result, model=model, duals=duals)
        if not self.rotates:
            return result
        if not own:
            constraints = [each if isinstance(each, Budget) else Mapped(each, self.root) for each in model.constraints]
            model = self._with_root(model.replace(constraints=constraints))
        changes = {"model": model, "context": replace(result.context, column_deviation=self.deviation)}
        if is_path:
            return replace(result, **changes, coefs=np.array([self.inverse @ coef for coef in result.coefs]) + 0.0)
        return replace(result, **changes, coef=self.inverse @ result.coef + 0.0)


def without_groups(model: Any, data: Dataset) -> tuple[Any, Dataset]:
    """A model that does not standardize its groups, and its data, with the same lambdas and predictions."""
    if model.standardize != GROUPS:
        return model, data
    inner = Orthonormal.of(model, data)
    return inner.model, inner.data


def _groups_of(model: Any, data: Dataset) -> list[Array]:
    """The groups of two or more columns in the model's penalties and budgets."""
    penalties = [each for each in (model.penalty, *(budget.penalty for budget in model.budgets)) if each is not None]
    found = {tuple(sorted(group.tolist())) for each in penalties for group in _groups_in(each.bind(data.columns))}
    if penalties and not found:
        raise InputError(f'standardize="groups" needs a penalty with groups, such as GroupL2. For {model!r}, use True.')
    groups = [np.array(group) for group in sorted(found) if len(group) > 1]
    if groups and (counts := np.bincount(np.concatenate(groups))).max() > 1:
        name = data.columns.label(int(counts.argmax()))
        raise InputError(f'standardize="groups" needs groups that do not overlap, but {name} is in several. Use True.')
    return groups


def _groups_in(penalty: Penalty) -> Iterator[Array]:
    if isinstance(penalty, Sum):
        yield from (group for term in penalty.terms for group in _groups_in(term))
    elif isinstance(penalty, On):
        yield from (penalty.columns[group] for group in _groups_in(penalty.penalty))
    elif isinstance(penalty, Wrapper) and not isinstance(penalty, Of):
        yield from _groups_in(penalty.penalty)
    else:
        yield from penalty.column_groups().values()


def _moments(columns: Any, groups: list[Array], block: Block) -> list[Moments]:
    """Those of all columns, and then of each group with its cross-products."""
    require_finite(block.X, columns)
    block = block.weighted_only() if block.total_weight else block
    each = (block_moments(replace(block, X=block.X.columns(group)), gram=True) for group in groups)
    return [block_moments(block, gram=False), *each]


def _merged(blocks: list[list[Moments]]) -> list[Moments]:
    return [merge(parts) for parts in zip(*blocks, strict=True)]


def _roots(moments: Moments, deviation: Array) -> tuple[Array, Array]:
    """A root of a group's covariance, and its pseudo-inverse. The symmetric root turns the columns least."""
    assert moments.gram is not None
    size, unit = len(deviation), (deviation > 0) / np.where(deviation > 0, deviation, 1.0)
    values, vectors = np.linalg.eigh(moments.gram[:size, :size] * unit * unit[:, None] / moments.weight)
    kept = values > LEAST_EIGENVALUE * size * values[-1]
    basis = vectors if kept.all() else np.eye(size)  # with fewer dimensions than columns, the spare ones stay at 0
    scales = np.sqrt(np.where(kept, values, 1.0))
    return basis @ (vectors * scales * kept).T * deviation, unit[:, None] * (vectors / scales * kept) @ basis.T


def _times(inverse: Matrix, block: Block) -> Block:
    product = block.X.matrix @ inverse
    return replace(block, X=Sparse(sp.csc_array(product)) if sp.issparse(product) else Dense(product))
