"""How well a fit would use many cores, measured on any machine.

The fit runs on one thread, and every item that it would hand to a thread is timed. What is left is serial. Dealing the
items out to 16 threads then gives the time that they would take if memory were no limit.
"""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import joblib

import logitkit as lk
from benchmarks.kinds import Data, Options
from benchmarks.results import Result, duration, times
from logitkit.runtime import threads

THREADS, RUNS = 16, 3


@dataclass(frozen=True)
class SerialShare:
    data: Data

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        problem = joblib.load(self.data())
        model = lk.LogisticRegression(alpha=problem.alpha, l1_ratio=problem.l1_ratio)
        total, rounds = min(timed_rounds(lambda: model.fit(problem.X, problem.y)) for _ in range(RUNS))
        serial = total - sum(map(sum, rounds))
        ceiling = times(total / (serial + sum(map(makespan, rounds))))
        yield Result(name, f"{serial / total:.1%} of {duration(total)} is serial", ratio=f"At most {ceiling}")


def timed_rounds(work: Callable[[], Any]) -> tuple[float, list[list[float]]]:
    """The whole time, and that of each item in each round of shared work."""
    rounds: list[list[float]] = []

    def one_by_one(function: Callable[[Any], Any], items: Iterable[Any], *_: Any) -> Iterator[Any]:
        rounds.append(seconds := [])
        for item in items:
            start, outer = time.perf_counter(), threads._current.set(threads._SERIAL)
            result = function(item)
            threads._current.reset(outer)
            seconds.append(time.perf_counter() - start)
            yield result

    with mock.patch.multiple(threads, _work_sharing=one_by_one, _pipelined=one_by_one):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start, rounds


def makespan(seconds: list[float]) -> float:
    """When each item goes to the thread that is free first."""
    free = [0.0] * THREADS
    for own in seconds:
        heapq.heapreplace(free, free[0] + own)
    return max(free)
