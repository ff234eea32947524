"""The scikit-learn regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from cvxreg.data import inputs
from cvxreg.estimators.base import Estimator
from cvxreg.parts.losses import LogisticLoss
from cvxreg.support.arrays import Array


class Regressor(RegressorMixin, Estimator):
    """Any model of a numeric response as a scikit-learn regressor. `LogisticLoss` takes proportions.

    With `cv`, `fit` chooses lambda by `cross_validate`, to which `lams`, `scoring`, `refit` and `n_jobs` go. It sets
    `coef_`, `intercept_`, `lam_`, `fit_` (the `Fit`) and `cv_` (the `CrossValidation`, or None).
    """

    _classifies = False
    _wrong_loss = "Use Classifier for class labels."

    def _suits(self, y: Any) -> bool:
        if not isinstance(self.model.loss, LogisticLoss):
            return super()._suits(y)
        shares = inputs.per_row(y, "y", None, labels=True)
        return shares.dtype.kind == "f" and shares.min() >= 0 and shares.max() <= 1

    def _target(self, y: Any) -> Array:
        return y if self._loss.compares_rows and y is not None else super()._target(y)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Predictions on the scale of y."""
        eta = self._linear_predictor(X, offset)
        return self.fit_.model.loss.mean(eta)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R squared. For a list of quantile levels, the mean share of their check losses that is explained.

        For a Cox model it is the concordance.
        """
        if self._loss.compares_rows:
            from cvxreg.inference.ranking import concordance

            check_is_fitted(self, "fit_")
            return concordance(self.fit_, self._features(X, reset=False), y, sample_weight=sample_weight, offset=offset)
        predicted = self.predict(X, offset)
        if predicted.ndim == 1 or self.fit_.model.loss.is_squares:
            return r2_score(y, predicted, sample_weight=sample_weight)
        levels = zip(self.fit_.labels()[1], predicted.T, strict=True)
        return float(np.mean([d2_pinball_score(y, q, sample_weight=sample_weight, alpha=tau) for tau, q in levels]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self._shrinks
        tags.target_tags.positive_only = self._needs_counts()
        return tags

    def _needs_counts(self) -> bool:
        """Whether the loss refuses a negative y."""
        if getattr(self._loss, "compares_rows", False):
            return False
        try:
            self._loss.encode(-np.ones(1), None)
        except ValueError:
            return True
        return False
