"""Loss, residual and curvature from logits. A likelihood knows nothing of the design matrix."""
