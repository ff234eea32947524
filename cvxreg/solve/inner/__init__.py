"""Inner solvers: each minimises a quadratic model of the loss plus the penalties, under the constraints."""
