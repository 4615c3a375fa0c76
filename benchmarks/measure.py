"""Ask a worker, in the right environment, to time a contender."""

from __future__ import annotations

import hashlib
import json
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import environments
from benchmarks.data import ROOT

TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Entry:
    """A function of `benchmarks.contenders`, as "module.function", with its settings."""

    label: str
    contender: str
    environment: str = "ours"
    library: str = ""  # the Python distribution whose version is reported
    settings: dict[str, Any] = field(default_factory=dict)

    def __call__(self, tol: float | None = None, **settings: Any) -> Entry:
        return replace(self, settings=self.settings | settings | ({} if tol is None else {"tol": tol}))

    def __str__(self) -> str:
        return " ".join([self.label, *(f"{name}={value}" for name, value in self.settings.items())])


@dataclass(frozen=True)
class Timing:
    entry: Entry  # with the tolerance that it ended on
    seconds: float
    objective: list[float] | None
    peak_bytes: int | None
    whole_process: bool  # whether that peak is a process's, and not the rise during a call
    version: str

    @property
    def title(self) -> str:
        solver = self.entry.settings.get("solver")
        return f"{self.entry.label} {self.version}".strip() + (f", {solver}" if solver else "")

    def __str__(self) -> str:
        return f"{self.entry}: {self.seconds:.3g} s"


def measure(
    entry: Entry, data: Path, ceiling: np.ndarray | None = None, memory: bool = False, repeat: bool = True
) -> Timing:
    request = {"contender": entry.contender, "settings": entry.settings, "library": entry.library}
    request |= {"data": str(data), "ceiling": None if ceiling is None else ceiling.tolist()}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "message.json")
        file.write_text(json.dumps(request | {"memory": memory, "repeat": repeat}))
        _run([environments.python(entry.environment), "-m", "benchmarks.worker", file])
        reply = json.loads(file.read_text())
    return Timing(replace(entry, settings=reply.pop("settings")), **reply)


def _run(command: list[Any]) -> None:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=ROOT, timeout=TIMEOUT_SECONDS, **pipes)
    if done.returncode:
        error = RuntimeError(done.stdout.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
        error.add_note(done.stdout)
        raise error


def optimum(entry: Entry, data: Path) -> np.ndarray:
    """The objective that a peer reaches at a very tight tolerance, worked out once for these bytes of data."""
    with data.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(f"{entry.contender} {entry.settings}".encode())
    file = data.with_name(f"optimum-{digest.hexdigest()[:16]}.npy")
    if not file.exists():
        np.save(file, measure(entry, data, repeat=False).objective)
    return np.load(file)
