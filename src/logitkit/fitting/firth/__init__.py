"""Firth's penalised likelihood, for two classes."""
