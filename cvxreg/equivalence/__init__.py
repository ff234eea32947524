"""Check that the penalized, constrained and loss-constrained forms of a model have the same solutions."""

from cvxreg.equivalence.report import Equivalence, EquivalencePath
from cvxreg.equivalence.verify import verify_equivalence

__all__ = ["Equivalence", "EquivalencePath", "verify_equivalence"]
