"""Plumbing that knows nothing about regression."""
