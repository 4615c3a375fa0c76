"""Fits to Parquet files and on a Dask cluster. The peer's environment has no logitkit, so imports wait."""

from __future__ import annotations

import atexit
import time
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import joblib
import numpy as np
from scipy.special import expit

from benchmarks.contenders.job import Job, information, log_loss
from benchmarks.contenders.peers import sklearn
from benchmarks.worker import _status_bytes

CHUNKS = 16  # of 125 MB, which is about Dask's default


class Streamed(NamedTuple):
    seconds: float
    passes: int
    peak_bytes: int
    coef: np.ndarray
    std_err: np.ndarray


def streamed_fit(pattern: Path, memory_limit: int | str) -> Streamed:
    from logitkit import fit
    from logitkit.matrices.partitioned import Stream

    with mock.patch.object(Stream, "sum", autospec=True, side_effect=Stream.sum) as passes:
        start = time.perf_counter()
        model = fit("y ~ .", str(pattern), memory_limit=memory_limit)
        answers = model.coef.to_numpy(), model.std_err.to_numpy()
        return Streamed(time.perf_counter() - start, passes.call_count, _status_bytes("VmHWM"), *answers)


def read_seconds(files: list[Path]) -> float:
    """The least of two tries at each of polars' ways to decode every value and keep none."""
    import polars as pl

    times = []
    for read in 2 * [lambda: map(pl.read_parquet, files), lambda: pl.scan_parquet(files).collect_batches()]:
        start = time.perf_counter()
        for _ in read():
            pass
        times.append(time.perf_counter() - start)
    return min(times)


def distances(files: list[Path], fit: Streamed) -> tuple[float, float]:
    """By NumPy, and relative: what a Newton step would still gain, and the largest error in `std_err`."""
    import polars as pl

    loss, gradient, hessian = 0.0, 0.0, 0.0
    for frame in map(pl.read_parquet, files):
        X, y = frame.drop("y").to_numpy(), frame["y"].to_numpy()
        probability = expit(X @ fit.coef[1:] + fit.coef[0])
        loss += log_loss(y, probability)
        gradient += np.append(np.sum(probability - y), (probability - y) @ X)
        hessian += information(X, fit.coef[0], fit.coef[1:])
    covariance = np.linalg.inv(hessian)
    error = np.abs(fit.std_err / np.sqrt(covariance.diagonal()) - 1).max()
    return gradient @ covariance @ gradient / 2 / loss, error


def _load(file: Path, field: str, start: int, stop: int) -> np.ndarray:
    return np.array(getattr(joblib.load(file, mmap_mode="r"), field)[start:stop])


@cache
def _on_workers(file: Path, chunks: int) -> tuple[Any, Any, Any]:
    """The problem, and its X and y on a new cluster, each worker with half of the rows."""
    import dask.array as da
    from distributed import Client, wait

    local = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    client = Client(n_workers=2, threads_per_worker=1, memory_limit=0, host="127.0.0.1", **local)
    atexit.register(client.shutdown)
    problem, workers = joblib.load(file, mmap_mode="r"), list(client.nthreads())
    edges = list(pairwise(np.linspace(0, len(problem.y), chunks + 1, dtype=int).tolist()))
    arrays = []
    for field in ("X", "y"):
        like, pieces = getattr(problem, field), []
        for number, (start, stop) in enumerate(edges):
            piece = client.submit(_load, file, field, start, stop, workers=workers[2 * number // chunks])
            pieces.append(da.from_delayed(piece, (stop - start, *like.shape[1:]), like.dtype))
        arrays.append(da.concatenate(pieces).persist())
    wait(arrays)
    return problem, *arrays


def cluster_fit(file: Path) -> Job:
    from logitkit import LogisticRegression

    problem, X, y = _on_workers(file, CHUNKS)
    model = LogisticRegression(alpha=problem.alpha)
    return Job(lambda: model.fit(X, y), lambda m: problem.objective(m.coef_, m.intercept_), compiles=True)


def dask_ml(file: Path, solver: str, tol: float, chunks: int = CHUNKS) -> Job:
    """Without its scaling, and with the intercept's column added once rather than in every pass."""
    from dask_ml.linear_model import LogisticRegression
    from dask_ml.linear_model.utils import add_intercept

    problem, X, y = _on_workers(file, chunks)
    more = {"normalize": False} | ({"reltol": tol, "abstol": tol / 100} if solver == "admm" else {})
    model = LogisticRegression(
        C=1 / problem.alpha, solver=solver, tol=tol, fit_intercept=False, max_iter=1000, solver_kwargs=more
    )
    return Job(
        lambda: model.fit(add_intercept(X).persist(), y).coef_,
        lambda coef: problem.objective(coef[:-1], coef[-1:]),
        compiles=True,  # The workers import it.
    )


def exact(file: Path, **settings: Any) -> Job:
    """scikit-learn on the same rows, in memory."""
    return sklearn(joblib.load(file), **settings)


def traffic(file: Path) -> dict[str, list[tuple[int, float]]]:
    """The bytes and seconds of each pass: for the ridge, and for a fit with standard errors."""
    import psutil

    from logitkit import LogisticRegression
    from logitkit.backends.dask.parts import DaskParts

    (problem, X, y), passes, original = _on_workers(file, CHUNKS), [], DaskParts.sum

    def counters() -> np.ndarray:
        return np.array([psutil.net_io_counters(pernic=True)["lo"].bytes_sent, time.perf_counter()])

    def measured(*arguments: Any) -> Any:
        before, total = counters(), original(*arguments)
        passes.append(tuple(counters() - before))
        return total

    found = {}
    for kind, alpha in 2 * [("", problem.alpha), ("-errors", 0)]:  # The first round compiles.
        with mock.patch.object(DaskParts, "sum", measured):
            LogisticRegression(alpha=alpha).fit(X, y)
        found[kind], passes = passes, []
    return found
