"""A line of the results, and the file that keeps each row's latest."""

from __future__ import annotations

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

FILE = Path(__file__).with_name("results.json")
COLUMNS = {"ours": "logitkit", "peer": "Against", "peer_figure": "Its figure", "ratio": "Ratio", "memory": "Memory"}


@dataclass(frozen=True)
class Result:
    row: str
    ours: str = ""
    peer: str = ""
    peer_figure: str = ""
    ratio: str = ""
    memory: str = ""
    speedup: float | None = None  # over another program, at equal accuracy
    right: bool = True  # A wrong answer fails the run, however fast it is.
    notes: str = ""  # each side's settings and accuracy
    machine: str = ""


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{0 if size >= 1e7 else 1}f} MB"


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}×"


def table_line(cells: list[str]) -> str:
    return f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |"


def table_head(titles: list[str]) -> str:
    return f"{table_line(titles)}\n{'|---' * len(titles)}|"


def this_machine() -> tuple[str, str]:
    """Its name, and its memory and software."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    model = re.sub(r"\((R|TM)\)| Processor| CPU| @.*", "", found[1] if found else platform.processor())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    system = f"{memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "Numba", "polars"))
    return f"{model}, {os.cpu_count()} cores", f"{system}, {libraries}"


def load(file: Path = FILE) -> tuple[dict[str, Result], dict[str, str]]:
    """The results by row, and the description of each machine that they name."""
    stored = json.loads(file.read_text(encoding="utf-8"))
    return {row["row"]: Result(**row) for row in stored["rows"]}, stored["machines"]


def save(result: Result, file: Path = FILE) -> None:
    """Replace one row, as measured on this machine. Each row has a line, so a diff shows which were run."""
    rows, machines = load(file)
    name, description = this_machine()
    machines[name] = description
    rows[result.row] = replace(result, machine=name)
    used = {row.machine: machines[row.machine] for row in rows.values()}
    lines = ",\n".join(_as_json(row) for row in rows.values())
    file.write_text(f'{{"machines": {json.dumps(used, indent=1)},\n"rows": [\n{lines}\n]}}\n', encoding="utf-8")


def _as_json(result: Result) -> str:
    blank = asdict(Result(""))
    return json.dumps({key: value for key, value in asdict(result).items() if value != blank[key]}, ensure_ascii=False)
