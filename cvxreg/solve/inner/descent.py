"""Block coordinate descent, accelerated by Anderson extrapolation and finished by Newton's method when slow."""

import numpy as np
from scipy.linalg import lapack

from cvxreg.arrays import Array
from cvxreg.cones.checked import Unsolved
from cvxreg.solve.inner.separable import Separable

SWEEPS = 6
MOST_ROUNDS = 400


class CoordinateDescent(Separable):
    """Takes every block-separable penalty. Each update uses the newest values of the others."""

    name = "coordinate descent"

    def _blocks(self) -> tuple[Array, Array, Array]:
        """The groups followed by each ungrouped variable alone: members, edges and weights per term."""
        alone = np.ones(len(self.x), bool)
        alone[self.groups.members] = False
        sizes = np.concatenate([[0], self.groups.sizes, np.ones(alone.sum(), np.intp)])
        weights = np.hstack([self.group_weights, np.zeros((len(self.l1), alone.sum()))])
        return np.concatenate([self.groups.members, np.flatnonzero(alone)]), sizes.cumsum(), weights

    def descend(
        self, H: Array, fresh: bool, gradient: Array, centre: Array, allowance: Array, strengths: Array
    ) -> Array:
        from cvxreg.solve.inner.kernels import sweeps

        members, edges, weights = self._blocks()
        state = np.array([self.x, gradient + H @ (self.x - centre)])
        history, result = np.empty((SWEEPS, 2, len(H))), np.empty((len(strengths), len(H)))
        solved: list[Array] = []
        for place, strength in enumerate(strengths):
            fixed = (strength @ self.l1, 2 * strength @ self.l2, self.lower, self.upper, allowance, members, edges)
            if place > 1 and (last := strengths[place - 1] - strengths[place - 2]).any():
                ahead = (strength - strengths[place - 1]) @ last / (last @ last)
                self._try(state, solved[-1] + ahead * (solved[-1] - solved[-2]), strength)
            since_newton = 0
            for _ in range(MOST_ROUNDS):
                if sweeps(H, state[1], *fixed, strength @ weights, state[0], history) <= 1:
                    break
                self._try(state, _anderson(history), strength)
                since_newton += 1
                # Take a Newton step once the sweeps have cost about as much as its factorization would.
                if since_newton >= 1 + np.count_nonzero(state[0]) ** 2 / (100 * len(H)):
                    self._newton(H, state, strength)
                    since_newton = 0
            else:
                raise Unsolved("Coordinate descent did not converge")
            result[place], solved = state[0], [*solved[-1:], state.copy()]
        self.x = state[0].copy()
        return result

    def _try(self, state: Array, trial: Array, strength: Array) -> bool:
        """Move to a trial pair of variables and gradient if it is feasible and no worse."""
        if not np.isfinite(trial).all() or (self.bounded and ((trial[0] < self.lower) | (trial[0] > self.upper)).any()):
            return False
        before, after = self.values(np.array([state[0], trial[0]])) @ strength
        better = after - before + (trial[0] - state[0]) @ (trial[1] + state[1]) / 2 <= 1e-15 * before
        if better:
            state[:] = trial
        return bool(better)

    def _newton(self, H: Array, state: Array, strength: Array) -> None:
        """A damped Newton step in the variables that are off their kinks and bounds."""
        x, groups = state[0], self.groups
        free = np.flatnonzero((x != 0) & (x > self.lower) & (x < self.upper))
        if not len(free):
            return
        l1, stiffness = (strength @ self.l1)[free], 2 * strength @ self.l2
        system = H.take(free, 0).take(free, 1)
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
        force = state[1, free] + stiffness[free] * x[free] + np.copysign(l1, x[free])
        system.flat[:: len(free) + 1] += stiffness[free] + 1e-11 * (H.diagonal() + stiffness)[free]
        root, failed = lapack.dpotrf(system.T, overwrite_a=True, clean=False)
        if failed:
            return
        direction = -lapack.dpotrs(root, force)[0]
        # Besides fixed fractions, try stopping where the first variable reaches its kink.
        crossing = (l1 > 0) & (direction * x[free] < 0)
        first = (-x[free][crossing] / direction[crossing]).min(initial=0.03)
        for length in (1.0, 0.3, 0.1, first):
            moved = x[free] + length * direction
            moved[(l1 > 0) & (moved * x[free] <= 0)] = 0.0
            step = np.zeros(len(x))
            step[free] = moved.clip(self.lower[free], self.upper[free]) - x[free]
            trial = state + np.array([step, H @ step])
            trial[0] = trial[0].clip(self.lower, self.upper)
            if self._try(state, trial, strength):
                return


def _anderson(history: Array) -> Array:
    """The affine combination of the iterates whose combined move is smallest. Gradients combine in the same way."""
    moves = history[1:] - history[:-1]
    products = moves[:, 0] @ moves[:, 1].T
    products.flat[:: len(products) + 1] *= 1 + 1e-10
    *_, mix, failed = lapack.dgesv(products, np.ones(len(products)))
    with np.errstate(all="ignore"):
        return history[-1] if failed else history[-1] + np.tensordot(mix / mix.sum(), history[1:] - history[-1], 1)
