"""Which inference a fit allows, and which of its coefficients can take part."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from logitkit.fitting.record import FitRecord
from logitkit.formula.terms import Term
from logitkit.results.coefficients import require_covariance


def has_likelihood(record: FitRecord) -> bool:
    """Whether likelihood ratios are valid: a sandwich says that the likelihood is not believed.

    At a bound they do not follow chi-squared.
    """
    require_covariance(record)
    return record.estimate.covariance_kind == "model" and not record.estimate.diagnosis.at_bound


def is_firth(record: FitRecord) -> bool:
    return record.options.method == "firth"


def is_separated(record: FitRecord) -> bool:
    return bool(record.estimate.diagnosis.separated) and not is_firth(record)


def aliased(record: FitRecord) -> np.ndarray:
    """A mask shaped as the coefficients."""
    return _named(record, set(record.estimate.diagnosis.aliased))


def at_bound(record: FitRecord) -> np.ndarray:
    return _named(record, set(record.estimate.diagnosis.at_bound))


def _named(record: FitRecord, names: set[str]) -> np.ndarray:
    return np.broadcast_to(np.array([term in names for term in record.terms], bool), record.estimate.coef.shape)


def divergence(record: FitRecord) -> np.ndarray:
    """Shaped as the coefficients: "+", "-" or "±" for one that is infinite, and "" for the rest."""
    signs = np.full(record.estimate.coef.shape, "")
    if is_firth(record):
        return signs
    for j, term in enumerate(record.terms):
        found = record.estimate.diagnosis.separated.get(term, "")
        signs[:, j] = [found.get(k, "") for k in record.family.logits] if isinstance(found, Mapping) else found
    return signs


def positions(record: FitRecord, *terms: Term, with_aliased: bool = False) -> np.ndarray:
    """Of these terms' coefficients in `coef.ravel()`, over all classes, unless aliased or at a bound."""
    chosen = np.zeros(record.estimate.coef.shape, bool)
    for term in terms:
        chosen[:, int(record.design.intercept) :][:, term.columns] = True
    return np.flatnonzero(chosen & (with_aliased | ~aliased(record)) & ~at_bound(record))
