"""Rows that are visited in blocks: memory maps and Dask."""
