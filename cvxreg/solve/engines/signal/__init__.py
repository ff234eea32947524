"""Engines for a signal: a function of each point, plus a function of each difference between points."""
