"""Threads for one fit: a pool of its own, BLAS on one thread, and results in a fixed order.

Blocks do not depend on the number of threads and are added in order, so neither do the answer's bits.
No pool outlives a fit, so a forked process inherits none.
"""

from __future__ import annotations

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  SciPy brings a second BLAS, which must be loaded to be limited.
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
T = TypeVar("T")

WORTH_A_THREAD = 2**17  # Values that take longer to read than a thread takes to wake.


class _BlasLimit:
    """BLAS's thread count is global, so fits that overlap share one limit and the last lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.libraries: list[Any] = []
        self.modules_seen = 0
        self.saved: list[tuple[Any, int]] = []

    def acquire(self) -> int:
        """Limit BLAS to one thread, and return how many threads the user allows."""
        with self.lock:
            if not self.holders:
                if self.modules_seen != len(sys.modules):  # Looking for libraries costs as much as a small fit.
                    self.libraries = ThreadpoolController().lib_controllers
                    self.modules_seen = len(sys.modules)
                self.saved = [(lib, lib.num_threads) for lib in self.libraries if lib.user_api == "blas"]
                for library, _ in self.saved:
                    library.set_num_threads(1)
            self.holders += 1
            limits = [count for _, count in self.saved]
            limits += [lib.num_threads for lib in self.libraries if lib.user_api == "openmp"]
        return min(filter(None, limits), default=0) or os.cpu_count() or 1

    def release(self) -> None:
        with self.lock:
            self.holders = max(self.holders - 1, 0)
            if not self.holders:
                for library, count in self.saved:
                    library.set_num_threads(count)

    def after_fork(self) -> None:
        """The threads that held the limit do not exist in the child."""
        self.lock = threading.Lock()
        if self.holders:
            self.holders = 1
            self.release()


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.after_fork)

_team: ContextVar[tuple[ThreadPoolExecutor | None, int] | None] = ContextVar("team", default=None)
_ALONE = None, 1  # A thread that meets more blocks inside its own takes them by itself.


def team() -> AbstractContextManager[None]:
    """The scope of one fit, or of any numerical work whose bits must not depend on threads. It nests."""
    return nullcontext() if _team.get() else _new_team()


@contextmanager
def _new_team() -> Iterator[None]:
    size = _blas_limit.acquire()
    pool = ThreadPoolExecutor(size, "logitkit", _team.set, (_ALONE,)) if size > 1 else None
    token = _team.set((pool, size))
    try:
        yield
    finally:
        _team.reset(token)
        try:
            if pool:
                pool.shutdown(cancel_futures=True)
        finally:
            _blas_limit.release()


def in_order(function: Callable[[Item], T], items: Iterable[Item], values: float = math.inf) -> Iterator[T]:
    """`map` on the current team's threads, unless each item is known to hold only a few `values`."""
    pool, size = _team.get() or _ALONE
    if pool is None or values < WORTH_A_THREAD or (isinstance(items, Sized) and len(items) == 1):
        return map(function, items)
    return (_side_by_side if isinstance(items, Sized) else _behind)(function, items, pool, size)


def _side_by_side(function: Callable[[Item], T], items: Iterable[Item], pool: Executor, size: int) -> Iterator[T]:
    """The caller is one of the threads, and each takes the next item. None sleeps, since waking is slow."""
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

    alone = copy_context()
    alone.run(_team.set, _ALONE)
    try:
        for _ in range(min(size, len(jobs)) - 1):
            pool.submit(work, lambda: False)
        while results:
            alone.run(work, results[0].done)
            yield results.popleft().result()
    finally:
        jobs.clear()


def _behind(function: Callable[[Item], T], items: Iterable[Item], pool: Executor, size: int) -> Iterator[T]:
    """The caller makes the items, a few ahead of the threads."""
    pending: deque[Future[T]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > 2 * size:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
