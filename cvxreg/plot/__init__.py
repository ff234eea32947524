"""Pictures of fits, paths and problems. Each function draws on `ax=`, or on a new figure, and returns the axes."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError('cvxreg.plot needs matplotlib. Install it, or cvxreg with its "plot" extra.')

from cvxreg.plot.comparisons import comparison
from cvxreg.plot.curves import cross_validation, equivalence, path
from cvxreg.plot.estimates import coefficients, signal
from cvxreg.plot.landscape import geometry, loss_surface
from cvxreg.plot.levels import quantile_coefficients
from cvxreg.plot.quantiles import interval_band, quantile_lines

__all__ = [
    "coefficients",
    "comparison",
    "cross_validation",
    "equivalence",
    "geometry",
    "interval_band",
    "loss_surface",
    "path",
    "quantile_coefficients",
    "quantile_lines",
    "signal",
]
