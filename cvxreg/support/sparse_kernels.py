"""Compiled loops over sparse matrices, where SciPy would go through several copies."""

from numba import uint64

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel


@kernel
def add_to_dense(starts: Array, columns: Array, entries: Array, weights: Array, matrix: Array) -> None:
    """matrix += A' diag(weights) A, for A in compressed rows."""
    for row in range(len(weights)):
        for a in range(starts[row], starts[row + 1] if weights[row] != 0 else 0):
            i, factor = uint64(columns[a]), weights[row] * entries[a]
            for b in range(uint64(starts[row]), uint64(starts[row + 1])):
                matrix[i, uint64(columns[b])] += factor * entries[b]


@kernel
def add_to_triangle(
    starts: Array, columns: Array, entries: Array, weights: Array, first: Array, rows: Array, values: Array
) -> bool:
    """The same for an upper triangle in sorted, compressed columns. Returns False if that lacks an entry."""
    for row in range(len(weights)):
        for b in range(starts[row], starts[row + 1] if weights[row] != 0 else 0):
            j, factor = columns[b], weights[row] * entries[b]
            for a in range(starts[row], starts[row + 1]):
                if columns[a] <= j:
                    low, count = first[j], first[j + 1] - first[j]
                    while count > 1:
                        half = count >> 1
                        low, count = low + half * (rows[uint64(low + half)] <= columns[a]), count - half
                    if rows[uint64(low)] != columns[a]:
                        return False
                    values[uint64(low)] += factor * entries[a]
    return True


@kernel
def substitute(first: Array, rows: Array, values: Array, B: Array, transposed: bool) -> None:
    """B <- inverse(I + L) B, or the same with L's transpose, for a strictly lower triangle in compressed columns."""
    flat, single = B.reshape(-1), B.shape[1] == 1
    for count in range(len(B)):
        j = uint64(len(B) - 1 - count if transposed else count)
        start, stop, own = uint64(first[j]), uint64(first[j + uint64(1)]), flat[j]
        if single and transposed:
            for place in range(start, stop):
                own -= values[place] * flat[uint64(rows[place])]
            flat[j] = own
        elif single:
            for place in range(start, stop):
                flat[uint64(rows[place])] -= values[place] * own
        else:
            for place in range(start, stop):
                target, source, value = (
                    j if transposed else uint64(rows[place]),
                    uint64(rows[place]) if transposed else j,
                    values[place],
                )
                for k in range(uint64(B.shape[1])):
                    B[target, k] -= value * B[source, k]
