"""Triton kernels for PyTorch's tensors: a whole pass for two classes in one read of X, and the softmax of many.

Each program writes its own sums. With no atomic additions, every run gives the same bits.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

# These sizes were the best of those tried on an H100. Larger ones spill out of the registers.
WARP_VALUES, WARP_COLUMNS = 1024, 512  # What a warp takes of X at a time,
FEWEST_ROWS, MOST_ROWS = 2, 64  # in so many rows.
TILES = 16  # A program takes this many such tiles in turn.
WARP_LOGITS, WARPS = 512, 4  # Of the softmax.


@triton.jit
def _log1p(x):  # type: ignore[no-untyped-def]
    total = 1.0 + x
    return tl.log(total) + (x - (total - 1.0)) / total


@triton.jit
def sweep_kernel(  # type: ignore[no-untyped-def]
    X, centre, theta, y, weight, offset, logits, scratch, sums, n, p, row_stride, column_stride,
    HAS_OFFSET: tl.constexpr, TILES: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """X (n, p); centre (p,); theta (1 + p,); y, weight, offset, logits (n,); sums (programs, 2 + p).

    Logits and residuals change hands through memory, in scratch (programs, 2, ROWS). Otherwise all the threads that
    share a row would each work out its exponential, and a pass would take two to five times as long.
    """
    program, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH).to(tl.int64)
    used, handed = columns < p, scratch + program * 2 * ROWS + tl.arange(0, ROWS)
    middle, coef = tl.load(centre + columns, used, 0.0), tl.load(theta + 1 + columns, used, 0.0)
    intercept = tl.load(theta)
    losses, residuals = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    gradient = tl.zeros((WIDTH,), tl.float64)
    for tile in range(TILES):
        rows = (program * TILES + tile) * ROWS + tl.arange(0, ROWS)
        present = rows < n
        places = X + rows[:, None] * row_stride + columns[None, :] * column_stride
        x = tl.load(places, present[:, None] & used[None, :], 0.0).to(tl.float64) - middle[None, :]
        w, sign = tl.load(weight + rows, present, 0.0), 1.0 - 2.0 * tl.load(y + rows, present, 0.0)
        tl.store(handed, tl.sum(x * coef[None, :], axis=1))
        tl.debug_barrier()

        z = tl.load(handed) + intercept
        if HAS_OFFSET:
            z += tl.load(offset + rows, present, 0.0)
        tl.store(logits + rows, z, present)
        wrong = sign * z  # The log odds of the other class.
        tail = tl.exp(-tl.abs(wrong))
        residual = w * sign * tl.where(wrong > 0, 1.0, tail) / (1.0 + tail)
        losses += w * (tl.maximum(wrong, 0.0) + _log1p(tail))
        residuals += residual
        tl.store(handed + ROWS, residual)
        tl.debug_barrier()

        gradient += tl.sum(x * tl.load(handed + ROWS)[:, None], axis=0)
    own = sums + program * (2 + p)
    tl.store(own, tl.sum(losses))
    tl.store(own + 1, tl.sum(residuals))
    tl.store(own + 2 + columns, gradient, used)


def sweep(X: Any, centre: Any, theta: Any, y: Any, weight: Any, offset: Any) -> tuple[Any, Any]:
    """The loss followed by the gradient, and the logits. All but X are float64, and `offset` may be None."""
    (n, p), width = X.shape, triton.next_power_of_2(X.shape[1])
    rows = min(max(WARP_VALUES // width, FEWEST_ROWS), MOST_ROWS)
    programs = triton.cdiv(n, rows * TILES)
    logits, scratch, sums = theta.new_empty(n), theta.new_empty(programs, 2, rows), theta.new_empty(programs, 2 + p)
    vectors = (each.contiguous() for each in (centre, theta, y, weight, weight if offset is None else offset))
    arguments = X, *vectors, logits, scratch, sums, n, p, *X.stride(), offset is not None, TILES, rows, width
    launch(sweep_kernel, (programs,), triton.cdiv(width, WARP_COLUMNS), *arguments)
    return sums.sum(0), logits


@triton.jit
def softmax_kernel(  # type: ignore[no-untyped-def]
    logits, y, weight, out, losses, k, n, CLASSES: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """logits, out (k, n); y, weight (n,); losses (programs,).

    It writes the residuals and the loss or, if y is None, the logarithms of the probabilities.
    """
    program, classes = tl.program_id(0).to(tl.int64), tl.arange(0, CLASSES).to(tl.int64)[:, None]
    rows = program * ROWS + tl.arange(0, ROWS)[None, :]
    present, places = (classes < k) & (rows < n), classes * n + rows
    z = tl.where(classes < k, tl.load(logits + places, present, 0.0), float("-inf"))
    z -= tl.max(z, axis=0, keep_dims=True)
    odds = tl.exp(z)
    # The likeliest class's 1 is taken out before the sum, so that the others keep their digits.
    others = tl.sum(tl.where(z == 0, 0.0, odds), axis=0, keep_dims=True)
    others += tl.sum((z == 0).to(tl.int32), axis=0, keep_dims=True) - 1
    if y is None:
        tl.store(out + places, z - _log1p(others), present)
    else:
        w, own = tl.load(weight + rows, rows < n, 0.0), classes == tl.load(y + rows, rows < n, 0.0)
        rivals = tl.sum(tl.where(own, 0.0, odds), axis=0, keep_dims=True)
        tl.store(out + places, w / (1.0 + others) * tl.where(own, -rivals, odds), present)
        shortfall = -tl.sum(tl.where(own, z, 0.0), axis=0, keep_dims=True)
        tl.store(losses + program, tl.sum(w * (shortfall + _log1p(others))))


def log_probabilities(logits: Any) -> Any:
    """Of three classes or more, by rows."""
    return _softmax(logits, None, None)[1]


def loss_and_residuals(logits: Any, y: Any, weight: Any) -> tuple[Any, Any]:
    losses, residuals = _softmax(logits, y.contiguous(), weight.contiguous())
    return losses.sum(), residuals


def _softmax(logits: Any, y: Any, weight: Any) -> tuple[Any, Any]:
    (k, n), classes = logits.shape, triton.next_power_of_2(len(logits))
    rows = triton.cdiv(WARPS * WARP_LOGITS, classes)
    losses, out = logits.new_empty(triton.cdiv(n, rows)), logits.new_empty(k, n)
    launch(softmax_kernel, losses.shape, WARPS, logits.contiguous(), y, weight, out, losses, k, n, classes, rows)
    return losses, out


def launch(kernel: Any, programs: tuple[int, ...], warps: int, *arguments: Any) -> None:
    with torch.cuda.device_of(arguments[0]):
        # Triton 3.9 warns unless it is told whether to fuse multiplications with additions.
        kernel[programs](*arguments, num_warps=warps, enable_fp_fusion=True)
