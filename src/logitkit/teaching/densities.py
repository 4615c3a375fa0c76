"""The covariance of a Gaussian, estimated from residuals and shrunk towards the identity.

With fewer rows than columns the covariance is never written out, so memory stays in proportion to the data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from logitkit.runtime.pickling import stored_as

SINGULAR = 1e-11  # A variance this far below the largest has lost nearly all its digits to rounding.


@stored_as("spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """A covariance, as variances along some orthonormal axes and one variance for all other directions."""

    axes: np.ndarray | None  # One in each row. None stands for the columns themselves.
    variances: np.ndarray
    rest: float = 0.0

    @classmethod
    def of(cls, residuals: np.ndarray, weight: np.ndarray, diagonal: bool) -> Spread:
        """The maximum likelihood estimate, which divides by the total weight."""
        scaled = residuals * np.sqrt(weight / weight.sum())[:, None]
        if diagonal:
            return cls(None, np.einsum("ij,ij->j", scaled, scaled))
        if len(scaled) < scaled.shape[1]:
            _, singular_values, axes = np.linalg.svd(scaled, full_matrices=False)
            return cls(axes, singular_values**2)
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        return cls(axes.T, np.maximum(variances, 0))

    @property
    def n_rest(self) -> int:
        return 0 if self.axes is None else self.axes.shape[1] - len(self.axes)

    @property
    def is_singular(self) -> bool:
        least = self.rest if self.n_rest else self.variances.min(initial=1.0)
        return bool(least <= SINGULAR * self.variances.max(initial=1.0))

    def shrunk(self, shrinkage: float) -> Spread:
        return replace(self, variances=(1 - shrinkage) * self.variances + shrinkage, rest=shrinkage)

    def best_shrinkage(self, residuals: np.ndarray, weight: np.ndarray) -> float:
        """The estimate's own variance over its distance from the identity (Ledoit and Wolf 2004)."""
        total, squares = weight.sum(), residuals**2
        fourth = (squares**2).sum(axis=1) if self.axes is None else squares.sum(axis=1) ** 2
        noise = (weight @ fourth / total - self.variances @ self.variances) / total
        distance = ((self.variances - 1) ** 2).sum() + self.n_rest
        # One or two rows show no noise at all, so the identity always counts for at least one row.
        return float(np.clip(noise / distance if distance else 0.0, 1 / (1 + total), 1))

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """Σ⁻¹·x for each row x."""
        if self.axes is None:
            return rows / self.variances
        along = rows @ self.axes.T
        solved = along / self.variances @ self.axes
        return solved + (rows - along @ self.axes) / self.rest if self.n_rest else solved

    def log_determinant(self) -> float:
        return float(np.log(self.variances).sum() + (self.n_rest and self.n_rest * np.log(self.rest)))

    def to_matrix(self) -> np.ndarray:
        if self.axes is None:
            return np.diag(self.variances)
        return self.axes.T * (self.variances - self.rest) @ self.axes + self.rest * np.eye(self.axes.shape[1])
