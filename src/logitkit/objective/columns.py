"""A fit's columns, whatever its likelihood: where their rows are, their penalty, and which of them are in use.

Arrays over columns begin with an entry for the intercept, which is for the source's centred columns.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from logitkit.sources.source import Source


class Penalty(NamedTuple):
    """Σ l1·|θ| + l2/2·θ², with one strength for each column of theta. The intercept's are 0."""

    l1: np.ndarray
    l2: np.ndarray

    @classmethod
    def none(cls, n_columns: int) -> Penalty:
        return cls(np.zeros(n_columns + 1), np.zeros(n_columns + 1))

    @property
    def is_active(self) -> bool:
        return bool(self.l1.any() or self.l2.any())

    def lasso(self, theta: np.ndarray) -> float:
        return float(np.abs(theta).sum(axis=0) @ self.l1)

    def steepest_slope(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The subgradient of least length, from the smooth part's gradient. It is zero at the optimum."""
        if not self.l1.any():
            return gradient
        return gradient + np.where(theta == 0, -np.clip(gradient, -self.l1, self.l1), self.l1 * np.sign(theta))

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
