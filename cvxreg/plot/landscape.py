"""The loss and the feasible region over two coefficients, from above and as a surface."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from cvxreg.errors import InputError
from cvxreg.forms.loss import PIECEWISE_LINEAR
from cvxreg.plot import style
from cvxreg.plot.labels import literal
from cvxreg.plot.plane import Plane
from cvxreg.plot.wording import column_names
from cvxreg.support.arrays import Array

REGION: dict[str, Any] = {"facecolor": to_rgba(style.SKY, 0.35), "edgecolor": style.BLUE, "linewidth": 1.4}


def geometry(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The loss contours, the feasible region, the unpenalized point and the solution, in two coefficients.

    `model` is a model in either form, or its fit. The region is where the penalty is at most its value at the solution
    and all constraints hold. With more than two columns, `columns` names the two to draw, and the other coefficients
    stay at the solution. The contours include any `Fixed` terms, and take the best intercept at every point.
    """
    plane = Plane(model, X, y, columns, sample_weight=sample_weight, offset=offset, data=data)
    ax = style.axes(ax)
    style.zero_line(ax)
    ax.axvline(0, color=style.GREY, linewidth=0.6, zorder=1)
    handles: list[Any] = []
    if (corners := plane.region(margin=0.05)) is not None:
        handles.append(ax.add_patch(Polygon(corners, label="feasible region", zorder=2, **REGION)))
    first, second, values = plane.grid()
    levels, touching = _levels(plane, values)
    looks = [(style.RED, 1.4) if level == touching else (style.PALE, 0.8) for level in levels]
    colors, widths = zip(*looks, strict=True)
    ax.contour(first, second, values, levels, colors=colors, linewidths=widths, linestyles="solid", zorder=1.5)
    color, width = max(looks, key=lambda look: look[1])
    handles.append(Line2D([], [], color=color, linewidth=width, label=_height_name(plane)))
    handles += [ax.plot(*point, **look)[0] for point, look in _points(plane)]
    _frame(ax, plane)
    ax.set_box_aspect(1)
    # The window leaves a margin around the points and a bounded region, which two rows of a legend fit into.
    side = "lower" if plane.free is None or plane.free[1] >= 0 else "upper"
    style.legend(ax, handles=handles, loc=f"{side} center", ncols=2, fontsize="x-small", columnspacing=1)
    return ax


def loss_surface(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The loss as a surface over two coefficients, above its contours and the feasible region.

    The arguments are those of `geometry`. `ax` must have been made with `projection="3d"`.
    """
    if ax is not None and not isinstance(ax, Axes3D):
        raise InputError('ax must be three-dimensional: make it with figure.add_subplot(projection="3d").')
    plane = Plane(model, X, y, columns, sample_weight=sample_weight, offset=offset, data=data)
    space = style.axes(ax, projection="3d")
    space.computed_zorder = False
    first, second, values = plane.grid()
    low, high = np.nanmin(values), np.nanmax(values)
    floor = low - 0.7 * (high - low)
    levels = _levels(plane, values)[0]
    space.contour(first, second, values, levels, offset=floor, colors=style.GREY, linewidths=0.5, linestyles="solid")
    if (corners := plane.region()) is not None:
        flat = np.column_stack([corners, np.full(len(corners), floor)])
        space.add_collection3d(Poly3DCollection([flat], label="feasible region", zorder=2, **REGION))
    space.plot_surface(first, second, values, cmap="viridis_r", alpha=0.75, linewidth=0, rcount=40, ccount=40, zorder=3)
    for point, look in _points(plane):
        heights = [floor, plane.objective(point[None])[0]]
        space.plot(*np.transpose([point, point]), heights, **look | {"linestyle": ":", "linewidth": 1})
    _frame(space, plane)
    space.set(zlim=(floor, high), zlabel=_height_name(plane))
    space.locator_params(nbins=5)
    space.set_zticks([tick for tick in MaxNLocator(4).tick_values(low, high) if floor < tick <= high])
    space.view_init(elev=22, azim=-55)
    space.set_box_aspect((1, 1, 0.9), zoom=0.88)
    style.legend(space, loc="upper left", fontsize="x-small")
    return space


def _height_name(plane: Plane) -> str:
    return "loss" if plane.model.terms[1] is None else "loss + fixed terms"


def _levels(plane: Plane, values: Array) -> tuple[Array, float]:
    """Heights whose contours are evenly spaced for a quadratic loss, and the one that passes through the solution."""
    touching = plane.objective(plane.solution[None])[0]
    least = np.nanmin(values) if plane.free is None else plane.objective(plane.free[None])[0]
    power = 2 if plane.model.loss.on(plane.y).kind != PIECEWISE_LINEAR else 1.5
    step = (np.quantile(values[np.isfinite(values)], 0.9) - least) ** (1 / power) / 7
    rise = max(touching - least, 0) ** (1 / power)
    if rise < step / 20:
        return least + (step * np.arange(1, 9)) ** power, touching
    inner = max(round(rise / step), 1)
    step = rise / inner if rise > step / 2 else step
    levels = least + (rise + step * np.arange(1 - inner, max(9 - inner, 2))) ** power
    levels[inner - 1] = touching
    return levels, touching


def _points(plane: Plane) -> list[tuple[Array, dict[str, Any]]]:
    dot = {"linestyle": "none", "zorder": 5}
    solution = dot | {"marker": "o", "color": style.RED, "markeredgecolor": "white", "markersize": 7}
    free = dot | {"marker": "+", "color": style.ink(), "markersize": 12, "markeredgewidth": 1.3}
    points = [(plane.free, free | {"label": "unpenalized"}), (plane.solution, solution | {"label": "solution"})]
    return [(point, look) for point, look in points if point is not None]


def _frame(ax: Axes, plane: Plane) -> None:
    names = column_names(plane.fit)
    xlabel, ylabel = (f"coefficient of {literal(names[place])}" for place in plane.places)
    ax.set(xlim=plane.window[:, 0], ylim=plane.window[:, 1], xlabel=xlabel, ylabel=ylabel)
