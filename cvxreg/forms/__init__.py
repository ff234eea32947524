"""What a CVXPY expression is made of: sums of atoms of affine maps. Nothing here knows about data or solvers."""
