"""Quantile fits and intervals over the data."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from cvxreg.errors import InputError
from cvxreg.inference.intervals import PredictionInterval
from cvxreg.inference.resampling import Bootstrap
from cvxreg.plot import style
from cvxreg.plot.labels import LONGEST, label_ends, literal, make_room, room_for_labels
from cvxreg.plot.sweep import POINTS, sweep_of
from cvxreg.results import Fit
from cvxreg.smooth.nonlinear import NonlinearFit
from cvxreg.support.arrays import Array


def levels_of(fit: Fit | NonlinearFit) -> Array:
    """The levels of a quantile fit."""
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
    Under a formula such as `np.log(y) ~ x`, the lines are carried back to the scale of the y that is given.
    """
    fits = fit if isinstance(fit, list | tuple) and fit else [fit]
    for each in fits:
        style.require(each, (Fit, NonlinearFit), "fit", "quantile(levels).fit(X, y) or fit_nonlinear")
    levels = np.concatenate([levels_of(each) for each in fits])
    sweeps = [sweep_of(each, X, y, column, offset) for each in fits]
    sweep = sweeps[0]
    if not all(np.array_equal(other.y, sweep.y) for other in sweeps):
        raise InputError("The fits model responses on different scales. Draw each in a picture of its own.")
    pairs = zip(fits, sweeps, strict=True)
    curves = np.column_stack([own.to_drawn(each.predict(own.rows, offset)) for each, own in pairs])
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
    sweep = sweep_of(result.fit, X, y, column, offset)
    if isinstance(result, Bootstrap):
        lower, upper = result.band(sweep.rows, offset, level=level)
        lines, label = result.fit.predict(sweep.rows, offset), f"{100 * level:g}% confidence band"
    else:
        lines = result.predict(sweep.rows, offset)
        (lower, upper), label = lines.T, f"{100 * result.coverage:g}% prediction interval"
    lower, upper, lines = map(sweep.to_drawn, (lower, upper, lines))
    ax = style.axes(ax)
    for place, limits in enumerate(zip(*(np.reshape(side, (POINTS, -1)).T for side in (lower, upper)), strict=True)):
        named = None if place else literal(label, 2 * LONGEST)
        ax.fill_between(sweep.grid, *limits, color=style.SKY, alpha=0.3, linewidth=0, label=named)
    drawn = ax.plot(sweep.grid, lines, color=style.BLUE, linewidth=1.2)
    inside = np.ones(len(sweep.x), bool)
    if isinstance(result, PredictionInterval) and sweep.alone:
        inside = result.covers(X, sweep.modelled, offset)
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
        _name_levels(ax, drawn, levels_of(result.fit))
    return make_room(ax)
