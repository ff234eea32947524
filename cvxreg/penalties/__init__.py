"""Penalties: convex functions of the coefficients, and the algebra on them."""

from cvxreg.penalties.base import Budget, Fixed, Penalty
from cvxreg.penalties.custom import CustomPenalty
from cvxreg.penalties.differences import TotalVariation
from cvxreg.penalties.groups import GroupL2, LatentGroupL2, RowL2
from cvxreg.penalties.norms import L1, L2, LInf, Nuclear, SortedL1
from cvxreg.penalties.quadratic import L2Squared, Quadratic

__all__ = [
    "L1",
    "L2",
    "Budget",
    "CustomPenalty",
    "Fixed",
    "GroupL2",
    "L2Squared",
    "LInf",
    "LatentGroupL2",
    "Nuclear",
    "Penalty",
    "Quadratic",
    "RowL2",
    "SortedL1",
    "TotalVariation",
]
