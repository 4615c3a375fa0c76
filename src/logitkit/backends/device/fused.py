"""The loss and gradient of two classes in one read of X: a Triton kernel, for PyTorch's tensors."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

# A warp takes so many values at a time, and a program so many such tiles. They were the best of those tried on an H200.
VALUES, TILES = 512, 64
# More rows at a time would spill out of the registers. Where a row is as long as a warp, every thread works out every
# row's exponential; shorter rows are shared out among the threads.
WARP_THREADS, MOST_LONG_ROWS, MOST_SHORT_ROWS = 32, 4, 128


@triton.jit
def sweep_kernel(  # type: ignore[no-untyped-def]
    X, centre, theta, y, weight, offset, logits, sums, n, p, row_stride, column_stride,
    HAS_OFFSET: tl.constexpr, TILES: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """X (n, p); centre (p,); theta (1 + p,); y, weight, offset, logits (n,); sums (programs, 2 + p).

    Each program writes its own loss and gradient. With no atomic additions, every run gives the same bits.
    """
    program, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH).to(tl.int64)
    used = columns < p
    middle, coef = tl.load(centre + columns, used, 0.0), tl.load(theta + 1 + columns, used, 0.0)
    intercept = tl.load(theta)
    # These are summed over their rows once, after the loop.
    losses, residuals = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    gradients = tl.zeros((ROWS, WIDTH), tl.float64)
    for tile in range(TILES):
        rows = (program * TILES + tile) * ROWS + tl.arange(0, ROWS)
        present = rows < n
        places = X + rows[:, None] * row_stride + columns[None, :] * column_stride
        x = tl.load(places, present[:, None] & used[None, :], 0.0).to(tl.float64) - middle[None, :]
        z = tl.sum(x * coef[None, :], axis=1) + intercept
        if HAS_OFFSET:
            z += tl.load(offset + rows, present, 0.0)
        tl.store(logits + rows, z, present)
        w, sign = tl.load(weight + rows, present, 0.0), 1.0 - 2.0 * tl.load(y + rows, present, 0.0)
        wrong = sign * z  # The log odds of the other class.
        tail = tl.exp(-tl.abs(wrong))
        total = 1.0 + tail
        log1p = tl.log(total) + (tail - (total - 1.0)) / total
        residual = w * sign * tl.where(wrong > 0, 1.0, tail) / total
        losses += w * (tl.maximum(wrong, 0.0) + log1p)
        residuals += residual
        gradients += x * residual[:, None]
    own = sums + program * (2 + p)
    tl.store(own, tl.sum(losses))
    tl.store(own + 1, tl.sum(residuals))
    tl.store(own + 2 + columns, tl.sum(gradients, axis=0), used)


def fused_sweep(X: Any, centre: Any, theta: Any, y: Any, weight: Any, offset: Any) -> tuple[Any, Any]:
    """The loss followed by the gradient, and the logits. All but X are float64, and `offset` may be None."""
    (n, p), width = X.shape, triton.next_power_of_2(X.shape[1])
    most_rows = MOST_LONG_ROWS if width >= WARP_THREADS else MOST_SHORT_ROWS
    rows, warps = min(triton.cdiv(VALUES, width), most_rows), triton.cdiv(width, VALUES)
    programs = triton.cdiv(n, rows * TILES)
    logits, sums = theta.new_empty(n), theta.new_empty(programs, 2 + p)
    vectors = (each.contiguous() for each in (centre, theta, y, weight, weight if offset is None else offset))
    constants = offset is not None, TILES, rows, width
    with torch.cuda.device_of(X):
        # Triton 3.9 warns unless it is told whether to fuse multiplications with additions.
        sweep_kernel[(programs,)](
            X, *vectors, logits, sums, n, p, *X.stride(), *constants, num_warps=warps, enable_fp_fusion=True
        )
    return sums.sum(0), logits
