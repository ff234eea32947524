"""The data along one column, and the scale on which the response is drawn."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.plot.labels import LONGEST, literal, name_of
from cvxreg.plot.wording import term_name
from cvxreg.results import Fit
from cvxreg.smooth.nonlinear import NonlinearFit
from cvxreg.support.arrays import Array

POINTS = 300
BEYOND, HALVINGS = 1e3, 64
"""A transformed response is undone by bisection, up to this many times the data's range beyond them."""

Inverse = Callable[[Array], Array]


class Sweep(NamedTuple):
    """The data along one column, and new rows that run through that column's range."""

    x: Array
    y: Array
    """The response as it is drawn."""
    modelled: Array
    """The response as it was fitted: log(y) under `np.log(y) ~ x`."""
    to_drawn: Inverse
    """From the scale of `modelled` to that of `y`."""
    grid: Array
    rows: Any
    names: dict[str, str]
    alone: bool
    """Whether there is no other column, so that a curve over the grid is the whole fit."""


def sweep_of(fit: Fit | NonlinearFit, X: Any, y: Any, column: Any, offset: float | None) -> Sweep:
    """The other columns are held at their median, or at their commonest value if they are not numbers."""
    encoder = (fit.context.columns.raw or fit.context.columns).encode if isinstance(fit, Fit) else None
    left = getattr(encoder, "response", None)
    response, y = y, inputs.column_or_values(y, X, "y")
    inputs.require_aligned(X=X, y=y)
    framed = isinstance(X, Mapping) or hasattr(type(X), "columns")
    if framed:
        whole = pd.DataFrame(
            X if isinstance(X, Mapping | pd.DataFrame) else inputs.eager(X, "X").to_dict(as_series=False)
        )
        table = whole.drop(columns=[response] if isinstance(response, str) else [])
    else:
        whole = table = pd.DataFrame(inputs.as_design(X)[0].dense())
    columns = Columns(table.shape[1], tuple(table.columns) if framed else None)
    used = [name for name in getattr(encoder, "variables", table.columns) if name in table] or table.columns
    places = columns.locate(column, "column") if column is not None else table.columns.get_indexer(used)
    if len(places) != 1:
        raise InputError(f"X has {len(used)} columns. Say which one goes on the x axis, with column=.")
    name = table.columns[places[0]]
    x = inputs.per_row(table[name], columns.label(places[0]), None)
    grid = np.linspace(x.min(), x.max(), POINTS)
    typical = {
        each: values.median() if values.dtype.kind in "iuf" else values.mode().get(0) for each, values in table.items()
    }
    rows = pd.DataFrame(typical | {name: grid})
    xlabel = literal(name, 2 * LONGEST) if framed else name_of(X, "x" if columns.count == 1 else f"x{name}")
    ylabel = literal(response, 2 * LONGEST) if isinstance(response, str) else name_of(y, "y")
    if not framed:
        rows = grid if np.ndim(X) == 1 else rows.to_numpy()
    y = modelled = inputs.per_row(y, "y", len(x))
    to_drawn: Inverse = np.asarray
    if left is not None:
        y, modelled, inverse = _response(left, whole, y, fit.predict(rows, offset))
        to_drawn = inverse or to_drawn
        ylabel = literal(left.variables[0] if inverse else term_name(left.code.label), 2 * LONGEST)
    return Sweep(x, y, modelled, to_drawn, grid, rows, {"xlabel": xlabel, "ylabel": ylabel}, len(used) == 1)


def _response(left: Any, frame: pd.DataFrame, y: Array, fitted: Array) -> tuple[Array, Array, Inverse | None]:
    """y as drawn and as modelled, and the map back, where a formula's `left` side computes the response.

    y may be given on either scale. It keeps its own if the left side is an increasing function of it alone, since
    that preserves quantiles. Otherwise it is drawn as it was modelled.
    """
    name, *others = left.variables
    if name not in frame and not others:
        # Without the column to compare y with, it is on whichever scale the fit lies nearer to.
        centre, guess = np.median(fitted), frame.assign(**{name: y})
        if abs(np.median(left(guess)) - centre) < abs(np.median(y) - centre):
            frame = guess
    if not set(left.variables) <= set(frame) or not any(np.array_equal(frame[each], y) for each in left.variables):
        return y, y, None
    modelled = left(frame)
    if others or (np.diff(modelled[np.argsort(y)]) < 0).any():
        return modelled, modelled, None
    return y, modelled, partial(_inverse, left, y)


def _inverse(left: Any, y: Array, fitted: Array) -> Array:
    """The values that `left` maps to `fitted`. They stay positive if y is, and within the domain of `left`."""
    reach = BEYOND * np.ptp(y)
    low, high = (np.full(np.size(fitted), end) for end in (0.0 if y.min() > 0 else y.min() - reach, y.max() + reach))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        there = left({left.variables[0]: middle})
        below = np.where(np.isnan(there), middle < y.min(), there < np.ravel(fitted))
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return high.reshape(np.shape(fitted))
