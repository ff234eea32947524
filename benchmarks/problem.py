"""What every solver is given and what it returns, and their form on disk (which R reads too)."""

import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, special

GROUP_SIZE = 10
STRIDES = {"latent": 0.7, "overlap": 0.5}  # from one overlapping group to the next, as a share of their size
NODE_SIZE = 4  # coefficients per node of the network lasso
L1_RATIO = 0.5  # of the sparse group lasso
HUBER_DELTA = 1.0
TWEEDIE_POWER = 1.5


@dataclass(frozen=True)
class Problem:
    """Minimize ``loss(y, b0 + X b) + lam * penalty(b)`` at each of ``lams``; without X, denoise y (NaN is a gap)."""

    X: Any  # a NumPy array, a SciPy sparse matrix or None
    y: np.ndarray
    loss: str
    penalty: str
    lams: np.ndarray
    tau: float = 0.5
    n_folds: int = 0
    edges: Any = None  # pairs of columns or nodes, one per row
    offset: Any = None
    study: str = ""  # real data that cvxreg is given as a formula, where X holds its standardized columns

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The columns of each group, for the group penalties."""
        p = self.X.shape[1]
        size = min(GROUP_SIZE, p // 2)
        stride = round(size * STRIDES.get(self.penalty, 1))
        return [np.arange(start, min(start + size, p)) for start in range(0, p - size + stride, stride)]

    @cached_property
    def slope_weights(self) -> np.ndarray:
        """The Benjamini-Hochberg sequence at level 0.1."""
        p = self.X.shape[1]
        return -special.ndtri(0.05 * np.arange(1, p + 1) / p)

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold, counted from 0."""
        return np.arange(len(self.y)) % self.n_folds

    @property
    def n_outputs(self) -> int:
        if self.loss == "cox":  # y holds times, of which no two are equal, and events
            return 1
        return int(self.y.max()) + 1 if self.loss == "multinomial" else self.y[0].size

    @property
    def coef_shape(self) -> tuple[int, ...]:
        p = len(self.y) if self.X is None else self.X.shape[1]
        return (p,) if self.n_outputs == 1 else (p, self.n_outputs)

    @property
    def determined(self) -> Any:
        """The coefficients to compare. Many values are optimal in a gap, and for the median of a few rows."""
        if self.X is None:
            return ~np.isnan(self.y)
        return self.X.getnnz(0) > 100 if self.loss == "quantile" and sparse.issparse(self.X) else slice(None)

    def save(self, folder: Path) -> None:
        """Write ``problem.json`` and one file of column-major doubles per array."""
        meta = {field.name: getattr(self, field.name) for field in fields(self)}
        X = meta.pop("X")
        arrays = {"y": meta.pop("y"), "lams": meta.pop("lams")}
        meta |= {"y_shape": self.y.shape, "edges": None if self.edges is None else self.edges.tolist()}
        meta["offset"] = None if self.offset is None else self.offset.tolist()
        if sparse.issparse(X):
            columns = X.tocsc()
            arrays |= {"data": columns.data, "indices": columns.indices, "indptr": columns.indptr}
            meta |= {"layout": X.format, "shape": X.shape}
        elif X is not None:
            arrays["X"] = X
            meta |= {"layout": "F" if X.flags.f_contiguous else "C", "shape": X.shape}
        for name, array in arrays.items():
            np.asarray(array, dtype=float).ravel(order="F").tofile(folder / name)
        (folder / "problem.json").write_text(json.dumps(meta))

    @classmethod
    def load(cls, folder: Path) -> "Problem":
        meta = json.loads((folder / "problem.json").read_text())
        layout, shape = meta.pop("layout", None), meta.pop("shape", None)
        X = None
        if layout in ("csc", "csr"):
            data, indices, indptr = (np.fromfile(folder / name) for name in ("data", "indices", "indptr"))
            X = sparse.csc_matrix((data, indices.astype(np.int32), indptr.astype(np.int32)), shape).asformat(layout)
        elif layout:
            X = np.asarray(np.fromfile(folder / "X").reshape(shape, order="F"), order=layout)
        y = np.fromfile(folder / "y").reshape(meta.pop("y_shape"), order="F")
        meta |= {name: meta[name] and np.array(meta[name]) for name in ("edges", "offset")}
        return cls(X, y, lams=np.fromfile(folder / "lams"), **meta)


@dataclass(frozen=True)
class Solution:
    """Fits at a problem's ``lams``, one per row."""

    intercepts: Any
    coefs: Any
    points: list[int] | None = None  # the fits' indices in ``lams``, if some are left out
    scale: float = 1.0  # the estimated time of the whole job over the time of the part that ran
    note: str = ""
    excused: float = 0.0  # seconds that the target does not count

    def save(self, folder: Path) -> None:
        for name in ("intercepts", "coefs"):
            np.asarray(getattr(self, name), dtype=float).tofile(folder / name)

    @classmethod
    def load(cls, folder: Path, problem: Problem, **details: Any) -> "Solution":
        """Read intercepts as (points, K) and coefficients as (points, p, K)."""
        intercepts = np.fromfile(folder / "intercepts").reshape(-1, problem.n_outputs)
        coefs = np.fromfile(folder / "coefs").reshape(len(intercepts), -1, problem.n_outputs)
        return cls(intercepts, coefs, **details)
