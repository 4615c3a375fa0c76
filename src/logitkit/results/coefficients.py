"""Standard errors and Wald tests from the record of a fit, and results laid out by term."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logitkit.errors import InputError
from logitkit.fitting.record import FitRecord

if TYPE_CHECKING:
    import pandas as pd


def standard_errors(record: FitRecord) -> np.ndarray:
    """Shaped as the coefficients. NaN where there is no valid one."""
    coef, covariance = record.estimate.coef, record.estimate.covariance
    if covariance is None:
        return np.full(coef.shape, np.nan)
    return np.sqrt(np.maximum(covariance.diagonal(), 0)).reshape(coef.shape)


def p_values(record: FitRecord) -> np.ndarray:
    """Two-sided, and shaped as the coefficients. NaN where there is no valid one."""
    from scipy.special import ndtr

    if record.estimate.firth_p_value is not None:
        return record.estimate.firth_p_value
    errors = standard_errors(record)
    return 2 * ndtr(-np.abs(record.estimate.coef / np.where(errors > 0, errors, np.nan)))


def by_term(record: FitRecord, values: np.ndarray) -> pd.Series | pd.DataFrame:
    """Values shaped as the coefficients: a Series or, with three or more classes, terms by classes."""
    import pandas as pd

    if len(values) == 1:
        return pd.Series(values[0], list(record.terms), copy=True)
    return pd.DataFrame(values.T, list(record.terms), list(record.classes.compared), copy=True)


def require_covariance(record: FitRecord) -> np.ndarray:
    """The covariance over `coef.ravel()`, or the reason that there is none."""
    if record.estimate.covariance is None:
        raise InputError(record.estimate.why_no_inference)
    return record.estimate.covariance


def covariance_frame(record: FitRecord) -> pd.DataFrame:
    """By term or, with three or more classes, by class and term."""
    import pandas as pd

    covariance, index = require_covariance(record), pd.Index(record.terms)
    if record.classes.event is None:
        index = pd.MultiIndex.from_product([record.classes.compared, record.terms], names=["class", "term"])
    return pd.DataFrame(covariance, index, index, copy=True)
