"""Loops over short contiguous vectors, a fixed number of SIMD lanes at a time.

LLVM's own vectoriser surrounds each loop with checks and remainders, which cost more than a row of logits does.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from logitkit.runtime.compiling import helper
from logitkit.runtime.numba_internals import array_data, array_length, for_range, stack_variable

LANES = 8
DOT_LANES = 32  # Four registers of float32, so that no addition waits for the previous one.
ALIGNMENT = 64  # A load that straddles two cache lines costs as much as two.

_INT32 = ir.IntType(32)
_CONTRACT = ("contract",)  # A product and a sum may fuse.


def padded(size: int, lanes: int = LANES) -> int:
    return -(-size // lanes) * lanes


def aligned_zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    buffer = np.zeros(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


@helper
def dot(a: np.ndarray, b: np.ndarray) -> Any:
    """Over the length of a, and in its type. It is for lengths that are not padded."""
    total = a.dtype.type(0)
    for j in range(a.size):
        total += a[j] * b[j]
    return total


def _elements(builder: Any, starts: list[Any], element_type: Any, index: Any) -> list[Any]:
    """Pointers to element `index` of arrays that are read as this LLVM type, a scalar or a vector."""
    return [builder.gep(builder.bitcast(start, element_type.as_pointer()), [index]) for start in starts]


@intrinsic
def add_multiple(_: Any, target: Any, factor: Any, source: Any) -> Any:
    """`add_multiple(target, factor, source)`: target += factor·source, for two vectors of one type and length."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        starts = [array_data(context, builder, kind, arguments[at]) for kind, at in ((target, 0), (source, 2))]
        scalar, size = arguments[1].type, array_length(context, builder, target, arguments[0])
        vector = ir.VectorType(scalar, LANES)
        first = builder.insert_element(vector(None), arguments[1], _INT32(0))
        broadcast = builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))

        def add(times: Any, index: Any) -> None:
            to, of = _elements(builder, starts, times.type, index)
            product = builder.fmul(times, builder.load(of, align=1), flags=_CONTRACT)
            builder.store(builder.fadd(builder.load(to, align=1), product, flags=_CONTRACT), to, align=1)

        with for_range(builder, builder.udiv(size, size.type(LANES))) as loop:
            add(broadcast, loop.index)
        with for_range(builder, size, start=builder.and_(size, size.type(-LANES))) as loop:
            add(arguments[1], loop.index)

    return numba.void(target, target.dtype, source), generate


@intrinsic
def padded_dot(_: Any, a: Any, b: Any) -> Any:
    """`padded_dot(a, b)`: of two vectors of float32 whose length is a multiple of `DOT_LANES`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        starts = [array_data(context, builder, kind, value) for kind, value in zip((a, b), arguments, strict=True)]
        vector, size = ir.VectorType(ir.FloatType(), DOT_LANES), array_length(context, builder, a, arguments[0])
        sums = stack_variable(builder, vector(None))
        with for_range(builder, builder.udiv(size, size.type(DOT_LANES))) as loop:
            x, y = (builder.load(at, align=1) for at in _elements(builder, starts, vector, loop.index))
            builder.store(builder.fadd(builder.load(sums), builder.fmul(x, y, flags=_CONTRACT), flags=_CONTRACT), sums)
        total = builder.load(sums)
        while half := total.type.count // 2:
            masks = (ir.VectorType(_INT32, half)([_INT32(at + k) for k in range(half)]) for at in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, mask) for mask in masks))
        return builder.extract_element(total, _INT32(0))

    return numba.float32(a, b), generate
