"""The prox of a whole form, where those of its terms can be chained exactly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, depth_first_order

from cvxreg.forms.atoms import Blocks, Table
from cvxreg.forms.form import Form, Term
from cvxreg.forms.maps import Differences, Map, Selection
from cvxreg.support.arrays import Array, read_only


@dataclass(frozen=True)
class Chains:
    """The sum of weight * |difference| between neighbours along some chains of variables."""

    weight: float
    paths: list[Any]
    """Each chain's variables in order, as a slice or an array."""

    @classmethod
    def of(cls, term: Term) -> "Chains | None":
        """The term in this form, if it has it."""
        table, argument = term.atom, term.map
        if not isinstance(table, Table) or table.terms.shape != (3, 1, 2) or table.is_bounded or not table.is_conic:
            return None
        if table.terms[::2].any() or table.slopes.sum() or (paths := _paths(argument)) is None:
            return None
        return cls(float(table.slopes[0, 1]), paths)

    def prox(self, v: Array, step: float) -> Array:
        """In linear time."""
        from cvxreg.forms.atoms.taut_string import pull_taut, scan

        whole = len(self.paths) == 1 and isinstance(self.paths[0], slice)
        x = np.empty(len(v)) if whole and step else v.copy()
        for path in self.paths if step else ():
            signal = frozen(v[path])
            fused = x if whole else np.empty(len(signal))
            done, carry = scan(signal, step * self.weight, fused)
            if done < len(signal):
                pull_taut(signal, step * self.weight, fused, done, carry)
            if not whole:
                x[path] = fused
        return x

    def duals(self, argument: Map, push: Array) -> Array:
        """The duals of the rows, whose sum in each variable is `push`."""
        running, place = np.zeros(len(push)), np.zeros(len(push))
        for path in self.paths:
            running[path], place[path] = np.cumsum(push[path]), np.arange(len(push[path]))
        A = argument.matrix
        earlier = 2 * np.arange(argument.size) + (place[A.indices[1::2]] < place[A.indices[::2]])
        return running[A.indices[earlier]] / A.data[earlier]


def frozen(values: Array) -> Array:
    """A contiguous view that is read-only, so that each kernel compiles for one type."""
    return read_only(np.ascontiguousarray(values, float).view())


def _paths(argument: Map) -> list[Any] | None:
    if isinstance(argument, Differences):
        return [slice(first, None, argument.step) for first in range(argument.step)]
    A, width = argument.matrix, argument.width
    if not argument.ties.all() or (np.abs(A.data) != 1).any() or (A.data[::2] == A.data[1::2]).any():
        return None
    first, second = A.indices[::2], A.indices[1::2]
    if len(first) == width - 1 and (first == np.arange(width - 1)).all() and (second == first + 1).all():
        return [slice(None)]
    degree = np.bincount(A.indices, minlength=width)
    count, label = connected_components(
        sp.coo_array((np.ones(len(first)), (first, second)), (width, width)), directed=False
    )
    if degree.max() > 2 or len(first) != width - count:
        return None
    ends = np.flatnonzero(degree == 1)
    ends = ends[np.unique(label[ends], return_index=True)[1]]
    links = np.append(first, np.full(len(ends), width)), np.append(second, ends)
    graph = sp.coo_array((np.ones(len(links[0])), links), (width + 1, width + 1))
    order = depth_first_order(graph, width, directed=False, return_predecessors=False)[1:]
    return np.split(order, np.flatnonzero(np.diff(label[order])) + 1)


class Prox:
    """The table's prox, with each other term's before or after it. A ridge only rescales the argument and the step."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.chains = [Chains.of(term) for term in form.others]

    @cached_property
    def exists(self) -> bool:
        """Whether chaining is exact for this form."""
        form, taken = self.form, np.zeros(self.form.width, bool) if len(self.form.others) > 1 else None
        if form.unread or not form.is_anchored:
            return False
        for (atom, argument, _, _), chains in zip(form.others, self.chains, strict=True):
            plain = isinstance(argument, Selection) and argument.is_plain and not argument.offset.any()
            if chains is None and not (plain and isinstance(atom, Blocks) and form.is_separable):
                return False
            for variables in chains.paths if chains else [argument.index]:  # type: ignore[attr-defined]
                if not self._agrees(variables, "chain" if chains else atom.with_l1):
                    return False
                if taken is not None:
                    if taken[variables].any():
                        return False
                    taken[variables] = True
        return True

    def _agrees(self, variables: Any, order: str | None) -> bool:
        """Whether the table on these variables can be chained with an atom that takes an L1 norm in this order."""
        edges, terms = self.form.entrywise.edges, self.form.entrywise.terms[:, 1:]
        if len(edges) > 1:
            edges, terms = edges[variables], terms[:, :, variables]
        slopes, curvatures, table = terms[:, 0], terms[:, 1], Table(edges, np.zeros((3, 1, 1)))
        if (curvatures != curvatures[:, :1, :1]).any():
            return False
        if order == "before":
            return table.is_conic
        uniform = (slopes == slopes[:, :1]).all() and (edges == edges[0]).all()
        if order == "chain":
            return bool(uniform)
        symmetric = uniform and table.is_conic and not (slopes[..., 0] + slopes[..., -1]).any()
        return bool(not table.is_bounded and (symmetric if order == "after" else not slopes.any()))

    def __call__(self, v: Array, step: float, strengths: Array, duals: list[Array] | None = None) -> Array:
        """The prox at these strengths. The duals of `Form.others` are appended to `duals`."""
        table, terms = self.form.entrywise.at(strengths), list(zip(self.form.others, self.chains, strict=True))
        if not terms:
            return _entrywise(table, v, step)
        x = v if table.is_zero else _entrywise(table, v, step)
        for (atom, argument, role, _), chains in terms:
            if chains is not None:
                fused = chains.prox(v, step * strengths[role])
                if duals is not None:
                    duals.append(chains.duals(argument, (v - fused) / step))
                fused = fused if table.is_zero else _entrywise(table, fused, step)
                x = (
                    fused
                    if len(terms) == 1
                    else np.where(argument.absolute.adjoint(np.ones(argument.size)) > 0, fused, x)
                )
                continue
            index = argument.index  # type: ignore[attr-defined]
            own, x = table.take(index), x.copy()
            shrink = 1 / (1 + step * own.curvatures[0, 0])
            first = v[index] if atom.with_l1 == "after" else x[index]
            steps = np.full(len(index), step if atom.with_l1 == "after" else step * shrink)
            local = atom.times(strengths[role]).shrink(first, steps)
            x[index] = _entrywise(own, local.point, step) if atom.with_l1 == "after" else local.point
            if duals is not None:
                duals.append(local.dual)
        return x


def _entrywise(table: Table, v: Array, step: float) -> Array:
    return table.prox(np.array(v), np.zeros(len(v)), np.full(len(v), step)).point
