"""Engines: each minimises a model of the loss plus the penalties, under the constraints."""
