"""How held-out predictions are scored."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cvxreg.errors import InputError
from cvxreg.parts.losses import Loss
from cvxreg.parts.losses.classes import class_index, with_sorted_classes
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array, by_row


@dataclass(frozen=True)
class Scoring:
    """Either a weighted mean of `per_row(eta, y)`, which streams, or `whole(eta, y, weights)` of a fold at once.

    eta is the linear predictor, and y is encoded for the model's loss.
    """

    name: str
    per_row: Callable[[Array, Array], Array] | None = None
    finish: Callable[[Array], Array] = np.asarray
    whole: Callable[[Array, Array, Array | None], float] | None = None
    is_squares: bool = False
    """Whether `per_row` is half the squared residual, so that a fold's moments give its sum."""
    greater_is_better: bool = False


def make_scoring(scoring: Any, loss: Loss, classes: Array | None, outputs: tuple[int, ...]) -> Scoring:
    """What the argument `scoring` stands for, for a model with this loss."""
    if scoring is None or isinstance(scoring, Loss):
        return _by_loss(loss if scoring is None else scoring, loss, classes, outputs)
    if isinstance(scoring, str):
        return _by_name(scoring, loss, classes)
    if not callable(scoring):
        raise InputError(f"scoring is {brief(scoring)}. Give a name, a loss, or a function of (y, prediction).")
    parameters = inspect.signature(scoring).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) == 3 and required[2].name != "sample_weight":
        return _by_scorer(brief(scoring), scoring, loss, classes)
    # scikit-learn names every metric that is better when higher "..._score".
    name = getattr(getattr(scoring, "func", scoring), "__name__", "score function")
    return Scoring(name, whole=partial(_call_metric, scoring, loss, classes), greater_is_better=name.endswith("_score"))


def _by_loss(scoring: Loss, loss: Loss, classes: Array | None, outputs: tuple[int, ...]) -> Scoring:
    finish = lambda mean: scoring.finish(mean)[0]
    name = f"mean {scoring.averaged()!r}"
    alike = type(scoring) is type(loss) and scoring.outputs(np.zeros((1, *outputs))) == outputs
    if scoring is loss or alike or (scoring.is_squares and loss.is_squares):
        return Scoring(name, scoring.value, finish, is_squares=scoring.is_squares)
    if scoring.classifies != loss.classifies or outputs or scoring.outputs(np.zeros(1)):
        raise InputError(f"scoring={scoring!r} cannot score the predictions of {loss!r}. Leave scoring out.")
    if classes is not None:
        return Scoring(
            name, lambda eta, y: scoring.value(eta, scoring.encode(classes[class_index(y)], classes)), finish
        )
    if loss.classifies:
        failure, success = scoring.encode(np.arange(2), np.arange(2))
        each = lambda eta, outcome: scoring.value(eta, np.full(len(eta), outcome))
        return Scoring(name, lambda eta, y: y * each(eta, success) + (1 - y) * each(eta, failure), finish)
    mean = loss.mean if scoring.of_residual else np.asarray
    return Scoring(name, lambda eta, y: scoring.value(mean(eta), y), finish)


def _by_name(name: str, loss: Loss, classes: Array | None) -> Scoring:
    if name == "mse" and loss.is_squares:
        return Scoring(name, loss.value, lambda mean: 2 * mean, is_squares=True)
    if name in ("mse", "mae"):
        return Scoring(name, partial(_error, loss, 2 if name == "mse" else 1))
    if name == "misclassification":
        if not loss.classifies:
            raise InputError(f'scoring="misclassification" needs a classification loss, not {loss!r}.')
        if classes is None:
            return Scoring(name, lambda eta, y: np.where(eta > 0, 1 - y, y))
        return Scoring(name, lambda eta, y: (class_index(eta) != class_index(y)).astype(float))
    from sklearn.metrics import get_scorer, get_scorer_names

    known = {"auc": "roc_auc"}.get(name, name)
    if known not in get_scorer_names():
        raise InputError(
            f'scoring is {name!r}. Use "mse", "mae", "misclassification", "auc", or one of '
            "sklearn.metrics.get_scorer_names()."
        )
    return _by_scorer(name, get_scorer(known), loss, classes)


def _error(loss: Loss, power: int, eta: Array, y: Array) -> Array:
    each = np.abs(loss.mean(eta) - (y if y.ndim == eta.ndim else by_row(y, eta))) ** power
    return each.reshape(len(y), -1).sum(1)


def _weights(weight: Array | None) -> dict[str, Array]:
    return {} if weight is None else {"sample_weight": weight}


def _call_metric(metric: Any, loss: Loss, classes: Array | None, eta: Array, y: Array, weight: Array | None) -> float:
    if getattr(getattr(metric, "func", metric), "__module__", "").startswith("sklearn."):
        classes, eta, y, weight = with_sorted_classes(loss, classes, eta, y, weight)
    if weight is not None and not any(
        p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in inspect.signature(metric).parameters.values()
    ):
        raise InputError("The rows have weights, so the scoring function must take a sample_weight argument.")
    return metric(y if classes is None else classes[class_index(y)], loss.mean(eta), **_weights(weight))


def _by_scorer(name: str, scorer: Any, loss: Loss, classes: Array | None) -> Scoring:
    from cvxreg.selection.scorers import score_with

    def whole(eta: Array, y: Array, weight: Array | None) -> float:
        ordered, eta, y, weight = with_sorted_classes(loss, classes, eta, y, weight)
        return score_with(scorer, loss, ordered, eta, y, **_weights(weight))

    return Scoring(name, whole=whole, greater_is_better=True)
