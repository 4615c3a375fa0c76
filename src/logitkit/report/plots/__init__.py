"""Pictures of fits and of their probabilities. `logitkit.plot` gives them their public names."""
