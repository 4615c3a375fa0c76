"""What absorbed effects and conditioning share: they see only the variation within groups."""
