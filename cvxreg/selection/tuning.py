"""From held-out scores to a choice: lay the grid, extend it where the best score lies at its end, and refit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from cvxreg.errors import InputError, SolverError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts.penalties import L2Squared
from cvxreg.parts.penalties.algebra import add_up
from cvxreg.selection.results import CrossValidation, Curve
from cvxreg.selection.sample import Sample
from cvxreg.selection.scoring import Scoring
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

MOST_EXTENSIONS = 4
WORTH_EXTENDING = 1e-4
"""The share of the scores' range that an extension must gain for another to follow."""
GRID_OPTIONS = ("lams", "ts", "n_lams", "min_ratio")


class HeldOut(Protocol):
    """A way to score a model on rows that it was not fitted to."""

    sample: Sample
    n_folds: int

    def scores(self, model: Any, scoring: Scoring, options: dict[str, Any], path: Any) -> tuple[Array, Array]:
        """Each fold's scores and weight. `path` is what `options` give on all rows, or None if not yet known."""

    def notes(self) -> list[str]: ...


def tune(
    model: Any, held: HeldOut, scoring: Scoring, refit: str | None, options: dict[str, Any], counted: bool
) -> CrossValidation:
    """Score the path that `options` give, and refit where `refit` says. `counted` is `frequency_weights`."""
    if refit not in ("min", "1se", None, False):
        raise InputError(f'refit is {brief(refit)}, but must be "min", "1se" or None.')
    options = {name: value for name, value in options.items() if value is not None}
    everything, settings, moving = held.sample.arguments(), _without(options, GRID_OPTIONS), model
    if isinstance(model, Model) and model.terms[0] is None and not model.budgets:
        # A model with nothing to tune is a path of one point, over a penalty of strength 0.
        moving, options = model.replace(penalty=add_up([model.penalty, L2Squared()]), lam=0), settings | {"lams": [0]}
    path = moving.path(**everything, **options)
    over = "lam" if getattr(path, "budget", None) is None else "t"

    def path_on(grid: Array) -> Any:
        return moving.path(**everything, **settings, **{f"{over}s": grid})

    def scores_on(grid: Array, known: Any = None) -> tuple[Array, Array]:
        return held.scores(moving, scoring, settings | {f"{over}s": grid}, known)

    described = scoring.name, scoring.greater_is_better, over, held.n_folds
    scores, weights = scores_on(getattr(path, f"{over}s"), path)
    curve = Curve(path, scores, weights, *described)
    if "lams" in options or "ts" in options:
        at_end = len(curve.grid) > 2 and curve.grid[curve.index_min] in (curve.grid.min() or None, curve.grid.max())
        notes = ["The best score lies at an end of the given grid, so a wider grid may do better."] * at_end
    else:
        curve, notes = _extend(curve, scores_on, path_on)
    if lost := np.isinf(curve.mean).sum():
        notes.append(f"At {lost} points some fold has no finite score, as when it is separated or interpolated.")
    fit = None
    if refit:
        index, chosen = curve.index_min if refit == "min" else curve.index_1se, model
        if moving is model:
            chosen = curve.path[index].model if isinstance(model, Model) else model.replace(lam=curve.lams[index])
        fit = chosen.fit(
            **everything, **_without(settings, ("budget",)), **({"frequency_weights": True} if counted else {})
        )
    return CrossValidation(
        curve.path, curve.scores, curve.fold_weights, *described, model, fit, (*notes, *held.notes())
    )


def _without(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _extend(
    curve: Curve, scores_on: Callable[[Array], tuple[Array, Array]], path_on: Callable[[Array], Any]
) -> tuple[Curve, list[str]]:
    """Continue the grid past the end that holds the best score, for as long as the fit changes and the score gains."""
    added = len(curve.grid) // 3 + 1
    for _ in range(MOST_EXTENSIONS):
        grid, last = curve.grid, curve.index_min > 0
        if (
            len(grid) < 2
            or 0 < curve.index_min < len(grid) - 1
            or (curve.over == "t" and (not last or curve.path.moves_misfit))
        ):
            return curve, []
        end, inner = grid[[-1, -2] if last else [0, 1]]
        steps = np.arange(added + 1)
        more = end * (end / inner) ** steps if curve.over == "lam" else end + (end - inner) * steps
        try:
            losses = path_on(more[[0, -1]]).loss_values
            if abs(losses[-1] - losses[0]) <= 1e-10 * np.abs(losses).max():
                return curve, []
            more = more[1:] if last else more[:0:-1]
            order = slice(None, None, 1 if last else -1)
            scores = np.hstack([curve.scores, scores_on(more)[0]][order])
            longer = replace(curve, path=path_on(np.concatenate([grid, more][order])), scores=scores)
        except (SolverError, UnboundedError) as error:
            return curve, [f"The best score lies at an end of the grid, which could not be extended. {error}"]
        finite = longer.error[np.isfinite(longer.error)]
        if not len(finite):
            return curve, []
        gain, curve = curve.error.min() - longer.error.min(), longer
        if gain <= WORTH_EXTENDING * np.ptp(finite):
            return curve, []
    at_end = curve.index_min in (0, len(curve.grid) - 1)
    return curve, ["The score still improves at the end of the extended grid."] * at_end
