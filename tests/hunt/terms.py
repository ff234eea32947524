"""A convex problem as a plain list of terms, written down apart from cvxreg and from CVXPY."""

from dataclasses import dataclass, replace

import numpy as np

INF = np.inf


@dataclass(frozen=True)
class Term:
    """A function of r = A x - c, with one weight per row. x is the coefficients, and then any variables of its own.

    "piece" sums the largest u r - curvature u^2 / 2 over low <= u <= high, which gives every piecewise
    linear-quadratic function used here, and linear constraints (Aravkin, Burke and Pillonetto's form). "norm" is the
    root of the weighted sum of squares. "softplus" sums log(1 + e^r), and "exp" sums e^r; their
    slopes lie between low and high.
    """

    kind: str
    A: np.ndarray
    c: np.ndarray
    weight: np.ndarray
    low: float = 0.0
    high: float = 0.0
    curvature: float = 0.0
    is_data: bool = False
    """Whether A and c come from X and y, whose rounding limits what can be known."""

    def times(self, factor):
        """The term multiplied by a number, or row by row. A norm's rows are weighted inside its root."""
        return replace(self, weight=self.weight * (factor**2 if self.kind == "norm" else factor))


def term(kind, A, c=0.0, weight=1.0, **shape):
    A = np.atleast_2d(np.asarray(A, float))
    return Term(kind, A, np.zeros(len(A)) + c, np.zeros(len(A)) + weight, **shape)


def piece(low, high, curvature=0.0):
    """Makes terms whose slope in r is r / curvature, clipped to [low, high]."""
    return lambda A, c=0.0, weight=1.0: term("piece", A, c, weight, low=low, high=high, curvature=curvature)


absolute = piece(-1, 1)
positive = piece(0, 1)
linear = piece(1, 1)
half_square = piece(-INF, INF, 1)
half_square_of_positive = piece(0, INF, 1)
at_most = piece(0, INF)
equal = piece(-INF, INF)


def softplus(A, c, weight):
    return term("softplus", A, c, weight, high=1.0)


def exp(A, c, weight):
    return term("exp", A, c, weight, high=INF)


def norm(A, c=0.0, weight=1.0):
    return term("norm", A, c, weight)


def joined(parts, shared):
    """The terms of several parts over one x: the `shared` variables, and then each part's own in turn."""
    owned = [max(max(each.A.shape[1] for each in part) - shared, 0) for part in parts]
    terms, start = [], shared
    for part, own in zip(parts, owned, strict=True):
        for each in part:
            A, (common, rest) = np.zeros((len(each.A), shared + sum(owned))), np.hsplit(each.A, [shared])
            A[:, : common.shape[1]], A[:, start : start + rest.shape[1]] = common, rest
            terms.append(replace(each, A=A))
        start += own
    return terms
