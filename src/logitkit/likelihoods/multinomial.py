"""Three or more classes: the loss of a row with logits z is log Σₖ exp(zₖ) − z_y."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitkit.likelihoods.elementary import exp_negative
from logitkit.likelihoods.likelihood import ABSENT, Outcome
from logitkit.runtime.compiling import kernel


@dataclass(frozen=True)
class SoftmaxCurvature:
    """w·(diag(p) − p·pᵀ)."""

    root: np.ndarray  # √w·p
    diagonal: np.ndarray  # w·p·(1 − p), with 1 − p found without cancellation.

    def entry(self, a: int, b: int) -> np.ndarray:
        return self.diagonal[a] if a == b else -self.root[a] * self.root[b]

    def trace(self) -> np.ndarray:
        return self.diagonal.sum(axis=0)

    def total(self) -> np.ndarray:
        total = -(self.root @ self.root.T)
        np.fill_diagonal(total, self.diagonal.sum(axis=1))
        return total


@dataclass(frozen=True)
class Multinomial:
    n_logits: int
    symmetric = True

    def residuals(self, logits: np.ndarray, outcome: Outcome) -> tuple[float, np.ndarray]:
        residual, scratch = np.empty_like(logits), np.empty((2, logits.shape[1]))
        return _residuals(logits, outcome.y, outcome.weight, residual, *scratch), residual

    def curvature(self, logits: np.ndarray, outcome: Outcome) -> SoftmaxCurvature:
        # Against the likeliest class the residual is p, but for that class, where it is an accurate p − 1.
        _, residual = self.residuals(logits, Outcome(logits.argmax(axis=0).astype(float), ABSENT))
        size, weight = np.abs(residual), outcome.weights()
        return SoftmaxCurvature(np.sqrt(weight) * (residual + (residual < 0)), weight * size * (1 - size))

    def class_totals(self, outcome: Outcome) -> np.ndarray:
        return np.bincount(outcome.y.astype(np.intp), outcome.weights(), self.n_logits)

    def null_logits(self, class_totals: np.ndarray) -> np.ndarray:
        logits = np.log(class_totals)
        return logits - logits.mean()


@kernel
def _residuals(
    z: np.ndarray, y: np.ndarray, weight: np.ndarray, residual: np.ndarray, top: np.ndarray, others: np.ndarray
) -> float:
    """Fill `residual` with w·(p − [k = y]) and return the loss. Loops run along rows, so they vectorise."""
    n_classes, n = z.shape
    for i in range(n):
        top[i], others[i] = z[0, i], 0.0
    for k in range(1, n_classes):
        for i in range(n):
            top[i] = z[k, i] if z[k, i] > top[i] else top[i]
    for k in range(n_classes):
        for i in range(n):
            e = exp_negative(z[k, i] - top[i])
            residual[k, i] = e
            others[i] += e if y[i] != k else 0.0
    total = 0.0
    for i in range(n):
        label, w = int(y[i]), weight[i] if weight.size else 1.0
        own, shortfall = residual[label, i], top[i] - z[label, i]
        norm = own + others[i]
        total += w * (np.log1p(others[i]) if shortfall == 0 else np.log(norm) + shortfall)
        residual[label, i] = -others[i]
        top[i] = w / norm
    for k in range(n_classes):
        for i in range(n):
            residual[k, i] *= top[i]
    return total
