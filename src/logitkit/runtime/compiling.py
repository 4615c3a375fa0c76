"""How kernels are compiled and cached, and how they reach memory by address."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, is_jitted

from logitkit.runtime import lanes, simd

# Kernels allocate nothing, so Numba's reference counts (`_nrt`), which threads would fight over, are off.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning: the doors rely on it.
_REORDERED = {"contract", "reassoc", "nsz"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls, on first use, and keep it on disk where the disk allows."""
    # Numba renews a cache only when the kernel's own file changes, so its name carries its helpers' files.
    function.__qualname__ += f"_{_helpers_checksum(function.__module__):08x}"
    compiled = _jit(function, fastmath=_REORDERED, **_OPTIONS)
    with suppress(RuntimeError):  # Neither the install nor home is writable: each process compiles anew.
        compiled._cache = _CacheIfRoom(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel, which becomes part of each kernel that calls it."""
    return _jit(function, fastmath=_REORDERED, **_INLINED)


def formula(function: Callable[..., Any]) -> Any:
    """Compile scalar arithmetic for kernels, in the order written: its accuracy depends on that order."""
    return _jit(function, fastmath={"contract"}, **_INLINED)


class _CacheIfRoom(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # On a full disk, the next process compiles again.
            super().save_overload(sig, data)


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    """Even under NUMBA_DISABLE_JIT, which people set to debug their own code: these loops cannot run as Python."""
    if not numba.config.DISABLE_JIT:
        return numba.njit(function, **options)
    with _jit_enabled():
        compiled = numba.njit(function, **options)
    compiled.compile = _jit_enabled()(compiled.compile)
    return compiled


@contextmanager
def _jit_enabled() -> Iterator[None]:
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def _helpers_checksum(module: str) -> int:
    """Of the runtime's files, and of every other whose compiled functions the module can reach."""
    reached, waiting = {__name__, lanes.__name__, simd.__name__}, [module]
    while waiting:
        for value in vars(sys.modules[waiting.pop()]).values():
            if is_jitted(value) and value.__module__ not in reached | {module}:
                reached.add(value.__module__)
                waiting.append(value.__module__)
    return zlib.crc32(b"".join(map(_source, sorted(reached))))


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """`pointer(address, like)`: the numbers at an address, of the type of the scalar `like`."""
    result = numba.types.CPointer(like)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(address, like), generate
