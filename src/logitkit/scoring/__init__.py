"""From the record of a fit and new rows to logits, probabilities and labels, with NumPy alone."""

from logitkit.scoring.decisions import choices, predicted
from logitkit.scoring.tables import columns_needed, logits, probabilities

__all__ = ["choices", "columns_needed", "logits", "predicted", "probabilities"]
