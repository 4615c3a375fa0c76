"""Our first fits after installation. Numba reads its cache's place on import, so nothing here imports it early."""

from __future__ import annotations

import os

from benchmarks.contenders.job import Job, scratch
from benchmarks.workloads import Problem


def fit(problem: Problem, float32: bool = False) -> Job:
    """The first fit of all, or the first to float32 after one to float64."""
    os.environ["NUMBA_CACHE_DIR"] = str(scratch())
    from logitkit import LogisticRegression

    if float32:
        LogisticRegression().fit(problem.X, problem.y)
    X = problem.X.astype("float32") if float32 else problem.X
    return Job(lambda: LogisticRegression().fit(X, problem.y))
