"""Lets scikit-learn's scorers, which expect an estimator, score a linear predictor."""

from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from cvxreg.errors import InputError
from cvxreg.parts.losses import Loss
from cvxreg.parts.losses.classes import class_index, class_probabilities, decision_scores
from cvxreg.support.arrays import Array


class _Response(RegressorMixin, BaseEstimator):
    """An estimator whose X is the linear predictor."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def predict(self, eta: Array) -> Array:
        return self.loss.mean(eta)


class _Decision(ClassifierMixin, BaseEstimator):
    """A classifier whose X is the linear predictor."""

    def __init__(self, loss: Loss, classes: Array) -> None:
        self.loss, self.classes = loss, classes
        self.classes_ = classes

    def predict(self, eta: Array) -> Array:
        return self.classes[class_index(eta)]

    def decision_function(self, eta: Array) -> Array:
        return decision_scores(eta)

    def predict_proba(self, eta: Array) -> Array:
        if not self.loss.has_link:
            raise InputError(f"scoring needs probabilities, which {self.loss!r} does not give. Use another score.")
        return class_probabilities(self.loss, eta)


def score_with(scorer: Any, loss: Loss, classes: Array | None, eta: Array, y: Array, **weights: Array) -> float:
    """The scorer's value for these predictions of the encoded y."""
    if classes is None:
        return scorer(_Response(loss), eta, y, **weights)
    return scorer(_Decision(loss, classes), eta, classes[class_index(y)], **weights)
