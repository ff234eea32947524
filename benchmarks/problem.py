"""What every solver is given and what it returns, and their form on disk (which R reads too)."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

GROUP_SIZE = 10
LATENT_STRIDE = 7  # neighbouring latent groups share three columns
L1_RATIO = 0.5  # of the sparse group lasso
HUBER_DELTA = 1.0


@dataclass(frozen=True)
class Problem:
    """Minimize ``loss(y, b0 + X b) + lam * penalty(b)`` at each of ``lams``; without X, denoise y."""

    X: Any  # a NumPy array, a SciPy sparse matrix or None
    y: np.ndarray
    loss: str
    penalty: str
    lams: np.ndarray
    tau: float = 0.5
    n_folds: int = 0

    @property
    def groups(self) -> list[np.ndarray]:
        """The columns of each group, for the group penalties."""
        p = self.X.shape[1]
        stride = LATENT_STRIDE if self.penalty == "latent" else GROUP_SIZE
        return [np.arange(start, min(start + GROUP_SIZE, p)) for start in range(0, p - GROUP_SIZE + stride, stride)]

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold, counted from 0."""
        return np.arange(len(self.y)) % self.n_folds

    @property
    def n_outputs(self) -> int:
        return int(self.y.max()) + 1 if self.loss == "multinomial" else 1

    def save(self, folder: Path) -> None:
        """Write ``problem.json`` and one file of column-major doubles per array."""
        meta = {field.name: getattr(self, field.name) for field in fields(self)}
        X = meta.pop("X")
        arrays = {"y": meta.pop("y"), "lams": meta.pop("lams")}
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
        return cls(X, np.fromfile(folder / "y"), lams=np.fromfile(folder / "lams"), **meta)


@dataclass(frozen=True)
class Solution:
    """Fits at consecutive values of a problem's ``lams``, one per row."""

    intercepts: Any
    coefs: Any
    first: int = 0  # the index in ``lams`` of the first fit
    scale: float = 1.0  # the estimated time of the whole job over the time of the part that ran
    note: str = ""

    def save(self, folder: Path) -> None:
        for name in ("intercepts", "coefs"):
            np.asarray(getattr(self, name), dtype=float).tofile(folder / name)

    @classmethod
    def load(cls, folder: Path, problem: Problem, **details: Any) -> "Solution":
        """Read intercepts as (points, K) and coefficients as (points, p, K)."""
        intercepts = np.fromfile(folder / "intercepts").reshape(-1, problem.n_outputs)
        coefs = np.fromfile(folder / "coefs").reshape(len(intercepts), -1, problem.n_outputs)
        return cls(intercepts, coefs, **details)
