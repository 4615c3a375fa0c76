"""A block of dot products at once, in the widest vector registers that the processor has.

Each load then serves several multiplications, so arithmetic sets the pace and not the cache.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from logitkit.runtime.numba_internals import array_data, for_range, has_feature, make_tuple, stack_variable

LEFT, RIGHT = 4, 3  # Their twelve sums and four operands fill the sixteen registers of AVX2.
MOST_LANES = 8

_INT32 = ir.IntType(32)
_CONTRACT = ("contract",)  # A product and a sum may fuse.


@intrinsic
def dot_block(_: Any, flat: Any, stride: Any, left: Any, right: Any, length: Any) -> Any:
    """`dot_block(flat, stride, left, right, length)`: lines from `right` on times lines from `left` on, as a tuple.

    Line j starts at flat[j·stride]. The length is a multiple of `MOST_LANES`. `left` varies fastest in the result.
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
            loaded = ([builder.load(builder.gep(line, [loop.index]), align=1) for line in side] for side in sides)
            for total, pair in zip(sums, product(*loaded), strict=True):
                term = builder.fmul(*pair, flags=_CONTRACT)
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
