"""The coefficients' errors, tests and limits, laid out by term."""

from __future__ import annotations

from contextlib import suppress
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from logitkit.fitting.family import require
from logitkit.fitting.record import STORED_LEVEL, FitRecord
from logitkit.inference import rubin
from logitkit.inference.estimates import Estimates, check_level
from logitkit.results.degrees import (
    aliased,
    divergence,
    has_likelihood,
    is_firth,
    parameter_degrees,
    refuse_posterior,
    require_covariance,
)
from logitkit.runtime.errors import ConvergenceWarning, InputError, listed, warn

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.fitting.problem import Training

MOST_PROFILED = 20  # Separated coefficients whose limits are found unasked. Each takes several refits.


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
    """Values shaped as the coefficients: a Series or, with a logit for each class, terms by classes."""
    import pandas as pd

    if record.coef_by_class:
        return pd.DataFrame(values.T, list(record.terms), list(record.response.logits), copy=True)
    places, names = listing(record)
    return pd.Series(values.ravel()[places], names)


def listing(record: FitRecord) -> tuple[np.ndarray, list[str]]:
    """Each distinct coefficient's position in `coef.ravel()`, and a name that no other has."""
    terms, labels, distinct = record.terms, record.response.logits, record.distinct
    if not record.by_class:
        return np.arange(len(terms)), list(terms)
    shared = ~distinct[-1]
    own = [(at, j) for at in range(len(labels)) for j in np.flatnonzero(~shared).tolist()]
    places = np.append(np.flatnonzero(shared), [at * len(terms) + j for at, j in own]).astype(np.intp)
    return places, [*compress(terms, shared), *(f"{labels[at]}:{terms[j]}" for at, j in own)]


def coefficient_index(record: FitRecord) -> tuple[np.ndarray, pd.Index]:
    """As `listing`, but with a logit for each class the terms stand under each one's class."""
    import pandas as pd

    places, names = listing(record)
    if record.coef_by_class:
        return places, pd.MultiIndex.from_product([record.response.logits, record.terms], names=["class", "term"])
    return places, pd.Index(names)


def ancillary(record: FitRecord) -> pd.Series:
    import pandas as pd

    return pd.Series(record.estimate.ancillary, list(record.response.ancillary))


def covariance_frame(record: FitRecord) -> pd.DataFrame:
    """Of the coefficients alone."""
    import pandas as pd

    places, index = coefficient_index(record)
    return pd.DataFrame(require_covariance(record)[np.ix_(places, places)], index, index)


def confidence_intervals(
    record: FitRecord, training: Training | None, level: float, method: str | None
) -> pd.DataFrame:
    """By term or, with several logits, by class and term."""
    import pandas as pd

    limits = coefficient_limits(record, training, level, method)
    places, index = coefficient_index(record)
    return pd.DataFrame(limits.reshape(2, -1).T[places], index, ["lower", "upper"])


def choose_method(record: FitRecord, method: str | None) -> str:
    if method not in (None, "wald", "profile"):
        raise InputError(f'method must be "wald" or "profile", not {method!r}.')
    if method == "profile":
        require(record.family, "profile")
        refuse_posterior(record, "A profile interval", "Leave out method, for posterior intervals.")
    if method == "profile" and record.estimate.diagnosis.at_bound:
        raise InputError('Profile intervals need every coefficient inside its bounds. Use method="wald".')
    if not has_likelihood(record) and method == "profile":
        raise InputError(
            "Profile intervals rest on the likelihood, which robust errors, clusters, sampling weights and pooling "
            'do not trust. Use method="wald".'
        )
    return method or ("profile" if is_firth(record) and has_likelihood(record) else "wald")


def coefficient_limits(record: FitRecord, training: Training | None, level: float, method: str | None) -> np.ndarray:
    """Lower and upper, each shaped as the coefficients."""
    check_level(level)
    estimate = record.estimate
    if choose_method(record, method) == "wald":
        return coefficient_estimates(record).limits(level)
    if estimate.firth_limits is not None and level == STORED_LEVEL:
        limits = estimate.firth_limits
    else:
        limits = _profile_limits(record, training, level, ~aliased(record))
    if (missing := (np.isnan(limits) & ~aliased(record)).any(axis=(0, 1))).any():
        warn(
            f"A profile limit is NaN for {listed([record.terms[j] for j in np.flatnonzero(missing)])}, because the "
            'refits for it did not converge. Look for extreme values, or use method="wald".',
            ConvergenceWarning,
        )
    return limits


def table_limits(record: FitRecord, training: Training | None, level: float, method: str | None) -> np.ndarray:
    """The same, but by default a separated coefficient, which has no Wald limits, gets those of its profile."""
    limits, one_sided = coefficient_limits(record, training, level, method), np.isin(divergence(record), ("+", "-"))
    can_refit = training is not None and training.table is not None and "profile" in record.family.supports
    if method is None and can_refit and has_likelihood(record) and 0 < one_sided.sum() <= MOST_PROFILED:
        with suppress(InputError):  # The rows may have been changed, or be gone.
            limits[:, one_sided] = _profile_limits(record, training, level, one_sided)[:, one_sided]
    return limits


def _profile_limits(record: FitRecord, training: Training | None, level: float, chosen: np.ndarray) -> np.ndarray:
    from logitkit.inference.profiles import side_by_side
    from logitkit.results.training_rows import fitted
    from logitkit.runtime.threads import thread_pool

    signs, wanted = divergence(record).ravel(), np.flatnonzero(chosen)
    with thread_pool():
        fit = fitted(record, training, "A profile interval")
        profile, combinations = fit.problem.fitter.profile(fit.columns, record.estimate.parameters)

        def both(j: int) -> list[float]:
            if is_firth(record):
                return profile.test_and_limits(combinations[j], level)[1]
            return [
                side * np.inf
                if signs[j] in (sign, "±")
                else profile.limit(combinations[j], side, level, signs[j] != "")
                for side, sign in ((-1, "-"), (1, "+"))
            ]

        limits = np.full((len(signs), 2), np.nan)
        limits[wanted] = np.reshape(side_by_side(both, wanted, fit.columns.source), (-1, 2))
    return limits.T.reshape(2, *record.estimate.coef.shape)
