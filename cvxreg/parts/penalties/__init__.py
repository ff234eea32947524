"""Penalties: convex functions of the coefficients, and the algebra on them."""

from cvxreg.parts.penalties.algebra import Fixed
from cvxreg.parts.penalties.base import Budget, Penalty
from cvxreg.parts.penalties.custom import CustomPenalty
from cvxreg.parts.penalties.differences import TotalVariation
from cvxreg.parts.penalties.groups import GroupL2, LatentGroupL2, RowL2
from cvxreg.parts.penalties.norms import L1, L2, LInf, Nuclear, SortedL1
from cvxreg.parts.penalties.quadratic import L2Squared, Quadratic
from cvxreg.parts.penalties.split import Split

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
    "Split",
    "TotalVariation",
]
