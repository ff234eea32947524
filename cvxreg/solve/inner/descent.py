"""Block coordinate descent, accelerated by Anderson extrapolation and finished by Newton's method when slow."""

from typing import Self

import numpy as np
from scipy.linalg import lapack

from cvxreg.cones.checked import Unsolved
from cvxreg.solve.curvature import Curvature, QuadraticModel
from cvxreg.solve.inner.separable import Separable
from cvxreg.solve.objective import Objective
from cvxreg.support.arrays import Array, cholesky, extrapolate
from cvxreg.support.memory import require_memory

SWEEPS = 6
MOST_ROUNDS = 400
LARGEST_BLOCK = 400


class Layout:
    """A Hessian as the kernel reads it: itself, or its factor where that is smaller; and its diagonal blocks."""

    def __init__(self, solver: Separable, curvature: Curvature) -> None:
        self.curvature, groups = curvature, solver.groups
        root = curvature.root() if curvature.X is not None and curvature.size > 1.5 * curvature.X.n else None
        self.factored = root is not None
        self.M = curvature.dense if root is None else np.ascontiguousarray(root.T)
        self.index = np.arange(len(solver.x)) if solver.index is None else solver.index
        alone = np.ones(len(solver.x), bool)
        alone[groups.members] = False
        self.members = np.concatenate([groups.members, np.flatnonzero(alone)])
        sizes = np.concatenate([groups.sizes, np.ones(alone.sum(), np.intp)])
        self.edges = np.concatenate([[0], sizes.cumsum()])
        self.weights = np.hstack([solver.group_weights, np.zeros((len(solver.l1), alone.sum()))])
        require_memory(32.0 * (sizes @ sizes), "The groups' Hessians")
        self.blocks, starts = np.empty((1, sizes @ sizes)), (sizes**2).cumsum() - sizes**2
        for size in np.unique(sizes):
            same = np.flatnonzero(sizes == size)
            blocks = self.hessians(self.members[self.edges[same, None] + np.arange(size)])
            self.blocks[0, starts[same, None] + np.arange(size**2)] = blocks.reshape(len(same), -1)

    def hessians(self, variables: Array) -> Array:
        """The Hessian within each row of variables."""
        rows = self.index[variables]
        if not self.factored:
            return self.M[rows[..., None], rows[..., None, :]]
        factors = self.M[rows]
        return factors @ factors.mT

    def image(self, move: Array) -> Array:
        """The change in the kernel's r for a move in the coefficients."""
        return move @ self.M

    def slopes(self, r: Array) -> Array:
        """The change in each variable's gradient for a change in r."""
        return (self.M @ r if self.factored else r)[self.index]


class CoordinateDescent(Separable):
    """Takes every block-separable penalty. Each update uses the newest values of the others."""

    name = "coordinate descent"
    layout: Layout | None = None
    solved: tuple[tuple[float, Array], ...] = ()
    """The strengths and variables of the last minima of one quadratic, from which the next start is extrapolated."""

    def most_columns(self, objective: Objective) -> int:
        if len(self.groups) and self.groups.sizes.max() > LARGEST_BLOCK:
            return 0
        by_rows = objective.block is not None and objective.predictor.width == 1 and objective.block.X.is_full
        return len(objective.column_scale) if by_rows else super().most_columns(objective)

    def restrict(self, entries: Array, previous: Self | None) -> Self:
        smaller = super().restrict(entries, previous)
        if previous is not None:
            smaller.solved = tuple((s, np.pad(x, (0, len(smaller.x) - len(x)))) for s, x in previous.solved)
        return smaller

    def minimize(self, model: QuadraticModel, strengths: Array) -> Array:
        from cvxreg.solve.inner.descent_kernel import sweeps

        if self.layout is None or self.layout.curvature is not model.curvature:
            self.layout = Layout(self, model.curvature)
        layout, self.centre, self.base = self.layout, model.centre, self._per_variable(model.gradient)
        fixed = (layout.M, layout.factored, layout.index, layout.blocks, layout.members, layout.edges, self.base)
        limits = (self.lower, self.upper, self._per_variable(model.allowance))
        state, d = self._state(self.x), len(self.x)
        history, result = np.empty((SWEEPS, len(state))), np.empty((len(strengths), d))
        for place, strength in enumerate(strengths):
            weights = (strength @ self.l1, 2 * strength @ self.l2, strength @ layout.weights)
            if (guess := self._extrapolate(strength, model)) is not None:
                self._try(state, self._state(guess), strength)
            rounds = 0
            for _ in range(MOST_ROUNDS):
                if not (count := sweeps(*fixed, *limits, *weights, state, history)):
                    break
                if count == SWEEPS:
                    self._try(state, _anderson(history, d, layout), strength)
                rounds += 1
                # Take a Newton step once the sweeps have cost more than its factorization will.
                if rounds >= 3 + np.count_nonzero(state[:d]) ** 2 / (40 * layout.M.shape[1]):
                    self._newton(state, strength)
                    rounds = 0
            else:
                raise Unsolved("Coordinate descent did not converge")
            result[place] = state[:d]
            where = strength[1:].sum()
            self.solved = (*(each for each in self.solved[-1:] if each[0] > where), (where, result[place]))
        self.x = result[-1].copy()
        return result

    def _extrapolate(self, strength: Array, model: QuadraticModel) -> Array | None:
        if model.centre.any():  # a Newton step, whose centre is already the best guess
            return model.centre.clip(self.lower, self.upper) if self.index is None else None
        guess = extrapolate([each[0] for each in self.solved], [each[1] for each in self.solved], strength[1:].sum())
        if guess is None:
            return None
        last = self.solved[-1][1]
        return guess * (guess * last > 0 if self.lassoed else last != 0)

    def _state(self, x: Array) -> Array:
        assert self.layout is not None
        return np.concatenate([x, self.layout.image(self._coefs(x[None])[0] - self.centre)])

    def _try(self, state: Array, trial: Array, strength: Array) -> bool:
        """Move to a trial state if it is feasible and no worse."""
        assert self.layout is not None
        d = len(self.x)
        if self.bounded and ((trial[:d] < self.lower) | (trial[:d] > self.upper)).any():
            return False
        before, after = self.values(np.array([state[:d], trial[:d]])) @ strength
        move, middle = trial - state, (trial[d:] + state[d:]) / 2
        bend = move[d:] @ middle if self.layout.factored else move[:d] @ middle[self.layout.index]
        better = bool(after - before + self.base @ move[:d] + bend <= 1e-15 * before)
        if better:
            state[:] = trial
        return better

    def _newton(self, state: Array, strength: Array) -> None:
        """A damped Newton step in the variables that are off their kinks and bounds."""
        assert self.layout is not None
        x, groups = state[: len(self.x)], self.groups
        free = np.flatnonzero((x != 0) & (x > self.lower) & (x < self.upper))
        if not len(free):
            return
        l1, stiffness = (strength @ self.l1)[free], 2 * strength @ self.l2
        system = self.layout.hessians(free)
        damping = 1e-11 * system.diagonal()
        if len(groups):
            norms = groups.norms(x)
            norms[norms == 0] = 1.0
            bend, label, normal = np.zeros(len(x)), np.full(len(x), -1), np.zeros(len(x))
            bend[groups.members] = groups.spread(strength @ self.group_weights / norms)
            label[groups.members] = groups.spread(np.arange(len(groups)))
            normal[groups.members] = x[groups.members] / groups.spread(norms)
            i, j = np.nonzero(label[free, None] == label[free])
            system[i, j] -= (bend * normal)[free][i] * normal[free][j]
            stiffness += bend
        force = (self.base + self.layout.slopes(state[len(x) :]) + stiffness * x)[free] + np.copysign(l1, x[free])
        system.flat[:: len(free) + 1] += (1 + 1e-13) * stiffness[free] + damping
        if (root := cholesky(system)) is None:
            return
        direction = -lapack.dpotrs(root, force)[0]
        # Besides fixed fractions, try stopping where the first variable reaches its kink.
        crossing = (l1 > 0) & (direction * x[free] < 0)
        for length in (1.0, 0.3, 0.1, (-x[free][crossing] / direction[crossing]).min(initial=0.03)):
            moved = x.copy()
            moved[free] += length * direction
            moved[free[(l1 > 0) & (moved[free] * x[free] <= 0)]] = 0.0
            if self._try(state, self._state(moved.clip(self.lower, self.upper)), strength):
                return


def _anderson(history: Array, d: int, layout: Layout) -> Array:
    """The affine combination of the states whose combined move is smallest in the Hessian's norm."""
    moves = history[1:] - history[:-1]
    x, r = moves[:, :d], moves[:, d:]
    products = r @ r.T if layout.factored else x @ r[:, layout.index].T
    products.flat[:: len(products) + 1] *= 1 + 1e-10
    *_, mix, failed = lapack.dgesv(products, np.ones(len(products)))
    total = mix.sum()
    return history[-1] if failed or not 0 < total < np.inf else history[-1] + mix / total @ (history[1:] - history[-1])
