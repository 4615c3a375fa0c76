"""Estimates with their errors, and the Wald limits and p-values that follow from those."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtr, stdtrit

from logitkit.errors import InputError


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
