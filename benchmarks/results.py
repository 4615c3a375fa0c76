"""A line of the results, and the three forms they take: a Markdown table, a JSON file and a chart."""

from __future__ import annotations

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.data import ROOT
from benchmarks.measure import Timing

FILE = ROOT / "build" / "benchmarks.json"
WRONG = "wrong"
HEADER = "| Row | Ours | Accuracy | Best peer | Its figure | Ratio | Target | Result | Notes |\n" + "|---" * 9 + "|"


@dataclass(frozen=True)
class Result:
    row: str
    ours: str = ""
    accuracy: str = ""
    peer: str = ""
    peer_figure: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""
    notes: str = ""
    speedup: float | None = None  # with `wanted`, what the chart draws
    wanted: float | None = None
    timings: tuple[Timing, ...] = ()

    def __str__(self) -> str:
        cells = [self.row, self.ours, self.accuracy, self.peer, self.peer_figure, self.ratio, self.target]
        return f"| {' | '.join(cell.replace('|', '/') for cell in [*cells, self.verdict, self.notes])} |"


def verdict(met: bool, right: bool = True) -> str:
    """A result that is not right fails the run, however fast it is."""
    return WRONG if not right else "met" if met else "missed"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {system}"


def versions(results: list[Result]) -> str:
    """A line for each environment that ran."""
    found = {timing.entry.environment: timing.versions for result in results for timing in result.timings}
    return "\n".join(f"- {name}: {', '.join(map(' '.join, found[name].items()))}" for name in found)


def save(result: Result, file: Path = FILE) -> None:
    """Put one row in the file, and keep the others."""
    rows = json.loads(file.read_text()) if file.exists() else {}
    rows[result.row] = asdict(result) | {"machine": machine()}
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(rows, indent=1))


def chart(picture: Path, file: Path = FILE) -> None:
    """Draw each saved speed-up beside its target. Shape as well as colour tells met from missed."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    rows = [row for row in json.loads(file.read_text()).values() if row["speedup"]]
    rows.sort(key=lambda row: row["speedup"])
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for place, row in enumerate(rows):
        colour, marker = ("#0072B2", "o") if row["verdict"] == "met" else ("#D55E00", "X")  # Okabe and Ito
        ax.hlines(place, 1, row["speedup"], colour, linewidth=2)
        ax.plot(row["speedup"], place, marker, color=colour, markersize=8, label=f"target {row['verdict']}")
        ax.plot(row["wanted"], place, "k|", markersize=12, label="target")
        end = (max(row["speedup"], row["wanted"], 1), place)
        ax.annotate(row["ratio"], end, (8, 0), textcoords="offset points", va="center")
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set(xscale="log", xmargin=0.12, xlabel="Times as fast as the best peer at its best setting")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}×", minor_formatter="")
    ax.set_yticks(range(len(rows)), [f"{row['row']} ({row['timings'][1]['entry']['label']})" for row in rows])
    ax.spines[["top", "right"]].set_visible(False)
    handles = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(picture, dpi=150)
