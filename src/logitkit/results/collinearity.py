"""Generalised variance inflation (Fox and Monette 1992)."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtrtri

from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.inference.square_root import triangular
from logitkit.results.coefficients import require_covariance
from logitkit.results.rows import fitted
from logitkit.results.validity import has_likelihood, positions
from logitkit.results.variances import Variances
from logitkit.runtime.threads import thread_pool


def variance_inflation(record: FitRecord, training: Training | None) -> pd.Series:
    """NaN for a term that is aliased or has a separated coefficient. The others are measured without those."""
    with thread_pool():
        if not has_likelihood(record):  # Collinearity is in the columns, and a sandwich would mix in the residuals.
            record = fitted(record, training, "vif under robust errors").with_model_errors()
        logs = _log_inflation(record)
    with np.errstate(over="ignore"):
        return pd.Series(np.exp(logs), [term.name for term in record.design.terms], name="vif")


def _log_inflation(record: FitRecord) -> np.ndarray:
    variances, terms = Variances(record), record.design.terms
    kept = positions(record, *terms)
    spoiled = ~np.isfinite(require_covariance(record).diagonal())
    kept = kept[~spoiled[kept]]
    logs = np.full(len(terms), np.nan)
    chosen = variances.for_centred(1.0 * (kept[:, None] == np.arange(variances.size)))
    if len(kept) and (lower := variances.cholesky(chosen)) is not None:
        precision_root = dtrtri(lower, lower=True)[0].T
        for slot, term in enumerate(terms):
            own = positions(record, term)
            if len(own) and not spoiled[own].any():
                rows, dependent = np.searchsorted(kept, own), variances.in_root[own].any()
                # det(V₁₁)·det(V₂₂)/det(V), as det(V₂₂)/det(V) is the determinant of the inverse's block.
                logs[slot] = sum(_log_determinant(root[rows], dependent) for root in (lower, precision_root))
    variances.warn_of_lost_digits()
    return logs


def _log_determinant(root: np.ndarray, dependent: bool) -> float:
    """Of root·rootᵀ. Forming that product is quicker, but loses the digits of rows that are nearly dependent."""
    if dependent:
        return 2 * np.log(np.abs(triangular(root).diagonal())).sum()
    return np.linalg.slogdet(root @ root.T)[1]
