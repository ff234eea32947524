"""Block coordinate descent, accelerated by Anderson extrapolation and finished by Newton's method on the face."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.atoms import Exclusive, Norm, Ordered, Table, piecewise
from cvxreg.forms.face import Face
from cvxreg.forms.form import MOVING, Entrywise, Form, Term
from cvxreg.forms.maps import Selection
from cvxreg.forms.optimality import balance
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.engines.active_set import MOST_DENSE
from cvxreg.solve.engines.base import Penalized, Trail
from cvxreg.solve.engines.descent_rays import Rays
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.solve.system import System, factor
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import DAMPING

PLAIN, ONE_SIDED, ROUND, NORM, EXCLUSIVE, LARGEST = range(6)
"""The kinds of block that the kernel knows. A round one is a norm with no table, on columns of like size."""
VECTORS = 1
"""The row of `Arrangement.blocks` that holds the round blocks' eigenvectors."""
LIKE_SIZE = 1e4
"""The largest ratio within a round block's diagonal. A rotation spreads the largest entry's rounding over all."""
LANES = 32
"""A root's rows are padded to a multiple of this, so that vector instructions leave no remainder."""
SWEEPS = 6
MOST_ROUNDS, MOST_KNOTS = 400, 100
SLOW = 16
"""Newton steps come this much sooner once sweeps alone have proved too slow."""
LARGEST_BLOCK = 400


def _kind(atom: Any) -> int | None:
    if isinstance(atom, Norm):
        return ONE_SIDED if atom.positive else NORM
    return (
        EXCLUSIVE if isinstance(atom, Exclusive) else LARGEST if isinstance(atom, Ordered) and atom.is_largest else None
    )


def _distinct(form: Form) -> list[tuple[Term, Array]] | None:
    """Each set of blocks once, with its weights in each role; or None unless they are disjoint and of known kinds."""
    found: list[tuple[Term, Array]] = []
    for term in form.others:
        atom, rows = term.atom, term.map
        if _kind(atom) is None or not isinstance(rows, Selection) or rows.offset.any() or not rows.gain.all():
            return None
        own: tuple[Any, ...] = (_kind(atom), atom.sizes, rows.index, rows.gain)
        for other, weights in found:
            theirs: Any = other.map
            pairs: Any = zip(own, (_kind(other.atom), other.atom.sizes, theirs.index, theirs.gain), strict=True)
            if all(np.array_equal(*pair) for pair in pairs):
                weights[term.role] += atom.weights
                break
        else:
            found.append((term, np.outer(np.arange(len(form.constants)) == term.role, atom.weights)))
    alone = Form(form.size, form.width, tuple(term for term, _ in found), form.constants, index=form.index)
    return found if alone.is_separable else None


def _aligned(size: int, first: int = 0) -> Array:
    """Zeros, with entry `first` at the start of a cache line. A load across two lines costs as much as two."""
    room = np.zeros(size + 8)
    skipped = (-room.ctypes.data // 8 - first) % 8
    return room[skipped : skipped + size]


def _padded(matrix: Array) -> Array:
    length = -(-matrix.shape[1] // LANES) * LANES
    result = _aligned(len(matrix) * length).reshape(-1, length)
    result[:, : matrix.shape[1]] = matrix
    return result


class Arrangement:
    """The form and a Hessian as the kernel reads them. The Hessian is itself, or its root where that is smaller."""

    def __init__(self, form: Form, curvature: Curvature) -> None:
        self.curvature, width, roles = curvature, form.width, len(form.constants)
        size = curvature.size
        self.factored = curvature.is_full and size > 1.5 * curvature.row_count and curvature.has_root(size)
        self.M = _padded(curvature.root().T) if self.factored else curvature.dense
        self.index, covered, parts = form.places, np.zeros((2, width), bool), []
        for term, weights in _distinct(form) or ():
            rows: Any = term.map
            parts.append((rows.index, rows.gain, term.atom.sizes, np.full(weights.shape[1], _kind(term.atom)), weights))
            for side, sign in zip(covered, (1, -1), strict=True):
                side[rows.index[(rows.gain * sign > 0) | (_kind(term.atom) != ONE_SIDED)]] = True
        alone = np.flatnonzero(~covered.all(0))
        gains, kinds = np.where(covered[0, alone], -1.0, 1.0), np.where(covered[:, alone].any(0), ONE_SIDED, PLAIN)
        parts.append((alone, gains, np.ones(len(alone), np.intp), kinds, np.zeros((roles, len(alone)))))
        self.members, self.gains, sizes, self.kinds, self.weights = (
            np.concatenate(each, -1) for each in zip(*parts, strict=True)
        )
        self.starts = np.concatenate([[0], sizes.cumsum()])
        table = form.entrywise
        if (self.kinds == EXCLUSIVE).any():
            edges, terms = piecewise.aligned([Table(table.edges, each) for each in table.terms], np.zeros((1, 1)))
            table = Entrywise(edges, np.array(terms))
        self.edges, self.terms = (
            np.ascontiguousarray(np.broadcast_to(table.edges, (width, table.edges.shape[1]))),
            table.terms[:, 1:],
        )
        require_memory(32.0 * (sizes @ sizes), "The groups' Hessians")
        self.blocks, starts = np.empty((2, sizes @ sizes)), (sizes**2).cumsum() - sizes**2
        self.rows, self.spectra = self.index[self.members].astype(np.uintp), np.empty(len(self.members))
        bare = np.isinf(self.edges).all(1) & ~self.terms.any((0, 1, 3))
        for size in np.unique(sizes):
            same = np.flatnonzero(sizes == size)
            entries = self.index[self.members[places := self.starts[same, None] + np.arange(size)]]
            blocks = (
                (root := self.M[entries]) @ root.mT
                if self.factored
                else self.M[entries[..., None], entries[..., None, :]]
            )
            self.blocks[0, starts[same, None] + np.arange(size**2)] = blocks.reshape(len(same), -1)
            if (fit := (self.kinds[same] == NORM) & bare[self.members[places]].all(1)).any():
                self._rotate(same[fit], starts[same[fit]], places[fit], blocks[fit])
        self.round = self.kinds == ROUND

    def _rotate(self, groups: Array, starts: Array, places: Array, blocks: Array) -> None:
        """Make round those of these norms whose columns are of like size, in the units of their gains."""
        blocks = blocks / (self.gains[places][:, None] * self.gains[places][..., None])
        diagonal = blocks.diagonal(0, 1, 2)
        like = diagonal.max(1) < LIKE_SIZE * diagonal.min(1)
        values, vectors = np.linalg.eigh(blocks[like])
        self.kinds[groups[like]], self.spectra[places[like]] = ROUND, np.maximum(values, DAMPING * values[:, -1:])
        self.blocks[VECTORS, starts[like, None] + np.arange(blocks[0].size)] = vectors.reshape(-1, blocks[0].size)

    def table(self, strengths: Array) -> Array:
        """Each variable's slopes and curvatures."""
        result = np.empty((2, len(self.edges), self.terms.shape[3]))
        result[:] = np.tensordot(strengths, self.terms, 1) if self.terms.any() else 0.0
        return result

    def slopes(self, r: Array) -> Array:
        """The change in each variable's gradient for a change in r."""
        return (self.M @ r if self.factored else r)[self.index]


class CoordinateDescent(Penalized):
    """Takes any table, with disjoint blocks of norms. Each update uses the newest values of the others."""

    name = "coordinate descent"
    layout: Arrangement | None = None
    rays: Rays | None = None
    slow = False
    """Whether sweeps alone have proved too slow, as they will again further down a path."""
    trail = Trail()

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        lacking = "penalties that separate into disjoint blocks, and no constraints but bounds"
        return super().refusal(problem) or (lacking if _distinct(problem.regularizer.form) is None else None)

    @classmethod
    def most_columns(cls, problem: Problem) -> int:
        objective = problem.objective
        if any(term.atom.sizes.max() > LARGEST_BLOCK for term in problem.regularizer.form.others):
            return 0
        by_rows = objective.block is not None and objective.predictor.width == 1 and objective.block.X.is_full
        return len(objective.column_scale) if by_rows else MOST_DENSE // objective.predictor.width

    def restrict(self, problem: Problem, previous: Self | None) -> Self:
        smaller = super().restrict(problem, previous)
        if previous is not None:
            smaller.slow = previous.slow
            smaller.trail = previous.trail.grown(smaller.x)
        return smaller

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        from cvxreg.solve.engines.descent_kernel import sweeps

        if self.layout is None or self.layout.curvature is not model.curvature:
            self.layout, self.rays = Arrangement(self.form, model.curvature), None
        layout, self.centre, self.base = self.layout, model.centre, self.form.lift(model.gradient)
        fixed = (
            layout.M,
            layout.factored,
            layout.rows,
            layout.blocks,
            layout.spectra,
            layout.members,
            layout.gains,
            layout.starts,
            layout.kinds,
        )
        limits = (self.base, self.form.lift(model.allowance), layout.edges)
        state = _aligned((d := len(self.x)) + layout.M.shape[1], d)
        state[:] = self._state(self.x)
        history, result = np.empty((SWEEPS, len(state))), np.empty((len(strengths), d))
        for place, strength in enumerate(strengths):
            weights = layout.table(strength), strength @ layout.weights
            if (guess := self._extrapolate(strength, model)) is not None:
                self._try(state, self._state(guess), strength)
            if self.trail.strengths[-1:] != (strength[MOVING:].sum(),):
                self.rays = None
            sweep, rounds = partial(sweeps, *fixed, *limits, *weights, state), 0
            for _ in range(MOST_ROUNDS):
                if not (count := self._round(sweep, state, history, weights[1])):
                    break
                if count == SWEEPS:
                    self._try(state, _anderson(history, d, layout), strength)
                rounds += 1
                # Take a Newton step once the sweeps have cost more than its factorization will.
                order = min(int(np.count_nonzero(state[:d])), 2 * model.curvature.row_count)
                if rounds >= (4 + order**2 / (40 * layout.M.shape[1])) / (SLOW if self.slow else 1):
                    self.slow = True
                    self._newton(state, strength)
                    rounds = 0
            else:
                raise Unsolved("Coordinate descent did not converge")
            result[place] = state[:d]
            self.trail = self.trail.after(strength, result[place])
        self.x = result[-1].copy()
        return result

    def _round(self, sweep: Callable[[Array, bool], int], state: Array, history: Array, weights: Array) -> int:
        """As many sweeps as `history` holds, or as are needed. On a root, a step along the rays follows each."""
        assert self.layout is not None
        layout = self.layout
        if not (layout.factored and layout.round.any()):
            return sweep(history, True)
        for count in range(len(history)):
            if not sweep(history[count : count + 1], count == 0):
                return count
            if self.rays is None or self.rays.left <= 0:
                self.rays = Rays.of(layout, weights, state)
            if self.rays is not None:
                self.rays.step(state, self.base)
                history[count] = state
        return len(history)

    def _extrapolate(self, strength: Array, model: QuadraticModel) -> Array | None:
        if model.centre.any():  # a Newton step, whose centre is already the best guess
            return model.centre if self.form.index is None else None
        guess = self.trail.guess(strength)
        return None if guess is None else self._within_pieces(guess, self.trail.minima[-1])

    def _pieces(self, x: Array) -> tuple[Array, Array]:
        """The nearest knots on either side."""
        assert self.layout is not None
        edges, x = self.layout.edges, x[:, None]
        return np.where(edges <= x, edges, -np.inf).max(1), np.where(edges >= x, edges, np.inf).min(1)

    def _within_pieces(self, moved: Array, x: Array) -> Array:
        """A point with each entry stopped at the first knot on its way from x, and left at 0 if it was there."""
        assert self.layout is not None
        if np.isfinite(self.layout.edges).any():
            moved = moved.clip(*self._pieces(x))
        return np.where((x == 0) & bool(self.form.others), 0.0, moved)

    def _state(self, x: Array) -> Array:
        assert self.layout is not None
        moved, M = self.form.coefs(x) - self.centre, self.layout.M
        return np.concatenate([x, moved @ M if moved.any() else np.zeros(M.shape[1])])

    def _try(self, state: Array, trial: Array, strength: Array) -> bool:
        """Move to a trial state if it is feasible and no worse."""
        assert self.layout is not None
        d, edges = len(self.x), self.layout.edges
        if ((trial[:d] < edges[:, 0]) | (trial[:d] > edges[:, -1])).any():
            return False
        before, after = self.form.values(np.array([state[:d], trial[:d]])) @ strength
        move, middle = trial - state, (trial[d:] + state[d:]) / 2
        bend = move[d:] @ middle if self.layout.factored else move[:d] @ middle[self.layout.index]
        better = bool(after - before + self.base @ move[:d] + bend <= 1e-15 * abs(before))
        if better:
            state[:] = trial
        return better

    def _newton(self, state: Array, strength: Array) -> None:
        """A damped Newton step on the face."""
        assert self.layout is not None
        form, x = self.form, state[: len(self.x)]
        found = balance(form, x[None], (self.base + self.layout.slopes(state[len(x) :]))[None], strength[None])
        face = Face.of(form, x, strength, [each[0] for each in found.duals])
        free, direction = face.free, np.zeros(len(x))
        system = factor(
            self.layout.curvature, form.places[free], face.bend.on(free), self.problem.natural[free], face.basis, False
        )
        low, high = self._pieces(x)
        if (self.layout.kinds == ONE_SIDED).any():
            low, high = np.where(x > 0, np.maximum(low, 0.0), low), np.where(x < 0, np.minimum(high, 0.0), high)
        direction[free] = _bent_step(system, found.residual[0, free], (low - x)[free], (high - x)[free])
        for length in (1.0, 0.3, 0.1, 0.03):
            if self._try(state, self._state(self._within_pieces(x + length * direction, x)), strength):
                return


def _bent_step(system: System, gradient: Array, low: Array, high: Array) -> Array:
    """Follow the Newton step, and hold each variable at the limit that it meets. One factor serves all the way."""
    step, rest, held = np.zeros(len(gradient)), -system.solve(gradient), np.zeros((0, len(gradient)))
    stopped = np.zeros(len(gradient), bool)
    for _ in range(MOST_KNOTS):
        limits = np.where(rest > 0, high, low)
        lengths = np.divide(limits - step, rest, out=np.ones(len(step)), where=rest != 0)
        if not len(step) or (length := lengths[j := lengths.argmin()]) >= 1:
            return step + rest
        step, rest = step + length * rest, (1 - length) * rest
        column = system.solve(1.0 * (np.arange(len(step)) == j)) - held[:, j] @ held
        if not column[j] > 0:
            break
        step[j], rest = limits[j], rest - column * (rest[j] / column[j])
        held, stopped[j] = np.vstack([held, column / np.sqrt(column[j])]), True
        rest[stopped] = 0.0
    return step


def _anderson(history: Array, d: int, layout: Arrangement) -> Array:
    """The affine combination of the states whose combined move is smallest in the Hessian's norm."""
    moves = history[1:] - history[:-1]
    x, r = moves[:, :d], moves[:, d:]
    products = r @ r.T if layout.factored else x @ r[:, layout.index].T
    products.flat[:: len(products) + 1] *= 1 + 1e-10
    *_, mix, failed = lapack.dgesv(products, np.ones(len(products)))
    total = mix.sum()
    return history[-1] if failed or not 0 < total < np.inf else history[-1] + mix / total @ (history[1:] - history[-1])
