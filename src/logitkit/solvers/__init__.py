"""Minimisers. They see an objective, never data."""
