"""The two likelihoods in the array API, for rows that live on a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from logitkit.backends.device.arrays import Device, Resident, to_host
from logitkit.responses.likelihood import Curvature, Likelihood, Outcome


@dataclass(frozen=True)
class DeviceCurvature:
    """w·(diag(p) − p·pᵀ), over the classes that have a logit. Only three classes or more need the last two fields."""

    device: Device
    variance: Any  # w·p·(1 − p)
    probability: Any = None
    mass: Any = None  # w·p

    @property
    def diagonal(self) -> Any:
        return Resident(self.device, self.variance)

    def entry(self, a: int, b: int) -> Any:
        return Resident(self.device, self.variance[a, :] if a == b else -self.mass[a, :] * self.probability[b, :])

    def trace(self) -> Any:
        return Resident(self.device, self.device.xp.sum(self.variance, axis=0))

    def total(self) -> np.ndarray:
        variances = self.device.xp.sum(self.variance, axis=1)
        if self.mass is None:
            return to_host(variances)[:, None]
        total, own = self.device.fetch(-(self.mass @ self.probability.T), variances)
        np.fill_diagonal(total, own)
        return total

    def times(self, moves: Any) -> tuple[Any, float]:
        xp, relative, factor = self.device.xp, self.device.put(moves), self.variance
        if relative.shape[0] > 1:
            relative, factor = relative - xp.sum(self.probability * relative, axis=0), self.mass
        largest = xp.max(xp.abs(relative) * self.device.cast(factor > 0))
        return Resident(self.device, factor * relative), float(to_host(largest))


@dataclass(frozen=True)
class DeviceLikelihood:
    """Each row has one class: there are no trials."""

    device: Device
    on_host: Likelihood

    @property
    def n_logits(self) -> int:
        return self.on_host.n_logits

    @property
    def symmetric(self) -> bool:
        return self.on_host.symmetric

    def residuals(self, logits: Any, outcome: Outcome) -> tuple[float, Any]:
        loss, residual = self.loss_and_residuals(*map(self.device.put, (logits, outcome.y, outcome.weights())))
        return float(to_host(loss)), Resident(self.device, residual)

    def loss_and_residuals(self, logits: Any, y: Any, weight: Any) -> tuple[Any, Any]:
        """From the device's own arrays to the same, without a wait."""
        if self.symmetric and (fused := self.device.fused(logits, self.n_logits)):
            return fused.loss_and_residuals(logits, y, weight)
        xp, own, log_p = self.device.xp, self.own_class(y), log_probabilities(self.device, logits)
        log_own = xp.sum(xp.where(own, log_p, self.device.put(0.0)), axis=0)
        used = slice(-self.n_logits, None)
        return -xp.sum(weight * log_own), weight * xp.where(own[used, :], xp.expm1(log_own), xp.exp(log_p[used, :]))

    def curvature(self, logits: Any, outcome: Outcome) -> Curvature:
        if isinstance(logits, np.ndarray):  # They are of a block for the host, whose results must be NumPy too.
            return self.on_host.curvature(logits, outcome)
        xp, z, weight = self.device.xp, self.device.put(logits), self.device.put(outcome.weights())
        if self.n_logits == 1:
            tail = xp.exp(-xp.abs(z))
            return DeviceCurvature(self.device, weight * tail / (1 + tail) ** 2)
        log_p = log_probabilities(self.device, z)
        mass = weight * (p := xp.exp(log_p))
        return DeviceCurvature(self.device, -mass * xp.expm1(log_p), p, mass)

    def masses(self, logits: Any, outcome: Outcome) -> Any:
        p = self.device.xp.exp(log_probabilities(self.device, self.device.put(logits)))
        return Resident(self.device, self.device.put(outcome.weights()) * p)

    def class_totals(self, outcome: Outcome) -> np.ndarray:
        return to_host(
            self.device.cast(self.own_class(self.device.put(outcome.y))) @ self.device.put(outcome.weights())
        )

    def null_logits(self, class_totals: np.ndarray) -> np.ndarray:
        return self.on_host.null_logits(class_totals)

    def own_class(self, y: Any) -> Any:
        """Classes by rows: whether that is the row's class."""
        xp = self.device.xp
        return xp.arange(max(self.n_logits, 2), dtype=xp.float64, device=self.device.place)[:, None] == y


def log_probabilities(device: Device, logits: Any) -> Any:
    """Classes by rows. Each keeps its relative accuracy near 0, so `expm1` gives an accurate p − 1."""
    xp = device.xp
    if logits.shape[0] == 1:
        tail, zero = xp.log1p(xp.exp(-xp.abs(logits))), device.put(0.0)
        return xp.concat([xp.minimum(-logits, zero), xp.minimum(logits, zero)]) - tail
    if fused := device.fused(logits, logits.shape[0]):
        return fused.log_probabilities(logits)
    shifted = logits - xp.max(logits, axis=0)
    on_top = device.cast(shifted == 0, shifted.dtype)
    return shifted - xp.log1p(xp.sum(xp.exp(shifted) - on_top, axis=0) + (xp.sum(on_top, axis=0) - 1))
