"""Solving with a positive semi-definite matrix, whatever its units and even when it is singular."""

from __future__ import annotations

import numpy as np

from logitkit.objective.objective import NotFiniteError
from logitkit.runtime.lapack import factor_in_place, solve_factored
from logitkit.runtime.threads import in_runs

SMALLEST_SHIFT = 1e-14  # Just above the rounding in a Gram matrix of unit diagonal.


class Cholesky:
    """The factor of D·A·D + shift·I, with D making the diagonal 1 and the least shift that works."""

    def __init__(self, matrix: np.ndarray, diagonal: np.ndarray | None = None) -> None:
        """`diagonal` stands for the matrix's own if that has been through a cancellation."""
        diagonal = matrix.diagonal() if diagonal is None else diagonal
        if not diagonal.max(initial=0) < np.inf:
            raise NotFiniteError
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        scaled = np.empty(matrix.shape)

        def scale(rows: slice) -> None:
            np.multiply(matrix[rows], self.scale, out=scaled[rows])
            scaled[rows] *= self.scale[rows, None]

        for shift in (SMALLEST_SHIFT * 100**attempt for attempt in range(9)):
            in_runs(scale, *matrix.shape)
            scaled.reshape(-1)[:: len(scaled) + 1] += shift
            self.lower = scaled.T
            if factor_in_place(self.lower):
                return
        raise NotFiniteError

    @property
    def pivots(self) -> np.ndarray:
        """For each column, the share of its squared length that earlier columns do not explain."""
        return self.lower.diagonal() ** 2

    def solve(self, right: np.ndarray) -> np.ndarray:
        """A⁻¹·right, for a vector or a matrix."""
        scale = self.scale if right.ndim == 1 else self.scale[:, None]
        return solve_factored(self.lower, right * scale) * scale if len(right) else right
