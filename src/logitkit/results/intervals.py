"""Confidence intervals for the coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logitkit.errors import ConvergenceWarning, InputError, warn
from logitkit.families.registry import require
from logitkit.fitting.record import FitRecord
from logitkit.inference.estimates import check_level
from logitkit.results.coefficients import coefficient_estimates, term_index
from logitkit.results.validity import aliased, divergence, has_likelihood, is_firth
from logitkit.wording import listed

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.fitting.problem import Training

STORED_LEVEL = 0.95  # Of `Estimate.firth_limits`.


def confidence_intervals(
    record: FitRecord, training: Training | None, level: float, method: str | None
) -> pd.DataFrame:
    """By term or, with several logits, by class and term."""
    import pandas as pd

    limits = coefficient_limits(record, training, level, method)
    return pd.DataFrame(limits.reshape(2, -1).T, term_index(record, record.terms), ["lower", "upper"], copy=True)


def choose_method(record: FitRecord, method: str | None) -> str:
    if method not in (None, "wald", "profile"):
        raise InputError(f'method must be "wald" or "profile", not {method!r}.')
    if method == "profile":
        require(record.family, "profile")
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
        limits = _profile_limits(record, training, level)
    if (missing := (np.isnan(limits) & ~aliased(record)).any(axis=(0, 1))).any():
        warn(
            f"A profile limit is NaN for {listed([record.terms[j] for j in np.flatnonzero(missing)])}, because the "
            'refits for it did not converge. Look for extreme values, or use method="wald".',
            ConvergenceWarning,
        )
    return limits


def _profile_limits(record: FitRecord, training: Training | None, level: float) -> np.ndarray:
    from logitkit.inference.profiles import side_by_side
    from logitkit.results.rows import fitted
    from logitkit.runtime.threads import thread_pool

    signs, wanted = divergence(record).ravel(), np.flatnonzero(~aliased(record))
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
