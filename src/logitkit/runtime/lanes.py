"""Eight float32 at a time, for rows of logits too short for LLVM's own vectoriser."""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

LANES = 8

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)


@intrinsic
def add_multiple(_: Any, target: Any, factor: Any, source: Any) -> Any:
    """`add_multiple(target, factor, source)`: target += factor·source, contiguous and a multiple of `LANES` long."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        to, of = (context.make_array(kind)(context, builder, arguments[at]) for kind, at in ((target, 0), (source, 2)))
        first = builder.insert_element(_VECTOR(None), arguments[1], _INT32(0))
        times = builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))
        size = builder.extract_value(to.shape, 0)
        with numba.core.cgutils.for_range(builder, builder.udiv(size, size.type(LANES))) as loop:
            at, taken = (builder.gep(builder.bitcast(a.data, _VECTOR.as_pointer()), [loop.index]) for a in (to, of))
            product = builder.fmul(times, builder.load(taken, align=1), flags=("contract",))
            builder.store(builder.fadd(builder.load(at, align=1), product, flags=("contract",)), at, align=1)
        return context.get_dummy_value()

    return numba.void(target, numba.float32, source), generate
