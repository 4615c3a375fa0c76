"""Objectives, their minimisers, and the certificate that judges them."""
