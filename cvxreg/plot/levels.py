"""The coefficients of a quantile fit against the level, as in Koenker and Hallock (2001)."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cvxreg.errors import InputError
from cvxreg.inference.resampling import Bootstrap
from cvxreg.plot import style
from cvxreg.plot.columns import deviations
from cvxreg.plot.labels import label_ends, literal, make_room
from cvxreg.plot.quantiles import levels_of
from cvxreg.plot.wording import column_names
from cvxreg.results import Fit
from cvxreg.results.labels import INTERCEPT
from cvxreg.support.arrays import Array

XLABEL = f"quantile level {style.TAU}"
MOST_PANELS = 15
"""How many panels fit on a page."""
PANEL_HEIGHT, KEY_HEIGHT = 1.7, 0.7


def quantile_coefficients(
    fit: Fit | Bootstrap, columns: Any = None, *, level: float = 0.95, ols: Fit | bool = True, ax: Any = None
) -> Axes:
    """A panel per coefficient against the level, with its pointwise confidence band and the least-squares estimate.

    `columns` lists what to draw, and may include "(intercept)". By default it is the slopes, or the 15 that are largest
    once standardized. `ols` is True for the estimate that an unpenalized fit carries, False for none, or another fit to
    compare with. `ax` is one Axes per coefficient, or a single one for all to share. Returns the first panel; its
    `.figure.axes` has them all.
    """
    style.require(fit, (Fit, Bootstrap), "fit", "quantile(levels).fit(X, y) or bootstrap")
    fit, inference = (fit.fit, fit) if isinstance(fit, Bootstrap) else (fit, fit.inference)
    levels, first = levels_of(fit), int(fit.model.intercept)
    if len(levels) < 2:
        raise InputError("fit has one level. Fit several, as in quantile(np.linspace(0.1, 0.9, 9)).")
    order, names, reference = levels.argsort(), ["intercept"] * first + column_names(fit), _reference(fit, ols)
    levels, values = levels[order], fit.parameters[:, order]
    limits = None if inference is None else np.array(inference.confidence_intervals(level))[..., order]
    named = _chosen(fit, columns, len(style.PALETTE) if isinstance(ax, Axes) else MOST_PANELS)
    panels, shared = _panels(ax, len(named)), len(named) > 1 and isinstance(ax, Axes)
    band = literal(f"{100 * level:g}% confidence band")
    other = "OLS" if isinstance(ols, bool) or (ols.is_free and ols.model.loss.is_squares) else "comparison"
    if shared and columns is None and len(others := np.setdiff1d(np.arange(first, len(values)), named)):
        ax.plot(levels, values[others].T, color=style.PALE, linewidth=0.7)
    lines: list[Any] = []
    key: list[Any] = []
    for rank, (panel, place) in enumerate(zip(panels, named, strict=True)):
        look, beside = style.stroke(rank * shared), []
        lines += panel.plot(levels, values[place], marker=".", label=literal(names[place]), **look)
        if limits is not None:
            fill = {"color": look["color"], "alpha": 0.18, "linewidth": 0}
            beside.append(panel.fill_between(levels, *limits[:, place], label=band, **fill))
        if reference is not None:
            colour = look["color"] if shared else style.RED
            beside += panel.plot(levels[[0, -1]], reference[[place] * 2], "--", color=colour, linewidth=1, label=other)
        key = key or beside
    for panel in dict.fromkeys(panels):
        panel.margins(x=0.02)
        if panel.get_ylim()[0] < 0 < panel.get_ylim()[1]:
            style.zero_line(panel)
    if shared:
        label_ends(ax, lines)
        ax.set(xlabel=XLABEL, ylabel="coefficient")
    elif ax is not None or len(named) == 1:
        for panel, place in zip(panels, named, strict=True):
            panel.set(xlabel=XLABEL, ylabel="coefficient of " * int(place >= first) + literal(names[place]))
    else:
        _name_grid(panels, [literal(names[place]) for place in named], key)
        if columns is None and len(named) < len(fit.coef):
            panels[0].figure.supxlabel(f"The {len(named)} largest of {len(fit.coef)} standardized slopes", size="small")
        return panels[0]
    if key:
        style.legend(panels[0], handles=key)
    return make_room(panels[0])


def _reference(fit: Fit, ols: Fit | bool) -> Array | None:
    if isinstance(ols, bool):
        return fit.least_squares if ols else None
    style.require(ols, Fit, "ols", "ols().fit(X, y)")
    if ols.parameters.shape != fit.parameters.shape[:1] or ols.feature_names != fit.feature_names:
        raise InputError("ols has other coefficients than the quantile fit. Fit one response to the same columns.")
    return ols.parameters


def _chosen(fit: Fit, columns: Any, most: int) -> Array:
    """Positions in `fit.parameters`."""
    first, locate = int(fit.model.intercept), fit.context.columns.locate
    if columns is None:
        return first + np.sort(np.argsort(-np.abs(fit.coef).mean(1) * deviations(fit), kind="stable")[:most])
    items = columns if isinstance(columns, list | tuple) else [columns]
    is_intercept = [bool(first) and isinstance(item, str) and item == INTERCEPT for item in items]
    if not any(is_intercept):
        return first + locate(columns, "columns")
    pairs = zip(items, is_intercept, strict=True)
    return np.concatenate([[0] if hit else first + locate(item, "columns") for item, hit in pairs])


def _panels(ax: Any, count: int) -> list[Any]:
    """The axes of each coefficient."""
    if isinstance(ax, Axes) or (ax is None and count == 1):
        return [style.axes(ax)] * count
    if ax is not None:
        if np.size(ax) != count:
            raise InputError(f"ax holds {np.size(ax)} axes for {count} coefficients. Give one each, or a single Axes.")
        return [style.axes(each) for each in np.ravel(ax)]
    import matplotlib.pyplot as plt

    across = 2 if count in (2, 4) else 3
    down = -(-count // across)
    figure = plt.figure(figsize=(style.WIDTH, KEY_HEIGHT + PANEL_HEIGHT * down), layout="constrained")
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _name_grid(panels: list[Axes], titles: list[str], key: list[Any]) -> None:
    """Titles on all panels, axis labels on the outer ones, and one key above them."""
    across = panels[0].get_gridspec().ncols  # type: ignore[union-attr]
    for place, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        panel.set_title(title, fontsize="small")
        panel.tick_params(labelsize="small")
        panel.set_xlabel(XLABEL * (place + across >= len(panels)), fontsize="small")
        panel.set_ylabel("coefficient" * (place % across == 0), fontsize="small")
    if key:
        panels[0].figure.legend(handles=key, loc="outside upper center", ncols=2, fontsize="small", frameon=False)
