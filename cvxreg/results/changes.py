"""Where a fit changes: the differences in its penalties that are not 0."""

from math import prod

import numpy as np

from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.forms.atoms import Table
from cvxreg.forms.face import rounding_of
from cvxreg.forms.maps import Map
from cvxreg.parts.specification import Specification
from cvxreg.support.arrays import Array


def change_points(model: Specification, columns: Columns, coef: Array) -> Array:
    """Positions along a chain; or on a graph, pairs of them. `coef` is in the units that the penalties see."""
    penalties = [each for each in (model.penalty, *(budget.penalty for budget in model.budgets)) if each is not None]
    forms = [penalty.bind(columns).form(coef.shape) for penalty in penalties]
    maps = [
        t.map for f in forms if f.width == f.size for t in f.others if isinstance(t.atom, Table) and t.atom.jumps.any()
    ]
    width = prod(coef.shape[1:])
    spans = np.hstack([np.zeros((4, 0), int), *(_spans(argument, coef.ravel(), width) for argument in maps)])
    first, last, count, changes = spans
    if maps and (last - first == count - 1).all():
        return np.unique((first + count // 2)[changes > 0])
    if maps and (count == 2).all():
        return np.unique(np.column_stack([first, last])[changes > 0], axis=0)
    raise InputError(
        "Change points need a penalty on absolute differences, of consecutive coefficients or of pairs, "
        "such as TotalVariation()."
    )


def _spans(argument: Map, z: Array, width: int) -> Array:
    """For each row: its first and last position, its number of entries, and whether it is more than rounding."""
    A, used = argument.matrix.sorted_indices(), argument.counts > 0
    changes = np.abs(argument(z)) > rounding_of(argument, z, float(np.abs(z).max()))
    ends = A.indices[A.indptr[:-1][used]] // width, A.indices[A.indptr[1:][used] - 1] // width
    return np.array([*ends, argument.counts[used], changes[used]])
