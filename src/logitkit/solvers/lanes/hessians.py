"""A preconditioner for narrow rows: each lane's own Hessian, from a sample of the rows that curve most in it.

A label's curvature lies in the few rows near its boundary, and their covariance is not that of all rows.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from logitkit.runtime.threads import in_order
from logitkit.solvers.lanes.rows import MOST_TURNED, LaneRows

ROWS_PER_COLUMN = 16
FLOOR = 1e-4  # This share of the diagonal is added, so that rounding leaves the matrix positive definite.
MISSED = 0.1  # A column with less of its curvature in the sample, such as a rare level, gets it on the diagonal.
DRAWING = 7  # What it costs to draw the samples, in products.


def price_of_hessians(rows: LaneRows) -> float:
    """In products with the Hessian, each of which takes a lane four operations for a dense value."""
    n, p = rows.shape
    if p > MOST_TURNED:
        return np.inf
    return DRAWING + (min(ROWS_PER_COLUMN * p, n) + p) * p**2 / (4 * rows.dense_values)


class Hessians:
    def __init__(
        self, rows: LaneRows, curvature: np.ndarray, diagonal: np.ndarray, alpha: np.ndarray, wanted: np.ndarray
    ) -> None:
        """`curvature` is rows by lanes, the loss's `diagonal` is columns by lanes, and `wanted` marks lanes."""
        self._rows, lanes = rows, np.flatnonzero(wanted).tolist()
        factors = in_order(lambda k: self._factor(curvature[:, k].astype(float), diagonal[:, k], alpha[k]), lanes)
        self._factors = dict(zip(lanes, factors, strict=True))

    def solve(self, residual: np.ndarray) -> np.ndarray:
        """Columns by lanes."""
        solved = np.zeros_like(residual)
        for lane, factor in self._factors.items():
            solved[:, lane] = lapack.spotrs(factor, residual[:, lane])[0]
        return solved

    def _factor(self, curvature: np.ndarray, diagonal: np.ndarray, alpha: float) -> np.ndarray:
        # A systematic sample, with chances in proportion to the curvature.
        chances = np.minimum(curvature * (ROWS_PER_COLUMN * self._rows.shape[1] / curvature.sum()), 1)
        drawn = np.flatnonzero(np.diff(np.floor(chances.cumsum()), prepend=0) > 0)
        sample, weight = self._rows.to_array(drawn), (curvature[drawn] / chances[drawn]).astype(np.float32)
        missed = np.where(np.einsum("i,ij,ij->j", weight, sample, sample) < MISSED * diagonal, diagonal, 0)
        if self._rows.has_intercept:
            sample -= weight @ sample / weight.sum()
        sample *= np.sqrt(weight)[:, None]
        hessian = sample.T @ sample
        np.fill_diagonal(hessian, hessian.diagonal() * (1 + FLOOR) + missed + alpha)
        return lapack.spotrf(hessian.T, overwrite_a=True)[0]
