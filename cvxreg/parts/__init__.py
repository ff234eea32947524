"""What a model is made of: a loss, penalties and constraints, each declared in CVXPY."""
