"""Time cvxreg beside other packages at equal accuracy. Run ``python -m benchmarks --help``."""
