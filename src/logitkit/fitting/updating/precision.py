"""A normal prior's precision: a whole matrix, or a diagonal and a few directions. Vectors are shaped as theta."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg.blas import daxpy

from logitkit.solvers.curvature.cholesky import Cholesky

Extension = Callable[[np.ndarray], np.ndarray]  # From a move of some columns to the likeliest move of all.


class Precision(Protocol):
    def times(self, vector: np.ndarray) -> np.ndarray: ...

    def solve(self, vector: np.ndarray) -> np.ndarray: ...

    def marginal(self, present: np.ndarray) -> tuple[Precision, Extension]:
        """Of the columns at these positions, with the others free to follow."""


@dataclass(frozen=True, eq=False)
class MatrixPrecision:
    matrix: np.ndarray  # Over `theta.ravel()`.

    def times(self, vector: np.ndarray) -> np.ndarray:
        return (self.matrix @ vector.ravel()).reshape(vector.shape)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self._factor.solve(vector.ravel()).reshape(vector.shape)

    def marginal(self, present: np.ndarray) -> tuple[Precision, Extension]:
        """A matrix is kept only where the columns are so few that a batch takes them all."""
        return self, np.positive

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky(self.matrix)


@dataclass(frozen=True, eq=False)
class LowRankPrecision:
    """diagonal + U·core·Uᵀ. U has a column for each logit, which is its row of `means`, and then `shared`."""

    diagonal: np.ndarray
    means: np.ndarray
    shared: np.ndarray
    core: np.ndarray

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self._plus_combined(self.diagonal * vector, self.core @ self._products(vector))

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """By Woodbury's identity."""
        compliance, core = self._inverse
        rest = self._plus_combined(vector.copy(), -core @ self._products(compliance * vector))
        return np.multiply(rest, compliance, out=rest)

    def marginal(self, present: np.ndarray) -> tuple[Precision, Extension]:
        compliance = 1 / self.diagonal
        compliance[:, present] = 0
        vectors = (each.take(present, axis=1) for each in (self.diagonal, self.means, self.shared))
        own = LowRankPrecision(*vectors, self._relaxed(compliance))  # type: ignore[call-arg]

        def extended(move: np.ndarray) -> np.ndarray:
            whole = compliance * self._plus_combined(np.zeros(compliance.shape), -own.core @ own._products(move))
            whole[:, present] = move
            return whole

        return own, extended

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray]:
        compliance = 1 / self.diagonal
        return compliance, self._relaxed(compliance)

    def _relaxed(self, compliance: np.ndarray) -> np.ndarray:
        """(core⁻¹ + Uᵀ·compliance·U)⁻¹, which exists even if the core is singular."""
        gram = np.diag(np.append(np.einsum("aj,aj,aj->a", self.means, compliance, self.means), 0))
        gram[-1] = gram[:, -1] = self._products(compliance * self.shared)
        return np.linalg.solve(np.eye(len(gram)) + self.core @ gram, self.core)

    def _products(self, vector: np.ndarray) -> np.ndarray:
        """Uᵀ·vector"""
        return np.array([*map(np.dot, self.means, vector), np.vdot(self.shared, vector)])

    def _plus_combined(self, vector: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """vector + U·shares. It may overwrite the vector."""
        vector = np.ascontiguousarray(vector, float)
        for row, mean, shared, share in zip(vector, self.means, self.shared, shares[:-1], strict=True):
            daxpy(shared, daxpy(mean, row, a=share), a=shares[-1])
        return vector
