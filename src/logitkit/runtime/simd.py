"""Vector registers for kernels: patches of four lines, and loops over short vectors.

A patch is four positions along each of four lines, a line being a row or a column of a matrix. LLVM's
own vectoriser does poorly on loops as short as a row; written with patches they run at the speed of
memory on any processor, and sum in an order that we choose. `count` says how many of the four exist:
the rest read as 0 and are not written.

Each load then serves several multiplications, so arithmetic sets the pace and not the cache.

LLVM's own vectoriser surrounds each loop with checks and remainders, which cost more than a row of logits does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import intrinsic, models, register_model

from logitkit.runtime.compiling import helper
from logitkit.runtime.numba_internals import (
    array_data,
    array_length,
    for_range,
    has_feature,
    llvm_type,
    make_tuple,
    stack_variable,
)

SIDE = 4
LEFT, RIGHT = 4, 3  # Their twelve sums and four operands fill the sixteen registers of AVX2.
MOST_LANES = 8
HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 8
DOT_LANES = 32  # Four registers of float32, so that no addition waits for the previous one.
ALIGNMENT = 64  # A load that straddles two cache lines costs as much as two.


_INT32 = ir.IntType(32)
_LINE = ir.VectorType(ir.DoubleType(), SIDE)
_PATCH = ir.ArrayType(_LINE, SIDE)
_CONTRACT = ("contract",)  # A product and a sum may fuse.


class _PatchType(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("logitkit_patch")


@register_model(_PatchType)
class _PatchModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _PATCH)


_patch = _PatchType()


def _lines(builder: Any, patch: Any) -> list[Any]:
    return [builder.extract_value(patch, k) for k in range(SIDE)]


def _join(builder: Any, lines: Sequence[Any]) -> Any:
    patch = _PATCH(None)
    for k, line in enumerate(lines):
        patch = builder.insert_value(patch, line, k)
    return patch


def _pick(builder: Any, a: Any, b: Any, positions: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, SIDE)([_INT32(k) for k in positions]))


def _load(context: Any, builder: Any, dtype: Any, start: Any, count: Any) -> Any:
    """Four numbers from the pointer `start`, as float64. A constant count needs no mask."""
    stored, counts = ir.VectorType(llvm_type(context, dtype), SIDE), ir.VectorType(count.type, SIDE)
    first = builder.insert_element(counts(None), count, _INT32(0))
    exist = builder.icmp_signed(
        "<", counts(list(map(count.type, range(SIDE)))), _pick(builder, first, first, [0] * SIDE)
    )
    arguments = builder.bitcast(start, stored.as_pointer()), _INT32(1), exist, stored(None)
    signature = ir.FunctionType(stored, [argument.type for argument in arguments])
    load = builder.module.declare_intrinsic(f"llvm.masked.load.v{SIDE}f{dtype.bitwidth}.p0", fnty=signature)
    values = builder.call(load, arguments)
    return values if stored == _LINE else builder.fpext(values, _LINE)


def _store(builder: Any, line: Any, start: Any, count: Any) -> None:
    """The first `count` numbers. Some processors are slow to store under a mask."""
    with builder.if_else(builder.icmp_signed(">=", count, count.type(SIDE)), likely=True) as (whole, part):
        with whole:
            builder.store(line, builder.bitcast(start, _LINE.as_pointer()), align=1)
        with part:
            for k in range(SIDE - 1):
                with builder.if_then(builder.icmp_signed(">", count, count.type(k))):
                    builder.store(builder.extract_element(line, _INT32(k)), builder.gep(start, [_INT32(k)]))


def _element(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(array_data(context, builder, array_type, array), [index])


@intrinsic
def zeros(_: Any) -> Any:
    return _patch(), lambda *_: _PATCH(None)


@intrinsic
def read(_: Any, lines: Any, at: Any, count: Any) -> Any:
    """`read(lines, at, count)`: positions from `at` on of a tuple of four pointers."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        starts = [builder.gep(line, [arguments[1]]) for line in _lines(builder, arguments[0])]
        return _join(builder, [_load(context, builder, lines.dtype.dtype, s, arguments[2]) for s in starts])

    return _patch(lines, numba.intp, numba.intp), generate


@intrinsic
def along(_: Any, vector: Any, at: Any, count: Any) -> Any:
    """`along(vector, at, count)`: the same four entries on every line. A patch stands for itself."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if vector == _patch:
            return arguments[0]
        start = _element(context, builder, vector, *arguments[:2])
        return _join(builder, [_load(context, builder, vector.dtype, start, arguments[2])] * SIDE)

    return _patch(vector, numba.intp, numba.intp), generate


@intrinsic
def across(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """`across(a, b, c, d)`: each number fills one line."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        firsts = [builder.insert_element(_LINE(None), number, _INT32(0)) for number in arguments]
        return _join(builder, [_pick(builder, first, first, [0] * SIDE) for first in firsts])

    return _patch(*[numba.float64] * SIDE), generate


@intrinsic
def add_by_position(_: Any, vector: Any, at: Any, count: Any, patch: Any, factor: Any) -> Any:
    """`add_by_position(vector, at, count, patch, factor)`: add all lines of the product to the entries."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start, count = _element(context, builder, vector, *arguments[:2]), arguments[2]
        total = _load(context, builder, vector.dtype, start, count)
        # Fused explicitly: left to choose, LLVM rounds the last few positions unlike the others.
        signature = ir.FunctionType(_LINE, [_LINE] * 3)
        multiply_add = builder.module.declare_intrinsic(f"llvm.fmuladd.v{SIDE}f64", fnty=signature)
        for pair in zip(_lines(builder, arguments[3]), _lines(builder, arguments[4]), strict=True):
            total = builder.call(multiply_add, [*pair, total])
        _store(builder, total, start, count)

    return numba.void(vector, numba.intp, numba.intp, patch, factor), generate


@intrinsic
def line_sums(_: Any, patch: Any) -> Any:
    """`line_sums(patch)`: a tuple of each line's sum."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def fold(a: Any, b: Any, left: Sequence[int], right: Sequence[int]) -> Any:
            return builder.fadd(_pick(builder, a, b, left), _pick(builder, a, b, right))

        lines = _lines(builder, arguments[0])
        halves = [fold(lines[k], lines[k + 1], (0, 4, 2, 6), (1, 5, 3, 7)) for k in (0, 2)]
        sums = fold(halves[0], halves[1], (0, 1, 4, 5), (2, 3, 6, 7))
        numbers = [builder.extract_element(sums, _INT32(k)) for k in range(SIDE)]
        return make_tuple(context, builder, signature.return_type, numbers)

    return numba.types.UniTuple(numba.float64, SIDE)(patch), generate


@intrinsic
def read_lanes(_: Any, array: Any, at: Any, count: Any) -> Any:
    """`read_lanes(array, at, count)`: up to `LANES` entries in a row, from the flat position `at`, as two lines."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start, count = _element(context, builder, array, *arguments[:2]), arguments[2]
        halves = ((builder.gep(start, [_INT32(k)]), builder.sub(count, count.type(k))) for k in (0, SIDE))
        return _join(builder, [_load(context, builder, array.dtype, *half) for half in halves])

    return _patch(array, numba.intp, numba.intp), generate


@intrinsic
def write_lanes(_: Any, array: Any, at: Any, patch: Any) -> Any:
    """`write_lanes(array, at, patch)`: the reverse, for all `LANES`. The compiler drops the other lines' arithmetic."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = builder.bitcast(_element(context, builder, array, *arguments[:2]), _LINE.as_pointer())
        for k, line in enumerate(_lines(builder, arguments[2])[: LANES // SIDE]):
            builder.store(line, builder.gep(start, [_INT32(k)]), align=1)

    return numba.void(array, numba.intp, patch), generate


def _define_operator(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @numba.extending.type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda a, b: _patch if a == b == _patch else None

    @numba.extending.lower_builtin(symbol, _PatchType, _PatchType)
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        pairs = zip(*(_lines(builder, patch) for patch in arguments), strict=True)
        return _join(builder, [getattr(builder, instruction)(a, b, flags=_CONTRACT) for a, b in pairs])


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def dot_block(_: Any, flat: Any, stride: Any, left: Any, right: Any, length: Any) -> Any:
    """`dot_block(flat, stride, left, right, length)`: lines from `right` on times lines from `left` on, as a tuple.

    Line j starts at flat[j·stride]. The length is a multiple of `MOST_LANES`. `left` varies fastest in the result.
    It uses the widest vector registers that the processor has.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, (stride, left, right, length) = array_data(context, builder, flat, arguments[0]), arguments[1:]
        vector = ir.VectorType(ir.DoubleType(), MOST_LANES if has_feature(context, "avx512f") else MOST_LANES // 2)

        def lines(first: Any, count: int) -> list[Any]:
            starts = (builder.mul(builder.add(first, first.type(k)), stride) for k in range(count))
            return [builder.bitcast(builder.gep(data, [start]), vector.as_pointer()) for start in starts]

        sides = lines(right, RIGHT), lines(left, LEFT)
        sums = [stack_variable(builder, vector(None)) for _ in range(LEFT * RIGHT)]
        with for_range(builder, builder.udiv(length, length.type(vector.count))) as loop:
            rights, lefts = ([builder.load(builder.gep(at, [loop.index]), align=1) for at in side] for side in sides)
            # The shorter side stays in registers while the other passes by. The other way round, sums are spilled.
            for on_left, on_right in product(range(LEFT), range(RIGHT)):
                total = sums[on_right * LEFT + on_left]
                term = builder.fmul(rights[on_right], lefts[on_left], flags=_CONTRACT)
                builder.store(builder.fadd(builder.load(total), term, flags=_CONTRACT), total)
        return make_tuple(context, builder, signature.return_type, _totals(builder, list(map(builder.load, sums))))

    return numba.types.UniTuple(numba.float64, LEFT * RIGHT)(flat, *[numba.intp] * 4), generate


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """The sum of each one's lanes. Vectors are folded in pairs, so that one addition serves two of them."""
    count, lanes = len(vectors), vectors[0].type.count
    masks = [ir.VectorType(_INT32, lanes)([_INT32(2 * k + odd) for k in range(lanes)]) for odd in (0, 1)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [builder.fadd(*(builder.shuffle_vector(*pair, mask) for mask in masks)) for pair in pairs]
    return [builder.extract_element(vectors[k // lanes], _INT32(k % lanes)) for k in range(count)]


# Loops over short contiguous vectors, a fixed number of SIMD lanes at a time.


def padded(size: int, lanes: int = LANES) -> int:
    return -(-size // lanes) * lanes


def aligned_zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    buffer = np.zeros(np.dtype(dtype).itemsize * prod(shape) + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % ALIGNMENT)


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
