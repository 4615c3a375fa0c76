"""Triton kernels for products with the many-class Hessian on tensor cores, which round their operands to 11 bits.

PyTorch offers that rounding, TF32, only as a setting for the whole process. The products are twice as fast as in
float32, and centre X as they read it. Arrays other than X and its centre are contiguous float32.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from logitkit.backends.device.fused import WARP_LOGITS, WARPS, launch

# These sizes were the best on an H100 among those that fit in any recent GPU's shared memory.
DEPTH = 16  # Of the sum that a product takes at a time.
ROWS, COLUMNS, FEWEST_CLASSES, MOST_CLASSES = 128, 64, 16, 128  # Of the result that a program makes.
PROGRAMS = 1024  # A sum over rows is cut into about so many pieces.


def runs_on(X: Any) -> bool:
    """On NVIDIA's Ampere and later, or in the interpreter."""
    return not X.is_cuda or (torch.version.hip is None and torch.cuda.get_device_capability(X.device) >= (8, 0))


@triton.jit
def _centred(X, centre, rows, columns, n, p, row_stride, column_stride):  # type: ignore[no-untyped-def]
    x = tl.load(X + rows * row_stride + columns.to(tl.int64) * column_stride, (rows < n) & (columns < p), 0.0)
    return (x - tl.load(centre + columns, columns < p, 0.0)).to(tl.float32)


@triton.jit
def there_kernel(  # type: ignore[no-untyped-def]
    X, centre, coef, intercept, out, n, p, k, row_stride, column_stride,
    ROWS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """out (k, n) = coef (k, p)·Xᵀ + intercept (k,)."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    classes = tl.program_id(1).to(tl.int64) * CLASSES + tl.arange(0, CLASSES)[None, :]
    z = tl.zeros((ROWS, CLASSES), tl.float32)
    for start in range(0, p, DEPTH):
        columns = start + tl.arange(0, DEPTH)
        x = _centred(X, centre, rows, columns[None, :], n, p, row_stride, column_stride)
        own = tl.load(coef + classes * p + columns[:, None], (classes < k) & (columns[:, None] < p), 0.0)
        z = tl.dot(x, own, z, input_precision="tf32")
    tl.store(out + classes * n + rows, z + tl.load(intercept + classes, classes < k), (classes < k) & (rows < n))


@triton.jit
def back_kernel(  # type: ignore[no-untyped-def]
    X, centre, values, out, n, p, k, row_stride, column_stride, span,
    COLUMNS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """out (pieces, k, p) = values (k, n)·X, over each piece of `span` rows."""
    columns, piece = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[:, None], tl.program_id(2).to(tl.int64)
    classes = tl.program_id(1).to(tl.int64) * CLASSES + tl.arange(0, CLASSES)[None, :]
    sums = tl.zeros((COLUMNS, CLASSES), tl.float32)
    for start in range(0, span, DEPTH):
        rows = piece * span + start + tl.arange(0, DEPTH)
        x = _centred(X, centre, rows[None, :], columns, n, p, row_stride, column_stride)
        own = tl.load(values + classes * n + rows[:, None], (classes < k) & (rows[:, None] < n), 0.0)
        sums = tl.dot(x, own, sums, input_precision="tf32")
    tl.store(out + (piece * k + classes) * p + columns, sums, (classes < k) & (columns < p))


@triton.jit
def change_kernel(moves, masses, k, n, CLASSES: tl.constexpr, ROWS: tl.constexpr):  # type: ignore[no-untyped-def]
    """moves (k, n) of the logits become those of the residuals. masses (k, n)."""
    classes = tl.arange(0, CLASSES).to(tl.int64)[:, None]
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    present, places = (classes < k) & (rows < n), classes * n + rows
    move, mass = tl.load(moves + places, present, 0.0), tl.load(masses + places, present, 0.0)
    weight = tl.sum(mass, axis=0, keep_dims=True)
    mean = tl.sum(mass * move, axis=0, keep_dims=True) / tl.where(weight > 0, weight, 1.0)
    tl.store(moves + places, mass * (move - mean), present)


class RoughRows:
    def __init__(self, X: Any, centre: Any) -> None:
        self._X, self._centre = X, centre.to(torch.promote_types(X.dtype, torch.float32))

    def there(self, theta: Any) -> Any:
        """theta·[1, X]ᵀ."""
        (n, p), k, classes = self._X.shape, len(theta), _classes_at_once(theta)
        coef, intercept, out = theta[:, 1:].contiguous(), theta[:, 0].contiguous(), theta.new_empty(k, n)
        arguments = self._X, self._centre, coef, intercept, out, n, p, k, *self._X.stride(), ROWS, classes, DEPTH
        launch(there_kernel, (-(-n // ROWS), -(-k // classes)), 2 * WARPS, *arguments)
        return out

    def back(self, values: Any) -> Any:
        """values·[1, X]."""
        (n, p), k, classes = self._X.shape, len(values), _classes_at_once(values)
        across = -(-p // COLUMNS), -(-k // classes)
        span = DEPTH * -(-n * across[0] * across[1] // (PROGRAMS * DEPTH))
        out = values.new_empty(-(-n // span), k, p)
        arguments = self._X, self._centre, values, out, n, p, k, *self._X.stride(), span, COLUMNS, classes, DEPTH
        launch(back_kernel, (*across, len(out)), WARPS, *arguments)
        return torch.cat([values.sum(1, keepdim=True), out.sum(0)], 1)

    def hessian_times(self, masses: Any, vector: Any) -> Any:
        moves, (k, n), classes = self.there(vector), masses.shape, triton.next_power_of_2(len(masses))
        rows = -(-WARPS * WARP_LOGITS // classes)
        launch(change_kernel, (-(-n // rows),), WARPS, moves, masses.contiguous(), k, n, classes, rows)
        return self.back(moves)


def _classes_at_once(by_class: Any) -> int:
    return min(max(triton.next_power_of_2(len(by_class)), FEWEST_CLASSES), MOST_CLASSES)
