"""Beyond the linear fit: additive and nonlinear models."""

from cvxreg.smooth.additive import Additive
from cvxreg.smooth.kernels import Kernel
from cvxreg.smooth.nonlinear import NonlinearFit, fit_nonlinear
from cvxreg.smooth.splines import Spline

__all__ = [
    "Additive",
    "Kernel",
    "NonlinearFit",
    "Spline",
    "fit_nonlinear",
]
