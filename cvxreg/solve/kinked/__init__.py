"""Piecewise-linear losses: row screening around a smoothed pilot, and a dense interior-point method."""

from cvxreg.solve.kinked.routes import kinked_routes

__all__ = ["kinked_routes"]
