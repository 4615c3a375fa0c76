"""Generalised variance inflation (Fox and Monette 1992)."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitkit.analysis.rows import fitted
from logitkit.analysis.validity import has_likelihood, positions, usable_covariance
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.objective.cholesky import Cholesky
from logitkit.runtime.threads import team


def variance_inflation(record: FitRecord, training: Training | None) -> pd.Series:
    """NaN for a term that is aliased or has a separated coefficient. The others are measured without those."""
    covariance, spoiled = usable_covariance(record)
    if not has_likelihood(record):  # Collinearity is in the columns, and a sandwich would mix in the residuals.
        with team():
            covariance = fitted(record, training, "vif under robust errors").model_covariance()
    terms = record.design.terms
    kept = positions(record, *terms)
    kept = kept[~spoiled[kept]]
    inner = covariance[np.ix_(kept, kept)]
    precision = Cholesky(inner).solve(np.eye(len(kept))) if len(kept) else inner
    factors = np.full(len(terms), np.nan)
    for slot, term in enumerate(terms):
        own = positions(record, term)
        if len(own) and not spoiled[own].any():
            block = np.ix_(*2 * [np.searchsorted(kept, own)])
            # det(V₁₁)·det(V₂₂)/det(V), as det(V₂₂)/det(V) is the determinant of the inverse's block.
            factors[slot] = np.linalg.slogdet(inner[block])[1] + np.linalg.slogdet(precision[block])[1]
    with np.errstate(over="ignore"):
        return pd.Series(np.exp(factors), [term.name for term in terms], name="vif")
