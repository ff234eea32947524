"""Standard errors, the bootstrap and prediction intervals."""
