"""Cone programs: compiled from CVXPY, rescaled, solved, polished and checked. Nothing here knows about regression."""
