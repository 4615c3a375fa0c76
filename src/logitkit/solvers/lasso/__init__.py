"""Minimisers for a loss with an L1 penalty or bounds."""
