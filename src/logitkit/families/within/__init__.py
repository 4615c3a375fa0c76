"""What absorbed and conditional models share: they see only the variation within groups."""
