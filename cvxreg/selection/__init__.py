"""Choosing and refitting models: cross-validation, information criteria, refits and stability selection."""

from cvxreg.selection.results import Comparison, CrossValidation
from cvxreg.selection.validation import compare_models, cross_validate

__all__ = ["Comparison", "CrossValidation", "compare_models", "cross_validate"]
