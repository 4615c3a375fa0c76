"""Updating a ridge fit with new rows, whose prior is the fit so far."""
