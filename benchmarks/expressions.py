"""Penalties and losses as users write them in CVXPY, each in several spellings. The first is CVXPY's fastest."""

from collections.abc import Callable
from math import isqrt
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from benchmarks.problem import HUBER_DELTA, L1_RATIO, NODE_SIZE, Problem

BERHU_KNOT = 0.1  # about half the size of a true effect
DEAD_ZONE = 2.0  # over p: much wider, and wide data could be interpolated inside the zone at no cost
NETWORK_RIDGE = 0.01  # makes the solution unique, with one row for a node's four coefficients

Spelling = Callable[[cp.Expression, Problem], Any]


def differences(p: int, order: int = 1) -> sparse.csr_array:
    stencil = np.diff(np.eye(order + 1), order, axis=0)[0]
    return sparse.diags_array(list(stencil), offsets=range(order + 1), shape=(p - order, p), format="csr")


def incidence(edges: np.ndarray, p: int) -> sparse.csr_array:
    identity = sparse.eye_array(p, format="csr")
    return identity[edges[:, 0]] - identity[edges[:, 1]]


def custom(b: cp.Expression) -> cp.Expression:
    return cp.norm1(b) + 0.5 * cp.sum(cp.pos(-cp.diff(b))) + 0.5 * cp.norm(b, 2 if b.ndim == 1 else "fro")


def _entries(each: Callable[[cp.Expression, Problem], cp.Expression]) -> dict[str, Spelling]:
    return {
        "array": lambda b, s: cp.sum(each(b, s)),
        "loop": lambda b, s: sum(each(b[j], s) for j in range(b.size)),
    }


def _blocks(each: Callable[..., cp.Expression]) -> dict[str, Spelling]:
    """``each(v, axis=None)`` over groups of equal size."""
    return {
        "array": lambda b, s: cp.sum(each(cp.reshape(b, (len(s.groups), -1), order="C"), axis=1)),
        "loop": lambda b, s: sum(each(b[group[0] : group[-1] + 1]) for group in s.groups),
        "index": lambda b, s: cp.sum(cp.hstack([each(b[group]) for group in s.groups])),
    }


def _differences(order: int) -> dict[str, Spelling]:
    return {
        "array": lambda b, s: cp.norm1(cp.diff(b, order)),
        "matrix": lambda b, s: cp.sum(cp.abs(differences(b.size, order) @ b)),
    }


def _mix(weight: float, spellings: dict[str, Spelling], l1: float = 1.0) -> dict[str, Spelling]:
    """``l1`` times the L1 norm, plus ``weight`` times each spelling."""
    return {name: lambda b, s, term=term: l1 * cp.norm1(b) + weight * term(b, s) for name, term in spellings.items()}


def _latent(b: cp.Expression, s: Problem) -> Any:
    parts = [cp.Variable(len(group)) for group in s.groups]
    place = sparse.eye_array(b.size, format="csc")[:, np.concatenate(s.groups)]
    return sum(cp.norm(part) for part in parts), [b == place @ cp.hstack(parts)]


def _image(b: cp.Expression, _: Problem) -> cp.Expression:
    image = cp.reshape(b, (isqrt(b.size), -1), order="C")
    return cp.sum(cp.abs(cp.diff(image, axis=0))) + cp.sum(cp.abs(cp.diff(image, axis=1)))


def _network(b: cp.Expression, s: Problem, loop: bool) -> cp.Expression:
    nodes = cp.reshape(b, (-1, NODE_SIZE), order="C")
    if loop:
        ties = sum(cp.norm(nodes[i] - nodes[j]) for i, j in s.edges)
    else:
        ties = cp.sum(cp.norm(incidence(s.edges, nodes.shape[0]) @ nodes, 2, axis=1))
    return ties + NETWORK_RIDGE * cp.sum_squares(b)


def _low_rank_and_sparse(b: cp.Expression, _: Problem) -> Any:
    low_rank, scattered = cp.Variable(b.shape), cp.Variable(b.shape)
    return cp.normNuc(low_rank) + 0.3 * cp.sum(cp.abs(scattered)), [b == low_rank + scattered]


_GROUP = _blocks(lambda v, axis=None: cp.norm(v, 2, axis=axis))
_RIDGE: dict[str, Spelling] = {
    "array": lambda b, s: cp.sum_squares(b),
    "square": lambda b, s: cp.sum(b**2),
    "norm": lambda b, s: cp.norm(b) ** 2,
    "loop": lambda b, s: sum(b[j] ** 2 for j in range(b.size)),
}
_TV: dict[str, Spelling] = _differences(1) | {
    "tv": lambda b, s: cp.tv(b),
    "loop": lambda b, s: sum(cp.abs(b[j + 1] - b[j]) for j in range(b.size - 1)),
}
_EDGES: dict[str, Spelling] = {
    "matrix": lambda b, s: cp.norm1(incidence(s.edges, b.size) @ b),
    "index": lambda b, s: cp.sum(cp.abs(b[s.edges[:, 0]] - b[s.edges[:, 1]])),
    "loop": lambda b, s: sum(cp.abs(b[i] - b[j]) for i, j in s.edges),
}

PENALTIES: dict[str, dict[str, Spelling]] = {
    "l1": {
        "array": lambda b, s: cp.norm1(b),
        "abs": lambda b, s: cp.sum(cp.abs(b)),
        "parts": lambda b, s: cp.sum(cp.pos(b) + cp.neg(b)),
        "maximum": lambda b, s: np.ones(b.size) @ cp.maximum(b, -b),
        "loop": lambda b, s: sum(cp.abs(b[j]) for j in range(b.size)),
    },
    "ridge": _RIDGE,
    "elastic-net": _mix(0.5, _RIDGE),
    "norm": {
        "array": lambda b, s: cp.norm(b),
        "loop": lambda b, s: cp.norm(cp.hstack([b[j] for j in range(b.size)])),
    },
    "linf": {
        "array": lambda b, s: cp.norm_inf(b),
        "abs": lambda b, s: cp.max(cp.abs(b)),
        "loop": lambda b, s: cp.maximum(*(cp.abs(b[j]) for j in range(b.size))),
    },
    "quadratic": {
        "array": lambda b, s: cp.sum_squares(cp.diff(b)),
        "matrix": lambda b, s: cp.quad_form(b, differences(b.size).T @ differences(b.size), assume_PSD=True),
        "loop": lambda b, s: sum((b[j + 1] - b[j]) ** 2 for j in range(b.size - 1)),
    },
    "group": _GROUP,
    "sparse-group": _mix(1 - L1_RATIO, _GROUP, L1_RATIO),
    "latent": {"loop": _latent},
    "rows": {
        "array": lambda b, s: cp.sum(cp.norm(b, 2, axis=1)),
        "mixed": lambda b, s: cp.mixed_norm(b, 2, 1),
        "loop": lambda b, s: sum(cp.norm(b[j]) for j in range(b.shape[0])),
    },
    "nuclear": {"array": lambda b, s: cp.normNuc(b), "transposed": lambda b, s: cp.norm(b.T, "nuc")},
    "slope": {
        "array": lambda b, s: cp.dotsort(cp.abs(b), s.slope_weights),
        "loop": lambda b, s: sum(
            step * cp.sum_largest(cp.abs(b), k) for k, step in enumerate(-np.diff(s.slope_weights, append=0), 1)
        ),
    },
    "tv": _TV,
    "fused": _mix(0.5, _TV),
    "asymmetric": _entries(lambda v, s: cp.pos(v) + 2 * cp.neg(v))
    | {"maximum": lambda b, s: cp.sum(cp.maximum(b, -2 * b))},
    "berhu": _entries(lambda v, s: cp.abs(v) + cp.square(cp.pos(cp.abs(v) - BERHU_KNOT)) / (2 * BERHU_KNOT)),
    "dead-zone": _entries(lambda v, s: cp.pos(cp.abs(v) - DEAD_ZONE / s.X.shape[1])),
    "power": _entries(lambda v, s: cp.abs(v) + cp.abs(v) ** 1.5),
    "l1-linf": _blocks(lambda v, axis=None: cp.norm(v, "inf", axis=axis)),
    "exclusive": _blocks(lambda v, axis=None: cp.square(cp.norm1(v, axis=axis))),
    "cooperative": _blocks(lambda v, axis=None: cp.norm(cp.pos(v), 2, axis=axis) + cp.norm(cp.neg(v), 2, axis=axis)),
    "graph": _mix(0.2, _EDGES),
    "overlap": _mix(0.5, {name: _GROUP[name] for name in ("loop", "index")}),
    "custom": {
        "array": lambda b, s: custom(b),
        "loop": lambda b, s: (
            cp.norm1(b) + (sum(cp.sum(cp.pos(b[j - 1] - b[j])) for j in range(1, b.shape[0])) + cp.norm(b, "fro")) / 2
        ),
    },
    "trend2": _differences(2),
    "trend3": _differences(3),
    "image": {"array": _image} | _EDGES,
    "network": {"array": lambda b, s: _network(b, s, False), "loop": lambda b, s: _network(b, s, True)},
    "low-rank-sparse": {"array": _low_rank_and_sparse},
    "trace": {"array": lambda b, s: cp.normNuc(np.linalg.qr(s.X - s.X.mean(0), "r") / len(s.y) ** 0.5 @ cp.diag(b))},
}

# Each takes the prediction, y and the level, and gives the loss of each row.
LOSSES: dict[str, dict[str, Callable[[cp.Expression, np.ndarray, float], cp.Expression]]] = {
    "huber": {
        "array": lambda eta, y, _: cp.huber(y - eta, HUBER_DELTA) / 2,
        "scaled": lambda eta, y, _: 2 * cp.huber((eta - y) / 2, HUBER_DELTA / 2),
    },
    "quantile": {
        "maximum": lambda eta, y, tau: cp.maximum(tau * (y - eta), (tau - 1) * (y - eta)),
        "parts": lambda eta, y, tau: tau * cp.pos(y - eta) + (1 - tau) * cp.pos(eta - y),
        "abs": lambda eta, y, tau: cp.abs(y - eta) / 2 + (tau - 0.5) * (y - eta),
    },
    "logistic": {
        "array": lambda eta, y, _: cp.logistic(eta) - cp.multiply(y, eta),
        "margin": lambda eta, y, _: cp.logistic(cp.multiply(1 - 2 * y, eta)),
    },
}


def spelled(spellings: dict[str, Any], name: str = "") -> Any:
    """The spelling of that name, or else the first."""
    return spellings.get(name) or next(iter(spellings.values()))


def penalty(problem: Problem, b: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
    """The problem's penalty in its first spelling, and the constraints on its own variables."""
    declared = spelled(PENALTIES[problem.penalty])(b, problem)
    return declared if isinstance(declared, tuple) else (declared, [])
