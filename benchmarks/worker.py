"""Time one contender on one data set, in a fresh process. The request and the reply are JSON files."""

from __future__ import annotations

import ctypes
import gc
import importlib
import importlib.metadata
import json
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from benchmarks.contenders.job import Job

REPEAT_SECONDS = 3.0  # calls are repeated until this is spent, and the fastest counts
TIGHTEST = 1e-16


def _timed(job: Job) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = job.run()
    return getattr(answer, "seconds", None) or time.perf_counter() - start, answer


def _tighter(tol: float) -> float:
    """The next of …, 3e-4, 1e-4, 3e-5, …"""
    return float(f"{10 ** ((round(2 * np.log10(tol)) - 1) / 2):.0e}")


def _status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _extra_bytes(job: Job) -> int:
    """How far one call lifts resident memory, on Linux. Freed pages go back first, so reuse counts."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    job.run()
    return _status_bytes("VmHWM") - before


def measure(request: dict[str, Any]) -> dict[str, Any]:
    """Tighten the setting `tol` until the objective is under the request's ceiling, then repeat the call."""
    module, function = request["contender"].split(".")
    prepare = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)
    data, settings = joblib.load(request["data"]), request["settings"]
    job = prepare(data, **settings)
    if job.compiles and (request["repeat"] or request["memory"]):
        job.run()
    while True:
        seconds, answer = _timed(job)
        objective = np.atleast_1d(job.objective(answer)) if job.objective else None
        ceiling = request["ceiling"]
        if ceiling is None or "tol" not in settings or np.all(objective <= ceiling):
            break
        settings["tol"] = _tighter(settings["tol"])
        if settings["tol"] < TIGHTEST:
            raise RuntimeError("no tolerance reaches the accuracy")
        job = prepare(data, **settings)
    times, deadline = [seconds], time.perf_counter() + REPEAT_SECONDS - seconds
    while request["repeat"] and time.perf_counter() < deadline:
        times.append(_timed(job)[0])
    process_peak = getattr(answer, "peak_bytes", None)
    version = importlib.metadata.version(request["library"]) if request["library"] else getattr(answer, "version", "")
    return {
        "settings": settings,
        "seconds": min(times),
        "objective": None if objective is None else objective.tolist(),
        "peak_bytes": process_peak or (_extra_bytes(job) if request["memory"] else None),
        "whole_process": process_peak is not None,
        "version": ".".join(version.split(".")[:2]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the objective says whether a fit converged
    file = Path(sys.argv[1])
    file.write_text(json.dumps(measure(json.loads(file.read_text()))))
