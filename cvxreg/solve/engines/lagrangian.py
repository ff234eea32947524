"""Semismooth Newton steps on the augmented Lagrangian of a form (Li, Sun and Toh, 2018).

Each term is replaced by its Moreau envelope about its dual, which rounds its kinks over a zone of width force / sigma.
Newton's method minimises that; the duals then move to the envelope's slopes, and sigma grows.
"""

from dataclasses import dataclass

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Atom, Local, Nuclear, Ordered, Table
from cvxreg.forms.face import Bend, Face, compact_matrix, rows_of, stack_rows
from cvxreg.forms.form import Form
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import Expansion, QuadraticModel
from cvxreg.solve.system import System, factor
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.tolerances import EPS, SAME, TINY

FIRST, GROWTH = 100.0, 100.0
"""sigma starts at this multiple of a row's own curvature, and grows by this factor where the duals settle slowly."""
CURVED_GROWTH = 10.0
"""Norms take many more steps after a large jump."""
MOST_ROUNDS, MOST_STEPS = 40, 400
MOST_STALLS = 3
"""Near the solution, this many rounds or steps without progress mean that only rounding is left. `certify` decides."""
FAINT = 1e-7
"""Where the penalties are this weak beside the loss, only QR can tell their curvature from its rounding."""


@dataclass(frozen=True)
class Rows:
    """A form's rows, one term after another: first the variables themselves, and then those of `Form.others`."""

    matrices: list[Matrix]
    A: Matrix
    """Those of the other terms."""
    sizes: Matrix
    """Its absolute values."""
    offset: Array
    spans: list[slice]
    curvature: Array
    """What the loss opposes to a change in each row."""
    mixed: list[tuple[Nuclear, slice]]
    """The terms whose prox spreads each row's rounding over its whole block."""

    @classmethod
    def of(cls, form: Form, natural: Array) -> "Rows":
        """The rows, where the loss has about this curvature in each variable."""
        matrices = [compact_matrix(term.map.matrix) for term in form.others]
        A = stack_rows(matrices) if matrices else np.zeros((0, form.width))
        ends = np.cumsum([0, form.width, *(term.map.size for term in form.others)]).tolist()
        offset = np.concatenate([np.zeros(form.width), *(term.map.offset for term in form.others)])
        give = (A * A) @ (1 / natural)
        curvature = np.append(natural, 1 / np.where(give > 0, give, 1.0))
        spans = [slice(*pair) for pair in zip(ends, ends[1:], strict=False)]
        mixed = [(t.atom, span) for t, span in zip(form.others, spans[1:], strict=True) if isinstance(t.atom, Nuclear)]
        return cls(matrices, A, abs(A), offset, spans, curvature, mixed)

    def linear(self, z: Array) -> Array:
        """The rows' change for a change in the variables."""
        return np.concatenate([z, self.A @ z])

    def adjoint(self, y: Array) -> Array:
        """The gradient in the variables, for these duals."""
        return y[: self.A.shape[1]] + y[self.A.shape[1] :] @ self.A

    def extent(self, z: Array) -> Array:
        """The size of the terms that each row sums, for variables of these sizes."""
        extent = np.concatenate([z, self.sizes @ z]) + np.abs(self.offset)
        for atom, span in self.mixed:
            extent[span] = atom.each_row(atom.total(extent[span]))
        return extent


class Lagrangian:
    """One minimisation. Gradients are updated by increments, so that rounding perturbs the problem only once."""

    def __init__(self, problem: Problem, rows: Rows, model: QuadraticModel, strengths: Array) -> None:
        self.problem, self.form, self.rows, self.model = problem, problem.regularizer.form, rows, model
        self.atoms: list[Atom] = [
            self.form.entrywise.at(strengths),
            *(t.atom.times(strengths[t.role]) for t in self.form.others),
        ]
        self.curved = not all(isinstance(atom, Table) for atom in self.atoms)
        extent, self.sigma = rows.extent(problem.objective.spread / problem.scale), rows.curvature.copy()
        for atom, span in zip(self.atoms, rows.spans, strict=True):
            force, own = np.zeros(span.stop - span.start) + atom.force(), self.sigma[span]
            straight = 1e4 if isinstance(atom, Table) and not atom.is_bounded else 1.0
            own[:] = atom.largest(np.where(force > 0, np.minimum(own, force / (extent[span] + TINY)), straight * own))
        self.is_faint = bool((self.sigma < FAINT * rows.curvature).any())
        self.sigma *= FIRST
        self.system: System | None = None
        self.stiffness: list[Array] = []
        self.steps, self.damping = 0, 0.0

    def solve(self, z: Array, y: Array, careful: bool) -> tuple[Array, Array]:
        """The minimiser with exact zeros and ties, and the duals of all rows, from a guess at both."""
        rows, problem, self.careful = self.rows, self.problem, careful
        self.loss, before = Expansion(self.model, self.form.coefs(z), careful), np.full(len(y), np.inf)
        accuracy = min(max(self.model.accuracy, 1e-11), 1e-4)
        least, stalls, growth = np.inf, 0, CURVED_GROWTH if self.curved and not careful else GROWTH
        for count in range(MOST_ROUNDS):
            self._keep_ties_visible(rows.linear(z) + rows.offset)
            move, locals_, dual = self._minimize(
                z, rows.linear(z) + rows.offset, y, 1e-3 if count == 0 else accuracy**0.5
            )
            z, gap, y = z + move, np.abs(dual - y) / self.sigma, dual
            resolution = np.minimum(problem.resolution(z[None])[0], problem.objective.spread / problem.scale)
            unmet = gap > (4 * EPS if accuracy < 1e-6 else accuracy) * rows.extent(np.abs(z) + resolution.min())
            left = (gap / rows.extent(np.abs(z) + problem.objective.spread / problem.scale).clip(TINY)).max()
            least, stalls = min(least, left), stalls + (least / 2 <= left <= (1e-15 if count < 12 else 1e-12))
            still = (np.abs(move) <= accuracy * resolution + 4 * EPS * np.abs(z)).all()
            if (still and not unmet.any()) or stalls > MOST_STALLS:
                face = Face(self.form, locals_[0], tuple(locals_[1:]))
                exact = face.snapped(z, problem.natural)
                # Where faces meet, a zero that follows from the others is left as rounding of the size of theirs.
                noise = np.minimum(100 * np.abs(exact - z).max(), 1e-13 * problem.objective.spread / problem.scale)
                noise = np.maximum(noise, SAME * resolution) if rows.mixed else noise
                return np.where(np.abs(exact) <= noise, 0.0, exact), y
            if (slow := unmet & (gap > 1e-3 * before) if count else np.ones(len(y), bool)).any():
                for atom, span in zip(self.atoms, rows.spans, strict=True):
                    self.sigma[span] *= atom.largest(np.where(slow[span], growth, 1.0))
            before = np.maximum(gap, (gap / rows.extent(resolution).clip(TINY)).max() * 1e-2 * rows.extent(resolution))
        raise Unsolved("The duals did not settle")

    def _keep_ties_visible(self, u: Array) -> None:
        """The zone in which entries count as tied must stay wider than their rounding."""
        for atom, span in zip(self.atoms, self.rows.spans, strict=True):
            if isinstance(atom, Ordered):
                most = atom.largest(np.zeros(len(u[span])) + atom.force()) / (1e-12 * atom.largest(np.abs(u[span])))
                self.sigma[span] = np.where(most > 0, np.minimum(self.sigma[span], most), self.sigma[span])

    def _locals(self, u: Array, push: Array) -> tuple[list[Local], Array]:
        found = [
            atom.prox(u[span], push[span], self.step[span])
            for atom, span in zip(self.atoms, self.rows.spans, strict=True)
        ]
        return found, np.concatenate([local.dual for local in found])

    def _minimize(self, z: Array, u: Array, y: Array, accuracy: float) -> tuple[Array, list[Local], Array]:
        """The move to the minimum for these duals, with the atoms' proxes and the new duals there."""
        rows, form, problem, self.step = self.rows, self.form, self.problem, 1 / self.sigma
        move, push = np.zeros(len(z)), y * self.step
        locals_, dual = self._locals(u, push)
        least, stalls, floor = np.inf, 0, 1e-24 * problem.objective.slope * problem.objective.spread
        while True:
            if (steps := self.steps + 1) > MOST_STEPS + 3 * len(z) * self.careful:
                raise Unsolved("Newton's method did not settle")
            self.steps, gradient = steps, form.lift(self.loss.gradient()) + rows.adjoint(dual)
            noise = EPS * (
                self.loss.slope * problem.scale + np.abs(dual[: len(z)]) + np.abs(dual[len(z) :]) @ rows.sizes
            )
            direction = -self._factor(locals_).solve(gradient, noise if self.careful else None)
            if not (slope := float(gradient @ direction)) < 0:
                if np.isnan(slope):
                    raise Unsolved("Newton's method overflowed")
                return move, locals_, dual
            change, bend = rows.linear(direction), self.loss.bend(form.coefs(direction))
            length, found, new = self._search(u, push, change, dual, slope, bend)
            least, stalls = min(least, -slope), stalls + (least / 2 <= -slope and -slope * length <= floor)
            if stalls > MOST_STALLS:
                return move, locals_, dual
            same = all(map(_same_face, locals_, found))
            self.loss.advance(length)
            move, push, locals_, dual = move + length * direction, push + length * change, found, new
            exact, self.damping = (
                length == 1 and same and (self.careful or not self.damping),
                0.0 if length > 0.1 else min(max(self.damping * 10, 1e-6), 1.0) if length < 1e-3 else self.damping,
            )
            if exact and (
                not self.curved or (np.abs(direction) <= accuracy * problem.resolution((z + move)[None])[0]).all()
            ):
                return move, locals_, dual

    def _factor(self, locals_: list[Local]) -> System:
        """The Newton matrix's factor, which is kept while no curvature has changed by more than a thousandth."""
        rows, problem = self.rows, self.problem
        smoothed = [local.smoothed(self.step[span]) for local, span in zip(locals_, rows.spans, strict=True)]
        diagonal = smoothed[0].across + self.damping * (not self.careful) * np.minimum(
            problem.natural, self.sigma[rows.spans[0]] / FIRST
        )
        stiffness = [
            diagonal,
            *(each for local in smoothed[1:] for each in (local.across, local.direction) if each is not None),
        ]
        pairs = zip(stiffness, self.stiffness, strict=False)
        kept = self.system is not None and all(local.rotation is None for local in smoothed)
        if not kept or not all((np.abs(a - b) <= 1e-3 * np.abs(a)).all() for a, b in pairs):
            bend = Bend(
                diagonal,
                tuple((rows_of(A, local), local) for A, local in zip(rows.matrices, smoothed[1:], strict=True)),
            )
            self.system = factor(self.model.curvature, self.form.places, bend, problem.natural, careful=self.careful)
            self.stiffness = stiffness
        assert self.system is not None
        return self.system

    def _search(
        self, u: Array, push: Array, change: Array, dual: Array, slope: float, bend: float
    ) -> tuple[float, list[Local], Array]:
        """A step length at which the derivative, which only rises, is near 0; and what `_locals` gives there."""
        low, at_low, high, at_high, length = 0.0, slope, 1.0, np.inf, 1.0
        for count in range(200):
            locals_, new = self._locals(u, push + length * change)
            rise = slope + length * bend + float((new - dual) @ change)
            if (rise <= -0.01 * slope and (count == 0 or rise >= 0.1 * slope)) or high - low <= 4 * EPS * high:
                break
            low, at_low, high, at_high = (length, rise, high, at_high) if rise < 0 else (low, at_low, length, rise)
            secant = low + (high - low) * at_low / (at_low - at_high)
            halved = (low + high) / 2 if low > high / 4 else np.sqrt(low * high) if low else high / 100
            length = secant if count % 2 == 0 and low < secant < high else halved
        return length, locals_, new


def _same_face(one: Local, other: Local) -> bool:
    held = one.across == np.inf
    if one.cluster is not None or one.rotation is not None:
        return bool((held == (other.across == np.inf)).all())
    return bool(np.where(held, (other.across == np.inf) & (one.point == other.point), other.across < np.inf).all())
