"""A form's table on single variables, at each point of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxreg.forms.atoms.table import nearest
from cvxreg.forms.form import Entrywise
from cvxreg.support.arrays import Array


def each_row(edges: Array, size: int) -> Array:
    """A table's edges, with a row for each variable."""
    return np.ascontiguousarray(edges) if len(edges) > 1 else edges.repeat(size, 0)


@dataclass(frozen=True)
class Tables:
    """The roles' tables under each point's strengths."""

    table: Entrywise
    strengths: Array
    tilts: Array | None = None
    """For each point, variable and piece, a slope to add."""

    def __len__(self) -> int:
        return len(self.strengths)

    def __getitem__(self, index: Any) -> "Tables":
        return Tables(self.table, self.strengths[index], None if self.tilts is None else self.tilts[index])

    def take(self, variables: Array) -> "Tables":
        """On some of the variables."""
        return Tables(
            self.table.take(variables), self.strengths, None if self.tilts is None else self.tilts[:, variables]
        )

    def terms(self, size: int) -> Array:
        """The slopes and curvatures: (points, 2, variables, pieces)."""
        own = self.table.terms[:, 1:]
        terms = np.empty((len(self), 2, size, own.shape[3]))
        terms[:] = (self.strengths @ own.reshape(len(own), -1)).reshape(len(self), *own.shape[1:])
        if self.tilts is not None:
            terms[:, 0] += self.tilts
        return terms

    def nearest(self, z: Array, y: Array) -> Array:
        """The subgradients that are nearest to y. Without tilts, a single z stands at the first point."""
        if self.tilts is None:
            return self.table.nearest(z, y, self.strengths)[0]
        terms = np.zeros((3, *self.tilts.shape))
        terms[1:] = self.terms(z.shape[1]).swapaxes(0, 1)
        rows = np.tile(each_row(self.table.edges, z.shape[1]), (len(z), 1)), terms.reshape(1, 3, z.size, -1)
        return nearest(*rows, np.ones((1, 1)), z.reshape(1, -1), y.reshape(1, -1), None)[0].reshape(z.shape)
