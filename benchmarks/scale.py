"""The rows for files larger than memory and for a Dask cluster, with their data.

BENCHMARK_SCALE=0.1 takes a tenth of the rows, for a machine short of disk or time.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks import data, workloads
from benchmarks.contenders import scale
from benchmarks.kinds import OUR_GAP, SEARCH_LOOSENING, Options
from benchmarks.measure import Entry, measure, optimum
from benchmarks.results import Result, duration, megabytes, verdict

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
N_FILES, FILE_ROWS, FILE_COLUMNS = 30, int(1_000_000 * SCALE), 30
MOST_BYTES, MOST_PASSES, MOST_READS = 1e9, 7, 2
SAME_MEMORY = 1.2  # at ten times the rows: a fifth more, for the allocator and noise
CLUSTER_GAP = 1e-6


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
    limit = int(MOST_BYTES * SCALE)
    tenth = _afresh(scale.streamed_fit, files[0].with_name("0[0-2].parquet"), limit)
    whole = _afresh(scale.streamed_fit, files[0].with_name("*.parquet"), limit)
    gap, error = scale.distances(files, whole)
    ratio, growth = whole.seconds / (whole.passes * read), whole.peak_bytes / tenth.peak_bytes
    yield Result(
        name,
        duration(whole.seconds),
        f"{gap:.0e}",
        f"reading the files {whole.passes} times with polars",
        duration(whole.passes * read),
        f"{ratio:.3g}× as long",
        f"≤ {MOST_READS}×",
        verdict(ratio <= MOST_READS, gap <= OUR_GAP),
        f"{N_FILES * FILE_ROWS:,} × {FILE_COLUMNS}; standard errors within {error:.0e} of NumPy's",
    )
    yield Result(
        f"{name}-passes",
        str(whole.passes),
        target=f"≤ {MOST_PASSES}",
        verdict=verdict(whole.passes <= MOST_PASSES),
        notes=f"a tenth of the rows: {tenth.passes}, in {duration(tenth.seconds)}",
    )
    yield Result(
        f"{name}-memory",
        megabytes(whole.peak_bytes),
        peer="a tenth of the rows",
        peer_figure=megabytes(tenth.peak_bytes),
        ratio=f"{growth:.3g}×",
        target=f"< {megabytes(MOST_BYTES)}, and ≤ {SAME_MEMORY}×",
        verdict=verdict(whole.peak_bytes < MOST_BYTES and growth <= SAME_MEMORY),
        notes="the whole process",
    )


def cluster_data() -> Path:
    return data.cached(workloads.tall, n=int(5_000_000 * SCALE), p=50)


@dataclass(frozen=True)
class OnCluster:
    """A race on two worker processes that already hold the rows."""

    speedup: float
    winners: Sequence[Entry]
    others: Sequence[Entry]
    exact: Entry

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        best, file = optimum(self.exact, cluster_data())[0], data.cached(cluster_data)
        ours = measure(Entry("logitkit", "scale.cluster_fit"), file)
        gap, peers, notes = ours.objective[0] / best - 1, [], []
        for entry in [] if options.ours_only else [*self.winners, *(self.others if options.search else ())]:
            start = entry(entry.settings["tol"] * SEARCH_LOOSENING) if options.search else entry
            try:
                peers.append(measure(start, file, [best * (1 + CLUSTER_GAP)]))
                print(f"{peers[-1].entry}: {duration(peers[-1].seconds)}", file=sys.stderr)
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                notes.append(f"{entry} was not run to the end: {error}")
        line = {"ours": duration(ours.seconds), "accuracy": f"{max(gap, 0):.0e}", "notes": "; ".join(notes)}
        line["target"] = f"≥ {self.speedup}×, the peer within {CLUSTER_GAP:.0e}"
        if peers:
            peer = min(peers, key=lambda timing: timing.seconds)
            ratio = peer.seconds / ours.seconds
            yield Result(
                name,
                **line,
                peer=str(peer.entry),
                peer_figure=f"{duration(peer.seconds)} at {peer.objective[0] / best - 1:.0e}",
                ratio=f"{ratio:.3g}×",
                verdict=verdict(ratio >= self.speedup, gap <= OUR_GAP),
                speedup=ratio,
                wanted=self.speedup,
                timings=(ours, peer),
            )
        else:
            yield Result(name, **line, verdict="no peer run", timings=(ours,))
        for kind, (scan, *passes) in _afresh(scale.traffic, cluster_data()).items():
            sent = ", ".join(f"{size / 1e3:,.0f}" for size, _ in passes)
            took = ", ".join(f"{seconds * 1e3:,.0f}" for _, seconds in [scan, *passes])
            yield Result(
                f"{name}-traffic{kind}",
                f"{1 + len(passes)} passes; {megabytes(scan[0])} in the first, then {sent} kB",
                notes=f"every byte on the loopback interface, with {scale.CHUNKS} chunks; {took} ms",
            )
