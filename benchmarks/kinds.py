"""The kinds of row. A row is any function from the run's options to its lines of results."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
from scipy import sparse

from benchmarks.contenders.commands import LOGITKIT
from benchmarks.data import Coded
from benchmarks.measure import Entry, Timing, measure, optimum
from benchmarks.results import WRONG, Result, duration, megabytes, verdict
from benchmarks.studies import Study

OUR_GAP, PEER_GAP = 1e-9, 1e-8  # above the best objective found, relative to it
ROUGH_GAP = 1e-6  # all that a peer's users need, and so all that it must reach on real data
SEARCH_LOOSENING = 100  # a search starts each peer this far above its recorded tolerance
GROWTH_LIMIT = 12  # at ten times the rows: proportion, and a fifth more for caches and noise
ROW_VECTORS, COLUMN_VECTORS = 10, 50  # a solver's float64 vectors: per-row terms, and L-BFGS pairs
GROUPED_VECTORS = 40  # with groups, the Hessian is found from several points at once
NUMERICAL = {"numpy", "scipy", "pandas", "polars", "numba", "sklearn", "formulaic", "pyarrow", "matplotlib"}
READ = Entry("one read of X", "ours.read")


@dataclass(frozen=True)
class Options:
    search: bool = False
    ours_only: bool = False


Data = Callable[[], Path]
Row = Callable[[str, Options], Iterator[Result]]


@dataclass(frozen=True)
class Race:
    """Ours against the fastest peer that reaches the accuracy."""

    data: Data
    ours: Entry
    speedup: float
    winners: Sequence[Entry]  # always timed
    others: Sequence[Entry] = ()  # the remaining candidates, timed only in a search
    exact: Entry | None = None  # finds the optimum; None where the job has none
    read: bool = False
    memory_saving: float | None = None  # of whole processes
    peer_gap: float = PEER_GAP

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        data = self.data()
        best = optimum(self.exact, data) if self.exact else None
        ours = measure(self.ours, data)
        peers, notes = self._time_peers(data, best, options)
        accuracy, accurate = "", True
        if best is not None:
            best = np.fmin.reduce([best, *(timing.objective for timing in [ours, *peers])])
            accuracy, accurate = f"{_gap(ours, best):.0e}", _gap(ours, best) <= OUR_GAP
            notes += [f"{peer.entry} fell short" for peer in peers if _gap(peer, best) > self.peer_gap]
            peers = [peer for peer in peers if _gap(peer, best) <= self.peer_gap]
        if not accurate:
            notes.append(f"ours is not within {OUR_GAP:.0e}")
        if self.read:
            notes.append(f"{READ.label}: {duration(measure(READ, data).seconds)}")
        target = f"≥ {self.speedup:.3g}×"
        line = {"ours": duration(ours.seconds), "accuracy": accuracy, "target": target, "notes": "; ".join(notes)}
        if not peers:
            yield Result(name, **line, verdict="no peer run" if accurate else WRONG, timings=(ours,))
            return
        peers.sort(key=lambda timing: timing.seconds)
        peer, ratio = peers[0], peers[0].seconds / ours.seconds
        yield Result(
            name,
            **line,
            peer=str(peer.entry),
            peer_figure=duration(peer.seconds) + ("" if best is None else f" at {_gap(peer, best):.0e}"),
            ratio=f"{ratio:.3g}×",
            verdict=verdict(ratio >= self.speedup, accurate),
            speedup=None if peer.entry.label == "logitkit" else ratio,
            wanted=self.speedup,
            timings=(ours, *peers),
        )
        if self.memory_saving:
            lean = min(peers, key=lambda timing: timing.peak_bytes)
            ratio = lean.peak_bytes / ours.peak_bytes
            cells = (megabytes(ours.peak_bytes), "", str(lean.entry), megabytes(lean.peak_bytes), f"{ratio:.3g}×")
            yield Result(f"{name}-memory", *cells, f"≥ {self.memory_saving}×", verdict(ratio >= self.memory_saving))

    def _time_peers(self, data: Path, best: np.ndarray | None, options: Options) -> tuple[list[Timing], list[str]]:
        ceiling = None if best is None else (best + self.peer_gap * abs(best)).tolist()
        timings, notes = [], []
        for entry in [*self.winners, *(self.others if options.search else ())]:
            if options.ours_only and entry.label != "logitkit":
                continue
            if options.search and ceiling and "tol" in entry.settings:
                entry = entry(entry.settings["tol"] * SEARCH_LOOSENING)
            try:
                timings.append(measure(entry, data, ceiling))
            except (RuntimeError, subprocess.SubprocessError) as error:
                reason = "too slow" if isinstance(error, subprocess.TimeoutExpired) else error
                notes.append(f"{entry} was not run to the end: {reason}")
            else:
                if options.search:
                    print(f"{timings[-1].entry}: {duration(timings[-1].seconds)}", file=sys.stderr)
        return timings, notes


def _gap(timing: Timing, best: np.ndarray) -> float:
    return float(np.max((timing.objective - best) / abs(best)))


def _sizes(data: Path) -> tuple[int, int]:
    """Bytes of the input, and of the vectors that a solver may keep."""
    problem = joblib.load(data, mmap_mode="r")
    if isinstance(problem, Study):
        return int(problem.table.memory_usage().sum()), 8 * GROUPED_VECTORS * len(problem.table)
    X, logits = problem.X, max(1, int(problem.y.max()))
    vectors = 8 * (ROW_VECTORS * X.shape[0] + COLUMN_VECTORS * X.shape[1] * logits)
    if isinstance(problem, Coded):
        return int(problem.frame.memory_usage().sum()), vectors
    return X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes, vectors


@dataclass(frozen=True)
class Memory:
    """Peak memory above the input, as a share of it."""

    data: Data
    ours: Entry
    share: float

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        timing = measure(self.ours, self.data(), memory=True, repeat=False)
        share = timing.peak_bytes / _sizes(self.data())[0]
        cells = {"ratio": f"{share:.1%} of X", "target": f"< {self.share:.0%}", "timings": (timing,)}
        yield Result(name, megabytes(timing.peak_bytes), **cells, verdict=verdict(share < self.share))


@dataclass(frozen=True)
class Growth:
    """Time and memory at ten times the rows; and memory within the input's size and the solver's vectors."""

    tenth: Data
    whole: Data
    ours: Entry

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        timings = small, large = [measure(self.ours, data(), memory=True) for data in (self.tenth, self.whole)]
        size, vectors = _sizes(self.whole())
        held = _sizes(self.tenth())[0] + small.peak_bytes, size + large.peak_bytes
        for kind, show, (before, after) in [
            ("time", duration, (small.seconds, large.seconds)),
            ("memory", megabytes, held),
        ]:
            yield Result(
                f"{name}-{kind}",
                f"{show(before)} → {show(after)}",
                ratio=f"{after / before:.3g}×",
                target=f"≤ {GROWTH_LIMIT}×",
                verdict=verdict(after <= GROWTH_LIMIT * before),
                notes="input included" if kind == "memory" else "",
                timings=tuple(timings),
            )
        yield Result(
            f"{name}-above-input",
            megabytes(large.peak_bytes),
            target=f"≤ {megabytes(size)} of input + {megabytes(vectors)} of vectors",
            verdict=verdict(large.peak_bytes <= size + vectors),
        )


@dataclass(frozen=True)
class Deadline:
    data: Data
    ours: Entry
    seconds: float

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        timing = measure(self.ours, self.data(), repeat=False)
        cells = {"target": f"< {duration(self.seconds)}", "verdict": verdict(timing.seconds < self.seconds)}
        yield Result(name, duration(timing.seconds), **cells, timings=(timing,))


def light_help(name: str, options: Options) -> Iterator[Result]:
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run([LOGITKIT, "--help"], env=variables, capture_output=True, text=True, check=True).stderr
    loaded = NUMERICAL.intersection(log.split())
    found = ", ".join(sorted(loaded)) or "none"
    yield Result(name, f"loads {found}", target="no numerical library", verdict=verdict(not loaded))
