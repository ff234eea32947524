"""Simulated designs and responses."""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from scipy import sparse, spatial

from benchmarks.problem import GROUP_SIZE, NODE_SIZE, TWEEDIE_POWER

N_EFFECTS = 20
SIGNAL_TO_NOISE = 3.0
N_CLASSES = 5
N_NEIGHBOURS = 5


@dataclass(frozen=True)
class Inputs:
    """The ways in which a run can vary the data."""

    seed: int = 0
    size: float = 1.0
    correlation: float = 0.6
    uncentred: bool = False
    order: str = "F"

    def scaled(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Rows and columns under the size factor. The columns make whole groups."""
        n, *columns = (max(GROUP_SIZE, round(count * self.size)) for count in shape)
        return n, *(p - p % GROUP_SIZE for p in columns)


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
    if loss == "gamma":
        return rng.gamma(2, np.exp(0.7 * _score(rng, X)) / 2)
    if loss == "tweedie":  # a Poisson number of gamma amounts, with dispersion 1
        mean, up, down = np.exp(0.7 * _score(rng, X)), 2 - TWEEDIE_POWER, TWEEDIE_POWER - 1
        return rng.gamma(rng.poisson(mean**up / up) * up / down, down * mean**down)
    if loss == "cox":
        death, censoring = rng.exponential(np.exp(-_score(rng, X))), rng.exponential(2, X.shape[0])
        return np.column_stack([np.minimum(death, censoring), death < censoring])
    score = _noisy_score(rng, X)
    return (score > 0).astype(float) if loss in ("logistic", "hinge") else 1 + score


def responses(rng: np.random.Generator, X: Any, count: int) -> np.ndarray:
    """Several responses, whose coefficient matrix has rank 2."""
    scores = np.column_stack([_score(rng, X), _score(rng, X)]) @ rng.standard_normal((2, count)) / np.sqrt(2)
    return 1 + scores + rng.standard_normal(scores.shape) / np.sqrt(SIGNAL_TO_NOISE)


def random_edges(rng: np.random.Generator, p: int) -> np.ndarray:
    """Two edges per column, and none from a column to itself."""
    starts = rng.integers(p, size=2 * p)
    return np.column_stack([starts, (starts + rng.integers(1, p, 2 * p)) % p])


def network(rng: np.random.Generator, n: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """X, y and edges for nodes in a square. Each has one row, and its quadrant's coefficients."""
    places, features = rng.random((n, 2)), rng.standard_normal((n, NODE_SIZE))
    nearest = spatial.KDTree(places).query(places, N_NEIGHBOURS + 1)[1][:, 1:]
    edges = np.unique(np.sort(np.column_stack([np.arange(n).repeat(N_NEIGHBOURS), nearest.ravel()])), axis=0)
    coefs = rng.standard_normal((4, NODE_SIZE))[(places > 0.5) @ [1, 2]] / np.sqrt(NODE_SIZE)
    y = (features * coefs).sum(axis=1) + rng.standard_normal(n) / np.sqrt(SIGNAL_TO_NOISE)
    return sparse.block_diag(features[:, None], "csc"), y, edges


def image(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """About n noisy pixels of an 8 × 8 patchwork, row by row, and the edges between neighbours."""
    side = isqrt(n)
    patch, pixel = np.arange(side) * 8 // side, np.arange(side**2).reshape(side, side)
    pairs = [(pixel[:, :-1], pixel[:, 1:]), (pixel[:-1], pixel[1:])]
    edges = np.vstack([np.column_stack([one.ravel(), other.ravel()]) for one, other in pairs])
    return rng.standard_normal((8, 8))[np.ix_(patch, patch)].ravel() + rng.standard_normal(side**2), edges


def trend(rng: np.random.Generator, n: int, gaps: float = 0.0) -> np.ndarray:
    """A noisy signal that bends about every 1,000 points. The share ``gaps`` of it is missing, in runs of 20."""
    y = np.cumsum(steps(rng, n)) / 300 + rng.standard_normal(n)
    return np.where((rng.random(n) < gaps)[np.arange(n) // 20], np.nan, y)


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
