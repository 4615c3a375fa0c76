"""How kernels are compiled and cached, and how they reach memory by address."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, is_jitted

from logitkit.runtime import numba_internals
from logitkit.runtime.numba_internals import is_intrinsic, jit_cached, jit_inlined, llvm_type

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning: the input checks rely on it.
_REORDERED = {"contract", "reassoc", "nsz"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls, on first use, and keep it on disk where the disk allows."""
    return jit_cached(function, _REORDERED, checksum)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel, which becomes part of each kernel that calls it."""
    return jit_inlined(function, _REORDERED)


def formula(function: Callable[..., Any]) -> Any:
    """Compile scalar arithmetic for kernels, in the order written: its accuracy depends on that order."""
    return jit_inlined(function, {"contract"})


@cache
def checksum(function: Callable[..., Any]) -> str:
    """Of all that becomes part of a function's machine code: the compiler's options, and whatever its code names.

    It joins the key of the cache, since Numba itself looks only at the kernel's own file.
    """
    parts = [_source(__file__), _source(numba_internals.__file__), repr(function.__defaults__)]
    for code in _with_nested(function.__code__):
        literals = [value for value in code.co_consts if not isinstance(value, CodeType)]
        named = [function.__globals__[name] for name in code.co_names if name in function.__globals__]
        parts += [code.co_code.hex(), *code.co_names, *(_described(value, code) for value in literals + named)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _with_nested(value)


def _described(value: Any, user: CodeType) -> str:
    """A text that changes with the value, and is the same in every process."""
    if is_jitted(value):
        return f"{sorted(value.targetoptions['fastmath'])} {checksum(value.py_func)}"
    if is_intrinsic(value):  # It is built by plain Python, which may use anything in its file.
        return _source(inspect.getfile(value.__wrapped__))
    if isinstance(value, ModuleType) and value.__name__.startswith("logitkit."):
        return repr([_described(vars(value)[name], user) for name in user.co_names if name in vars(value)])
    if isinstance(value, ModuleType | type):
        return f"{value.__name__} {getattr(value, '_fields', '')}"
    return repr((value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value)


@cache
def _source(file: str) -> str:
    return Path(file).read_text("utf-8")


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """`pointer(address, like)`: the numbers at an address, of the type of the scalar `like`."""
    result = numba.types.CPointer(like)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], llvm_type(context, result))

    return result(address, like), generate
