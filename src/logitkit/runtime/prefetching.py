"""Software prefetching. The processor itself prefetches rows that are read in order, but not shuffled ones."""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from logitkit.runtime.compiling import helper

CACHE_LINE = 64
LONGEST = 2048  # Bytes. By then the processor has seen the stream and fetches the rest itself.

_INT32 = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_HINTS = (_INT32(0), _INT32(3), _INT32(1))  # For reading, into every level of the cache, as data.


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """For an intrinsic."""
    signature = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    builder.call(function, [builder.bitcast(pointer, _BYTE_POINTER), *_HINTS])


@intrinsic
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        emit_prefetch(builder, builder.inttoptr(arguments[0], _BYTE_POINTER))

    return numba.void(numba.intp), generate


@helper
def prefetch(address: int, size: int) -> None:
    """Start loading `size` bytes. It is only a hint, so any address is harmless."""
    for line in range(address & -CACHE_LINE, address + min(size, LONGEST), CACHE_LINE):
        _prefetch_line(line)


@intrinsic
def prefetch_lines(_: Any, lines: Any, at: Any) -> Any:
    """`prefetch_lines(lines, at)`: start loading position `at` of each of a tuple of pointers."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        for k in range(len(lines)):
            emit_prefetch(builder, builder.gep(builder.extract_value(arguments[0], k), [arguments[1]]))

    return numba.void(lines, numba.intp), generate


@helper
def prefetch_entry(array: Any, at: int) -> None:
    """Start loading `array[at]` of a contiguous vector."""
    _prefetch_line(numba.intp(array.ctypes.data) + at * array.itemsize)


@helper
def prefetch_entries(array: Any, start: int, stop: int) -> None:
    """Start loading `array[start:stop]` of a contiguous vector."""
    prefetch(numba.intp(array.ctypes.data) + start * array.itemsize, (stop - start) * array.itemsize)
