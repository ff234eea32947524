"""Semismooth Newton steps on the augmented Lagrangian of a form (Li, Sun and Toh, 2018).

Each term is replaced by its Moreau envelope about its dual, which rounds its kinks over a zone of width force / sigma.
Newton's method minimises that; the duals then move to the envelope's slopes, and sigma grows.
"""

from typing import NamedTuple

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Atom, Local, Ordered, Table
from cvxreg.forms.face import Face
from cvxreg.solve.engines.tied.rows import FormRows
from cvxreg.solve.quadratic import Expansion, QuadraticModel
from cvxreg.solve.system import System
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS, SAME, TINY

FIRST, GROWTH = 100.0, 100.0
"""sigma starts at this multiple of a row's own curvature, and grows by this factor where the duals settle slowly."""
CURVED_GROWTH = 10.0
"""Norms take many more steps after a large jump."""
MOST_ROUNDS, MOST_STEPS = 40, 400
LONG_ROUND = 40
"""A round that takes this many more steps than there are variables has too large a sigma."""
MOST_STALLS = 3
"""Near the solution, this many rounds or steps without progress mean that only rounding is left. `certify` decides."""


class Start(NamedTuple):
    """A guess at the variables and at the duals of all rows, at some strengths."""

    rows: FormRows
    strengths: Array
    z: Array
    y: Array
    stiffer: float = 1.0
    """A factor on the first sigma. The nearer the guess, the larger it can be."""
    most: int = 0
    """After this many steps the guess is given up. With 0, only the usual limit applies."""


class Lagrangian:
    """One minimisation. Gradients are updated by increments, so that rounding perturbs the problem only once."""

    def __init__(self, model: QuadraticModel, start: Start) -> None:
        rows, strengths = start.rows, start.strengths
        self.problem, self.form, self.rows, self.model, self.start = rows.problem, rows.form, rows, model, start
        self.atoms: list[Atom] = [
            self.form.entrywise.at(strengths),
            *(t.atom.times(strengths[t.role]) for t in self.form.others),
        ]
        self.curved = not all(isinstance(atom, Table) for atom in self.atoms)
        extent, self.sigma = rows.typical, rows.curvature.copy()
        self.force = np.zeros(len(extent))
        for atom, span in zip(self.atoms, rows.spans, strict=True):
            self.force[span] = atom.force()
            force, own = self.force[span], self.sigma[span]
            straight = 1e4 if isinstance(atom, Table) and not atom.is_bounded else 1.0
            own[:] = atom.largest(np.where(force > 0, np.minimum(own, force / (extent[span] + TINY)), straight * own))
        self.faintness = float((self.sigma / rows.curvature).min(initial=1.0))
        """The strength of the weakest kink beside the loss's, if that is less than 1."""
        self.sigma *= FIRST
        for place, share in rows.shares.items():
            self.sigma[rows.spans[place]] *= 2 * share
        for atom, span in rows.mixed:  # the extent there is that of the whole block
            self.sigma[span] = np.minimum(
                self.sigma[span] * atom.each_row(atom.sizes) ** 0.5, FIRST * rows.curvature[span]
            )
        self.system: System | None = None
        self.stiffness: list[Array] = []
        self.steps, self.damping = 0, 0.0

    def solve(self, careful: bool) -> Start:
        """The minimiser with exact zeros and ties, and the duals of all rows."""
        rows, problem, start, self.careful = self.rows, self.problem, self.start, careful
        z, y, self.sigma = start.z, start.y, self.sigma * start.stiffer
        if careful:  # where the columns' effects cancel, the variables are far larger than is typical
            self.sigma[self.force > 0] /= max(np.abs(z * problem.scale).max() / problem.objective.spread, 1.0)
        self.most = start.most or MOST_STEPS + 3 * len(z) * careful
        self.loss, before = Expansion(self.model, self.form.coefs(z), careful), np.full(len(y), np.inf)
        accuracy = min(max(self.model.accuracy, 1e-11), 1e-4)
        least, stalls, growth = np.inf, 0, CURVED_GROWTH if self.curved and not careful else GROWTH
        typical = problem.objective.spread / problem.scale
        u, move, self.change = rows(z), 0 * z, 0 * y
        for count in range(MOST_ROUNDS):
            # After a short move the rows follow by their increments, since fresh rounding could push them off a kink.
            far = np.abs(move * problem.scale).max() > 1e-3 * np.abs(z * problem.scale).max()
            u = rows(z) if far else u + self.change
            self._keep_ties_visible(u)
            move, locals_, dual = self._minimize(z, u, y, 1e-3 if count == 0 else accuracy**0.5)
            if self.crawls:
                z, self.sigma, growth = z + move, self.sigma / GROWTH**2, CURVED_GROWTH
                continue
            z, gap, y = z + move, np.abs(dual - y) / self.sigma, dual
            if self.curved and (np.abs(z) <= EPS**1.5 * typical).all():  # at lambda_max it would shrink for ever
                return start._replace(z=0 * z, y=y)
            resolution = np.minimum(problem.resolution(z[None])[0], typical)
            extent = rows.extent(np.abs(z) + resolution.min())
            # With a tiny sigma the dual's change is lost in its rounding, and only the row itself shows the gap.
            apart = np.abs(u + self.change - np.concatenate([local.point for local in locals_]))
            gap = np.where(apart > 100 * gap + 1e-9 * extent, apart, gap)
            unmet = gap > (4 * EPS if accuracy < 1e-6 else accuracy) * extent
            # Against the largest effect; and more leniently against the largest variable, as a faint column may need.
            by_effect, by_size = (
                (gap / rows.extent(np.abs(z) + size).clip(TINY)).max()
                for size in (typical, resolution + 1e-13 * typical)
            )
            left = max(by_effect, 1e-2 * by_size)
            least, stalls = min(least, left), stalls + (least / 2 <= left <= (1e-15 if count < 12 else 1e-12))
            still = (np.abs(move) <= accuracy * resolution + 4 * EPS * np.abs(z)).all()
            if (still and not unmet.any()) or stalls > MOST_STALLS:
                return self._cleaned(z, y, locals_, resolution)
            if (slow := unmet & (gap > 1e-3 * before) if count else np.ones(len(y), bool)).any():
                for atom, span in zip(self.atoms, rows.spans, strict=True):
                    self.sigma[span] *= atom.largest(np.where(slow[span], growth, 1.0))
            before = np.maximum(gap, (gap / rows.extent(resolution).clip(TINY)).max() * 1e-2 * rows.extent(resolution))
        raise Unsolved("The duals did not settle")

    def _cleaned(self, z: Array, y: Array, locals_: list[Local], resolution: Array) -> Start:
        """With exact zeros and ties, and without duals that only decay toward 0."""
        problem = self.problem
        exact = Face(self.form, locals_[0], tuple(locals_[1:])).snapped(z, problem.natural)
        # Where faces meet, a zero that follows from the others is left as rounding of the size of theirs.
        noise = np.minimum(100 * np.abs(exact - z).max(), 1e-13 * problem.objective.spread / problem.scale)
        noise = np.maximum(noise, SAME * resolution) if self.rows.mixed else noise
        z, y = np.where(np.abs(exact) <= noise, 0.0, exact), np.where(np.abs(y) < EPS**2 * self.force, 0.0, y)
        return self.start._replace(z=z, y=y)

    def _keep_ties_visible(self, u: Array) -> None:
        """The zone in which entries count as tied must stay wider than their rounding."""
        for atom, span in zip(self.atoms, self.rows.spans, strict=True):
            if isinstance(atom, Ordered):
                most = atom.largest(self.force[span]) / (1e-12 * atom.largest(np.abs(u[span])))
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
        move, push, self.change = np.zeros(len(z)), y * self.step, np.zeros(len(y))
        locals_, dual = self._locals(u, push)
        least, stalls, floor = np.inf, 0, 1e-24 * problem.objective.slope * problem.objective.spread
        self.crawls = False
        for _ in range(LONG_ROUND + len(z)):
            if (steps := self.steps + 1) > self.most:
                raise Unsolved("Newton's method did not settle")
            self.steps, gradient = steps, form.lift(self.loss.gradient()) + rows.adjoint(dual)
            noise = rows.noise(self.loss.slope, dual)
            direction = -self._factor(locals_).solve(gradient, noise)
            if not (slope := float(gradient @ direction)) < 0:
                if np.isnan(slope):
                    raise Unsolved("Newton's method overflowed")
                return move, locals_, dual
            change, bend = rows.linear(direction), self.loss.bend(form.coefs(direction))
            # Along a null direction the step is huge, and the first kink lies far nearer.
            size = max(problem.objective.spread, np.abs((z + move) * problem.scale).max())
            first = min(size / np.abs(direction * problem.scale).max(), 1.0)
            length, found, new = self._search(u, push, change, dual, slope, bend, first)
            least, stalls = min(least, -slope), stalls + (least / 2 <= -slope and -slope * length <= floor)
            if stalls > MOST_STALLS:
                return move, locals_, dual
            same = all(map(_same_face, locals_, found))
            self.loss.advance(length)
            self.change += length * change
            move, push, locals_, dual = move + length * direction, push + length * change, found, new
            exact, self.damping = (
                length == 1 and same and (self.careful or not self.damping),
                0.0 if length > 0.1 else min(max(self.damping * 10, 1e-6), 1.0) if length < 1e-3 else self.damping,
            )
            # A round's end need only be near beside how far it moved, since the next starts from there.
            enough = np.maximum(
                accuracy * problem.resolution((z + move)[None])[0], problem.resolution(move[None])[0] / 10
            )
            if exact and (not self.curved or (np.abs(direction) <= enough).all()):
                return move, locals_, dual
        self.crawls = True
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
            self.system = rows.factor(self.model.curvature, diagonal, smoothed[1:], self.careful)
            self.stiffness = stiffness
        assert self.system is not None
        return self.system

    def _search(
        self, u: Array, push: Array, change: Array, dual: Array, slope: float, bend: float, length: float
    ) -> tuple[float, list[Local], Array]:
        """A step length at which the derivative, which only rises, is near 0; and what `_locals` gives there."""
        low, at_low, high, at_high = 0.0, slope, 1.0, np.inf
        for count in range(200):
            locals_, new = self._locals(u, push + length * change)
            rise = slope + length * bend + float((new - dual) @ change)
            if (rise <= -0.01 * slope and (length == 1 or rise >= 0.1 * slope)) or high - low <= 4 * EPS * high:
                break
            low, at_low, high, at_high = (length, rise, high, at_high) if rise < 0 else (low, at_low, length, rise)
            secant = low + (high - low) * at_low / (at_low - at_high)
            halved = (low + high) / 2 if low > high / 4 else np.sqrt(low * high) if low else high / 100
            length = secant if count % 2 == 0 and low < secant < high else halved
            length = min(1e3 * low, 1.0) if high == 1 and at_high == np.inf and rise < 0 else length
        return length, locals_, new


def _same_face(one: Local, other: Local) -> bool:
    held = one.across == np.inf
    if one.cluster is not None or one.rotation is not None:
        return bool((held == (other.across == np.inf)).all())
    return bool(np.where(held, (other.across == np.inf) & (one.point == other.point), other.across < np.inf).all())
