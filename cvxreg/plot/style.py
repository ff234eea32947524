"""What all pictures share: colours, new axes, scales and the check of their first argument."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from cvxreg.errors import InputError
from cvxreg.support.arrays import Array

# Okabe and Ito's colours, which stay distinct under colour blindness.
PALETTE = BLUE, RED, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
GREY, PALE = "#808080", "#C4C4C4"
DASHES = ("-", "--", "-.", ":")
TAU = r"$\tau$"
MOST_VECTOR_POINTS = 5000
WIDTH, HEIGHT = 6.4, 4.2  # in inches: the width of a page's text


def require(value: Any, kinds: type | tuple[type, ...], name: str, example: str) -> None:
    """Raise unless an argument is the kind of result that a picture needs."""
    if not isinstance(value, kinds):
        raise InputError(f"{name} must be the result of {example}, not a {type(value).__name__}.")


def axes(ax: Axes | None, height: float = HEIGHT, **options: Any) -> Any:
    """The caller's axes, or those of a new figure that makes room for its labels."""
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(figsize=(WIDTH, height), layout="constrained", subplot_kw=options)[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}. Of several, pass one: axs[0].")
    return ax


def ink() -> Any:
    """The colour of text in the current style."""
    return mpl.rcParams["text.color"]


def stroke(rank: int) -> dict[str, Any]:
    """The look of one line among several: dashes take over when the colours run out."""
    turn, place = divmod(rank, len(PALETTE))
    return {"color": PALETTE[place], "linestyle": DASHES[turn % len(DASHES)], "linewidth": 1.6}


def zero_line(ax: Axes) -> None:
    """A faint line at 0, behind the data."""
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)


def observations(ax: Axes, x: Array, y: Array, **options: Any) -> None:
    """The data as dots, which get smaller and fainter as they get more."""
    look = {"markersize": np.clip(70 / len(x) ** 0.5, 1.5, 5), "alpha": np.clip(20 / len(x) ** 0.5, 0.15, 0.6)}
    look |= {"color": GREY, "marker": "o", "markeredgewidth": 0, "rasterized": len(x) > MOST_VECTOR_POINTS}
    ax.plot(x, y, linestyle="none", zorder=1.5, **look | options)


def scale_for(ax: Axes, axis: str, grid: Array) -> None:
    """Give "x" or "y" a logarithmic scale if that spreads a grid of lambda better, with a place for 0 if it has one.

    Uneven steps that end at 0 are the knots of an exact path, which is straight only on a linear scale.
    """
    positive = np.unique(grid[(grid > 0) & np.isfinite(grid)])
    if len(positive) < 2 or positive[-1] < 10 * positive[0]:
        return
    steps, ratios, has_zero = np.diff(positive), np.diff(np.log(positive)), bool((grid == 0).any())
    if (len(steps) > 1 and steps.max() < 2 * steps.min()) or (has_zero and ratios.max() > 3 * ratios.min()):
        return
    set_scale, ticks = getattr(ax, f"set_{axis}scale"), getattr(ax, f"{axis}axis")
    if has_zero:
        low, high = np.floor(np.log10(positive[[0, -1]]) + 1e-9)
        set_scale("symlog", linthresh=10**low, linscale=(high - low + 1) / 10)
        ticks.set_ticks([0, *10 ** np.arange(low, high + 1, (high - low) // 6 + 1)])
    else:
        set_scale("log")
        ticks.set_minor_formatter(NullFormatter())
        if positive[-1] < 300 * positive[0]:
            ticks.set_major_locator(LogLocator(subs=(1, 2, 5) if positive[-1] < 30 * positive[0] else (1, 3)))
            ticks.set_major_formatter("{x:g}")


def legend(ax: Axes, **options: Any) -> None:
    """A small legend, where it hides least."""
    ax.legend(**{"loc": "best", "fontsize": "small", "framealpha": 0.95, "edgecolor": PALE} | options)
