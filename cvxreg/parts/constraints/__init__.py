"""Constraints other than budgets."""

from cvxreg.parts.constraints.base import Bounds, Constraint, CustomConstraint, LinearConstraint

__all__ = ["Bounds", "Constraint", "CustomConstraint", "LinearConstraint"]
