"""The ways that groups enter a model."""
