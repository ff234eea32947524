"""Where a finished fit lies in its model's form: the variables, and from them the `Face`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import measure
from cvxreg.errors import InputError
from cvxreg.forms.atoms import Nuclear
from cvxreg.forms.atoms.given import Given
from cvxreg.forms.atoms.nuclear import MOST_ROTATED
from cvxreg.forms.atoms.table import nearest
from cvxreg.forms.face import Face
from cvxreg.forms.form import Form
from cvxreg.forms.loss import SMOOTH
from cvxreg.forms.optimality import balance
from cvxreg.parts.orthonormal import Orthonormal
from cvxreg.parts.specification import GROUPS
from cvxreg.results import Fit
from cvxreg.results.fit import Context
from cvxreg.solve.problem import Problem, regularizer_of
from cvxreg.solve.run import points_at, solve_points
from cvxreg.solve.setup import set_up
from cvxreg.support.arrays import Array, Matrix, Shape, by_row
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import DEFAULT_TOL, ROUNDING

REPORTING = 4.0
"""A fit's rounding, as a multiple of that which `certify` allowed before it was turned into the user's units."""


def units_of(context: Context, shape: Shape) -> Array:
    """What multiplies each flattened coefficient before a penalty sees it."""
    deviation = np.ones(shape[0]) if context.deviation is None else context.deviation
    return np.broadcast_to(by_row(np.where(deviation > 0, deviation, 1.0), np.empty(shape)), shape).ravel()


def require_known_face(form: Form, refusal: str) -> None:
    """Raise an `InputError` with the text `refusal`, in which {} stands for the reason, unless every face is known."""
    reasons = [f"cvxreg cannot read {each}" for each in form.unread]
    for atom, argument, _, _ in form.others:
        if isinstance(atom, Given):
            reasons.append(f"{atom.owner} is known only by its prox")
        elif isinstance(atom, Nuclear) and (argument.size > MOST_ROTATED or not form.is_separable):
            reasons.append(f"a nuclear norm must be of at most {MOST_ROTATED} coefficients, with no other norm on them")
    if reasons:
        raise InputError(refusal.format(reasons[0]))


def needs_response(form: Form) -> bool:
    """Whether the coefficients alone do not show the face. A nuclear norm's is bent by the loss's gradient."""
    return form.width != form.size or not form.is_anchored or any(isinstance(t.atom, Nuclear) for t in form.others)


def held_entries(form: Form, z: Array, strengths: Array) -> tuple[Array, Array]:
    """At each point, which variables stand at a kink of the entrywise table, and its curvature at the others."""
    table = form.entrywise
    bends = nearest(table.edges, table.terms, strengths, z, 0 * z, ROUNDING * np.abs(z))[1]
    return bends == np.inf, np.where(bends == np.inf, 0.0, bends)


@dataclass(frozen=True)
class Placement:
    """A fit as a point of a form."""

    form: Form
    z: Array
    units: Array
    """What multiplies each flattened coefficient before a penalty sees it."""
    least: float
    """Rounding in a row is judged as if each variable had at least this size."""
    duals: Sequence[Array] | None = None

    @classmethod
    def of_coef(cls, form: Form, coef: Array, units: Array, deviation: Array | None) -> "Placement":
        """In a form without variables of its own. `deviation` is that of each column of X, if there is an X."""
        z, least = coef.ravel() * units, 0.0
        if not form.is_separable:
            least = float(np.abs(z).max())
            if deviation is not None and deviation.any():
                scale = np.broadcast_to(by_row(deviation, coef), coef.shape).ravel() / units
                least = min(least, np.abs(z * scale).max() / scale.max())
        return cls(form, z, units, REPORTING * least)

    def of_role(self, role: int) -> "Placement":
        """In the form of one role's terms alone."""
        terms = tuple(term for term in self.form.terms if term.role == role)
        return replace(self, form=replace(self.form, terms=terms), duals=None)

    def subgradients(self, strengths: Array) -> list[Array]:
        """One for each of `Form.others`, away from its limits where the true one is not known."""
        found = []
        for atom, argument, role, _ in self.form.others:
            u, noise = argument(self.z)[None], ROUNDING * argument.absolute(np.abs(self.z) + self.least)[None]
            found.append(atom.nearest(u, 0 * u, strengths[role, None], noise)[0])
        return found

    def face(self, strengths: Array) -> Face:
        """The face under these strengths of the roles."""
        duals = self.subgradients(strengths)
        if self.duals is not None:
            pairs = zip(self.form.others, self.duals, duals, strict=True)
            duals = [known if isinstance(term.atom, Nuclear) else inner for term, known, inner in pairs]
        return Face.of(self.form, self.z, strengths, duals, exact=False, least=self.least)

    def gradient(self, role: int) -> Array:
        """The gradient of one role along its face."""
        z, strengths = self.z, np.eye(len(self.form.constants))[role]
        total = self.form.entrywise.at(strengths).nearest(z[None], 0 * z[None], np.ones(1), ROUNDING * np.abs(z[None]))
        pairs = zip(self.form.others, self.subgradients(strengths), strict=True)
        return sum((term.map.adjoint(dual) for term, dual in pairs), total[0])

    @cached_property
    def to_coef(self) -> Matrix:
        """The matrix that turns a change of the variables into that of the user's flattened coefficients."""
        places, shape = self.form.places, (self.form.size, self.form.width)
        used = np.flatnonzero(places >= 0)
        return sp.csr_array((1 / self.units[places[used]], (places[used], used)), shape)


def plainly_scaled(fits: list[Fit], data: Dataset) -> tuple[list[Fit], Dataset]:
    """The same predictions, from a model that does not standardize its groups."""
    if fits[0].model.standardize != GROUPS:
        return fits, data
    inner = Orthonormal.of(fits[0].model, data)
    return list(map(inner.inner_fit, fits)), inner.data


def placements(fits: Sequence[Fit], data: Dataset, refusal: str) -> Iterator[Placement]:
    """Each fit in its own model's form. Fits that share their parts share the reading of them."""
    moments = measure(data.rows, gram=False) if fits[0].model.standardize else None
    parts: Any = None
    units = units_of(fits[0].context, data.shape)
    for fit in fits:
        if parts != (parts := (fit.model.penalty, *(getattr(c, "penalty", c) for c in fit.model.constraints))):
            regularizer = regularizer_of(fit.model, data, moments, True)
            require_known_face(regularizer.form, refusal)
            problem = set_up(fit.model, data, many=len(fits) > 1) if needs_response(regularizer.form) else None
        if problem is None:
            yield Placement.of_coef(regularizer.form, fit.coef, units, fit.context.column_deviation)
        else:
            yield _solved_again(problem, fit, units, refusal)


def strengths_of(fit: Fit) -> Array:
    """The factor on each role in the fit's Lagrangian."""
    return np.array([1.0, fit.lam, *fit.multipliers])


def _solved_again(problem: Problem, fit: Fit, units: Array, refusal: str) -> Placement:
    """A fit keeps neither its parts' own variables nor its gradient."""
    form, points = problem.regularizer.form, points_at(problem, np.array([fit.lam]))
    points.budgets[0] = [budget.t for budget in fit.model.budgets]
    ((found, route),) = solve_points(problem, points, "auto", DEFAULT_TOL)
    if found.variables is None or found.variables.shape[1] != form.width:
        raise InputError(refusal.format(f"the route {route!r} does not give the penalty's own variables"))
    z, duals = found.variables, None
    if any(isinstance(term.atom, Nuclear) for term in form.others):
        if problem.objective.kind != SMOOTH:
            raise InputError(refusal.format("a nuclear norm needs a smooth loss"))
        gradient = form.lift(problem.objective.evaluate(found.coefs, found.intercepts).gradients)
        duals = [each[0] for each in balance(form, z, gradient, points.strengths(found.multipliers)).duals]
    return Placement(form, z[0], units, 0.0 if form.is_separable else float(problem.resolution(z).min()), duals)


def free_directions(face: Face, held: Sequence[Matrix] = ()) -> tuple[Matrix, Matrix]:
    """The face as the variables `basis @ u` with `rows @ u` = 0, under any further `held` rows too."""
    count, width = len(face.free), face.form.width
    basis = sp.csr_array((np.ones(count), (face.free, np.arange(count))), (width, count))
    basis = basis if face.basis is None else basis @ face.basis
    parts = [sp.csr_array(each) for each in (face.rows, *held) if each is not None]
    if not parts:
        return basis, sp.csr_array((0, basis.shape[1]))
    rows = sp.csr_array(sp.vstack(parts) @ basis)
    rows.eliminate_zeros()
    return basis, rows[np.diff(rows.indptr) > 0]


def null_space(rows: Matrix, scale: Array) -> Array:
    """A basis of the x with `rows @ x` = 0, orthonormal once each entry is multiplied by its `scale`."""
    require_memory(40.0 * max(rows.shape) ** 2, "Finding the directions that the fit leaves free")
    dense = rows.toarray() / scale
    return scipy.linalg.null_space(dense / np.linalg.norm(dense, axis=1, keepdims=True)) / scale[:, None]


def nullity(rows: Matrix) -> int:
    """The dimension of the null space. Rows that each start in a different column are independent."""
    rows = rows.sorted_indices()
    if len(np.unique(rows.indices[rows.indptr[:-1]])) == rows.shape[0]:
        return int(rows.shape[1] - rows.shape[0])
    return null_space(rows, np.ones(rows.shape[1])).shape[1]
