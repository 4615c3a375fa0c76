"""Rubin's (1987) rules for estimates from m imputed tables."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.inference.hypotheses import Test, f_test, wald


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
    """As `wald`: D₁ of Li, Raghunathan and Rubin (1991), with Barnard and Rubin's cut in the degrees of freedom."""
    lower, k = np.linalg.cholesky(total - (1 + 1 / m) * between), len(estimates) - given
    whiten = solve_triangular(lower, np.eye(len(lower)), lower=True)[given:]
    increase, t = (1 + 1 / m) * np.sum(whiten @ between * whiten) / k, k * (m - 1)
    share = increase / (1 + increase)
    with np.errstate(divide="ignore"):
        large = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2 if t > 4 and k > 1 else t * (1 + 1 / k) / share**2 / 2
        df = 1 / (1 / large + _over_observed(share, complete_df))
    return f_test(wald(estimates, lower, given).statistic / k / (1 + increase), k, float(df))


def _over_observed(share: np.ndarray, complete_df: np.ndarray | float) -> np.ndarray:
    """1 over the degrees of freedom that the observed data has."""
    return (1 + 2 / (complete_df + 1)) / (complete_df * (1 - share))
