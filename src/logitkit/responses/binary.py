"""Two classes: the loss of a row with logit z is log(1 + eᶻ) − y·z."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import formula, helper, kernel
from logitkit.runtime.elementary import exp_negative, log1p_unit


@dataclass(frozen=True)
class BinaryCurvature:
    variance: np.ndarray  # w·p·(1 − p)

    @property
    def diagonal(self) -> np.ndarray:
        return self.variance[None]

    def entry(self, a: int, b: int) -> np.ndarray:
        return self.variance

    def trace(self) -> np.ndarray:
        return self.variance

    def total(self) -> np.ndarray:
        return np.array([[self.variance.sum()]])

    def times(self, moves: np.ndarray) -> tuple[np.ndarray, float]:
        return self.variance * moves, float(np.abs(moves * (self.variance > 0)).max())


@dataclass(frozen=True)
class Binary:
    n_logits = 1
    symmetric = False

    def residuals(self, logits: np.ndarray, outcome: Outcome) -> tuple[float, np.ndarray]:
        residual = np.empty_like(logits)
        return _residuals(logits[0], outcome.y, outcome.weight, residual[0]), residual

    def curvature(self, logits: np.ndarray, outcome: Outcome) -> BinaryCurvature:
        variance = np.empty(logits.shape[1])
        _variances(logits[0], variance)
        if outcome.weight.size:
            variance *= outcome.weight
        return BinaryCurvature(variance)

    def masses(self, logits: np.ndarray, outcome: Outcome) -> np.ndarray:
        masses = np.empty((2, logits.shape[1]))
        _masses(logits[0], outcome.weight, masses[0], masses[1])
        return masses

    def class_totals(self, outcome: Outcome) -> np.ndarray:
        y, weight = outcome.y, outcome.weight
        return np.array([weight @ (1 - y), weight @ y] if weight.size else [len(y) - (events := y.sum()), events])

    def null_logits(self, class_totals: np.ndarray) -> np.ndarray:
        return np.log(class_totals[1:] / class_totals[0])


def variance_slopes(z: np.ndarray) -> np.ndarray:
    """p·(1 − p)·(1 − 2p): the third derivative of each row's loss, without its weight."""
    slopes = np.empty_like(z)
    _variance_slopes(z, slopes)
    return slopes


@formula
def loss_and_residual(z: float, y: float) -> tuple[float, float]:
    """One row's loss and p − y, both to full relative accuracy however well the row is fitted."""
    e = exp_negative(-abs(z))
    tail = e / (1 + e)
    surprise = 1 - y if z > 0 else y  # The observed share of the class that z makes less likely.
    return log1p_unit(e) + surprise * abs(z), (surprise - tail if z > 0 else tail - surprise)


@formula
def variance_at(z: float) -> float:
    """p·(1 − p)."""
    e = exp_negative(-abs(z))
    return e / ((1 + e) * (1 + e))


@helper
def binary_residuals(z: np.ndarray, y: np.ndarray, weight: np.ndarray, residual: np.ndarray) -> float:
    """residual (n,) = w·(p − y), and return the loss. z, y (n,); weight (n,) or empty."""
    total = 0.0
    if weight.size:
        for i in range(z.size):
            loss, difference = loss_and_residual(z[i], y[i])
            total += weight[i] * loss
            residual[i] = weight[i] * difference
    else:
        for i in range(z.size):
            loss, residual[i] = loss_and_residual(z[i], y[i])
            total += loss
    return total


@kernel
def _residuals(z: np.ndarray, y: np.ndarray, weight: np.ndarray, residual: np.ndarray) -> float:
    """`binary_residuals` for Python to call: z, y, residual (n,); weight (n,) or empty."""
    return binary_residuals(z, y, weight, residual)


@kernel
def _variances(z: np.ndarray, variance: np.ndarray) -> None:
    """variance (n,) = p·(1 − p) at the logits z (n,)."""
    for i in range(z.size):
        variance[i] = variance_at(z[i])


@kernel
def _masses(z: np.ndarray, weight: np.ndarray, others: np.ndarray, events: np.ndarray) -> None:
    """others (n,) = w·(1 − p) and events (n,) = w·p at the logits z (n,). weight (n,) or empty."""
    for i in range(z.size):
        e = exp_negative(-abs(z[i]))
        likelier = (weight[i] if weight.size else 1.0) / (1 + e)
        others[i], events[i] = (likelier * e, likelier) if z[i] > 0 else (likelier, likelier * e)


@kernel
def _variance_slopes(z: np.ndarray, slopes: np.ndarray) -> None:
    """slopes (n,) = p·(1 − p)·(1 − 2p) at the logits z (n,)."""
    for i in range(z.size):
        e = exp_negative(-abs(z[i]))
        slopes[i] = (e - 1 if z[i] > 0 else 1 - e) * e / (1 + e) ** 3
