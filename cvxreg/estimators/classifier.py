"""The scikit-learn classifier."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from cvxreg.arrays import Array
from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.estimators.base import Estimator, as_input_errors
from cvxreg.losses.base import Loss, TwoClassLoss
from cvxreg.results import Fit


def _gives_probabilities(estimator: Estimator) -> bool:
    """Whether the loss maps its scores to another scale."""
    return getattr(type(estimator._loss), "mean", Loss.mean) is not Loss.mean


def _labels(y: Any) -> Array:
    """scikit-learn's metrics refuse numbers and booleans that are held as objects."""
    labels = inputs.per_row(y, "y", None, labels=True)
    numeric = labels.dtype.kind == "O" and all(isinstance(label, Real | np.bool_) for label in labels)
    return np.array(labels.tolist()) if numeric else labels


class Classifier(ClassifierMixin, Estimator):
    """Any model with a classification loss as a scikit-learn classifier.

    It takes the arguments of `Regressor`, and sets `classes_` too. For two classes `coef_` has shape (1, p).
    """

    _classifies = True
    _wrong_loss = "Give the model loss=LogisticLoss(), MultinomialLoss() or HingeLoss()."

    def _target(self, y: Any) -> Array:
        labels = _labels(super()._target(y))
        if labels.dtype.kind == "f":
            with as_input_errors():
                check_classification_targets(labels)
        if isinstance(self._loss, TwoClassLoss) and (count := len(Loss.find_classes(self._loss, labels))) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {count} classes, but {self._loss!r} takes two. "
                "Use MultinomialLoss, or wrap this classifier in OneVsRestClassifier."
            )
        return labels

    def _publish(self, fit: Fit) -> None:
        self.classes_ = np.array(fit.classes)
        self.coef_ = np.atleast_2d(self._contrast(fit.coef).T).copy()
        self.intercept_ = self._contrast(np.array([fit.intercept])).flatten()

    @staticmethod
    def _contrast(scores: Array) -> Array:
        """Two classes share one score: the second's less the first's."""
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The linear predictor: shape (n,), positive for the second of two classes, or (n, K) for more."""
        return self._contrast(self._linear_predictor(X, offset))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The label of the class with the highest score."""
        scores = self.decision_function(X, offset)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Each class's probability, in the order of `classes_`. The hinge loss has none."""
        eta = self._linear_predictor(X, offset)
        chance = self.fit_.model.loss.mean(eta)
        return np.column_stack([1 - chance, chance]) if chance.ndim == 1 else chance

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of labels predicted correctly."""
        return accuracy_score(_labels(y), self.predict(X, offset), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self._shrinks
        tags.classifier_tags.multi_class = not isinstance(self._loss, TwoClassLoss)
        return tags
