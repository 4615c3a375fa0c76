"""Generalised estimating equations: population-averaged coefficients, with a working correlation within clusters."""
