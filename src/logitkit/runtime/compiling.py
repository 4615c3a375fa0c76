"""How kernels are compiled and cached, and how they reach memory by address."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic, is_jitted

from logitkit.runtime.numba_internals import jit_cached, jit_inlined, llvm_type

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning: the input checks rely on it.
_REORDERED = {"contract", "reassoc", "nsz"}
# They hold the compiler's options and the intrinsics, which any kernel may depend on.
_COMPILER_FILES = [file for file in sorted(Path(__file__).parent.glob("*.py")) if b"numba" in file.read_bytes()]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls, on first use, and keep it on disk where the disk allows."""
    # Numba invalidates a cache only when the kernel's own file changes, so a checksum of its helpers joins its name.
    function.__qualname__ += f"_{_helpers_checksum(function.__module__):08x}"
    return jit_cached(function, _REORDERED)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel, which becomes part of each kernel that calls it."""
    return jit_inlined(function, _REORDERED)


def formula(function: Callable[..., Any]) -> Any:
    """Compile scalar arithmetic for kernels, in the order written: its accuracy depends on that order."""
    return jit_inlined(function, {"contract"})


def _helpers_checksum(module: str) -> int:
    """Of the compiler's files, and of each file whose helpers the module can reach."""
    reached, waiting = {module}, [module]
    while waiting:
        for value in vars(sys.modules[waiting.pop()]).values():
            if is_jitted(value) and value.__module__ not in reached:
                reached.add(value.__module__)
                waiting.append(value.__module__)
    files = [str(sys.modules[name].__file__) for name in sorted(reached - {module})]
    return zlib.crc32(b"".join(map(_source, [*_COMPILER_FILES, *files])))


@cache
def _source(file: str | Path) -> bytes:
    return Path(file).read_bytes()


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """`pointer(address, like)`: the numbers at an address, of the type of the scalar `like`."""
    result = numba.types.CPointer(like)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], llvm_type(context, result))

    return result(address, like), generate
