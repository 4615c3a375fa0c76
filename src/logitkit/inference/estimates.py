"""Wald inference: estimates with their limits and p-values, joint tests, and the roots of their covariances."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.special import chdtrc, expit, fdtrc, logit, ndtr, ndtri, stdtr, stdtrit

from logitkit.runtime.errors import ConvergenceWarning, InputError, warn

WALD, WALD_F, RATIO, PENALISED_RATIO = "Wald", "Wald F", "likelihood ratio", "penalised likelihood ratio"
SINGULAR = 1e-12  # A smaller share of a variance is rounding, as when there are fewer clusters than coefficients.


class Scale(NamedTuple):
    """One on which estimates are nearly normal. Limits are formed on it, and then taken back."""

    back: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]  # Of `back`.


IDENTITY = Scale(np.positive, np.ones_like)
LOG = Scale(np.exp, np.exp)
LOGIT = Scale(expit, lambda log_odds: expit(log_odds) * expit(-log_odds))


class Estimates(NamedTuple):
    """Arrays of one shape. `value` and `error` are on the `scale`: for a ratio, they are of its logarithm."""

    value: np.ndarray
    error: np.ndarray
    df: np.ndarray  # The value over `widening` times its error follows t with these degrees of freedom.
    widening: np.ndarray
    scale: Scale = IDENTITY

    @property
    def estimate(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.scale.back(self.value)

    @property
    def std_err(self) -> np.ndarray:
        """Of the `estimate`."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.error * self.scale.slope(self.value)

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, for a `value` of 0."""
        tail = -np.abs(self.value / np.where(self.error > 0, self.widening * self.error, np.nan))
        return 2 * np.where(self.df == np.inf, ndtr(tail), stdtr(self.df, tail))

    def limits(self, level: float) -> np.ndarray:
        """Lower and upper for the `estimate`, along a first axis."""
        reach = np.where(self.error == 0, 0, half_width(level, self.df) * self.widening * self.error)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.scale.back(np.array([self.value - reach, self.value + reach]))

    def as_probabilities(self) -> Estimates:
        """The same estimates, with limits that are formed for their log odds and so lie between 0 and 1."""
        p = self.value.clip(0, 1)
        spread = p * (1 - p)
        return self._replace(value=logit(p), error=self.error / np.where(spread > 0, spread, np.nan), scale=LOGIT)


def check_level(level: float) -> None:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def half_width(level: float, df: np.ndarray | float = np.inf) -> np.ndarray:
    """Of a Wald interval, in standard errors."""
    check_level(level)
    tail = (1 - level) / 2
    distinct, places = np.unique(df, return_inverse=True)  # A quantile of t is slow, and a band asks for millions.
    quantiles = np.where(distinct == np.inf, ndtri(tail), stdtrit(distinct, tail))
    return -quantiles[places].reshape(np.shape(df))


# Chi-square and F tests of linear hypotheses.


class Test(NamedTuple):
    statistic: float
    df: float  # Whole, except for a smooth.
    p_value: float
    test: str

    @classmethod
    def of(cls, statistic: float, df: int, test: str) -> Test:
        """With no degrees of freedom there is nothing to test."""
        if df and test != WALD and np.isnan(statistic):
            warn(
                "A likelihood-ratio test is NaN, because a refit for it did not converge. "
                "Look for extreme values and for columns that nearly repeat others.",
                ConvergenceWarning,
            )
        statistic = float(np.maximum(statistic, 0)) if df else np.nan
        return cls(statistic, int(df), float(chdtrc(df, statistic)), test)


def wald(estimates: np.ndarray, lower: np.ndarray | None, given: int = 0, residual_df: float = np.inf) -> Test:
    """That the estimates are all 0, beyond what the first `given` of them would explain if they were not.

    `lower` is the Cholesky factor of their covariance, if it has one. With finite `residual_df` the statistic is F.
    """
    df = len(estimates) - given
    if not df or lower is None:
        return Test(np.nan, df, np.nan, WALD if residual_df == np.inf else WALD_F)
    independent = solve_triangular(lower, estimates, lower=True)[given:]
    if residual_df == np.inf:
        return Test.of(independent @ independent, df, WALD)
    return f_test(float(independent @ independent) / df, df, residual_df)


def f_test(statistic: float, df: int, residual_df: float) -> Test:
    p_value = chdtrc(df, df * statistic) if residual_df == np.inf else fdtrc(df, residual_df, statistic)
    return Test(float(statistic), df, float(p_value), WALD_F)


# Square roots of covariances. Rounding costs ‖xᵀL‖² half as many digits as it costs xᵀ·L·Lᵀ·x.


def square_root(covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """L with L·Lᵀ = covariance and as many columns as its rank. Rounding is judged beside these `variances`."""
    scale = np.sqrt(np.where(variances > 0, variances, 1))
    scaled = covariance / scale / scale[:, None]
    if scaled.diagonal().max(initial=0) <= SINGULAR:  # LAPACK accepts any positive first pivot.
        return np.empty((len(scale), 0))
    lower, order, rank, _ = dpstrf(scaled, SINGULAR, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(order)] * scale[:, None]


def leading_columns(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The first columns of another root of the same covariance, whose other columns are 0 in these rows."""
    return root @ np.linalg.qr(root[rows].T)[0]


def triangular(root: np.ndarray) -> np.ndarray:
    """The Cholesky factor of root·rootᵀ, up to signs, without forming that product."""
    lower = np.zeros((len(root), len(root)))
    rank = min(root.shape)
    lower[:, :rank] = np.linalg.qr(root.T, mode="r").T
    return lower
