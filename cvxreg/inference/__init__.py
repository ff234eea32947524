"""Standard errors, the bootstrap, intervals after selection, and prediction intervals."""
