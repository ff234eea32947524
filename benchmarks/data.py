"""Simulated designs and responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

N_EFFECTS = 20
SIGNAL_TO_NOISE = 3.0
N_CLASSES = 5


@dataclass(frozen=True)
class Inputs:
    """The ways in which a run can vary the data."""

    seed: int = 0
    size: float = 1.0
    correlation: float = 0.6
    uncentred: bool = False
    order: str = "F"

    def scaled(self, count: int) -> int:
        """A number of rows or columns under the size factor."""
        return max(10, round(count * self.size))


def design(rng: np.random.Generator, n: int, p: int, density: float, inputs: Inputs) -> Any:
    """AR(1) columns of unit variance, or independent sparse ones when ``density`` is below 1."""
    if density < 1:
        X = sparse.random(n, p, density, "csc", random_state=rng, data_rvs=rng.standard_normal)
        X.data += inputs.uncentred
        return X if inputs.order == "F" else X.tocsr()
    X = rng.standard_normal((p, n)).T
    for j in range(1, p):
        X[:, j] = inputs.correlation * X[:, j - 1] + np.sqrt(1 - inputs.correlation**2) * X[:, j]
    if inputs.uncentred:
        X += np.linspace(1, 10, p)
    return np.asarray(X, order=inputs.order)


def response(rng: np.random.Generator, X: Any, loss: str) -> np.ndarray:
    """A response that suits ``loss``. Classes are the argmax of noisy scores; counts follow a log-linear model."""
    if loss == "multinomial":
        return np.argmax([_noisy_score(rng, X) for _ in range(N_CLASSES)], axis=0).astype(float)
    if loss == "poisson":
        return rng.poisson(np.exp(0.7 * _score(rng, X))).astype(float)
    score = _noisy_score(rng, X)
    return (score > 0).astype(float) if loss in ("logistic", "hinge") else 1 + score


def steps(rng: np.random.Generator, n: int) -> np.ndarray:
    """A signal that jumps about every 1,000 points, plus noise."""
    levels = rng.standard_normal(n)
    return levels[np.cumsum(rng.random(n) < 1e-3)] + rng.standard_normal(n) / np.sqrt(SIGNAL_TO_NOISE)


def _score(rng: np.random.Generator, X: Any) -> np.ndarray:
    """A sparse linear function of X, with mean 0 and variance 1."""
    p = X.shape[1]
    count = min(N_EFFECTS, p // 2)
    coef = np.zeros(p)
    coef[rng.choice(p, count, replace=False)] = rng.choice([-1, 1], count) * rng.uniform(0.5, 1.5, count)
    score = X @ coef
    return (score - score.mean()) / score.std()


def _noisy_score(rng: np.random.Generator, X: Any) -> np.ndarray:
    return _score(rng, X) + rng.standard_normal(X.shape[0]) / np.sqrt(SIGNAL_TO_NOISE)
