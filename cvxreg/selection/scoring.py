"""How held-out predictions are scored."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cvxreg.errors import InputError
from cvxreg.parts.loss_budget import NoLoss
from cvxreg.parts.losses import Loss, SquaredLoss
from cvxreg.parts.losses.classes import class_index
from cvxreg.results import Fit
from cvxreg.selection.saturated import saturated_loss
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array, by_row

RowScore = Callable[[Array], Array]


@dataclass(frozen=True)
class Scoring:
    """Either a weighted mean of `per_row(y)(etas)`, which streams, or `whole(fit, X, eta, y, weights)` of a fold.

    eta is the linear predictor, etas holds one for each point of a path, and y is encoded for the model's loss.
    """

    name: str
    per_row: Callable[[Array], RowScore] | None = None
    finish: Callable[[Array], Array] = np.asarray
    whole: Callable[[Fit, Any, Array, Array, Array | None], float] | None = None
    at_once: Callable[[Array, Array, Array], Array] | None = None
    """In place of `whole`, a function of (etas, y, weights) that scores all points."""
    is_squares: bool = False
    """Whether `per_row` is half the squared residual, so that a fold's moments give its sum."""
    greater_is_better: bool = False
    least: Callable[[Array], Array] | None = None
    """The least that `per_row` can be for each y, which is subtracted. It would make folds differ by their y alone."""
    own: Loss | None = None
    """A user's loss that gives `per_row` and `least`, and may need the held-out rows for that."""
    jointly: Callable[..., tuple[Array, float]] | None = None
    """Or, for a loss that compares rows: a fold's scores and weight, from its training and its test rows."""


def make_scoring(scoring: Any, loss: Loss, classes: Array | None, outputs: tuple[int, ...]) -> Scoring:
    """What the argument `scoring` stands for, for a model with this loss."""
    loss = SquaredLoss() if isinstance(loss, NoLoss) else loss
    if not callable(scoring) and (loss.compares_rows or getattr(scoring, "compares_rows", False)):
        from cvxreg.selection.survival import survival_scoring

        return survival_scoring(scoring, loss)
    if scoring is None or isinstance(scoring, Loss):
        return _by_loss(loss if scoring is None else scoring, loss, classes, outputs)
    if isinstance(scoring, str):
        return _by_name(scoring, loss, classes)
    if not callable(scoring):
        raise InputError(f"scoring is {brief(scoring)}. Give a name, a loss, or a function of (y, prediction).")
    return _by_function(scoring)


def _by_loss(scoring: Loss, loss: Loss, classes: Array | None, outputs: tuple[int, ...]) -> Scoring:
    finish = lambda mean: scoring.finish(mean)[0]
    name, least = f"mean {scoring.averaged()!r}", partial(saturated_loss, scoring)
    if scoring.log_normalizer is not None and scoring.factor == 1:
        name = "half the mean deviance" + ("" if type(scoring) is type(loss) else f" of {scoring.averaged()!r}")
    alike = type(scoring) is type(loss) and scoring.outputs(np.zeros((1, *outputs))) == outputs
    if scoring is loss or alike or (scoring.is_squares and loss.is_squares):
        return Scoring(
            name, partial(_values, scoring), finish, is_squares=scoring.is_squares, least=least, own=_users(scoring)
        )
    if scoring.classifies != loss.classifies or outputs or scoring.outputs(np.zeros(1)):
        raise InputError(f"scoring={scoring!r} cannot score the predictions of {loss!r}. Leave scoring out.")
    if classes is not None:
        return Scoring(name, lambda y: _values(scoring, scoring.encode(classes[class_index(y)], classes)), finish)
    if loss.classifies:
        return Scoring(name, partial(_of_proportions, scoring), finish)
    mean = loss.mean if scoring.of_residual else np.asarray
    return Scoring(
        name,
        partial(_of_means, scoring, mean),
        finish,
        least=least,
        own=None if scoring.of_residual else _users(scoring),
    )


def _users(loss: Loss) -> Loss | None:
    return None if loss.is_built_in else loss


def _values(loss: Loss, y: Array) -> RowScore:
    return loss.on(y, compare=False).values_at_each


def _for_all(function: RowScore, etas: Array) -> Array:
    """A function of each row's predictions, at all points at once."""
    result = function(etas.reshape(-1, *etas.shape[2:]))
    return result.reshape(*etas.shape[:2], *result.shape[1:])


def _of_means(loss: Loss, mean: RowScore, y: Array) -> RowScore:
    values = _values(loss, y)
    return lambda etas: values(_for_all(mean, etas))


def _of_proportions(loss: Loss, y: Array) -> RowScore:
    failure, success = (_values(loss, np.full(len(y), each)) for each in loss.encode(np.arange(2), np.arange(2)))
    return lambda eta: y * success(eta) + (1 - y) * failure(eta)


def _by_name(name: str, loss: Loss, classes: Array | None) -> Scoring:
    if name in ("mse", "deviance") and loss.is_squares:
        return Scoring(name, partial(_values, loss), lambda mean: 2 * mean, is_squares=True)
    if name == "deviance":
        # As in glmnet, this is twice the loss in excess of the saturated model's, whatever the loss's multiple.
        return Scoring(
            "mean deviance",
            partial(_values, loss),
            lambda mean: 2 * mean,
            least=partial(saturated_loss, loss),
            own=_users(loss),
        )
    if name in ("mse", "mae"):
        return Scoring(name, lambda y: partial(_error, loss, 2 if name == "mse" else 1, y))
    if name == "misclassification":
        if not loss.classifies:
            raise InputError(f'scoring="misclassification" needs a classification loss, not {loss!r}.')
        if classes is None:
            return Scoring(name, lambda y: lambda eta: np.where(eta > 0, 1 - y, y))
        return Scoring(name, lambda y: lambda etas: 1.0 * (_for_all(class_index, etas) != class_index(y)))
    if name in ("auc", "roc_auc") and classes is not None and loss.binary:
        return Scoring(name, at_once=_areas, greater_is_better=True)
    from sklearn.metrics import get_scorer, get_scorer_names

    known = {"auc": "roc_auc"}.get(name, name)
    if known not in get_scorer_names():
        raise InputError(
            f'scoring is {name!r}. Use "deviance", "mse", "mae", "misclassification", "auc", or one of '
            "sklearn.metrics.get_scorer_names()."
        )
    return _by_scorer(name, get_scorer(known))


def _error(loss: Loss, power: int, y: Array, etas: Array) -> Array:
    each = np.abs(_for_all(loss.mean, etas) - (y if y.ndim == etas[0].ndim else by_row(y, etas[0]))) ** power
    return each.reshape(len(etas), len(y), -1).sum(2)


@np.errstate(invalid="ignore")  # a fold with one class has no score
def _areas(etas: Array, y: Array, weight: Array) -> Array:
    """Those under the ROC curves: the weighted share of pairs of unlike rows that are in order. A tie counts half."""
    positive, areas = y > 0, np.empty(len(etas))
    for place, eta in enumerate(etas):
        order = np.argsort(eta[~positive])
        others, below = eta[~positive][order], np.append(0.0, weight[~positive][order].cumsum())
        beaten = sum(below[np.searchsorted(others, eta[positive], side)] for side in ("left", "right"))  # type: ignore[call-overload]
        areas[place] = weight[positive] @ beaten / (2 * below[-1] * weight[positive].sum())
    return areas


def _by_scorer(name: str, scorer: Any) -> Scoring:
    from cvxreg.selection.scorers import by_scorer

    return Scoring(name, whole=partial(by_scorer, scorer), greater_is_better=True)


def _by_function(function: Any) -> Scoring:
    from cvxreg.selection.scorers import by_metric

    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) == 3 and required[2].name != "sample_weight":
        return _by_scorer(brief(function), function)
    # scikit-learn names all but one of the metrics that are better when higher "..._score".
    name = getattr(getattr(function, "func", function), "__name__", "score function")
    higher = name.endswith("_score") or name == "matthews_corrcoef"
    return Scoring(name, whole=partial(by_metric, function), greater_is_better=higher)
