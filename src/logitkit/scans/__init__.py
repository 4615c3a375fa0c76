"""Scans: each of many columns is added, alone, to one model."""
