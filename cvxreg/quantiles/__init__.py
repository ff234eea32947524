"""Quantile regression beyond the linear fit: intervals, the bootstrap, smooth terms and nonlinear models."""

from cvxreg.quantiles.additive import Additive
from cvxreg.quantiles.intervals import PredictionInterval, prediction_interval
from cvxreg.quantiles.kernels import Kernel
from cvxreg.quantiles.nonlinear import NonlinearFit, fit_nonlinear
from cvxreg.quantiles.resampling import Bootstrap, bootstrap
from cvxreg.quantiles.splines import Spline

__all__ = [
    "Additive",
    "Bootstrap",
    "Kernel",
    "NonlinearFit",
    "PredictionInterval",
    "Spline",
    "bootstrap",
    "fit_nonlinear",
    "prediction_interval",
]
