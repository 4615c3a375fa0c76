"""Threads for one fit: a pool of its own, BLAS on one thread, and results in a fixed order.

Blocks do not depend on the number of threads and are added in a fixed order, so results are bitwise reproducible.
No pool outlives a fit, so a forked process inherits none.

threadpoolctl finds the libraries, but what its setters do depends on its version: whether a count holds for the
thread or the process, and (in 3.8) whether a call is ignored because another thread set OpenBLAS's count first.
So OpenBLAS and MKL are set through their own C functions, which also leaves `threadpool_limits` free for the user.
"""

from __future__ import annotations

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from functools import partial
from itertools import product
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import scipy.linalg  # noqa: F401  SciPy brings a second BLAS, which must be loaded to be limited.
from threadpoolctl import ThreadpoolController

from logitkit.runtime.blocks import add, keep_freed_pages, tiles

Item = TypeVar("Item")
T = TypeVar("T")

WORTH_A_THREAD = 2**17  # Reading this many values takes longer than waking a thread.
MOST_BLAS_THREADS = 64  # The OpenBLAS that NumPy and SciPy ship starts no more, however many cores there are.
# NumPy and SciPy rename the functions of the OpenBLAS that they ship.
_OPENBLAS_NAMES = [f"{a}openblas_{{}}_num_threads{b}" for a, b in product(("", "scipy_"), ("", "64_", "_64"))]


class _Pool:
    """It is sized and made on first use, so a small fit pays for neither."""

    def __init__(self, allowed: list[int]) -> None:
        self.allowed = allowed  # The thread counts of BLAS and OpenMP outside the fit.
        self.size = 0
        self.executor: Executor | None = None

    def start(self) -> Executor | None:
        if not self.size:
            self.size = _pool_size(self.allowed)
            if self.size > 1:
                self.executor = ThreadPoolExecutor(self.size, "logitkit", blas_limit.limit_this_thread)
        return self.executor


def _pool_size(allowed: list[int]) -> int:
    """The least of the libraries' counts, within the CPU quota unless the user has chosen them.

    Left alone, a library counts the cores that it can see, and a container's quota hides none of them.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    size = min(allowed, default=cores)
    if size == 1 or (allowed and {cores, min(cores, MOST_BLAS_THREADS)}.isdisjoint(allowed)):
        return size
    from joblib import cpu_count  # Slow to import.

    return min(size, cpu_count())


_current: ContextVar[_Pool | None] = ContextVar("thread_pool", default=None)
_SERIAL = _Pool([1])  # Work that is nested inside a block runs serially, on that block's thread.
if hasattr(os, "register_at_fork"):  # A child that is forked during a fit has none of that fit's threads.
    os.register_at_fork(after_in_child=lambda: _current.set(None))


def thread_pool() -> AbstractContextManager[None]:
    """The scope of one fit, or of any numerical work whose exact result must not depend on threads. It nests."""
    return nullcontext() if _current.get() else _new_pool()


@contextmanager
def _new_pool() -> Iterator[None]:
    keep_freed_pages()
    with blas_limit.held() as allowed:
        own = _Pool(allowed)
        token = _current.set(own)
        try:
            yield
        finally:
            _current.reset(token)
            if own.executor:
                own.executor.shutdown(cancel_futures=True)


def in_order(function: Callable[[Item], T], items: Iterable[Item], values: float = math.inf) -> Iterator[T]:
    """`map` on the current pool's threads, unless each item is known to hold only a few `values`."""
    own = _current.get() or _SERIAL
    if values < WORTH_A_THREAD or (isinstance(items, Sized) and len(items) <= 1) or not (pool := own.start()):
        return map(function, items)
    return (_work_sharing if isinstance(items, Sized) else _pipelined)(function, items, pool, own.size)


def in_runs(function: Callable[[slice], T], n_rows: int, width: int = 1) -> list[T]:
    """The function of each run of rows, on the fit's threads. It suits work that only reads or writes each value."""
    return list(in_order(function, tiles(n_rows, width, WORTH_A_THREAD // 2, 1)))


def shared_sum(function: Callable[[Item], T], items: Sequence[Item], plus: Callable[[T, T], T] = add) -> T:
    """Of the function's results, on the fit's threads, which also share the adding.

    Neighbours are added in pairs, then those pairs, and so on, each by the thread that ends last. So the order of the
    terms is fixed, and few results wait at once.
    """
    if len(items) == 1:
        return function(items[0])
    waiting, whole, lock = dict[tuple[int, int], T](), list[T](), Lock()

    def work(at: int) -> None:
        total, count = function(items[at]), len(items)
        while count > 1:
            if at ^ 1 < count:  # The last of an odd count has no neighbour.
                with lock:
                    if (count, at ^ 1) not in waiting:
                        waiting[count, at] = total
                        return
                    other = waiting.pop((count, at ^ 1))
                total = plus(other, total) if at % 2 else plus(total, other)
            at, count = at // 2, (count + 1) // 2
        whole.append(total)

    list(in_order(work, range(len(items))))
    return whole[0]


def _serial_context() -> Context:
    """For an item's work. It has the caller's settings, such as NumPy's `errstate`, on whichever thread it runs."""
    context = copy_context()
    context.run(_current.set, _SERIAL)
    return context


def _work_sharing(function: Callable[[Item], T], items: Iterable[Item], pool: Executor, size: int) -> Iterator[T]:
    """The caller and the pool's threads take items from one queue. None of them waits idle, since waking is slow."""
    jobs = deque((item, Future[T]()) for item in items)
    results = deque(result for _, result in jobs)

    def work(enough: Callable[[], bool]) -> None:
        while not enough():
            try:
                item, result = jobs.popleft()
            except IndexError:
                return
            try:
                result.set_result(function(item))
            except BaseException as error:
                jobs.clear()
                result.set_exception(error)

    serial = _serial_context()
    try:
        for _ in range(min(size, len(jobs)) - 1):
            pool.submit(serial.copy().run, work, lambda: False)
        while results:
            serial.run(work, results[0].done)
            yield results.popleft().result()
    finally:
        jobs.clear()


def _pipelined(function: Callable[[Item], T], items: Iterable[Item], pool: Executor, size: int) -> Iterator[T]:
    """The caller produces the items, and stays a few ahead of the threads that process them."""
    pending: deque[Future[T]] = deque()
    for item in items:
        pending.append(pool.submit(_serial_context().run, function, item))
        if len(pending) > 2 * size:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


# Holding BLAS to one thread while fits run, and leaving its count as it was.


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
