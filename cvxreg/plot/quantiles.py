"""Quantile fits over the data, and their coefficients against the level."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.inference.intervals import PredictionInterval
from cvxreg.inference.resampling import Bootstrap
from cvxreg.plot import style
from cvxreg.plot.labels import LONGEST, label_ends, literal, make_room, name_of, room_for_labels
from cvxreg.results import Fit
from cvxreg.smooth.nonlinear import NonlinearFit
from cvxreg.support.arrays import Array

POINTS = 300
INTERCEPT = "(intercept)"


class Sweep(NamedTuple):
    """The data along one column, and new rows that run through that column's range."""

    x: Array
    y: Array
    grid: Array
    rows: Any
    names: dict[str, str]
    alone: bool
    """Whether there is no other column, so that a curve over the grid is the whole fit."""


def _sweep(X: Any, y: Any, column: Any) -> Sweep:
    """The other columns are held at their median, or at their commonest value if they are not numbers."""
    response, y = y, inputs.column_or_values(y, X, "y")
    inputs.require_aligned(X=X, y=y)
    framed = isinstance(X, Mapping) or hasattr(type(X), "columns")
    if framed:
        own = X if isinstance(X, Mapping | pd.DataFrame) else inputs.eager(X, "X").to_dict(as_series=False)
        table = pd.DataFrame(own).drop(columns=[response] if isinstance(response, str) else [])
    else:
        table = pd.DataFrame(inputs.as_design(X)[0].dense())
    columns = Columns(table.shape[1], tuple(table.columns) if framed else None)
    places = columns.locate(slice(None) if column is None else column, "column")
    if len(places) != 1:
        raise InputError(f"X has {columns.count} columns. Say which one goes on the x axis, with column=.")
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
    names = {"xlabel": xlabel, "ylabel": ylabel}
    return Sweep(x, inputs.per_row(y, "y", len(x)), grid, rows, names, columns.count == 1)


def _levels(fit: Fit | NonlinearFit) -> Array:
    loss = (fit if isinstance(fit, Fit) else fit.linearized).model.loss
    if loss.quantile_levels is None:
        raise InputError(
            f"The picture needs a quantile fit, such as quantile([0.1, 0.5, 0.9]).fit(X, y), not {loss!r}."
        )
    return np.atleast_1d(loss.quantile_levels())


def _name_levels(ax: Axes, lines: list[Any], levels: Array) -> None:
    for line, level in zip(lines, levels, strict=True):
        line.set_label(f"{style.TAU} = {level:.6g}")
    label_ends(ax, lines[:: (len(lines) - 1) // room_for_labels(ax) + 1])


def quantile_lines(
    fit: Any, X: Any, y: Any, *, column: Any = None, offset: float | None = None, ax: Axes | None = None
) -> Axes:
    """The data, and a line for each level of a quantile fit or of a list of them. Smooth and nonlinear fits work too.

    X is what `predict` takes, and y may name one of its columns. If X has several columns, `column` is the one on the
    x axis, and the others are held at their median or commonest value. `offset` is one number for the lines.
    """
    fits = fit if isinstance(fit, list | tuple) and fit else [fit]
    for each in fits:
        style.require(each, (Fit, NonlinearFit), "fit", "quantile(levels).fit(X, y) or fit_nonlinear")
    levels, sweep = np.concatenate([_levels(each) for each in fits]), _sweep(X, y, column)
    curves = np.column_stack([each.predict(sweep.rows, offset) for each in fits])
    ax = style.axes(ax)
    style.observations(ax, sweep.x, sweep.y)
    lines = [
        ax.plot(sweep.grid, curve, color=mpl.colormaps["viridis"](0.85 * level))[0]
        for level, curve in zip(levels, curves.T, strict=True)
    ]
    _name_levels(ax, lines, levels)
    ax.margins(x=0.02)
    ax.set(**sweep.names)
    return make_room(ax)


def interval_band(
    result: PredictionInterval | Bootstrap,
    X: Any,
    y: Any,
    *,
    column: Any = None,
    offset: float | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The data under a prediction interval, or under a bootstrap's pointwise confidence band at `level`.

    The other arguments are as for `quantile_lines`. With one column, points outside a prediction interval are marked.
    """
    style.require(result, (PredictionInterval, Bootstrap), "result", "prediction_interval or bootstrap")
    sweep = _sweep(X, y, column)
    if isinstance(result, Bootstrap):
        lower, upper = result.band(sweep.rows, offset, level=level)
        lines, label = result.fit.predict(sweep.rows, offset), f"{100 * level:g}% confidence band"
    else:
        lines = result.predict(sweep.rows, offset)
        (lower, upper), label = lines.T, f"{100 * result.coverage:g}% prediction interval"
    ax = style.axes(ax)
    for place, limits in enumerate(zip(*(np.reshape(side, (POINTS, -1)).T for side in (lower, upper)), strict=True)):
        named = None if place else literal(label, 2 * LONGEST)
        ax.fill_between(sweep.grid, *limits, color=style.SKY, alpha=0.3, linewidth=0, label=named)
    drawn = ax.plot(sweep.grid, lines, color=style.BLUE, linewidth=1.2)
    inside = np.ones(len(sweep.x), bool)
    if isinstance(result, PredictionInterval) and sweep.alone:
        inside = result.covers(X, sweep.y, offset)
    if inside.any():
        style.observations(ax, sweep.x[inside], sweep.y[inside])
    if not inside.all():
        look = {"color": style.RED, "marker": "x", "markeredgewidth": 1, "markersize": 4, "alpha": 1}
        label = f"outside: {np.count_nonzero(~inside)} of {len(inside)}"
        style.observations(ax, sweep.x[~inside], sweep.y[~inside], label=label, **look)
    ax.margins(x=0.02)
    ax.set(**sweep.names)
    style.legend(ax)
    if isinstance(result, Bootstrap) and result.fit.model.loss.quantile_levels is not None:
        _name_levels(ax, drawn, _levels(result.fit))
    return make_room(ax)


def quantile_coefficients(
    fit: Fit | Bootstrap, columns: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Coefficients against the level, with pointwise confidence bands if the fit has them or is a bootstrap.

    `columns` lists what to draw, and may be "(intercept)". By default all slopes are drawn and the six largest named.
    """
    style.require(fit, (Fit, Bootstrap), "fit", "quantile(levels).fit(X, y) or bootstrap")
    fit, inference = (fit.fit, fit) if isinstance(fit, Bootstrap) else (fit, fit.inference)
    levels, first = _levels(fit), int(fit.model.intercept)
    if len(levels) < 2:
        raise InputError("fit has one level. Fit several, as in quantile(np.linspace(0.1, 0.9, 9)).")
    order, values, names = levels.argsort(), fit.parameters, [INTERCEPT] * first + fit.labels()[0]
    if columns is None:
        named = first + np.sort(np.argsort(-np.abs(fit.coef).mean(1), kind="stable")[: len(style.PALETTE)])
    elif first and isinstance(columns, str) and columns == INTERCEPT:
        named = np.array([0])
    else:
        named = first + fit.context.columns.locate(columns, "columns")
    limits = None if inference is None else np.array(inference.confidence_intervals(level))[..., order]
    ax, lines = style.axes(ax), []
    if columns is None and len(others := np.setdiff1d(np.arange(first, len(values)), named)):
        ax.plot(levels[order], values[others][:, order].T, color=style.PALE, linewidth=0.7)
    for rank, place in enumerate(named):
        look = style.stroke(rank)
        lines += ax.plot(levels[order], values[place, order], marker=".", label=literal(names[place]), **look)
        if limits is not None:
            ax.fill_between(levels[order], *limits[:, place], color=look["color"], alpha=0.18, linewidth=0)
    what = "coefficient"
    if len(ax.lines) > 1:
        label_ends(ax, lines)
    else:
        what = f"coefficient of {lines[0].get_label()}" if named[0] >= first else "intercept"
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        style.zero_line(ax)
    band = "" if limits is None else literal(f"({100 * level:g}% band)")
    ax.margins(x=0.02)
    ax.set(xlabel=f"quantile level {style.TAU}", ylabel=f"{what} {band}".strip())
    return make_room(ax)
