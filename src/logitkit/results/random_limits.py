"""Profile limits for the standard deviations and correlations of random effects, and for their ICCs."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from logitkit.fitting.effects.random.fitter import MixedFitter
from logitkit.fitting.effects.random.profiles import OfCovariance, Profiles
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import INTERCEPT
from logitkit.inference.estimates import check_level
from logitkit.results.group_effects import LOGISTIC_VARIANCE, variance_components
from logitkit.results.training_rows import fitted
from logitkit.runtime.errors import ConvergenceWarning, warn
from logitkit.runtime.threads import thread_pool


def random_limits(record: FitRecord, training: Training | None, level: float, restricted: bool) -> pd.DataFrame:
    """The rows are named as in the summary."""
    check_level(level)
    with thread_pool():
        fit = fitted(record, training, "random_conf_int")
        fitter = fit.problem.fitter
        assert isinstance(fitter, MixedFitter)
        limits = np.array(_all_limits(record, fitter.variance_profiles(fit.columns, restricted), level))
    if np.isnan(limits).any():
        warn(
            "Some limits are NaN, because the search for them did not converge. The groups may put no bound on a "
            "variance at this level.",
            ConvergenceWarning,
        )
    names, estimates = zip(*variance_components(record), strict=True)
    # At a low level, the restricted likelihood's limits could both lie above the likelihood's own estimate.
    lower = np.where(estimates < limits[:, 0], estimates, limits[:, 0])
    upper = np.where(estimates > limits[:, 1], estimates, limits[:, 1])
    return pd.DataFrame({"lower": lower, "upper": upper}, pd.Index(names))


def _all_limits(record: FitRecord, profiles: Profiles, level: float) -> list[np.ndarray]:
    """In the order of `variance_components`."""

    def between(function: OfCovariance, least: float, most: float) -> np.ndarray:
        return np.array([profiles.limit(function, end, level) for end in (least, most)])

    found, intercepts, first = [], [], 0
    for group in record.groups:
        variances = [between(partial(_variance, first + t), 0, np.inf) for t in range(len(group.terms))]
        found += [np.sqrt(each) for each in variances]
        for a, b in (pair for block in group.blocks for pair in combinations(range(block.start, block.stop), 2)):
            if variances[a][0] == 0 or variances[b][0] == 0:  # Beside a variance of 0, any correlation fits as well.
                found.append(np.array([-1.0, 1.0]))
            else:
                found.append(between(partial(_correlation, first + a, first + b), -1, 1))
        if INTERCEPT in group.terms:
            intercepts.append(first + group.terms.index(INTERCEPT))
        first += len(group.terms)
    odds = (between(partial(_intraclass_odds, own, intercepts), 0, np.inf) for own in intercepts)
    return found + [each / (1 + each) for each in odds]


def _variance(a: int, covariance: np.ndarray) -> tuple[float, np.ndarray]:
    slope = np.zeros(covariance.shape)
    slope[a, a] = 1
    return covariance[a, a], slope


def _correlation(a: int, b: int, covariance: np.ndarray) -> tuple[float, np.ndarray]:
    slope, scale = np.zeros(covariance.shape), np.sqrt(covariance[a, a] * covariance[b, b])
    value = covariance[a, b] / scale
    slope[a, b], slope[a, a], slope[b, b] = 1 / scale, -value / (2 * covariance[a, a]), -value / (2 * covariance[b, b])
    return value, slope


def _intraclass_odds(own: int, intercepts: list[int], covariance: np.ndarray) -> tuple[float, np.ndarray]:
    """ICC / (1 − ICC), which is far nearer to linear."""
    others = [each for each in intercepts if each != own]
    slope, rest = np.zeros(covariance.shape), covariance[others, others].sum() + LOGISTIC_VARIANCE
    value = covariance[own, own] / rest
    slope[own, own], slope[others, others] = 1 / rest, -value / rest
    return value, slope
