"""Read a CVXPY expression by walking its tree, as Epsilon does (Wytock, Wang and Kolter, 2015)."""
