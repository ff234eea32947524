"""Passes over the unions that make up the risk sets, and the count of concordant pairs."""

import numpy as np

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel


@kernel
def hazards(left: Array, right: Array, gain: Array, top: Array, mass: Array, flow: Array, shares: Array) -> None:
    """Give each union its total hazard, mass * exp(top), and its two sets' shares. Then pass each set's `flow` down."""
    n = len(top) - len(left)
    for k in range(len(left)):
        a, b = left[k], right[k]
        gap = top[a] - top[b]
        lesser = np.exp(-abs(gap))
        first, second = mass[a] * (1.0 if gap >= 0 else lesser), mass[b] * gain[k] * (lesser if gap >= 0 else 1.0)
        top[n + k], mass[n + k] = max(top[a], top[b]), first + second
        shares[k, 0], shares[k, 1] = first / (first + second), second / (first + second)
    for k in range(len(left) - 1, -1, -1):
        flow[left[k]] += flow[n + k] * shares[k, 0]
        flow[right[k]] += flow[n + k] * shares[k, 1]


@kernel
def contrasts(left: Array, right: Array, shares: Array, means: Array, gaps: Array) -> None:
    """Give each union its mean of the rows' values, and the gap between its two sets' means."""
    n = len(means) - len(left)
    for k in range(len(left)):
        a, b, mean, gap, share = means[left[k]], means[right[k]], means[n + k], gaps[k], shares[k, 1]
        for j in range(len(gap)):
            gap[j] = b[j] - a[j]
            mean[j] = a[j] + share * gap[j]


@kernel
def contrasts_transposed(left: Array, right: Array, shares: Array, sums: Array, gaps: Array) -> None:
    """The adjoint of the map from the rows' values to the gaps. It adds to `sums`, whose first rows are the result."""
    n = len(sums) - len(left)
    for k in range(len(left) - 1, -1, -1):
        a, b, total, gap = sums[left[k]], sums[right[k]], sums[n + k], gaps[k]
        first, second = shares[k, 0], shares[k, 1]
        for j in range(len(gap)):
            a[j] += first * total[j] - gap[j]
            b[j] += second * total[j] + gap[j]


@kernel
def ranked_below(ranks: Array, changes: Array, asks: Array, size: int) -> Array:
    """Add each change at its rank in turn. Where a step asks instead: the weights below its rank, up to it, and in all.

    The sums are kept in Fenwick's tree.
    """
    tree, result = np.zeros(size + 1), np.zeros((3, len(ranks)))
    for step in range(len(ranks)):
        if asks[step]:
            for which, end in enumerate((ranks[step], ranks[step] + 1, size)):
                while end > 0:
                    result[which, step] += tree[end]
                    end -= end & -end
        else:
            place = ranks[step] + 1
            while place <= size:
                tree[place] += changes[step]
                place += place & -place
    return result
