"""A penalty as absolute values, hinges and norms that can each be given a multiple, and a rest that stays as it is."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.data.dataset import Dataset
from cvxreg.errors import InputError
from cvxreg.forms.atoms import Norm, Ordered, Table
from cvxreg.forms.form import FIXED, Form, Term
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.penalties.algebra import Sum, add_up
from cvxreg.parts.penalties.norms import flatten
from cvxreg.selection.placement import Placement
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.tolerances import ROUNDING


@dataclass(frozen=True)
class Hinges:
    """A table as a smooth rest, plus max(below * r, above * r) for each kink's r = u - knot. below <= 0 <= above."""

    term: Term
    kinked: Array
    """Which of each row's knots are kinks."""
    knots: Array
    below: Array
    above: Array

    @classmethod
    def of(cls, term: Term) -> "Hinges":
        """Split a table."""
        table, size = term.atom, term.map.size
        table = Table(
            np.broadcast_to(table.edges, (size, table.pieces + 1)).copy(),
            np.broadcast_to(table.terms, (3, size, table.pieces)).copy(),
        )
        kinked = table.jumps != 0
        knots = np.where(kinked, table.knots, 0.0)
        left = table.slopes[:, :-1] + table.curvatures[:, :-1] * knots
        below = left.clip(-table.jumps, 0.0)
        return cls(term._replace(atom=table), kinked, knots, below, below + table.jumps)

    @property
    def count(self) -> int:
        """The number of kinks."""
        return int(self.kinked.sum())

    def sizes(self, u: Array, noise: Array) -> tuple[Array, Array]:
        """The distance from each kink, and the slope on that side, at one point or at several."""
        r = u[..., None] - self.knots
        r *= np.abs(r) > noise[..., None]
        return np.abs(r)[..., self.kinked], np.where(r < 0, -self.below, self.above)[..., self.kinked]

    def _spread(self, multiples: Any) -> Array:
        spread = np.zeros((*np.shape(multiples)[:-1], *self.kinked.shape))
        spread[..., self.kinked] = multiples
        return spread

    def slopes_on(self, edges: Array, multiples: Array) -> Array:
        """For each row of multiples, the hinges' slopes between these edges, which include their knots."""
        beyond = edges[:, None, :-1] >= self.knots[..., None]
        slopes = np.where(beyond, self.above[..., None], self.below[..., None])
        return (self._spread(multiples)[..., None] * slopes).sum(2)

    def _pieces(self, multiples: Any) -> Array:
        """The terms of a table that holds the hinges alone."""
        count = self.knots.shape[1]
        beyond = np.arange(count + 1) > np.arange(count)[:, None]
        slopes = np.where(beyond, self.above[..., None], self.below[..., None]) * self._spread(multiples)[..., None]
        return np.array([-(slopes * self.knots[..., None]).sum(1), slopes.sum(1), 0 * slopes.sum(1)])

    @cached_property
    def rest(self) -> Table:
        """The table without its kinks."""
        return Table(self.term.atom.edges, self.term.atom.terms - self._pieces(1.0))

    def times(self, multiples: Array) -> Term:
        """The term with these multiples. Rows of several variables that vanish are left out."""
        term = self.term._replace(atom=Table(self.rest.edges, self.rest.terms + self._pieces(multiples)))
        if term.is_entrywise or term.atom.is_bounded:
            return term
        kept = np.flatnonzero(term.atom.terms.any((0, 2)))
        return term._replace(atom=term.atom.take(kept), map=term.map.take(kept))

    def expr(self, u: cp.Expression, multiples: Array) -> cp.Expression:
        """The same in CVXPY. The rest is its first piece's line, and for each piece the integral of its curvature."""
        total: Any = cp.Constant(0.0)
        for knot, below, above, own in zip(
            self.knots.T, self.below.T, self.above.T, self._spread(multiples).T, strict=True
        ):
            total += (own * (above - below) / 2) @ cp.abs(u - knot)
            total += (own * (above + below) / 2) @ (u - knot) if (above + below).any() else 0
        edges, (constant, slope, curvature) = self.rest.edges, self.rest.terms
        start = np.where(np.isfinite(edges[:, 1]), edges[:, 1], 0.0)
        rise, level = slope[:, 0] + curvature[:, 0] * start, constant[:, 0] - curvature[:, 0] * start**2 / 2
        total += rise @ u + level.sum() if rise.any() or level.any() else 0
        for low, high, bend in zip(edges.T[:-1], edges.T[1:], curvature.T / 2, strict=True):
            for has_low, has_high in np.ndindex(2, 2):
                rows = (bend > 0) & (low < high) & (np.isfinite(low) == has_low) & (np.isfinite(high) == has_high)
                if not rows.any():
                    continue
                own, room = u[np.flatnonzero(rows)], (high - low)[rows]
                if has_low and has_high:
                    total += (bend[rows] * room**2) @ cp.huber(cp.pos(own - low[rows]) / room)
                else:
                    outside = cp.pos(own - low[rows]) if has_low else cp.pos(high[rows] - own) if has_high else own
                    total += bend[rows] @ cp.square(outside)
        return total


@dataclass(frozen=True)
class Norms:
    """The Euclidean or largest-entry norms of blocks."""

    term: Term

    @property
    def count(self) -> int:
        """The number of blocks."""
        return len(self.term.atom.sizes)

    def sizes(self, u: Array, noise: Array) -> tuple[Array, Array]:
        """Each norm, and its weight."""
        atom = self.term.atom
        plain = replace(atom, weights=np.ones(self.count))
        return plain.values(u) * (plain.values(u) > plain.values(noise)), atom.weights

    def times(self, multiples: Array) -> Term:
        """The term with these multiples. Blocks that vanish are left out."""
        atom, kept = self.term.atom.times(multiples), np.flatnonzero(multiples)
        return self.term._replace(atom=atom.take(kept), map=self.term.map.take(atom.rows(kept)))

    def expr(self, u: cp.Expression, multiples: Array) -> cp.Expression:
        """The same in CVXPY, with one norm along an axis for each size of block."""
        atom, total = self.term.atom.times(multiples), cp.Constant(0.0)
        u = cp.pos(u) if getattr(atom, "positive", False) else u
        for size in np.unique(atom.sizes):
            same = atom.sizes == size
            blocks = u[atom.starts[same] + np.arange(size)[:, None]]
            total += atom.weights[same] @ cp.norm(blocks, 2 if isinstance(atom, Norm) else "inf", axis=0)
        return total


@dataclass(frozen=True)
class Kinked:
    """The penalty that lambda scales, as the terms that have kinks to reweight and the others."""

    penalty: Penalty
    form: Form
    parts: tuple[Hinges | Norms, ...]
    """One for each term of the form."""
    others: Penalty | None

    @classmethod
    def of(cls, model: Any, data: Dataset) -> "Kinked":
        """Split a model's penalty, or raise an `InputError` that says why it cannot be reweighted."""
        moving = model.terms[0].bind(data.columns)
        own, others, forms = [], [], []
        for penalty in moving.terms if isinstance(moving, Sum) else [moving]:
            form = penalty.form(data.shape)
            parts = [_split(term) for term in form.terms]
            if not form.unread and not any(part and part.count for part in parts):
                others.append(penalty)
                continue
            if form.unread:
                reason = f"cvxreg cannot read {form.unread[0]}. Wrap that term in Fixed, or write it another way"
            elif form.width > form.size:
                reason = "it has variables of its own. Wrap it in Fixed, or write it without them"
            elif not all(parts):
                reason = "it mixes absolute values or norms with other functions. Add those as a penalty of their own"
            else:
                own.append(penalty)
                forms.append((form, FIXED, None))
                continue
            raise InputError(f"{penalty!r} cannot be reweighted: {reason}.")
        if not own:
            raise InputError(f"{moving!r} cannot be reweighted. Use a penalty with absolute values or group norms.")
        form = Form.join(int(np.prod(data.shape)), 1, forms)
        return cls(sum(own[1:], own[0]), form, tuple(map(_split, form.terms)), add_up(others))

    @property
    def count(self) -> int:
        """The number of multiples."""
        return sum(part.count for part in self.parts)

    def sizes(self, at: Placement) -> tuple[Array, Array]:
        """The size of each absolute value and norm, which is exactly 0 at its kink; and its weight."""
        maps = [part.term.map for part in self.parts]
        noises = [ROUNDING * each.absolute(np.abs(at.z) + at.least) for each in maps]
        found = [part.sizes(own(at.z), noise) for part, own, noise in zip(self.parts, maps, noises, strict=True)]
        sizes, weights = map(np.concatenate, zip(*found, strict=True))
        return sizes, weights

    def times(self, multiples: Array) -> Penalty:
        """The whole penalty with these multiples."""
        each = np.split(multiples, np.cumsum([part.count for part in self.parts[:-1]], dtype=int))
        reweighted = Reweighted(self, tuple(each))
        return reweighted if self.others is None else reweighted + self.others


def _split(term: Term) -> Any:
    if isinstance(term.atom, Table):
        return Hinges.of(term)
    return (
        Norms(term)
        if isinstance(term.atom, Norm) or (isinstance(term.atom, Ordered) and term.atom.is_largest)
        else None
    )


@dataclass(frozen=True, eq=False, repr=False)
class Reweighted(Penalty):
    """A penalty with a multiple for each of its absolute values and norms. Its smooth part is unchanged."""

    kinked: Kinked
    multiples: tuple[Array, ...]

    @property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return self.kinked.penalty.nonnegative

    def expr(self, b: cp.Expression) -> Any:
        total, limits = cp.Constant(self.kinked.form.constants[0]), []
        for part, multiples in zip(self.kinked.parts, self.multiples, strict=True):
            atom, argument = part.term[:2]
            u = argument.matrix @ flatten(b) + argument.offset
            total += part.expr(u, multiples)
            for end, sign in ((0, 1), (-1, -1)) if isinstance(atom, Table) else ():
                rows = np.flatnonzero(np.isfinite(atom.edges[:, end]))
                limits += [sign * (u[rows] - atom.edges[rows, end]) >= 0] if len(rows) else []
        return total, limits

    def form(self, shape: Shape) -> Form:
        terms = (part.times(multiples) for part, multiples in zip(self.kinked.parts, self.multiples, strict=True))
        return replace(self.kinked.form, terms=tuple(term for term in terms if term.map.size))

    def latex(self, b: str) -> str:
        return rf"\left[{self.kinked.penalty.latex(b)}\right]_{{\mathrm{{reweighted}}}}"

    def __repr__(self) -> str:
        return f"Reweighted({self.kinked.penalty!r})"
