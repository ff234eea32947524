"""Piecewise-linear losses: row screening around a smoothed pilot."""
