"""The argument `groups`, as clusters of rows that may be dependent."""

from typing import Any

import numpy as np

from cvxreg.data.dataset import Dataset
from cvxreg.errors import InputError
from cvxreg.selection.splits import all_strata, group_index
from cvxreg.support.arrays import Array


def cluster_index(groups: Any, data: Dataset) -> Array | None:
    """Each row's cluster, numbered among those that have weight. A row of weight 0 gets 0."""
    if groups is None:
        return None
    live = all_strata(data) >= 0
    index = np.zeros(len(live), np.intp)
    index[live] = np.unique(group_index(groups, len(live))[live], return_inverse=True)[1]
    if not index.any():
        raise InputError("groups has only one label, but clustered errors need several clusters.")
    return index
