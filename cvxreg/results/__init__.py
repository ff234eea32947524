"""What fitting returns."""

from cvxreg.results.fit import Certificate, Fit
from cvxreg.results.path import Path

__all__ = ["Certificate", "Fit", "Path"]
