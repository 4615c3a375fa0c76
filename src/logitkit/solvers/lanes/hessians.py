"""A preconditioner for dense rows: each lane's own Hessian, from a sample of the rows that curve most in it.

A label's curvature lies in the few rows near its boundary, and their covariance is not that of all rows.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from logitkit.runtime.threads import in_order
from logitkit.solvers.lanes.rows import MOST_TURNED, LaneRows

ROWS_PER_COLUMN = 16
FLOOR = 1e-4  # This share of the diagonal is added, so that rounding leaves the matrix positive definite.
DRAWING = 7  # What it costs to draw the samples, in products.


def price_of_hessians(rows: LaneRows) -> float:
    """In products with the Hessian, each of which takes 4·n·p operations for a lane."""
    if rows.dense is None or rows.dense.shape[1] > MOST_TURNED:
        return np.inf
    n, p = rows.dense.shape
    return DRAWING + (min(ROWS_PER_COLUMN * p, n) + p) * p / (4 * n)


class Hessians:
    def __init__(self, rows: LaneRows, curvature: np.ndarray, alpha: np.ndarray, wanted: np.ndarray) -> None:
        """`curvature` is rows by lanes, and `wanted` marks lanes."""
        self._rows, lanes = rows, np.flatnonzero(wanted).tolist()
        factors = in_order(lambda lane: self._factor(curvature[:, lane].astype(float), alpha[lane]), lanes)
        self._factors = dict(zip(lanes, factors, strict=True))

    def solve(self, residual: np.ndarray) -> np.ndarray:
        """Columns by lanes."""
        solved = np.zeros_like(residual)
        for lane, factor in self._factors.items():
            solved[:, lane] = lapack.spotrs(factor, residual[:, lane])[0]
        return solved

    def _factor(self, curvature: np.ndarray, alpha: float) -> np.ndarray:
        X = self._rows.dense
        assert X is not None
        # A systematic sample, with chances in proportion to the curvature.
        chances = np.minimum(curvature * (ROWS_PER_COLUMN * X.shape[1] / curvature.sum()), 1)
        drawn = np.flatnonzero(np.diff(np.floor(chances.cumsum()), prepend=0) > 0)
        sample, weight = X[drawn], (curvature[drawn] / chances[drawn]).astype(np.float32)
        if self._rows.has_intercept:
            sample -= weight @ sample / weight.sum()
        sample *= np.sqrt(weight)[:, None]
        hessian = sample.T @ sample
        np.fill_diagonal(hessian, hessian.diagonal() * (1 + FLOOR) + alpha)
        return lapack.spotrf(hessian.T, overwrite_a=True)[0]
