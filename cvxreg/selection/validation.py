"""Choose lambda, a budget or a model by cross-validation."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

from cvxreg.data.counts import are_counts
from cvxreg.data.inputs import require_aligned
from cvxreg.errors import InputError
from cvxreg.parts.closures import require_no_closures
from cvxreg.parts.losses import Loss
from cvxreg.selection.counted import CountedFolds, with_single_outcomes
from cvxreg.selection.folds import Folds
from cvxreg.selection.results import Comparison, CrossValidation
from cvxreg.selection.sample import aligned_groups, generator, observe
from cvxreg.selection.scoring import Scoring, make_scoring
from cvxreg.selection.splits import Splits, make_splits
from cvxreg.selection.strengths import axes_of, models_on
from cvxreg.selection.tuning import tune
from cvxreg.support.arguments import brief, whole_number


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
    frequency_weights: bool = False,
    offset: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    data: Any = None,
    seed: int = 0,
    **options: Any,
) -> CrossValidation:
    """Score the model's path on held-out rows, and refit it on all rows at the best point.

    `cv` is a number of shuffled folds, which `seed` fixes and which are stratified for classes and keep each of
    `groups` whole; or each row's fold number; or a scikit-learn splitter; or a list of (train, test) positions.
    `scoring` is the model's own loss by default, which for a likelihood is half the deviance; or another loss,
    "deviance", "mse", "mae", "misclassification", "auc", "concordance", a scikit-learn scorer or its name, or a
    function of (y, prediction). `refit` is "min", "1se" or None. With `frequency_weights`, shuffled folds share out the
    observations that each row stands for. Other `options` are those of `Model.path`.

    Without `lams` or `ts` the grid is that of `Model.path`, extended while the best score lies at its end.
    """
    shared = {"sample_weight": sample_weight, "offset": offset, "groups": groups, "data": data, "seed": seed}
    grid = {"lams": lams, "ts": ts, "frequency_weights": frequency_weights, **options}
    return compare_models([model], X, y, cv=cv, scoring=scoring, refit=refit, n_jobs=n_jobs, **shared, **grid)[0]


def compare_models(
    models: Any,
    X: Any,
    y: Any = None,
    *,
    grid: Any = None,
    cv: Any = 10,
    scoring: Any = None,
    refit: str | None = "min",
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    data: Any = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Cross-validate a list or dict of models on the same folds. The arguments are those of `cross_validate`.

    With `grid`, a dict from argument names to their values, `models` is a function that makes a model from each
    combination: `compare_models(elastic_net, X, y, grid={"l1_ratio": [0.1, 0.5, 1]})`. Lambda is tuned for each, unless
    the grid names "lam" or "t". Models with different losses need a `scoring`. One with nothing to tune is scored as it
    stands.
    """
    axes = {} if grid is None else axes_of(grid)
    models = models if grid is None else models_on(models, axes)
    if not isinstance(models, Mapping) and (isinstance(models, str) or not hasattr(models, "__iter__")):
        raise InputError(f"models must be a list or dict of models, or a function with grid=, not {brief(models)}.")
    named = dict(models if isinstance(models, Mapping) else enumerate(models))
    if not named:
        raise InputError("models is empty. Give at least one model.")
    groups = aligned_groups(groups, X, y, data)
    require_aligned(X=X, data=data, y=y, cv=cv)
    counted = are_counts(frequency_weights)
    splits_rows = counted and sample_weight is not None and groups is None and isinstance(cv, Integral)
    shared: dict[Any, Folds] = {}
    studies: dict[Hashable, tuple[Folds, Scoring]] = {}
    splits: Splits | None = None
    shown = data if isinstance(X, str) else X
    for name, model in named.items():
        kind = (
            type(model),
            repr(getattr(model, "loss", None)),
            getattr(model, "intercept", None),
            getattr(model, "sees_data", False),
        )
        if kind not in shared:
            sample = observe(model, X, y, sample_weight, offset, data)
            if splits_rows:
                sample = with_single_outcomes(sample)
                splits = splits or CountedFolds(sample, whole_number(cv, "cv", 2), generator(seed))
            splits = splits or make_splits(
                sample.data, cv, groups, seed, shown, None if isinstance(X, str) else y, sample.unweighted
            )
            shared[kind] = Folds(sample, splits, model.loss, n_jobs)
        else:
            require_no_closures(model, shared[kind].sample.data)
        seen = shared[kind].sample.data
        studies[name] = shared[kind], make_scoring(scoring, model.loss, seen.classes, seen.outputs)
    if scoring is None and len({_identity(model.loss) for model in named.values()}) > 1:
        raise InputError('The models have different losses, which cannot be compared. Give a scoring, such as "mse".')
    results = {
        name: tune(model, *studies[name], refit, _own_point(model, axes) | options, counted)
        for name, model in named.items()
    }
    return Comparison(results, axes)


def _own_point(model: Any, axes: Mapping[str, Any]) -> dict[str, Any]:
    """A grid that sets lambda or the budget leaves none to tune."""
    if "t" in axes and len(getattr(model, "budgets", ())) == 1:
        return {"ts": [model.budgets[0].t]}
    return {"lams": [model.lam]} if "lam" in axes else {}


def _identity(loss: Loss) -> Hashable:
    """Equal for losses that give the same scores. Different functions may print alike."""
    return repr(loss.averaged()), *filter(callable, vars(loss).values())
