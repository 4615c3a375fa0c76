"""Newton's method for each column of a block, in one compiled call.

A fit has converged when a step in float64, from the exact Hessian over all rows, moves no logit by more than
`LAST_MOVE`. That also proves that the classes overlap, as `solvers/smooth/flat.py` explains. A column whose steps show
nothing is left `UNDECIDED`, for the solvers of an ordinary fit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.simd import aligned_zeros, dot
from logitkit.scans.null_fit import NullFit
from logitkit.scans.start import find_start, shortened, step_move
from logitkit.scans.sums import (
    GROUP,
    KEPT,
    SCRATCH_LINES,
    NullRows,
    Rows,
    add_hessian,
    add_last_row,
    add_penalty,
    lost_curvature,
    tile_terms,
)

CONVERGED, EMPTY, SEPARATED, UNDECIDED, NOT_FINITE = range(5)  # An empty column is constant, or has only one class.

LAST_MOVE = 2e-6  # It is still taken. The standard error, from just before it, is off by under half this share.
LAST_OVERLAP = 1e-6  # The same, for the share of a column's information that the covariates may still explain.
LAST_PROMISE = 1e-6  # Of a fit whose loss alone is wanted. It is subtracted, so the error is smaller again.
MOST_PASSES = 40
SMALLEST_PIVOT = 1e-8  # As a share of its diagonal entry. Below it, a standard error has under eight right digits.
ROUNDING = 1e-12  # Of the loss, relative.
TILE, ROUGH_TILE = 256, 512  # Rows. A dozen lines of them stay in the first-level cache.
SAMPLED = 9  # Rows whose median centres a column.


class Fits(NamedTuple):
    """Each array has an entry for each column."""

    status: np.ndarray
    n: np.ndarray  # The rows in which it has a value.
    coef: np.ndarray
    variance: np.ndarray
    loss: np.ndarray  # With any penalty.
    null_loss: np.ndarray  # About that of the covariates alone on those rows. Not for Firth's fits.


def fit_each(null: NullFit, values: np.ndarray, penalised: bool = False, held: bool = False) -> Fits:
    """`values` is columns by rows: float64 with NaN in its gaps, or int8 with a negative number there.

    If `penalised`, the fits are Firth's. If `held`, the column's coefficient stays at 0.
    """
    width, count = len(null.exact.covariates) + 2 * GROUP, len(values)
    exact, rough = _with_room(null.exact, TILE), _with_room(null.rough, ROUGH_TILE)
    scratch = aligned_zeros(width, TILE, dtype=np.float64), np.zeros((width, width)), np.zeros((5, width))
    fits = Fits(*np.zeros((2, count), np.int64), *np.full((4, count), np.nan))
    # Both types are passed, one of them empty, so that the kernel is compiled once.
    small, floats = (
        np.require(values, kind, ["C", "A", "W"]) if values.dtype == kind else np.empty((0, 0), kind)
        for kind in (np.int8, float)
    )
    centres = typical_values(values) if null.has_intercept else np.zeros(count)
    start = np.zeros((2, width), np.float32)
    _fit_each(null, small, floats, centres, penalised, held, exact, rough, scratch, start, fits)
    return fits


def _with_room(null: NullRows, tile: int) -> Rows:
    column, weight = aligned_zeros(2, len(null.y), dtype=null.y.dtype.type)
    return Rows(null, column, weight, aligned_zeros(SCRATCH_LINES, tile, dtype=null.y.dtype.type))


def as_floats(values: np.ndarray) -> np.ndarray:
    """A block's values, with NaN in every gap."""
    return np.where(values < 0, np.nan, values) if values.dtype == np.int8 else values


def typical_values(values: np.ndarray) -> np.ndarray:
    """The median of a few rows of each column. Unlike a mean, it leaves a rare column's commonest value at 0."""
    sample = np.sort(as_floats(values[:, np.linspace(0, values.shape[1] - 1, SAMPLED).astype(np.intp)]))
    medians = sample[np.arange(len(values)), np.isfinite(sample).sum(axis=1) // 2]
    return np.where(np.isfinite(medians), medians, 0.0)


@kernel
def _fit_each(
    null: NullFit,
    small: np.ndarray,
    floats: np.ndarray,
    centres: np.ndarray,
    penalised: bool,
    held: bool,
    exact: Rows,
    rough: Rows,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    start: np.ndarray,
    fits: Fits,
) -> None:
    """Fill in `fits`, for the columns of whichever of `small` and `floats` (columns, rows) is not empty."""
    k, vectors = null.k, scratch[2]
    for at in range(centres.size):
        if small.size:
            fits.n[at], null_loss = _load(null, small[at], 0.0, centres[at], exact)
        else:
            fits.n[at], null_loss = _load(null, floats[at], -np.inf, centres[at], exact)
        status, largest_value = _examine(exact, rough)
        if status == UNDECIDED or (status == SEPARATED and penalised):
            sizes = null.total_curvature, null.longest_row, largest_value
            fits.null_loss[at] = null_loss - find_start(rough, k, sizes, penalised, held, start, vectors)
            for j in range(start.shape[1]):
                vectors[0, j], vectors[1, j] = start[0, j], start[1, j]
            status = UNDECIDED
            if not penalised:
                status, loss, variance = _confirm(null, exact, largest_value, vectors)
            if status == UNDECIDED:
                status, loss, variance = _minimise(null, exact, largest_value, penalised, held, scratch)
            fits.coef[at], fits.loss[at], fits.variance[at] = vectors[0, k], loss, variance
        fits.status[at] = status


@helper
def _load(null: NullFit, values: np.ndarray, lowest: float, centre: float, rows: Rows) -> tuple[int, float]:
    """Put a column in `rows`. Return how many have a value, which is at least `lowest`, and their null loss."""
    column, weight, all_weights, losses = rows.column, rows.weight, null.weight, null.losses
    count, loss = 0, 0.0
    for i in range(values.size):
        value, w, of_row = np.float64(values[i]), all_weights[i], losses[i]
        present = value >= lowest
        weight[i] = w if present else 0.0
        column[i] = value - centre if present & (w > 0) else 0.0
        count += int(present)
        loss += of_row if present else 0.0
    return count, loss


@helper
def _examine(exact: Rows, rough: Rows) -> tuple[int, float]:
    """Copy the column to the rough rows. Return what can be told without a fit, and its largest absolute value."""
    column, weight, y = exact.column, exact.weight, exact.null.y
    copy, copied_weight = rough.column, rough.weight
    for i in range(column.size):
        copy[i], copied_weight[i] = column[i], weight[i]

    events = others = against_rise = against_fall = 0.0
    largest = np.int64(0)  # Positive floats are in the order of their bits, and a maximum of integers vectorises.
    for i in range(column.size):
        size, of_events, of_others = abs(column[i]), weight[i] * y[i], weight[i] * (1 - y[i])
        events, others = events + of_events, others + of_others
        against_rise += size * (of_others if column[i] > 0 else of_events)
        against_fall += size * (of_events if column[i] > 0 else of_others)
        largest = np.maximum(largest, np.float64(size).view(np.int64))
    largest_value = np.int64(largest).view(np.float64)
    if largest_value == np.inf:
        return NOT_FINITE, largest_value
    if largest_value == 0 or events == 0 or others == 0:
        return EMPTY, largest_value
    return SEPARATED if against_rise == 0 or against_fall == 0 else UNDECIDED, largest_value


@helper
def _confirm(null: NullFit, rows: Rows, largest_value: float, vectors: np.ndarray) -> tuple[int, float, float]:
    """As `_minimise` if the start is near enough, from one pass that does without the covariates' block of the Hessian.

    A column that is orthogonal to the covariates has the same step and variance whatever that block is. So a lower
    bound on its eigenvalues is enough, to limit their own step and what is left of the column's overlap with them.
    """
    k, theta, adjustment, sums = null.k, vectors[0], vectors[1], vectors[2:4]
    loss, least, n = 0.0, KEPT, rows.weight.size
    sums[:] = 0
    for start in range(0, n, TILE):
        size = min(TILE, n - start)
        loss += tile_terms(rows, k, vectors, start, size)
        least -= lost_curvature(rows, null.curvatures, start, size)
        add_last_row(rows, k, start, size, sums)

    gradient, last_row = sums[0], sums[1]
    step, overlap = -gradient[k] / last_row[k], dot(last_row[:k], last_row) / (least * last_row[k])
    of_covariates = np.sqrt(dot(gradient[:k], gradient)) / least + np.sqrt(dot(adjustment, adjustment)) * abs(step)
    move = null.longest_row * of_covariates + largest_value * abs(step)
    is_clear = last_row[k] > SMALLEST_PIVOT * dot(adjustment, adjustment)
    if least > 0 and is_clear and overlap <= LAST_OVERLAP and move <= LAST_MOVE:
        theta[k] += step
        return CONVERGED, loss, 1 / last_row[k]
    return UNDECIDED, np.nan, np.nan


@helper
def _minimise(
    null: NullFit, rows: Rows, largest_value: float, penalised: bool, held: bool, scratch: tuple
) -> tuple[int, float, float]:
    """From the theta in the scratch, in place. Return the status, the loss and the coefficient's variance."""
    k, (lines, hessian, vectors) = null.k, scratch
    theta, step, gradient, inverse_diagonal, bends = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    lowest = np.inf
    for _ in range(MOST_PASSES):
        hessian[:], gradient[:], bends[:] = 0, 0, 1
        loss = 0.0
        for start in range(0, rows.weight.size, TILE):
            size = min(TILE, rows.weight.size - start)
            loss += tile_terms(rows, k, vectors, start, size)
            add_hessian(rows, k, start, size, lines, gradient, hessian)
        if not factorise(hessian, k + 1, inverse_diagonal, gradient):
            break
        if penalised:
            for j in range(k + 1):
                loss += np.log(inverse_diagonal[j])
        if not loss <= lowest + ROUNDING * abs(lowest):
            for j in range(k + 1):
                step[j] /= 2
                theta[j] -= step[j]
            continue
        if penalised:
            add_penalty(rows, k, vectors, lines, (hessian, inverse_diagonal), gradient, bends)

        if held:  # The factor's last axis is the only one that moves the column's coefficient.
            gradient[k] = 0
        lowest, promise = loss, 0.0
        for j in range(k + 1):
            step[j] = -gradient[j] / bends[j]
            promise -= gradient[j] * step[j] / 2
        for j in range(k, -1, -1):
            step[j] *= inverse_diagonal[j]
            for before in range(j):
                step[before] -= hessian[j, before] * step[j]

        move = step_move(k, step, null.longest_row, largest_value)
        share = shortened(move)
        for j in range(k + 1):
            step[j] *= share
            theta[j] += step[j]
        if move <= LAST_MOVE or (held and promise <= LAST_PROMISE):
            return CONVERGED, loss - promise, inverse_diagonal[k] ** 2
    return UNDECIDED, np.nan, np.nan


@helper
def factorise(matrix: np.ndarray, size: int, inverse_diagonal: np.ndarray, vector: np.ndarray) -> bool:
    """Cholesky's L of a lower triangle, with vector = L⁻¹·vector. False if a column nearly repeats earlier ones.

    The matrix is left with L's entries below the diagonal, and zeros in the rest of each group of columns.
    """
    for j in range(size):
        row = matrix[j]
        for before in range(j):
            row[before] = (row[before] - dot(row[:before], matrix[before])) * inverse_diagonal[before]
        pivot = row[j] - dot(row[:j], row)
        if not pivot > SMALLEST_PIVOT * row[j]:
            return False
        inverse_diagonal[j] = 1 / np.sqrt(pivot)
        vector[j] = (vector[j] - dot(row[:j], vector)) * inverse_diagonal[j]
        row[j : j + GROUP] = 0
    return True
