"""Minimisers for a loss with no penalty or a ridge."""
