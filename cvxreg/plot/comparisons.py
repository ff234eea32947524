"""The scores of several models on the same folds."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from cvxreg.errors import InputError
from cvxreg.plot import style
from cvxreg.plot.labels import literal
from cvxreg.plot.wording import score_name
from cvxreg.selection import Comparison
from cvxreg.selection.strengths import value_labels
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

MOST_TICKS, MOST_WRITTEN = 12, 64


def comparison(result: Comparison, *, x: str | None = None, y: str | None = None, ax: Axes | None = None) -> Axes:
    """Each model's held-out score at its best lambda: a heat map over two arguments of a grid, or else a dot for each.

    `x` and `y` name the arguments on the axes, by default the second and the first. A cell shows the best score over
    any others. The best model is framed, and a dot's bar is one standard error.
    """
    style.require(result, Comparison, "result", "compare_models(models, X, y)")
    if len(named := [name for name in (x, y) if name is not None]) > len(result.grid.keys() & named):
        raise InputError(f"x and y must be two of the grid's names, {brief(list(result.grid))}, not {brief(named)}.")
    mean, se = np.array([(each.mean[each.index_min], each.se[each.index_min]) for each in result.results.values()]).T
    mean, title = np.where(np.isfinite(mean), mean, np.nan), f"held-out {literal(score_name(result.best.scoring), 44)}"
    if len(result.grid) > 1:
        others = [name for name in result.grid if name not in (x, y)]
        y = y or others.pop(0)
        return _heat_map(style.axes(ax), result, mean, x or others[0], y, title)
    ax, best = (
        style.axes(ax, max(style.HEIGHT / 2, 0.3 * len(mean) + 0.8)),
        list(result.results).index(result.best_name),
    )
    ax.errorbar(mean, np.arange(len(mean)), xerr=se, fmt="o", color=style.BLUE, markersize=5, capsize=2)
    ax.plot(mean[best], best, "s", color=style.RED, fillstyle="none", markersize=11)
    ax.set_yticks(range(len(mean)), [literal(str(name), 40) for name in result.results])
    ax.set(xlabel=title, ylim=(len(mean) - 0.5, -0.5))
    return ax


def _heat_map(ax: Any, result: Comparison, mean: Array, x: str, y: str, title: str) -> Axes:
    sign, names = -1 if result.best.greater_is_better else 1, list(result.grid)
    errors = np.moveaxis(
        sign * mean.reshape(list(map(len, result.grid.values()))), [names.index(y), names.index(x)], [0, 1]
    )
    errors = np.fmin.reduce(errors.reshape(*errors.shape[:2], -1), axis=2)
    image = ax.imshow(sign * errors, cmap="viridis_r" if sign > 0 else "viridis", origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=title)
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        texts = [literal(text, 16) for text in value_labels(result.grid[name])]
        step = -(-len(texts) // MOST_TICKS)
        axis.set_ticks(range(0, len(texts), step), texts[::step], fontsize="small")
        axis.set_label_text(literal(name, 40))
    for (row, column), error in np.ndenumerate(errors) if errors.size <= MOST_WRITTEN else ():
        dark = np.isfinite(error) and sum(image.to_rgba(sign * error)[:3]) < 1.45
        text = f"{sign * error:#.4g}" if np.isfinite(error) else "none"
        ax.text(column, row, text, ha="center", va="center", fontsize="x-small", color="white" if dark else "black")
    row, column = np.unravel_index(np.nanargmin(errors), errors.shape)
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color=style.RED, linewidth=2.5, clip_on=False))
    return ax
