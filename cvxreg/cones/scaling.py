"""Choose units in which a cone program's variables, rows and objective are all near 1.

Only the coefficients' typical sizes are known beforehand. Those of the auxiliary variables are read off the rows
that tie them to the coefficients, so nothing is assumed about the function that was compiled.
"""

from dataclasses import dataclass, replace

import numpy as np

from cvxreg.cones.program import NONNEG, SOC, ZERO, Entries, Program
from cvxreg.support.arrays import Array, max_by, sum_by
from cvxreg.support.tolerances import TINY

MAX_DEPTH = 40
AFFORDABLE = 10.0
"""The most that one variable at its typical size may add to the objective, in units of the objective."""


@dataclass(frozen=True)
class Sizes:
    """Typical sizes of a program's variables."""

    size: Array
    depth: Array
    """How many rows lie between a variable and those whose size was given."""


def natural_sizes(program: Program, known: Array, limits: Array) -> Sizes:
    """Extend the `known` sizes of the first variables to the rest, through every row but the `limits`."""
    A = program.A.where(~np.isin(program.A.row, limits)) if len(limits) else program.A
    cone, weight, count = program.cones.index[A.row], np.abs(A.val), len(program.cones.starts)
    constant = max_by(program.cones.index, np.abs(program.b), count)
    size, depth = np.zeros(program.n), np.zeros(program.n, int)
    size[: len(known)] = known
    for level in range(1, MAX_DEPTH):
        unknown = size[A.col] == 0
        reach = max_by(cone, weight * size[A.col], count)
        found = max_by(A.col, unknown * np.where(reach > 0, np.maximum(reach, constant), 0)[cone] / weight, program.n)
        if not found.any():
            break
        depth[found > 0] = level
        size += found
    return Sizes(np.where(size > 0, size, 1.0), depth)


def affordable_sizes(program: Program, natural: Sizes, unit: float, limits: Array) -> Array:
    """Shrink the variables that a heavy penalty or a small budget keeps far below their natural size."""
    A, P = program.A, program.P.where(program.P.row == program.P.col)
    curvature = sum_by(P.row, P.val, program.n)
    price = np.maximum(np.abs(program.q) / (AFFORDABLE * unit), np.sqrt(np.abs(curvature) / (AFFORDABLE * unit)))
    price[: program.shared] = np.sqrt(np.abs(curvature[: program.shared]) / (AFFORDABLE * unit))
    if len(limits):
        budget = A.where(np.isin(A.row, limits) & (program.b[A.row] > 0) & (A.col >= program.shared))
        price = np.maximum(price, max_by(budget.col, np.abs(budget.val) / program.b[budget.row], program.n))
    size = natural.size / np.maximum(1.0, price * natural.size)
    return size if (size == natural.size).all() else _pushed_back(program, natural, size, limits)


def sizes_near(program: Program, natural: Sizes, seen: Array, limits: Array) -> Array:
    """The sizes `seen` in a rough solution, except that a coefficient keeps all the room that its rows leave it."""
    size = np.where(natural.depth > 0, seen, natural.size)
    return np.maximum(_pushed_back(program, natural, size, limits), seen)


def _pushed_back(program: Program, natural: Sizes, size: Array, limits: Array) -> Array:
    """Shrink each variable to what the deeper variables in its rows allow."""
    A = program.A.where(~np.isin(program.A.row, limits))
    cone, weight, count = program.cones.index[A.row], np.abs(A.val), len(program.cones.starts)
    constant = max_by(program.cones.index, np.abs(program.b), count)
    depth = natural.depth[A.col]
    for level in range(natural.depth.max(), 0, -1):
        room = max_by(cone, (depth == level) * weight * size[A.col], count)
        pushed = (depth < level) & (room[cone] > 0)
        price = max_by(A.col[pushed], weight[pushed] / np.maximum(room, constant)[cone[pushed]], program.n)
        size = size / np.maximum(1.0, price * size)
    return size


def forced_growth(program: Program, known: Array) -> float:
    """How far beyond their `known` sizes the linear constraints push the coefficients; at least 1."""
    A, kind = program.A, program.cones.kind
    direct = np.bincount(A.row[A.col >= program.shared], minlength=program.m) == 0
    A = A.where(direct[A.row])
    reach = sum_by(A.row, np.abs(A.val) * known[A.col], program.m)
    missed = (reach > 0) & (((kind == ZERO) & (program.b != 0)) | ((kind == NONNEG) & (program.b < 0)))
    return float(np.max(np.abs(program.b[missed]) / reach[missed], initial=1.0))


@dataclass(frozen=True)
class ScaledProgram:
    """A program in new units, with the maps between its solutions and the original's."""

    program: Program
    size: Array
    rows: Entries
    """The new rows as combinations of the old ones."""
    unit: float

    def restore_duals(self, y: Array) -> Array:
        """Duals in the original units."""
        return self.unit * self.rows.transposed().dot(y, len(y))


def rescale(program: Program, size: Array, unit: float, near: Array | None = None) -> ScaledProgram:
    """Substitute x = size * z, normalise each cone and divide the objective. `near` is a rough solution."""
    cones = program.cones
    rows = Entries.diagonal(np.ones(program.m))
    A, b = program.A, program.b
    if near is not None:
        rows = _balance_cones(program, program.slack(near))
        A, b = Entries.of(rows.csc(program.m, program.m) @ A.csc(program.m, program.n)), rows.dot(b, program.m)
    values = A.val * size[A.col]
    count = len(cones.starts)
    largest = np.maximum(max_by(cones.index[A.row], np.abs(values), count), max_by(cones.index, np.abs(b), count))
    shrink = 1 / np.where(largest > 0, largest, 1.0)[cones.index]
    P, q = program.P.val * size[program.P.row] * size[program.P.col], program.q * size
    unit = min(unit, max(np.abs(q).max(), np.abs(P).max(initial=0.0))) or unit
    scaled = replace(
        program,
        q=q / unit,
        P=program.P._replace(val=P / unit),
        A=A._replace(val=values * shrink[A.row]),
        b=b * shrink,
        constant=0.0,
    )
    return ScaledProgram(scaled, size, rows._replace(val=rows.val * shrink[rows.row]), unit)


def _balance_cones(program: Program, slack: Array) -> Entries:
    """Hyperbolic rotations that make u and v equal in each cone u * v >= |w|^2, which they leave unchanged.

    CVXPY writes squares and powers with v = 1, so in tiny or huge units u vanishes in u + v, or v does.
    """
    cones = program.cones
    first = cones.starts[(cones.kind[cones.starts] == SOC) & (cones.sizes > 2)]
    u, v = np.abs(slack[first] + slack[first + 1]), np.abs(slack[first] - slack[first + 1])
    rest = slack.copy()
    rest[first + 1] = 0.0
    larger = np.maximum(u, v) + TINY
    ratio = np.clip(np.maximum(cones.tail_norms(rest)[cones.index[first]] / larger, np.sqrt(u * v) / larger), 1e-8, 1)
    keep = (ratio < 0.1) & (larger > TINY)
    first, angle = first[keep], (np.log(ratio) * np.sign(u - v))[keep]
    diagonal = np.ones(program.m)
    diagonal[first] = diagonal[first + 1] = np.cosh(angle)
    mixing = Entries(first, first + 1, np.sinh(angle))
    return Entries.join([Entries.diagonal(diagonal), mixing, mixing.transposed()])
