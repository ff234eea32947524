"""The hat matrix of least squares under a quadratic penalty, for many strengths from one decomposition."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.forms.form import FIXED, MOVING
from cvxreg.parts.specification import GROUPS
from cvxreg.solve.problem import regularizer_of
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.memory import require_memory
from cvxreg.support.tolerances import EPS


def quadratic_forms(model: Any, data: Dataset) -> list[Matrix] | None:
    """The Q in b'Qb of the moving and the fixed penalty, for one output, if the fit is a linear function of y."""
    if not model.loss.is_squares or model.loss.outer is not None or model.constraints or model.standardize == GROUPS:
        return None
    form, width = regularizer_of(model, data, None, True).form, int(np.prod(data.outputs))
    if not form.is_quadratic or any(term.atom.slopes.any() or term.map.offset.any() for term in form.terms):
        return None
    whole = [form.quadratic(role) / 2 for role in (MOVING, FIXED)]
    first = [sp.csr_array(each[::width, ::width]) for each in whole]
    alike = (not (each != sp.kron(own, sp.eye_array(width))).nnz for each, own in zip(whole, first, strict=True))
    return first if all(alike) else None


@dataclass(frozen=True)
class Spectrum:
    """The hat matrix F F' + U diag(d^2 / (d^2 + mu)) U' of |z - Z b|^2 + mu b'Qb, on rows scaled by root weights."""

    free: Array
    """F: an orthonormal basis of the intercept and of the columns' combinations that Q leaves unpenalized."""
    U: Array
    squares: Array
    """The squared singular values d^2."""

    @classmethod
    def of(cls, block: Block, Q: Any, intercept: bool, standardize: bool) -> "Spectrum":
        """Decompose rows of positive weight."""
        n, p = block.X.n, block.X.p
        require_memory(8.0 * (3 * n * p + 6 * min(n, p) ** 2), "The singular value decomposition of X")
        moments = measure(block, gram=False)
        root = np.sqrt(block.weight_or_ones)
        deviation = moments.deviation[:p]
        Z = (block.X.dense() - moments.mean[:p]) * (deviation > 0) if intercept else block.X.dense()
        Z = Z * root[:, None] / (np.where(deviation > 0, deviation, 1.0) if standardize else 1.0)
        strengths = Q.diagonal() * (deviation > 0 if standardize else 1)
        if Q.count_nonzero() > np.count_nonzero(Q.diagonal()):
            require_memory(32.0 * p * p, "The eigenvectors of the quadratic penalty")
            strengths, vectors = np.linalg.eigh(Q.toarray())
            Z, strengths = Z @ vectors, strengths * (strengths > p * EPS * strengths[-1])
        free = np.column_stack([Z[:, strengths == 0], root[:, None][:, : int(intercept)]])
        norms = np.linalg.norm(free, axis=0)
        free = scipy.linalg.orth(free[:, norms > 0] / norms[norms > 0], rcond=1e-12)
        Z = Z[:, strengths > 0] / np.sqrt(strengths[strengths > 0])
        Z -= free @ (free.T @ Z)
        # With the largest columns first, small singular values keep their digits when units are mixed.
        U, d, _ = np.linalg.svd(Z[:, np.argsort(-np.linalg.norm(Z, axis=0))], full_matrices=False)
        rank = n - free.shape[1]
        return cls(free, U[:, :rank], d[:rank] ** 2)

    def kept(self, mu: Any) -> Array:
        """The share of each singular direction that the fit keeps, for one mu > 0 or a column of them."""
        return self.squares / (self.squares + mu)


def spectra(model: Any, block: Block, forms: list[Matrix], lams: Array) -> Any:
    """For each lambda in turn, a `Spectrum` and the mu at which it is the model's hat matrix."""
    moving, fixed = forms
    mu = 2 / (model.loss.factor * model.loss.row_weight(block.total_weight))
    shared = None
    for lam in lams:
        if lam > 0 and not fixed.count_nonzero():
            shared = shared or Spectrum.of(block, moving, model.intercept, model.standardize)
            yield shared, mu * lam
        else:
            yield Spectrum.of(block, lam * moving + fixed, model.intercept, model.standardize), mu
