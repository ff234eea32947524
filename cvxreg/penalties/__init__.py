"""Penalties: convex functions of the coefficients, and the algebra on them."""

from cvxreg.penalties.algebra import Fixed
from cvxreg.penalties.base import Budget, Penalty
from cvxreg.penalties.custom import CustomPenalty
from cvxreg.penalties.differences import TotalVariation
from cvxreg.penalties.groups import GroupL2, LatentGroupL2, RowL2
from cvxreg.penalties.norms import L1, L2, LInf, Nuclear, SortedL1
from cvxreg.penalties.quadratic import L2Squared, Quadratic
from cvxreg.penalties.structure import Groups, Structure

__all__ = [
    "L1",
    "L2",
    "Budget",
    "CustomPenalty",
    "Fixed",
    "GroupL2",
    "Groups",
    "L2Squared",
    "LInf",
    "LatentGroupL2",
    "Nuclear",
    "Penalty",
    "Quadratic",
    "RowL2",
    "SortedL1",
    "Structure",
    "TotalVariation",
]
