"""Helpers that several solvers share."""

import os
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.problem import Problem, Solution

THREADS = int(os.environ.get("OMP_NUM_THREADS", "1"))


def centre(problem: Problem) -> tuple[Any, np.ndarray, np.ndarray]:
    """Column-major X, centred unless it is sparse; centred y; and the column means."""
    X, y = problem.X, problem.y
    means = np.asarray(X.mean(axis=0)).ravel()
    return X.tocsc() if sparse.issparse(X) else np.subtract(X, means, order="F"), y - y.mean(), means


def uncentre(problem: Problem, means: np.ndarray, coefs: np.ndarray, note: str = "") -> Solution:
    """Add intercepts to least-squares fits of centred data."""
    return Solution(problem.y.mean() - coefs @ means, coefs, note=note)


def choice(problem: Problem, lam: float) -> tuple[int, str]:
    """The index of the strength that cross-validation chose, and a note that names it."""
    index = int(np.argmin(np.abs(problem.lams - lam)))
    return index, f"chose λ number {index + 1}"
