"""Negative log-likelihoods of generalized linear models."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr, expit, gammaln, logit, softmax

from cvxreg.data.inputs import holds_numbers
from cvxreg.errors import InputError
from cvxreg.parts.losses.base import Loss, TwoClassLoss
from cvxreg.support.arrays import Array


def _has_fractions(y: Array) -> bool:
    return bool((y != np.round(y)).any())


@dataclass(frozen=True, eq=False, repr=False)
class LogisticLoss(TwoClassLoss):
    """log(1 + exp(eta)) - y eta, with y = 1 for the second of two classes and 0 for the first.

    y may also hold proportions from 0 to 1, with each row's number of trials as its weight.
    """

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        if not _has_fractions(y):
            return cp.logistic(cp.multiply(1 - 2 * y, prediction))
        return cp.multiply(y, cp.logistic(-prediction)) + cp.multiply(1 - y, cp.logistic(prediction))

    def log_normalizer(self, y: Array) -> Array:
        return np.zeros(len(y))

    def saturated(self, y: Array) -> Array:
        return entr(y) + entr(1 - y)

    def mean(self, prediction: Array) -> Array:
        return expit(prediction)

    def link(self, mean: Array) -> Array:
        return logit(mean)

    def find_classes(self, labels: Array, levels: list[Any] | None = None) -> Array | None:
        numeric = levels is None and labels.ndim == 1 and holds_numbers(labels)
        if numeric and _has_fractions(values := labels.astype(float)):
            if values.min() >= 0 and values.max() <= 1:
                return None
            if len(np.unique(values)) > 2:
                raise InputError(
                    f"y runs from {values.min():g} to {values.max():g}, but LogisticLoss takes two classes or "
                    "proportions from 0 to 1. Divide successes by trials, and give the trials as sample_weight."
                )
        return super().find_classes(labels, levels)

    def encode(self, y: Array, classes: Array | None) -> Array:
        # Rows of weight 0 had no say in `find_classes`, and may hold any number.
        return y.astype(float).clip(0, 1) if classes is None else super().encode(y, classes)

    def latex(self) -> str:
        return r"\left[\log(1 + e^{\eta_i}) - y_i \eta_i\right]"


@dataclass(frozen=True, eq=False, repr=False)
class MultinomialLoss(Loss):
    """The negative log-likelihood of K classes. Every class has coefficients, and the intercepts sum to 0."""

    classifies = shift_invariant = True

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return cp.log_sum_exp(prediction, axis=1) - cp.sum(cp.multiply(y, prediction), axis=1)

    def log_normalizer(self, y: Array) -> Array:
        return np.zeros(len(y))

    def mean(self, prediction: Array) -> Array:
        return softmax(prediction, axis=-1)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def find_classes(self, labels: Array, levels: list[Any] | None = None) -> Array:
        classes = super().find_classes(labels, levels)
        assert classes is not None
        if classes.dtype.kind == "f" and len(classes) > max(20, len(labels) / 2):
            raise InputError(f"y has {len(classes)} distinct values, so it looks continuous. Give class labels.")
        return classes

    def encode(self, y: Array, classes: Array | None) -> Array:
        assert classes is not None
        return (y == classes[:, None]).astype(float).T

    def latex(self) -> str:
        return r"\left[\log \textstyle\sum_k e^{\eta_{ik}} - \eta_{i y_i}\right]"


class LogLinkLoss(Loss):
    """A loss whose mean is exp(eta), for y >= 0."""

    def mean(self, prediction: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(prediction)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def encode(self, y: Array, classes: Array | None) -> Array:
        if (super().encode(y, classes) < 0).any():
            row = int((y < 0).argmax())
            raise InputError(f"y is negative at row {row} ({y[row]:g}), but {self!r} needs values of at least 0.")
        return y


@dataclass(frozen=True, eq=False, repr=False)
class PoissonLoss(LogLinkLoss):
    """exp(eta) - y eta, for counts or rates y >= 0."""

    def expr(self, prediction: cp.Expression, y: Array) -> cp.Expression:
        return cp.exp(prediction) - cp.multiply(y, prediction)

    def log_normalizer(self, y: Array) -> Array:
        return gammaln(y + 1)

    def saturated(self, y: Array) -> Array:
        return y + entr(y)

    def latex(self) -> str:
        return r"\left[e^{\eta_i} - y_i \eta_i\right]"
