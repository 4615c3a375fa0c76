"""Logistic regression that is exact, fast, and says when a fit cannot be trusted."""
