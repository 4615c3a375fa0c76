"""Square roots of covariances. Rounding costs ‖xᵀL‖² half as many digits as it costs xᵀ·L·Lᵀ·x."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dpstrf

SINGULAR = 1e-12  # A smaller share of a variance is rounding, as when there are fewer clusters than coefficients.


def square_root(covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """L with L·Lᵀ = covariance and as many columns as its rank. Rounding is judged beside these `variances`."""
    scale = np.sqrt(np.where(variances > 0, variances, 1))
    scaled = covariance / scale / scale[:, None]
    if scaled.diagonal().max(initial=0) <= SINGULAR:  # LAPACK accepts any positive first pivot.
        return np.empty((len(scale), 0))
    lower, order, rank, _ = dpstrf(scaled, SINGULAR, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(order)] * scale[:, None]


def leading_columns(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The first columns of another root of the same covariance, whose other columns are 0 in these rows."""
    return root @ np.linalg.qr(root[rows].T)[0]


def triangular(root: np.ndarray) -> np.ndarray:
    """The Cholesky factor of root·rootᵀ, up to signs, without forming that product."""
    lower = np.zeros((len(root), len(root)))
    rank = min(root.shape)
    lower[:, :rank] = np.linalg.qr(root.T, mode="r").T
    return lower
