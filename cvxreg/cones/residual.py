"""Recompute the optimality conditions of a scaled cone program from a primal and dual point."""

import numpy as np

from cvxreg.cones.backends import triangle_layout
from cvxreg.cones.program import EXP, NONNEG, POWER, PSD, SOC, ZERO, Cones, Program
from cvxreg.support.arrays import Array, sum_by
from cvxreg.support.tolerances import ROUNDING

_MARGINS = 10.0 ** np.arange(-15, 1)


def residual(program: Program, x: Array, y: Array, shrunk: Array) -> float:
    """The worst of stationarity, feasibility and complementarity.

    `shrunk` is each variable's scale over its natural one. A shrunken scale hides errors in the gradient, so
    stationarity is measured in natural units for every coefficient that is not held at 0 by a kink.
    """
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return np.inf
    A, P, cones = program.A, program.P, program.cones
    pull, bend, reach = A.val * y[A.row], P.val * x[P.col], A.val * x[A.col]
    force = program.q + sum_by(A.col, pull, program.n) + sum_by(P.row, bend, program.n)
    bulk = np.abs(program.q) + sum_by(A.col, np.abs(pull), program.n) + sum_by(P.row, np.abs(bend), program.n)
    strict = (np.arange(program.n) < program.shared) & (x != 0)
    unbalanced = np.maximum(np.abs(force) - ROUNDING * bulk, 0)
    stationarity = unbalanced / np.where(strict, shrunk, np.maximum(bulk, np.where(x != 0, shrunk, 1.0)))
    slack = program.b - sum_by(A.row, reach, program.m)
    extent = np.abs(program.b) + sum_by(A.row, np.abs(reach), program.m)
    gap = np.maximum(np.abs(cones.total(y * slack)) - ROUNDING * cones.total(np.abs(y) * extent), 0).sum()
    gap /= max(1.0, abs(program.q[program.shared :] @ x[program.shared :]))
    outside = distance(cones, slack, dual=False) / np.maximum(1.0, ROUNDING * 1e8 * cones.total(extent))
    # A linear row with a limit of its own is judged against that limit, however small it is in the data's units.
    own = (
        (cones.kind <= NONNEG)
        & (program.b != 0)
        & (np.bincount(A.row[A.col >= program.shared], minlength=program.m) == 0)
    )
    outside[cones.index[own]] /= np.clip(extent[own], 1e-7, 1.0)
    outside *= np.maximum(1.0, np.abs(y[cones.starts]))
    dual_outside = distance(cones, y, dual=True) / np.maximum(1.0, np.abs(y[cones.starts]))
    return float(max(stationarity.max(), gap, outside.max(initial=0.0), dual_outside.max(initial=0.0)))


def distance(cones: Cones, point: Array, *, dual: bool) -> Array:
    """For each cone or its dual, how far the point must move along an interior direction to lie in it."""
    kind, first = cones.kind[cones.starts], point[cones.starts]
    result = np.where((kind == NONNEG) | (kind == SOC), np.maximum(cones.tail_norms(point) - first, 0), 0.0)
    if not dual:
        result[kind == ZERO] = np.abs(first[kind == ZERO])
    for which in np.flatnonzero((kind == PSD) | (kind == POWER)):
        rows = cones.starts[which] + np.arange(cones.sizes[which])
        if kind[which] == PSD:
            place, factor = triangle_layout(len(rows))
            result[which] = max(-np.linalg.eigvalsh(factor * point[rows][place])[0], 0)
        else:
            power = cones.power[rows[:-1], None]
            base = np.maximum(point[rows[:-1], None] + _MARGINS, 0) / (power if dual else 1)
            inside = (base > 0).all(0) & (np.prod(base**power, axis=0) >= abs(point[rows[-1]]) - _MARGINS)
            result[which] = np.where(inside, _MARGINS, np.inf).min()
    if (kind == EXP).any():
        u, v, w = point[cones.kind == EXP].reshape(-1, 3).T[:, :, None]
        u, v, w = (u - v, -u, w) if dual else (u, v, w)
        u, v, w = u - _MARGINS, v + _MARGINS, w + _MARGINS
        with np.errstate(all="ignore"):
            inside = (v > 0) & (w > 0) & (u <= v * np.log(w / v))
        result[kind == EXP] = np.where(inside, _MARGINS, np.inf).min(axis=1)
    return result
