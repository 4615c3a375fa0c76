"""Standard errors and Wald tests from the record of a fit, and results laid out by term."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from logitkit.errors import InputError
from logitkit.fitting.record import FitRecord
from logitkit.inference import rubin
from logitkit.inference.estimates import Estimates
from logitkit.results.degrees import parameter_degrees

if TYPE_CHECKING:
    import pandas as pd


def standard_errors(record: FitRecord) -> np.ndarray:
    """Shaped as the coefficients. NaN where there is no valid one."""
    coef = record.estimate.coef
    return _errors(record)[: coef.size].reshape(coef.shape)


def ancillary_errors(record: FitRecord) -> np.ndarray:
    return _errors(record)[record.estimate.coef.size :]


def _errors(record: FitRecord) -> np.ndarray:
    estimate = record.estimate
    errors = np.full(estimate.coef.size + len(estimate.ancillary), np.nan)
    if estimate.covariance is not None:
        errors[: len(estimate.covariance)] = np.sqrt(np.maximum(estimate.covariance.diagonal(), 0))
    return errors


def coefficient_estimates(record: FitRecord) -> Estimates:
    """Shaped as the coefficients. They are those of the model without its aliased columns, as in R."""
    coef = record.estimate.coef
    df, widening = (each[: coef.size].reshape(coef.shape) for each in parameter_degrees(record))
    return Estimates(coef, standard_errors(record), df, widening)


def p_values(record: FitRecord) -> np.ndarray:
    """Two-sided, and shaped as the coefficients. NaN where there is no valid one."""
    if record.estimate.firth_p_value is not None:
        return record.estimate.firth_p_value
    return coefficient_estimates(record).p_value


def coefficient_df(record: FitRecord) -> np.ndarray:
    """Of t, shaped as the coefficients."""
    return coefficient_estimates(record).df


def df_differs(record: FitRecord) -> bool:
    """Whether each coefficient has its own."""
    return record.estimate.pooling is not None or record.estimate.small_sample is not None


def missing_information(record: FitRecord) -> np.ndarray:
    return rubin.missing_fraction(_missing_share(record), coefficient_df(record))


def _missing_share(record: FitRecord) -> np.ndarray:
    coef, pooling = record.estimate.coef, record.estimate.pooling
    assert pooling is not None
    between = pooling.between.diagonal()[: coef.size].reshape(coef.shape)
    return rubin.missing_share(between, standard_errors(record) ** 2, pooling.count)


def by_term(record: FitRecord, values: np.ndarray) -> pd.Series | pd.DataFrame:
    """Values shaped as the coefficients: a Series or, with several logits, terms by classes."""
    import pandas as pd

    if record.by_class:
        return pd.DataFrame(values.T, list(record.terms), list(record.family.logits), copy=True)
    return pd.Series(values[0], list(record.terms), copy=True)


def term_index(record: FitRecord, terms: Sequence[str]) -> pd.Index:
    """With several logits, the terms stand under each one's class."""
    import pandas as pd

    if record.by_class:
        return pd.MultiIndex.from_product([record.family.logits, terms], names=["class", "term"])
    return pd.Index(terms)


def ancillary(record: FitRecord) -> pd.Series:
    import pandas as pd

    return pd.Series(record.estimate.ancillary, list(record.family.ancillary))


def require_covariance(record: FitRecord) -> np.ndarray:
    """`Estimate.covariance`, or the reason that there is none."""
    if record.estimate.covariance is None:
        raise InputError(record.estimate.why_no_inference)
    return record.estimate.covariance


def covariance_frame(record: FitRecord) -> pd.DataFrame:
    """Of the coefficients alone."""
    import pandas as pd

    index = term_index(record, record.terms)
    return pd.DataFrame(require_covariance(record)[: len(index), : len(index)], index, index, copy=True)
