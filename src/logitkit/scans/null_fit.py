"""The fit of the covariates alone, from which every column starts, laid out for the kernel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.fitting.softmax.multistart import row_variances
from logitkit.runtime.simd import DOT_LANES, aligned_zeros, padded
from logitkit.scans.sums import GROUP, NullRows

LOST_INFORMATION = 1e-12  # A combination of the covariates that keeps less than this share is a suspect.
VANISHED = 1e-11  # It is aliased if its values are under this share of those in the other rows, as in a single fit.


class NullFit(NamedTuple):
    """Its k covariates are in a basis that makes the information I."""

    k: int
    exact: NullRows
    rough: NullRows  # The same in float32.
    weight: np.ndarray
    losses: np.ndarray  # Of each row, with its weight.
    curvatures: np.ndarray  # w·p·(1 − p)
    total_curvature: float
    longest_row: float
    has_intercept: bool


def laid_out(lines: np.ndarray, y: np.ndarray, z: np.ndarray, weight: np.ndarray, has_intercept: bool) -> NullFit:
    """`lines` is covariates by rows, with none aliased, and `z` has the fit's logits."""
    lines, z = lines * (weight > 0), np.where(weight > 0, z, 0)
    curvature = weight * row_variances(z)
    triangle = np.linalg.qr((lines * np.sqrt(curvature)).T, "r")
    lines = solve_triangular(triangle, np.eye(len(lines)), trans="T") @ lines
    logit_variances = np.einsum("ji,ji->i", lines, lines)
    rows = lines, y, z, logit_variances
    return NullFit(
        len(lines),
        NullRows(*(_padded(values) for values in rows)),
        NullRows(*(_padded(values, np.float32) for values in rows)),
        _padded(weight),
        _padded(weight * (np.logaddexp(0, z) - y * z)),
        _padded(curvature),
        float(curvature.sum()),
        float(np.sqrt(logit_variances.max())),
        has_intercept,
    )


def without_lost_terms(null: NullFit, present: np.ndarray) -> NullFit | None:
    """On the rows that are `present`, if they lack a whole level, as those of a diagnosis of one sex do."""
    n = len(present)
    lines, weight = null.exact.covariates[: null.k, :n], null.weight[:n] * present
    shares, axes = np.linalg.eigh((lines * (null.curvatures[:n] * present)) @ lines.T)
    is_lost = shares < LOST_INFORMATION
    if is_lost.all() or not is_lost.any():
        return None
    sizes = np.abs(axes[:, is_lost].T @ lines)
    if (sizes[:, present].max(axis=1) > VANISHED * sizes.max(axis=1)).any():
        return None
    return laid_out(axes[:, ~is_lost].T @ lines, null.exact.y[:n], null.exact.logits[:n], weight, null.has_intercept)


def _padded(values: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """A line, or several, with zeros up to whole vectors and whole groups."""
    n = padded(values.shape[-1], DOT_LANES)
    found = aligned_zeros(*(padded(count, GROUP) for count in values.shape[:-1]), n, dtype=dtype)
    found[tuple(map(slice, values.shape))] = values
    return found
