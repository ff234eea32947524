"""From a classification loss's linear predictor, of shape (n,) or (n, K), to classes, scores and probabilities."""

import numpy as np

from cvxreg.parts.losses.base import Loss
from cvxreg.support.arrays import Array


def class_index(values: Array) -> Array:
    """Each row's position among the classes, from a linear predictor or from encoded labels."""
    return values.argmax(1) if values.ndim == 2 else (values > 0).astype(np.intp)


def decision_scores(eta: Array) -> Array:
    """The scores as scikit-learn has them, where two classes share one: the second's less the first's."""
    return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta


def class_probabilities(loss: Loss, eta: Array) -> Array:
    """One column for each class, under a loss that `has_link`."""
    chance = loss.mean(eta)
    return np.column_stack([1 - chance, chance]) if chance.ndim == 1 else chance
