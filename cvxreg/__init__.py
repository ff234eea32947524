"""Regularized regression, declared in CVXPY from composable parts and solved by its structure."""

from importlib import import_module
from typing import Any

from cvxreg.errors import CvxregError, InfeasibleError, InputError, SolverError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts.constraints import Bounds, Constraint, CustomConstraint, LinearConstraint
from cvxreg.parts.losses import (
    CoxLoss,
    CustomLoss,
    ExpectileLoss,
    GammaLoss,
    HingeLoss,
    HuberLoss,
    LogisticLoss,
    Loss,
    MultinomialLoss,
    NegativeBinomialLoss,
    PoissonLoss,
    QuantileLoss,
    SqrtLoss,
    SquaredLoss,
    TweedieLoss,
)
from cvxreg.parts.penalties import (
    L1,
    L2,
    CustomPenalty,
    Fixed,
    GroupL2,
    L2Squared,
    LatentGroupL2,
    LInf,
    Nuclear,
    Penalty,
    Quadratic,
    RowL2,
    SortedL1,
    Split,
    TotalVariation,
)
from cvxreg.recipes import (
    denoise,
    denoise_path,
    elastic_net,
    fused_lasso,
    group_lasso,
    lasso,
    ols,
    overlapping_group_lasso,
    quantile,
    ridge,
    signal_model,
    sparse_group_lasso,
)
from cvxreg.results import Certificate, Fit, Path

__version__ = "0.1.0"

__all__ = [
    "Bounds",
    "Certificate",
    "Constraint",
    "CoxLoss",
    "CustomConstraint",
    "CustomLoss",
    "CustomPenalty",
    "CvxregError",
    "ExpectileLoss",
    "Fit",
    "Fixed",
    "GammaLoss",
    "GroupL2",
    "HingeLoss",
    "HuberLoss",
    "InfeasibleError",
    "InputError",
    "L1",
    "L2",
    "L2Squared",
    "LInf",
    "LatentGroupL2",
    "LinearConstraint",
    "LogisticLoss",
    "Loss",
    "Model",
    "MultinomialLoss",
    "NegativeBinomialLoss",
    "Nuclear",
    "Path",
    "Penalty",
    "PoissonLoss",
    "Quadratic",
    "QuantileLoss",
    "RowL2",
    "SolverError",
    "SortedL1",
    "Split",
    "SqrtLoss",
    "SquaredLoss",
    "TotalVariation",
    "TweedieLoss",
    "UnboundedError",
    "denoise",
    "denoise_path",
    "elastic_net",
    "fused_lasso",
    "group_lasso",
    "lasso",
    "ols",
    "overlapping_group_lasso",
    "quantile",
    "ridge",
    "signal_model",
    "sparse_group_lasso",
]

# These load on first use, because scikit-learn, pandas and matplotlib are slow to import.
_LAZY = {
    "equivalence": ["Equivalence", "EquivalencePath", "verify_equivalence"],
    "estimators": ["Classifier", "Regressor"],
    "lars": ["lars_path"],
    "parts.constraints.noncrossing": ["NonCrossing"],
    "inference.intervals": ["prediction_interval"],
    "inference.resampling": ["bootstrap"],
    "inference.sandwich": ["sandwich"],
    "inference.debiasing": ["debias"],
    "results.inference": ["Inference"],
    "results.side_by_side": ["coefficient_table"],
    "inference.baseline": ["BaselineHazard", "baseline_hazard"],
    "inference.ranking": ["concordance"],
    "smooth": ["Additive", "Kernel", "Spline", "fit_nonlinear"],
    "selection": [
        "CrossValidation",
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
    ],
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names}
_MODULES = ("conventions", "datasets", "plot")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"cvxreg.{name}")
    if name in _HOMES:
        return getattr(import_module(f"cvxreg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'cvxreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_HOMES, *_MODULES])
