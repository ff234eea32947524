"""Finish an interior-point method exactly: solve on the guessed face, walk to one of its vertices, and check."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxreg.data.design import Design
from cvxreg.solve.engines.interior.active_kinks import ActiveKinks
from cvxreg.solve.engines.interior.equations import disjoint_columns
from cvxreg.solve.engines.interior.mehrotra import Guess, guesses
from cvxreg.solve.engines.interior.pieces import Subproblem
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import EPS, RANK_TOLERANCE, SOLVE_ROUNDING, TINY

MOST_FINISHES = 10


def candidates(pieces: Subproblem, start: Array, loose: int, cap: float) -> Iterator[tuple[Array, Array]]:
    """Points and slopes that may be optimal, from those iterates of `guesses` that look settled."""
    basis, tries = _row_space(pieces), 0
    if basis is not None:
        kinks, Q = pieces.kinks._replace(A=pieces.kinks.A @ basis), pieces.quadratic
        bend = None if Q is None else basis.T @ (Q.diagonal()[:, None] * basis)
        pieces, start = replace(pieces, kinks=kinks, linear=pieces.linear @ basis, quadratic=bend), start @ basis
    for guess in guesses(pieces, start, loose, cap):
        if (guess.doubt < 0.2 and guess.progress < 1e-3) or guess.progress < 1e-9:
            z, slopes = finish(pieces, guess)
            yield z if basis is None else basis @ z, slopes
            tries += guess.progress < 1e-9
            if tries == MOST_FINISHES:
                return


def _row_space(pieces: Subproblem) -> Array | None:
    """With few kinks and at most a ridge, an orthonormal basis of a small space that holds a solution."""
    A, Q = pieces.kinks.A, pieces.quadratic
    count, size = A.shape
    if sp.issparse(A) or 2 * count > size or (Q is not None and np.count_nonzero(Q) > np.count_nonzero(Q.diagonal())):
        return None
    spanning = np.vstack([A, pieces.linear])
    if Q is not None:
        free = Q.diagonal() == 0
        if 2 * free.sum() > size:
            return None
        spanning = np.vstack(
            [spanning / np.where(free, np.inf, Q.diagonal()), np.flatnonzero(free)[:, None] == np.arange(size)]
        )
    return np.linalg.qr(spanning[spanning.any(1)].T)[0] if spanning.any() else None


def finish(pieces: Subproblem, guess: Guess) -> tuple[Array, Array]:
    """The point and the slopes that meet the optimality conditions, if the guess at the active kinks is right."""
    below, above = pieces.kinks[2:]
    sides = np.where(guess.slopes - below < above - guess.slopes, below, above)
    slopes = np.where(guess.active | np.isinf(sides), guess.slopes.clip(below, above), sides)
    if pieces.quadratic is None and sp.issparse(pieces.kinks.A):
        guess = _slide(pieces, guess, _gradient(pieces, guess.z, slopes))
    face, Q = ActiveKinks(pieces, guess.active), pieces.quadratic
    z, flat = face.project(guess.z), face.along
    if Q is not None and flat.size:
        z, flat = _minimize_along(pieces, z, slopes, flat)
    if flat.size:
        z, active, flat = _walk(pieces, z, flat, guess.active, _gradient(pieces, z, slopes))
        face = ActiveKinks(pieces, active)
        z = face.project(z - flat @ (z @ flat))
    slopes[face.rows] -= face.slopes_for(_gradient(pieces, z, slopes))
    return z, slopes.clip(below, above)


def _gradient(pieces: Subproblem, z: Array, slopes: Array) -> Array:
    gradient = pieces.linear + slopes @ pieces.kinks.A
    return gradient if pieces.quadratic is None else gradient + pieces.quadratic @ z


def _minimize_along(pieces: Subproblem, z: Array, slopes: Array, along: Array) -> tuple[Array, Array]:
    """Newton's step within the face, refined once; and the directions in which the face has no curvature."""
    values, vectors = np.linalg.eigh(along.T @ pieces.quadratic @ along)
    curved = values > SOLVE_ROUNDING * max(values[-1], pieces.slope / magnitude(pieces, z))
    directions = along @ vectors[:, curved]
    for _ in range(2):
        z = z - directions @ (_gradient(pieces, z, slopes) @ directions / values[curved])
    return z, along @ vectors[:, ~curved]


def _slide(pieces: Subproblem, guess: Guess, gradient: Array) -> Guess:
    """`_walk` at once for all variables that share no row and that no active kink holds.

    The median of a group with an even number of rows is such a variable, and a panel has hundreds.
    """
    A, z, active = pieces.kinks.A, guess.z.copy(), guess.active.copy()
    free = np.flatnonzero(disjoint_columns(A) & (active @ abs(A) == 0))
    entries = sp.coo_array(A[:, free])
    row, column, rate = (each[entries.data != 0] for each in (entries.row, free[entries.col], entries.data))
    lengths = (pieces.kinks.knot - A @ z)[row] / rate
    uphill = lengths * gradient[column] > SOLVE_ROUNDING * pieces.slope * np.abs(lengths)
    order = np.lexsort([np.abs(lengths), uphill, column])
    nearest = order[np.unique(column[order], return_index=True)[1]]
    z[column[nearest]] += lengths[nearest]
    active[row[nearest]] = True
    return guess._replace(z=z, active=active)


def _walk(pieces: Subproblem, z: Array, along: Array, active: Array, gradient: Array) -> tuple[Array, Array, Array]:
    """Move within a face to the nearest kink until none is in reach. Returns the directions left free.

    Next to a breakpoint of lambda the face is not quite level, by less than the normal equations can see.
    """
    A, active = pieces.kinks.A, active.copy()
    residual, rates = A @ z - pieces.kinks.knot, A @ along
    while along.size and (rate := rates[:, (steepest := np.abs(rates).max(0).argmax())]).any():
        moving = np.flatnonzero((np.abs(rate) > 100 * RANK_TOLERANCE) & ~active)
        if not len(moving):
            break
        lengths = -residual[moving] / rate[moving]
        uphill = lengths * (gradient @ along[:, steepest]) > SOLVE_ROUNDING * pieces.slope * np.abs(lengths)
        nearest = np.lexsort([np.abs(lengths), uphill])[0]
        z, residual = z + lengths[nearest] * along[:, steepest], residual + lengths[nearest] * rate
        active[moving[nearest]] = True
        mirror = rates[moving[nearest]] / np.linalg.norm(rates[moving[nearest]])
        mirror[0] += np.copysign(1.0, mirror[0])
        along, rates = (each[:, 1:] - np.outer(each @ mirror, mirror[1:] / abs(mirror[0])) for each in (along, rates))
    return z, active, along


def magnitude(pieces: Subproblem, z: Array) -> float:
    """The size that rounding errors in z are relative to."""
    return max(float(np.abs(z).max()), pieces.move)


def without_rounding(pieces: Subproblem, z: Array) -> Array:
    """With 0 for entries that tied rows hold there up to rounding. Those that a heavy ridge keeps small remain."""
    lost = np.abs(z) <= SOLVE_ROUNDING * magnitude(pieces, z)
    if pieces.quadratic is not None:
        lost &= pieces.quadratic.diagonal() * np.abs(z) <= SOLVE_ROUNDING * pieces.slope
    return np.where(lost, 0.0, z)


def residuals(pieces: Subproblem, sizes: Design, z: Array) -> Array:
    """Each kink's residual, and 0 where that is only rounding. `sizes` holds the absolute values of the rows."""
    A, knot = pieces.kinks[:2]
    residual = A @ z - knot
    noise = SOLVE_ROUNDING * (sizes.matrix @ (np.abs(z) + magnitude(pieces, z)) + np.abs(knot))
    return np.where(np.abs(residual) <= noise, 0.0, residual)


def kkt_residual(pieces: Subproblem, sizes: Design, z: Array, slopes: Array) -> float:
    """The worse of the relative violation of stationarity, and the gap between the kinks and their tangents."""
    below, above = pieces.kinks[2:]
    bulk = np.abs(pieces.linear) + np.abs(slopes) @ sizes.matrix
    bulk = bulk if pieces.quadratic is None else bulk + abs(pieces.quadratic) @ np.abs(z)
    stationarity = (np.abs(_gradient(pieces, z, slopes)) - SOLVE_ROUNDING * bulk).max() / pieces.slope
    residual = residuals(pieces, sizes, z)
    steepest = np.where(residual > 0, above, np.where(residual < 0, below, slopes))
    gap = (steepest - slopes) @ residual / (pieces.slope * pieces.move + TINY)
    return float(np.nan_to_num(np.max([stationarity, gap, EPS]), nan=np.inf))
