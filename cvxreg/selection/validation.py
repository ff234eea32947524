"""Choose lambda, a budget or a model by cross-validation."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cvxreg.arrays import Array
from cvxreg.data import inputs
from cvxreg.errors import InputError, SolverError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts import brief
from cvxreg.selection.folds import Folds
from cvxreg.selection.results import Comparison, CrossValidation, Curve
from cvxreg.selection.sample import observe
from cvxreg.selection.scoring import Scoring, make_scoring
from cvxreg.selection.splits import make_splits

MOST_EXTENSIONS = 4
WORTH_EXTENDING = 1e-4
"""The share of the scores' range that an extension must gain for another to follow."""
GRID_OPTIONS = ("lams", "ts", "n_lams", "min_ratio")


def cross_validate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 10,
    lams: Any = None,
    ts: Any = None,
    scoring: Any = None,
    refit: str | None = "min",
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    data: Any = None,
    seed: int = 0,
    **options: Any,
) -> CrossValidation:
    """Score the model's path on held-out rows, and refit it on all rows at the best point.

    `cv` is a number of shuffled folds, which `seed` fixes and which are stratified for classes and keep each of
    `groups` whole; or a scikit-learn splitter; or a list of (train, test) positions. `scoring` is the model's own
    loss by default; or another loss, "mse", "mae", "misclassification", "auc", a scikit-learn scorer or its name, or
    a function of (y, prediction). `refit` is "min", "1se" or None. Other `options` are those of `Model.path`.

    Without `lams` or `ts` the grid is that of `Model.path`, extended while the best score lies at its end.
    """
    shared = {"sample_weight": sample_weight, "offset": offset, "groups": groups, "data": data, "seed": seed}
    grid = {"lams": lams, "ts": ts, **options}
    return compare_models([model], X, y, cv=cv, scoring=scoring, refit=refit, n_jobs=n_jobs, **shared, **grid)[0]


def compare_models(
    models: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 10,
    scoring: Any = None,
    refit: str | None = "min",
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    data: Any = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Cross-validate a list or dict of models on the same folds. The arguments are those of `cross_validate`.

    Models with different losses need a `scoring`. A model with nothing to tune is scored as it stands.
    """
    if not isinstance(models, Mapping) and (isinstance(models, str) or not hasattr(models, "__iter__")):
        raise InputError(f"models must be a list or dict of models, not {brief(models)}.")
    named = dict(models if isinstance(models, Mapping) else enumerate(models))
    if not named:
        raise InputError("models is empty. Give at least one model.")
    if refit not in ("min", "1se", None, False):
        raise InputError(f'refit is {brief(refit)}, but must be "min", "1se" or None.')
    inputs.require_aligned(X=X, data=data, y=y, groups=groups)
    options = {name: value for name, value in options.items() if value is not None}
    shared: dict[Hashable, Folds] = {}
    studies: dict[Hashable, tuple[Folds, Scoring]] = {}
    splits = None
    for name, model in named.items():
        kind = (type(model), repr(getattr(model, "loss", None)))
        if kind not in shared:
            sample = observe(model, X, y, sample_weight, offset, data)
            splits = splits or make_splits(sample.data, cv, groups, seed, X if data is None else data, y)
            shared[kind] = Folds(sample, splits, model.loss, n_jobs)
        seen = shared[kind].sample.data
        studies[name] = shared[kind], make_scoring(scoring, model.loss, seen.classes, seen.outputs)
    if len(used := dict.fromkeys(each.name for _, each in studies.values())) > 1:
        raise InputError(f"The models' own scores cannot be compared: {' and '.join(used)}. Give one scoring for all.")
    return Comparison({name: _validate(model, *studies[name], refit, options) for name, model in named.items()})


def _validate(
    model: Any, folds: Folds, scoring: Scoring, refit: str | None, options: dict[str, Any]
) -> CrossValidation:
    everything, chosen = folds.sample.arguments(), model
    if isinstance(model, Model) and model.terms[0] is None and not model.budgets:
        model, options = _with_idle_penalty(model), _without(options, GRID_OPTIONS) | {"lams": [0.0]}
    path = model.path(**everything, **options)
    over = "lam" if getattr(path, "budget", None) is None else "t"
    settings = _without(options, GRID_OPTIONS)

    def curve_on(path: Any) -> Curve:
        grid = {f"{over}s": getattr(path, f"{over}s")}
        scores, weights = folds.scores(model, scoring, settings | grid)
        return Curve(path, scores, weights, scoring.name, scoring.greater_is_better, over)

    def path_on(grid: Array) -> Any:
        return model.path(**everything, **settings, **{f"{over}s": grid})

    curve, notes = curve_on(path), []
    if "lams" not in options and "ts" not in options:
        curve, notes = _extend(curve, curve_on, path_on)
    elif len(curve.grid) > 2 and curve.grid[curve.index_min] in (curve.grid.min() or None, curve.grid.max()):
        notes = ["The best score lies at an end of the given grid, so a wider grid may do better."]
    fit = None
    if refit:
        index = curve.index_min if refit == "min" else curve.index_1se
        if chosen is model:
            chosen = (
                model.replace(lam=float(curve.lams[index])) if not isinstance(model, Model) else curve.path[index].model
            )
        fit = chosen.fit(**everything, **_without(settings, ("budget",)))
    return CrossValidation(
        curve.path, curve.scores, curve.fold_weights, curve.scoring, curve.greater_is_better, over, fit, tuple(notes)
    )


def _without(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _with_idle_penalty(model: Model) -> Model:
    """The same model at lambda = 0, with a penalty for a path to move."""
    from cvxreg.penalties import L2Squared

    return model.replace(penalty=L2Squared() if model.penalty is None else model.penalty + L2Squared(), lam=0.0)


def _extend(curve: Curve, curve_on: Any, path_on: Any) -> tuple[Curve, list[str]]:
    """Continue the grid past the end that holds the best score, for as long as the fit changes and the score gains."""
    added = len(curve.grid) // 3 + 1
    for _ in range(MOST_EXTENSIONS):
        grid, last = curve.grid, curve.index_min > 0
        if len(grid) < 2 or 0 < curve.index_min < len(grid) - 1 or (curve.over == "t" and not last):
            return curve, []
        end, inner = grid[[-1, -2] if last else [0, 1]]
        steps = np.arange(added + 1)
        more = end * (end / inner) ** steps if curve.over == "lam" else end + (end - inner) * steps
        try:
            losses = path_on(more[[0, -1]]).loss_values
            if abs(losses[1] - losses[0]) <= 1e-10 * np.abs(losses).max():
                return curve, []
            more = more[1:] if last else more[:0:-1]
            order = slice(None, None, 1 if last else -1)
            scores = np.hstack([curve.scores, curve_on(path_on(more)).scores][order])
            longer = replace(curve, path=path_on(np.concatenate([grid, more][order])), scores=scores)
        except (SolverError, UnboundedError) as error:
            return curve, [f"The best score lies at an end of the grid, which could not be extended. {error}"]
        finite = longer.error[np.isfinite(longer.error)]
        gain, curve = curve.error.min() - longer.error.min(), longer
        if gain <= WORTH_EXTENDING * np.ptp(finite):
            return curve, []
    at_end = curve.index_min in (0, len(curve.grid) - 1)
    return curve, ["The score still improves at the end of the extended grid."] * at_end
