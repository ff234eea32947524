"""Survival times as users hold them: columns, a frame or a record array, with the strata wherever they are."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array
from cvxreg.survival.risk_sets import Spells

LAYOUT = "the columns (time, event) or (start, stop, event)"


def has_column(table: Any, name: Hashable) -> bool:
    """Whether this is a frame or a dict with that column."""
    return name in (table if isinstance(table, Mapping) else list(getattr(table, "columns", ())))


def gathered(X: Any, y: Any, data: Any, strata: Hashable | None) -> tuple[Any, Any]:
    """X without the strata, and y with them as its last column. They are looked for in y, `data` and X."""
    import pandas as pd

    if isinstance(y, np.ndarray) and y.dtype.names:  # scikit-survival's, in which the event comes first
        y = np.column_stack([y[name] for name in sorted(y.dtype.names, key=lambda name: y.dtype[name].kind == "b")])
    if strata is None or y is None:
        return X, y
    source = next((each for each in (y, data, X) if has_column(each, strata)), None)
    if source is None:
        raise InputError(
            f"strata names {strata!r}, which is not a column of data=, X or y. Give one of them as a frame that has it."
        )
    inputs.require_aligned(X=X, y=y, data=data)
    index, X, y = y.index if hasattr(y, "iloc") else None, _without(X, strata), _without(y, strata)
    times = inputs.per_row(y, "y", None)
    labels = inputs.per_row(source[strata], f"The column {strata!r}", len(times), labels=True)
    frame = pd.DataFrame(times, getattr(X, "index", None) if index is None and hasattr(X, "iloc") else index)
    frame.insert(frame.shape[1], strata, labels, allow_duplicates=True)
    return X, frame


def _without(table: Any, name: Hashable) -> Any:
    if not has_column(table, name):
        return table
    return table[[each for each in table.columns if each != name]]


def numbered(y: Any, strata: Hashable | None) -> tuple[Any, list[Any]]:
    """A gathered y with each stratum as a number, and the strata's labels in that order."""
    if strata is None or y is None:
        return y, []
    numbers, labels = y.iloc[:, -1].factorize(sort=True)
    return np.column_stack([y.iloc[:, :-1].to_numpy(), numbers]), labels.tolist()


def spells_of(y: Array, stratified: bool) -> Spells:
    """The columns of a numbered y."""
    *start, stop, event = y.T[: y.shape[1] - stratified]
    stratum = y[:, -1].astype(np.intp) if stratified else np.zeros(len(y), np.intp)
    return Spells(start[0] if start else np.full(len(y), -np.inf), stop, event == 1, stratum)


def require_spells(y: Array, stratified: bool) -> None:
    """Raise unless a numbered y holds valid times and events."""
    width = y[0].size - stratified
    if width not in (2, 3):
        raise InputError(
            f"y has {width} column{'s' * (width > 1)}, but CoxLoss takes {LAYOUT}. "
            "Use np.column_stack([time, event]), or in a formula Surv(time, event) ~ ...."
        )
    event, spells = y[:, width - 1], spells_of(y, stratified)
    if not np.isin(event, (0, 1)).all():
        raise InputError(
            f"The last column of y holds {brief(np.unique(event))}, but must be 1 for an event and 0 for censoring. "
            f"Give {LAYOUT} in that order, and a coded status as a comparison such as status == 2."
        )
    if (empty := spells.start >= spells.stop).any():
        row = int(empty.argmax())
        raise InputError(
            f"y starts at {spells.start[row]:g} and stops at {spells.stop[row]:g} in row {row}, so that row is never "
            "at risk. Drop it, or correct its times."
        )
