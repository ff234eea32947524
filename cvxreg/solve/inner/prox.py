"""The prox of a whole regularizer, and a test that it belongs to the declared penalties."""

import numpy as np

from cvxreg.errors import InputError
from cvxreg.parts.penalties.algebra import add_up
from cvxreg.parts.penalties.base import Prox
from cvxreg.solve.inner.base import OVERWHELMING, Incapable
from cvxreg.solve.regularizer import Regularizer
from cvxreg.support.arrays import TINY, Array

PROBE = 1e-4


def prox_of(regularizer: Regularizer, strengths: Array) -> Prox:
    """The prox of the terms at these strengths, within the bounds. Raises `Incapable` if the parts give none.

    It takes a flat array, which it may overwrite or return.
    """
    shape, terms = regularizer.shape, regularizer.terms
    total = add_up(float(strength) * term for term, strength in zip(terms, strengths, strict=True) if term is not None)
    prox = (lambda v, step: v) if total is None else total.proximal(shape)
    if prox is None:
        raise Incapable("a penalty with a prox")
    if regularizer.constraints:
        structures = regularizer.structures
        if not regularizer.only_boxes or structures is None or not all(each.is_entrywise for each in structures):
            raise Incapable("no constraints, other than Bounds with an elastic net")

    def flat(v: Array, step: float) -> Array:
        x = np.asarray(prox(v.reshape(shape), step), float)
        if x.shape != shape:
            raise InputError(f"The prox of {_named(regularizer)} returned shape {x.shape}, but must return {shape}.")
        return x.ravel().clip(*regularizer.box) if regularizer.constraints else x.ravel()

    return flat


def _named(regularizer: Regularizer) -> str:
    return " + ".join(repr(term) for term in regularizer.terms if term is not None)


def require_true_prox(regularizer: Regularizer, strengths: Array, v: Array, step: float) -> None:
    """Compare the prox with the declared penalties, at this argument and at one where it shrinks only somewhat.

    A solver that trusts a prox also checks its answer with it, so nothing else would notice a wrong one.
    """
    if regularizer.constraints:
        return
    strengths = np.where(strengths < OVERWHELMING, strengths, 1.0)  # which would drown every other term
    prox, rng = prox_of(regularizer, strengths), np.random.default_rng(0)
    typical = (np.abs(v).max() or 1.0) * rng.standard_normal(len(v)) / 3
    up, down, middle = regularizer.values(np.array([typical, -typical, 0 * typical])) @ strengths
    rise = (up + down) / 2 - middle
    trials = [(v, step)] + ([(typical, 0.5 * (typical @ typical) / rise)] if 0 < rise < np.inf else [])
    if not all(_is_minimum(regularizer, strengths, prox, at, size, rng) for at, size in trials):
        raise InputError(f"The prox of {_named(regularizer)} does not match its expression. Correct it or remove it.")


def _is_minimum(
    regularizer: Regularizer, strengths: Array, prox: Prox, v: Array, step: float, rng: np.random.Generator
) -> bool:
    """No point near prox(v) may lie under the tangent plane that it implies.

    Random moves would cross kinks and so prove little. These keep zeros and ties, or follow the prox itself.
    """
    x = prox(v.copy(), step)
    if not np.isfinite(x).all():
        return False
    slope, size = (v - x) / step, max(np.abs(x).max(), np.abs(v).max())
    levels, level = np.unique(np.abs(x), return_inverse=True)
    tied, idle = np.sign(x) * rng.standard_normal(len(levels))[level], slope * (x == 0)
    strongest = idle * (np.abs(idle) == np.abs(idle).max())
    others = [prox(v.copy(), step * factor) - x for factor in (0.5, 0.95, 2.0)]
    base = regularizer.values(x[None])[0] @ strengths
    for direction in (x, -x, tied, -tied, slope, idle, strongest, *others):
        move = direction / (np.abs(direction).max() + TINY) * (PROBE * size)
        allowed = PROBE * np.abs(move) @ np.abs(slope) + 1e-9 * abs(base) + 1e-14 * size * np.abs(move).sum() / step
        if move.any() and regularizer.values((x + move)[None])[0] @ strengths - base < move @ slope - allowed:
            return False
    return True
