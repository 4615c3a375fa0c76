"""Holding BLAS to one thread while fits run, and leaving its count as it was.

threadpoolctl finds the libraries, but what its setters do depends on its version: whether a count holds for the
thread or the process, and (in 3.8) whether a call is ignored because another thread set OpenBLAS's count first.
So OpenBLAS and MKL are set through their own C functions, which also leaves `threadpool_limits` free for the user.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import scipy.linalg  # noqa: F401  SciPy brings a second BLAS, which must be loaded to be limited.
from threadpoolctl import ThreadpoolController

# NumPy and SciPy rename the functions of the OpenBLAS that they ship.
_OPENBLAS_NAMES = [f"{a}openblas_{{}}_num_threads{b}" for a, b in product(("", "scipy_"), ("", "64_", "_64"))]


class _ThreadCount(NamedTuple):
    get: Callable[[], int]
    swap: Callable[[int], int]  # Sets it, and returns the argument that would undo that.
    per_thread: bool  # Otherwise the whole process has one.


def _thread_counts(library: Any) -> Iterator[_ThreadCount]:
    """The thread counts that control one of threadpoolctl's libraries."""
    c, read, write = library.dynlib, library.get_num_threads, library.set_num_threads
    if library.internal_api == "mkl":
        yield _ThreadCount(c.MKL_Get_Max_Threads, c.MKL_Set_Num_Threads_Local, True)
        return
    if library.internal_api == "openblas":
        if library.threading_layer == "openmp" and hasattr(c, "omp_set_num_threads"):
            swap = partial(_swap, c.omp_get_max_threads, c.omp_set_num_threads)
            yield _ThreadCount(c.omp_get_max_threads, swap, True)
            # OpenBLAS 0.3.34 hangs if its own count, once set, exceeds OpenMP's. So set it only if threadpoolctl does.
            if _follows(read, swap):
                return
        if name := next((name for name in _OPENBLAS_NAMES if hasattr(c, name.format("set"))), None):
            read, write = c[name.format("get")], c[name.format("set")]
    yield _ThreadCount(read, partial(_swap, read, write), False)


def _follows(read: Callable[[], int], swap: Callable[[int], int]) -> bool:
    """Whether the count that `read` gives is the one that `swap` sets."""
    other = read() + 1
    before = swap(other)
    try:
        return read() == other
    finally:
        swap(before)


def _swap(read: Callable[[], int], write: Callable[[int], Any], count: int) -> int:
    before = read()
    write(count)
    return before


class _BlasLimit:
    """Concurrent fits share the limit on a process-wide thread count, and the last to end lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        self.saved: list[tuple[_ThreadCount, int]] = []  # The process's counts, as the first holder found them.
        self.counts: list[_ThreadCount] = []
        self.openmp: list[Any] = []
        self.modules_seen = 0

    @contextmanager
    def held(self) -> Iterator[list[int]]:
        """Hold BLAS to one thread, and yield the count that each BLAS and OpenMP library would have otherwise."""
        holder, undo = object(), []
        try:
            with self.lock:
                if not self.holders:
                    self._find_libraries()
                    self.saved = [(count, count.get()) for count in self.counts if not count.per_thread]
                self.holders.add(holder)
                allowed = [count.get() for count in self.counts if count.per_thread]
                allowed += [library.num_threads for library in self.openmp]
                undo = self.limit_this_thread()  # First in and last out, as OpenBLAS's setter also sets OpenMP's count.
                for count, saved in self.saved:
                    found = count.swap(1)
                    allowed.append(saved if found == 1 else found)  # The user may have set it since it was saved.
            yield [count for count in allowed if count]
        finally:
            with self.lock:
                if self.holders == {holder}:
                    self._lift()
                self.holders.discard(holder)
            for count, before in undo:
                count.swap(before)

    def limit_this_thread(self) -> list[tuple[_ThreadCount, int]]:
        """All that a new thread needs while the limit is held. It returns what would undo it."""
        return [(count, count.swap(1)) for count in self.counts if count.per_thread]

    def after_fork(self) -> None:
        """The fits that held the limit do not go on in the child."""
        self.lock = threading.Lock()
        if self.holders:
            self._lift()
            self.holders.clear()

    def _lift(self) -> None:
        for count, saved in self.saved:
            if count.get() == 1:  # Any other count was set by the user in the meantime, and stays.
                count.swap(saved)

    def _find_libraries(self) -> None:
        if self.modules_seen != len(sys.modules):  # Looking costs as much as a small fit.
            libraries = ThreadpoolController().lib_controllers
            self.counts = [count for each in libraries if each.user_api == "blas" for count in _thread_counts(each)]
            self.openmp = [library for library in libraries if library.user_api == "openmp"]
            self.modules_seen = len(sys.modules)


blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blas_limit.after_fork)
