"""The rows for files larger than memory and for a Dask cluster, with their data.

BENCHMARK_SCALE=0.1 takes a tenth of the rows, for a machine short of disk or time.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks import data, workloads
from benchmarks.contenders import scale
from benchmarks.kinds import OUR_GAP, Options
from benchmarks.results import Result, duration, megabytes, times

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
N_FILES, FILE_ROWS, FILE_COLUMNS = 30, int(1_000_000 * SCALE), 30
MEMORY_LIMIT, CLUSTER_ROWS = int(1e9 * SCALE), int(5_000_000 * SCALE)


def parquet_files() -> list[Path]:
    """Correlated columns under one model, compressed as pandas and Spark do it. Each file is made once."""
    import polars as pl

    folder = data.FOLDER / f"parquet-{N_FILES}x{FILE_ROWS}"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number:02}.parquet" for number in range(N_FILES)]
    truth = np.random.default_rng(0).standard_normal(FILE_COLUMNS) / 3
    for number, file in enumerate(files):
        if not file.exists():
            rng = np.random.default_rng([1, number])
            columns = rng.standard_normal((FILE_COLUMNS, FILE_ROWS))
            for j in range(1, FILE_COLUMNS):
                columns[j] = 0.8 * columns[j - 1] + 0.6 * columns[j]
            y = (rng.random(FILE_ROWS) < expit(truth @ columns - 1)).astype(np.int8)
            frame = pl.DataFrame({"y": y} | {f"x{j}": column for j, column in enumerate(columns)})
            frame.write_parquet(file.with_suffix(".part"), compression="snappy")
            file.with_suffix(".part").replace(file)
    return files


def _afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def streamed(name: str, options: Options) -> Iterator[Result]:
    """A fit with standard errors, against the time that reading alone takes."""
    files = parquet_files()
    read = _afresh(scale.read_seconds, files)  # first, so that the fit too finds the files in the page cache
    _afresh(scale.streamed_fit, files[0].with_name("00*"), "1MB")  # compiles
    tenth = _afresh(scale.streamed_fit, files[0].with_name("0[0-2].parquet"), MEMORY_LIMIT)
    whole = _afresh(scale.streamed_fit, files[0].with_name("*.parquet"), MEMORY_LIMIT)
    gap, error = scale.distances(files, whole)
    yield Result(
        name,
        f"{duration(whole.seconds)} in {whole.passes} passes",
        f"Reading the files {whole.passes} times with polars",
        duration(whole.passes * read),
        f"{times(whole.seconds / (whole.passes * read))} as long",
        f"{megabytes(whole.peak_bytes)}; {megabytes(tenth.peak_bytes)} at a tenth of the rows",
        right=bool(gap <= OUR_GAP),
        notes=f"{N_FILES * FILE_ROWS:,} rows; at {gap:.0e}; standard errors within {error:.0e} of NumPy's",
    )


def cluster_data(n: int = CLUSTER_ROWS) -> Path:
    return data.cached(workloads.tall, n=n, p=50)


def traffic(name: str, options: Options) -> Iterator[Result]:
    """Every byte on the loopback interface."""
    for kind, ((first, _), *later) in _afresh(scale.traffic, cluster_data()).items():
        most = max(size for size, _ in later)
        yield Result(
            name + kind, f"{1 + len(later)} passes: {megabytes(first)}, then at most {most / 1e3:,.0f} kB each"
        )
