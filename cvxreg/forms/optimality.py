"""How near a gradient is to being balanced by a form, and how strong the form must be to balance it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvxreg.forms.atoms import Blocks, Smooth, Table
from cvxreg.forms.face import rounding_of
from cvxreg.forms.form import Form
from cvxreg.forms.maps import Selection
from cvxreg.support.arrays import Array, quotient


class Balance(NamedTuple):
    """The subgradients that come nearest to cancelling a gradient. Each array has one row for each point."""

    residual: Array
    """What is left of the gradient, for each variable. It is NaN where the point is infeasible."""
    duals: list[Array]
    """Those of the terms in `Form.others`."""
    entry_duals: Array
    curvatures: Array
    """Those of the entrywise table: infinite at a kink."""


def balance(
    form: Form, z: Array, gradient: Array, strengths: Array, duals: Array | None = None, least: float = 0.0
) -> Balance:
    """The KKT conditions at each point. `duals` are a guess at those of `Form.others`, side by side.

    A separable form needs no guess. Rounding in a row is judged as if each variable had at least the size `least`.
    """
    wish, found = -gradient, [np.zeros(0)] * len(form.others)
    if duals is None:
        order = sorted(range(len(found)), key=lambda place: not isinstance(form.others[place].atom, Smooth))
        guesses: Sequence[Array] = ()
    else:
        order, guesses = list(range(len(found))), split(form, duals)
    for place in order:
        atom, argument, role, _ = form.others[place]
        u = argument(z)
        if guesses:
            guess = guesses[place]
        elif isinstance(argument, Selection) and isinstance(atom, Blocks):
            left = wish - form.entrywise.nearest(z, wish, strengths)[0]
            guess = left[:, argument.index] * (quotient(1.0, np.abs(argument.gain)) * np.sign(argument.gain))
        else:
            guess = strengths[:, role, None] * atom.jet(u)[1] if isinstance(atom, Table) else np.zeros(u.shape)
        found[place] = atom.nearest(u, guess, strengths[:, role], rounding_of(argument, z, least))
        wish = wish - argument.adjoint(found[place])
    entry_duals, curvatures = form.entrywise.nearest(z, wish, strengths)
    return Balance(entry_duals - wish, found, entry_duals, curvatures)


def split(form: Form, duals: Array) -> list[Array]:
    """Duals that stand side by side, as one array for each of `Form.others`."""
    return np.split(duals, np.cumsum([term.map.size for term in form.others[:-1]]), axis=-1) if form.others else []


def dual_norms(form: Form, gradients: Array) -> Array | None:
    """For each gradient the least lambda that balances it at 0, if the form is one norm or gauge that lambda scales."""
    if not form.is_gauge:
        return None
    if not form.others:
        down, up = form.slopes_at_zero
        return np.maximum(gradients / down, gradients / -up).max(1, initial=0.0)
    gauges = []
    for atom, argument, _, _ in form.others:
        assert isinstance(argument, Selection)
        gauges.append(atom.gauges(-gradients[:, argument.index] / argument.gain))
    return None if any(each is None for each in gauges) else np.hstack(gauges).max(1)


def threshold(form: Form, z: Array, gradient: Array, noise: Array) -> float | None:
    """lambda_max: the least strength of the moving role at which it balances this gradient at z, if any does.

    z is the solution at an overwhelming strength, of a separable form without budgets. `noise` is the gradient's error.
    """
    if (norms := dual_norms(form, gradient[None])) is not None:
        return float(norms[0])

    def residuals(lams: Array) -> Array:
        strengths, copies = np.column_stack([np.ones(len(lams)), lams]), np.ones((len(lams), 1))
        return np.abs(balance(form, copies * z, copies * gradient, strengths).residual)

    unhelped, helped = residuals(np.array([0.0, 1e60]))
    if not (helped <= noise).all():
        return None
    # The residual falls to its limit at lambda_max. Each round narrows the exponent to a sixteenth, in one batch.
    low, high, limit = -60.0, 60.0, np.where(helped > 0, noise, 1e-15 * unhelped)
    for _ in range(14 if (unhelped > limit).any() else 0):
        powers = np.linspace(low, high, 17)
        first = 1 + int(np.append((residuals(10.0 ** powers[1:-1]) <= limit).all(1), True).argmax())
        low, high = powers[first - 1], powers[first]
    return float(10.0**high) if high < 60 else 0.0
