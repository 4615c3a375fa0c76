"""The ordinal Hessian. Its block for the intercepts is tridiagonal, so eliminating them takes linear time."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded

from logitkit.inference.rank import is_ill_conditioned
from logitkit.runtime.compiling import kernel
from logitkit.solvers.curvature.cholesky import Cholesky

RIGID = 1e300  # The curvature that holds an intercept still.
SLACK = 1e-200  # A floor on an intercept's curvature, so that no pivot is 0.


class Curvatures(NamedTuple):
    """The rows' share of the Hessian. They add up over blocks."""

    columns: np.ndarray  # Columns by columns.
    across: np.ndarray  # Intercepts by columns.
    intercepts: np.ndarray  # A diagonal.

    def to_array(self) -> np.ndarray:
        return np.block([[self.columns, self.across.T], [self.across, np.diag(self.intercepts)]])


class OrdinalHessian:
    """Factored over the entries of theta that move. `@` multiplies by its inverse, which is never written out."""

    def __init__(self, rows: Curvatures, gap_curvatures: np.ndarray, ridge: np.ndarray, moving: np.ndarray) -> None:
        """`gap_curvatures` is the curvature of each gap between neighbouring intercepts."""
        self.rows, self.moving, width = rows, moving, len(ridge)
        self._free, self._band = np.flatnonzero(moving[:width]), np.zeros((2, len(rows.intercepts)))
        _factor_chain(np.where(moving[width:], np.maximum(rows.intercepts, SLACK), RIGID), gap_curvatures, self._band)
        own, self._across = (rows.columns + np.diag(ridge))[np.ix_(self._free, self._free)], rows.across[:, self._free]
        self._following = self._solve_chain(self._across)  # Minus how the intercepts follow each coefficient.
        self._schur = Cholesky(own - self._across.T @ self._following, own.diagonal())

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        width, solved = len(self.rows.columns), np.zeros(right.shape)
        alone = self._solve_chain(right[width:])
        solved[self._free] = of_columns = self._schur.solve(right[self._free] - self._across.T @ alone)
        solved[width:] = alone - self._following @ of_columns
        solved[~self.moving] = 0
        return solved

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -(self @ gradient)

    @cached_property
    def ill_conditioned(self) -> bool:
        return is_ill_conditioned(self._schur)

    def _solve_chain(self, right: np.ndarray) -> np.ndarray:
        return cho_solve_banded((self._band, True), right, check_finite=False) if right.size else right


@kernel
def _factor_chain(own: np.ndarray, gap_curvatures: np.ndarray, band: np.ndarray) -> None:
    """Fill `band` (2, n) with the Cholesky factor of diag(own) + Σ gap·(eⱼ − eⱼ₊₁)², for n − 1 `gap_curvatures`.

    Between close thresholds those are huge, and the usual recurrence would lose `own` in their rounding. This
    one only adds: it passes on what has gathered so far, in series with the next spring.
    """
    gathered = own[0]
    for j in range(gap_curvatures.size):
        band[0, j] = np.sqrt(gathered + gap_curvatures[j])
        band[1, j] = -gap_curvatures[j] / band[0, j]
        gathered = own[j + 1] + gap_curvatures[j] / (1 + gap_curvatures[j] / gathered)
    band[0, gap_curvatures.size] = np.sqrt(gathered)
