"""A dense interior-point method for piecewise-linear losses, which ends on an exact vertex."""
