"""Names on a picture: shown literally, and placed so that none covers another."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, Bbox
from scipy.optimize import isotonic_regression

from cvxreg.results.table import latex_literal
from cvxreg.support.arrays import Array

LONGEST, LONGEST_TICK, LONGEST_BAR = 26, 20, 34
LINE_SPACING = 1.3
LETTER_WIDTH = 0.68
SHRINKAGE = 0.8
"""The share of their size that axes are expected to keep once the figure is laid out."""


def literal(name: Any, longest: int = LONGEST) -> str:
    """A user's name as matplotlib must be given it to show it unchanged. A long one loses its middle."""
    text = " ".join(str(name).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    if mpl.rcParams["text.usetex"]:
        return latex_literal(text)
    return text.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else text


def name_of(values: Any, default: str) -> str:
    """An axis label for a column: its own name, if it has one."""
    name = getattr(values, "name", None)
    return default if name in (None, "") else literal(name, 2 * LONGEST)


def _font_pixels(ax: Axes) -> float:
    return FontProperties(size="small").get_size_in_points() * ax.figure.dpi / 72


def room_for_labels(ax: Axes) -> int:
    """How many labels fit above one another beside the axes."""
    return max(int(SHRINKAGE * ax.bbox.height / (LINE_SPACING * _font_pixels(ax))), 1)


def make_room(ax: Axes) -> Axes:
    """On a figure that does not lay itself out, shrink the axes until their names fit, as a colour bar does."""
    place = ax.get_subplotspec()
    if place is None or ax.figure.get_layout_engine() is not None or (used := ax.get_tightbbox()) is None:
        return ax
    free = ax.figure.bbox.padded(-2)
    right = free.x1 if place.is_last_col() else ax.bbox.x1
    excess = np.maximum([free.p0 - used.p0, used.p1 - (right, free.y1)], 0).clip(max=0.45 * np.array(ax.bbox.size))
    shrunk = Bbox(ax.bbox.get_points() + excess * [[1], [-1]])
    ax.set_position(shrunk.transformed(ax.figure.transSubfigure.inverted()))
    ax.set_in_layout(True)  # set_position turns this off, and a later tight_layout needs it
    return ax


def label_ends(ax: Axes, lines: Sequence[Line2D], names: Sequence[Any] | None = None) -> None:
    """Write each line's label, or its name in `names`, to the right of the axes, joined to its last point."""
    ends = np.array([np.asarray(line.get_xydata())[-1] for line in lines])
    for place, line in enumerate(lines):
        leader = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.7, "relpos": (0, 0.5), "shrinkB": 3}
        ax.annotate(
            str(line.get_label() if names is None else names[place]),
            tuple(ends[place]),
            (0, 0),
            textcoords=partial(_stacked, ax, ends, place),
            arrowprops=leader | {"patchA": None, "shrinkA": 2},
            fontsize="small",
            verticalalignment="center",
        )


def _stacked(ax: Axes, ends: Array, place: int, renderer: Any) -> Affine2D:
    """Where one label goes at the axes' present size: as near to its line as the other labels allow."""
    wanted, font = ax.transData.transform(ends)[:, 1], _font_pixels(ax)
    order = np.argsort(wanted, kind="stable")
    steps = LINE_SPACING * font * np.arange(len(ends))
    lowest, highest = ax.bbox.y0 + font / 2, ax.bbox.y1 - font / 2 - steps[-1]
    heights = isotonic_regression(wanted[order] - steps).x.clip(lowest, highest) + steps
    return Affine2D().translate(ax.bbox.x1 + 1.8 * font, heights[order.argsort()[place]])


def name_ticks(ax: Axes, target: Any, places: Array, names: Sequence[Any], importance: Array) -> None:
    """Put names along the x axis of `target`, which is as wide as `ax`. Where all do not fit, the important win."""
    texts = [literal(name, LONGEST_TICK) for name in names]
    font = _font_pixels(ax) * abs(np.ptp(ax.get_xlim())) / (SHRINKAGE * ax.bbox.width)
    nearest = np.diff(places, append=np.inf).min()
    level = nearest >= LETTER_WIDTH * font * (max(map(len, texts)) + 0.5)
    crowded = nearest < 1.2 * font
    kept: list[int] = []
    for index in np.argsort(-importance, kind="stable"):
        if not crowded or (importance[index] and (np.abs(places[kept] - places[index]) >= 1.2 * font).all()):
            kept.append(index)
    kept.sort()
    target.set_xticks(places[kept], [texts[index] for index in kept], fontsize="small", rotation=0 if level else 90)
