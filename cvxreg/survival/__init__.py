"""Cox's proportional hazards: risk sets, the partial likelihood, concordance and survival curves."""
