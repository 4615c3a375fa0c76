"""Every use of Numba's private interface, which may change in any release. Other files use only its documented one."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

from logitkit.runtime.blocks import say_once

COMPILING = "logitkit is compiling its loops for this kind of fit, which takes a few seconds the first time."
# Kernels allocate nothing, so Numba's reference counting (`_nrt`), on which threads would contend, is off.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Kernels have no closures and no expressions of whole arrays, so these passes would search them in vain.
_IDLE_PASSES = {"InlineClosureLikes", "NopythonRewrites"}


def jit_cached(function: Callable[..., Any], fastmath: set[str], checksum: Callable[[Any], str]) -> Any:
    """A function for Python to call. Its machine code is cached on disk, under its `checksum`, where possible."""
    compiled = _jit(function, fastmath=fastmath, pipeline_class=_KernelCompiler)
    compiled._compiler.compile = partial(_announced, compiled._compiler.compile)
    with suppress(RuntimeError):  # Neither the install nor home is writable: each process compiles anew.
        compiled._cache = _KernelCache(function, checksum)
    return compiled


def jit_inlined(function: Callable[..., Any], fastmath: set[str]) -> Any:
    """A function that only compiled code can call."""
    compiled = _jit(
        function, fastmath=fastmath, no_cpython_wrapper=True, forceinline=True, pipeline_class=_HelperCompiler
    )
    # Numba would compile it again for each constant argument, though LLVM folds those anyway.
    template = compiled.get_call_template
    compiled.get_call_template = lambda types, named: template(tuple(map(numba.types.unliteral, types)), named)
    return compiled


def is_intrinsic(value: Any) -> bool:
    return isinstance(value, _Intrinsic)


def _announced(compile: Callable[..., Any], *types: Any) -> Any:
    """Numba comes here only for what its cache lacks."""
    say_once(COMPILING)
    with _garbage_left():
        return compile(*types)


@contextmanager
def _garbage_left() -> Iterator[None]:
    """The compiler makes so many objects that searching them for cycles would add a tenth to its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class _KernelLibrary(JITCodeLibrary):
    """A kernel's LLVM code, with the wrapper that unpacks its arguments."""

    def _optimize_functions(self, module: Any) -> None:
        if module.name != "wrapper":  # It is optimised with the whole library, and once is enough.
            super()._optimize_functions(module)


class _HelperLibrary(JITCodeLibrary):
    """A helper's LLVM code. Each kernel takes a copy, so the original needs no machine code."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.available_externally


class _KernelCompiler(Compiler):
    library_class: type = _KernelLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        pipelines = super().define_pipelines()
        for pipeline in pipelines:
            pipeline.passes = [(step, about) for step, about in pipeline.passes if step.__name__ not in _IDLE_PASSES]
        return pipelines


class _HelperCompiler(_KernelCompiler):
    library_class = _HelperLibrary


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], checksum: Callable[[Any], str]) -> None:
        super().__init__(function)
        self._checksum = partial(checksum, function)  # Not yet: its helpers may be defined further down its file.

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return *super()._index_key(sig, codegen), self._checksum()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it can compile, which is slow. Machine code needs none of that."""
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # A crash can leave a file empty or cut short, and unpickling it can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # With a full disk or a damaged index, the next process compiles again.
            super().save_overload(sig, data)


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile even under NUMBA_DISABLE_JIT, which users set to debug their own code: ours cannot run as Python."""
    if not numba.config.DISABLE_JIT:
        return numba.njit(function, **_OPTIONS, **options)
    with _jit_enabled():
        compiled = numba.njit(function, **_OPTIONS, **options)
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


# The rest is for intrinsics, to which Numba passes its `context` and an llvmlite `builder`.

for_range = cgutils.for_range  # `with for_range(builder, stop, start) as loop` emits a loop over `loop.index`.
stack_variable = cgutils.alloca_once_value  # `stack_variable(builder, value)` points to a copy of the value.


def has_feature(context: Any, name: str) -> bool:
    """Of the processor that is being compiled for, by LLVM's name."""
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")


def llvm_type(context: Any, numba_type: Any) -> Any:
    return context.get_value_type(numba_type)


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """A pointer to the first element."""
    return context.make_array(array_type)(context, builder, array).data


def array_length(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 0)


def make_tuple(context: Any, builder: Any, tuple_type: Any, values: Sequence[Any]) -> Any:
    return context.make_tuple(builder, tuple_type, values)


def cast_number(context: Any, builder: Any, value: Any, given_type: Any, wanted_type: Any) -> Any:
    return context.cast(builder, value, given_type, wanted_type)
