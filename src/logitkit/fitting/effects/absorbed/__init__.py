"""An effect for every level of some factors."""
