"""Compiled loops that minimise a weighted sum of squares of a signal and of its k-th differences, in linear time.

A band matrix of k-th differences has a condition number near n^k, which no factorization of it survives. So this is
a Riccati recursion. The state at a point is the signal and its first k - 1 differences, each of which advances by its
spacing times the next. The cost of the later points is kept as a sum of k weighted squares of triangular combinations
of the state, and updated by Givens rotations without square roots (Gentleman, 1973). No weight is ever found by a
subtraction, so they may be 0, or so large that they act as constraints.

Vectors hold the n points and then their n differences. `factor` has a row for each point: three numbers for each of
the k - 1 rotations, three for the choice of the difference, and two for the point's own weight.
"""

import numpy as np

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel


@kernel
def factorize(spacings: Array, weights: Array, factor: Array) -> Array:
    """Fill `factor`, and return the weights of the first state's squares."""
    n, k = spacings.shape
    lower, squares, end = np.zeros((k, k)), np.zeros(k), 3 * k - 3
    for j in range(k):
        lower[j, j] = 1.0
    for i in range(n - 1, -1, -1):
        gap, weight = spacings[i, k - 1], weights[n + i]
        total = weight + gap * gap * squares[k - 1]
        inverse = 1 / total if total > 0 else 0.0
        kept = weight * inverse if total > 0 else 1.0
        factor[i, end], factor[i, end + 1], factor[i, end + 2] = kept, gap * squares[k - 1] * inverse, inverse
        squares[k - 1] *= kept
        for j in range(k - 2, -1, -1):
            gap = spacings[i, j]
            pivot = 1 + gap * lower[j + 1, j]
            total = squares[j] * gap * gap + squares[j + 1] * pivot * pivot
            share = squares[j + 1] / total if total > 0 else 1 / (pivot * pivot)
            a, b = squares[j] * gap / total if total > 0 else 0.0, share * pivot
            for row in range(j + 2, k):
                lower[row, j + 1] += gap * lower[row, j]
            lower[j + 1, j] = a + b * lower[j + 1, j]
            for column in range(j):
                one, other = lower[j, column], lower[j + 1, column]
                lower[j, column], lower[j + 1, column] = pivot * one - gap * other, a * one + b * other
            squares[j], squares[j + 1] = squares[j] * share, total
            factor[i, 3 * j], factor[i, 3 * j + 1], factor[i, 3 * j + 2] = a, b, pivot
        total = squares[0] + weights[i]
        factor[i, end + 3], factor[i, end + 4] = (weights[i] / total, squares[0] / total) if total > 0 else (0.0, 1.0)
        squares[0] = total
    return squares


@kernel
def solve(spacings: Array, factor: Array, squares: Array, force: Array, step: Array, pulls: Array) -> None:
    """The `step` that minimises the sum of weights * step^2 / 2 - force * step.

    `pulls`, unless it is empty, becomes weights * step - force. It has its own recursion, which keeps its digits
    where the weights are huge.
    """
    n, k = spacings.shape
    state, end = np.zeros(k), 3 * k - 3
    for i in range(n - 1, -1, -1):
        step[n + i] = (force[n + i] + spacings[i, k - 1] * state[k - 1]) * factor[i, end + 2]
        state[k - 1] = state[k - 1] * factor[i, end] - factor[i, end + 1] * force[n + i]
        for j in range(k - 2, -1, -1):
            one, other = state[j], state[j + 1]
            state[j] = factor[i, 3 * j + 1] * one - factor[i, 3 * j] * other
            state[j + 1] = spacings[i, j] * one + factor[i, 3 * j + 2] * other
        if len(pulls):
            pulls[i] = force[i] * factor[i, end + 4] - state[0] * factor[i, end + 3]
        state[0] += force[i]
    for j in range(k):
        state[j] = state[j] / squares[j] if squares[j] > 0 else 0.0
    for i in range(n):
        step[i] = state[0]
        for j in range(k - 1):
            one, other = state[j], state[j + 1]
            state[j] = factor[i, 3 * j + 1] * one + spacings[i, j] * other
            state[j + 1] = factor[i, 3 * j + 2] * other - factor[i, 3 * j] * one
        free = step[n + i]
        step[n + i] = free - factor[i, end + 1] * state[k - 1]
        state[k - 1] = factor[i, end] * state[k - 1] + spacings[i, k - 1] * free
    for j in range(k):
        state[j] = 0.0
    for i in range(n if len(pulls) else 0):
        own = pulls[i]
        pulls[i], state[0] = -own - state[0] * factor[i, end + 3], state[0] * factor[i, end + 4] - own
        for j in range(k - 1):
            one, other = state[j], state[j + 1]
            state[j] = factor[i, 3 * j + 2] * one + factor[i, 3 * j] * other
            state[j + 1] = factor[i, 3 * j + 1] * other - spacings[i, j] * one
        pulls[n + i] = spacings[i, k - 1] * state[k - 1]
