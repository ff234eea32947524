"""The engine for any sum of atoms of linear maps."""
