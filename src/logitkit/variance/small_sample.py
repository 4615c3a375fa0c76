"""Degrees of freedom that differ from one combination of the parameters to another.

Gradients are rows over the flat parameters, laid out as the covariance.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

TOUCHES = 1e-16  # A parameter with less than this share of a combination's variance is in it only by rounding.


class Degrees(NamedTuple):
    """An estimate divided by `widening` times its standard error follows t with `df`."""

    df: np.ndarray
    widening: np.ndarray


class JointDegrees(NamedTuple):
    """Wald's statistic for q restrictions, times `scale` over q, follows F with q and `df`."""

    df: float
    scale: float


class SmallSample(Protocol):
    """`variances` has one for each parameter, and 0 where there is none."""

    def by_parameter(self) -> Degrees: ...

    def by_row(self, gradients: np.ndarray, variances: np.ndarray) -> Degrees: ...

    def jointly(self, gradients: np.ndarray, variances: np.ndarray) -> JointDegrees: ...


@dataclass(frozen=True, eq=False)
class Containment:
    """Each parameter has its own degrees of freedom, and a combination has the least of those that it involves."""

    df: np.ndarray
    widening: np.ndarray

    def by_parameter(self) -> Degrees:
        return Degrees(self.df, self.widening)

    def by_row(self, gradients: np.ndarray, variances: np.ndarray) -> Degrees:
        parts = gradients**2 * variances
        involved = parts > TOUCHES * parts.sum(axis=1, keepdims=True)
        df = np.where(involved, self.df, np.inf).min(axis=1, initial=np.inf)
        return Degrees(df, np.where(involved, self.widening, 1.0).max(axis=1, initial=1.0))

    def jointly(self, gradients: np.ndarray, variances: np.ndarray) -> JointDegrees:
        df, widening = self.by_row(gradients, variances)
        return JointDegrees(float(df.min()), float(widening.max() ** -2))
