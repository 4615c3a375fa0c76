"""A start for one column's fit, from cheap steps in float32. Only speed depends on it.

The covariates are given in a basis in which the null fit's information is I. One more column hardly changes that
block of the Hessian, so a step needs only the gradient and the Hessian's last row.
"""

from __future__ import annotations

import numpy as np

from logitkit.runtime.compiling import formula, helper
from logitkit.runtime.elementary import exp_single
from logitkit.runtime.simd import dot
from logitkit.scans.sums import Rows, add_last_row, add_products, begin_tile

MOST_STEPS = 12
ENOUGH = 3e-7  # A move of the logits that float32 can hardly tell from 0.
ENOUGH_FOR_FIRTH = 1e-4  # The rough penalty is no nearer than this to the true one.
LONG_MOVE = 2.0  # A step that moves a logit further is shortened.
LOST = 1.0  # If the last step still moved a logit this far, the null fit is a safer start.

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_FARTHEST = np.float32(30)  # Of a logit.


@formula
def _odds_against(z: np.float32) -> np.float32:
    x = _FARTHEST if z < -_FARTHEST else -z
    return exp_single(-_FARTHEST if x < -_FARTHEST else x)


@helper
def shortened(move: float) -> float:
    """The share of a step to take. Over a long move the loss is nearer to an exponential than to a parabola."""
    return np.log1p(move) / move if move > LONG_MOVE else 1.0


@helper
def step_move(k: int, step: np.ndarray, longest_row: float, largest_value: float) -> float:
    """A bound on how far a step moves any row's logit."""
    return longest_row * np.sqrt(dot(step[:k], step)) + largest_value * abs(step[k])


@helper
def _sums(rows: Rows, k: int, point: np.ndarray, moved: bool, penalised: bool, sums: np.ndarray) -> float:
    """Fill `sums` as `add_last_row` does, and return the sum of the rows' curvatures.

    For Firth's penalty, the covariates keep the null fit's inverse. The column adds a leverage of 1, which the rows
    share as they share its curvature.
    """
    of_penalty = sums[2:]
    residual, curvature, adjusted, total, bend = rows.scratch[1], rows.scratch[2], rows.scratch[3], 0.0, 0.0
    sums[:] = 0
    for start in range(0, rows.weight.size, residual.size):
        z, y, weight = rows.scratch[0][: rows.weight.size - start], rows.null.y[start:], rows.weight[start:]
        begin_tile(rows, k if moved else 0, point[0, k], point, start, z.size)
        for i in range(z.size):
            z[i] = _odds_against(z[i])
        of_tile = _ZERO
        for i in range(z.size):
            p, w = _ONE / (_ONE + z[i]), weight[i]
            variance = w * p * p * z[i]
            z[i], residual[i], curvature[i] = p, w * (p - y[i]), variance
            of_tile += variance
        if penalised:
            logit_variances = rows.null.logit_variances[start:]
            for i in range(z.size):
                residual[i] += curvature[i] * logit_variances[i] * (z[i] - _HALF)
        add_last_row(rows, k, start, z.size, sums)
        total += float(of_tile)

        if penalised:
            slope = of_tile = _ZERO
            for i in range(z.size):
                p, value = z[i], adjusted[i]
                share = curvature[i] * value
                residual[i] = share * (p - _HALF)
                slope += share * (p - _HALF) * value
                of_tile += share * p * (_ONE - p) * value * value
            add_products(rows.null.covariates, start, residual[: z.size], curvature, of_penalty)
            of_penalty[0, k] += slope
            bend += float(of_tile)
    if penalised:
        for j in range(k + 1):
            sums[0, j] += of_penalty[0, j] / sums[1, k]
        sums[1, k] += bend / sums[1, k]
    return total


@helper
def find_start(
    rows: Rows,
    k: int,
    sizes: tuple[float, float, float],
    penalised: bool,
    held: bool,
    point: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Fill in `point`, and return about how much the covariates alone would lower the null fit's loss.

    point[0] is theta, and point[1] the multiples of the covariates that make the column orthogonal to them there.
    `sizes` has the null fit's total curvature, the covariates' longest row and the column's largest value.
    """
    null_curvature, longest_row, largest_value = sizes
    theta, adjustment, gradient, last_row, step = point[0], point[1], sums[0], sums[1], sums[2]
    point[:] = 0
    gain = before = move = 0.0
    for count in range(MOST_STEPS):
        # The covariates' block of the Hessian is near I/scale.
        scale, across = null_curvature / _sums(rows, k, point, count > 0, penalised, sums), last_row[:k]
        if count == 0:
            gain = scale * dot(gradient[:k], gradient) / 2
        slope = gradient[k] - scale * dot(across, gradient)
        step[k] = 0.0 if held else -slope / (last_row[k] - scale * dot(across, across))
        for j in range(k):
            adjustment[j] -= scale * across[j]
            step[j] = adjustment[j] * step[k] - scale * gradient[j]

        before, move = move, step_move(k, step, longest_row, largest_value)
        share = shortened(move)
        for j in range(k + 1):
            theta[j] += share * step[j]
        enough = ENOUGH_FOR_FIRTH if penalised else ENOUGH
        if count and not move * move > enough * max(before, move):  # Each step shrinks about as the last did.
            break
    if not move < LOST:
        point[:] = 0
    return gain
