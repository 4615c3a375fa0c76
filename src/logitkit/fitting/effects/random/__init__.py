"""Normal random effects."""
