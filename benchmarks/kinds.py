"""The kinds of row. A row is any function from its name and the run's options to its lines of results."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np

from benchmarks.contenders.commands import LOGITKIT
from benchmarks.measure import Entry, Timing, measure, optimum
from benchmarks.results import Result, duration, megabytes, times

OUR_GAP, PEER_GAP = 1e-9, 1e-8  # above the best objective found, relative to it
ROUGH_GAP = 1e-6  # all that a peer's users need, and so all that it must reach on most real data
UPDATE_GAP = 0.01  # above the held-out loss of one fit to all batches
LEAST_COMPARED = 0.8  # of two programs' estimates; the rest may be missing, or found by different methods
SEARCH_LOOSENING = 100  # a search starts each peer this far above its recorded tolerance
NUMERICAL = {"numpy", "scipy", "pandas", "polars", "numba", "sklearn", "formulaic", "pyarrow", "matplotlib"}


@dataclass(frozen=True)
class Options:
    search: bool = False
    ours_only: bool = False
    check: bool = False

    def time(self, entry: Entry, data: Path, ceiling: np.ndarray | None = None, memory: bool = False) -> Timing:
        return measure(entry, data, ceiling, memory, repeat=not self.check)


Data = Callable[[], Path]
Row = Callable[[str, Options], Iterator[Result]]


@dataclass(frozen=True)
class Race:
    """Ours against the fastest peer that comes close enough to the best objective, if the job has one."""

    data: Data
    ours: Entry
    winners: Sequence[Entry]  # always timed
    others: Sequence[Entry] = ()  # the remaining candidates, timed only in a search
    exact: Entry | None = None  # a peer at a tolerance so tight that it would show a fault in our answer
    peer_gap: float = PEER_GAP
    memory: bool = False

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        data = self.data()
        ours = options.time(self.ours, data, memory=self.memory)
        entries = [] if options.ours_only else [*self.winners, *(self.others if options.search else ())]
        peers, right, notes = self.judge(ours, entries, data, options)
        result = Result(name, duration(ours.seconds), right=right, notes="; ".join(notes))
        if self.memory:
            result = replace(result, memory=_memory(ours, peers, data))
        if peers:
            peer = min(peers, key=lambda timing: timing.seconds)
            speedup = round(peer.seconds / ours.seconds, 3)
            cells = {"peer": peer.title, "peer_figure": duration(peer.seconds), "ratio": times(speedup)}
            result = replace(result, **cells, speedup=speedup)
        elif entries:
            raise RuntimeError(f"No peer reached the accuracy: {result.notes}")
        yield result

    def judge(
        self, ours: Timing, entries: list[Entry], data: Path, options: Options
    ) -> tuple[list[Timing], bool, list[str]]:
        """The peers that reach the accuracy, whether our answer is right, and notes."""
        if ours.objective is None:
            return [options.time(entry, data) for entry in entries], True, []
        best = np.fmin(ours.objective, optimum(self.exact, data) if self.exact else np.inf)
        peers = list(_tightened(entries, data, best + self.peer_gap * abs(best), options))
        best = np.fmin.reduce([best, *(peer.objective for peer in peers)])
        notes = [f"{timing} at {_gap(timing, best):.0e}" for timing in [ours, *peers]]
        return [peer for peer in peers if _gap(peer, best) <= self.peer_gap], _gap(ours, best) <= OUR_GAP, notes


@dataclass(frozen=True)
class Agreement(Race):
    """A race in which no one objective is minimised. Each peer's figures must be within `peer_gap` of ours.

    The distance is relative, or absolute for figures under 1. NaN marks a figure that is not to be compared.
    """

    def judge(
        self, ours: Timing, entries: list[Entry], data: Path, options: Options
    ) -> tuple[list[Timing], bool, list[str]]:
        peers, right, notes = [options.time(entry, data) for entry in entries], True, []
        for peer in peers:
            distances = abs(np.subtract(ours.objective, peer.objective)) / np.maximum(np.abs(peer.objective), 1)
            compared, farthest = np.mean(~np.isnan(distances)), np.fmax.reduce(distances)
            right &= bool(compared >= LEAST_COMPARED and farthest <= self.peer_gap)
            notes.append(f"{peer}, within {farthest:.0e} on {compared:.0%} of the figures")
        return peers, right, notes


def _tightened(entries: list[Entry], data: Path, ceiling: np.ndarray, options: Options) -> Iterator[Timing]:
    """Each peer at the first tolerance that brings it under the ceiling. In a search, candidates may fail."""
    for entry in entries:
        if options.search and "tol" in entry.settings:
            entry = entry(entry.settings["tol"] * SEARCH_LOOSENING)
        try:
            yield options.time(entry, data, ceiling)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            if not options.search:
                raise
            print(f"{entry} was not run to the end: {error}", file=sys.stderr)


def _gap(timing: Timing, best: np.ndarray) -> float:
    return float(np.max((timing.objective - best) / abs(best)))


def _input_bytes(data: Path) -> int:
    problem = joblib.load(data, mmap_mode="r")
    if bed := getattr(problem, "bed", None):
        return bed.stat().st_size
    if (frame := getattr(problem, "frame", getattr(problem, "table", None))) is not None:
        return int(frame.memory_usage().sum())
    return data.stat().st_size


def _memory(ours: Timing, peers: list[Timing], data: Path) -> str:
    """Where the peers are processes, the peaks of whole processes. Otherwise our peak above the input."""
    if peaks := [peer.peak_bytes for peer in peers if peer.peak_bytes and ours.whole_process]:
        return f"{megabytes(ours.peak_bytes)} against {megabytes(min(peaks))}"
    return f"{megabytes(_input_bytes(data))} + {megabytes(ours.peak_bytes)}"


@dataclass(frozen=True)
class Beside:
    """Ours beside a neighbour that is also ours: another call, or the same call on other data."""

    data: Data
    ours: Entry
    label: str  # of the neighbour
    other: Entry | None = None
    other_data: Data | None = None
    same_answer: bool = False

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        ours = options.time(self.ours, self.data())
        other = options.time(self.other or self.ours, (self.other_data or self.data)())
        gap = abs(_gap(ours, np.array(other.objective))) if self.same_answer else 0.0
        cells = duration(ours.seconds), self.label, duration(other.seconds)
        notes = f"the objectives differ by {gap:.0e}" if self.same_answer else ""
        yield Result(name, *cells, f"{times(ours.seconds / other.seconds)} as long", right=gap <= OUR_GAP, notes=notes)


@dataclass(frozen=True)
class Updates:
    """Learning from batches, beside one fit to all rows and beside each peer. The objective is the held-out loss."""

    data: Data
    ours: Entry
    whole: Entry
    peers: dict[str, Entry]  # by the ending of their line's name

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        def figure(timing: Timing) -> str:
            return f"{duration(timing.seconds)}, loss {timing.objective[0]:.4f}"

        def line(row: str, other: Timing) -> Result:
            ratio = f"{times(ours.seconds / other.seconds)} as long"
            return Result(row, figure(ours), other.title, figure(other), ratio, notes=str(other))

        ours, whole = options.time(self.ours, self.data()), options.time(self.whole, self.data())
        yield replace(line(name, whole), right=_gap(ours, np.array(whole.objective)) <= UPDATE_GAP)
        for ending, entry in {} if options.ours_only else self.peers.items():
            yield line(f"{name}-{ending}", options.time(entry, self.data()))


@dataclass(frozen=True)
class Growth:
    """Time, and peak memory with the input, at ten times the rows."""

    tenth: Data
    whole: Data
    ours: Entry

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        files = [self.tenth(), self.whole()]
        small, large = timings = [options.time(self.ours, file, memory=True) for file in files]
        before, after = (_input_bytes(file) + timing.peak_bytes for file, timing in zip(files, timings, strict=True))
        yield Result(
            name,
            f"{duration(small.seconds)} → {duration(large.seconds)}",
            ratio=f"{times(large.seconds / small.seconds)} as long",
            memory=f"{megabytes(before)} → {megabytes(after)}",
        )


@dataclass(frozen=True)
class Once:
    """One call in a fresh process, with whatever it has to import or compile."""

    data: Data
    ours: Entry

    def __call__(self, name: str, options: Options) -> Iterator[Result]:
        yield Result(name, duration(measure(self.ours, self.data(), repeat=False).seconds))


def light_help(name: str, options: Options) -> Iterator[Result]:
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run([LOGITKIT, "--help"], env=variables, capture_output=True, text=True, check=True).stderr
    loaded = NUMERICAL.intersection(log.split())
    yield Result(name, ", ".join(sorted(loaded)) or "None", right=not loaded)
