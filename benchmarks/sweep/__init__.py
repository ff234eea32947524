"""A sampled sweep over losses, penalties, forms, interfaces and shapes, to find the slowest corners."""
