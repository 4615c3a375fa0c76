"""A fit's columns, whatever its likelihood: where their rows are, their penalty, and which of them are in use.

Arrays over columns begin with an entry for the intercept, which is for the source's centred columns.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from logitkit.matrices.source import Source

SAME = 4 * np.finfo(float).eps  # A sum this near a bound, beside its terms, was meant to reach it.


class Bounds(NamedTuple):
    """Limits for each column of theta. The intercept's are infinite."""

    lower: np.ndarray
    upper: np.ndarray

    def reached(self, theta: np.ndarray) -> np.ndarray:
        return (theta <= self.lower) | (theta >= self.upper)

    def blocking(self, theta: np.ndarray | float, slope: np.ndarray) -> np.ndarray:
        """Where going down the slope would pass a bound at once."""
        return ((theta == self.lower) & (slope >= 0)) | ((theta == self.upper) & (slope <= 0))


@dataclass(frozen=True, eq=False)
class Penalty:
    """Σ l1·|θ| + l2/2·θ², with one strength for each column of theta, and infinite outside any bounds.

    The intercept's strengths are 0.
    """

    l1: np.ndarray
    l2: np.ndarray
    bounds: Bounds | None = None

    @classmethod
    def none(cls, n_columns: int) -> Penalty:
        return cls(np.zeros(n_columns + 1), np.zeros(n_columns + 1))

    @property
    def is_active(self) -> bool:
        """Whether it shrinks the coefficients, as bounds alone do not."""
        return bool(self.l1.any() or self.l2.any())

    @property
    def is_smooth(self) -> bool:
        return self.bounds is None and not self.l1.any()

    @property
    def strengths(self) -> tuple[np.ndarray, np.ndarray]:
        return self.l1, self.l2

    def restricted(self, kept: np.ndarray) -> Penalty:
        bounds = self.bounds and Bounds(self.bounds.lower[kept], self.bounds.upper[kept])
        return Penalty(self.l1[kept], self.l2[kept], bounds)

    def lasso(self, theta: np.ndarray) -> float:
        return float((np.abs(theta) @ self.l1).sum())

    def steepest_slope(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The subgradient of least length, from the smooth part's gradient. It is zero at the optimum."""
        slope = gradient
        if self.l1.any():
            slope = gradient + np.where(theta == 0, -np.clip(gradient, -self.l1, self.l1), self.l1 * np.sign(theta))
        return slope if self.bounds is None else np.where(self.bounds.blocking(theta, slope), 0.0, slope)

    def pinned(self, theta: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Where a bound holds theta still, given the steepest slope."""
        return np.zeros(theta.shape, bool) if self.bounds is None else self.bounds.reached(theta) & (slope == 0)

    def pull_from_zero(self, gradient: np.ndarray) -> np.ndarray:
        """On each column's coefficients, were they 0: the largest slope that no bound there blocks."""
        sizes = np.abs(gradient)
        return (sizes if self.bounds is None else sizes * ~self.bounds.blocking(0.0, gradient)).max(axis=0)

    def confined(self, theta: np.ndarray) -> np.ndarray:
        return theta if self.bounds is None else theta.clip(*self.bounds)

    def moved(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Their sum, which lies exactly on any bound that it reaches."""
        if self.bounds is None:
            return theta + step
        (lower, upper), total, near = self.bounds, theta + step, SAME * (np.abs(theta) + np.abs(step))
        return np.where(total <= lower + near, lower, np.where(total >= upper - near, upper, total))

    def best_shift(self, theta: np.ndarray) -> np.ndarray:
        """What to subtract from every logit's coefficient, column by column, for the least penalty.

        It is a median (Li and Osher 2009). Where several are as good, it is the one nearest the mean.
        """
        k, huge = len(theta), np.where(self.l1 > 0, 1e300, 0)
        ratio = np.divide(self.l1, self.l2, out=huge, where=self.l2 > 0)
        candidates = np.concatenate([theta, theta.mean(axis=0) + np.arange(-k, k + 1, 2)[:, None] / k * ratio])
        return np.partition(candidates, k, axis=0)[k]


@dataclass(frozen=True, eq=False)
class Columns:
    source: Source
    penalty: Penalty
    free: np.ndarray  # Those whose coefficients may move: not an absent intercept, nor an aliased column.
    # If the columns are nearly dependent: combinations of them that are not, in which a fitter should work.
    basis: np.ndarray | None = field(default=None, kw_only=True)

    def to_original(self, theta: np.ndarray) -> np.ndarray:
        """Theta for the columns as the user gave them."""
        return np.column_stack([theta[:, 0] - theta[:, 1:] @ self.source.centre, theta[:, 1:]])

    def from_original(self, theta: np.ndarray) -> np.ndarray:
        return np.column_stack([theta[:, 0] + theta[:, 1:] @ self.source.centre, theta[:, 1:]])


AnyColumns = TypeVar("AnyColumns", bound=Columns)


def widened(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Along the last axis: the values where the mask `kept` is true, and zeros elsewhere."""
    wide = np.zeros((*values.shape[:-1], len(kept)), values.dtype)
    wide[..., kept] = values
    return wide
