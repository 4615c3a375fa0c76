"""Rows on a GPU, or behind any library of the array API standard."""
