"""Sums over the rows for a model of covariates and one more column, a tile of rows at a time.

Theta holds the covariates' move from the null fit and then, at position k, the column's coefficient. Arrays that are
laid out as theta are padded with zeros, so that the loops can take four lines at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.runtime.compiling import helper
from logitkit.runtime.elementary import exp_negative, log1p_unit
from logitkit.runtime.simd import LEFT, RIGHT, dot_block

GROUP = 4  # Lines that a loop reads together.
SCRATCH_LINES = 5
KEPT = 0.5  # Few rows keep less than this share of their curvature in the null fit.


class NullRows(NamedTuple):
    """The rows under the null fit, all in one float type. Rows of weight 0 pad their number, n, to whole vectors."""

    covariates: np.ndarray  # Lines by n, with lines of zeros up to a multiple of `GROUP`.
    y: np.ndarray
    logits: np.ndarray
    logit_variances: np.ndarray  # Each row's squared length, as the covariates make the information I.


class Rows(NamedTuple):
    """The same rows, with the column that is being fitted."""

    null: NullRows
    column: np.ndarray  # Centred, and 0 in rows without weight.
    weight: np.ndarray  # 0 where it has no value.
    scratch: np.ndarray  # Lines as long as a tile.


@helper
def add_combination(lines: np.ndarray, count: int, start: int, factors: np.ndarray, out: np.ndarray) -> None:
    """out += factors·lines, from position `start` on. It takes `count` lines, rounded up to whole groups."""
    for j in range(0, count, GROUP):
        a, b, c, d = lines[j][start:], lines[j + 1][start:], lines[j + 2][start:], lines[j + 3][start:]
        of_a, of_b, of_c, of_d = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        for i in range(out.size):
            out[i] += of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]


@helper
def add_products(lines: np.ndarray, start: int, u: np.ndarray, v: np.ndarray, sums: np.ndarray) -> None:
    """sums[0] += lines·u and sums[1] += lines·v, from position `start` on and for the length of u."""
    for j in range(0, len(lines), GROUP):
        a, b, c, d = lines[j][start:], lines[j + 1][start:], lines[j + 2][start:], lines[j + 3][start:]
        ua = ub = uc = ud = va = vb = vc = vd = u.dtype.type(0)
        for i in range(u.size):
            ua, ub, uc, ud = ua + u[i] * a[i], ub + u[i] * b[i], uc + u[i] * c[i], ud + u[i] * d[i]
            va, vb, vc, vd = va + v[i] * a[i], vb + v[i] * b[i], vc + v[i] * c[i], vd + v[i] * d[i]
        for side, of_side in enumerate(((ua, ub, uc, ud), (va, vb, vc, vd))):
            for at in range(GROUP):
                sums[side, j + at] += of_side[at]


@helper
def begin_tile(rows: Rows, count: int, coef: float, point: np.ndarray, start: int, size: int) -> None:
    """Put the logits at theta = point[0] in scratch[0], and the column plus point[1]·covariates in scratch[3].

    It takes the first `count` covariates, and `coef` is the column's.
    """
    lines, z, adjusted = rows.null.covariates, rows.scratch[0], rows.scratch[3]
    null, column = rows.null.logits[start:], rows.column[start:]
    for i in range(size):
        z[i], adjusted[i] = null[i] + coef * column[i], column[i]
    for j in range(0, count, GROUP):
        a, b, c, d = lines[j][start:], lines[j + 1][start:], lines[j + 2][start:], lines[j + 3][start:]
        ta, tb, tc, td = point[0, j], point[0, j + 1], point[0, j + 2], point[0, j + 3]
        ua, ub, uc, ud = point[1, j], point[1, j + 1], point[1, j + 2], point[1, j + 3]
        for i in range(size):
            xa, xb, xc, xd = a[i], b[i], c[i], d[i]
            z[i] += ta * xa + tb * xb + tc * xc + td * xd
            adjusted[i] += ua * xa + ub * xb + uc * xc + ud * xd


@helper
def tile_terms(rows: Rows, k: int, point: np.ndarray, start: int, size: int) -> float:
    """As `begin_tile`, with the residuals in scratch[1] and the curvatures in scratch[2]. It returns the loss."""
    z, residual, curvature, odds = rows.scratch[0], rows.scratch[1], rows.scratch[2], rows.scratch[4]
    y, weight, total = rows.null.y[start:], rows.weight[start:], 0.0
    begin_tile(rows, k, point[0, k], point, start, size)
    # In one loop, each row's long chain of operations would leave the processor idle.
    for i in range(size):
        odds[i] = exp_negative(-abs(z[i]))
    for i in range(size):
        total += weight[i] * (log1p_unit(odds[i]) + (1 - y[i] if z[i] > 0 else y[i]) * abs(z[i]))
    for i in range(size):
        likelier, event = 1 / (1 + odds[i]), y[i]
        tail = odds[i] * likelier
        curvature[i] = weight[i] * tail * likelier
        residual[i] = weight[i] * ((1 - event) - tail if z[i] > 0 else tail - event)
    return total


@helper
def add_last_row(rows: Rows, k: int, start: int, size: int, sums: np.ndarray) -> None:
    """sums[0] += the gradient and sums[1] += the Hessian's last row, for the column as it stands in the scratch.

    That is laid out as `tile_terms` leaves it. Afterwards its third line holds the curvature times the column.
    """
    residual, weighted, adjusted = rows.scratch[1][:size], rows.scratch[2], rows.scratch[3][:size]
    slope = curvature = residual.dtype.type(0)
    for i in range(size):
        value = adjusted[i]
        weighted[i] *= value
        slope += residual[i] * value
        curvature += weighted[i] * value
    add_products(rows.null.covariates, start, residual, weighted, sums)
    sums[0, k] += slope
    sums[1, k] += curvature


@helper
def lost_curvature(rows: Rows, null_curvatures: np.ndarray, start: int, size: int) -> float:
    """The trace of what the tile's rows lack of `KEPT` times their part in the null fit's information."""
    before, logit_variances = null_curvatures[start:], rows.null.logit_variances[start:]
    curvature, total = rows.scratch[2], 0.0
    for i in range(size):
        lacking = KEPT * before[i] - curvature[i]
        total += (lacking if lacking > 0 else 0.0) * logit_variances[i]
    return total


@helper
def add_hessian(
    rows: Rows, k: int, start: int, size: int, lines: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> None:
    """Add a tile's gradient and its Hessian's lower triangle, after `tile_terms`. `lines` is more scratch."""
    residual, root = rows.scratch[1], rows.scratch[2]
    for i in range(size):
        root[i] = np.sqrt(root[i])
    for j in range(k + 1):
        x, line, slope = (rows.null.covariates[j] if j < k else rows.column)[start:], lines[j], 0.0
        for i in range(size):
            slope += residual[i] * x[i]
            line[i] = root[i] * x[i]
        gradient[j] += slope
    for left in range(0, k + 1, LEFT):
        for right in range(left, k + 1, RIGHT):
            products = dot_block(lines, lines.shape[1], left, right, size)
            for b in range(RIGHT):
                for a in range(LEFT):
                    hessian[right + b, left + a] += products[b * LEFT + a]


@helper
def add_penalty(
    rows: Rows, k: int, point: np.ndarray, lines: np.ndarray, factor: tuple, gradient: np.ndarray, bends: np.ndarray
) -> None:
    """Add the gradient of Firth's penalty, and a diagonal model of its Hessian, along axes that make the information I.

    With h a row's leverage, the penalty acts like h/2 events in h more trials. `factor` is as `factorise` leaves it.
    """
    below, inverse_diagonal = factor
    for start in range(0, rows.weight.size, lines.shape[1]):
        z, weight = rows.scratch[0][: rows.weight.size - start], rows.weight[start:]
        along, pull, bend = rows.scratch[1][: z.size], rows.scratch[2], rows.scratch[3]
        begin_tile(rows, k, point[0, k], point, start, z.size)
        for i in range(z.size):
            along[i] = bend[i] = 0.0
        for j in range(k + 1):  # Forward substitution, on all of the tile's rows at once.
            x, line, scale = (rows.null.covariates[j] if j < k else rows.column)[start:], lines[j], inverse_diagonal[j]
            add_combination(lines, j, 0, below[j], along)
            for i in range(z.size):
                value = (x[i] - along[i]) * scale
                line[i], along[i] = value, 0.0
                bend[i] += value * value  # For now, the variance of the row's logit.

        for i in range(z.size):
            along[i] = exp_negative(-abs(z[i]))
        for i in range(z.size):
            likelier = 1 / (1 + along[i])
            variance, excess = along[i] * likelier * likelier, np.copysign(likelier - 0.5, z[i])
            leverage = weight[i] * variance * bend[i]
            pull[i], bend[i] = leverage * excess, leverage * variance
        for j in range(k + 1):
            line, slope, curvature = lines[j], 0.0, 0.0
            for i in range(z.size):
                slope += pull[i] * line[i]
                curvature += bend[i] * line[i] * line[i]
            gradient[j] += slope
            bends[j] += curvature
