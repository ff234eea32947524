"""Choosing and refitting models: cross-validation, information criteria, refits and stability selection."""

from cvxreg.selection.criteria import Criteria, information_criteria
from cvxreg.selection.freedom import degrees_of_freedom
from cvxreg.selection.loo import leave_one_out
from cvxreg.selection.relaxed import relax
from cvxreg.selection.results import Comparison, CrossValidation
from cvxreg.selection.reweighting import adaptive, mcp, scad
from cvxreg.selection.stability import Stability, stability_selection
from cvxreg.selection.validation import compare_models, cross_validate

__all__ = [
    "Comparison",
    "Criteria",
    "CrossValidation",
    "Stability",
    "adaptive",
    "compare_models",
    "cross_validate",
    "degrees_of_freedom",
    "information_criteria",
    "leave_one_out",
    "mcp",
    "relax",
    "scad",
    "stability_selection",
]
