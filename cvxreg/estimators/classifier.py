"""The scikit-learn classifier."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.estimators.base import Estimator, as_input_errors
from cvxreg.parts.losses.classes import class_index, class_probabilities, decision_scores
from cvxreg.results import Fit
from cvxreg.support.arrays import Array


def _gives_probabilities(estimator: Estimator) -> bool:
    return getattr(estimator._loss, "has_link", False)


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
        if self._loss.binary and labels.ndim == 1 and (count := len(set(labels.tolist()))) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {count} classes, but {self._loss!r} takes two. "
                "Use MultinomialLoss, or wrap this classifier in OneVsRestClassifier."
            )
        return labels

    def _publish(self, fit: Fit) -> None:
        self.classes_ = np.array(fit.classes)
        self.coef_ = np.atleast_2d(decision_scores(fit.coef).T).copy()
        self.intercept_ = decision_scores(np.array([fit.intercept])).flatten()

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The linear predictor: shape (n,), positive for the second of two classes, or (n, K) for more."""
        return decision_scores(self._linear_predictor(X, offset))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The label of the class with the highest score."""
        eta = self._linear_predictor(X, offset)
        return self.classes_[class_index(eta)]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Each class's probability, in the order of `classes_`. The hinge loss has none."""
        eta = self._linear_predictor(X, offset)
        return class_probabilities(self.fit_.model.loss, eta)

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
        tags.classifier_tags.multi_class = not getattr(self._loss, "binary", False)
        return tags
