"""A sum of terms, each an atom of an affine map with its role."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxreg.forms.atoms import Atom, Blocks, Table, piecewise
from cvxreg.forms.atoms.table import nearest
from cvxreg.forms.maps import Map, Selection, Sparse, stack
from cvxreg.support.arrays import Array, Matrix, sum_by

FIXED, MOVING, BUDGETS = 0, 1, 2
"""The roles: the penalty that keeps its strength, the one that lambda scales, and the first budget."""


class Source(NamedTuple):
    """The constraint that a term was read from."""

    part: int
    """The place of its part among the model's constraints."""
    shape: tuple[int, ...]
    owner: Array | None
    """The entry of the constraint that each row belongs to. None stands for one each, in order."""
    down: Any
    up: Any
    """What turns a row's dual into CVXPY's, at its lower and at its upper limit."""

    def dual(self, y: Array) -> Any:
        """The constraint's dual value, from those of the rows."""
        own = y * np.where(y > 0, self.up, self.down) + 0.0
        return (own if self.owner is None else sum_by(self.owner, own, prod(self.shape))).reshape(self.shape)[()]


class Named(NamedTuple):
    """A variable that a part made and named."""

    name: str
    shape: tuple[int, ...]
    start: int
    """Its first place among the parts' own variables, which come last in a form."""


class Term(NamedTuple):
    """atom(map(z)), times the strength of its role. The limits of a table hold at any strength."""

    atom: Any
    map: Map
    role: int = FIXED
    source: Source | None = None

    @property
    def is_entrywise(self) -> bool:
        """Whether it is a table on single variables."""
        return isinstance(self.atom, Table) and isinstance(self.map, Selection)

    def on(self, variables: Array, held: Array | None) -> tuple["Term", Array, float]:
        """The term on some variables, the rows that it keeps, and the value of the blocks that no longer vary."""
        atom, argument = self.atom, self.map.on(variables, held)
        used = argument.counts > 0
        alive = atom.total(used * 1.0) > 0 if isinstance(atom, Blocks) else used
        constant = 0.0 if alive.all() else float(atom.values(argument.offset)[~alive].sum())
        blocks = np.flatnonzero(alive)
        rows = atom.rows(blocks)
        if len(rows):
            atom, inner = atom.take(blocks).without_zeros(~used[rows] & (argument.offset[rows] == 0))
            rows = rows[inner]
        return Term(atom, argument.take(rows), self.role, self.source), rows, constant


@dataclass(frozen=True)
class Entrywise:
    """All the tables on single variables, as one row for each variable and one set of terms for each role."""

    edges: Array
    terms: Array

    @classmethod
    def of(cls, terms: Sequence[Term], roles: int, width: int) -> "Entrywise":
        """The sum of such terms."""
        tables = [_by_variable(term, width) for term in terms] or [Table.of()]
        edges, each = (tables[0].edges, [tables[0].terms]) if len(tables) == 1 else piecewise.aligned(tables)
        stacked = np.zeros((roles, *each[0].shape))
        for term, own in zip(terms, each, strict=False):
            stacked[term.role] += own
        return cls(edges, stacked)

    def at(self, strengths: Array) -> Table:
        """The sum over the roles."""
        return Table(self.edges, (strengths @ self.terms.reshape(len(strengths), -1)).reshape(self.terms.shape[1:]))

    def nearest(self, z: Array, y: Array, strengths: Array) -> tuple[Array, ...]:
        """The subgradients nearest to y, and the curvatures. Only an exact knot counts as one."""
        return nearest(self.edges, self.terms, strengths, z, y, None)

    def take(self, variables: Array) -> "Entrywise":
        """Some of the rows."""
        return self if len(self.edges) == 1 else Entrywise(self.edges[variables], self.terms.take(variables, 2))


def _by_variable(term: Term, width: int) -> Table:
    atom, rows = term.atom, term.map
    assert isinstance(rows, Selection)
    if rows.is_identity and not rows.offset.any():
        return atom
    if not rows.gain.all():  # a constant row that breaks its limits puts the first variable's limits out of order
        used, idle = np.flatnonzero(rows.gain), np.flatnonzero(rows.gain == 0)
        ends = atom.take(idle).edges
        if ((rows.offset[idle] < ends[:, 0]) | (rows.offset[idle] > ends[:, -1])).any():
            return Table.interval(1.0, -1.0)
        if not len(used):
            return Table.of()
        atom, rows = atom.take(used), rows.take(used)
    table = atom.at(rows.gain, rows.offset)
    if rows.is_identity or (len(table.edges) == 1 and rows.size == width and np.bincount(rows.index).max() == 1):
        return table
    others = np.flatnonzero(np.bincount(rows.index, minlength=width) == 0)
    key = np.concatenate([rows.index, others])
    table = Table.join([table, Table.of()], [rows.size, len(others)]) if len(others) else table
    return piecewise.merged(table, np.zeros(len(key)), key)[0]


@dataclass(frozen=True)
class Form:
    """A function of `width` variables. The first `size` are the coefficients, unless `index` says otherwise."""

    size: int
    width: int
    terms: tuple[Term, ...]
    constants: Array
    """One for each role."""
    unread: tuple[str, ...] = ()
    """The subexpressions that are missing from the terms, each with the reason."""
    index: Array | None = None
    """The coefficient that each variable adds to, or -1."""
    origins: tuple[tuple[int, Array], ...] = ()
    """After `on`: for each of `others`, its place and its rows in the whole form."""
    names: tuple[Named, ...] = ()
    copies: int = 0
    """How many of the coefficients `without_copies` has left no variable for."""

    @classmethod
    def of(cls, atom: Atom, argument: Map) -> "Form":
        """One term."""
        return cls(argument.width, argument.width, (Term(atom, argument),), np.zeros(1))

    @classmethod
    def join(cls, size: int, roles: int, parts: Sequence[tuple["Form", int, int | None]]) -> "Form":
        """The sum of forms of one role each, given with their new role and, for a constraint, its place."""
        width, terms, constants = size + sum(form.width - size for form, *_ in parts), [], np.zeros(roles)
        start, names = size, []
        for form, role, place in parts:
            own = form.width - size
            variables = None if width == size else Selection.of(np.r_[:size, start : start + own], width)
            for atom, argument, _, source in form.terms:
                source = None if place is None or source is None else source._replace(part=place)
                terms.append(Term(atom, argument.after(variables) if variables else argument, role, source))
            constants[role] += form.constants[0]
            names += [each._replace(start=each.start + start - size) for each in form.names]
            start += own
        unread = tuple(each for form, *_ in parts for each in form.unread)
        return cls(size, width, tuple(terms), constants, unread, names=tuple(names))

    @cached_property
    def resting(self) -> Array:
        """Where to start: at the kink nearest to 0 at which a table is least, or else within its bounds."""
        edges, zero = self.entrywise.edges, np.zeros(self.width)
        if not (np.isfinite(edges) & (edges != 0)).any():
            return zero
        far = self.entrywise.at(1.0 * (np.arange(len(self.constants)) >= MOVING)).prox(
            zero, zero, np.full(self.width, 1e100)
        )
        return np.where(far.across == np.inf, far.point, zero.clip(edges[:, 0], edges[:, -1]))

    def times(self, factor: float) -> "Form":
        """A multiple."""
        scaled = (term._replace(atom=term.atom.times(factor) if factor else term.atom.domain) for term in self.terms)
        terms = tuple(term for term in scaled if term.atom is not None)
        return Form(self.size, self.width, terms, self.constants * factor, self.unread, names=self.names)

    def after(self, inner: Map) -> "Form":
        """The same function of a linear map of other coefficients."""
        size, own = inner.width, self.width - self.size
        if own:
            inner = stack(
                [
                    inner.after(Selection.of(np.arange(size), size + own)),
                    Selection.of(size + np.arange(own), size + own),
                ]
            )
        terms = tuple(term._replace(map=term.map.after(inner)) for term in self.terms)
        return replace(self, size=size, width=size + own, terms=terms)

    def values(self, z: Array) -> Array:
        """Each role's value at each point."""
        result = np.zeros((len(z), 1)) + self.constants
        for atom, argument, role, source in self.terms:
            if source is None:
                result[:, role] += atom.values(argument(z)).sum(-1)
        return result

    @cached_property
    def entrywise(self) -> Entrywise:
        """The terms that are tables on single variables."""
        return Entrywise.of([term for term in self.terms if term.is_entrywise], len(self.constants), self.width)

    @cached_property
    def others(self) -> tuple[Term, ...]:
        """All other terms."""
        return tuple(term for term in self.terms if not term.is_entrywise)

    @cached_property
    def is_separable(self) -> bool:
        """Whether every row is one variable, so that the subgradients follow from the gradient."""
        used = np.zeros((2, self.width), int)
        for atom, argument, _, _ in self.others:
            if not isinstance(argument, Selection):
                return False
            for side, sign in zip(used, (1, -1), strict=True) if isinstance(atom, Blocks) else ():
                side += np.bincount(argument.index[_reaches(atom, argument, sign)], minlength=self.width)
        return bool(used.max(initial=0) <= 1) and self.is_anchored

    @property
    def is_anchored(self) -> bool:
        """Whether every variable adds to a coefficient."""
        return self.width == self.size if self.index is None else bool((self.index >= 0).all())

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether it is a polynomial in the coefficients, without constraints."""
        tables = all(isinstance(term.atom, Table) and term.atom.is_quadratic for term in self.terms)
        return tables and not self.unread and self.width == self.size

    @cached_property
    def slopes_at_zero(self) -> tuple[Array, Array]:
        """How fast the moving role's entrywise table rises from 0, downward and upward."""
        zero, strengths = np.zeros((2, len(self.entrywise.edges))), np.zeros((2, len(self.constants)))
        strengths[:, MOVING] = 1.0
        low, high = self.entrywise.nearest(zero, zero + [[-np.inf], [np.inf]], strengths)[0]
        return -low, high

    @cached_property
    def is_gauge(self) -> bool:
        """Whether the moving role is all there is, and is one positively homogeneous atom for each variable."""
        if self.unread or len(self.constants) > BUDGETS or self.constants.any() or not self.is_separable:
            return False
        table = self.entrywise
        if not self.others:
            linear = not table.terms[FIXED].any() and not table.terms[MOVING, ::2].any()
            return linear and Table(table.edges, table.terms[MOVING]).is_conic and bool(np.min(self.slopes_at_zero) > 0)
        covered = np.zeros((2, self.width), bool)
        for atom, argument, role, _ in self.terms:
            if role != MOVING or not isinstance(atom, Blocks) or not atom.weights.all() or argument.offset.any():
                return False
            for side, sign in zip(covered, (1, -1), strict=True):
                side[argument.index[_reaches(atom, argument, sign)]] = True  # type: ignore[attr-defined]
        return bool(covered.all())

    @cached_property
    def places(self) -> Array:
        """`index`, written out."""
        return np.r_[: self.size, np.full(self.width - self.size, -1)] if self.index is None else self.index

    def coefs(self, z: Array) -> Array:
        """The coefficients at each point."""
        if self.index is None:
            return z[..., : self.size]
        sums = [sum_by(self.index + 1, each, self.size + 1)[1:] for each in z.reshape(-1, self.width)]
        return np.reshape(sums, (*z.shape[:-1], self.size))

    def named(self, z: Array) -> dict[str, Array]:
        """The named variables at one point."""
        own = z[self.size - self.copies :]
        return {name: own[start : start + prod(shape)].reshape(shape) for name, shape, start in self.names}

    def lift(self, values: Array) -> Array:
        """From one value for each coefficient to one for each variable, with 0 for those that add to none."""
        if self.index is None and self.width == self.size:
            return values
        return values[..., self.places] * (self.places >= 0)

    def on(self, entries: Array, held: Array | None) -> tuple["Form", Array]:
        """The form on some coefficients, and its variables. All others keep their values in `held`, or 0."""
        place = np.full(self.size + 1, -1)
        place[entries] = np.arange(len(entries))
        variables, index = np.concatenate([entries, np.arange(self.size, self.width)]), None
        if self.index is not None:
            inside = np.flatnonzero((place[self.index] >= 0) | (self.index < 0))
            variables = inside[np.argsort(place[self.index[inside]], kind="stable")]
            index = place[self.index[variables]]
        if held is not None:
            held = held.copy()
            held[variables] = 0.0
        terms, origins, constants, count = [], [], self.constants.copy(), 0
        for term in self.terms:
            smaller, rows, constant = term.on(variables, held)
            constants[term.role] += constant
            if len(rows):
                terms.append(smaller)
                origins += [] if term.is_entrywise else [(count, rows)]
            count += not term.is_entrywise
        form = Form(len(entries), len(variables), tuple(terms), constants, self.unread, index, tuple(origins))
        vars(form)["entrywise"] = self.entrywise.take(variables)
        return form, variables

    def quadratic(self, role: int) -> Matrix:
        """The Hessian of a role, from the first piece of each table."""
        total = sp.csr_array((self.width, self.width))
        for atom, argument, own, _ in self.terms:
            if own == role and atom.curvatures.any():
                A = argument.matrix
                total = total + A.T @ sp.diags_array(np.broadcast_to(atom.curvatures[:, 0], argument.size)) @ A
        return total

    def without_copies(self) -> "Form":
        """The form in which each coefficient that only ever appears in one row is replaced by that row.

        b = u + v, or a penalty on b - u, thus becomes a sum of variables that share a column of X.
        """
        if self.width == self.size or self.unread or not self.terms:
            return self
        whole = stack([term.map for term in self.terms])
        A, own = whole.matrix, self.width - self.size
        on_coefs = sp.coo_array(A[:, : self.size])
        once = np.bincount(on_coefs.col, minlength=self.size)[on_coefs.col] == 1
        alone = once & (np.bincount(on_coefs.row)[on_coefs.row] == 1) & (whole.counts[on_coefs.row] > 1)
        # A constraint keeps all its rows, since its dual has an entry for each.
        alone &= np.repeat([t.source is None for t in self.terms], [t.map.size for t in self.terms])[on_coefs.row]
        rows, coefs, gains = on_coefs.row[alone], on_coefs.col[alone], on_coefs.data[alone]
        shares = sp.coo_array(A[rows][:, self.size :])
        if (
            not len(rows)
            or whole.offset[rows].any()
            or np.bincount(shares.col).max() > 1
            or (shares.data != -gains[shares.row]).any()
        ):
            return self
        index = np.r_[: self.size, np.full(own, -1)]
        index[self.size + shares.col] = coefs[shares.row]
        # The coefficient's place is taken by what is left of it: b less its shares.
        change = sp.eye_array(self.width) + sp.coo_array(
            (np.ones(shares.nnz), (coefs[shares.row], self.size + shares.col)), (self.width,) * 2
        )
        terms = [
            term._replace(map=term.map.after(Sparse(sp.csr_array(change), np.zeros(self.width)))) for term in self.terms
        ]
        form = Form(self.size, self.width, tuple(terms), self.constants)
        edges = np.broadcast_to(form.entrywise.edges[:, [0, -1]], (self.width, 2))
        kept = np.setdiff1d(np.arange(self.width), coefs[~edges[coefs].any(1)])
        each = (term._replace(map=term.map.on(kept, None)) if term.source else term.on(kept, None)[0] for term in terms)
        terms = [term for term in each if term.map.size]
        return Form(
            self.size,
            len(kept),
            tuple(terms),
            self.constants,
            index=index[kept],
            names=self.names,
            copies=self.width - len(kept),
        )


def _reaches(atom: Atom, argument: Any, sign: int) -> Array:
    """The rows of a selection that count when their variable has this sign."""
    return argument.gain * sign > 0 if getattr(atom, "positive", False) else argument.gain != 0
