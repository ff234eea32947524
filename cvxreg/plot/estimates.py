"""The coefficients of one fit: as a signal, or by group and class."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import Formatter, MaxNLocator

from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.plot import style
from cvxreg.plot.columns import deviations, groups_of, units_differ
from cvxreg.plot.labels import LONGEST, LONGEST_BAR, literal, make_room, name_of, name_ticks, room_for_labels
from cvxreg.plot.wording import column_names, group_name
from cvxreg.results import Fit
from cvxreg.results.inference import Inference
from cvxreg.support.arrays import Array, by_row

MANY = 50
BAR_HEIGHT, BAR_MARGIN = 0.22, 0.9
"""Inches for each bar, and for the axis under them."""


def signal(fit: Fit, y: Any, *, x: Any = None, ax: Axes | None = None) -> Axes:
    """A signal y and its denoised fit, drawn as steps if neighbours are fused.

    `x` holds the positions or times, by default the index of a pandas y or 0, 1, 2, ...
    """
    style.require(fit, Fit, "fit", "denoise(y, penalty)")
    values = inputs.per_row(np.ma.filled(y * 1.0, np.nan) if np.ma.is_masked(y) else y, "y", None, finite=False)
    if values.shape != fit.coef.shape:
        raise InputError(f"y has shape {values.shape}, but the fit {fit.coef.shape}. Give the y that was denoised.")
    if x is None:
        timed = hasattr(y, "iloc") and y.index.dtype.kind in "iufM" and y.index.is_monotonic_increasing
        x = y.index if timed else np.arange(len(values))
    at = np.asarray(x)
    if at.shape != (len(values),):
        raise InputError(f"x has shape {at.shape}, but y has {len(values)} values. Give one position for each.")
    ax, several = style.axes(ax), values.ndim > 1
    names = getattr(y, "columns", fit.labels()[1]) if several else ["fit"]
    noisy, fitted = values.reshape(len(at), -1).T, fit.coef.reshape(len(at), -1).T
    lines = []
    for rank, name in enumerate(names):
        look = style.stroke(rank)
        style.observations(ax, at, noisy[rank], **{"color": look["color"]} if several else {"label": "data"})
        drawn = "steps-mid" if (np.diff(fitted[rank]) == 0).mean() > 0.25 else "default"
        lines += ax.plot(at, fitted[rank], drawstyle=drawn, label=literal(name), **look)
    if at.dtype.kind == "M":
        ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.margins(x=0.02)
    ax.set(
        xlabel=name_of(x, "time" if at.dtype.kind == "M" else "position"),
        ylabel="signal" if several else name_of(y, "signal"),
    )
    style.legend(ax, handles=lines if several else None)
    return ax


def coefficients(
    fit: Fit,
    inference: Inference | None = None,
    *,
    groups: Any = None,
    zeros: bool | None = None,
    standardized: bool = False,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The coefficients by group: horizontal bars if they have names, stems if not, and a heat map for a matrix.

    `groups` is as for `GroupL2`, by default those of the model's penalty or formula. A column that is in two groups
    appears in both. Bars show their values, and confidence intervals at `level` if the fit has them. If there is no
    room for a bar each, stems are drawn and the largest named. An exact zero is a hollow dot or a blank cell.
    `zeros=False` leaves out the groups and other columns that are all 0, which is the default above 50 named columns.
    `standardized` multiplies each coefficient by its column's standard deviation. `inference` gives the intervals of
    `sandwich` or `bootstrap` in place of the fit's own.
    """
    style.require(fit, Fit, "fit", "model.fit(X, y)")
    found = groups_of(fit, groups)
    kept = np.count_nonzero(fit.coef.reshape(len(fit.coef), -1), axis=1) > 0
    if not kept.any() or (len(kept) <= MANY or fit.feature_names is None if zeros is None else zeros):
        kept[:] = True
    found = {label: members for label, members in found.items() if kept[members].any()}
    grouped = np.concatenate([np.zeros(0, int), *found.values()])
    shown = np.concatenate([grouped, np.setdiff1d(np.flatnonzero(kept), grouped)])
    hidden = len(kept) - len(np.unique(shown))
    scale = by_row(deviations(fit)[shown], fit.coef) if standardized else 1.0
    values, places, names = fit.coef[shown] * scale, np.arange(len(shown)), column_names(fit)
    what = "standardized coefficient" if standardized else "coefficient" + " per unit" * units_differ(fit)
    rest = f" ({hidden} more are 0)" * (hidden > 0)
    room = MANY if ax is None else room_for_labels(style.axes(ax))
    if values.ndim == 1 and fit.feature_names is not None and len(shown) <= room:
        limits = None
        if (inference := fit._own(inference)) is not None:
            limits = np.array(inference.confidence_intervals(level))[:, fit.model.intercept + shown] * scale
            what = literal(f"{what} with {100 * level:g}% interval", 2 * LONGEST)
        ax = style.axes(ax, BAR_MARGIN + BAR_HEIGHT * max(len(shown), 4))
        _bars(ax, values, limits, [literal(names[place], LONGEST_BAR) for place in shown], found)
        ax.set(xlabel=what + rest, ylabel="column")
        return make_room(ax)
    ax = style.axes(ax)
    if values.ndim == 1:
        _stems(ax, values)
        ax.set_ylabel(what)
    else:
        _heat_map(ax, values, fit.labels()[1], what)
        quantiles = fit.model.loss.quantile_levels is not None
        ax.set_ylabel("class" if fit.classes is not None else f"level {style.TAU}" if quantiles else "output")
    margin = 0.5 + 0.01 * len(shown) * (values.ndim == 1)
    ax.set(xlim=(-margin, len(shown) - 1 + margin), xlabel="column" + rest)
    sizes = np.abs(values).reshape(len(shown), -1).max(1)
    if fit.feature_names is None and np.array_equal(shown, np.arange(len(kept))):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    else:
        name_ticks(ax, ax, places, [names[place] for place in shown], sizes)
    if found:
        _mark_groups(ax, found, sizes, shade=values.ndim == 1)
    return make_room(ax)


def _bars(ax: Axes, values: Array, limits: Array | None, names: list[str], groups: dict[Hashable, Array]) -> None:
    """One bar per name from the top down, with the values on the right, since a bar may be too short to see.

    Groups alternate in shading. A name that does not show its group is followed by it.
    """
    places, edges = np.arange(len(values)), np.cumsum([0, *map(len, groups.values())])
    ax.use_sticky_edges = False
    ax.barh(places, values, 0.65, color=style.BLUE if limits is None else style.SKY, zorder=2)
    ax.axvline(0, color=style.GREY, linewidth=0.6, zorder=2)
    idle = places[values == 0]
    ax.plot(values[idle], idle, "o", color=style.GREY, markerfacecolor=ax.get_facecolor(), markersize=4, label="zero")
    if limits is not None:
        ax.hlines(places, *limits, color=style.ink(), linewidth=1, zorder=3)
    for start, end in zip(edges[:-1:2], edges[1::2], strict=True):
        ax.axhspan(start - 0.5, end - 0.5, color=style.GREY, alpha=0.12, linewidth=0, zorder=0)
    texts = [f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}" for value in values]
    right = ax.secondary_yaxis("right")
    right.set_yticks(places, [Formatter.fix_minus(text) for text in texts], fontsize="small")
    right.tick_params(length=0)
    titles = [literal(group_name(label), LONGEST_BAR) for label in groups for _ in groups[label]]
    for place, title in enumerate(titles):
        if not names[place].startswith(title):
            names[place] = f"{names[place]} ({title})"
    ax.set_yticks(places, names, fontsize="small")
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(values) - 0.5, -0.5)


def _mark_groups(ax: Axes, groups: dict[Hashable, Array], sizes: Array, shade: bool) -> None:
    """Set neighbouring groups apart, by shading or by lines, and name them above the axes."""
    edges = np.cumsum([0, *map(len, groups.values())])
    if shade:
        for start, end in zip(edges[:-1:2], edges[1::2], strict=True):
            ax.axvspan(start - 0.5, end - 0.5, color=style.GREY, alpha=0.12, linewidth=0, zorder=0)
    else:
        ax.vlines(edges[1:] - 0.5, *ax.get_ylim(), color=style.GREY, linewidth=0.8)
    top = ax.secondary_xaxis("top")
    largest = np.maximum.reduceat(sizes[: edges[-1]], edges[:-1])
    name_ticks(ax, top, (edges[:-1] + edges[1:] - 1) / 2, list(groups), largest)
    top.tick_params(length=0)
    top.set_xlabel("group", fontsize="small")


def _stems(ax: Axes, values: Array) -> None:
    active, idle, size = np.flatnonzero(values), np.flatnonzero(values == 0), np.clip(200 / len(values), 2, 5)
    style.zero_line(ax)
    ax.vlines(active, 0, values[active], color=style.BLUE, linewidth=size / 3.5)
    ax.plot(active, values[active], "o", color=style.BLUE, markersize=size + 0.5, label="nonzero")
    hollow = {"color": style.GREY, "markerfacecolor": ax.get_facecolor(), "markeredgewidth": size / 6}
    ax.plot(idle, values[idle], "o", markersize=size - 0.5, label="zero", **hollow)
    ax.margins(y=0.08)


def _heat_map(ax: Axes, values: Array, outputs: list[Any], what: str) -> None:
    limit = np.abs(values).max() or 1.0
    edges = (np.arange(count + 1) - 0.5 for count in values.shape)
    # The middle of this map is grey, so a small coefficient differs from a blank zero.
    cells = ax.pcolormesh(*edges, np.ma.masked_equal(values.T, 0), cmap="coolwarm", vmin=-limit, vmax=limit)
    ax.figure.colorbar(cells, cax=ax.inset_axes((1.02, 0, 0.03, 1)), label=f"{what} (blank if 0)")
    rows = range(0, len(outputs), (len(outputs) - 1) // room_for_labels(ax) + 1)
    ax.set_yticks(rows, [literal(outputs[row]) for row in rows], fontsize="small")
    ax.set_ylim(len(outputs) - 0.5, -0.5)
