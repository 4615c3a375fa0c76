"""A fit on all cores beside the same fit on one. With only a few cores the rows are left out."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

import logitkit as lk
from benchmarks.kinds import Data, Options
from benchmarks.results import Result, duration, times

FEWEST_CORES, RUNS = 8, 5


@dataclass(frozen=True)
class OnAllCores:
    data: Data

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        if joblib.cpu_count() < FEWEST_CORES:
            print(f"{name} needs {FEWEST_CORES} cores or more, and is left out.", file=sys.stderr)
            return
        problem = joblib.load(self.data())
        model = lk.LogisticRegression(alpha=problem.alpha, l1_ratio=problem.l1_ratio)
        together, coef = least_time(lambda: model.fit(problem.X, problem.y)), model.coef_
        with threadpool_limits(1):
            alone = least_time(lambda: model.fit(problem.X, problem.y))
        right = bool(model.diagnosis_.converged and np.array_equal(coef, model.coef_))
        yield Result(name, duration(together), "One thread", duration(alone), times(alone / together), right=right)


def least_time(work: Callable[[], Any], wait: Callable[[], None] = lambda: None) -> float:
    seconds = []
    for _ in range(RUNS):
        wait()
        start = time.perf_counter()
        work()
        wait()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
