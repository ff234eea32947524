"""The standard form of a cone program, in plain arrays that are cheap to stack, scale and cut."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxreg.cones.size import semidefinite_entries
from cvxreg.support.arrays import Array, Matrix, sum_by

ZERO, NONNEG, SOC, PSD, EXP, POWER = range(6)


class Entries(NamedTuple):
    """A sparse matrix as coordinates. SciPy's classes cost more to build than a small program costs to solve."""

    row: Array
    col: Array
    val: Array

    @classmethod
    def of(cls, matrix: Matrix) -> "Entries":
        """The nonzeros of a dense or sparse matrix."""
        if sp.issparse(matrix):
            coo = matrix.tocoo()
            return cls(coo.row.astype(np.intp), coo.col.astype(np.intp), coo.data).where(coo.data != 0)
        row, col = np.nonzero(matrix)
        return cls(row, col, matrix[row, col])

    @classmethod
    def diagonal(cls, values: Array, row: int = 0, col: int = 0) -> "Entries":
        """A diagonal that starts at (row, col)."""
        index = np.arange(len(values))
        return cls(index + row, index + col, values)

    @classmethod
    def join(cls, parts: Sequence["Entries"]) -> "Entries":
        """The sum of several matrices."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, keep: Array) -> "Entries":
        """The selected entries."""
        return Entries(self.row[keep], self.col[keep], self.val[keep])

    def dot(self, x: Array, size: int) -> Array:
        """The product with a vector."""
        return sum_by(self.row, self.val * x[self.col], size)

    def transposed(self) -> "Entries":
        """The transpose."""
        return Entries(self.col, self.row, self.val)

    def csc(self, rows: int, cols: int) -> Matrix:
        """The SciPy form."""
        return sp.csc_array((self.val, (self.row, self.col)), shape=(rows, cols))


EMPTY = Entries(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))


@dataclass(frozen=True)
class Cones:
    """A product of cones, described row by row. Each linear row is a cone of its own."""

    kind: Array
    head: Array
    """Whether a row is the first of its cone."""
    power: Array
    """A power cone's exponent on that row."""

    @classmethod
    def of(cls, kind: int, rows: int) -> "Cones":
        """That many linear rows, or one cone of another kind."""
        return cls(np.full(rows, kind), (np.arange(rows) == 0) | (kind <= NONNEG), np.zeros(rows))

    @classmethod
    def join(cls, parts: Sequence["Cones"]) -> "Cones":
        """The product of several."""
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("kind", "head", "power")))

    def where(self, keep: Array) -> "Cones":
        """The selected rows."""
        return Cones(self.kind[keep], self.head[keep], self.power[keep])

    @cached_property
    def index(self) -> Array:
        """Each row's cone."""
        return np.cumsum(self.head) - 1

    @cached_property
    def starts(self) -> Array:
        """Each cone's first row."""
        return np.flatnonzero(self.head)

    @cached_property
    def sizes(self) -> Array:
        """Each cone's number of rows."""
        return np.bincount(self.index)

    def total(self, values: Array) -> Array:
        """The sum of one value per row over each cone."""
        return sum_by(self.index, values, len(self.starts))

    def tail_norms(self, values: Array) -> Array:
        """Each cone's Euclidean norm without its first row."""
        return np.sqrt(self.total(np.where(self.head, 0.0, values * values)))


NO_CONES = Cones.of(ZERO, 0)


@dataclass(frozen=True)
class Program:
    """Minimize x'Px/2 + q'x + constant subject to b - Ax in the cones.

    The first `shared` variables are the coefficients. The others are auxiliary and belong to this program alone.
    """

    shared: int
    q: Array
    P: Entries = EMPTY
    A: Entries = EMPTY
    b: Array = field(default_factory=lambda: np.zeros(0))
    cones: Cones = NO_CONES
    constant: float = 0.0

    @property
    def n(self) -> int:
        """The number of variables."""
        return len(self.q)

    @property
    def m(self) -> int:
        """The number of rows."""
        return len(self.b)

    @property
    def entries(self) -> float:
        """A measure of the work of solving it: its nonzeros, with a dense block for each semidefinite cone."""
        blocks = self.cones.sizes[self.cones.kind[self.cones.starts] == PSD].astype(float)
        return len(self.A.val) + len(self.P.val) + semidefinite_entries(blocks).sum()

    def slack(self, x: Array) -> Array:
        """b - Ax."""
        return self.b - self.A.dot(x, self.m)

    def value(self, x: Array) -> float:
        """The objective."""
        return float(x @ (0.5 * self.P.dot(x, self.n) + self.q)) + self.constant

    def force(self, x: Array, y: Array) -> Array:
        """The gradient of the Lagrangian, Px + q + A'y."""
        return self.P.dot(x, self.n) + self.q + self.A.transposed().dot(y, self.n)

    def times(self, factor: float) -> "Program":
        """The same constraints, with the objective multiplied."""
        P = self.P._replace(val=self.P.val * factor)
        return replace(self, q=self.q * factor, P=P, constant=self.constant * factor)

    def select(self, variables: Array, rows: Array, shared: int) -> "Program":
        """The listed variables, in that order and with all others 0, under the rows of a mask."""
        column = np.full(self.n, -1)
        column[variables] = np.arange(len(variables))
        A = Entries((np.cumsum(rows) - 1)[self.A.row], column[self.A.col], self.A.val)
        P = Entries(column[self.P.row], column[self.P.col], self.P.val)
        A, P = A.where(rows[self.A.row] & (A.col >= 0)), P.where((P.row >= 0) & (P.col >= 0))
        return Program(shared, self.q[variables], P, A, self.b[rows], self.cones.where(rows), self.constant)

    def restrict(self, kept: Array) -> tuple["Program", Array]:
        """Hold the coefficients outside `kept` at 0, and drop what is then cut off from the others.

        What is dropped contributes a constant, so the minimiser over `kept` is unchanged. Also returns
        which rows remain.
        """
        variables = np.concatenate([kept, np.arange(self.shared, self.n)])
        part = self.select(variables, np.ones(self.m, bool), len(kept))
        nodes = part.n + len(part.cones.starts)
        links = Entries.join([Entries(part.A.col, part.n + part.cones.index[part.A.row], part.A.val**2), part.P])
        _, label = connected_components(links.csc(nodes, nodes), directed=False)
        alive = np.isin(label, label[: part.shared])
        used = (np.bincount(part.A.row, minlength=part.m) > 0) | (part.b != 0)
        rows = alive[part.n + part.cones.index] & (used | part.cones.head | (part.cones.kind != SOC))
        return part.select(np.flatnonzero(alive[: part.n]), rows, part.shared), rows


def stack(programs: Sequence[Program]) -> Program:
    """The sum of programs over the same coefficients. Their auxiliary variables and rows follow in order."""
    shared = programs[0].shared
    P, A = [], []
    shift = rows = 0
    for part in programs:
        place = np.arange(part.n)
        place[shared:] += shift
        P.append(Entries(place[part.P.row], place[part.P.col], part.P.val))
        A.append(Entries(part.A.row + rows, place[part.A.col], part.A.val))
        shift, rows = shift + part.n - shared, rows + part.m
    q = np.concatenate([sum(part.q[:shared] for part in programs), *(part.q[shared:] for part in programs)])
    b = np.concatenate([part.b for part in programs])
    cones = Cones.join([part.cones for part in programs])
    return Program(shared, q, Entries.join(P), Entries.join(A), b, cones, sum(part.constant for part in programs))


def recession(program: Program) -> Program:
    """The directions in which a program stays feasible and its objective never rises, as constraints alone."""
    level = Program(program.n, np.zeros(program.n), A=program.P, b=np.zeros(program.n), cones=Cones.of(ZERO, program.n))
    rays = at_most(replace(program, P=EMPTY, b=np.zeros(program.m), constant=0.0), 0.0)
    return replace(stack([replace(rays, shared=program.n), level]), shared=program.shared)


def at_most(function: Program, level: float) -> Program:
    """The constraint that a program's optimal value is at most `level`. Its last row carries the multiplier."""
    n, m = function.n, function.m
    room = level - function.constant
    linear, q = Entries.of(function.q[None, :]), np.zeros(n)
    A, b, cones = [function.A], [function.b], [function.cones]
    if len(function.P.val):
        root, rank = square_root(function.P)
        if room == 0 and (function.q >= 0).all() and not function.q[: function.shared].any():
            # The cone below would have no interior, so say directly that the quadratic part vanishes.
            A.append(root._replace(row=root.row + m))
            b.append(np.zeros(rank))
            cones.append(Cones.of(ZERO, rank))
        else:
            # x'Px/2 <= u is |(Rx, u/r - r/2)| <= u/r + r/2 for any r > 0, and r = sqrt(room) balances it.
            r = np.sqrt(abs(room)) or 1.0
            A += [Entries(np.array([m, m + 1]), np.array([n, n]), np.full(2, -1 / r))]
            A += [root._replace(row=root.row + m + 2)]
            b.append(np.concatenate([[r / 2, -r / 2], np.zeros(rank)]))
            cones.append(Cones.of(SOC, rank + 2))
            linear, q = Entries.join([linear, Entries.diagonal(np.ones(1), 0, n)]), np.zeros(n + 1)
    A.append(linear._replace(row=linear.row + sum(map(len, b))))
    all_cones = Cones.join([*cones, Cones.of(NONNEG, 1)])
    return Program(function.shared, q, EMPTY, Entries.join(A), np.concatenate([*b, [room]]), all_cones)


def square_root(P: Entries) -> tuple[Entries, int]:
    """R with R'R = P, and its number of rows."""
    coupled = np.unique(P.row[P.row != P.col])
    alone = P.where(~np.isin(P.row, coupled) & (P.val > 0))
    root = Entries(np.arange(len(alone.val)), alone.col, np.sqrt(alone.val))
    if not len(coupled):
        return root, len(root.val)
    size = P.row.max() + 1
    block = P.csc(size, size)[np.ix_(coupled, coupled)].toarray()
    scale = np.sqrt(block.diagonal())
    values, vectors = np.linalg.eigh(block / np.outer(scale, scale))
    keep = values > 1e-14 * values[-1]
    dense = Entries.of((vectors[:, keep] * np.sqrt(values[keep])).T * scale)
    dense = Entries(dense.row + len(root.val), coupled[dense.col], dense.val)
    return Entries.join([root, dense]), len(root.val) + int(keep.sum())
