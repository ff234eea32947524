"""A model's penalties and constraints, bound to the columns: as a form, and as cone programs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.compile import Compiled, Declared, compile_function, in_cvxpy
from cvxreg.cones.program import PSD, Program, at_most, stack
from cvxreg.forms.form import BUDGETS, FIXED, MOVING, Entrywise, Form
from cvxreg.forms.maps import Selection
from cvxreg.forms.read import read
from cvxreg.parts.base import MOST_COMPARED, fingerprint
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.declare import box_of
from cvxreg.parts.penalties.base import Evaluator, Penalty
from cvxreg.solve.records import Points
from cvxreg.support.arrays import Array, Shape


@lru_cache(32)
def _kept_form(key: Hashable) -> list[Form]:
    """Where the form of some built-in parts is kept, since it is the same in every fit, fold and resample."""
    return []


@dataclass(frozen=True)
class Regularizer:
    """Everything but the loss, as functions of theta: the coefficients times `units`."""

    shape: Shape
    terms: tuple[Penalty | None, ...]
    """One for each role: the fixed penalty, the moving penalty, and each budget's."""
    constraints: tuple[Constraint, ...]
    units: Array | None
    """One per flattened entry, or None for 1."""
    reads: bool = True
    """False for the solvers that must stay an independent check on `read`."""
    entries: Array | None = None
    """In a working set, the coefficients that vary."""
    whole: "Regularizer | None" = None

    @property
    def size(self) -> int:
        """The number of coefficients that vary."""
        return prod(self.shape) if self.entries is None else len(self.entries)

    @property
    def budget_count(self) -> int:
        """The number of budgets."""
        return len(self.terms) - BUDGETS

    @cached_property
    def parts(self) -> list[tuple[Any, Form, int, int | None]]:
        """Each penalty and constraint with its form, its role, and for a constraint its place."""
        parts: list[Any] = [(t, t.form(self.shape), role, None) for role, t in enumerate(self.terms) if t is not None]
        return parts + [(each, self._read(each), FIXED, place) for place, each in enumerate(self.constraints)]

    def _read(self, constraint: Constraint) -> Form:
        with in_cvxpy():
            b = cp.Variable(self.shape)
            form = read(b, cp.Constant(0.0), constraint.declare(b), compare=not constraint.is_built_in)
        if self.units is None:
            return form
        return form.after(Selection(np.arange(self.size), 1 / self.units, np.zeros(self.size), self.size))

    @cached_property
    def form(self) -> Form:
        """The sum of the parts' forms."""
        if not self.reads:
            return Form(
                self.size, self.size, (), np.zeros(len(self.terms)), ("all of it, as this solver does not read",)
            )
        try:
            key = fingerprint((self.shape, self.terms, self.constraints, self.units if self.constraints else None))
        except TypeError:
            key = None
        kept = [] if key is None or self.size > MOST_COMPARED else _kept_form(key)
        if not kept:
            form = Form.join(self.size, len(self.terms), [part[1:] for part in self.parts]).without_copies()
            edges = form.entrywise.edges
            crossed = ("limits that cross, if only by rounding",) * bool((edges[:, 0] > edges[:, -1]).any())
            kept.append(replace(form, unread=form.unread + crossed) if crossed else form)
        return kept[0]

    @cached_property
    def variables(self) -> Array:
        """The places of the form's variables among those of the whole."""
        return np.arange(self.form.width)

    def restrict(self, entries: Array, held: Array | None) -> "Regularizer":
        """On some coefficients. The form's other variables keep their values in `held`, or 0."""
        smaller = replace(self, entries=entries, whole=self)
        vars(smaller)["form"], vars(smaller)["variables"] = self.form.on(entries, held)
        return smaller

    def rotated(self, columns: int) -> "Regularizer":
        """An isotropic one on that many combinations of the columns."""
        shape = (columns, *self.shape[1:])
        terms = tuple(term and term.of(sp.eye_array(self.shape[0], columns)) for term in self.terms)
        smaller = Regularizer(shape, terms, (), None, self.reads)
        vars(smaller)["form"] = self.form.on(np.arange(prod(shape)), None)[0]
        return smaller

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """The limits that `Bounds` put on theta."""
        lower, upper = box_of(self.constraints, self.shape)
        return (lower, upper) if self.units is None else (lower * self.units, upper * self.units)

    @cached_property
    def evaluators(self) -> list[Evaluator]:
        """Each role's value as a function of theta, by CVXPY."""
        # Where the terms were compiled, their expressions need not be built a second time.
        compiled = vars(self).get("_compiled_terms")
        return [
            (lambda _: 0.0) if term is None else (compiled and compiled[role].evaluate) or term.evaluator(self.shape)
            for role, term in enumerate(self.terms)
        ]

    def values(self, coefs: Array) -> Array:
        """Each role's value at each flattened theta."""
        if not self.form.unread and self.form.width == self.size and self.form.index is None:
            return self.form.values(coefs)
        if self.whole is not None:
            spread = np.zeros((len(coefs), self.whole.size))
            spread[:, self.entries] = coefs
            return self.whole.values(spread)
        return np.array(
            [
                [evaluate(coef.reshape(self.shape)) for evaluate in self.evaluators]
                for coef in coefs[:, : prod(self.shape)]
            ]
        )

    def overspent(self, coefs: Array, points: Points, tol: float) -> Array:
        """Whether each theta exceeds a budget other than 0, on that budget's own scale."""
        if not self.budget_count:
            return np.zeros(len(coefs), bool)
        spent = self.values(coefs if self.whole else coefs.clip(*self.box))[:, BUDGETS:]
        return ((points.budgets != 0) & ~(spent <= points.budgets + tol * np.abs(points.budgets))).any(1)

    def still_feasible(self, before: Array, after: Array) -> bool:
        """Whether a changed theta is known to meet the constraints as well as the earlier one did."""
        old, new = (
            [
                made
                for each in self.constraints
                for made in self._declare(each, cp.Constant(theta.reshape(self.shape)))[1]
            ]
            for theta in (before, after)
        )
        pairs = zip(old, new, strict=True)
        return all(not now.variables() and np.max(now.violation()) <= np.max(was.violation()) for was, now in pairs)

    @cached_property
    def _compiled_terms(self) -> list[Compiled | None]:
        return [None if term is None else compile_function(term.declare, self.shape) for term in self.terms]

    @property
    def is_semidefinite(self) -> bool:
        """Whether a penalty has a semidefinite cone, which a working set would not make smaller."""
        return any(each is not None and PSD in each.program.cones.kind for each in self._compiled_terms)

    @cached_property
    def _compiled_constraints(self) -> list[Compiled]:
        return [compile_function(partial(self._declare, each), self.shape) for each in self.constraints]

    def _declare(self, constraint: Constraint, theta: cp.Expression) -> Declared:
        b = theta if self.units is None else cp.multiply(1 / self.units.reshape(self.shape), theta)
        return cp.Constant(0.0), constraint.declare(b)

    def program(self, point: Points) -> tuple[Program, Array]:
        """The constraints, budgets and penalties as one cone program; and each budget's row in it, or -1."""
        if self.whole is not None:
            assert self.entries is not None
            program, limits = self.whole.program(point)
            program, kept = program.restrict(self.entries)
            return program, np.where(kept[limits], np.cumsum(kept)[limits] - 1, -1)
        terms = [
            Program(self.size, np.zeros(self.size)) if each is None else each.program for each in self._compiled_terms
        ]
        constraints = [each.program for each in self._compiled_constraints]
        budgets = [at_most(term, t) for term, t in zip(terms[BUDGETS:], point.budgets[0], strict=True)]
        ends = np.cumsum([part.m for part in constraints + budgets], dtype=int)
        program = stack([*constraints, *budgets, terms[FIXED], terms[MOVING].times(point.lams[0])])
        return program, ends[len(constraints) :] - 1

    def duals_of_program(self, y: Array) -> tuple[object, ...]:
        """What `Fit.duals` shows, from the duals of `program`."""
        duals = []
        for constraint, compiled in zip(self.constraints, self._compiled_constraints, strict=True):
            duals.append(constraint.dual(compiled.duals(y[: compiled.program.m]), self.shape))
            y = y[compiled.program.m :]
        return tuple(duals)

    @cached_property
    def _unconstrained(self) -> Entrywise:
        form = self.form
        return Entrywise.of([t for t in form.terms if t.is_entrywise and not t.source], len(self.terms), form.width)

    def duals_of_form(
        self, z: Array, strengths: Array, entry_duals: Array, duals: Sequence[Array]
    ) -> tuple[object, ...]:
        """The same from those of the form. What the penalties leave at a bound goes to its first row."""
        left = entry_duals - self._unconstrained.nearest(z[None], entry_duals[None], strengths[None])[0][0]
        values: list[list[Any]] = [[] for _ in self.constraints]
        others = iter(duals)
        for term in self.form.terms:
            y = None if term.is_entrywise else next(others)
            if term.source is None:
                continue
            if y is None:
                rows: Any = term.map
                gain = np.where(rows.gain != 0, rows.gain, 1.0)
                wanted, y = left[rows.index] / gain, np.zeros(rows.size)
                limit = (np.where(wanted > 0, term.atom.edges[:, 1], term.atom.edges[:, 0]) - rows.offset) / gain
                binding = np.flatnonzero((rows.gain != 0) & (z[rows.index] == limit))
                first = binding[np.unique(rows.index[binding], return_index=True)[1]]
                y[first] = wanted[first]
                left = left - rows.adjoint(y)
            values[term.source.part].append(term.source.dual(y))
        return tuple(each.dual(own, self.shape) for each, own in zip(self.constraints, values, strict=True))

    @property
    def vanishes(self) -> bool:
        """Whether a large enough lambda is known to hold every coefficient at exactly 0."""
        form = self.form
        with np.errstate(invalid="ignore"):
            down, up = np.broadcast_to(form.slopes_at_zero, (2, form.width))
        kinked, free = (down > 0) & (up > 0), (down >= 0) & (up >= 0)
        for atom, argument, role, _ in form.others:
            if (
                role == MOVING
                and isinstance(argument, Selection)
                and not argument.offset.any()
                and atom.is_coercive
                and atom.gauges(argument.offset) is not None
            ):
                kinked[argument.index[atom.each_row(atom.weights) > 0]] = True
        return bool((kinked & free).all())

    def held(self, points: Points) -> Array:
        """The coefficients that are known to stay bounded at all these points, whatever the loss does."""
        if self.form.is_gauge and points.lams.all():
            return np.ones(self.size, bool)
        form, strengths = self.form, points.one(0).strengths(np.ones((1, self.budget_count)))
        strengths[0, MOVING] = points.lams.all()
        table = form.entrywise.at(strengths[0])
        ends = (
            np.isfinite(table.edges[:, [0, -1]])
            | (table.curvatures[:, [0, -1]] > 0)
            | (table.slopes[:, [0, -1]] * [-1, 1] > 0)
        )
        held = np.broadcast_to(ends.all(1), form.width).copy()
        if table.slopes[:, [0, -1]].prod(1).max() <= 0:  # no linear term works against the norms
            for atom, argument, role, _ in form.others:
                if strengths[0, role] and isinstance(argument, Selection) and atom.is_coercive:
                    held[argument.index[(argument.gain != 0) & (atom.each_row(atom.weights) > 0)]] = True
        loose = np.bincount(form.places[~held] + 1, minlength=form.size + 1)[1:]
        return (loose == 0) | (np.isfinite(self.box).all(0) if self.constraints and self.whole is None else False)
