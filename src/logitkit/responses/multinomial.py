"""Three or more classes: the loss of a row with logits z is log Σₖ exp(zₖ) − z_y.

With soft labels Σₖ sₖ·zₖ takes the place of z_y. That is the loss of the label y, with the other shares moved off it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.elementary import exp_negative, log1p


@dataclass(frozen=True)
class SoftmaxCurvature:
    """w·(diag(p) − p·pᵀ)."""

    probability: np.ndarray
    weight: np.ndarray
    diagonal: np.ndarray  # w·p·(1 − p), with 1 − p found without cancellation.

    @cached_property
    def root(self) -> np.ndarray:
        return np.sqrt(self.weight) * self.probability

    def entry(self, a: int, b: int) -> np.ndarray:
        return self.diagonal[a] if a == b else -self.root[a] * self.root[b]

    def trace(self) -> np.ndarray:
        return self.diagonal.sum(axis=0)

    def total(self) -> np.ndarray:
        total = -(self.root @ self.root.T)
        np.fill_diagonal(total, self.diagonal.sum(axis=1))
        return total

    def times(self, moves: np.ndarray) -> tuple[np.ndarray, float]:
        relative, mass = moves - np.einsum("ki,ki->i", self.probability, moves), self.weight * self.probability
        return mass * relative, float(np.abs(relative * (mass > 0)).max())


@dataclass(frozen=True)
class Multinomial:
    n_logits: int
    symmetric = True

    def residuals(self, logits: np.ndarray, outcome: Outcome) -> tuple[float, np.ndarray]:
        residual, scratch = np.empty_like(logits), np.empty((2, logits.shape[1]))
        loss = _residuals(logits, outcome.y, outcome.weight, residual, *scratch)
        if outcome.shares.size:
            loss += _move_shares(logits, outcome.y, outcome.weight, outcome.shares, residual)
        return loss, residual

    def curvature(self, logits: np.ndarray, outcome: Outcome) -> SoftmaxCurvature:
        # With the likeliest class as y, its residual is an accurate p − 1, and every other class's is p.
        likeliest = logits.argmax(axis=0).astype(float)
        _, residual = self.residuals(logits, Outcome(likeliest, ABSENT))
        diagonal = np.empty_like(residual)
        _from_residuals(residual, likeliest, outcome.weights(), diagonal)
        return SoftmaxCurvature(residual, outcome.weights(), diagonal)

    def masses(self, logits: np.ndarray, outcome: Outcome) -> np.ndarray:
        masses, scratch = np.empty_like(logits), np.empty((2, logits.shape[1]))
        _masses(logits, outcome.weight, masses, *scratch)
        return masses

    def class_totals(self, outcome: Outcome) -> np.ndarray:
        if outcome.shares.size:
            return outcome.weights() @ outcome.shares
        return np.bincount(outcome.y.astype(np.intp), outcome.weights(), self.n_logits)

    def null_logits(self, class_totals: np.ndarray) -> np.ndarray:
        logits = np.log(class_totals)
        return logits - logits.mean()


@helper
def _find_top(z: np.ndarray, top: np.ndarray, sums: np.ndarray) -> None:
    """top (n,) = each row's largest logit in z (k, n). It also clears sums (n,)."""
    for i in range(top.size):
        top[i], sums[i] = z[0, i], 0.0
    for k in range(1, len(z)):
        for i in range(top.size):
            top[i] = z[k, i] if z[k, i] > top[i] else top[i]


@kernel
def _residuals(
    z: np.ndarray, y: np.ndarray, weight: np.ndarray, residual: np.ndarray, top: np.ndarray, others: np.ndarray
) -> float:
    """residual (k, n) = w·(p − [class = y]), and return the loss. Inner loops run over rows, so they vectorise.

    z (k, n); y (n,); weight (n,) or empty; scratch top, others (n,).
    """
    n_classes, n = z.shape
    _find_top(z, top, others)
    for k in range(n_classes):
        for i in range(n):
            e = exp_negative(z[k, i] - top[i])
            residual[k, i] = e
            others[i] += e if y[i] != k else 0.0
    total = 0.0
    for i in range(n):
        label, w = int(y[i]), weight[i] if weight.size else 1.0
        own, shortfall, rivals = residual[label, i], top[i] - z[label, i], others[i]
        total += w * shortfall
        residual[label, i], top[i] = -rivals, w / (own + rivals)
        others[i] = rivals if shortfall == 0 else own + rivals - 1
    for i in range(n):
        total += (weight[i] if weight.size else 1.0) * log1p(others[i])
    for k in range(n_classes):
        for i in range(n):
            residual[k, i] *= top[i]
    return total


@kernel
def _move_shares(z: np.ndarray, y: np.ndarray, weight: np.ndarray, shares: np.ndarray, residual: np.ndarray) -> float:
    """residual (k, n) becomes w·(p − shares), and return what the loss gains. shares (n, k); the rest as above.

    y has the largest share, so at least 1/k of its loss remains, and little cancels.
    """
    total = 0.0
    for i in range(y.size):
        label, w, moved = int(y[i]), weight[i] if weight.size else 1.0, 0.0
        for k in range(len(z)):
            mass = w * shares[i, k] if k != label else 0.0
            total += mass * (z[label, i] - z[k, i])
            residual[k, i] -= mass
            moved += mass
        residual[label, i] += moved
    return total


@kernel
def _masses(z: np.ndarray, weight: np.ndarray, out: np.ndarray, top: np.ndarray, norm: np.ndarray) -> None:
    """out (k, n) = w·p at the logits z (k, n). weight (n,) or empty; scratch top, norm (n,)."""
    _find_top(z, top, norm)
    for k in range(len(z)):
        for i in range(top.size):
            out[k, i] = exp_negative(z[k, i] - top[i])
            norm[i] += out[k, i]
    for i in range(top.size):
        norm[i] = (weight[i] if weight.size else 1.0) / norm[i]
    for k in range(len(z)):
        for i in range(top.size):
            out[k, i] *= norm[i]


@kernel
def _from_residuals(residual: np.ndarray, y: np.ndarray, weight: np.ndarray, diagonal: np.ndarray) -> None:
    """diagonal (k, n) = w·p·(1 − p), and the unweighted residual (k, n) becomes p. y, weight (n,)."""
    for k in range(len(residual)):
        for i in range(y.size):
            size = abs(residual[k, i])
            diagonal[k, i] = weight[i] * size * (1 - size)
            residual[k, i] = 1 - size if y[i] == k else size
