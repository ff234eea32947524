"""The second derivatives of a loss that compares rows with one another."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from cvxreg.data.design import Design
from cvxreg.support.arrays import Array

CHUNK_ENTRIES = 1 << 21


class Joint(ABC):
    """An n x n Hessian in the predictions that is never formed. It holds the rows' weights, and maps constants to 0."""

    ndim = 3
    """Like `Coupled`, it is known by its products."""

    @property
    @abstractmethod
    def root_rows(self) -> int:
        """The number of rows in `root`."""

    @abstractmethod
    def __mul__(self, factor: float) -> Self: ...

    @abstractmethod
    def times(self, columns: Array) -> Array:
        """The product with each column."""

    @abstractmethod
    def root(self, columns: Array) -> Array:
        """F with F'F = columns' H columns, without cancellation."""

    def between(self, X: Design, first: int = 0) -> Array:
        """X' H X, with its columns from `first` on. A sparse X is made dense only a few columns at a time."""
        if X.is_full and not first and self.root_rows <= 2 * X.n:
            root = self.root(X.dense())
            return root.T @ root
        step = max(CHUNK_ENTRIES // max(self.root_rows, X.n), 1)
        parts = (X.columns(slice(start, start + step)).dense() for start in range(first, X.p, step))
        return np.hstack([np.zeros((X.p, 0)), *(X.correlate(self.times(part).T).T for part in parts)])
