"""Score held-out rows with a function: a metric of (y, prediction), or a scorer of (estimator, X, y)."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from cvxreg.errors import CvxregError, InputError
from cvxreg.parts.losses.classes import class_index, class_probabilities, decision_scores, with_sorted_classes
from cvxreg.results import Fit
from cvxreg.selection.sample import take_rows
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

LABEL_ARGUMENTS = ("y_pred", "y2")
"""How scikit-learn's classification metrics name a second argument that takes labels."""


class _Unread:
    """Stands for rows of X that are streamed, which a scorer may hand to the estimator but cannot read."""

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise InputError("scoring reads X, which is only read in chunks. Load X into memory, or score without it.")

    __array__ = __getitem__ = __len__ = __matmul__ = _refuse


class _Fitted(BaseEstimator):
    """A fit as scikit-learn has it. `eta` is its linear predictor on the held-out `X`, with their offset."""

    def __init__(self, fit_: Fit, X: Any, eta: Array) -> None:
        self.fit_, self.X, self.eta = fit_, X, eta

    def _sorted(self, values: Array) -> Array:
        loss, classes = self.fit_.model.loss, self.fit_.classes
        return values if classes is None else with_sorted_classes(loss, classes, values, values, None)[1]

    def _linear_predictor(self, X: Any) -> Array:
        return self.eta if X is self.X else self._sorted(self.fit_.linear_predictor(X))

    @property
    def coef_(self) -> Array:
        return self._sorted(self.fit_.coef).T

    @property
    def intercept_(self) -> Any:
        return self._sorted(np.array([self.fit_.intercept]))[0]


class _Regressor(RegressorMixin, _Fitted):
    def predict(self, X: Any) -> Array:
        return self.fit_.model.loss.mean(self._linear_predictor(X))


class _Classifier(ClassifierMixin, _Fitted):
    @property
    def classes_(self) -> Array:
        return np.arange(2) if self.fit_.classes is None else np.sort(self.fit_.classes)

    def predict(self, X: Any) -> Array:
        return self.classes_[class_index(self._linear_predictor(X))]

    def decision_function(self, X: Any) -> Array:
        return decision_scores(self._linear_predictor(X))

    def predict_proba(self, X: Any) -> Array:
        if not (loss := self.fit_.model.loss).has_link:
            raise InputError(f"scoring needs probabilities, which {loss!r} does not give. Use another score.")
        return class_probabilities(loss, self._linear_predictor(X))


def by_scorer(scorer: Any, fit: Fit, X: Any, eta: Array, y: Array, weight: Array | None) -> float:
    """`scorer(estimator, X, y)` on held-out rows, whose y is encoded. X is None if they are streamed."""
    loss, n = fit.model.loss, len(y)
    classes, eta, y, weight = with_sorted_classes(loss, fit.classes, eta, y, weight)
    X = _Unread() if X is None else X if len(y) == n else take_rows(X, np.arange(len(y)) % n)
    estimator = (_Classifier if loss.classifies else _Regressor)(fit, X, eta)
    advice = "It is given a fitted estimator, the held-out rows of X and their y."
    return _call(scorer, (estimator, X, y if classes is None else classes[class_index(y)]), weight, advice)


def by_metric(metric: Any, fit: Fit, X: Any, eta: Array, y: Array, weight: Array | None) -> float:
    """`metric(y, prediction)`, with what `predict` returns. scikit-learn's own metrics get the form that they take."""
    loss, classes, inner = fit.model.loss, fit.classes, getattr(metric, "func", metric)
    home = getattr(inner, "__module__", None) or ""
    if loss.classifies and home.startswith("sklearn."):
        classes, eta, y, weight = with_sorted_classes(loss, classes, eta, y, weight)
    prediction = loss.mean(eta)
    if classes is not None and home == "sklearn.metrics._classification":
        second = list(inspect.signature(inner).parameters)[1]
        if second == "pred_decision":
            prediction = decision_scores(eta)
        elif second in LABEL_ARGUMENTS:
            prediction = classes[class_index(eta)]
    advice = "It is given y and what predict returns."
    if loss.classifies:
        advice += " To score predicted labels, pass sklearn.metrics.make_scorer(function)."
    return _call(metric, (y if classes is None else classes[class_index(y)], prediction), weight, advice)


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], weight: Array | None, advice: str) -> float:
    if weight is not None and not any(
        p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in inspect.signature(function).parameters.values()
    ):
        raise InputError("The rows have weights, so the scoring function must take a sample_weight argument.")
    try:
        score = function(*arguments) if weight is None else function(*arguments, sample_weight=weight)
    except CvxregError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"scoring={brief(function)} failed ({type(error).__name__}: {reason}). {advice}") from error
    if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
        raise InputError(f"scoring={brief(function)} returned {brief(score)}, but must return one number.")
    return float(score)
