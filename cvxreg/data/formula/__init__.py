"""Formulas over data frames."""
