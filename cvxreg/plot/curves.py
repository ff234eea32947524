"""What changes with lambda: the coefficients, the held-out score and the matching budget."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from cvxreg.equivalence import EquivalencePath
from cvxreg.errors import InputError
from cvxreg.plot import style
from cvxreg.plot.columns import deviations, groups_of, units_differ
from cvxreg.plot.labels import label_ends, literal, make_room, room_for_labels
from cvxreg.plot.wording import column_names, group_name, score_name
from cvxreg.results import Path
from cvxreg.selection import CrossValidation, degrees_of_freedom
from cvxreg.support.arguments import brief, number
from cvxreg.support.arrays import Array, by_row

AXIS_NAMES = {"lam": r"penalty strength $\lambda$", "t": "budget $t$", "df": "degrees of freedom"}
LOSS_BUDGET = r"budget on the loss $\varepsilon$"


def path(
    result: Path | CrossValidation,
    X: Any = None,
    y: Any = None,
    *,
    against: str | None = None,
    labels: Any = 10,
    output: Any = None,
    groups: Any = None,
    standardized: bool | None = None,
    ax: Axes | None = None,
    **data: Any,
) -> Axes:
    """Each coefficient along a path, from the most regularized fit on the left to the least.

    `against` is "lam", "t" or "df", by default whichever the path moved. "df" needs the data, as `degrees_of_freedom`
    takes them. `labels` is how many of the largest coefficients are coloured and named, or a list of columns. Lines
    take the colour of their group, with `groups` as for `coefficients`; if there are more lines than `labels`, the
    groups are named instead. `output` picks one class or level. `standardized` multiplies each coefficient by its
    column's standard deviation, by default if those differ more than threefold. The path of a cross-validation has
    its two choices marked. Under a nuclear norm the singular values are drawn, unless an option picks coefficients.
    """
    style.require(result, (Path, CrossValidation), "result", "model.path(X, y) or cross_validate(model, X, y)")
    fits = result if isinstance(result, Path) else result.path
    against = against or ("lam" if fits.budget is None else "t")
    grid = _abscissa(fits, against, X, y, data)
    order = _loosening(fits, grid)
    if against == "df":
        # The lasso's df stands still between knots and can fall. Each value shows the last fit that has so few.
        least_later = np.minimum.accumulate(np.append(grid[order], np.inf)[::-1])[-2::-1]
        order = order[grid[order] < least_later - 1e-9]
    if output is groups is standardized is None and np.isscalar(labels) and fits.singular_values is not None:
        ax = style.axes(ax)
        style.zero_line(ax)
        ax.plot(grid[order], fits.singular_values[order], color=style.BLUE, marker="." if len(order) == 1 else None)
        if isinstance(result, CrossValidation):
            style.legend(ax, handles=_choices(ax, result, grid, "t" if against == "t" else "lam"))
        _name_abscissa(ax, against, grid, fits)
        ax.set_ylabel("singular value")
        return ax
    standardized = units_differ(fits[0]) if standardized is None else standardized
    values, names, columns = _lines(fits, output, standardized)
    values, found = values[order], groups_of(fits[0], groups)
    owners = _owners(found, len(fits[0].coef))[columns] if found else np.arange(len(columns))
    # The mean over the path favours coefficients that enter early.
    sizes = np.abs(values).mean(0)
    if np.isscalar(labels) and not isinstance(labels, str):
        count = int(number(labels, "labels", least=0))
        ax = style.axes(ax)
        count, totals = min(count, room_for_labels(ax)), np.bincount(owners, sizes**2)
        named = np.flatnonzero(np.isin(owners, np.argsort(-totals, kind="stable")[:count]) & (sizes > 0))
        by_group = len(named) > count
    else:
        named, by_group = np.flatnonzero(np.isin(columns, fits.context.columns.locate(labels, "labels"))), False
        ax = style.axes(ax)
    style.zero_line(ax)
    ax.update_datalim([(at, 0) for at in grid[order]])
    others = np.setdiff1d(np.flatnonzero(sizes), named)
    segments = [np.column_stack([grid[order], values[:, place]]) for place in others]
    ax.add_collection(LineCollection(segments, colors=style.PALE if len(named) else style.BLUE, linewidths=0.7))
    marker = "." if len(order) == 1 or (against == "df" and len(order) <= 15) else None
    ranks = np.unique(owners[named], return_inverse=True)[1]
    lines = [
        ax.plot(grid[order], values[:, place], label=names[place], marker=marker, **style.stroke(rank))[0]
        for rank, place in zip(ranks, named, strict=True)
    ]
    key = _choices(ax, result, grid, "t" if against == "t" else "lam") if isinstance(result, CrossValidation) else []
    key += _name_lines(ax, lines, owners[named], list(found), by_group)
    if key:
        style.legend(ax, handles=key)
    _name_abscissa(ax, against, grid, fits)
    of = "" if output is None else f" for {literal(output)}"
    ax.set_ylabel("standardized " * standardized + f"coefficient{of}")
    return make_room(ax)


def _owners(groups: dict[Hashable, Array], count: int) -> Array:
    """Each column's group, by position. A column in several takes the first, and one in none is a group of its own."""
    owners = len(groups) + np.arange(count)
    for place, members in reversed(list(enumerate(groups.values()))):
        owners[members] = place
    return owners


def _name_lines(ax: Axes, lines: list[Line2D], owners: Array, groups: list[Hashable], by_group: bool) -> list[Line2D]:
    """Name each line, or each group at its line that ends farthest from 0.

    Returns a key to the groups that these names do not show.
    """
    leads, titles, key = [], [], []
    for owner in np.unique(owners):
        members = [lines[place] for place in np.flatnonzero(owners == owner)]
        leads.append(lead := max(members, key=lambda line: abs(np.asarray(line.get_ydata())[-1])))
        titles.append(title := literal(group_name(groups[owner])) if owner < len(groups) else str(lead.get_label()))
        if owner < len(groups) and not by_group and not all(str(m.get_label()).startswith(title) for m in members):
            key.append(Line2D([], [], color=lead.get_color(), linestyle=lead.get_linestyle(), label=title))
    label_ends(ax, *((leads, titles) if by_group else (lines,)))
    return key


def _abscissa(fits: Path, against: str, X: Any, y: Any, data: dict[str, Any]) -> Array:
    if against not in AXIS_NAMES:
        raise InputError(f'against is {brief(against)}, but must be "lam", "t" or "df".')
    if against == "df":
        if X is None and y is None:
            raise InputError('against="df" needs the data that the path was fitted to: path(result, X, y, ...).')
        return degrees_of_freedom(fits, X, y, **data)
    if X is not None or y is not None or data:
        given = min(data) if data else "X"
        raise InputError(f'{given} is given, but the only data that path takes are those for against="df".')
    return fits.lams if against == "lam" else fits.ts


def _loosening(fits: Path, grid: Array) -> Array:
    """The points that have a place on the axis, from the most regularized to the least."""
    order = np.argsort(-fits.lams if fits.budget is None or fits.moves_misfit else fits.ts, kind="stable")
    return order[np.isfinite(grid[order])]


def _lines(fits: Path, output: Any, standardized: bool) -> tuple[Array, list[str], Array]:
    """One column of values per line, with its label and the column of X that it belongs to."""
    coefs, names, outputs = fits.coefs, column_names(fits[0]), fits[0].labels()[1]
    if standardized:
        coefs = coefs * by_row(deviations(fits[0]), coefs[0])
    if output is not None:
        if coefs.ndim < 3 or output not in outputs:
            known = f"the outputs are {brief(outputs)}" if coefs.ndim == 3 else "the path has one output. Leave it out"
            raise InputError(f"output is {output!r}, but {known}.")
        coefs = coefs[..., outputs.index(output)]
    endings = [""] if coefs.ndim == 2 else [f" ({literal(each, 14)})" for each in outputs]
    labels = [literal(name) + ending for name in names for ending in endings]
    return coefs.reshape(len(coefs), -1), labels, np.arange(len(names)).repeat(len(endings))


def _name_abscissa(ax: Axes, against: str, grid: Array, fits: Path) -> None:
    ax.set_xlabel(LOSS_BUDGET if against == "t" and fits.moves_loss else AXIS_NAMES[against])
    if against == "lam":
        style.scale_for(ax, "x", grid)
    ax.margins(x=0.02)
    ax.autoscale_view()
    ax.xaxis.set_inverted(against == "lam" or (against == "t" and fits.moves_misfit))


def _choices(ax: Axes, cv: CrossValidation, grid: Array, over: str) -> list[Any]:
    """Vertical lines at the best point and at the one-standard-error point."""
    symbol, values = (r"\lambda", cv.lams) if over == "lam" else ("t", cv.ts)
    return [
        ax.axvline(
            grid[at],
            color=style.ink(),
            linestyle=dash,
            linewidth=1,
            label=rf"${symbol}_\mathrm{{{rule}}}$ = {values[at]:.3g}",
        )
        for rule, at, dash in (("min", cv.index_min, "--"), ("1se", cv.index_1se, ":"))
    ]


def cross_validation(result: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The held-out score with a band of one standard error, and both choices of lambda or of the budget.

    The upper axis counts the nonzero coefficients, if their number changes.
    """
    style.require(result, CrossValidation, "result", "cross_validate(model, X, y)")
    ax, order = style.axes(ax), _loosening(result.path, result.grid)
    grid, mean, se = result.grid[order], result.mean[order], result.se[order]
    mean, se = (np.where(np.isfinite(each), each, np.nan) for each in (mean, se))
    ax.plot(grid, mean, color=style.BLUE, marker="o" if len(grid) <= 30 else None, markersize=3, label="mean")
    if np.isfinite(se).any():
        ax.fill_between(grid, mean - se, mean + se, color=style.BLUE, alpha=0.2, linewidth=0, label="standard error")
    _choices(ax, result, result.grid, result.over)
    _name_abscissa(ax, result.over, grid, result.path)
    ax.set_ylabel(f"held-out {literal(score_name(result.scoring), 44)}")
    style.legend(ax)
    if np.ptp(counts := result.path.n_nonzero[order]):
        _label_above(ax, grid, [str(count) for count in counts], "nonzero coefficients")
    return ax


def _label_above(ax: Axes, grid: Array, labels: list[str], title: str) -> None:
    """An upper axis. Each tick stands at the point of the grid that is nearest to an even spacing."""
    scale = ax.xaxis.get_transform()
    along = scale.transform(grid)
    shown = np.unique(np.abs(along - np.linspace(along.min(), along.max(), 7)[:, None]).argmin(1))
    top = ax.secondary_xaxis("top")
    top.set_xscale("function", functions=(scale.transform, scale.inverted().transform))
    top.set_xticks(grid[shown], [labels[place] for place in shown], fontsize="small")
    top.minorticks_off()
    top.set_xlabel(title, fontsize="small")


def equivalence(curve: EquivalencePath, *, ax: Axes | None = None) -> Axes:
    """Lambda against the penalty t of its solution, with the constrained form's multipliers laid over it.

    Where one value matches an interval of the other, the line runs along that interval. The upper axis gives the budget
    on the loss that matches each t.
    """
    style.require(curve, EquivalencePath, "curve", "verify_equivalence(model, X, y, path=True)")
    ax = style.axes(ax)
    points = _matching_points(curve)
    ax.plot(*points.T, color=style.BLUE, label="penalized fits")
    holds = np.array([each.holds for each in curve])
    for chosen, look in (
        (holds, {"marker": "o", "color": style.RED, "label": "multipliers"}),
        (~holds, {"marker": "x", "color": style.ink(), "label": "multipliers that do not match"}),
    ):
        if (shown := chosen & np.isfinite(curve.multipliers)).any():
            ax.plot(curve.ts[shown], curve.multipliers[shown], linestyle="none", markersize=5, fillstyle="none", **look)
    if third := [each.loss_constrained for each in curve if each.loss_constrained is not None]:
        with np.errstate(divide="ignore"):
            pairs = np.array([(fit.objective, 1 / fit.multipliers[0]) for fit in third])
        look = {"marker": "+", "color": style.ink(), "label": r"1 / multipliers of $\varepsilon$"}
        ax.plot(*pairs[np.isfinite(pairs[:, 1]) & (pairs[:, 1] > 0)].T, linestyle="none", **look)
    if np.ptp(curve.ts):
        _label_above(ax, curve.ts, [f"{each.constrained.loss_value:.3g}" for each in curve], LOSS_BUDGET)
    if curve[0].given != "t":
        style.scale_for(ax, "y", curve.lams if (curve.multipliers > 0).all() else np.append(curve.lams, 0))
    ax.set(xlabel=AXIS_NAMES["t"], ylabel=AXIS_NAMES["lam"])
    style.legend(ax)
    return ax


def _matching_points(curve: EquivalencePath) -> Array:
    """The pairs (t, lambda) that the penalized fits and the verified intervals give, in order along the curve."""
    pairs = [(each.penalized.penalty_value, each.lam) for each in curve if each.penalized is not None]
    for each in filter(None, curve):
        pairs += [(t, each.lam) for t in (each.t, *each.t_interval)] + [(each.t, lam) for lam in each.lam_interval]
    points = np.reshape(pairs, (-1, 2))
    points = points[np.isfinite(points).all(1) & ((points[:, 1] > 0) | (curve.lams.min() == 0))]
    reach = np.abs(points).max(0, initial=0)
    return points[np.argsort(points / np.where(reach > 0, reach, 1) @ [1, -1])]
