"""A number for each lane, held in vector registers, with the arithmetic that kernels do on it.

An array has a row of `LANES` numbers for each row or column of X. Left to itself, LLVM would not vectorise so short a
loop, because it cannot tell that the arrays do not overlap.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from logitkit.runtime.numba_internals import array_data, cast_number

LANES = 16  # In float32 they fill one cache line.

_INT32 = ir.IntType(32)
_ELEMENTS = {numba.float32: ir.FloatType(), numba.float64: ir.DoubleType()}


class _LanesType(numba.types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"logitkit_lanes({dtype})")

    @property
    def vector(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.dtype], LANES)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _converted(context: Any, builder: Any, value: Any, given: Any, wanted: _LanesType) -> Any:
    """Lanes in another precision, or one number in every lane."""
    if given == wanted:
        return value
    if isinstance(given, _LanesType):
        return (builder.fpext if wanted.dtype == numba.float64 else builder.fptrunc)(value, wanted.vector)
    first = builder.insert_element(
        wanted.vector(None), cast_number(context, builder, value, given, wanted.dtype), _INT32(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    assert array_type.layout == "C"
    rows = builder.bitcast(
        array_data(context, builder, array_type, array), _LanesType(array_type.dtype).vector.as_pointer()
    )
    return builder.gep(rows, [row])


@intrinsic
def get(_: Any, array: Any, row: Any) -> Any:
    """`get(array, row)`: of a contiguous array of rows by lanes, which may have been flattened."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=1)

    return _LanesType(array.dtype)(array, numba.intp), generate


@intrinsic
def put(_: Any, array: Any, row: Any, value: Any) -> Any:
    """`put(array, row, value)`: lanes of either precision, or one number for all."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        lanes = _converted(context, builder, arguments[2], value, _LanesType(array.dtype))
        builder.store(lanes, _address(context, builder, array, *arguments[:2]), align=1)

    return numba.void(array, numba.intp, value), generate


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """`like(array, value)`: lanes, or one number for all, in the precision of this array."""
    wanted = _LanesType(array.dtype)
    return wanted(array, value), lambda context, builder, _, given: _converted(
        context, builder, given[1], value, wanted
    )


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """`largest(lanes)`: one number."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        (value,) = arguments
        while half := value.type.count // 2:
            masks = (ir.VectorType(_INT32, half)([_INT32(at + k) for k in range(half)]) for at in (0, half))
            low, high = (builder.shuffle_vector(value, value, mask) for mask in masks)
            value = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(value, _INT32(0))

    return lanes.dtype(lanes), generate


def _define_operator(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    """The result is in the precision of the left operand, which must be lanes. The right may also be a number."""

    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, _LanesType) and isinstance(b, _LanesType | numba.types.Number) else None

    @lower_builtin(symbol, _LanesType, _LanesType)
    @lower_builtin(symbol, _LanesType, numba.types.Number)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _converted(context, builder, arguments[1], signature.args[1], signature.args[0])
        return getattr(builder, instruction)(arguments[0], right, flags=("contract",))


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
