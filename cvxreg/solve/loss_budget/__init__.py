"""Minimise the penalty subject to `loss <= eps`."""
