"""Least angle regression with the lasso modification (Efron, Hastie, Johnstone and Tibshirani, 2004)."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve, qr_delete

from cvxreg.errors import SolverError
from cvxreg.solve.objective import Squares
from cvxreg.support.arrays import Array

SAME_KNOT = 1e-11
"""Events whose lambdas agree this well share a knot."""
INVISIBLE = 1e-13
"""A gradient or coefficient below this share of its natural size is 0, and causes no event."""
SPANNED = 1e-9
"""A column whose distance from the active ones is this share of its length adds nothing to them."""


class Active:
    """The active columns with their signs, and a triangular factor of their Hessian. X is never made dense."""

    def __init__(self, objective: Squares) -> None:
        self.objective, self.block = objective, objective.rows.collect("lars_path")
        self.weight = objective.factor * (1.0 if self.block.weight is None else self.block.weight)
        self._select(np.zeros(0, np.intp), np.zeros(0), np.zeros((0, 0)))

    def _select(self, index: Array, signs: Array, factor: Array) -> None:
        self.index, self.signs, self.factor = index, signs, factor
        self.X, self.predictor = self.block.X.columns(index), self.objective.predictor.restrict(index)

    def regress(self, targets: Array, pushes: Array | float = 0.0) -> tuple[Array, Array]:
        """For each row, the b at which X'(target - X b) equals its push, and that residual.

        The second round starts from the residual of the first, and regains the digits that the Hessian lost.
        """
        coefs, left = np.zeros((len(targets), len(self.index))), targets
        for _ in range(2 if len(self.index) else 0):
            pull = self.predictor.backward(self.X, left * self.weight)[0] - pushes
            coefs += cho_solve((self.factor, False), pull.T, check_finite=False).T
            left = targets - self.predictor.forward(self.X, coefs, None)
        return coefs, left

    def add(self, column: int, sign: float) -> bool:
        """Let a column in, unless the active ones already span it."""
        one = np.array([column])
        values = self.objective.predictor.restrict(one).forward(self.block.X.columns(one), np.ones((1, 1)), None)
        coefs, left = self.regress(values)
        distance, length = (np.sqrt(np.sum(self.weight * each**2)) for each in (left, values))
        if distance <= SPANNED * length:
            return False
        factor = np.pad(self.factor, (0, 1))
        factor[:-1, -1], factor[-1, -1] = self.factor @ coefs[0], distance
        self._select(np.append(self.index, column), np.append(self.signs, sign), factor)
        return True

    def drop(self, column: int) -> None:
        """Let a column out."""
        kept = self.index != column
        factor = qr_delete(np.eye(len(kept)), self.factor, int(kept.argmin()), which="col", check_finite=False)[1]
        self._select(self.index[kept], self.signs[kept], factor[:-1])


def knots(objective: Squares, weights: Array, ratio: float) -> Iterator[tuple[float, Array]]:
    """Lambda and the solution at each knot of the lasso with these weights, down to `ratio` of the first.

    Between knots the active coefficients are `end - lam * speed`, and every correlation is `rest + lam * drift`.
    Tied events are taken one at a time, the lowest column first, which cannot cycle (Murty's rule).
    """
    active, size = Active(objective), objective.size
    targets = np.array([active.block.y, np.zeros_like(active.block.y)])
    lam, floor, spanned = np.inf, 0.0, np.zeros(size, bool)
    for _ in range(100 * size + 100):
        index, signs = active.index, active.signs
        (end, speed), left = active.regress(targets, np.array([0 * signs, -signs]))
        rest, drift = objective.predictor.backward(active.block.X, left * active.weight * [[1], [-1]])[0]

        # An event happens on the way only if the line's end, at lambda = 0, is on the wrong side by more than rounding.
        enters = (np.abs(rest) > INVISIBLE * objective.slope * objective.scale) & ~spanned
        enters[index] = False
        visible = np.abs(end) * objective.scale[index] > INVISIBLE * objective.spread
        leaves = visible & (end * signs < 0)
        events = np.zeros(size)
        with np.errstate(divide="ignore"):
            events[enters] = np.abs(rest[enters]) / np.maximum(weights - np.sign(rest) * drift, 0)[enters]
            events[index[leaves]] = np.abs(end[leaves]) / np.maximum(-speed * signs, 0)[leaves]
        at = min(max(events.max(), floor), lam)
        column = int((events >= at * (1 - SAME_KNOT)).argmax())
        if at > floor and enters[column] and not active.add(column, np.sign(rest[column]) * weights[column]):
            spanned[column] = True
            continue
        if at < lam * (1 - SAME_KNOT) or at == floor:
            floor = ratio * at if lam == np.inf else floor
            lam, coef = at, np.zeros(size)
            values = end * visible - lam * speed
            gone = (values * signs < 0) | (leaves & (events[index] >= lam * (1 - SAME_KNOT)))
            coef[index] = np.where(gone, 0.0, values)
            yield float(lam), coef
            if lam <= floor:
                return
        if not enters[column]:
            active.drop(column)
            spanned[:] = False
    raise SolverError(f"Least angle regression stalled at lam={lam:g}. Use lasso().path, or remove tied columns.")
