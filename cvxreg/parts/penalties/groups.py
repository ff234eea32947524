"""Sums of Euclidean norms over groups of columns."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.checked import minimize_auxiliary
from cvxreg.cones.compile import Declared, compile_function
from cvxreg.data.columns import Columns, private_columns
from cvxreg.errors import InputError
from cvxreg.parts.penalties.base import Penalty
from cvxreg.parts.penalties.norms import Weighted, flatten
from cvxreg.support.arguments import brief, numbers
from cvxreg.support.arrays import Array, Shape, flat_index


class Groups(NamedTuple):
    """Weighted groups of entries: their members one group after another, and each group's size and weight."""

    members: Array
    sizes: Array
    weights: Array

    @property
    def starts(self) -> Array:
        """Where each group begins in `members`."""
        return np.cumsum(self.sizes) - self.sizes


def resolve_groups(groups: Any, columns: Columns) -> dict[Hashable, Array]:
    """Each group's label and column positions, from any of the ways in which groups may be given."""
    if groups is None:
        if columns.terms is None:
            raise InputError("groups is missing. Give the groups, or fit with a formula, whose terms are then used.")
        return columns.by_term()
    if not isinstance(groups, Mapping):
        if isinstance(groups, str) or not isinstance(groups, Iterable):
            raise InputError(f"groups must be lists of columns, a dict of them or a label per column: {brief(groups)}.")
        items = list(columns.in_order(groups))
        if all(isinstance(item, str) or not isinstance(item, Iterable | slice) for item in items):
            return _by_label(items, columns)
        groups = dict(enumerate(items))
    found = {label: _locate(members, label, columns) for label, members in groups.items()}
    for label, places in found.items():
        if len(set(places.tolist())) < len(places):
            raise InputError(f"Group {label!r} names a column twice.")
    if not found:
        raise InputError("groups is empty. Give at least one group.")
    return found


def _private(groups: Any) -> Any:
    """A copy that the caller's later changes do not reach."""
    if isinstance(groups, Mapping):
        return {label: private_columns(members) for label, members in groups.items()}
    if isinstance(groups, list | tuple | Iterator):
        return [private_columns(members) for members in groups]
    return private_columns(groups)


def _locate(members: Any, label: Hashable, columns: Columns) -> Array:
    """Thousands of groups of plain indices are common, and need no look-up one by one."""
    plain = columns.names is None and isinstance(members, list | range | np.ndarray) and len(members) > 0
    if plain and (places := np.asarray(members)).dtype.kind == "i" and places.ndim == 1:
        listed = places.tolist()
        if min(listed) >= 0 and max(listed) < columns.count:
            return places.astype(np.intp)
    return columns.locate(members, f"Group {label!r}")


def _by_label(labels: list[Any], columns: Columns) -> dict[Hashable, Array]:
    if len(labels) != columns.count:
        raise InputError(
            f"groups has {len(labels)} labels for {columns.count} columns. "
            "Give one label per column, or lists of columns such as [[0, 1], [2]]."
        )
    names, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return dict(zip(names.tolist(), np.split(np.argsort(index, kind="stable"), sizes.cumsum()[:-1]), strict=True))


def sum_of_norms(x: cp.Expression, groups: Groups) -> cp.Expression:
    """One axis-wise norm for each size of group, which compiles far faster than a norm for each group."""
    terms = []
    for size in np.unique(groups.sizes):
        same = groups.sizes == size
        index = groups.members[groups.starts[same] + np.arange(size)[:, None]]
        terms.append(groups.weights[same] @ (cp.abs(x[index[0]]) if size == 1 else cp.norm(x[index], 2, axis=0)))
    return sum(terms[1:], terms[0])


@dataclass(frozen=True, eq=False, repr=False)
class Grouped(Penalty):
    """A penalty over weighted groups of columns."""

    groups: Any = None
    weights: Any = None

    def __post_init__(self) -> None:
        self._set(groups=_private(self.groups))
        if isinstance(self.weights, str):
            if self.weights != "sqrt_size":
                raise InputError(f'weights is {self.weights!r}, but must be numbers or "sqrt_size".')
        elif isinstance(self.weights, Mapping):
            self._set(weights=dict(self.weights))
        elif self.weights is not None:
            self._set(weights=numbers(self.weights, "The groups' weights", least=0))

    def bind(self, columns: Columns) -> Self:
        groups, weights = resolve_groups(self.groups, columns), self.weights
        if isinstance(weights, str):
            weights = np.sqrt([len(members) for members in groups.values()])
        elif isinstance(weights, Mapping):
            if unknown := [label for label in weights if label not in groups]:
                raise InputError(f"weights names the unknown groups {brief(unknown)}.")
            weights = numbers([weights.get(label, 1.0) for label in groups], "The groups' weights", least=0)
        elif weights is None or weights.ndim == 0:
            weights = np.full(len(groups), 1.0 if weights is None else weights)
        if weights.shape != (len(groups),):
            raise InputError(f"weights has {weights.size} entries for {len(groups)} groups. Give one per group.")
        return self._with(groups=groups, weights=weights)

    def column_groups(self) -> dict[Hashable, Array]:
        return self.groups

    def entries(self, shape: Shape) -> Groups:
        """The groups of a bound penalty, over the flattened coefficients."""
        width, members = prod(shape[1:]), list(self.groups.values())
        sizes = np.fromiter(map(len, members), np.intp) * width
        return Groups(flat_index(np.concatenate(members), width), sizes, self.weights)


class GroupL2(Grouped):
    """The sum over groups of w_g |b_g|_2. Where groups overlap, a column is 0 as soon as one of its groups is.

    `groups` is lists of column indices or names, a dict of such lists, or one label per column (taken in sorted
    order); with a formula it defaults to the terms. `weights` is one per group, a dict by label, or "sqrt_size".
    """

    nonnegative = True

    def expr(self, b: cp.Expression) -> cp.Expression:
        return sum_of_norms(flatten(b), self.entries(b.shape))

    def latex(self, b: str) -> str:
        return rf"\textstyle\sum_g w_g \lVert {{{b}}}_g \rVert_2"


class LatentGroupL2(Grouped):
    """The least sum of w_g |v_g|_2 over b = sum of v_g, each v_g zero outside its group.

    The support is a union of groups, and `Fit.latent` holds the v_g. The arguments are as for `GroupL2`.
    """

    nonnegative = True

    def bind(self, columns: Columns) -> Self:
        bound = super().bind(columns)
        covered = np.bincount(np.concatenate(list(bound.groups.values())), minlength=columns.count)
        if not covered.all():
            raise InputError(
                f"No latent group holds {columns.label(int(covered.argmin()))}, which would force it to 0. "
                "Add it to a group, or apply the penalty to the others with .on(columns)."
            )
        return bound

    def _over(self, v: cp.Expression, b: Any, shape: Shape) -> Declared:
        groups = self.entries(shape)
        own = np.arange(len(groups.members))
        gather = sp.csr_array((np.ones(len(own)), (groups.members, own)), shape=(prod(shape), len(own)))
        return sum_of_norms(v, Groups(own, groups.sizes, groups.weights)), [gather @ v == b]

    def expr(self, b: cp.Expression) -> Declared:
        return self._over(cp.Variable(len(self.entries(b.shape).members)), flatten(b), b.shape)

    def latent_parts(self, coef: Array) -> Iterator[Array]:
        groups, d = self.entries(coef.shape), coef.size
        both = compile_function(lambda x: self._over(x[d:], x[:d], coef.shape), (d + len(groups.members),))
        v = minimize_auxiliary(both.program, coef.ravel())[d:]
        for start, size in zip(groups.starts, groups.sizes, strict=True):
            part = np.zeros(d)
            part[groups.members[start : start + size]] = v[start : start + size]
            yield part.reshape(coef.shape)

    def latex(self, b: str) -> str:
        return rf"\left[\min_{{\sum_g v_g = {b}}} \textstyle\sum_g w_g \lVert v_g \rVert_2\right]"


class RowL2(Weighted):
    """The sum over columns j of w_j |B[j, :]|_2, which keeps or drops a column for all K outputs together."""

    nonnegative = True

    def _rows(self, shape: Shape) -> Groups:
        weights = np.broadcast_to(self.entry_weights(shape[:1]), shape[0])
        return Groups(np.arange(prod(shape)), np.full(shape[0], prod(shape[1:])), weights)

    def expr(self, b: cp.Expression) -> cp.Expression:
        return sum_of_norms(flatten(b), self._rows(b.shape))

    def latex(self, b: str) -> str:
        return rf"\textstyle\sum_j \lVert {{{b}}}_{{j\cdot}} \rVert_2"
