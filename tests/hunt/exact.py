"""Minimize a list of terms in 114-digit decimal arithmetic, to a duality gap of 1e-46 of the objective's scale.

It is Mehrotra's predictor-corrector method on the terms' dual form, with Nesterov-Todd scaling for the norms. It
starts from no candidate, and raises `ReferenceFailed` unless the residuals and the gap prove its answer.
"""

from dataclasses import replace
from decimal import Context, Decimal, localcontext

import numpy as np

from tests.hunt.blocks import ONE, ZERO, Norm, Pieces, Rows, Smooth, Squares, decimals, triangle
from tests.support import ReferenceFailed

DIGITS = Context(prec=114)
GAP = Decimal("1e-46")
RIDGE = Decimal("1e-40")
"""Picks one of several minimisers. It lies between the gap and any curvature that double precision can express."""
MOST_STEPS = 300


class Exact:
    """A problem. `sizes` are typical sizes of x's entries, and `scale` that of the objective; both may be far off.

    With `jitter`, a function that gives relative errors, X, y and every weight are perturbed.
    """

    def __init__(self, terms, sizes, scale, jitter=None):
        with localcontext(DIGITS):
            self.sizes, self.scale = decimals(sizes), Decimal(scale)
            self.terms, groups = terms, {}
            for place, each in enumerate(terms):
                if each.weight.any():
                    kind = _kind(each)
                    groups.setdefault((kind, place if kind in (Norm, Smooth) else 0), []).append(each)
            self.blocks = [kind(Rows(group, jitter)) for (kind, _), group in groups.items()]

    def value(self, x):
        """The objective, without the constraints."""
        with localcontext(DIGITS):
            return sum((each.value(decimals(x)) for each in self.blocks), ZERO)

    def violation(self, x):
        """The most by which a constraint is broken, relative to the terms of its row."""
        with localcontext(DIGITS):
            pieces = [each for each in self.blocks if isinstance(each, Pieces)]
            return max((each.violation(decimals(x), self.sizes) for each in pieces), default=ZERO)

    def solve(self, start, centre=None):
        """The minimiser, or where there are several the one nearest to `centre`."""
        with localcontext(DIGITS):
            try:
                return self._solve(decimals(start), decimals(start if centre is None else centre))
            except ArithmeticError as error:
                raise ReferenceFailed(repr(error)) from None

    def _solve(self, x, centre):
        blocks, ridge = self.blocks, RIDGE * self.scale / self.sizes**2
        mu = 1000 * max(self.scale, *(each.least_mu(x) for each in blocks))
        for each in blocks:
            each.start(x, mu, self.sizes, self.scale)
        count = sum(each.count for each in blocks) or 1
        for _ in range(MOST_STEPS):
            H, gradient = np.full((len(x),) * 2, ZERO), ridge * (x - centre)
            np.fill_diagonal(H, ridge)
            for each in blocks:
                each.linearize(x, H, gradient)
            solve = _factored(H)

            def direction(target, corrected, gradient=gradient, solve=solve):
                step = -solve(sum((each.push(target, corrected) for each in blocks), gradient))
                return step, max(each.follow(step) for each in blocks)

            gap = sum((each.gap(ZERO) for each in blocks), ZERO)
            step, excess = direction(ZERO, False)
            if gap + gradient @ solve(gradient) + sum(each.infeasibility() for each in blocks) <= GAP * self.scale:
                return x
            shrunk = sum((each.gap(ONE / max(excess, ONE)) for each in blocks), ZERO) / gap if gap else ZERO
            target = max(gap * shrunk**3, GAP * self.scale / 100) / count
            step, excess = direction(target, True)
            length = ONE / max(excess * (1 + max(min(shrunk, Decimal("0.02")), Decimal("1e-4"))), ONE)
            x = x + length * step
            for each in blocks:
                each.move(length)
        raise ReferenceFailed("it did not converge")

    def completed(self, known):
        """The first entries of x, followed by the best values of the parts' own variables."""
        count = len(known)
        if count == len(self.sizes):
            return decimals(known)
        with localcontext(DIGITS):
            rest = []
            for each in self.terms:
                if (rows := each.A[:, count:].any(1) | (each.kind == "norm" and each.A[:, count:].any())).any():
                    c = decimals(each.c[rows]) - decimals(each.A[rows, :count]) @ decimals(known)
                    rest.append(replace(each, A=each.A[rows, count:], c=c, weight=each.weight[rows]))
        own = Exact(rest, self.sizes[count:], self.scale).solve(np.zeros(len(self.sizes) - count))
        return np.concatenate([decimals(known), own])


def _kind(term):
    if term.kind != "piece":
        return Norm if term.kind == "norm" else Smooth
    return Squares if term.low == term.high or (term.curvature and -term.low == term.high == np.inf) else Pieces


def _factored(H):
    """A solver from the LDL' factor of the upper triangle of H, which it overwrites. Zeros are skipped."""
    rows = []
    for k in range(len(H)):
        if not H[k, k] > 0:
            raise ReferenceFailed("it lost definiteness")
        later = k + 1 + np.flatnonzero(H[k, k + 1 :])
        row = H[k, later]
        ratios = row / H[k, k]
        i, j = triangle(len(later))
        H[later[i], later[j]] -= ratios[i] * row[j]
        rows.append((later, ratios))

    def solve(right):
        x = right.copy()
        for k, (later, ratios) in enumerate(rows):
            x[later] -= x[k] * ratios
        x /= H.diagonal()
        for k, (later, ratios) in reversed(list(enumerate(rows))):
            x[k] -= ratios @ x[later] if len(later) else 0
        return x

    return solve
