"""Cox's proportional hazards: the response, its risk sets and the partial likelihood."""
