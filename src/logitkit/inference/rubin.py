"""Rubin's (1987) rules for estimates from m imputed tables."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.inference.estimates import Test, f_test, wald


def missing_share(between: np.ndarray, total: np.ndarray, m: int) -> np.ndarray:
    """λ: the part of each total variance that comes from the imputations."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return (1 + 1 / m) * between / total


def degrees(share: np.ndarray, m: int, complete_df: np.ndarray | float) -> np.ndarray:
    """Of t (Barnard and Rubin 1999)."""
    with np.errstate(divide="ignore"):
        return 1 / (share**2 / (m - 1) + _over_observed(share, complete_df))


def missing_fraction(share: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Of the information."""
    return share + (1 - share) * 2 / (df + 3)


def joint_test(
    estimates: np.ndarray, total: np.ndarray, between: np.ndarray, m: int, complete_df: float, given: int
) -> Test:
    """As `wald`: D₁ of Li, Raghunathan and Rubin (1991)."""
    lower, k = np.linalg.cholesky(total - (1 + 1 / m) * between), len(estimates) - given
    whiten = solve_triangular(lower, np.eye(len(lower)), lower=True)[given:]
    increase = (1 + 1 / m) * np.sum(whiten @ between * whiten) / k
    with np.errstate(divide="ignore"):
        df = _joint_degrees(increase, k, m, np.float64(complete_df))
    return f_test(wald(estimates, lower, given).statistic / k / (1 + increase), k, float(df))


def _joint_degrees(increase: np.ndarray, k: int, m: int, complete_df: np.floating) -> np.ndarray:
    """Reiter's (2007), as in R's mice. Where those do not exist, and for one coefficient, Barnard and Rubin's."""
    t, share = k * (m - 1), increase / (1 + increase)
    if k == 1 or t <= 4:
        return 1 / (2 * share**2 / (t * (1 + 1 / k)) + _over_observed(share, complete_df))
    a, observed = increase * t / (t - 2), complete_df / (1 + 2 / (complete_df + 1))
    c1, c2 = observed - 2 * (1 + a), observed - 4 * (1 + a)
    if not 0 < c2 < np.inf:
        return 1 / (1 / (4 + (t - 4) * (1 + 1 / a) ** 2) + _over_observed(share, complete_df))
    terms = c1 / ((1 + a) ** 2 * c2) + (8 * c1 / c2 + 4) / ((1 + a) * c2) + 4 / (c1 * c2) + (16 * c1 / c2 + 8) / c2**2
    return 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))


def _over_observed(share: np.ndarray, complete_df: np.ndarray | np.floating | float) -> np.ndarray:
    """1 over the degrees of freedom that the observed data has."""
    return (1 + 2 / (complete_df + 1)) / (complete_df * (1 - share))
