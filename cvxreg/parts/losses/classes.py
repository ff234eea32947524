"""From a classification loss's linear predictor, of shape (n,) or (n, K), to classes, scores and probabilities."""

import numpy as np

from cvxreg.parts.losses.base import Loss
from cvxreg.support.arrays import Array


def class_index(values: Array) -> Array:
    """Each row's position among the classes, from a linear predictor or from encoded labels."""
    return values.argmax(1) if values.ndim == 2 else (values > 0).astype(np.intp)


def with_sorted_classes(
    loss: Loss, classes: Array | None, eta: Array, y: Array, weight: Array | None
) -> tuple[Array | None, Array, Array, Array | None]:
    """The same classes, linear predictor, encoded y and weights as scikit-learn's metrics presume them.

    Classes are sorted, and a row of proportions becomes a success and a failure, which share its weight.
    """
    if not loss.classifies:
        return classes, eta, y, weight
    if classes is None:
        shares = np.concatenate([y, 1 - y]) * (1.0 if weight is None else np.tile(weight, 2))
        return np.arange(2), np.tile(eta, 2), np.repeat([1.0, 0.0], len(y)), shares
    order = classes.argsort()
    eta = eta[:, order] if eta.ndim == 2 else -eta if order[0] else eta
    return classes[order], eta, loss.encode(classes[class_index(y)], classes[order]), weight


def decision_scores(eta: Array) -> Array:
    """The scores as scikit-learn has them, where two classes share one: the second's less the first's."""
    return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta


def class_probabilities(loss: Loss, eta: Array) -> Array:
    """One column for each class, under a loss that `has_link`."""
    chance = loss.mean(eta)
    return np.column_stack([1 - chance, chance]) if chance.ndim == 1 else chance
