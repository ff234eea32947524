"""Smooth penalties on single variables, as quadratic models that are renewed for a whole batch of points at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxreg.cones.checked import Unsolved
from cvxreg.forms.form import Form
from cvxreg.solve.problem import Problem
from cvxreg.solve.quadratic import QuadraticModel
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import ROUNDING

MOST_ROUNDS, CHORD_STEPS = 60, 3

Solve = Callable[[Array, Array, Array], Array]
"""From the places of some points, and the slopes at 0 and curvatures to add to their tables, to their minimisers."""


def _derivatives(form: Form, z: Array, strengths: Array) -> tuple[Array, Array]:
    """The smooth terms' first two, in each variable."""
    first = second = np.zeros(z.shape)
    for atom, argument, role, _ in form.others:
        _, slope, bend = atom.jet(argument(z))
        sizes: Any = argument.absolute
        first = first + argument.adjoint(slope) * strengths[:, role, None]
        second = second + sizes.adjoint(bend * sizes.gain) * strengths[:, role, None]
    return first, second


def _chords(problem: Problem, z: Array, strengths: Array, gradient: Array, first: Array, second: Array) -> Array:
    """Each variable's mean curvature on the way to where it would go on its own.

    The tangent is a poor model where the curvature changes fast, as that of |x|^1.5 does near 0, where it is infinite.
    """
    form, natural = problem.regularizer.form, problem.natural
    edges, wish = form.entrywise.edges, -(gradient + first)
    pull = wish - form.entrywise.nearest(z, wish, strengths)[0]
    knots = [edges[:, k] for k in range(edges.shape[1]) if np.isfinite(edges[:, k]).any()]
    chord = tangent = np.where(np.isfinite(second), second, natural)
    for _ in range(CHORD_STEPS):
        end = z + pull / (natural + chord)
        for knot in knots:
            end = np.where((z - knot) * (end - knot) < 0, knot, end)
        chord = (_derivatives(form, end, strengths)[0] - first) / (end - z)
        chord = np.where((np.abs(end - z) > 1e-6 * np.abs(z)) & np.isfinite(chord), chord, tangent)
    return chord


@np.errstate(all="ignore")
def with_smooth_terms(problem: Problem, model: QuadraticModel, strengths: Array, z: Array, solve: Solve) -> Array:
    """Proximal Newton steps from a start for each point."""
    form, H = problem.regularizer.form, model.curvature.dense
    result, pending, allowance = z.copy(), np.arange(len(z)), 1e4 * form.lift(model.allowance)
    first, second = _derivatives(form, z, strengths)
    for _ in range(MOST_ROUNDS):
        s = strengths[pending]
        chord = _chords(problem, z, s, form.lift(model.gradient + (form.coefs(z) - model.centre) @ H), first, second)
        target = solve(pending, first - chord * z, chord)
        step, lengths = target - z, np.ones(len(z))
        # Only the smooth terms can make a full step too long: their rise is compared with the model's.
        loss, own = np.vecdot(form.coefs(step) @ H, form.coefs(step)), np.vecdot(step * chord, step)
        noise = 1e-13 * np.vecdot(np.abs(first), np.abs(step))
        for _ in range(30):
            moved = np.where(lengths[:, None] == 1, target, z + lengths[:, None] * step)
            slope, second = _derivatives(form, moved, s)
            if not (long := ~(np.vecdot(slope - first, step) <= 0.9 * loss * (2 - lengths) + 1.4 * own + noise)).any():
                break
            lengths[long] /= 2
        missed = np.abs(slope - first - chord * step)
        settled = (np.abs(step) <= 1e-4 * problem.resolution(target)) & (missed <= allowance + ROUNDING * np.abs(first))
        result[pending], rest = moved, ~settled.all(1)
        pending, z, first, second = pending[rest], moved[rest], slope[rest], second[rest]
        if not len(pending):
            return result
    raise Unsolved("The smooth terms did not settle")
